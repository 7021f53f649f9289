-- One row per timepoint and measure that a user's mapping declares. Such a value stays with its visit.
WITH timed AS (
    SELECT cohort, participant_id, source, position, priority, month, contested.cohort IS NOT NULL AS is_contested
    FROM placed JOIN merged USING (cohort, participant_id, day) LEFT JOIN contested USING (cohort, source, position)
)

{% macro values_where(condition) -%}
    SELECT
        cohort, timed.participant_id, timed.month, priority
        , unnest(map_keys(marker_values)) AS marker, unnest(map_values(marker_values)) AS value
    FROM batch JOIN timed USING (cohort, source, position)
    WHERE marker_values IS NOT NULL AND {{ condition }}
{%- endmacro %}
SELECT * EXCLUDE (priority) FROM ({{ values_where('NOT is_contested') }})
UNION ALL
SELECT cohort, participant_id, month, marker, arg_max(value, priority) FROM ({{ values_where('is_contested') }}) GROUP BY ALL
-- In this order, reading one measure skips the others.
ORDER BY marker
