-- The pairs of a source's files in which a value that has only now arrived loses to the other file's.
-- Reads the temporary tables `overruled`, `earlier` and `arrivals`.
{% from 'macros.sql' import cells, same_visit %}
WITH losers AS (
    SELECT overruled.*, earlier_name, visit_code, visit_date, screening_date, month, age
    FROM overruled JOIN arrivals USING (file) JOIN stored_records USING (cohort, source, position)
    WHERE NOT same_file AND source = $source AND kept_source = $source AND overruled.reading = kept_reading
        AND overruled.source_table = kept_table AND column_name NOT IN {{ TIMES }}
)

, known AS (
    SELECT *, {{ cells(fields) }} FROM earlier SEMI JOIN losers USING (participant_id)
)

SELECT DISTINCT ON (file, kept_file) file, line, column_name, value, kept_file, kept_line, kept
FROM losers AS a
ANTI JOIN known AS b
    ON (a.participant_id, a.earlier_name, a.column_name, a.value) = (b.participant_id, b.file, b.column_name, b.value)
    AND (a.part = 'person' OR {{ same_visit('a', 'b') }})
WHERE participant_id IN (FROM rewritten)
ORDER BY file, kept_file, line, column_name
