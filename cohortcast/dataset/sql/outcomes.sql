-- For each person of $cohorts who was once seen without dementia: the month of what ended that, or of their censoring.
-- Onset is midway between the last visit without dementia and the first with it. A death counts however long after
-- the last visit it came. The living are known to be free of dementia only up to their last diagnosis.
-- A cohort's deaths are known if it records them, and gives a time for at least half.
WITH diagnosed AS (
    SELECT cohort, participant_id, month, min(month) FILTER (diagnosis = 'DEM') OVER person AS first_with
    FROM timepoints
    WHERE diagnosis IS NOT NULL AND list_contains($cohorts, cohort)
    WINDOW person AS (PARTITION BY cohort, participant_id)
)

, seen AS (
    SELECT cohort, participant_id, first_with, min(month) AS first_without, max(month) AS last_without
    FROM diagnosed
    WHERE month < coalesce(first_with, 'inf')
    GROUP BY ALL
)

, recording AS (
    SELECT cohort, coalesce(2 * count(death_month_latest) >= sum(died::INTEGER), false) AS deaths_known
    FROM participants GROUP BY cohort
)

SELECT
    cohort, participant_id, first_without, deaths_known
    , CASE
        WHEN first_with IS NOT NULL THEN 1 WHEN deaths_known AND death_month_latest >= last_without THEN 2 ELSE 0
    END AS event
    , CASE event
        WHEN 1 THEN (last_without + first_with) / 2
        WHEN 2 THEN (greatest(death_month_earliest, last_without) + death_month_latest) / 2
        ELSE last_without
    END AS end_month
FROM seen JOIN participants USING (cohort, participant_id) JOIN recording USING (cohort)
