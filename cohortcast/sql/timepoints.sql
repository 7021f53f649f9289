-- One row per timepoint, from the temporary table `merged`. An impossible volume is left out.
{% from 'macros.sql' import too_large %}
SELECT
    cohort, participant_id, month, visit_date, age, visit_code
    {%- for field in VISIT_FIELDS %}
    , {% if field in REGIONS %}CASE WHEN NOT {{ too_large(field) }} THEN {{ field }} END AS {% endif %}{{ field }}
    {%- endfor %}
FROM merged
ORDER BY cohort, participant_id, month
