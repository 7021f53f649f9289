SELECT
    run, model, cohort
    , ceil(horizon_months / 12)::INTEGER AS horizon_year
    , count(*) AS visits
    , avg(abs(mmse - true_mmse)) AS mmse_mae
    , avg(abs(ventricles_icv - true_ventricles_icv)) AS ventricles_mae
    , avg((CASE true_diagnosis WHEN 'CN' THEN p_cn WHEN 'MCI' THEN p_mci WHEN 'DEM' THEN p_dem END
        = greatest(p_cn, p_mci, p_dem))::INTEGER) AS diagnosis_accuracy
    , avg((true_mmse BETWEEN mmse_lower AND mmse_upper)::INTEGER) AS mmse_coverage
FROM monitoring
GROUP BY ALL
ORDER BY ALL
