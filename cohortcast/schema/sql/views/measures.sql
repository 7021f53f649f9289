{% macro text(value) %}{% if value %}'{{ value | replace("'", "''") }}'{% else %}NULL{% endif %}{% endmacro %}
FROM (VALUES
    {%- for name in ['age'] + COVARIATES + VISIT_FIELDS + SETTINGS + RATIOS | list %}{% set measure = CATALOGUE.get(name) or RATIOS[name] %}
    {{ ', ' if not loop.first }}(
        '{{ name }}', {{ text(measure.description) }}, {{ text(measure.unit) }}
        {%- for limit in measure.limits or ['NULL', 'NULL'] %}, {{ limit }}::DOUBLE{% endfor %}
        , {{ measure.levels | map('string') | list or 'NULL' }}::VARCHAR[], NULL::VARCHAR, {{ measure.kind == 'text' }}, true
    )
    {%- endfor %}
) AS catalogue (name, description, unit, minimum, maximum, levels, expression, categorical, built_in)
WHERE name NOT IN (SELECT name FROM declared_measures)
UNION ALL
-- Sources agree on a measure's unit and on the order of its levels. Its range is the widest that any of them allows.
SELECT
    name, arg_min(description, (cohort, source)), min(unit)
    {%- for limit, widest in [('minimum', 'min'), ('maximum', 'max')] %}
    , CASE WHEN count({{ limit }}) = count(*) THEN {{ widest }}({{ limit }}) END
    {%- endfor %}
    , arg_max(levels, length(levels))::JSON::VARCHAR[], NULL, bool_or(categorical), false
FROM declared_measures
GROUP BY name
UNION ALL
SELECT name, description, unit, minimum, maximum, NULL, expression, false, false FROM defined_measures
