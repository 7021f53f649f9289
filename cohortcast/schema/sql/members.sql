-- One row per person of each cohort and selection. A cohort is the selection of all its people.
SELECT cohort AS selection, cohort, participant_id FROM participants
UNION ALL
SELECT selection, cohort, participant_id FROM selection_members
