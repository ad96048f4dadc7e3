-- One recipe across engine, ROCm and AITER versions: the newest run of each, against the one before.
SELECT
    newest.recipe, hardware, left(newest.series, 12) AS series, arm, workload, prompts,
    concurrency, rate, sglang_version, rocm_version, aiter_version, cuda_version,
    left(newest.fingerprint, 12) AS fingerprint,
    output_tok_s, output_tok_s_low, output_tok_s_high,
    output_tok_s / lag(output_tok_s) OVER (
        PARTITION BY newest.series, arm, workload, concurrency, rate
        ORDER BY first_run_at, newest.run_id
    ) AS over_previous,
    ttft_p50_ms, accept_length, newest.runs, newest.run_id, degraded,
    run.engine, engine_version, trusted_by, inexact
FROM (
    SELECT *, min(started_at) OVER alike AS first_run_at, count(*) OVER alike AS runs
    FROM loads
    WHERE origin = 'measured' AND series IS NOT NULL AND NOT scout
        AND recipe = coalesce($of_recipe::VARCHAR, recipe)
    WINDOW alike AS (PARTITION BY fingerprint, arm, workload, concurrency, rate)
    QUALIFY row_number() OVER (alike ORDER BY started_at DESC, run_id DESC) = 1
) AS newest
JOIN runs AS run ON run.run_id = newest.run_id
ORDER BY newest.recipe, newest.series, arm, workload, concurrency, rate, first_run_at, newest.run_id;
