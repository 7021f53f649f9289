SELECT
    precedence, measure, positive, coalesce(own.cutoff, published.cutoff) AS cutoff
    , CASE WHEN own.cutoff IS NULL THEN reference END AS reference
FROM (VALUES
    {%- for name, rule in SCALES.amyloid.items() %}
    {{ ', ' if not loop.first }}({{ loop.index }}, '{{ name }}', '{{ rule.positive }}', {{ rule.cutoff }}::DOUBLE, '{{ rule.reference }}')
    {%- endfor %}
) AS published (precedence, measure, positive, cutoff, reference)
LEFT JOIN own_cutoffs AS own USING (measure)
ORDER BY precedence
