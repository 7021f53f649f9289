-- The people whose rows in a new reading of a source are not exactly as stored, line for line.
CREATE OR REPLACE TEMP TABLE rewritten AS
SELECT DISTINCT unnest([stored.participant_id, incoming.participant_id]) AS participant_id
FROM (FROM records WHERE cohort = $cohort AND source = $source) AS stored FULL JOIN incoming USING (position)
WHERE {% for name in ['file', 'line', 'marker', 'marker_value'] + CATALOGUE | list -%}
    {{ 'OR ' if not loop.first }}stored.{{ name }} IS DISTINCT FROM incoming.{{ name }}
    {% endfor %}
