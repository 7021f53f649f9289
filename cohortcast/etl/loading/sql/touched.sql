-- The people whose rows from one source differ from those in the temporary table `earlier`, in value or in
-- order. People with a finding are included too, since it cites line numbers that may have moved.
{% macro in_order(rows) -%}
    SELECT * EXCLUDE (position, reading, line), row_number() OVER (PARTITION BY participant_id ORDER BY position)
    FROM {{ rows }} WHERE cohort = $cohort AND source = $source
{%- endmacro %}
CREATE OR REPLACE TEMP TABLE touched AS
{%- if first %}
SELECT DISTINCT cohort, participant_id FROM stored_records WHERE cohort = $cohort AND source = $source
{%- else %}
WITH before AS ({{ in_order('earlier') }}), after AS ({{ in_order('stored_records SEMI JOIN rewritten USING (participant_id)') }})
SELECT cohort, participant_id FROM (FROM before EXCEPT FROM after)
UNION
SELECT cohort, participant_id FROM (FROM after EXCEPT FROM before)
UNION
SELECT cohort, participant_id FROM data_issues SEMI JOIN rewritten USING (participant_id)
WHERE cohort = $cohort AND reading IS NULL
{%- endif %}
