SELECT population, horizon_months, model, features, accuracy::DOUBLE AS published_balanced_accuracy, auc::DOUBLE AS published_auc
FROM (VALUES
    {%- for row in published %}
    {{ ', ' if not loop.first }}('{{ row.population }}', {{ row.horizon_months }}, '{{ row.model }}', '{{ row.features }}', {{ row.balanced_accuracy }}, {{ row.auc or 'NULL' }})
    {%- endfor %}
) AS published (population, horizon_months, model, features, accuracy, auc)
