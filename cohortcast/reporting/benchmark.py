"""A stored benchmark, cut down to what a report may show."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortcast.evaluation.scores import OF_DIAGNOSIS
from cohortcast.models.paper import PAPER, stored_task, wording
from cohortcast.models.task import Target
from cohortcast.reporting.characteristics import Described
from cohortcast.reporting.disclosure import FEWEST, HIDDEN, few, near, rounded, shown_parts
from cohortcast.reporting.page import Block, Section
from cohortcast.reporting.plots import colours
from cohortcast.reporting.selections import by_selection
from cohortcast.schema.catalogue import RATIOS
from cohortcast.schema.store import Connection


class Metric(NamedTuple):
    """How a target's score is shown."""

    label: str
    factor: int
    higher_is_better: bool

    @classmethod
    def of(cls, target: Target) -> "Metric":
        label = wording(target).score
        if target.name in RATIOS:
            return cls(f"{label} (‰ of ICV)", 1000, False)
        unit = f" ({target.unit})" if target.unit and target not in PAPER.targets else ""
        return cls(label + unit, 1, target.kind == "ordinal")


class Benchmark:
    """The scores of a run that may be shown, averaged over folds, and what its sections share."""

    def __init__(self, con: Connection, record: dict, earlier: Sequence["Benchmark"]) -> None:
        """`earlier` are the page's other benchmarks so far."""
        self.con, self.record, self.name = con, record, record["run"]
        self.settings = record["settings"]
        self.task = stored_task(self.settings)
        self.metrics = {target.metric: Metric.of(target) for target in self.task.targets}
        self.cohorts = self.settings["train"] + self.settings["test"]
        self.described = {cohort: Described(con, self.name, cohort) for cohort in self.cohorts}
        stored = self.frame(
            """SELECT model, cohort, analysis, stratum, metric, avg(value) AS value
                , CASE WHEN list_contains($2, cohort) THEN sum(people) ELSE max(people) END::INTEGER AS people
                , any_value(ci_lower) AS ci_lower, any_value(ci_upper) AS ci_upper
            FROM scores LEFT JOIN (SELECT * EXCLUDE (value) FROM score_intervals)
                USING (run, model, cohort, analysis, stratum, metric)
            WHERE run = $1 AND analysis <> 'risk' GROUP BY model, cohort, analysis, stratum, metric ORDER BY ALL""",
            self.settings["train"],
        )
        self.colours = colours(model for model in self.settings["models"] if model in set(stored["model"]))
        scored = stored.groupby("cohort")["people"].max()
        self.people = {cohort: own.people or scored.get(cohort, 0) for cohort, own in self.described.items()}
        tested = by_selection("predictions" if self.task.targets else "risk_predictions")
        found = self.frame(f"SELECT DISTINCT cohort, participant_id FROM {tested} WHERE run = $1")
        self.members = {cohort: set(found["participant_id"][found["cohort"] == cohort]) for cohort in self.cohorts}
        self.withheld: dict[str, str] = {}
        for cohort in self.cohorts:
            if why := self._why_withheld(cohort, earlier):
                self.withheld[cohort] = why
        stored = self._judged(stored)
        self.means = stored.loc[sorted(_shown_scores(stored))]
        self.overall = self.means[self.means["analysis"] == "overall"]
        self.hidden = stored[(stored["analysis"] == "overall") & ~stored["enough"]]
        tests = self.frame("FROM comparisons WHERE run = $1 AND analysis = 'overall'")
        self.tests = {(t.cohort, t.metric, frozenset((t.model_a, t.model_b))): t for t in tests.itertuples()}

    def _why_withheld(self, cohort: str, earlier: Sequence["Benchmark"]) -> str | None:
        if few(self.people[cohort]):
            return f"the run has fewer than {FEWEST} of its people."
        for run in (run for run in earlier if cohort in run.cohorts and cohort not in run.withheld):
            if near(self.people[cohort], [run.people[cohort]]):
                return f"this run and {run.name} differ by fewer than {FEWEST} of its people."
        # A selection may be nearly all of its cohort, or of another selection.
        before = [(run, name) for run in earlier for name in run.cohorts]
        for run, name in before + [(self, name) for name in self.cohorts[: self.cohorts.index(cohort)]]:
            if name not in run.withheld and few(len(self.members[cohort] ^ run.members[name])):
                return f"it differs from {name} in the run {run.name} by fewer than {FEWEST} people."
        return None

    def _judged(self, scores: pd.DataFrame) -> pd.DataFrame:
        """With whether each score rests on `enough` people."""
        # A score of diagnoses sets at least two groups against each other.
        groups = self.frame(
            f"""SELECT cohort, count(*) FILTER (people >= {FEWEST}) >= 2 AS two FROM (
                SELECT cohort, true_diagnosis, count(DISTINCT participant_id) AS people
                FROM {by_selection("predictions")} WHERE run = $1 AND true_diagnosis IS NOT NULL
                GROUP BY cohort, true_diagnosis
            ) GROUP BY ALL"""
        )
        # Once a cohort's rows are removed, only its baseline diagnoses are left to go by.
        two = {name: sorted(own.diagnoses.values())[-2] >= FEWEST for name, own in self.described.items()}
        two |= groups.set_index("cohort")["two"].to_dict()
        cohorts, other = scores["cohort"], ~scores["metric"].isin(OF_DIAGNOSIS)
        needed = np.where(other, FEWEST, 2 * FEWEST)
        return scores.assign(
            enough=(scores["people"] >= needed)
            & (other | cohorts.isin([name for name in two if two[name]]))
            & ~cohorts.isin(list(self.withheld)),
        )

    def notes(self) -> Iterator[str]:
        for note in self.record["notes"]:
            if not any(note.startswith(f"{cohort} ") or f", {cohort}: " in note for cohort in self.withheld):
                yield re.sub(
                    r"\b\d[\d,]*(?= (people|person|participant))", lambda n: rounded(int(n[0].replace(",", ""))), note
                )
        yield from (f"{cohort} is {HIDDEN}: {why}" for cohort, why in self.withheld.items())
        for cohort, metric in self.hidden[["cohort", "metric"]].drop_duplicates().itertuples(index=False):
            if metric in self.metrics and cohort not in self.withheld:
                needs = f"{FEWEST} people" + " with each of two diagnoses" * (metric in OF_DIAGNOSIS)
                yield f"The {metric} of {cohort} is {HIDDEN}: it takes {needs}."

    def frame(self, query: str, *parameters: object) -> pd.DataFrame:
        return self.con.execute(query, [self.name, *parameters]).df()

    def section(self, title: str, blocks: list[Block]) -> Section:
        return Section(title, blocks, self.record["simulated"])

    def ranking(self, cohort: str, metric: str) -> pd.Series:
        """The models' means, the best first."""
        rows = self.overall[(self.overall["cohort"] == cohort) & (self.overall["metric"] == metric)]
        return rows.set_index("model")["value"].sort_values(ascending=not self.metrics[metric].higher_is_better)

    def metrics_of(self, cohort: str) -> list[str]:
        return [metric for metric in self.metrics if len(self.ranking(cohort, metric))]

    def label(self, cohort: str) -> str:
        return f"{cohort} ({'cross-validated' if cohort in self.settings['train'] else 'external'})"


def _shown_scores(scores: pd.DataFrame) -> Iterator[int]:
    """The rows that may be shown. With the overall score, the strata that are shown give the score of the rest."""
    families: dict[tuple, list] = {}
    totals = {}
    for row in scores.itertuples():
        score = (row.model, row.cohort, row.metric)
        if row.analysis == "overall" and row.enough:
            totals[score] = row.people
        # The years divide one whole between them, and so do the subgroups of one characteristic.
        family = "" if row.analysis == "year" else row.stratum.partition("=")[0]
        families.setdefault((score, row.analysis, family), []).append(row)
    for (score, *_), rows in families.items():
        if score in totals:
            parts = {row.Index: row.people for row in rows}
            # One person can be in several years.
            whole = max(totals[score], sum(parts.values()))
            yield from shown_parts(parts, [whole], [row.Index for row in rows if not row.enough])
