-- For each run, model and person in {{ people }}: the standing forecast that they belong to, if any.
-- Someone in several, such as a cohort's and a selection's, belongs to the one asked for last.
SELECT run, model, standing.cohort AS selection, people.cohort, participant_id
FROM {{ people }} AS people JOIN standing_forecasts AS standing USING (run, model)
WHERE standing.cohort = people.cohort OR (standing.cohort, people.cohort, participant_id) IN (
    SELECT (selection, cohort, participant_id) FROM selection_members
)
QUALIFY row_number() OVER (PARTITION BY run, model, people.cohort, participant_id ORDER BY asked_at DESC NULLS LAST) = 1
