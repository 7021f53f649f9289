-- For the people of $cohorts with a covariate that their first timepoint may lack: the month that first records each.
{% from 'macros.sql' import ranked_records %}
{% set records = 'doubtful' %}
{% set clocks = ['visit_date', 'screening_date', 'month', 'age'] %}
WITH doubtful AS MATERIALIZED (
    FROM stored_records SEMI JOIN (
        SELECT cohort, participant_id FROM stored_records WHERE list_contains($cohorts, cohort)
        GROUP BY ALL
        HAVING false {%- for field in COVARIATES %}
            OR bool_and(visit_code IS NOT NULL OR {{ clocks | join(' IS NOT NULL OR ') }} IS NOT NULL) FILTER ({{ field }} IS NOT NULL) AND (
                false {%- for clock in clocks %} OR min({{ clock }}) FILTER ({{ field }} IS NOT NULL) IS DISTINCT FROM min({{ clock }}){% endfor %}
            )
        {%- endfor %}
    ) USING (cohort, participant_id)
)

, placed AS MATERIALIZED (
    {% include 'placed.sql' %}
)

SELECT
    cohort, participant_id
    {%- for field in COVARIATES %}
    , round(min(precedence[1]) FILTER ({{ field }} IS NOT NULL) - min(precedence[1]), 6) / {{ DAYS_PER_MONTH }} AS {{ field }}
    {%- endfor %}
FROM ({{ ranked_records('doubtful', 'placed') }})
GROUP BY ALL
