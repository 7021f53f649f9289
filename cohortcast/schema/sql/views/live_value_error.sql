SELECT
    run, model, cohort, target
    , ceil(horizon_months / 12)::INTEGER AS horizon_year
    , count(*) AS visits
    , avg(abs(value - truth)) AS mae
    , avg((truth BETWEEN lower AND upper)::INTEGER) AS coverage
FROM monitored_values
WHERE truth IS NOT NULL
GROUP BY ALL
ORDER BY ALL
