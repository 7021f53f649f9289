-- One row per spelling and table, for the ids in the temporary table `incoming` that the cohort spells in several ways.
-- The spelling that should stand for the others comes first: another source's, then a stored one.
WITH tables AS (
    SELECT participant_id, 2 AS newness, source, reading, file, min(position) AS position FROM incoming GROUP BY ALL
    UNION ALL
    SELECT participant_id, (source = $source)::INTEGER, source, reading, file, min(position)
    FROM stored_records
    WHERE cohort = $cohort AND (source <> $source OR $with_earlier)
    GROUP BY ALL
)

, keyed AS (
    SELECT participant_id, id_key(participant_id) AS key
    FROM (SELECT participant_id, max(newness) AS newest FROM tables GROUP BY ALL)
    QUALIFY count(*) OVER (PARTITION BY key) > 1 AND max(newest) OVER (PARTITION BY key) = 2
)

SELECT key, participant_id, newness = 2 AS is_new, source, reading, file
FROM keyed JOIN tables USING (participant_id)
ORDER BY key, newness, source, position
