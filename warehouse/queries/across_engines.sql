-- Engines side by side, at each load of a workload that the newest runs of several have measured.
SELECT
    model, shape, prompts, concurrency, rate, hardware, engine, served_by, arm, precision, draft,
    output_tok_s, output_tok_s_low, output_tok_s_high,
    output_tok_s / max(output_tok_s) OVER alike AS over_fastest,
    stream_tok_s, ttft_p50_ms, accept_length, scout, trusted_by, inexact, degraded, recipe, run_id
FROM loads
WHERE origin = 'measured' AND run_id IN (SELECT run_id FROM newest_runs)
WINDOW alike AS (PARTITION BY model, shape, prompts, concurrency, rate)
QUALIFY count(DISTINCT if(engine = 'openai', series, engine)) OVER alike > 1
ORDER BY model, shape, prompts, concurrency, rate, output_tok_s DESC;
