{# A volume that is larger than what contains it. #}
{% macro too_large(region) -%}
    coalesce({{ region }} > icv {%- if region != 'whole_brain' %} OR {{ region }} > whole_brain{% endif %}, false)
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

{# A timepoint that models see. #}
{% macro is_usable() -%}
    diagnosis IS NOT NULL OR coalesce(mmse, cdr_global, icv, {{ L2C_REGIONS | join(', ') }}) IS NOT NULL
{%- endmacro %}
