-- One row per person and day: every part placed there, merged value by value, the later record winning.
-- Reads: the temporary tables `batch` (records) and `placed`.
-- A missing age is worked out from the person's first recorded age, else their birth date, else entry age.
-- A birth date gives an age in whole years its fraction, and an age such as 89+ grows with time.
-- A missing site or scanner is that of a row with no time; failing that, the site is the last one before, or the next.
{% from 'macros.sql' import untimed, value_of %}
WITH merged AS (
    SELECT
        cohort, placed.participant_id, day
        , any_value(clock) AS clock
        , arg_max(age, priority) FILTER (own_day = day AND age_is_bound IS NULL) AS stated_age
        , min(age - own_day / 365.25) FILTER (age_is_bound IS NULL) AS age_at_zero
        , max(age - own_day / 365.25) FILTER (age_is_bound) AS least_age_at_zero
        , arg_max(visit_code, priority) FILTER (own_day = day) AS visit_code
        {%- if 'site' in present %}
        , arg_max(site, priority) AS stated_site
        {%- endif %}
        {%- if 'scanner' in present %}
        -- It goes where its row's MRI goes. That of a PET scan never labels an MRI.
        , coalesce(
            arg_max(scanner, priority) FILTER (part = 'mri')
            , arg_max(scanner, priority) FILTER (part IN ('clinical', 'empty') AND coalesce(icv, {{ REGIONS | join(', ') }}) IS NULL)
            , CASE WHEN NOT bool_or(part = 'mri') THEN arg_max(scanner, priority) FILTER (part <> 'clinical') END
        ) AS stated_scanner
        {%- endif %}
        {%- for part, fields in PARTS.items() %}{% for field in fields if field in present %}
        , arg_max(CASE WHEN part = '{{ part }}' THEN {{ value_of(field) }} END, priority) AS {{ field }}
        {%- endfor %}{% endfor %}
        {%- for field in ['icv'] + REGIONS %}
        , {% if field in present and 'mri_software' in present -%}
            arg_max_null(mri_software, priority) FILTER (part = 'mri' AND {{ field }} IS NOT NULL)
        {%- else %}NULL::VARCHAR{% endif %} AS {{ field }}_software
        {%- endfor %}
    FROM placed JOIN batch USING (cohort, source, position)
    WHERE day IS NOT NULL
    GROUP BY ALL
)

, origins AS (
    SELECT
        cohort, participant_id, min(day) AS first_day
        , arg_min(age_at_zero, day) AS age_origin, max(least_age_at_zero) AS least_origin
    FROM merged
    GROUP BY ALL
)

, people AS (
    SELECT
        cohort, participant_id
        , arg_max(birth_date, (source, position)) - DATE '1970-01-01' AS birth_day
        , arg_max(entry_age, (source, position)) AS entry_age
        {%- for field in SETTINGS if field in present %}
        , arg_max({{ field }}, (source, position)) FILTER ({{ untimed('batch') }}{{ ' OR is_unplaced' if field == 'site' }}) AS untimed_{{ field }}
        {%- endfor %}
    FROM batch
    -- Such as REDCap's event for enrolment, which has a name and no date.
    LEFT JOIN (SELECT cohort, source, position, true AS is_unplaced FROM placed WHERE day IS NULL AND part = 'empty')
        USING (cohort, source, position)
    WHERE birth_date IS NOT NULL OR entry_age IS NOT NULL {%- for field in SETTINGS %} OR {{ field }} IS NOT NULL{% endfor %}
    GROUP BY ALL
)

, aged AS (
    SELECT
        merged.*, first_day, age_origin {%- for field in SETTINGS if field in present %}, untimed_{{ field }}{% endfor %}
        , CASE WHEN clock = 'visit_date' THEN (day - birth_day) / 365.25 END AS age_by_birth
        , coalesce(stated_age, age_origin + day / 365.25) AS recorded_age
        , greatest(CASE WHEN stated_age IS NULL THEN least_origin + day / 365.25 END, coalesce(
            CASE
                WHEN stated_age % 1 = 0 AND abs(age_by_birth - stated_age - 0.5) <= 1
                    THEN least(greatest(age_by_birth, stated_age), stated_age + 0.999)
                WHEN stated_age IS NULL AND abs(age_by_birth - recorded_age - 0.5) <= 0.5 THEN age_by_birth
            END
            , recorded_age
            , age_by_birth
            , entry_age + (day - CASE WHEN clock = 'month' THEN 0 ELSE first_day END) / 365.25
        )) AS any_age
    FROM merged JOIN origins USING (cohort, participant_id) LEFT JOIN people USING (cohort, participant_id)
)

SELECT
    *
    , round(day - first_day, 6) / {{ DAYS_PER_MONTH }} AS month
    , CASE WHEN clock = 'visit_date' THEN DATE '1970-01-01' + day::INTEGER END AS visit_date
    , CASE WHEN any_age BETWEEN {{ CATALOGUE.age.limits | join(' AND ') }} THEN any_age END AS age
    {%- for field in VISIT_FIELDS if field not in present %}
    , NULL::{{ 'VARCHAR' if CATALOGUE[field].kind == 'text' else 'DOUBLE' }} AS {{ field }}
    {%- endfor %}
    {%- for field in SETTINGS %}
    , {% if field in present %}coalesce(
        stated_{{ field }}, untimed_{{ field }}
        {%- if field == 'site' %}
        , last_value(stated_site IGNORE NULLS) OVER person
        , first_value(stated_site IGNORE NULLS) OVER (person ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
        {%- endif %}
    ){% else %}NULL::VARCHAR{% endif %} AS {{ field }}
    {%- endfor %}
FROM aged
WINDOW person AS (PARTITION BY cohort, participant_id ORDER BY day)
