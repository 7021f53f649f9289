-- One row per usable visit: a timepoint with a diagnosis, one of the eight L2C measures, or a `counted` marker.
-- This is what models see. Each `_icv` column is that volume over the same scan's ICV.
{% from 'macros.sql' import is_usable %}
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
FROM {{ timepoints }} AS timepoints JOIN participants USING (cohort, participant_id)
WHERE {{ is_usable() }} {%- for name in counted | default([]) %} OR marker_{{ name }} IS NOT NULL{% endfor %}
