"""A benchmark's further sections: breakdowns, uncertainty, subgroups and tuning."""

from collections.abc import Iterator

import numpy as np

from cohortcast.evaluation.scores import OF_CLASSES
from cohortcast.models.paper import wording
from cohortcast.reporting.benchmark import Benchmark
from cohortcast.reporting.disclosure import FEWEST, pooled, rounded, sides_sql
from cohortcast.reporting.page import Block, Plot, Section, Table
from cohortcast.reporting.plots import panels
from cohortcast.reporting.selections import by_selection


def analysis_sections(run: Benchmark) -> list[Section]:
    labels = {"brier": "Brier", "calibration_error": "calibration error"} | {
        metric: f"of {name}" for metric, name in OF_CLASSES.items()
    }
    for target in run.task.continuous:
        about = {
            "coverage": "in 90%",
            "coverage_50": "in 50%",
            "width": "90% width",
            "interval_score": "interval score",
        }
        labels |= {target.metric_of(name): f"{wording(target).title} {words}" for name, words in about.items()}
    uncertainty = run.overall.pivot(index=["cohort", "model"], columns="metric", values="value")
    uncertainty = uncertainty.reindex(columns=list(labels)).dropna(axis=1, how="all").dropna(how="all")
    caption = "Calibration and interval coverage. Coverage is the share of visits inside the interval."
    caption += " The interval score is the 90% width plus 20 times the distance by which a value lies outside."
    return [
        run.section("By year", [*_breakdown(run, "year", "year after the last input visit")]),
        run.section("By input visits", [*_breakdown(run, "input_visits", "input visits")]),
        run.section(
            "Uncertainty", [*_reliability(run), Table(caption, uncertainty.rename(columns=labels).reset_index())]
        ),
        run.section("For whom it works", [*_subgroups(run), *_importances(run)]),
        run.section("Tuning", [*_tuning(run)]),
    ]


def _breakdown(run: Benchmark, analysis: str, axis: str) -> Iterator[Plot]:
    for cohort in run.cohorts:
        rows = run.means[(run.means["cohort"] == cohort) & (run.means["analysis"] == analysis)]
        if not (metrics := [metric for metric in run.metrics if (rows["metric"] == metric).any()]):
            continue
        figure, axes = panels([run.metrics[metric].label for metric in metrics], height=2.4, legend=run.colours)
        for metric, panel in zip(metrics, axes, strict=True):
            own = rows[rows["metric"] == metric]
            for model, line in own.groupby("model"):
                panel.plot(
                    line["stratum"].astype(int),
                    line["value"] * run.metrics[metric].factor,
                    "o-",
                    ms=3,
                    color=run.colours[model],
                )
            people = own.groupby("stratum")["people"].max()
            panel.set_xticks(
                people.index.astype(int), [f"{stratum}\n{rounded(count)}" for stratum, count in people.items()], size=8
            )
        yield Plot(f"{cohort} by {axis}. Under each is the number of people.", figure)


def _reliability(run: Benchmark) -> Iterator[Plot]:
    bins = run.frame(
        f"""SELECT cohort, model, least(floor(10 * p_dem), 9) AS bin
            , count(*) AS visits, sum(p_dem) AS forecast, count(*) FILTER (true_diagnosis = 'DEM') AS found
            , {sides_sql("true_diagnosis = 'DEM'", "true_diagnosis <> 'DEM'")} AS people
        FROM {by_selection("predictions")} WHERE run = $1 AND true_diagnosis IS NOT NULL AND p_dem IS NOT NULL
        GROUP BY cohort, model, bin ORDER BY cohort, model, bin"""
    )
    lines: dict[str, dict] = {}
    for (cohort, model), own in bins.groupby(["cohort", "model"]):
        if cohort not in run.withheld and (pools := pooled(own["people"])):
            lines.setdefault(cohort, {})[model] = own[["visits", "forecast", "found"]].groupby(np.array(pools)).sum()
    if cohorts := [cohort for cohort in run.cohorts if cohort in lines]:
        figure, axes = panels(cohorts, height=2.8, legend=run.colours)
        for cohort, panel in zip(cohorts, axes, strict=True):
            panel.plot([0, 1], [0, 1], ":", color="black", lw=1)
            for model, sums in lines[cohort].items():
                line = sums.div(sums["visits"], axis=0)
                panel.plot(line["forecast"], line["found"], "o-", ms=3, lw=1.2, color=run.colours[model])
            panel.set(xlabel="forecast probability", ylabel="share with dementia")
        caption = "Calibration of the probability of dementia. A calibrated model's dots lie on the dotted line. "
        yield Plot(caption + "Tenths with too few people are joined.", figure)


def _subgroups(run: Benchmark) -> Iterator[Table]:
    rows = run.means[run.means["analysis"].isin(["subgroup", "ad_only"]) & run.means["metric"].isin(list(run.metrics))]
    for cohort, own in rows.groupby("cohort"):
        own = own.assign(
            group=own["stratum"].mask(own["analysis"] == "ad_only", "AD dementia only"),
            value=own["value"] * own["metric"].map({name: factor for name, (_, factor, _) in run.metrics.items()}),
            metric=own["metric"].map({name: label for name, (label, _, _) in run.metrics.items()}),
        )
        table = own.pivot(index=["metric", "group"], columns="model", values="value")
        people = own.groupby(["metric", "group"])["people"].max().map(rounded)
        table.insert(0, "people", people, allow_duplicates=True)
        yield Table(f"Subgroups of {cohort}, as at the first visit.", table.reset_index(allow_duplicates=True), True)


def _importances(run: Benchmark) -> Iterator[Block]:
    rows = run.frame(
        "SELECT model, measure, metric, avg(loss) AS loss FROM importances WHERE run = $1 GROUP BY ALL ORDER BY ALL"
    )
    shown = {metric for cohort in run.settings["train"] for metric in run.metrics_of(cohort)} & set(rows["metric"])
    if metrics := [metric for metric in run.metrics if metric in shown]:
        measures = sorted(set(rows["measure"]))
        titles = [f"loss in {run.metrics[metric].label}" for metric in metrics]
        figure, axes = panels(titles, height=1 + 0.2 * len(measures), left=1.4, legend=run.colours, share_y=True)
        for metric, panel in zip(metrics, axes, strict=True):
            for model, own in rows[rows["metric"] == metric].groupby("model"):
                panel.plot(
                    own["loss"] * run.metrics[metric].factor,
                    own["measure"].map(measures.index),
                    "o",
                    ms=4,
                    color=run.colours[model],
                )
            panel.set(yticks=range(len(measures)), yticklabels=measures, ylim=(len(measures) - 0.5, -0.5))
        yield Plot("Permutation importance: how much worse the score gets when a measure is shuffled.", figure)


def _folds_are_large(run: Benchmark) -> bool:
    """Whether one fold's validation score may be shown. Its people are those that another fold is tested on."""
    sizes = run.frame(
        """SELECT sum(people) AS people FROM scores
        WHERE run = $1 AND analysis = 'overall' AND list_contains($2, cohort) GROUP BY model, fold, metric""",
        run.settings["train"],
    )
    return bool(sizes["people"].min() >= FEWEST)


def _tuning(run: Benchmark) -> Iterator[Block]:
    history = run.frame(
        """SELECT model, target, step, median(best) AS best FROM (
            SELECT model, target, row_number() OVER search AS step
                , min(score) FILTER (state = 'complete') OVER search AS best
            FROM trials WHERE run = $1 WINDOW search AS (PARTITION BY model, fold, target ORDER BY trial)
        ) WHERE best < 1e5 GROUP BY ALL ORDER BY ALL"""
    )
    searches = [(key, line) for key, line in history.groupby(["model", "target"]) if len(line) > 1]
    if not searches:
        yield "No model was tuned: each used its fixed settings."
    elif not _folds_are_large(run):
        yield f"The tuning history is left out, since some folds were scored on fewer than {FEWEST} people."
    else:
        figure, axes = panels(
            [model + f", {target}" * (target != "all") for (model, target), _ in searches], height=2.1
        )
        for ((model, _), line), panel in zip(searches, axes, strict=True):
            panel.step(line["step"], line["best"], where="post", color=run.colours[model])
            panel.set(xlabel="trial")
        yield Plot(
            "Tuning history. The best validation score so far, as the median over folds; lower is better.", figure
        )
    costs = run.frame(
        """SELECT model, avg(validation_score) AS "validation score", printf('%.0f', sum(seconds)) AS "training seconds"
        FROM fitted_models WHERE run = $1 GROUP BY model ORDER BY 2"""
    )
    if not any(map(run.metrics_of, run.settings["train"])):
        costs = costs.drop(columns="validation score")
    yield Table("Each model's validation score, lower being better, and its time summed over folds.", costs, True)
