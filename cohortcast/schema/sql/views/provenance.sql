{% from 'macros.sql' import ranked_records %}
{% set records = 'stored_records' %}
{% macro cell(field) %}'cell': nullif(regexp_extract(cells, '(?m)^{{ field }}=(.*)$', 1), ''){% endmacro %}
WITH placed AS (
    {% include 'placed.sql' %}
)

, offered AS (
    SELECT
        cohort, placed.participant_id, source, reading, file, line, priority
        , round(day - min(day) OVER (PARTITION BY cohort, placed.participant_id), 6) / {{ DAYS_PER_MONTH }} AS month
        , unnest(list_concat(list_transform(
            map_entries(marker_values), lambda entry: {'column_name': entry.key, 'value': entry.value::VARCHAR, 'cell': NULL}
        ), [
            {'column_name': 'age', 'value': CASE WHEN own_day = day THEN age::VARCHAR END, {{ cell('age') }}}
            , {'column_name': 'visit_date', 'value': CASE WHEN stated_day = day THEN coalesce(visit_date, screening_date)::VARCHAR END, {{ cell('visit_date') }}}
            {%- for field in VISIT_FIELDS %}
            , {'column_name': '{{ field }}', 'value': CASE WHEN part = '{{ CATALOGUE[field].part }}' THEN {{ field }}::VARCHAR END, {{ cell(field) }}}
            {%- endfor %}
        ]), recursive := true)
    FROM placed JOIN stored_records USING (cohort, source, position)
    WHERE day IS NOT NULL
)

, covariates AS (
    SELECT cohort, participant_id, source, reading, file, line, precedence, unnest([
        {%- for field in COVARIATES %}
        {{ ', ' if not loop.first }}{'column_name': '{{ field }}', 'value': {{ field }}::VARCHAR, {{ cell(field) }}}
        {%- endfor %}
    ], recursive := true)
    FROM ({{ ranked_records(records, 'placed') }}) AS ranked
    SEMI JOIN participants USING (cohort, participant_id)
)

, winners AS (
    SELECT cohort, participant_id, month, column_name, value, cell, source, reading, file, line
    FROM offered JOIN timepoints USING (cohort, participant_id, month)
    -- A value that the checks across rows blanked is not a stored value.
    WHERE value IS NOT NULL AND (column_name <> 'aetiology' OR aetiology IS NOT NULL)
        AND (column_name <> 'diagnosis' OR diagnosis IS NOT NULL)
        AND CASE column_name {%- for region in ['icv'] + REGIONS %} WHEN '{{ region }}' THEN {{ region }}{% endfor %} ELSE 0 END IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY cohort, participant_id, month, column_name ORDER BY priority DESC) = 1
    UNION ALL
    SELECT cohort, participant_id, NULL, column_name, value, cell, source, reading, file, line
    FROM covariates
    WHERE value IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY cohort, participant_id, column_name ORDER BY precedence) = 1
    UNION ALL
    -- Several cells can make up one of these, so each different one is listed, by its last record.
    SELECT cohort, participant_id, NULL, column_name, value, cell, source, reading, file, line
    FROM (
        SELECT cohort, participant_id, source, position, reading, file, line, unnest([
            {%- for field in SETTINGS + FATE_FIELDS %}
            {{ ', ' if not loop.first }}{'column_name': '{{ field }}', 'value': {{ field }}::VARCHAR, {{ cell(field) }}}
            {%- endfor %}
        ], recursive := true)
        FROM stored_records SEMI JOIN participants USING (cohort, participant_id)
    )
    WHERE value IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY cohort, participant_id, column_name, value ORDER BY source DESC, position DESC) = 1
)

SELECT
    cohort, participant_id, month, column_name, coalesce(cell, levels[try_cast(value AS INTEGER) + 1], value) AS value
    , path, file, line, sha256, source_files.read_at, value AS stored
FROM winners
LEFT JOIN (SELECT name AS column_name, levels FROM measures WHERE categorical AND NOT built_in) USING (column_name)
LEFT JOIN source_files USING (cohort, source, reading, file)
JOIN sources USING (cohort, source)
