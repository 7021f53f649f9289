-- One row per usable visit: a timepoint with a diagnosis, one of the eight L2C measures, or a `counted` marker.
-- This is what models see. Each `_icv` column is that volume over the same scan's ICV.
-- A score or marker that a timepoint lacks is its equivalent, if it has one, and its `converted_` column is then 1.
{% from 'macros.sql' import is_usable %}
{% set counted = counted | default([]) %}
{% set convertible = {} %}
{% for name in L2C_SCORES + counted %}{% set _ = convertible.update({name: name if name in L2C_SCORES else MARKER + name}) %}{% endfor %}
WITH converted AS (
    SELECT
        timepoints.* REPLACE (
            {%- for column in convertible.values() %}
            {{ ', ' if not loop.first }}coalesce({{ column }}, equivalent_{{ loop.index }}) AS {{ column }}
            {%- endfor %}
        )
        {%- for column in convertible.values() %}
        , (equivalent_{{ loop.index }} IS NOT NULL)::DOUBLE AS {{ CONVERTED }}{{ column }}
        {%- endfor %}
    FROM {{ timepoints }} AS timepoints LEFT JOIN (
        SELECT
            cohort, participant_id, month
            {%- for name in convertible %}
            , any_value(value) FILTER (measure = '{{ name }}') AS equivalent_{{ loop.index }}
            {%- endfor %}
        FROM equivalents GROUP BY ALL
    ) USING (cohort, participant_id, month)
)

SELECT
    timepoints.*
    , CASE diagnosis {%- for name in DIAGNOSES %} WHEN '{{ name }}' THEN {{ loop.index0 }}{% endfor %} END::DOUBLE AS dx
    {%- for region in REGIONS %}
    , {{ region }} / icv AS {{ region }}_icv
    {%- endfor %}
    , apoe4::DOUBLE AS apoe4
    , (sex = 'M')::DOUBLE AS male
    , education_years
    , married::DOUBLE AS married
FROM converted AS timepoints JOIN participants USING (cohort, participant_id)
WHERE {{ is_usable() }} {%- for name in counted %} OR marker_{{ name }} IS NOT NULL{% endfor %}
