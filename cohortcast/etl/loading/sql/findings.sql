-- The checks across rows, as rows of `data_issues`.
-- Reads the temporary tables `batch`, `placed`, `merged`, `varied` and `overruled`.
{% from 'macros.sql' import other_program, too_large %}
{% set scores = CATALOGUE.values() | selectattr('steady') | map(attribute='name') | select('in', present) | list %}
WITH parts AS NOT MATERIALIZED (
    SELECT batch.*, priority, part, day, enrolled FROM placed JOIN batch USING (cohort, source, position)
)

, courses AS (
    SELECT
        cohort, participant_id, day, diagnosis, icv
        , lag(icv IGNORE NULLS) OVER person AS icv_before
        , min(CASE WHEN diagnosis = 'DEM' THEN day END) OVER person AS dementia_day
        {%- for x in scores %}
        , {{ x }}
        , ({{ x }} - lag({{ x }} IGNORE NULLS) OVER person) / {{ CATALOGUE[x].limits[1] }} AS {{ x }}_step
        , (lead({{ x }} IGNORE NULLS) OVER person - {{ x }}) / {{ CATALOGUE[x].limits[1] }} AS {{ x }}_next_step
        , (day - lag(CASE WHEN {{ x }} IS NOT NULL THEN day END IGNORE NULLS) OVER person) / 365.25 AS {{ x }}_years
        {%- endfor %}
    FROM merged
    WINDOW person AS (PARTITION BY cohort, participant_id ORDER BY day)
)

-- Findings about a timepoint, which are then traced to the record that gave the value.
, about_timepoints AS (
    SELECT
        cohort, participant_id, day, 'icv' AS column_name, icv::VARCHAR AS value, 'icv_jump' AS kind, 'flagged' AS action
        , format('differs by {:.0f}% from the scan before', 100 * abs(icv / icv_before - 1)) AS problem
    FROM courses
    WHERE abs(icv / icv_before - 1) > 0.1
    {%- for x in scores %}
    UNION ALL
    -- Over a third of the scale and back again; or over half of it, and a further tenth for each year.
    SELECT
        cohort, participant_id, day, '{{ x }}', {{ x }}::VARCHAR, 'score_jump', 'flagged'
        , format('differs by {:g} points from the visit before', round(abs({{ x }}_step) * {{ CATALOGUE[x].limits[1] }}, 2))
    FROM courses
    WHERE abs({{ x }}_step) > 0.5 + 0.1 * {{ x }}_years
        OR ({{ x }}_step * {{ x }}_next_step < 0 AND least(abs({{ x }}_step), abs({{ x }}_next_step)) > 1 / 3)
    {%- endfor %}
    UNION ALL
    SELECT cohort, participant_id, day, 'diagnosis', diagnosis, 'dementia_reverts', 'flagged', 'normal after dementia'
    FROM courses
    WHERE diagnosis = 'CN' AND day > dementia_day
    UNION ALL
    -- Each range is well wider than the sums that go with the rating in practice.
    SELECT
        cohort, participant_id, day, 'cdr_sb', cdr_sb::VARCHAR, 'scores_disagree', 'flagged'
        , format('does not go with a global CDR of {:g}', cdr_global)
    FROM merged JOIN (VALUES (0, 0, 3), (0.5, 0.5, 9), (1, 2, 14), (2, 5, 18), (3, 9, 18)) AS sums (rating, lowest, highest)
        ON cdr_global = rating
    WHERE cdr_sb NOT BETWEEN lowest AND highest
    UNION ALL
    SELECT
        cohort, participant_id, day, 'diagnosis', diagnosis, 'scores_disagree', 'flagged'
        , 'does not go with the scores of the same visit'
    FROM merged
    WHERE false {%- for name, measure in CATALOGUE.items() %}{% for stage, range in measure.goes_with.items() %}
        OR diagnosis = '{{ stage }}' AND {{ name }} NOT BETWEEN {{ range | join(' AND ') }}
    {%- endfor %}{% endfor %}
    UNION ALL
    SELECT
        cohort, participant_id, day, 'age', stated_age::VARCHAR, 'age_disagrees', 'flagged'
        , format('the dates give {:.1f}', coalesce(age_by_birth, age_origin + day / 365.25))
    FROM merged
    WHERE abs(stated_age - coalesce(age_by_birth, age_origin + day / 365.25)) > 1.5
    UNION ALL
    SELECT
        cohort, participant_id, day, 'age', any_age::VARCHAR, 'age_disagrees', 'blanked'
        , 'the dates give an impossible age'
    FROM merged
    WHERE any_age IS NOT NULL AND age IS NULL
    {%- for region in REGIONS if region in present %}
    UNION ALL
    SELECT
        cohort, participant_id, day, '{{ region }}', {{ region }}::VARCHAR, 'region_too_large', 'blanked'
        , 'larger than the brain or the ICV of the same scan'
    FROM merged
    WHERE {{ too_large(region) }}
    {%- endfor %}
    {%- for volume in ['icv'] + REGIONS if volume in present and 'mri_software' in present %}
    UNION ALL
    SELECT
        cohort, participant_id, day, '{{ volume }}', {{ volume }}::VARCHAR, 'overruled', 'overruled'
        , format('this is from {}, and a later record gives the scan''s volumes from {}', {{ volume }}_software, mri_software)
    FROM merged
    WHERE {{ other_program(volume) }}
    {%- endfor %}
)

SELECT cohort, participant_id, source, file, line, column_name, value, kind, action, problem
FROM about_timepoints JOIN parts USING (cohort, participant_id, day)
QUALIFY 1 = row_number() OVER (
    PARTITION BY cohort, participant_id, day, column_name, kind
    ORDER BY
        CASE column_name
            {%- for field in ['age', 'icv', 'diagnosis'] + scores + REGIONS %} WHEN '{{ field }}' THEN {{ field }} IS NULL{% endfor %}
        END
        , priority DESC
)
UNION ALL
SELECT DISTINCT
    cohort, participant_id, source, file, line, column_name, value, 'conflicting_duplicate', 'dropped'
    , format('line {} gives {} for the same visit, and the later line is kept', kept_line, kept)
FROM overruled
WHERE same_file
UNION ALL
SELECT DISTINCT
    cohort, participant_id, source, file, line, column_name, value, 'overruled', 'overruled'
    , format('{}, line {} gives {}, which is kept', kept_file, kept_line, kept)
FROM overruled
WHERE NOT same_file
UNION ALL
SELECT DISTINCT
    cohort, participant_id, source, file, line, NULL, NULL
    , CASE WHEN enrolled THEN 'no_time' ELSE 'screening_only' END, 'dropped'
    , CASE
        WHEN enrolled THEN 'the row has no time that can be placed among this person''s other visits'
        ELSE 'this person was screened, and no table shows a baseline or later visit'
    END
FROM parts
-- A row that only describes its person needs no time.
WHERE day IS NULL AND NOT (
    enrolled AND part = 'empty' AND visit_date IS NULL AND month IS NULL AND age IS NULL
    AND ({{ PERSON_FIELDS | join(' IS NOT NULL OR ') }} IS NOT NULL)
)
{%- if 'site' in present %}
UNION ALL
SELECT DISTINCT
    cohort, participant_id, source, file, line, 'site', parts.site, 'site_changes', 'flagged'
    , format('another row gives {} for this visit, which is kept', merged.site)
FROM parts JOIN merged USING (cohort, participant_id, day)
WHERE parts.site <> merged.site
{%- endif %}
{%- for field in ['sex', 'apoe4', 'education_years', 'birth_date'] if field in person_fields %}
UNION ALL
SELECT
    cohort, participant_id, source, file, line, '{{ field }}', batch.{{ field }}::VARCHAR, '{{ field }}_changes', 'flagged'
    , format('another row gives {} for this person, which is kept', kept.{{ field }})
FROM batch JOIN {{ 'participants' if field in COVARIATES else 'varied' }} AS kept USING (cohort, participant_id)
ANTI JOIN (FROM overruled WHERE column_name = '{{ field }}') USING (cohort, source, position)
WHERE batch.{{ field }} <> kept.{{ field }}
{%- endfor %}
