-- Each person of the cohorts and selections $names at baseline: their first timepoint with a diagnosis, else their first.
FROM timepoints JOIN participants USING (cohort, participant_id)
SEMI JOIN (FROM ({% include 'members.sql' %}) WHERE list_contains($names, selection)) USING (cohort, participant_id)
QUALIFY row_number() OVER (PARTITION BY cohort, participant_id ORDER BY diagnosis IS NULL, month) = 1
