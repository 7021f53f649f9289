-- Death and last contact, on each person's own clock. Reads the temporary tables `batch` and `merged`.
-- Every stated time is a span of days, which is long where only a year, a month or an age in whole years is known.
{% set year = 365.25 %}
CREATE OR REPLACE TEMP TABLE stated_fates AS
WITH stated AS (
    SELECT
        cohort, participant_id, source, position, file, line, died, column_name, value
        , starts_with(column_name, 'death') AS is_death, regexp_extract(column_name, '[a-z]+$') AS unit
    FROM (SELECT cohort, participant_id, source, position, file, line, died, COLUMNS({{ FATE_FIELDS[1:] }})::VARCHAR FROM batch)
    UNPIVOT (value FOR column_name IN ({{ FATE_FIELDS[1:] | join(', ') }}))
)

, clocks AS (
    SELECT
        cohort, participant_id, any_value(clock) AS clock, min(day) AS first_visit, max(day) AS last_visit
        , arg_min(day - age * {{ year }}, day) AS born
        , arg_min(age % 1 = 0, day) AND any_value(clock) <> 'age' AS age_is_whole
    FROM merged
    GROUP BY cohort, participant_id
)

, origins AS (
    SELECT
        cohort, participant_id
        , arg_min(visit_date - DATE '1970-01-01' - month * {{ DAYS_PER_MONTH }}::DOUBLE, (visit_date, -source, -position)) AS month_zero
        , arg_max(birth_date, (source, position)) - DATE '1970-01-01' AS birth_day
    FROM batch
    GROUP BY ALL
)

, converted AS (
    SELECT
        stated.*, last_visit, try_cast(value AS DOUBLE) AS number
        , CASE WHEN unit = 'date' THEN left(value || '-01-01', 10)::DATE END AS first_date
        , CASE unit
            WHEN 'date' THEN first_date - DATE '1970-01-01' + CASE clock WHEN 'visit_date' THEN 0 ELSE born - birth_day END
            -- Where no visit gives a month, months count from the first.
            WHEN 'month' THEN number * {{ DAYS_PER_MONTH }} + CASE clock WHEN 'month' THEN 0 ELSE coalesce(month_zero, first_visit) END
            ELSE born + number * {{ year }}
        END AS day
        , NOT ends_with(clock, unit) AS is_converted
        , CASE WHEN age_is_whole AND is_converted AND unit <> 'month' THEN 365 ELSE 0 END AS days_before
        , CASE
            WHEN unit = 'age' AND number % 1 = 0 THEN 365
            WHEN unit = 'date' AND length(value) = 4 THEN make_date(year(first_date), 12, 31) - first_date
            WHEN unit = 'date' AND length(value) = 7 THEN last_day(first_date) - first_date
            ELSE 0
        END AS days_after
    FROM stated JOIN clocks USING (cohort, participant_id) JOIN origins USING (cohort, participant_id)
)

, spans AS (
    SELECT
        cohort, participant_id, source, position, file, line, died, column_name, value, is_death, last_visit
        , day - days_before AS earliest, day + days_after AS latest
        -- A time from another clock was rounded there, so a small difference is no contradiction.
        , CASE WHEN is_converted THEN 20 ELSE 1e-3 END AS slack
    FROM converted
)

-- Of deaths that disagree the later record's is kept, and of contacts the last.
, judged AS (
    SELECT *, arg_max(
        {'earliest': earliest - slack, 'latest': latest + slack, 'value': value}
        , (CASE WHEN is_death THEN 0 ELSE latest END, source, position, earliest - latest)
    ) FILTER (earliest IS NOT NULL) OVER (PARTITION BY cohort, participant_id, is_death) AS kept
    FROM spans
)

SELECT *, earliest - slack <= kept.latest AND latest + slack >= kept.earliest AS agrees FROM judged;

UPDATE participants SET
    died = fates.died
    {%- for name in ['death_month_earliest', 'death_month_latest', 'last_contact_month_earliest', 'last_contact_month_latest'] %}
    , {{ name }} = round({{ name | replace('_month', '') }} - first_visit, 6) / {{ DAYS_PER_MONTH }}
    {%- endfor %}
FROM (
    SELECT
        cohort, participant_id, first_visit, died
        , greatest(last_visit, contact_from) AS last_contact_earliest
        , greatest(last_visit, least(contact_to, CASE WHEN death_to >= contact_from THEN death_to END)) AS last_contact_latest
        , death_to AS death_latest
        -- Being seen alive narrows the span, unless it contradicts it.
        , least(death_to, greatest(death_from, CASE WHEN last_contact_earliest <= death_to THEN last_contact_earliest END)) AS death_earliest
    FROM (SELECT cohort, participant_id, min(day) AS first_visit, max(day) AS last_visit FROM merged GROUP BY ALL)
    JOIN (
        SELECT cohort, participant_id, bool_or(died OR coalesce(death_date, death_month::VARCHAR, death_age::VARCHAR) IS NOT NULL) OR NULL AS died
        FROM batch GROUP BY ALL
    ) USING (cohort, participant_id)
    LEFT JOIN (
        SELECT
            cohort, participant_id
            , max(earliest) FILTER (is_death AND agrees) AS death_from, min(latest) FILTER (is_death AND agrees) AS death_to
            , max(earliest) FILTER (NOT is_death) AS contact_from, max(latest) FILTER (NOT is_death) AS contact_to
        FROM stated_fates GROUP BY ALL
    ) USING (cohort, participant_id)
) AS fates
WHERE (participants.cohort, participants.participant_id) = (fates.cohort, fates.participant_id);

{% set checks = [
    ('no_time', 'dropped', 'earliest IS NULL', "'this cannot be placed among the person''s visits, which have another kind of time'"),
    ('deaths_disagree', 'dropped', 'is_death AND NOT agrees', "format('another cell gives the death at {}, which is kept', kept.value)"),
    ('deaths_disagree', 'flagged', 'is_death AND NOT died', "'the same row says that the person has not died'"),
    ('visit_after_death', 'flagged', 'is_death AND agrees AND last_visit > latest + slack', "'the person has a visit after this'"),
    ('contact_after_death', 'flagged', 'NOT is_death AND earliest - slack > dead_by', "'the person had died before this'"),
    ('visit_after_last_contact', 'flagged', 'NOT is_death AND value = kept.value AND last_visit > kept.latest'
        , "'the person has a later visit, which counts as the last contact'"),
] %}
INSERT INTO data_issues BY NAME
WITH fates AS (
    SELECT *, min(kept.latest) FILTER (is_death) OVER (PARTITION BY cohort, participant_id) AS dead_by FROM stated_fates
)
-- A cell that is repeated on each of a person's rows is listed once.
SELECT DISTINCT ON (cohort, participant_id, column_name, value, kind) * EXCLUDE (position) FROM (
    {%- for kind, action, condition, problem in checks %}
    {{ 'UNION ALL' if not loop.first }}
    SELECT
        cohort, participant_id, source, position, file, line, column_name, value
        , '{{ kind }}' AS kind, '{{ action }}' AS action, {{ problem }} AS problem
    FROM fates WHERE {{ condition }}
    {%- endfor %}
)
ORDER BY source, position;
