-- The timepoints of the people in `members`, with a `marker_` column for each extra measure. Where they are not
-- `counted` towards making a timepoint usable, a value moves to the next usable one, never to an earlier one.
{% from 'macros.sql' import is_usable %}
WITH marked AS (
    SELECT
        timepoints.*
        {%- for name in markers %}
        , {% if name in CATALOGUE and name in RESERVED %}{{ name }}
        {%- elif name in RATIOS %}{{ name.removesuffix('_icv') }} / icv
        {%- else %}
        {%- if name in CATALOGUE %}CASE WHEN '{{ name }}' NOT IN (SELECT name FROM declared_measures) THEN {{ name if name in VISIT_FIELDS else 'NULL' }} ELSE {% endif %}(
            SELECT value FROM markers
            WHERE marker = '{{ name }}' AND markers.cohort = timepoints.cohort
                AND markers.participant_id = timepoints.participant_id AND markers.month = timepoints.month
        ){{ ' END' if name in CATALOGUE }}{% endif %} AS marker_{{ name }}
        {%- endfor %}
    FROM {{ among }}
    SEMI JOIN members USING (cohort, participant_id)
)

{% if markers == counted %}
FROM marked
{% else %}
SELECT * EXCLUDE (usable_before) REPLACE (
    {%- for name in markers %}
    {{ ', ' if not loop.first }}last_value(marker_{{ name }} IGNORE NULLS) OVER (
        PARTITION BY cohort, participant_id, usable_before ORDER BY month
    ) AS marker_{{ name }}
    {%- endfor %}
)
FROM (
    SELECT *, count(*) FILTER ({{ is_usable() }}) OVER (
        PARTITION BY cohort, participant_id ORDER BY month ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS usable_before
    FROM marked
)
{% endif %}
