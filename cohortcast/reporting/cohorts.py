"""The cohorts: sizes, follow-up, missingness and data issues."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.errors import some
from cohortcast.reporting.benchmark import Benchmark
from cohortcast.reporting.characteristics import characteristics_table
from cohortcast.reporting.disclosure import FEWEST, HIDDEN, few, near, pooled, rounded, sides_sql
from cohortcast.reporting.page import Block, Plot, Section, Table
from cohortcast.reporting.plots import panels
from cohortcast.schema import store
from cohortcast.schema.catalogue import VISIT_FIELDS
from cohortcast.schema.store import Connection

_CHOSEN = "WHERE list_contains($1, cohort)"
_FEW = "few"


def head_counts(con: Connection, behind: dict[str, list[str]], runs: list[Benchmark]) -> dict[str, list[int]]:
    """The totals from which a reader could subtract: each run's, and the people now and those followed.

    `behind` has the cohorts of each cohort or selection.
    """
    counts = {}
    for name, cohorts in behind.items():
        now = con.execute(f"SELECT participants, followed FROM cohort_summary {_CHOSEN}", [cohorts]).fetchall()
        counts[name] = [run.people[name] for run in runs if name in run.cohorts]
        counts[name] += [count for totals in zip(*now, strict=True) for count in {*totals, sum(totals)}]
    return counts


def cohort_section(con: Connection, cohorts: list[str], runs: list[Benchmark], counts: dict[str, list[int]]) -> Section:
    now = {row["cohort"]: row for row in store.rows(con, f"FROM cohort_summary {_CHOSEN}", cohorts)}
    # A cohort whose every row was dropped has nobody, and its issues are what the user needs.
    described = [cohort for cohort in cohorts if cohort in now and not few(now[cohort]["participants"])]
    issues = _issues(con, described)
    sizes = pd.DataFrame([_sizes(row, issues) for row in now.values()], dtype=object)
    blocks: list[Block] = [Table("The cohorts as they are in the database now.", sizes)]
    if removed := [cohort for cohort in cohorts if cohort not in now]:
        blocks.append(f"No longer in the database: {some(removed, 100)}.")
    for run in runs:
        shown = {name: own.summaries(counts[name]) for name, own in run.described.items() if name not in run.withheld}
        blocks.append(characteristics_table(run.name, run.described, shown))
    blocks += [*_follow_up(con, described), _missingness(con, described, folded=bool(runs))]
    if any(row["issues"] for row in now.values()):
        caption = (
            f"Data issues by kind. '{_FEW}' stands for rows of fewer than {FEWEST} people. "
            "The table data_issues has each one's file and line."
        )
        blocks.append(Table(caption, issues))
    elif now:
        blocks.append("The checks found no data issue.")
    simulated = [*(row["simulated"] for row in now.values()), *(run.record["simulated"] for run in runs)]
    return Section("Cohorts", blocks, any(simulated))


def _sizes(row: dict, issues: pd.DataFrame) -> dict:
    people, followed = row["participants"], row["followed"]
    labels = {"cohort": row["cohort"], "simulated": row["simulated"]}
    kinds = list(issues["rows"][issues["cohort"] == row["cohort"]])
    # The exact total, less the kinds that are shown, would give the rest.
    counted = sum(rows for rows in kinds if rows != _FEW)
    sizes = {
        "timepoints": row["timepoints"],
        "with 2+ visits": HIDDEN if near(followed, [people]) else followed,
        "visits each": f"{row['mean_visits'] or 0:.1f}",
        "follow-up (years)": f"{row['mean_follow_up_years'] or 0:.1f}",
    }
    # These add up what the followed people have, since everyone else has one visit and no follow-up.
    if few(people) or few(followed):
        sizes = dict.fromkeys(sizes, HIDDEN)
    if few(people):
        return labels | {"people": rounded(people)} | sizes | {"data issues": HIDDEN}
    total = counted if _FEW not in kinds else f"over {counted:,}" if counted else "some"
    return labels | {"people": people} | sizes | {"data issues": total}


def _issues(con: Connection, cohorts: list[str]) -> pd.DataFrame:
    # A line with no id is taken for a person of its own.
    issues = con.execute(
        f"""SELECT cohort, replace(kind, '_', ' ') AS kind, action, count(*) AS rows
            , count(DISTINCT coalesce(participant_id, concat_ws(':', source, file, line))) AS people
        FROM data_issues {_CHOSEN} GROUP BY ALL ORDER BY ALL""",
        [cohorts],
    ).df()
    return issues.assign(rows=issues["rows"].astype(object).mask(issues["people"] < FEWEST, _FEW)).drop(
        columns="people"
    )


def _follow_up(con: Connection, cohorts: list[str]) -> Iterator[Plot]:
    # The page says how many have one visit, so the others in their bar count as a group too.
    counts = con.execute(
        f"""SELECT cohort, years, count(*) AS people
            , {sides_sql("true", "followed")} AS sides
        FROM (
            SELECT cohort, participant_id, floor(max(month) / 12)::INTEGER AS years, count(*) > 1 AS followed
            FROM timepoints {_CHOSEN} GROUP BY ALL
        ) GROUP BY cohort, years ORDER BY cohort, years""",
        [cohorts],
    ).df()
    bars = {}
    for cohort in cohorts:
        own = counts[counts["cohort"] == cohort]
        # One bar of all the years together would say nothing.
        if (pools := pooled(own["sides"])) and (pools[-1] or len(pools) == 1):
            by_pool = own.groupby(np.array(pools))
            bars[cohort] = by_pool.agg(first=("years", "min"), last=("years", "max"), people=("people", "sum"))
    if not bars:
        return
    figure, axes = panels(list(bars), height=2.1)
    for own, panel in zip(bars.values(), axes, strict=True):
        # A joined bar starts where the one before ends, and the last is left open, so no label is one person's year.
        starts, ends = own["last"].shift(fill_value=-1) + 1, [*(f"-{year}" for year in own["last"].iloc[:-1]), "+"]
        labels = [
            f"{start}{end}" if first < last else str(first)
            for start, end, first, last in zip(starts, ends, own["first"], own["last"], strict=True)
        ]
        panel.bar(own.index, own["people"], 0.92, color="#5b7c99")
        panel.set_xticks(own.index, labels, size=7, rotation=90 * (len(labels) > 9))
        panel.set(ylabel="people")
    yield Plot("Follow-up. Whole years; those with too few people are joined.", figure)


def _missingness(con: Connection, cohorts: list[str], *, folded: bool) -> Table:
    names = ["age", *(name for name in VISIT_FIELDS if name != "mri_software")]
    found = con.execute(
        f"""SELECT cohort, measure, 100 - 100 * sum(present) / sum(visits) AS share
            , count(*) FILTER (present < visits) AS lacking, count(*) FILTER (present > 0) AS "having"
        FROM (
            SELECT cohort, participant_id, count(*) AS visits, count(COLUMNS({names})) FROM timepoints {_CHOSEN}
            GROUP BY cohort, participant_id
        ) UNPIVOT (present FOR measure IN ({", ".join(names)}))
        GROUP BY ALL""",
        [cohorts],
    ).df()
    found["text"] = [_share(row.share, row.lacking, row.having) for row in found.itertuples()]
    measured = set(found["measure"][found["having"] > 0])
    shown = found.pivot(index="measure", columns="cohort", values="text").reindex([n for n in names if n in measured])
    return Table(
        f"Missingness: the share of timepoints without each measure. Words stand for fewer than {FEWEST} people.",
        shown.rename_axis("").reset_index(),
        folded and len(shown) > 16,
    )


def _share(share: float, lacking: int, having: int) -> str:
    if few(lacking):
        return HIDDEN if few(having) else f"{_FEW} lack it"
    return f"{_FEW} have it" if few(having) else f"{share:.0f}%"
