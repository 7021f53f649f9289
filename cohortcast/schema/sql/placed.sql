-- One row per record and part (clinical, mri, a PET tracer...), with the timepoint that it belongs to.
-- Reads: {{ records }}. The result depends on the person's records alone.
--
-- `day` is the timepoint's place on the person's clock, NULL where the record cannot be placed. The clock
-- is dates if the person has any, else months, else age. A row that gives both a date and a month lets
-- months stand in for missing dates. `own_day` is the time of the part before a scan or form joins a visit.

{#- Each joiner claims the nearest visit within reach, and of one kind's claims the nearest is granted.
    Ties go to the earlier. Gives the rows with their new `day`. #}
{% macro join_nearest(rows, kind, is_visit) -%}
    WITH claims AS (
        SELECT
            cohort, participant_id, kind, joiner.day
            , arg_min(visit.day, (abs(visit.day - joiner.day), visit.day)) AS joined_day
        FROM (SELECT DISTINCT cohort, participant_id, {{ kind }}, day FROM {{ rows }}) AS joiner (cohort, participant_id, kind, day)
        JOIN (FROM {{ rows }} WHERE {{ is_visit }}) AS visit USING (cohort, participant_id)
        WHERE kind IS NOT NULL AND abs(visit.day - joiner.day) <= {{ VISIT_DAYS }}
        GROUP BY ALL
    )
    , granted AS (
        SELECT cohort, participant_id, kind AS {{ kind }}, joined_day, arg_min(day, (abs(joined_day - day), day)) AS day
        FROM claims
        GROUP BY ALL
    )
    SELECT {{ rows }}.* REPLACE (coalesce(joined_day, {{ rows }}.day) AS day)
    FROM {{ rows }} LEFT JOIN granted USING (cohort, participant_id, {{ kind }}, day)
{%- endmacro %}

{#- How many of a code's long gaps lie before a day. #}
{% macro occasion(day) %}len(list_filter(restarts, lambda restart: restart <= {{ day }})){% endmacro %}

WITH stamped AS (
    SELECT
        cohort, participant_id, source, position, visit_code, source_table, joins_visit, screening
        , hash(source, reading, file) AS file_key
        , (source::BIGINT << 32) + position AS priority
        , (coalesce(visit_date, screening_date) - DATE '1970-01-01')::DOUBLE AS date_day
        , screening_date IS NULL AS firm
        , month * {{ DAYS_PER_MONTH }}::DOUBLE AS month_day
        , age * 365.25::DOUBLE AS age_day
        , 0 {% for part, fields in PARTS.items() %}
            + ({{ (fields + ['marker_values', 'unstaged'] * loop.first) | join(' IS NOT NULL OR ') }} IS NOT NULL)::INTEGER * {{ 2 ** loop.index0 }}
        {%- endfor %} AS parts  -- one bit each; the lowest is the clinical part
        , 0 {% for field in PARTS.clinical %}
            + ({{ field }} IS NOT NULL)::BIGINT * {{ 2 ** loop.index0 }}
        {%- endfor %} + (parts >> 1)::BIGINT * {{ 2 ** (PARTS.clinical | length) }} AS measures  -- each score, each scan
    FROM {{ records }}
    WHERE visit_code IS NOT NULL OR visit_date IS NOT NULL OR month IS NOT NULL OR age IS NOT NULL
)

, clocks AS (
    SELECT
        cohort, participant_id
        , CASE WHEN count(date_day) > 0 THEN 'visit_date' WHEN count(month_day) > 0 THEN 'month' ELSE 'age' END
            AS clock
        , arg_min(date_day - month_day, (date_day, -priority)) AS month_zero
        , bool_and(screening IS NULL) OR bool_or(screening IS NULL AND (parts > 0 OR date_day IS NOT NULL)) AS enrolled
    FROM stamped
    GROUP BY ALL
)

, timed AS MATERIALIZED (
    SELECT
        stamped.* EXCLUDE (date_day, month_day, age_day, screening), clock, enrolled
        , parts > 0 AND parts & 1 = 0 AS is_scan
        , CASE
            WHEN NOT enrolled THEN NULL
            WHEN clock = 'visit_date' THEN coalesce(date_day, round(month_day + month_zero))
            WHEN clock = 'month' THEN round(month_day, 6)
            ELSE round(age_day, 6)
        END AS stated_day
    FROM stamped JOIN clocks USING (cohort, participant_id)
)

-- The records whose code stands on several days. Only they leave any doubt.
, spread AS MATERIALIZED (
    FROM timed SEMI JOIN (
        SELECT cohort, participant_id, visit_code FROM timed WHERE firm GROUP BY ALL HAVING max(stated_day) > min(stated_day)
    ) USING (cohort, participant_id, visit_code)
    WHERE firm AND stated_day IS NOT NULL
)

, takings AS (
    SELECT
        cohort, participant_id, visit_code, source_table, file_key, measures, markers
        , min(stated_day) AS first_day, max(stated_day) AS last_day
    FROM (SELECT cohort, source, position, map_keys(marker_values) AS markers FROM stored_records)
    JOIN spread USING (cohort, source, position)
    GROUP BY ALL
)

-- A table that takes a measure again under one code uses it for a kind of visit, such as "follow-up", and its
-- rows are known by their time. Only another file can give a nearby day as a correction.
, reused AS (
    SELECT DISTINCT cohort, participant_id, visit_code, source_table, true AS is_reused
    FROM takings AS a JOIN takings AS b USING (cohort, participant_id, visit_code, source_table)
    WHERE (a.measures & b.measures > 0 OR list_has_any(a.markers, b.markers))
        AND b.last_day - a.first_day > CASE WHEN a.file_key = b.file_key THEN 0 ELSE {{ RETAKE_DAYS }} END
)

-- A day long after an occasion's first starts another occasion of the code. Ages may be whole years, so theirs are longer.
, long_spans AS MATERIALIZED (
    SELECT
        cohort, participant_id, visit_code, list_sort(list(DISTINCT stated_day)) AS days
        , any_value(CASE clock WHEN 'age' THEN 366 ELSE {{ VISIT_DAYS }} END) AS reach
        , min(stated_day) FILTER (NOT is_scan) AS first_day, max(stated_day) FILTER (NOT is_scan) AS last_day
    FROM spread ANTI JOIN reused USING (cohort, participant_id, visit_code, source_table)
    GROUP BY ALL
    HAVING max(stated_day) - min(stated_day) > reach
)

, gaps AS (
    SELECT * EXCLUDE (days, reach), list_reduce(
        list_transform(days, lambda day: [day])
        , lambda starts, next: CASE WHEN next[1] - starts[-1] > reach THEN starts || next ELSE starts END
    )[2:] AS restarts
    FROM long_spans
)

-- `occasion` is NULL where the code joins nothing. A record with no time needs it to leave no doubt.
, coded AS MATERIALIZED (
    SELECT
        timed.*
        , CASE
            WHEN visit_code IS NULL OR (is_reused AND firm) THEN NULL
            WHEN restarts IS NULL THEN 0
            WHEN NOT firm THEN {{ occasion('first_day') }}
            WHEN stated_day IS NOT NULL THEN {{ occasion('stated_day') }}
            WHEN first_day IS NOT NULL AND {{ occasion('first_day') }} = {{ occasion('last_day') }} THEN {{ occasion('first_day') }}
        END AS occasion
    FROM timed
    LEFT JOIN reused USING (cohort, participant_id, visit_code, source_table)
    LEFT JOIN gaps USING (cohort, participant_id, visit_code)
)

-- The records of one occasion are one visit, dated by the last of them that is not a mere scan or screening.
, visits AS (
    SELECT
        cohort, participant_id, visit_code, occasion
        , arg_max(stated_day, (NOT is_scan, firm, priority)) AS coded_day
    FROM coded
    WHERE occasion IS NOT NULL
    GROUP BY ALL
)

, split AS (
    SELECT coded.*, part, CASE WHEN occasion IS NULL THEN stated_day ELSE coded_day END AS visit_day
    FROM coded
    LEFT JOIN visits USING (cohort, participant_id, visit_code, occasion)
    JOIN (VALUES ('empty', 0) {%- for part in PARTS %}, ('{{ part }}', {{ 2 ** loop.index0 }}){% endfor %}) AS bits (part, bit)
        ON parts & bit > 0 OR parts + bit = 0
)

-- A scan keeps its own date; one that arrived in a visit's row has the visit's.
, coded_scans AS (
    SELECT
        cohort, participant_id, visit_code, occasion, part
        , arg_max(CASE WHEN is_scan THEN stated_day ELSE visit_day END, priority) AS scan_day
    FROM split
    WHERE occasion IS NOT NULL AND part NOT IN ('clinical', 'empty')
    GROUP BY ALL
)

, dated AS MATERIALIZED (
    SELECT
        cohort, participant_id, source, position, priority, clock, enrolled, part, stated_day
        , CASE WHEN part NOT IN ('clinical', 'empty') THEN part END AS scan
        , CASE WHEN scan IS NULL AND joins_visit THEN source_table || ' ' || part END AS form
        , coalesce(scan_day, visit_day) AS own_day
        , own_day AS day
    FROM split LEFT JOIN coded_scans USING (cohort, participant_id, visit_code, occasion, part)
)

, with_forms AS MATERIALIZED (
    {{ join_nearest('dated', 'form', "part = 'clinical' AND form IS NULL") }}
)

SELECT * EXCLUDE (scan, form) FROM (
    {{ join_nearest('with_forms', 'scan', "part = 'clinical'") }}
)
