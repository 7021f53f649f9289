-- The timepoints of the people in `members`, with a `marker_` column for each extra measure. A value from a timepoint
-- that models do not see (a lone PET scan, say) moves to the next one that they do see, never to an earlier one.
{% from 'macros.sql' import is_usable %}
WITH chosen AS (
    SELECT
        timepoints.*
        , count(*) FILTER ({{ is_usable() }}) OVER (
            PARTITION BY cohort, participant_id ORDER BY month ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS usable_before
        {%- for name in markers if name not in CATALOGUE %}
        , (
            SELECT value FROM markers
            WHERE marker = '{{ name }}' AND markers.cohort = timepoints.cohort
                AND markers.participant_id = timepoints.participant_id AND markers.month = timepoints.month
        ) AS own_{{ name }}
        {%- endfor %}
    FROM {{ among }}
    SEMI JOIN members USING (cohort, participant_id)
)

SELECT
    * EXCLUDE (usable_before {%- for name in markers if name not in CATALOGUE %}, own_{{ name }}{% endfor %})
    {%- for name in markers %}
    , last_value({{ 'own_' if name not in CATALOGUE }}{{ name }} IGNORE NULLS) OVER (
        PARTITION BY cohort, participant_id, usable_before ORDER BY month
    ) AS marker_{{ name }}
    {%- endfor %}
FROM chosen
