-- The records in {{ placed }} that came after each person's cut: $months after their first
-- timepoint, or the calendar $day. A record goes by its own time, not by that of the visit that it was merged into.
-- One with no time at all, such as a row of demographics, counts as known from the start.
SELECT DISTINCT cohort, source, position
FROM {{ placed }}
QUALIFY coalesce(
    coalesce(stated_day, own_day) > 1e-5 + coalesce(
        min(day) OVER (PARTITION BY cohort, participant_id) + $months * {{ DAYS_PER_MONTH }}::DOUBLE
        , CASE WHEN clock = 'visit_date' THEN $day::DOUBLE ELSE '-inf'::DOUBLE END
    )
    , part <> 'empty'
)
