{% from 'macros.sql' import in_rows %}
{{ in_rows('forecasts', 'run, model, cohort, participant_id, horizon_months', own_columns, truth=false) }}
