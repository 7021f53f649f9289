WITH people AS (
    SELECT
        cohort
        , count(*) AS visits
        , max(month) / 12 AS years
        , count(diagnosis) AS diagnosis
        {%- for name in L2C_SCORES %}
        , count({{ name }}) AS {{ name }}
        {%- endfor %}
        , count(coalesce(icv, {{ REGIONS | join(', ') }})) AS mri
    FROM timepoints
    GROUP BY cohort, participant_id
)

SELECT
    cohorts.cohort, simulated
    , count(visits) AS participants
    , coalesce(sum(visits), 0)::BIGINT AS timepoints
    , count(*) FILTER (visits > 1) AS followed
    , avg(visits) AS mean_visits
    , avg(years) AS mean_follow_up_years
    {%- for field in ['diagnosis'] + L2C_SCORES + ['mri'] %}
    , 1 - sum({{ field }}) / sum(visits) AS missing_{{ field }}
    {%- endfor %}
    , (SELECT count(*) FROM data_issues WHERE data_issues.cohort = cohorts.cohort) AS issues
FROM cohorts LEFT JOIN people USING (cohort)
GROUP BY cohorts.cohort, simulated
ORDER BY cohorts.cohort
