-- For each of a source's $files of people or scans, the people in it who have no visit elsewhere, if there are any.
-- With $whole, all the files count as one, under that name.
WITH own AS (
    SELECT *, source = $source AND list_contains($files, file) AS is_listed
        , coalesce(visit_code, visit_date::VARCHAR, month::VARCHAR, age::VARCHAR) IS NOT NULL AS is_timed
    FROM stored_records
    WHERE cohort = $cohort
)

, seen AS (SELECT DISTINCT participant_id, is_listed FROM own WHERE is_timed)

-- A person's row is matched by a visit in any table, and a scan only by one in a table of another kind.
, listed AS (
    SELECT DISTINCT
        coalesce($whole, file) AS file, participant_id, is_timed
        , participant_id IN (SELECT participant_id FROM seen WHERE NOT is_listed)
            OR (NOT is_timed AND participant_id IN (SELECT participant_id FROM seen)) AS is_matched
    FROM own
    WHERE is_listed
)

SELECT
    file, count(DISTINCT participant_id)
    , list_sort(list(DISTINCT participant_id) FILTER (NOT is_matched)) AS strangers
    , (SELECT arg_min(participant_id, (is_listed, participant_id)) FROM seen)
FROM listed
GROUP BY file
HAVING len(strangers) > 0 AND (NOT bool_or(is_timed) OR EXISTS (FROM seen WHERE NOT is_listed))
ORDER BY file
