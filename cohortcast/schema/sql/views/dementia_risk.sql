SELECT
    run, model, risks.cohort, risks.participant_id, origin_date
    , risks.* EXCLUDE (run, model, cohort, participant_id, origin_date, origin_day)
    , (current_date - origin_date) / 365.25 AS years_since_origin
    , last_day > origin_day + 1e-6 AS has_newer_visits
    , CASE WHEN kind <> 'import' THEN (run, risks.cohort, risks.participant_id) IN (
        SELECT (run, cohort, participant_id) FROM splits
    ) END AS trained_on
FROM risk_forecasts AS risks
JOIN (SELECT run, kind FROM runs) USING (run)
JOIN (
    SELECT cohort, participant_id, max(clock_day) AS last_day, min(clock_day) FILTER (diagnosis = 'DEM') AS diagnosed
    FROM timepoints GROUP BY ALL
) USING (cohort, participant_id)
JOIN (SELECT cohort, participant_id, died FROM participants) USING (cohort, participant_id)
WHERE coalesce(diagnosed > origin_day, true)
    -- News of a death or a diagnosis need not wait for `refresh`.
    AND NOT ((died IS true OR diagnosed IS NOT NULL) AND (run, model, risks.cohort, risks.participant_id) IN (
        SELECT (run, model, cohort, participant_id) FROM stale_forecasts
    ))
