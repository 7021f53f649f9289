-- Whether some rows are the data of $cohort: over half of the smaller side's visits are the same in id, time and main score.
-- Ids alone say nothing, since many cohorts count their people from 1, and a few whole scores at whole months can agree by chance.
{% macro visits(rows) -%}
    SELECT DISTINCT hash(id_key(participant_id), visit_date, month, age, {{ MAIN_SCORE }}) AS visit
        , visit_date IS NOT NULL OR age IS NOT NULL AS is_telling
    FROM {{ rows }} WHERE visit_date IS NOT NULL OR age IS NOT NULL OR {{ MAIN_SCORE }} IS NOT NULL
{%- endmacro %}
SELECT 2 * count(*) FILTER (a.visit = b.visit) > least(count(a.visit), count(b.visit))
    AND (count(*) FILTER (a.is_telling AND b.is_telling) > 0 OR count(*) FILTER (a.visit = b.visit) >= least(10, count(*)))
FROM ({{ visits(rows) }}) AS a FULL JOIN ({{ visits('(FROM stored_records WHERE cohort = $cohort)') }}) AS b ON a.visit = b.visit
