SELECT
    cohort, participant_id, month, diagnosis, amyloid
    , CASE
        WHEN diagnosis = 'CN' AND NOT amyloid THEN 'CN-negative'
        WHEN diagnosis = 'DEM' AND aetiology IS DISTINCT FROM 'other' AND amyloid THEN 'AD-positive'
    END AS amyloid_group
    , CASE {%- for name in SCALES.amyloid %} WHEN {{ name }} IS NOT NULL THEN '{{ name }}'{% endfor %} END AS amyloid_by
FROM (SELECT *, {% include 'amyloid.sql' %} AS amyloid FROM timepoints)
WHERE diagnosis IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY cohort, participant_id ORDER BY month) = 1
