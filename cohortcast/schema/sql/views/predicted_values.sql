{% from 'macros.sql' import in_rows %}
{% set key = 'run, model, fold, cohort, participant_id, month, horizon_months' %}
{{ in_rows('predictions', key, own_columns, truth=true) }}
