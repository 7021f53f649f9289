FROM (
    SELECT
        cohort, participant_id, month, age
        {%- for name in VISIT_FIELDS if CATALOGUE[name].kind == 'number' %}, {{ name }}{% endfor %}
        {%- for region in REGIONS %}, {{ region }} / icv AS {{ region }}_icv{% endfor %}
    FROM timepoints
) UNPIVOT (value FOR measure IN (COLUMNS(* EXCLUDE (cohort, participant_id, month))))
WHERE measure NOT IN (SELECT name FROM declared_measures)
UNION ALL
SELECT cohort, participant_id, month, marker, value FROM markers
WHERE marker NOT IN (SELECT name FROM declared_measures WHERE categorical)
