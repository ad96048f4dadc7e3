-- What each fix gains: an arm over the arm without it, within one run.
SELECT
    run_id, accelerator, fixes, arm, without_arm, workload, prompts, load, metric,
    before AS without_fix, after AS with_fix, ratio AS gain, low, high, repeats, other_changes,
    degraded, bound
FROM store.gains
JOIN runs USING (run_id)
WHERE origin = 'measured'
    AND (contains(run_id, $run::VARCHAR)
        OR $run::VARCHAR IS NULL AND run_id IN (SELECT run_id FROM newest_runs))
ORDER BY run_id, fixes, arm, without_arm, workload, length(load), load, metric;
