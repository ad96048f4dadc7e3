-- Every run, newest first, with how many of its cells are trusted.
SELECT
    run_id,
    runs.started_at::TIMESTAMP_S AS started_at,
    status,
    recipe,
    accelerator,
    count(cells.run_id) AS cells,
    count(*) FILTER (trusted) AS trusted
FROM runs
LEFT JOIN cells USING (run_id)
GROUP BY run_id, runs.started_at, status, recipe, accelerator
ORDER BY runs.started_at DESC;
