-- The people whose rows in a new reading of a source are not exactly as stored, line for line.
-- The files $as_stored need no comparing.
CREATE OR REPLACE TEMP TABLE rewritten AS
{%- if first %}
SELECT DISTINCT participant_id FROM incoming
{%- else %}
SELECT DISTINCT participant_id FROM (SELECT unnest([stored.participant_id, incoming.participant_id]) AS participant_id
FROM (
    FROM stored_records
    WHERE cohort = $cohort AND source = $source AND (reading < $reading - 1 OR file NOT IN (SELECT unnest($as_stored::VARCHAR[])))
) AS stored
FULL JOIN (FROM incoming WHERE file NOT IN (SELECT unnest($as_stored::VARCHAR[]))) AS incoming USING (position)
WHERE {% for name in ['file', 'line', 'source_table', 'cells', 'marker_values'] + CATALOGUE | list -%}
    {{ 'OR ' if not loop.first }}stored.{{ name }} IS DISTINCT FROM incoming.{{ name }}
    {% endfor %}
) WHERE participant_id IS NOT NULL
{%- endif %}
