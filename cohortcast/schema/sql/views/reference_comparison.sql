-- A cohort counts as one of the paper's if it is real and was read by that adapter, or is named after it.
WITH datasets AS (
    SELECT cohort, min(dataset) AS dataset
    FROM cohorts JOIN sources USING (cohort)
    JOIN reference_scores ON dataset IN (adapter, lower(cohort))
    WHERE NOT simulated
    GROUP BY cohort
)

SELECT
    run, model, cohort
    {%- for metric in L2C_METRICS %}
    , leaderboard.{{ metric }}, reference_scores.{{ metric }} AS reference_{{ metric }}
    {%- endfor %}
FROM leaderboard JOIN datasets USING (cohort) JOIN reference_scores USING (model, dataset)
-- The published scores are those of models trained on ADNI alone.
WHERE run IN (
    SELECT run FROM splits LEFT JOIN datasets USING (cohort) GROUP BY run HAVING bool_and(dataset IS NOT DISTINCT FROM 'adni')
) AND run NOT IN (
    -- They are also of all its people, of the half split, and of the paper's targets with no markers.
    SELECT run FROM runs LEFT JOIN run_steps USING (run)
    WHERE (settings ->> 'landmark') IS NOT NULL OR list_contains((settings -> 'train')::VARCHAR[], selection)
        OR json_array_length(settings, 'markers') > 0
        OR ((settings -> 'task') IS NOT NULL AND list_sort(settings ->> '$.task.targets[*].name') <> {{ (['diagnosis'] + L2C_TARGETS | list) | sort }})
)
ORDER BY run, cohort, model
