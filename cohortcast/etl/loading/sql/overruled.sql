-- One row per value that lost to another record's, with the winner as `kept_*`.
-- Reads the temporary tables `batch`, `placed` and `contested`.
{% from 'macros.sql' import cells, differ, ranked_records %}
{% set origin = 'cohort, participant_id, source, position, reading, source_table, file, line' %}
WITH shared AS (
    SELECT batch.* REPLACE (CASE WHEN contested.cohort IS NOT NULL THEN marker_values END AS marker_values), priority, part, day
    FROM placed
    SEMI JOIN (
        SELECT cohort, participant_id, part, day FROM placed GROUP BY ALL HAVING count(*) > 1
    ) USING (cohort, participant_id, part, day)
    JOIN batch USING (cohort, source, position)
    LEFT JOIN contested USING (cohort, source, position)
)

, offered AS (
    -- The forms of one visit have times of their own, so only one table's can disagree.
    SELECT * REPLACE (CASE WHEN column_name IN ('visit_date', 'age') THEN source_table END AS rivals)
    FROM (
        SELECT {{ origin }}, priority, part, day, NULL AS rivals, {{ cells(['visit_date', 'age'] + present | select('in', VISIT_FIELDS) | list, by_part=true) }}
        FROM shared
    )
    WHERE value IS NOT NULL AND (part = 'clinical' OR column_name NOT IN ('visit_date', 'age'))
    {%- if person_fields %}
    UNION ALL
    -- What describes a person may change from visit to visit, so only records of one time can disagree.
    FROM (
        SELECT
            {{ origin }}, (source::BIGINT << 32) + position, 'person', struct_extract_at(precedence, 1), NULL
            , {{ cells(person_fields) }}
        FROM ({{ ranked_records('(FROM batch SEMI JOIN varied USING (cohort, participant_id))', 'placed') }})
        WHERE marker_values IS NULL
    )
    WHERE value IS NOT NULL
    {%- endif %}
)

, winners AS (
    SELECT
        cohort, participant_id, day, column_name, rivals
        , unnest(arg_max({
            'kept': value, 'kept_source': source, 'kept_reading': reading, 'kept_table': source_table
            , 'kept_file': file, 'kept_line': line
        }, priority))
    FROM offered
    GROUP BY cohort, participant_id, day, column_name, rivals
    HAVING min(value) <> max(value)
)

SELECT
    offered.* EXCLUDE (priority, day, rivals), COLUMNS('^kept')
    , (source, reading, file) = (kept_source, kept_reading, kept_file) AS same_file
FROM offered JOIN winners USING (cohort, participant_id, day, column_name)
WHERE offered.rivals IS NOT DISTINCT FROM winners.rivals AND {{ differ('value', 'kept') }}
    AND NOT (part = 'person' AND same_file)
