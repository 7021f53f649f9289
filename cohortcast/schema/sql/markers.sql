-- One row per timepoint and measure that a user's mapping declares. Such a value stays with its visit.
SELECT cohort, participant_id, merged.month, marker, value
FROM (
    SELECT cohort, placed.participant_id, day, marker, arg_max(marker_value, priority) AS value
    FROM placed JOIN batch USING (cohort, source, position)
    WHERE marker IS NOT NULL
    GROUP BY ALL
)
JOIN merged USING (cohort, participant_id, day)
-- In this order, reading one measure skips the others.
ORDER BY marker
