SELECT
    run, model, cohort
    {%- for metric in L2C_METRICS %}
    , avg(value ORDER BY fold) FILTER (metric = '{{ metric }}') AS {{ metric }}
    {%- endfor %}
FROM scores
WHERE analysis = 'overall'
GROUP BY run, model, cohort
ORDER BY run, cohort, mauc DESC, model
