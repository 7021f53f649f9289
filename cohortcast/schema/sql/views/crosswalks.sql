FROM (
    {%- for crosswalk in SCALES.crosswalks %}
    {{ 'UNION ALL' if not loop.first }}
    SELECT
        '{{ crosswalk.from_measure }}' AS from_measure, '{{ crosswalk.to_measure }}' AS to_measure
        , unnest(range({{ crosswalk.equivalents | length }}))::DOUBLE AS from_value
        , unnest({{ crosswalk.equivalents }})::DOUBLE AS to_value
        , '{{ crosswalk.reference }}' AS reference, true AS built_in
    {%- endfor %}
) ANTI JOIN own_crosswalks USING (from_measure, to_measure)
UNION ALL
SELECT from_measure, to_measure, point[1], point[2], reference, false
FROM own_crosswalks, unnest(points::DOUBLE[][]) AS listed (point)
ORDER BY from_measure, to_measure, from_value
