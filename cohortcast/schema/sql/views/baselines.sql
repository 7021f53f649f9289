-- Amyloid status follows Samper-González et al.: AV45 if present, else PiB; positive strictly above the cut-off.
SELECT
    cohort, participant_id, month, diagnosis
    , {% include 'amyloid.sql' %} AS amyloid
    , CASE
        WHEN diagnosis = 'CN' AND NOT amyloid THEN 'CN-negative'
        WHEN diagnosis = 'DEM' AND aetiology IS DISTINCT FROM 'other' AND amyloid THEN 'AD-positive'
    END AS amyloid_group
FROM timepoints
WHERE diagnosis IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY cohort, participant_id ORDER BY month) = 1
