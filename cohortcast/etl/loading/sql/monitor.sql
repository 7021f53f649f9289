-- Brings the monitoring up to date for the people in the temporary table `touched`, whose usable visits are in `usable`.
-- A visit is recorded once, beside the forecast for the nearest whole month that stood when it arrived.
-- What was found follows later corrections; the forecast never changes.
{% macro monitor(table, visits, forecasts, columns) -%}
CREATE OR REPLACE TEMP TABLE foreseen AS
SELECT run, model, cohort, participant_id, clock_day, horizon_months, recorded_at, {{ columns | join(', ') }}
FROM {{ table }} SEMI JOIN touched USING (cohort, participant_id);

INSERT INTO foreseen
SELECT run, model, cohort, participant_id, visit.clock_day, horizon_months, now() AT TIME ZONE 'UTC'
    {%- for name in columns %}, forecast.{{ name }}{% endfor %}
FROM {{ visits }} AS visit JOIN {{ forecasts }} AS forecast USING (cohort, participant_id)
WHERE horizon_months = round((visit.clock_day - origin_day) / {{ DAYS_PER_MONTH }})
    AND (run, model, cohort, participant_id, visit.clock_day) NOT IN (
        SELECT (run, model, cohort, participant_id, clock_day) FROM foreseen
    )
    -- If the forecast's own last visit was re-dated or dropped, the "new" visit may be that very one.
    AND (cohort, participant_id, origin_day) IN (SELECT (cohort, participant_id, clock_day) FROM seen);

DELETE FROM {{ table }} WHERE (cohort, participant_id) IN (SELECT (cohort, participant_id) FROM touched);

INSERT INTO {{ table }} BY NAME {{ caller() }};
{%- endmacro %}

CREATE OR REPLACE TEMP TABLE seen AS
SELECT cohort, participant_id, month, clock_day FROM timepoints SEMI JOIN touched USING (cohort, participant_id);

{% call monitor('monitoring', 'usable', 'forecasts', columns) %}
SELECT
    foreseen.*, month, visit_date
    , diagnosis AS true_diagnosis {%- for name in own_columns %}, usable.{{ name }} AS true_{{ name }}{% endfor %}
FROM foreseen JOIN usable USING (cohort, participant_id, clock_day)
{% endcall %}

{% if other_columns %}
-- For the targets that have rows of their own, what was found is NULL until a timepoint has a value.
{% set forecasts = '(FROM other_forecasts JOIN forecasts USING (run, model, cohort, participant_id, horizon_months))' %}
{% call monitor('other_monitoring', 'seen', forecasts, other_columns) %}
SELECT foreseen.*, month, truth
FROM foreseen JOIN seen USING (cohort, participant_id, clock_day)
LEFT JOIN (
    SELECT cohort, participant_id, month, measure AS target, value AS truth
    FROM observations SEMI JOIN touched USING (cohort, participant_id)
) USING (cohort, participant_id, month, target)
{% endcall %}
{% endif %}
