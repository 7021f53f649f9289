-- As monitor.sql, for the targets that have rows of their own. What was found is NULL until a timepoint has a value.
CREATE OR REPLACE TEMP TABLE foreseen AS
SELECT * EXCLUDE (month, truth) FROM other_monitoring SEMI JOIN touched USING (cohort, participant_id);

INSERT INTO foreseen BY NAME
SELECT other_forecasts.*, seen.clock_day, now() AT TIME ZONE 'UTC' AS recorded_at
FROM seen JOIN forecasts USING (cohort, participant_id)
JOIN other_forecasts USING (run, model, cohort, participant_id, horizon_months)
WHERE horizon_months = round((seen.clock_day - origin_day) / {{ DAYS_PER_MONTH }})
    AND (run, model, cohort, participant_id, seen.clock_day) NOT IN (
        SELECT (run, model, cohort, participant_id, clock_day) FROM foreseen
    )
    AND (cohort, participant_id, origin_day) IN (SELECT (cohort, participant_id, clock_day) FROM seen);

DELETE FROM other_monitoring WHERE (cohort, participant_id) IN (SELECT (cohort, participant_id) FROM touched);

INSERT INTO other_monitoring BY NAME
SELECT foreseen.*, month, truth
FROM foreseen JOIN seen USING (cohort, participant_id, clock_day)
LEFT JOIN (
    SELECT cohort, participant_id, month, measure AS target, value AS truth
    FROM observations SEMI JOIN touched USING (cohort, participant_id)
) USING (cohort, participant_id, month, target);
