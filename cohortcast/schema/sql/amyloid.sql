coalesce(
    {%- for name, rule in SCALES.amyloid.items() %}
    {{ ', ' if not loop.first }}{{ name }} {{ '>' if rule.positive == 'above' else '<' }}
        (SELECT cutoff FROM amyloid_cutoffs WHERE measure = '{{ name }}')
    {%- endfor %}
)
