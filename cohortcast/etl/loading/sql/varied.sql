-- The people of the temporary table `batch` whose records do not all describe them alike, with the birth date in use.
SELECT cohort, participant_id, arg_max(birth_date, (source, position)) AS birth_date
FROM batch
GROUP BY ALL
HAVING false {%- for field in person_fields %} OR min(batch.{{ field }}) <> max(batch.{{ field }}){% endfor %}
