{# A volume that is larger than what contains it. #}
{% macro too_large(region) -%}
    coalesce({{ region }} > icv {%- if region != 'whole_brain' %} OR {{ region }} > whole_brain{% endif %}, false)
{%- endmacro %}

{# A merged volume that another program or version measured than the one that its timepoint names. #}
{% macro other_program(volume) -%}
    coalesce({{ volume }}_software <> mri_software AND NOT (
        contains({{ volume }}_software || mri_software, 'version unknown')
        AND regexp_extract({{ volume }}_software, '\w+') = regexp_extract(mri_software, '\w+')
    ), false)
{%- endmacro %}

{# Each record with `precedence`, the lowest of which gives a covariate its value: the earliest visit
   first, a row with no time counting as the first visit, and then the later record. #}
{% macro ranked_records(records, placed) -%}
    SELECT
        records.*
        , (coalesce(day, first_day, 0), -source, -position) AS precedence
    FROM {{ records }} AS records
    LEFT JOIN (SELECT cohort, source, position, min(day) AS day FROM {{ placed }} GROUP BY ALL)
        USING (cohort, source, position)
    LEFT JOIN (SELECT cohort, participant_id, min(day) AS first_day FROM {{ placed }} GROUP BY ALL)
        USING (cohort, participant_id)
{%- endmacro %}

{# A record's value of a field. A record that fits no stage gives the diagnosis 'none'. #}
{% macro value_of(field) -%}
    {% if field == 'diagnosis' %}coalesce(diagnosis, CASE WHEN unstaged THEN 'none' END){% else %}{{ field }}{% endif %}
{%- endmacro %}

{# Makes one row of `column_name` and `value`, which may be NULL, for each field and for each of the record's markers. #}
{% macro cells(fields, by_part=false) -%}
    unnest(list_concat(
        list_transform(map_entries(marker_values), lambda entry: {'column_name': entry.key, 'value': entry.value::VARCHAR})
        , [
        {%- for field in fields %}
        {{ ', ' if not loop.first }}{'column_name': '{{ field }}', 'value':
            {%- if by_part and field in VISIT_FIELDS %} CASE WHEN part = '{{ CATALOGUE[field].part }}' THEN {{ value_of(field) }}::VARCHAR END
            {%- else %} {{ value_of(field) }}::VARCHAR{% endif %}}
        {%- endfor %}
    ]), recursive := true)
{%- endmacro %}

{# The markers of a record that meet a condition on `entry`. #}
{% macro markers_where(condition) -%}
    map_from_entries(list_filter(map_entries(marker_values), lambda entry: {{ condition }}))
{%- endmacro %}

{# Two values as text, which differ by more than the noise of floating point. #}
{% macro differ(a, b) -%}
    {{ a }} <> {{ b }} AND coalesce(
        abs(try_cast({{ a }} AS DOUBLE) - try_cast({{ b }} AS DOUBLE)) > 1e-7 * abs(try_cast({{ a }} AS DOUBLE)), true
    )
{%- endmacro %}

{# A record that describes a person, and no visit. #}
{% macro untimed(row) -%}
    coalesce({{ row }}.visit_code, {{ row }}.visit_date::VARCHAR, {{ row }}.month::VARCHAR, {{ row }}.age::VARCHAR) IS NULL
{%- endmacro %}

{# The days between two records, by the best clock that both have; NULL if they share none. #}
{% macro days_between(a, b) -%}
    abs(coalesce(
        coalesce({{ a }}.visit_date, {{ a }}.screening_date) - coalesce({{ b }}.visit_date, {{ b }}.screening_date)
        , ({{ a }}.month - {{ b }}.month) * {{ DAYS_PER_MONTH }}
        , ({{ a }}.age - {{ b }}.age) * 365.25
    ))
{%- endmacro %}

{# Whether two of a person's records, perhaps from different readings, describe one visit. #}
{% macro same_visit(a, b) -%}
    coalesce(
        {{ days_between(a, b) }} < 0.0001
        OR {{ a }}.visit_code = {{ b }}.visit_code AND coalesce({{ days_between(a, b) }}, 0)
            <= CASE WHEN {{ a }}.source_table = {{ b }}.source_table THEN {{ RETAKE_DAYS }} ELSE {{ VISIT_DAYS }} END
        , false
    )
{%- endmacro %}

{# A timepoint that models see. #}
{% macro is_usable() -%}
    diagnosis IS NOT NULL OR coalesce(icv, {{ (L2C_SCORES + L2C_REGIONS) | join(', ') }}) IS NOT NULL
{%- endmacro %}

{# A row for each numeric target of a table of forecasts: those with columns of their own there, and the others. #}
{% macro in_rows(table, key, own_columns, truth) -%}
    {%- for name in own_columns %}
    SELECT
        {{ key }}, '{{ name }}' AS target, {{ name }} AS value, {{ name }}_lower AS lower, {{ name }}_upper AS upper
        {%- if truth %}, true_{{ name }} AS truth{% endif %}
        , {{ name }}_lower_50 AS lower_50, {{ name }}_upper_50 AS upper_50
    FROM {{ table }} WHERE {{ name }} IS NOT NULL
    UNION ALL
    {%- endfor %}
    SELECT {{ key }}, target, value, lower, upper{{ ', truth' if truth }}, lower_50, upper_50 FROM other_{{ table }}
{%- endmacro %}
