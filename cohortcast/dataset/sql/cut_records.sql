-- The records of those in {{ among }} who belong to one of $names, with only the markers that are $needed.
{% from 'macros.sql' import markers_where %}
SELECT * REPLACE ({{ markers_where('list_contains($needed::VARCHAR[], entry.key)') }} AS marker_values)
FROM stored_records SEMI JOIN (
    FROM ({% include 'members.sql' %}) SEMI JOIN {{ among }} USING (cohort, participant_id) WHERE selection IN $names
) USING (cohort, participant_id)
