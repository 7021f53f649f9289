-- The longitudinal-to-cross-sectional transform (Zhang et al. 2024, after TADPOLE's FROG).
-- One row per history and later target. A history is a person's visits up to `history_month`, and no
-- feature reads a visit after it. Every `time_since_` is in months and runs to the target. Where the
-- lowest or highest value occurs more than once, the latest occurrence counts.
--
-- Reads: {{ visits }} (usable visits, one per person and month) and {{ targets }} (times to describe).
-- Training pairs every history with every later visit; forecasting takes each person's last history.
-- With `latest`, each target has only the longest history before it.
{% set all = ['dx'] + measures %}
WITH running AS (
    SELECT
        {{ person }}, month, age, apoe4, male, education_years, married
        {%- for x in all %}
        , {{ x }}
        , min({{ x }}) OVER so_far AS low_{{ x }}
        , max({{ x }}) OVER so_far AS high_{{ x }}
        {%- endfor %}
        {%- for x in measures %}
        , ({{ x }} - lag({{ x }} IGNORE NULLS) OVER so_far)
            / (month - lag(CASE WHEN {{ x }} IS NOT NULL THEN month END IGNORE NULLS) OVER so_far) AS change_{{ x }}
        {%- endfor %}
    FROM {{ visits }}
    WINDOW so_far AS (PARTITION BY {{ person }} ORDER BY month ROWS UNBOUNDED PRECEDING)
)

, state AS (
    SELECT
        {{ person }}, month, age, apoe4, male, education_years, married
        {%- for x in all %}
        , low_{{ x }}, high_{{ x }}
        , last_value({{ x }} IGNORE NULLS) OVER so_far AS mr_{{ x }}
        , last_value(CASE WHEN {{ x }} IS NOT NULL THEN month END IGNORE NULLS) OVER so_far AS mr_{{ x }}_at
        , last_value(CASE WHEN {{ x }} = low_{{ x }} THEN month END IGNORE NULLS) OVER so_far AS low_{{ x }}_at
        , last_value(CASE WHEN {{ x }} = high_{{ x }} THEN month END IGNORE NULLS) OVER so_far AS high_{{ x }}_at
        {%- endfor %}
        {%- for x in measures %}
        , last_value(change_{{ x }} IGNORE NULLS) OVER so_far AS mr_change_{{ x }}
        {%- endfor %}
        , CASE mr_dx
            WHEN 1 THEN last_value(CASE WHEN dx < 1 THEN month END IGNORE NULLS) OVER so_far
            WHEN 2 THEN last_value(CASE WHEN dx < 2 THEN month END IGNORE NULLS) OVER so_far
        END AS milder_at
    FROM running
    WINDOW so_far AS (PARTITION BY {{ person }} ORDER BY month ROWS UNBOUNDED PRECEDING)
    {%- if last_only %}
    QUALIFY lead(month) OVER so_far IS NULL
    {%- endif %}
)

SELECT
    {{ person }}
    , state.month AS history_month
    , state.apoe4, state.male, state.education_years, state.married
    , target.age AS target_age
    , target.month AS target_month
    , mr_dx, target.month - mr_dx_at AS time_since_mr_dx
    , low_dx AS best_dx, target.month - low_dx_at AS time_since_best_dx
    , high_dx AS worst_dx, target.month - high_dx_at AS time_since_worst_dx
    , (milder_at IS NOT NULL)::DOUBLE AS milder, target.month - milder_at AS time_since_milder
    {%- for x in measures %}
    , mr_{{ x }}, target.month - mr_{{ x }}_at AS time_since_mr_{{ x }}
    , mr_change_{{ x }}
    , low_{{ x }}, target.month - low_{{ x }}_at AS time_since_low_{{ x }}
    , high_{{ x }}, target.month - high_{{ x }}_at AS time_since_high_{{ x }}
    {%- endfor %}
    {%- if answers %}
    , target.diagnosis AS target_diagnosis
    {%- for name in L2C_TARGETS %}
    , {% if name in L2C_SCORES %}CASE WHEN target.{{ CONVERTED }}{{ name }} = 0 THEN target.{{ name }} END
    {%- else %}target.{{ name }}{% endif %} AS target_{{ name }}
    {%- endfor %}
    {%- endif %}
{%- if latest | default(false) %}
FROM {{ targets }} AS target ASOF JOIN state USING ({{ person }}, month)
{%- else %}
FROM state JOIN {{ targets }} AS target USING ({{ person }})
WHERE target.month > state.month
{%- endif %}
