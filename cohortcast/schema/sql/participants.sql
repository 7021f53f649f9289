-- One row per person with a timepoint. Each covariate comes from the earliest visit that records it.
{% from 'macros.sql' import ranked_records %}
SELECT
    cohort, participant_id
    {%- for field in COVARIATES %}
    , arg_min({{ field }}, precedence) AS {{ field }}
    {%- endfor %}
FROM ({{ ranked_records('batch', 'placed') }}) AS ranked
SEMI JOIN merged USING (cohort, participant_id)
GROUP BY ALL
ORDER BY cohort, participant_id
