"""The cohorts: sizes, follow-up, missingness and data issues."""

from cohortcast.reporting.page import Plot, Section, Table
from cohortcast.reporting.plots import panels
from cohortcast.schema.catalogue import VISIT_FIELDS
from cohortcast.schema.store import Connection

_CHOSEN = "WHERE list_contains($1, cohort)"


def cohort_section(con: Connection, cohorts: list[str], runs: list[str]) -> Section:
    sizes = con.execute(
        f"""SELECT cohort, simulated, participants AS people, timepoints, followed AS "with 2+ visits"
            , printf('%.1f', mean_visits) AS "visits each", printf('%.1f', mean_follow_up_years) AS "follow-up (years)"
            , issues AS "data issues"
        FROM cohort_summary {_CHOSEN}""",
        [cohorts],
    ).df()
    issues = con.execute(
        f"""SELECT cohort, replace(kind, '_', ' ') AS kind, action, count(*) AS rows
        FROM data_issues {_CHOSEN} GROUP BY ALL ORDER BY ALL""",
        [cohorts],
    ).df()
    blocks = [
        Table("The cohorts as they are in the database now.", sizes),
        *(_characteristics(con, run) for run in runs),
        _follow_up(con, cohorts),
        _missingness(con, cohorts, runs),
        Table("Data issues by kind. The table data_issues has each one's file and line.", issues)
        if len(issues)
        else "The checks found no data issue.",
    ]
    return Section("Cohorts", blocks, bool(sizes["simulated"].any()))


def _characteristics(con: Connection, run: str) -> Table:
    # A mean of a handful of people would give theirs away.
    cells = con.execute(
        """SELECT position, characteristic, cohort, CASE WHEN n < 5 THEN 'n < 5' ELSE summary END
            || coalesce(format(' (p = {:.2g}{})', p_value, CASE WHEN q_value < 0.05 THEN '*' ELSE '' END), '') AS text
        FROM cohort_comparisons WHERE run = ? ORDER BY cohort <> reference_cohort, cohort""",
        [run],
    ).df()
    table = cells.pivot(index=["position", "characteristic"], columns="cohort", values="text")[cells["cohort"].unique()]
    caption = (
        f"Participant characteristics in the run {run}. Mean ± sd or counts; each cohort is tested against the first, "
        "and * marks q < 0.05."
    )
    return Table(caption, table.droplevel(0).rename_axis("").reset_index(allow_duplicates=True))


def _follow_up(con: Connection, cohorts: list[str]) -> Plot:
    counts = con.execute(
        f"""SELECT cohort, years, count(*) AS people
        FROM (SELECT cohort, floor(max(month) / 12) AS years FROM timepoints {_CHOSEN} GROUP BY cohort, participant_id)
        GROUP BY ALL""",
        [cohorts],
    ).df()
    figure, axes = panels(cohorts, height=2.1)
    for cohort, panel in zip(cohorts, axes, strict=True):
        own = counts[counts["cohort"] == cohort]
        panel.bar(own["years"], own["people"], 0.92, align="edge", color="#5b7c99")
        panel.set(xlabel="years of follow-up", ylabel="people")
    return Plot("Follow-up.", figure)


def _missingness(con: Connection, cohorts: list[str], runs: list[str]) -> Table:
    names = ["age", *(name for name in VISIT_FIELDS if name != "mri_software")]
    query = (
        f"SELECT cohort, 100 - 100 * count(COLUMNS({names})) / count(*) FROM timepoints {_CHOSEN} GROUP BY 1 ORDER BY 1"
    )
    shares = con.execute(query, [cohorts]).df().set_index("cohort").set_axis(names, axis=1).T
    shown = shares[(shares < 100).any(axis=1)].map("{:.0f}%".format)
    return Table(
        "Missingness: the share of timepoints without each measure.",
        shown.rename_axis("").reset_index(),
        bool(runs) and len(shown) > 16,
    )
