-- The cohort's other sources of whose visits $source has half or more again, but not all, with how many it lacks.
WITH visits AS (
    SELECT DISTINCT source, hash(source_table, participant_id, visit_date, month, CASE WHEN visit_date IS NULL THEN age END) AS visit
    FROM stored_records
    WHERE cohort = $cohort AND coalesce(visit_date::VARCHAR, month::VARCHAR, age::VARCHAR) IS NOT NULL
)

SELECT path, count(*) FILTER (visit NOT IN (SELECT visit FROM visits WHERE source = $source)) AS lacking
FROM visits JOIN sources USING (source)
WHERE cohort = $cohort AND source <> $source
GROUP BY path
HAVING lacking BETWEEN 1 AND count(*) / 2
ORDER BY path
