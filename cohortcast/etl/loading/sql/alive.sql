-- In a cohort that records deaths, whoever has none is alive at their last contact: a register lists only the dead.
WITH recording AS (
    SELECT cohort FROM source_files WHERE list_has_any(split(fields, ' '), {{ DEATH_FIELDS }})
    UNION SELECT cohort FROM stored_records WHERE {{ DEATH_FIELDS | join(' IS NOT NULL OR ') }} IS NOT NULL
)

, living AS (
    SELECT cohort, participant_id, died AS was, CASE WHEN cohort IN (FROM recording) AND NOT EXISTS (
        FROM data_issues AS issues
        WHERE kind = 'unreadable_death' AND (issues.cohort, issues.participant_id) = (participants.cohort, participants.participant_id)
    ) THEN false END AS died
    FROM participants
    WHERE participants.died IS NOT true
)

UPDATE participants SET died = living.died FROM living
WHERE (participants.cohort, participants.participant_id) = (living.cohort, living.participant_id) AND was IS DISTINCT FROM living.died
