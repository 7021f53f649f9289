-- A crosswalk's equivalents of $measure, for the visits that lack it and have none yet. Between two listed values the
-- equivalent is interpolated, and beyond them there is none.
{% set is_moca = from_measure == 'moca_adjusted' %}
WITH given AS (
    SELECT
        cohort, participant_id, month, $measure AS measure, '{{ from_measure }}' AS from_measure
        {%- if is_moca %}
        , coalesce(moca_adjusted, CASE WHEN education_years <= 12 AND moca <= 29 THEN moca + 1 ELSE moca END) AS from_value
        , moca_adjusted IS NULL AND education_years IS NULL AS education_unknown
        {%- else %}
        , "{{ from_measure }}" AS from_value, false AS education_unknown
        {%- endif %}
    FROM ({{ visits }})
    WHERE "{{ to_measure }}" IS NULL
)

, steps AS (
    SELECT x, y, (lead(y) OVER (ORDER BY x) - y) / (lead(x) OVER (ORDER BY x) - x) AS slope
    FROM (SELECT unnest($listed) AS x, unnest($equivalents) AS y)
)

SELECT lacking.*, y + CASE WHEN from_value = x THEN 0 ELSE slope * (from_value - x) END AS value
FROM (
    FROM given ANTI JOIN {{ table }} USING (cohort, participant_id, month, measure) WHERE from_value IS NOT NULL
) AS lacking
ASOF JOIN steps ON from_value >= x
WHERE value IS NOT NULL
