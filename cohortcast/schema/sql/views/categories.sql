FROM (
    SELECT cohort, participant_id, month
        {%- for name in VISIT_FIELDS + SETTINGS if CATALOGUE[name].kind == 'text' %}, {{ name }}{% endfor %}
    FROM timepoints
) UNPIVOT (level FOR measure IN (COLUMNS(* EXCLUDE (cohort, participant_id, month))))
WHERE measure NOT IN (SELECT name FROM declared_measures)
UNION ALL
SELECT cohort, participant_id, month, marker, levels[value::INTEGER + 1]
FROM markers JOIN measures ON name = marker AND categorical
