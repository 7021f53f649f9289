SELECT
    run, model, cohort
    {%- for metric in ['mauc', 'mmse_mae', 'ventricles_mae'] %}
    , avg(value ORDER BY fold) FILTER (metric = '{{ metric }}') AS {{ metric }}
    {%- endfor %}
FROM scores
WHERE analysis = 'overall'
GROUP BY run, model, cohort
ORDER BY run, cohort, mauc DESC, model
