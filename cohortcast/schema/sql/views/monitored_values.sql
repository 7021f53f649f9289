{% from 'macros.sql' import in_rows %}
{{ in_rows('monitoring', 'run, model, cohort, participant_id, month, horizon_months', own_columns, truth=true) }}
