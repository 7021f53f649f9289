-- The predictions of $run for the people of $selection, with two columns for each of the `others` among its targets.
SELECT
    predictions.*, predictions.horizon_months AS horizon
    {%- for target in others %}
    , other_{{ loop.index }}.value AS "{{ target.name }}", other_{{ loop.index }}.truth AS "true_{{ target.name }}"
    {%- endfor %}
FROM predictions
{%- for target in others %}
LEFT JOIN (FROM other_predictions WHERE target = '{{ target.name }}') AS other_{{ loop.index }}
    USING (run, model, fold, cohort, participant_id, month)
{%- endfor %}
WHERE run = $run AND (cohort = $selection OR (cohort, participant_id) IN (
    SELECT (cohort, participant_id) FROM run_members WHERE run = $run AND selection = $selection
))
ORDER BY cohort, participant_id, month, fold
