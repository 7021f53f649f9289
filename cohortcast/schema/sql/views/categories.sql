FROM (
    SELECT cohort, participant_id, month
        {%- for name in VISIT_FIELDS if CATALOGUE[name].kind == 'text' %}, {{ name }}{% endfor %}
    FROM timepoints
) UNPIVOT (level FOR measure IN (COLUMNS(* EXCLUDE (cohort, participant_id, month))))
UNION ALL
SELECT cohort, participant_id, month, marker, levels[value::INTEGER + 1]
FROM markers JOIN measures ON name = marker AND categorical
