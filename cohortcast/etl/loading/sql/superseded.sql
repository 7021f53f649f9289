-- Under --append: where the temporary table `incoming` has a visit again, it replaces that visit part by part.
-- A late scan on the date of an old visit therefore leaves the old visit's scores alone, and so does a file
-- that has no column for them.
{% from 'macros.sql' import markers_where, same_visit, untimed %}
{% macro any_of(fields) %}({{ fields | join(' IS NOT NULL OR ') }} IS NOT NULL){% endmacro %}
{% set groups = (PARTS.values() | list) + [PERSON_FIELDS] %}
CREATE OR REPLACE TEMP TABLE again AS
SELECT
    a.cohort, a.source, a.position
    {%- for fields in groups %}
    -- A row with no measurement at all says that the visit's scores are now blank.
    , bool_or(b.gives_{{ loop.index }} {%- if loop.first %} OR NOT b.measured{% endif %}) AS gives_{{ loop.index }}
    {%- endfor %}
FROM earlier AS a JOIN (
    SELECT DISTINCT participant_id, source_table, visit_code, visit_date, screening_date, month, age
        , {{ any_of(VISIT_FIELDS) }} AS measured
        {%- for fields in groups %}, {{ any_of(fields) }} AS gives_{{ loop.index }}{% endfor %}
    FROM incoming
) AS b ON a.participant_id = b.participant_id AND ({{ same_visit('a', 'b') }} OR ({{ untimed('a') }} AND {{ untimed('b') }}))
GROUP BY ALL;

{% set ours = 'records.cohort = again.cohort AND records.source = again.source AND records.position = again.position' %}
{% if markers -%}
UPDATE stored_records AS records SET marker_values = nullif({{ markers_where('entry.key NOT IN ' ~ markers) }}, MAP {})
FROM again WHERE {{ ours }} AND gives_1 AND marker_values IS NOT NULL;
{%- endif %}

UPDATE stored_records AS records SET
    unstaged = CASE WHEN NOT gives_1 THEN unstaged END
    {%- for fields in groups %}{% set group = loop.index %}{% for field in fields if field in given %}
    , {{ field }} = CASE WHEN NOT gives_{{ group }} THEN {{ field }} END
    {%- endfor %}{% endfor %}
FROM again WHERE {{ ours }};

DELETE FROM stored_records AS records USING again WHERE {{ ours }} AND NOT {{ any_of(VISIT_FIELDS + PERSON_FIELDS + ['marker_values']) }};
