-- The records of the timepoints at which two records give the same marker. Only there must markers be compared one by one.
WITH shared AS (
    SELECT cohort, placed.participant_id, day, source, position
    FROM placed SEMI JOIN (FROM batch WHERE marker_values IS NOT NULL) USING (cohort, source, position)
    QUALIFY count(*) OVER (PARTITION BY cohort, placed.participant_id, day) > 1
)

SELECT cohort, unnest(list({'source': source, 'position': position}), recursive := true)
FROM batch JOIN shared USING (cohort, participant_id, source, position)
GROUP BY cohort, participant_id, day
HAVING list_unique(flatten(list(map_keys(marker_values)))) < sum(cardinality(marker_values))
