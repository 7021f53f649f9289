WITH means AS (
    SELECT
        run, cohort, population, horizon_months, model, features
        {%- for metric in ['balanced_accuracy', 'auc', 'accuracy', 'sensitivity', 'specificity'] %}
        , avg(value) FILTER (metric = '{{ metric }}') AS {{ metric }}
        {%- endfor %}
    FROM conversion_scores
    GROUP BY ALL
)

SELECT means.*, published_balanced_accuracy, published_auc
FROM means LEFT JOIN conversion_reference USING (population, horizon_months, model, features)
ORDER BY run, cohort, population, horizon_months, auc DESC, model, features
