"""A benchmark's sections: the answer, the scores, and their tests."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.reporting.page import Block, Plot, Section, Table
from cohortcast.reporting.plots import colours, panels
from cohortcast.schema.store import Connection

# Each metric's label, the factor that it is shown with, and whether higher is better.
METRICS = {
    "mauc": ("diagnosis mAUC", 1, True),
    "mmse_mae": ("MMSE error", 1, False),
    "ventricles_mae": ("ventricle error (‰ of ICV)", 1000, False),
}
# A stratum of fewer people is not shown, since it could give one of them away.
FEWEST = 5


class Benchmark:
    """A run's scores, averaged over folds, and what its sections share."""

    def __init__(self, con: Connection, record: dict) -> None:
        self.con, self.record, self.name = con, record, record["run"]
        self.settings = json.loads(record["settings"])
        self.cohorts, self.colours = self.settings["train"] + self.settings["test"], colours(self.settings["models"])
        self.means = self.frame(
            """SELECT model, cohort, analysis, stratum, metric, avg(value) AS value
                , CASE WHEN list_contains($2, cohort) THEN sum(people) ELSE max(people) END::INTEGER AS people
            FROM scores WHERE run = $1 GROUP BY model, cohort, analysis, stratum, metric ORDER BY ALL""",
            self.settings["train"],
        )
        self.means = self.means[(self.means["people"] >= FEWEST) | (self.means["analysis"] == "overall")]
        self.overall = self.means[self.means["analysis"] == "overall"]
        tests = self.frame("FROM comparisons WHERE run = $1 AND analysis = 'overall'")
        self.tests = {(t.cohort, t.metric, frozenset((t.model_a, t.model_b))): t for t in tests.itertuples()}

    def frame(self, query: str, *parameters: object) -> pd.DataFrame:
        return self.con.execute(query, [self.name, *parameters]).df()

    def section(self, title: str, blocks: list[Block]) -> Section:
        return Section(title, blocks, self.record["simulated"])

    def ranking(self, cohort: str, metric: str) -> pd.Series:
        """The models' means, the best first."""
        rows = self.overall[(self.overall["cohort"] == cohort) & (self.overall["metric"] == metric)]
        return rows.set_index("model")["value"].sort_values(ascending=not METRICS[metric][2])

    def metrics_of(self, cohort: str) -> list[str]:
        return [metric for metric in METRICS if len(self.ranking(cohort, metric))]

    def label(self, cohort: str) -> str:
        return f"{cohort} ({'cross-validated' if cohort in self.settings['train'] else 'external'})"


def answer_section(run: Benchmark) -> Section:
    rows = []
    for cohort, metric in [(name, metric) for name in run.cohorts for metric in run.metrics_of(name)]:
        ranking, (label, factor, _) = run.ranking(cohort, metric), METRICS[metric]
        row = {
            "cohort": run.label(cohort),
            "metric": label,
            "best model": ranking.index[0],
            "score": ranking.iloc[0] * factor,
        }
        if len(ranking) > 1:
            test = run.tests.get((cohort, metric, frozenset(ranking.index[:2])))
            verdict = (
                "not tested" if test is None else f"{'▲ yes' if test.q_value < 0.05 else 'no'}, q = {test.q_value:.2g}"
            )
            row |= {"runner-up": ranking.index[1], "its score": ranking.iloc[1] * factor, "significant lead": verdict}
        rows.append(row)
    table = pd.DataFrame(rows)
    blocks: list[Block] = ["No cohort gave a score."]
    if "significant lead" in table:
        wins = table["best model"].value_counts()
        clear = table["significant lead"][table["best model"] == wins.index[0]].str.startswith("▲", na=False).sum()
        blocks = [
            f"{wins.index[0]} is best in {wins.iloc[0]} of {len(table)} combinations of cohort and "
            "metric, and its lead "
            f"over the runner-up is significant in {clear} of them (false discovery rate 5%)."
        ]
    elif rows:
        blocks = ["Only one model was run, so there is nothing to compare."]
    return run.section(
        f"Which model is best: {run.name}", [*blocks, Table("The best model for each cohort and metric.", table)]
    )


def score_section(run: Benchmark) -> Section:
    folds = run.frame(
        "SELECT model, cohort, metric, value FROM scores WHERE run = $1 AND analysis = 'overall' ORDER BY fold"
    )
    published = run.frame("FROM reference_comparison WHERE run = $1")
    blocks: list[Block] = [_spread(run, cohort, folds, published) for cohort in run.cohorts if run.metrics_of(cohort)]
    board = run.frame(
        "SELECT * EXCLUDE (run) REPLACE (1000 * ventricles_mae AS ventricles_mae) FROM leaderboard WHERE run = $1"
    )
    blocks.append(
        Table("Leaderboard: the means over folds.", board.rename(columns={k: v[0] for k, v in METRICS.items()}), True)
    )
    caption = (
        "Beside the scores that Zhang et al. released. They compare only if the cohorts and the budget are the paper's."
    )
    blocks += [Table(caption, published.drop(columns="run")), *_grids(run)]
    notes = pd.DataFrame({"note": json.loads(run.record["notes"])})
    return run.section("Scores", [*blocks, Table("What could not be scored, and why.", notes, True)])


def _spread(run: Benchmark, cohort: str, folds: pd.DataFrame, published: pd.DataFrame) -> Plot:
    metrics, models = run.metrics_of(cohort), list(run.colours)
    titles = [f"{METRICS[m][0]}, {'higher' if METRICS[m][2] else 'lower'} is better" for m in metrics]
    figure, axes = panels(titles, height=0.95 + 0.24 * len(models), left=1.15, share_y=True)
    own, theirs = folds[folds["cohort"] == cohort], published[published["cohort"] == cohort].set_index("model")
    for metric, panel in zip(metrics, axes, strict=True):
        factor = METRICS[metric][1]
        for at, model in enumerate(models):
            values = own["value"][(own["model"] == model) & (own["metric"] == metric)].to_numpy() * factor
            if len(values):
                panel.plot(values, np.full(len(values), at), "o", ms=4, mew=0, alpha=0.4, color=run.colours[model])
                panel.plot(values.mean(), at, "|", ms=14, mew=2.5, color=run.colours[model])
            if model in theirs.index:
                panel.plot(theirs.loc[model, f"reference_{metric}"] * factor, at, "D", ms=5, mfc="none", color="black")
        panel.set(yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.5, -0.5))
    return Plot(
        f"Scores on {run.label(cohort)}. A dot is a fold and a bar their mean"
        + "; a diamond is the published score" * bool(len(theirs))
        + ".",
        figure,
    )


def _grids(run: Benchmark) -> Iterator[Block]:
    if len(run.colours) < 2:
        return
    yield (
        "In the grids, ▲ means that the row's model is better than the column's at q < 0.05, and ▼ that it is worse. "
        "One, two or three stars stand for p below 0.05, 0.001 or 0.00001."
    )
    for cohort in run.cohorts:
        rows = []
        for metric in run.metrics_of(cohort):
            order = list(run.ranking(cohort, metric).index)
            for model in order:
                cells = {}
                for other in run.colours:
                    test = run.tests.get((cohort, metric, frozenset((model, other))))
                    cells[other] = "" if test is None else _verdict(test, order.index(model) < order.index(other))
                rows.append([METRICS[metric][0], model, *cells.values()])
        yield Table(
            f"Significance on {cohort}.",
            pd.DataFrame(rows, columns=["metric", "model", *run.colours]),
            cohort != run.cohorts[0],
        )


def _verdict(test: pd.Series, better: bool) -> str:
    if test.q_value >= 0.05:
        return "n.s."
    return ("▲ " if better else "▼ ") + "*" * sum(test.p_value < limit for limit in (0.05, 0.001, 0.00001))
