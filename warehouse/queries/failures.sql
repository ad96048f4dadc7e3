-- Every failed check and gate, with the value that it saw.
SELECT
    run_id, 'check' AS kind, name, arm,
    coalesce(reason, metric) AS cause, observed::VARCHAR AS observed, "limit"::VARCHAR AS "limit"
FROM checks
WHERE outcome = 'failed'
UNION ALL
SELECT run_id, 'gate', name, arm, coalesce(expectation, reason), observed, "limit"
FROM gates
WHERE outcome = 'failed'
ORDER BY run_id, kind, name;
