-- One row per person with a timepoint. Each covariate comes from the earliest visit that records it.
{% from 'macros.sql' import ranked_records %}
SELECT
    cohort, participant_id
    {%- for field in COVARIATES %}
    , arg_min({{ field }}, precedence) AS {{ field }}
    {%- endfor %}
    , any_value(last_month) AS last_contact_month_earliest, any_value(last_month) AS last_contact_month_latest
FROM ({{ ranked_records('batch', 'placed') }}) AS ranked
JOIN (SELECT cohort, participant_id, max(month) AS last_month FROM merged GROUP BY ALL) USING (cohort, participant_id)
GROUP BY ALL
ORDER BY cohort, participant_id
