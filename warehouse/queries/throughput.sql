-- Trusted throughput and latency of each run, as the mean over repeats.
SELECT
    run_id,
    recipe,
    accelerator,
    arm,
    workload,
    concurrency,
    count(*) AS repeats,
    avg(output_tok_s) AS output_tok_s,
    avg(ttft_p50_ms) AS ttft_p50_ms,
    avg(tpot_p50_ms) AS tpot_p50_ms
FROM cells
JOIN runs USING (run_id)
WHERE trusted
GROUP BY ALL
ORDER BY run_id, arm, workload, concurrency;
