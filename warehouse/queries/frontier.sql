-- The loads of each sweep that no other beats in both throughput and per-stream speed.
SELECT
    origin, model, shape, prompts, hardware, arm, concurrency, rate, scout, stream_tok_s,
    output_tok_s, output_tok_s_low, output_tok_s_high,
    output_tok_s / nullif(gpu_count, 0) AS output_tok_s_per_gpu,
    ttft_p50_ms, accept_length, workload, run_id, degraded, lower_bound, engine,
    trusted_by, inexact
FROM loads
WHERE stream_tok_s IS NOT NULL AND (origin = 'measured' OR $imported::BOOLEAN)
    AND (contains(run_id, $run::VARCHAR)
        OR $run::VARCHAR IS NULL AND run_id IN (SELECT run_id FROM newest_runs))
QUALIFY output_tok_s > coalesce(max(output_tok_s) OVER (
    PARTITION BY run_id, arm, workload
    ORDER BY stream_tok_s DESC, output_tok_s DESC
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
), 0)
ORDER BY origin DESC, model, shape, prompts, hardware, run_id, arm, workload, stream_tok_s DESC;
