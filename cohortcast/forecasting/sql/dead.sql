-- The people who have died; with a $day, those who surely had by then.
SELECT (cohort, participant_id)
FROM participants JOIN (SELECT cohort, participant_id, min(clock_day) AS day_zero FROM timepoints GROUP BY ALL)
    USING (cohort, participant_id)
WHERE died AND ($day::DOUBLE IS NULL OR day_zero + death_month_latest * {{ DAYS_PER_MONTH }} < $day::DOUBLE + 1e-3)
