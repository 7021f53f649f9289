-- One row per harmonisation and timepoint of its people, with its `site`, and `x`, the values of the kept terms.
-- A covariate that the timepoint lacks has its latest earlier value. If there is none, its terms in `x` are NaN.
WITH placed AS (
    SELECT
        name, cohort, participant_id, month
        , CASE site_is WHEN 'site' THEN site WHEN 'scanner' THEN scanner ELSE cohort END AS site
    FROM (
        SELECT DISTINCT name, site_is, cohort, participant_id
        FROM (SELECT name, site_is, unnest(cohorts::JSON::VARCHAR[]) AS selection FROM harmonisations)
        JOIN ({% include 'members.sql' %}) USING (selection)
    )
    JOIN timepoints USING (cohort, participant_id)
)

, terms AS (
    SELECT name, unnest(terms, recursive := true), generate_subscripts(terms, 1) AS place
    FROM (SELECT name, terms::JSON::STRUCT(covariate VARCHAR, level VARCHAR)[] AS terms FROM harmonisations)
)

, recorded AS (
    SELECT cohort, participant_id, month, measure AS covariate, value, NULL::VARCHAR AS found FROM observations
    UNION ALL
    SELECT cohort, participant_id, month, measure, NULL, level FROM categories
    {%- for name in COVARIATES %}
    UNION ALL
    SELECT cohort, participant_id, -1, '{{ name }}', {{ 'NULL, ' ~ name if CATALOGUE[name].kind == 'text' else name ~ '::DOUBLE, NULL' }}
    FROM participants
    {%- endfor %}
)

, known AS (
    SELECT name, place, cohort, participant_id, month, if(level IS NULL, value, (found = level)::DOUBLE) AS value
    FROM recorded JOIN terms USING (covariate)
)

SELECT
    name, cohort, participant_id, month, site
    -- Sorting each list takes a fraction of the time of an ordered aggregate.
    , [term.value FOR term IN list_sort(list({'place': place, 'value': coalesce(value, 'nan')})) IF term.place IS NOT NULL] AS x
FROM (FROM placed LEFT JOIN terms USING (name))
ASOF LEFT JOIN known USING (name, place, cohort, participant_id, month)
GROUP BY ALL
