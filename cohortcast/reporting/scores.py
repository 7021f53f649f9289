"""A benchmark's first sections: the answer, the scores, and their tests."""

from collections.abc import Iterator

import pandas as pd

from cohortcast.evaluation.leaderboard import read_leaderboard
from cohortcast.evaluation.slices import WITHOUT_DEMENTIA
from cohortcast.models.paper import PAPER
from cohortcast.reporting.benchmark import Benchmark
from cohortcast.reporting.disclosure import HIDDEN
from cohortcast.reporting.page import Block, Plot, Section, Table
from cohortcast.reporting.plots import panels


def answer_section(run: Benchmark) -> Section:
    rows = []
    for cohort, metric in [(name, metric) for name in run.cohorts for metric in run.metrics_of(name)]:
        ranking, (label, factor, _) = run.ranking(cohort, metric), run.metrics[metric]
        row = {
            "cohort": run.label(cohort),
            "metric": label,
            "best model": ranking.index[0],
            "score": ranking.iloc[0] * factor,
            "95% interval": _interval(run, cohort, metric, ranking.index[0]),
        }
        if len(ranking) > 1:
            test = run.tests.get((cohort, metric, frozenset(ranking.index[:2])))
            verdict = (
                "not tested" if test is None else f"{'▲ yes' if test.q_value < 0.05 else 'no'}, q = {test.q_value:.2g}"
            )
            row |= {"runner-up": ranking.index[1], "its score": ranking.iloc[1] * factor, "significant lead": verdict}
        rows.append(row)
    table = pd.DataFrame(rows)
    blocks: list[Block] = ["No cohort gave a score that can be shown."]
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


def _interval(run: Benchmark, cohort: str, metric: str, model: str) -> str:
    own = run.overall.set_index(["cohort", "metric", "model"]).loc[cohort, metric, model]
    ends = own[["ci_lower", "ci_upper"]].astype(float) * run.metrics[metric].factor
    return "" if ends.isna().any() else "{:.3g} to {:.3g}".format(*ends)


def score_section(run: Benchmark) -> Section:
    published = _masked(
        run, run.frame("FROM reference_comparison WHERE run = $1 AND $2", run.task.targets == PAPER.targets)
    )
    blocks: list[Block] = [_spread(run, cohort, published) for cohort in run.cohorts if run.metrics_of(cohort)]
    board = read_leaderboard(run.con, [run.name], run.task).drop(columns="run")
    board = board.assign(**{name: board[name] * metric.factor for name, metric in run.metrics.items()})
    harder = run.means[(run.means["analysis"] == WITHOUT_DEMENTIA) & (run.means["metric"] == "mauc")]
    if len(harder):
        found = board[["model", "cohort"]].merge(harder, how="left")["value"]
        board.insert(list(board).index("mauc") + 1, "mAUC without dementia at the origin", found)
    board = _masked(run, board).rename(columns={metric: label for metric, (label, _, _) in run.metrics.items()})
    blocks.append(Table("Leaderboard: the means over folds.", board, True))
    caption = (
        "Beside the scores that Zhang et al. released. They compare only if the cohorts and the budget are the paper's."
    )
    blocks += [Table(caption, published.drop(columns="run")), *_grids(run)]
    notes = pd.DataFrame({"note": list(run.notes())})
    return run.section("Scores", [*blocks, Table("What could not be scored or shown, and why.", notes, True)])


def _masked(run: Benchmark, board: pd.DataFrame) -> pd.DataFrame:
    """A view with a row per model and cohort and a column per metric, without the scores that are hidden."""
    board = board[~board["cohort"].isin(list(run.withheld))].astype(
        {name: object for name in run.metrics if name in board}
    )
    for row in run.hidden[run.hidden["metric"].isin(list(board))].itertuples():
        board.loc[(board["model"] == row.model) & (board["cohort"] == row.cohort), row.metric] = HIDDEN
    return board


def _spread(run: Benchmark, cohort: str, published: pd.DataFrame) -> Plot:
    metrics, models = run.metrics_of(cohort), list(run.colours)
    shown = [run.metrics[metric] for metric in metrics]
    titles = [f"{own.label}, {'higher' if own.higher_is_better else 'lower'} is better" for own in shown]
    figure, axes = panels(titles, height=0.95 + 0.24 * len(models), left=1.15, share_y=True)
    theirs = published[published["cohort"] == cohort].set_index("model")
    means = run.overall[(run.overall["cohort"] == cohort) & run.overall["metric"].isin(metrics)]
    for metric, panel in zip(metrics, axes, strict=True):
        factor = run.metrics[metric].factor
        for at, model in enumerate(models):
            for mean in means[(means["model"] == model) & (means["metric"] == metric)].itertuples():
                panel.plot([mean.ci_lower * factor, mean.ci_upper * factor], [at, at], lw=1.5, color=run.colours[model])
                panel.plot(mean.value * factor, at, "|", ms=14, mew=2.5, color=run.colours[model])
            if model in theirs.index:
                panel.plot(theirs.loc[model, f"reference_{metric}"] * factor, at, "D", ms=5, mfc="none", color="black")
        panel.set(yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.5, -0.5))
    return Plot(
        f"Scores on {run.label(cohort)}. A bar is the mean over folds"
        + ", and a line its 95% interval over people" * bool(means["ci_lower"].notna().any())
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
                rows.append([run.metrics[metric].label, model, *cells.values()])
        yield Table(
            f"Significance on {cohort}.",
            pd.DataFrame(rows, columns=["metric", "model", *run.colours]),
            cohort != run.cohorts[0],
        )


def _verdict(test: pd.Series, better: bool) -> str:
    if test.q_value >= 0.05:
        return "n.s."
    return ("▲ " if better else "▼ ") + "*" * sum(test.p_value < limit for limit in (0.05, 0.001, 0.00001))
