SELECT
    run, model, cohort
    , ceil(horizon_months / 12)::INTEGER AS horizon_year
    , count(*) AS visits
    {%- for metric, name in L2C_ERRORS.items() %}
    , avg(abs({{ name }} - true_{{ name }})) AS {{ metric }}
    {%- endfor %}
    , avg((CASE true_diagnosis WHEN 'CN' THEN p_cn WHEN 'MCI' THEN p_mci WHEN 'DEM' THEN p_dem END
        = greatest(p_cn, p_mci, p_dem))::INTEGER) AS diagnosis_accuracy
    , avg((true_{{ MAIN_SCORE }} BETWEEN {{ MAIN_SCORE }}_lower AND {{ MAIN_SCORE }}_upper)::INTEGER) AS {{ MAIN_SCORE }}_coverage
FROM monitoring
GROUP BY ALL
ORDER BY ALL
