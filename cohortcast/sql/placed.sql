-- One row per record and part (clinical, mri, a PET tracer...), with the timepoint that it belongs to.
-- Reads: {{ records }}. The result depends on the records alone, not on their order of arrival.
--
-- `day` is the timepoint's place on the person's clock, NULL where the record cannot be placed. The clock
-- is dates if the person has any, else months, else age. A row that gives both a date and a month lets
-- months stand in for missing dates. `own_day` is the time of the part before a scan joins a visit.
WITH stamped AS (
    SELECT
        cohort, participant_id, source, position, visit_code
        , (source::BIGINT << 32) + position AS priority
        , (coalesce(visit_date, screening_date) - DATE '1970-01-01')::DOUBLE AS date_day
        , screening_date IS NULL AS firm
        , month * {{ DAYS_PER_MONTH }}::DOUBLE AS month_day
        , age * 365.25::DOUBLE AS age_day
        , 0 {% for part, fields in PARTS.items() %}
            + ({{ (fields + ['marker'] * loop.first) | join(' IS NOT NULL OR ') }} IS NOT NULL)::INTEGER * {{ 2 ** loop.index0 }}
        {%- endfor %} AS parts  -- one bit each; the lowest is the clinical part
    FROM {{ records }}
    WHERE visit_code IS NOT NULL OR visit_date IS NOT NULL OR month IS NOT NULL OR age IS NOT NULL
)

, clocks AS (
    SELECT
        cohort, participant_id
        , CASE WHEN count(date_day) > 0 THEN 'visit_date' WHEN count(month_day) > 0 THEN 'month' ELSE 'age' END
            AS clock
        , arg_min(date_day - month_day, (date_day, -priority)) AS month_zero
    FROM stamped
    GROUP BY ALL
)

, timed AS (
    SELECT
        stamped.*, clock
        , parts > 0 AND parts & 1 = 0 AS is_scan
        , CASE clock
            WHEN 'visit_date' THEN coalesce(date_day, round(month_day + month_zero))
            WHEN 'month' THEN round(month_day, 6)
            ELSE round(age_day, 6)
        END AS stated_day
    FROM stamped JOIN clocks USING (cohort, participant_id)
)

-- Records that share a visit code are one visit, dated by the last of them that is not a mere scan
-- or screening.
, visits AS (
    SELECT
        cohort, participant_id, visit_code
        , arg_max(stated_day, (NOT is_scan, firm, priority)) AS coded_day
    FROM timed
    WHERE visit_code IS NOT NULL
    GROUP BY ALL
)

, split AS (
    SELECT timed.*, part, CASE WHEN visit_code IS NULL THEN stated_day ELSE coded_day END AS visit_day
    FROM timed
    LEFT JOIN visits USING (cohort, participant_id, visit_code)
    JOIN (VALUES ('empty', 0) {%- for part in PARTS %}, ('{{ part }}', {{ 2 ** loop.index0 }}){% endfor %}) AS bits (part, bit)
        ON parts & bit > 0 OR parts + bit = 0
)

-- A scan keeps its own date; one that arrived in a visit's row has the visit's.
, coded_scans AS (
    SELECT
        cohort, participant_id, visit_code, part
        , arg_max(CASE WHEN is_scan THEN stated_day ELSE visit_day END, priority) AS scan_day
    FROM split
    WHERE visit_code IS NOT NULL AND part NOT IN ('clinical', 'empty')
    GROUP BY ALL
)

, dated AS MATERIALIZED (
    SELECT
        cohort, participant_id, source, position, priority, clock, part, stated_day
        , coalesce(scan_day, visit_day) AS own_day
    FROM split LEFT JOIN coded_scans USING (cohort, participant_id, visit_code, part)
)

-- A scan claims the nearest clinical visit within 183 days, the earlier on a tie.
, claims AS (
    SELECT
        cohort, participant_id, scan.part, scan.own_day
        , arg_min(visit.own_day, (abs(visit.own_day - scan.own_day), visit.own_day)) AS joined_day
    FROM dated AS scan JOIN dated AS visit USING (cohort, participant_id)
    WHERE scan.part NOT IN ('clinical', 'empty') AND visit.part = 'clinical'
        AND abs(visit.own_day - scan.own_day) <= 183
    GROUP BY ALL
)

-- Of the scans of one kind that claim a visit, the nearest joins it, the earlier on a tie.
, joins AS (
    SELECT cohort, participant_id, part, joined_day, arg_min(own_day, (abs(joined_day - own_day), own_day)) AS own_day
    FROM claims
    GROUP BY ALL
)

SELECT dated.*, coalesce(joined_day, own_day) AS day
FROM dated LEFT JOIN joins USING (cohort, participant_id, part, own_day)
