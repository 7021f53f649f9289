-- The checks across rows, as rows of `data_issues`. Reads the temporary tables `batch`, `placed`, `merged`.
{% from 'macros.sql' import too_large %}
WITH parts AS NOT MATERIALIZED (
    SELECT batch.*, priority, part, day FROM placed JOIN batch USING (cohort, source, position)
)

-- Rows of one file that describe the same part of the same timepoint.
, repeated AS (
    SELECT cohort, participant_id, source, reading, file, part, day
    FROM parts
    WHERE day IS NOT NULL
    GROUP BY ALL
    HAVING count(*) > 1
)

, conflicts AS (
    SELECT *, arg_max(value, priority) OVER cell AS kept, arg_max(line, priority) OVER cell AS kept_line
    FROM (
        SELECT cohort, participant_id, source, reading, file, line, priority, part, day, unnest([
            {'column_name': 'visit_date', 'value': CASE WHEN part = 'clinical' THEN visit_date::VARCHAR END}
            {%- for field in VISIT_FIELDS if field in present %}
            , {'column_name': '{{ field }}', 'value': CASE WHEN part = '{{ CATALOGUE[field].part }}' THEN {{ field }}::VARCHAR END}
            {%- endfor %}
        ], recursive := true)
        FROM parts SEMI JOIN repeated USING (cohort, participant_id, source, reading, file, part, day)
    )
    WHERE value IS NOT NULL
    WINDOW cell AS (PARTITION BY cohort, participant_id, source, reading, file, day, column_name)
    QUALIFY value <> kept
)

, scans AS (
    SELECT cohort, participant_id, day, icv, lag(icv) OVER (PARTITION BY cohort, participant_id ORDER BY day) AS earlier
    FROM merged
    WHERE icv IS NOT NULL
)

-- Findings about a timepoint, which are then traced to the record that gave the value.
, about_timepoints AS (
    SELECT
        cohort, participant_id, day, 'icv' AS column_name, icv AS value, 'icv_jump' AS kind, 'flagged' AS action
        , format('differs by {:.0f}% from the scan before', 100 * abs(icv / earlier - 1)) AS problem
    FROM scans
    WHERE abs(icv / earlier - 1) > 0.1
    UNION ALL
    SELECT
        cohort, participant_id, day, 'age', stated_age, 'age_disagrees', 'flagged'
        , format('the first age and the time since then give {:.1f}', age_origin + day / 365.25)
    FROM merged
    WHERE abs(stated_age - age_origin - day / 365.25) > 1.5
    UNION ALL
    SELECT
        cohort, participant_id, day, 'age', any_age, 'age_disagrees', 'blanked'
        , 'the dates give an impossible age'
    FROM merged
    WHERE any_age IS NOT NULL AND age IS NULL
    {%- for region in REGIONS if region in present %}
    UNION ALL
    SELECT
        cohort, participant_id, day, '{{ region }}', {{ region }}, 'region_too_large', 'blanked'
        , 'larger than the brain or the ICV of the same scan'
    FROM merged
    WHERE {{ too_large(region) }}
    {%- endfor %}
)

SELECT cohort, participant_id, source, file, line, column_name, value::VARCHAR AS value, kind, action, problem
FROM about_timepoints JOIN parts USING (cohort, participant_id, day)
QUALIFY 1 = row_number() OVER (
    PARTITION BY cohort, participant_id, day, column_name, kind
    ORDER BY CASE column_name {% for field in ['age', 'icv'] + REGIONS %} WHEN '{{ field }}' THEN {{ field }}{% endfor %} END
        IS NULL, priority DESC
)
UNION ALL
SELECT
    cohort, participant_id, source, file, line, column_name, value, 'conflicting_duplicate', 'dropped'
    , format('line {} gives {} for the same visit, and the later line is kept', kept_line, kept)
FROM conflicts
UNION ALL
SELECT DISTINCT
    cohort, participant_id, source, file, line, NULL, NULL, 'no_time', 'dropped'
    , 'the row has no time that can be placed among this person''s other visits'
FROM parts
WHERE day IS NULL
{%- for field in ['sex', 'apoe4'] %}
UNION ALL
SELECT
    cohort, participant_id, source, file, line, '{{ field }}', batch.{{ field }}::VARCHAR, '{{ field }}_changes', 'flagged'
    , format('another row gives {} for this person, which is kept', participants.{{ field }})
FROM batch JOIN participants USING (cohort, participant_id)
WHERE batch.{{ field }} <> participants.{{ field }}
{%- endfor %}
