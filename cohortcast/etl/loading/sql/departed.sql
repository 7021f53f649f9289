-- The rows of the temporary table `earlier` that did not come again, each with only the markers that did not.
{% set content = (['participant_id', 'unstaged'] + STORED_FIELDS) | join(', ') %}
{% macro markers_of(rows) -%}
    SELECT position, hash({{ content }}) AS visit, unnest(map_entries(marker_values)) AS entry FROM {{ rows }}
{%- endmacro %}
CREATE OR REPLACE TEMP TABLE departed AS
WITH today AS NOT MATERIALIZED (
    FROM stored_records SEMI JOIN rewritten USING (participant_id) WHERE cohort = $cohort AND source = $source
)

, gone AS MATERIALIZED (
    FROM earlier WHERE hash({{ content }}, marker_values) NOT IN (SELECT hash({{ content }}, marker_values) FROM today)
)

, gone_markers AS (
    SELECT position, map_from_entries(list(entry)) AS gone_values
    FROM ({{ markers_of('gone') }})
    WHERE hash(visit, entry) NOT IN (SELECT hash(visit, entry) FROM ({{ markers_of('today SEMI JOIN gone USING (participant_id)') }}))
    GROUP BY position
)

SELECT gone.* REPLACE (gone_values AS marker_values) FROM gone LEFT JOIN gone_markers USING (position)
WHERE marker_values IS NULL OR gone_values IS NOT NULL
