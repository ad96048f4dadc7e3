-- Trusted throughput and latency of each run, as the mean over repeats.
SELECT
    run_id,
    recipe,
    accelerator,
    arm,
    workload,
    concurrency,
    max(repeats) AS repeats,
    max(mean) FILTER (metric = 'output_tok_s') AS output_tok_s,
    max(mean) FILTER (metric = 'ttft_p50_ms') AS ttft_p50_ms,
    max(mean) FILTER (metric = 'tpot_p50_ms') AS tpot_p50_ms,
    max(low) FILTER (metric = 'output_tok_s') AS output_tok_s_low,
    max(high) FILTER (metric = 'output_tok_s') AS output_tok_s_high,
    rate,
    prompts,
    max(mean) FILTER (metric = 'accept_length') AS accept_length,
    scout,
    degraded,
    engine,
    trusted_by,
    inexact
FROM estimates
JOIN runs USING (run_id)
WHERE metric IN ('output_tok_s', 'ttft_p50_ms', 'tpot_p50_ms', 'accept_length') AND search IS NULL
GROUP BY ALL
ORDER BY run_id, arm, workload, concurrency, rate;
