-- The ids in the temporary table `incoming`, or stored in $cohort, that were withdrawn from one of the $cohorts, under any spelling.
WITH ids AS (
    SELECT DISTINCT participant_id FROM incoming
    UNION SELECT participant_id FROM incoming_issues WHERE participant_id IS NOT NULL
    UNION SELECT participant_id FROM participants WHERE cohort = $cohort AND sha256(participant_id) IN (
        SELECT id_sha256 FROM withdrawals WHERE list_contains($cohorts, cohort)
    )
)

, theirs AS (FROM withdrawals WHERE list_contains($cohorts, cohort))

, stored AS (SELECT DISTINCT participant_id FROM stored_records WHERE list_contains($cohorts, cohort) OR cohort = $cohort)

, exact AS (FROM ids WHERE sha256(participant_id) IN (SELECT id_sha256 FROM theirs))

-- Where only the hash of one spelling is known, the likely spellings of each id are tried against it.
, respelt AS (
    SELECT participant_id, unnest([spelling, upper(spelling), lower(spelling), spelling || '.0']) AS spelling
    FROM (
        SELECT participant_id, unnest([
            part.stem || repeat('0', zeros) || part.number, regexp_replace(part.stem, '\PL+$', '') || repeat('0', zeros) || part.number
        ]) AS spelling
        FROM (
            SELECT participant_id, regexp_extract(participant_id, '^(.*?)0*([0-9]*)(?:\.0)?$', ['stem', 'number']) AS part
            FROM ids
            WHERE EXISTS (FROM theirs WHERE key_sha256 IS NULL)
        ), range(8) AS widths (zeros)
    )
)

FROM exact
UNION
-- Someone who was in the cohort beside the withdrawn person is someone else.
FROM ids ANTI JOIN stored USING (participant_id) WHERE sha256(id_key(participant_id)) IN (SELECT key_sha256 FROM theirs)
UNION
-- Those older withdrawals let other spellings in, so here it takes a table that has them side by side.
SELECT participant_id FROM respelt
WHERE sha256(spelling) IN (SELECT id_sha256 FROM theirs WHERE key_sha256 IS NULL) AND participant_id NOT IN (
    SELECT a.participant_id
    FROM (FROM incoming SEMI JOIN stored USING (participant_id)) AS a
    JOIN (FROM incoming SEMI JOIN exact USING (participant_id)) AS b
        ON a.file = b.file AND id_key(a.participant_id) = id_key(b.participant_id)
)
