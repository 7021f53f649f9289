-- One row per person of $cohort who has had MCI before any dementia, at the horizon $horizon (months).
-- Time runs from their first MCI visit, which for the study's population is the baseline: the first visit
-- with a diagnosis. A visit within 3 months of the horizon counts as the horizon's visit.
--
-- pMCI: AD dementia by the horizon, however short the follow-up. Dementia with no recorded cause counts.
-- sMCI: a diagnosis of CN or MCI at or after the horizon, with no dementia before it.
-- Reverters stay in, and are marked. `followed_months` is the time to conversion, else the time for which
-- the person is known to have been free of dementia, both capped at the horizon.
WITH diagnosed AS (
    SELECT
        cohort, participant_id, month, diagnosis, aetiology
        , min(month) OVER person AS baseline_month
        , min(month) FILTER (diagnosis = 'MCI') OVER person AS index_month
        , month - index_month AS elapsed
        , coalesce(min(month) FILTER (diagnosis = 'DEM') OVER person, 'inf') AS dementia_month
    FROM timepoints
    WHERE cohort = $cohort AND diagnosis IS NOT NULL
    WINDOW person AS (PARTITION BY participant_id)
)

, courses AS (
    SELECT
        cohort, participant_id, index_month
        , index_month = baseline_month AS at_baseline
        , dementia_month - index_month AS to_dementia
        , max(elapsed) FILTER (month < dementia_month) AS free_for
        , coalesce(bool_or(aetiology = 'AD') FILTER (diagnosis = 'DEM' AND elapsed <= $horizon + 3), false) AS named_ad
        , coalesce(bool_or(aetiology = 'other') FILTER (
            diagnosis = 'DEM' AND (elapsed <= $horizon + 3 OR month = dementia_month)
        ), false) AS named_other
        , bool_or(diagnosis = 'CN' OR (diagnosis = 'MCI' AND month > dementia_month)) AS reverted
        , arg_max(diagnosis, month) = 'MCI' AS mci_now
    FROM diagnosed
    WHERE elapsed >= 0 AND index_month < dementia_month
    GROUP BY cohort, participant_id, index_month, baseline_month, dementia_month
)

SELECT
    cohort, participant_id, index_month, at_baseline, reverted, mci_now
    , $horizon AS horizon_months
    , CASE
        WHEN to_dementia <= $horizon + 3 THEN CASE WHEN named_ad OR NOT named_other THEN 'pMCI' END
        WHEN free_for >= $horizon - 3 THEN 'sMCI'
    END AS label
    , CASE
        WHEN label IS NOT NULL THEN NULL
        WHEN named_other THEN 'dementia of another cause'
        WHEN isfinite(to_dementia) THEN 'dementia after the horizon, with no visit to show it was not there by then'
        ELSE 'followed for less than the horizon'
    END AS reason
    , CASE
        WHEN label = 'pMCI' THEN CASE WHEN to_dementia < $horizon - 3 THEN to_dementia ELSE $horizon END
        WHEN label = 'sMCI' THEN $horizon
        ELSE least(free_for, $horizon)
    END AS followed_months
    , coalesce(died, false) AS died
    , CASE WHEN isinf(to_dementia) THEN (death_month_earliest + death_month_latest) / 2 - index_month END AS death_months
FROM courses JOIN participants USING (cohort, participant_id)
ORDER BY participant_id
