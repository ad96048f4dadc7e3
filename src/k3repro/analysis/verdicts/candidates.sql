-- Of each system, recipe, team and engine, the three newest runs, those with a trusted cell before the others.
SELECT run_id
FROM runs
WHERE list_contains($1, model) AND accelerator <> 'CPU' AND (origin = 'measured' OR $2)
    AND search IS NULL
QUALIFY row_number() OVER (
    PARTITION BY model, accelerator, gpu_count, node_count, recipe, team, origin, engine,
        stated_gpus, served_by
    ORDER BY run_id IN (SELECT run_id FROM cells WHERE trusted) DESC, started_at DESC
) <= 3;
