-- One row per timepoint and measure that a user's mapping declares. Such a value stays with its visit.
SELECT cohort, placed.participant_id, merged.month, marker, arg_max(marker_value, priority) AS value
FROM placed JOIN batch USING (cohort, source, position)
JOIN merged USING (cohort, day)
WHERE marker IS NOT NULL AND merged.participant_id = placed.participant_id
GROUP BY ALL
