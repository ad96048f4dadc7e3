-- How far teams differ that ran the very same thing: each team's mean over its runs.
SELECT
    recipe, hardware, left(fingerprint, 12) AS fingerprint, arm, workload, prompts, concurrency,
    rate, team, runs, mean_tok_s AS output_tok_s, slowest_run, fastest_run,
    mean_tok_s / avg(mean_tok_s) OVER alike AS over_all_teams,
    (max(mean_tok_s) OVER alike - min(mean_tok_s) OVER alike) / avg(mean_tok_s) OVER alike AS spread,
    count(*) OVER alike AS teams, degraded, trusted_by
FROM (
    SELECT
        fingerprint, arm, workload, concurrency, rate, team,
        min(recipe) AS recipe, min(hardware) AS hardware, min(prompts) AS prompts,
        count(*) AS runs, avg(output_tok_s) AS mean_tok_s,
        min(output_tok_s) AS slowest_run, max(output_tok_s) AS fastest_run,
        string_agg(DISTINCT degraded, ', ' ORDER BY degraded) AS degraded,
        string_agg(DISTINCT trusted_by, ', ' ORDER BY trusted_by) AS trusted_by
    FROM loads
    WHERE origin = 'measured' AND fingerprint IS NOT NULL AND NOT scout
        AND recipe = coalesce($of_recipe::VARCHAR, recipe)
    GROUP BY fingerprint, arm, workload, concurrency, rate, team
) AS by_team
WINDOW alike AS (PARTITION BY by_team.fingerprint, arm, workload, concurrency, rate)
QUALIFY teams > 1
ORDER BY by_team.fingerprint, arm, workload, concurrency, rate, team;
