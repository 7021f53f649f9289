-- The last line of $file in the temporary table `incoming`, if the file is a longer one of the cohort's, cut in that line.
{% macro lines(rows) -%}
    SELECT source, reading, file, line, participant_id, sum(hash(marker_values, {{ STORED_FIELDS | join(', ') }})) AS content
    FROM {{ rows }} GROUP BY ALL
{%- endmacro %}
WITH mine AS (SELECT *, line = max(line) OVER () AS is_last FROM ({{ lines('(FROM incoming WHERE file = $file)') }}))

, longer AS (
    FROM stored_records
    SEMI JOIN (FROM source_files WHERE coalesce(size > $size, true)) USING (cohort, source, reading, file)
    WHERE cohort = $cohort AND participant_id IN (SELECT participant_id FROM mine)
)

SELECT max(line)
FROM mine JOIN ({{ lines('longer') }}) AS theirs USING (line, participant_id)
GROUP BY theirs.source, theirs.reading, theirs.file
HAVING count(*) = (SELECT count(*) FROM mine) AND bool_and((mine.content = theirs.content) <> is_last)
    -- One line alone does not show that a file under another name is a copy.
    AND (count(*) > 1 OR (theirs.source = $source AND theirs.file = $file))
