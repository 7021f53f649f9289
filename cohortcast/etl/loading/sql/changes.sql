-- What a new reading took away: one row per value of the temporary table `earlier` that no record gives any more.
-- `replacement` is the value that has newly arrived in its place, `visit_gone` says that the whole visit went, and
-- `was_used` that no later record had overruled it. Reads `departed`: the rows of `earlier` that did not come again.
{% from 'macros.sql' import cells, differ, same_visit %}
{% set about = 'participant_id, source, position, source_table, visit_code, visit_date, screening_date, month, age' %}
{% macro values_of(rows) -%}
    FROM (SELECT {{ about }}, reading, file, line, {{ cells(fields) }} FROM {{ rows }})
    WHERE value IS NOT NULL AND column_name IN (
        SELECT unnest(map_keys(marker_values)) FROM departed UNION SELECT unnest({{ fields }}::VARCHAR[])
    )
{%- endmacro %}
{% macro same_cell(a, b) -%}
    {{ a }}.participant_id = {{ b }}.participant_id AND {{ a }}.column_name = {{ b }}.column_name
        AND ({{ a }}.column_name IN {{ PERSON_FIELDS }} OR {{ same_visit(a, b) }})
{%- endmacro %}
WITH today AS MATERIALIZED (FROM stored_records SEMI JOIN departed USING (cohort, participant_id))

, today_values AS MATERIALIZED ({{ values_of('today') }})

, earlier_values AS MATERIALIZED ({{ values_of('earlier SEMI JOIN departed USING (participant_id)') }})

, new_values AS (
    FROM today_values AS a ANTI JOIN earlier_values AS b ON {{ same_cell('a', 'b') }} AND a.value = b.value
    WHERE source = $source
)

, lost AS (
    FROM ({{ values_of('departed') }}) AS a
    ANTI JOIN today_values AS b ON {{ same_cell('a', 'b') }} AND NOT ({{ differ('a.value', 'b.value') }})
)

, lost_visits AS (
    FROM departed AS a
    ANTI JOIN (SELECT DISTINCT participant_id, source_table, visit_code, visit_date, screening_date, month, age FROM today) AS b
        ON a.participant_id = b.participant_id AND {{ same_visit('a', 'b') }}
    WHERE coalesce(visit_code, visit_date::VARCHAR, month::VARCHAR, age::VARCHAR) IS NOT NULL
)

SELECT
    participant_id, reading, file, line, column_name, value, visit_code
    , coalesce(visit_date::VARCHAR, 'month ' || round(month, 2), 'age ' || round(age, 2), visit_code) AS visit
    , position IN (SELECT position FROM lost_visits) AS visit_gone
    , (SELECT arg_max(b.value, b.position) FROM new_values AS b WHERE {{ same_cell('a', 'b') }}) AS replacement
    , NOT EXISTS (
        FROM (FROM earlier_values UNION ALL FROM today_values WHERE source <> $source) AS b
        WHERE {{ same_cell('a', 'b') }} AND (b.source, b.position) > (a.source, a.position)
            AND a.column_name NOT IN {{ PERSON_FIELDS }}
    ) AS was_used
FROM lost AS a
