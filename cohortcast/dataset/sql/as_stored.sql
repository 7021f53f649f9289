-- For the visits in `merged`, which come after a cut: the time and setting that they are stored with, since earlier
-- records may have given those and a definition may read them. `stored_values` has their defined measures.
UPDATE merged SET month = stored.month, age = stored.age {%- for field in SETTINGS %}, {{ field }} = stored.{{ field }}{% endfor %}
FROM timepoints AS stored
WHERE (stored.cohort, stored.participant_id, stored.clock_day) = (merged.cohort, merged.participant_id, merged.day);

CREATE OR REPLACE TEMP TABLE stored_values AS
FROM markers SEMI JOIN merged USING (cohort, participant_id, month)
WHERE marker IN (SELECT name FROM defined_measures)
