-- Brings `monitoring` up to date for the people in the temporary table `touched`, whose timepoints are in `seen`
-- and whose usable visits are in `usable`. A visit is recorded once, beside the forecast for the nearest whole month
-- that stood when it arrived. What was found follows later corrections; the forecast never changes.
{% set predicted = columns | join(', ') %}
CREATE OR REPLACE TEMP TABLE foreseen AS
SELECT run, model, cohort, participant_id, clock_day, horizon_months, recorded_at, {{ predicted }}
FROM monitoring SEMI JOIN touched USING (cohort, participant_id);

INSERT INTO foreseen
SELECT run, model, cohort, participant_id, usable.clock_day, horizon_months, now() AT TIME ZONE 'UTC'
    {%- for name in columns %}, forecasts.{{ name }}{% endfor %}
FROM usable JOIN forecasts USING (cohort, participant_id)
WHERE horizon_months = round((usable.clock_day - origin_day) / {{ DAYS_PER_MONTH }})
    AND (run, model, cohort, participant_id, usable.clock_day) NOT IN (
        SELECT (run, model, cohort, participant_id, clock_day) FROM foreseen
    )
    -- If the forecast's own last visit was re-dated or dropped, the "new" visit may be that very one.
    AND (cohort, participant_id, origin_day) IN (SELECT (cohort, participant_id, clock_day) FROM seen);

DELETE FROM monitoring WHERE (cohort, participant_id) IN (SELECT (cohort, participant_id) FROM touched);

INSERT INTO monitoring BY NAME
SELECT
    foreseen.*, month, visit_date
    , diagnosis AS true_diagnosis {%- for name in own_columns %}, usable.{{ name }} AS true_{{ name }}{% endfor %}
FROM foreseen JOIN usable USING (cohort, participant_id, clock_day);
