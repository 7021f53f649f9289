-- Each value loses its site's shift. The site's scale is undone for the person as a whole, by one constant that their
-- first scan gives, so that changes between their scans stay as they were measured. With one scan, this is ComBat.
-- The constant is 0 for someone who lacks a kept covariate, and for someone who has a scan at the reference.
WITH scans AS (
    SELECT *, NOT list_contains(x, 'nan'::DOUBLE) AS complete FROM ({% include 'harmonised_scans.sql' %})
)

, effects AS (
    SELECT * REPLACE (coefficients::JSON::DOUBLE[] AS coefficients), reference IN (site, cohort || '/' || site) AS is_reference
    FROM site_effects JOIN harmonised_measures USING (name, measure)
    JOIN (SELECT name, reference FROM harmonisations) USING (name)
)

, shifted AS (
    SELECT
        name, cohort, participant_id, month, measure, value - shift AS value, is_reference
        , CASE
            WHEN is_reference THEN 0
            WHEN complete THEN (1 / scale - 1) * (value - shift - intercept - list_dot_product(x, coefficients))
        END AS rescaling
    FROM observations JOIN scans USING (cohort, participant_id, month) JOIN effects USING (name, measure, cohort, site)
)

SELECT
    name, cohort, participant_id, month, measure
    , value + coalesce(
        arg_min(rescaling, if(is_reference, -1, month)) OVER (PARTITION BY name, cohort, participant_id, measure), 0
    ) AS value
FROM shifted
