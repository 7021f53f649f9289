-- One row per timepoint, from the temporary table `merged`. An impossible volume is left out, as is one
-- from another program than the timepoint's, and a cause of impairment where another record says that there is none.
{% from 'macros.sql' import other_program, too_large %}
SELECT
    cohort, participant_id, month, visit_date, age, visit_code, day AS clock_day, site, scanner
    {%- for field in VISIT_FIELDS %}
    , {% if field in REGIONS %}CASE WHEN NOT ({{ too_large(field) }} OR {{ other_program(field) }}) THEN {{ field }} END AS
    {%- elif field == 'icv' %}CASE WHEN NOT {{ other_program(field) }} THEN icv END AS
    {%- elif field == 'aetiology' %}CASE WHEN coalesce(diagnosis, '') NOT IN ('CN', 'none') THEN aetiology END AS
    {%- elif field == 'diagnosis' %}nullif(diagnosis, 'none') AS{% endif %} {{ field }}
    {%- endfor %}
FROM merged
ORDER BY cohort, participant_id, month
