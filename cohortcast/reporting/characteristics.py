"""A benchmark's table of participant characteristics, whose rows are each other's totals and margins."""

from collections.abc import Iterator

import pandas as pd

from cohortcast.evaluation.paper_table import BASELINE, MISSING
from cohortcast.reporting.disclosure import FEWEST, HIDDEN, few, near, shown_parts
from cohortcast.reporting.page import Table
from cohortcast.schema import store
from cohortcast.schema.catalogue import DIAGNOSES
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_AGE, _SEX, _VISITS = "Baseline age (y)", "Sex (M / F)", "Visits"
_DIAGNOSIS, _CAUSE = "Baseline diagnosis (CN / MCI / DEM)", "Baseline dementia (AD / other)"


class Described:
    """One cohort's rows of `cohort_comparisons`, in which the summaries are text."""

    def __init__(self, con: Connection, run: str, cohort: str) -> None:
        self.con, self.run, self.cohort = con, run, cohort
        found = store.rows(con, "FROM cohort_comparisons WHERE run = ? AND cohort = ?", run, cohort)
        self.rows = {row["characteristic"]: row for row in found}
        self.people = self._size(_VISITS)
        self.diagnoses = self._counts(_DIAGNOSIS, *DIAGNOSES)

    def summaries(self, wholes: list[int]) -> dict[str, str]:
        """The summaries that may be shown, in whole or in part, beside the page's other counts of the cohort."""
        sexes, causes = self._counts(_SEX, "M", "F"), self._counts(_CAUSE, "AD", "other")
        diagnoses = shown_parts(self.diagnoses, [self.people, *wholes])
        barred = set(DIAGNOSES) - diagnoses
        ages = {name: self._size(f"{name}: baseline age (y)") for name in DIAGNOSES}
        whole_rows = [
            *(name for name in BASELINE if self._size(name) >= FEWEST),
            *(f"{name}: baseline age (y)" for name in shown_parts(ages, [self._size(_AGE)], barred)),
            *(f"{name}: sex (M / F)" for name in self._with_sexes(sexes, barred)),
            # The page also gives these for the whole cohort.
            *([] if near(self.people, wholes) else [_VISITS, "Follow-up (y)", *self._missing()]),
        ]
        return {name: self.rows[name]["summary"] for name in whole_rows if name in self.rows} | {
            _SEX: _joined(sexes, shown_parts(sexes, [self.people, *wholes])),
            _DIAGNOSIS: _joined(self.diagnoses, diagnoses),
            _CAUSE: _joined(causes, shown_parts(causes, [self.diagnoses["DEM"]], causes if "DEM" in barred else ())),
        }

    def _size(self, name: str) -> int:
        return self.rows[name]["n"] if name in self.rows else 0

    def _counts(self, name: str, *levels: str) -> dict[str, int]:
        if name not in self.rows:
            return dict.fromkeys(levels, 0)
        return dict(zip(levels, map(int, self.rows[name]["summary"].split(" / ")), strict=True))

    def _with_sexes(self, sexes: dict[str, int], barred: set[str]) -> set[str]:
        """The diagnoses that may be split by sex. A row goes whole, so that its total gives no cell back."""
        rows = {name: self._counts(f"{name}: sex (M / F)", *sexes) for name in DIAGNOSES}
        rows = {name: row | {"unknown": self.diagnoses[name] - sum(row.values())} for name, row in rows.items()}
        margins = sexes | {"unknown": self.people - sum(sexes.values())}
        columns = [({name: rows[name][sex] for name in rows}, total) for sex, total in margins.items()]
        kept = set.intersection(*(shown_parts(column, [total], barred) for column, total in columns))
        # A row that goes for one sex's sake changes what is left of the other.
        return kept if kept == set(rows) - barred else self._with_sexes(sexes, set(rows) - kept)

    def _missing(self) -> Iterator[str]:
        """The shares of timepoints that may be shown. A run keeps no count of their people, so today's is used."""
        sides = ", ".join(
            f"count(DISTINCT (cohort, participant_id)) FILTER (coalesce({', '.join(columns)}) IS {test})"
            for columns in MISSING.values()
            for test in ("NULL", "NOT NULL")
        )
        members = "SELECT (cohort, participant_id) FROM run_members WHERE run = $1 AND selection = $2"
        theirs = f"(FROM timepoints WHERE cohort = $2 OR (cohort, participant_id) IN ({members}))"
        visits = render("usable_visits", timepoints=theirs)
        query = (
            f"SELECT [{sides}] FROM (FROM ({visits}) QUALIFY count(*) OVER (PARTITION BY cohort, participant_id) > 1)"
        )
        (people,) = store.column(self.con, query, self.run, self.cohort)
        for name, lacking, having in zip(MISSING, people[::2], people[1::2], strict=True):
            if timepoints := self._size(name):
                missing = round(float(self.rows[name]["summary"].rstrip("%")) / 100 * timepoints)
                if not any(map(few, [lacking, having, missing, timepoints - missing])):
                    yield name


def _joined(counts: dict[str, int], shown: set[str]) -> str:
    if not any(counts[level] for level in shown):
        return HIDDEN
    return " / ".join(str(count) if level in shown else HIDDEN for level, count in counts.items())


def characteristics_table(run: str, described: dict[str, Described], shown: dict[str, dict[str, str]]) -> Table:
    """`shown` has the summaries of each cohort that may be described."""

    def cell(row: dict) -> str:
        own, reference = (
            shown.get(row[side], {}).get(row["characteristic"], HIDDEN) for side in ("cohort", "reference_cohort")
        )
        # A p-value and one side of its test give the other side.
        if row["p_value"] is None or HIDDEN in own + reference:
            return own
        return f"{own} (p = {row['p_value']:.2g}{'*' * (row['q_value'] < 0.05)})"

    # Even which rows a small cohort has would tell its people's diagnoses.
    rows = sorted((row for cohort in shown for row in described[cohort].rows.values()), key=lambda row: row["position"])
    table = pd.DataFrame(
        {
            cohort: {name: cell(row) for name, row in own.rows.items()} if cohort in shown else HIDDEN
            for cohort, own in described.items()
        },
        index=list(dict.fromkeys(row["characteristic"] for row in rows)),
    )
    # That a diagnosis has rows says that someone has it.
    table = table[~table.index.astype(str).str.contains(": |dementia") | (table.fillna(HIDDEN) != HIDDEN).any(axis=1)]
    caption = (
        f"Participant characteristics in the run {run}. Mean ± sd or counts; each cohort is tested against the first, "
        "and * marks q < 0.05."
    )
    return Table(caption, table.rename_axis("").reset_index(allow_duplicates=True))
