-- The highest monthly probability so far, so that a risk never falls as the horizon grows.
SELECT
    run, model, cohort, participant_id, origin_date
    {%- for years in [1, 3, 5] %}
    , CASE WHEN max(horizon_months) >= {{ 12 * years }} THEN max(p_dem) FILTER (horizon_months <= {{ 12 * years }}) END
        AS risk_{{ years }}y
    {%- endfor %}
FROM forecasts
GROUP BY ALL
