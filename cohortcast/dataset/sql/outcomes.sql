-- For each person of $cohorts who was once seen without dementia: the month of what ended that, or of their censoring.
-- Onset is midway between the last visit without dementia and the first with it. A death counts however long after
-- the last visit it came. The living are known to be free of dementia only up to their last diagnosis.
WITH diagnosed AS (
    SELECT cohort, participant_id, month, min(month) FILTER (diagnosis = 'DEM') OVER person AS first_with
    FROM timepoints
    WHERE diagnosis IS NOT NULL AND list_contains($cohorts, cohort)
    WINDOW person AS (PARTITION BY cohort, participant_id)
)

, seen AS (
    SELECT cohort, participant_id, first_with, max(month) AS last_without
    FROM diagnosed
    WHERE month < coalesce(first_with, 'inf')
    GROUP BY ALL
)

SELECT
    cohort, participant_id, died IS NOT NULL AS deaths_known
    , CASE WHEN first_with IS NOT NULL THEN 1 WHEN death_month_latest >= last_without THEN 2 ELSE 0 END AS event
    , CASE event
        WHEN 1 THEN (last_without + first_with) / 2
        WHEN 2 THEN (greatest(death_month_earliest, last_without) + death_month_latest) / 2
        ELSE last_without
    END AS end_month
FROM seen JOIN participants USING (cohort, participant_id)
