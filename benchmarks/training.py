"""Each published model on the CPU against the plain way, for an identical list of trials on one core."""

import cProfile
import io
import pstats
import warnings
from contextlib import redirect_stdout

import numpy as np
import torch
import xgboost as xgb
from baselines import fnn_epoch, rnn_epoch, sample_trials
from common import ingest_simulated, scratch_folder, seconds, show

from cohortcast.evaluation.design import Setup
from cohortcast.evaluation.reading import read_design
from cohortcast.models.ad_map import ADMap
from cohortcast.models.boosted import PUBLISHED, L2CXGBnw, L2CXGBw
from cohortcast.models.fnn import L2CFNN
from cohortcast.models.panel import Objective, Panel
from cohortcast.models.paper import ROUNDS, VENTRICLES
from cohortcast.models.rnn import MinimalRNN
from cohortcast.models.training.hardware import fastest_precision
from cohortcast.models.training.search import Fold, Plan
from cohortcast.models.training.stack import Stack


def networks(fold: Fold) -> list[dict]:
    rows = []
    for kind, plain, count in [(L2CFNN, fnn_epoch, 5), (MinimalRNN, rnn_epoch, 2)]:
        data = {name: torch.tensor(values) for name, values in kind().prepare(fold.train)[0].items()}
        trials = [kind.published | params for params in sample_trials(kind, count, seed=2)]
        theirs = sum(plain(data, params, "cpu") for params in trials)
        for precision in dict.fromkeys([fastest_precision("cpu"), "float32"]):
            stacks = (Stack([kind.network(data, params, 0)], precision=precision) for params in trials)
            ours = sum(seconds(stack.train_epoch) for stack in stacks)
            rows.append(
                {
                    "model": kind.name,
                    "work": f"one epoch of {count} trials, {precision}",
                    "ours s": ours,
                    "plain s": theirs,
                }
            )
    return rows


def trees(fold: Fold) -> list[dict]:
    rows, train, validation = [], fold.train, fold.validation
    trials = sample_trials(L2CXGBnw, 2, seed=2)
    for kind in (L2CXGBnw, L2CXGBw):
        model, x, y = (
            kind(None, Plan("paper")),
            kind._matrix(train),
            train.pairs["target_ventricles_icv"].to_numpy(),
        )

        def ours(model: L2CXGBnw = model) -> None:
            sets = model._training_sets(VENTRICLES, train, validation, model._cuts(train))
            for params in trials:
                model.params = {"ventricles_icv": params}
                model._boost(VENTRICLES, sets)

        def plain(model: L2CXGBnw = model, x: np.ndarray = x, y: np.ndarray = y) -> None:
            for params in trials:
                for window in model._windows(VENTRICLES, train.pairs).values():
                    settings, own = (
                        PUBLISHED["continuous"] | params | {"colsample_bytree": 0.75, "nthread": 1},
                        window & ~np.isnan(y),
                    )
                    xgb.train(settings, xgb.DMatrix(x[own], y[own], nthread=1), ROUNDS["ventricles_icv"])

        profile = cProfile.Profile()
        total = seconds(lambda profile=profile, ours=ours: profile.runcall(ours))
        growing = sum(row[3] for (_, _, name), row in pstats.Stats(profile).stats.items() if name == "update")
        work = f"2 trials of the ventricle target; {growing / total:.0%} is XGBoost growing trees"
        rows.append({"model": kind.name, "work": work, "ours s": total, "plain s": seconds(plain)})
    return rows


def course(fold: Fold) -> list[dict]:
    from leaspy.models import LogisticModel

    from cohortcast.models.parts.course_fit import as_leaspy_data, course_of

    model, train = ADMap({"sources": 3, "iterations": 200}), fold.train
    ours = seconds(lambda: model.fit(train, fold.validation))
    scaled, theirs = (
        model._scaled(train.visits),
        LogisticModel("logistic", dimension=7, source_dimension=3, obs_models="gaussian-diagonal"),
    )
    with redirect_stdout(io.StringIO()):
        plain = seconds(lambda: theirs.fit(as_leaspy_data(scaled), "mcmc_saem", n_iter=200, seed=0, progress_bar=False))
        inputs, found = model._scaled(fold.halves.visits), []
        owner, people = inputs.index.get_level_values("ID").factorize()
        few = as_leaspy_data(inputs[owner < 30])
        one_by_one = seconds(
            lambda: found.append(theirs.personalize(few, "scipy_minimize", seed=0, progress_bar=False))
        )
    fitted, ages = course_of(theirs), inputs.index.get_level_values("TIME").to_numpy()
    batched = seconds(lambda: found.append(fitted.personalise(owner, ages, inputs.to_numpy(), len(people))))
    later = np.array([ages[owner == n].max() + 3 for n in range(30)])
    expected = np.concatenate(
        list(theirs.estimate({f"{people[n]:09d}": [later[n]] for n in range(30)}, found[0]).values())
    )
    gaps = 30 * np.abs(fitted.curves(found[1][:30], later) - expected)[:, 0]
    print(
        f"\nPersonalised MMSE three years on differs from leaspy's by a median of {np.median(gaps):.3f}, "
        f"at most {gaps.max():.3f}."
    )
    return [
        {"model": "ad-map", "work": "a fit of 200 iterations", "ours s": ours, "plain s": plain},
        {
            "model": "ad-map",
            "work": f"personalising {len(people):,} people (30 timed)",
            "ours s": batched,
            "plain s": one_by_one * len(people) / 30,
        },
    ]


def time_to_score(fold: Fold, test: Panel) -> None:
    """Each model's fixed settings at their published length in float32, against the quick budget's shortcuts.

    The long fit is ours, so its score is exact; a network's plain time is one plain epoch times 100.
    """
    rows, train, validation = [], fold.train, fold.validation
    objective = Objective(train.visits, test)
    for kind, plain in [(L2CFNN, fnn_epoch), (MinimalRNN, rnn_epoch), (L2CXGBnw, None), (L2CXGBw, None)]:
        long = kind(getattr(kind, "published", {}), Plan("paper"))
        quick = kind(None, Plan(precision=fastest_precision("cpu")))
        theirs, ours = (seconds(lambda model=model: model.fit(train, validation)) for model in (long, quick))
        if plain:
            theirs = 100 * plain({k: torch.tensor(v) for k, v in kind().prepare(train)[0].items()}, long.params, "cpu")
        scores = [f"{objective(model.forecast(test.blind())):.3f}" for model in (long, quick)]
        rows.append(
            {
                "model": kind.name,
                "plain score": scores[0],
                "quick score": scores[1],
                "plain s": theirs,
                "quick s": ours,
                "ratio": theirs / ours,
            }
        )
    show("Time to a score on test people (lower is better)", rows)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with scratch_folder() as folder:
        ingest_simulated(folder / "db.duckdb", "adni", seed=51)
        ingest_simulated(folder / "db.duckdb", "adni", "others", seed=52)
        cv = read_design(folder / "db.duckdb", Setup(["adni"], ["others"], 20)).cv
    fold = cv.fold(0)
    rows = [*networks(fold), *trees(fold), *([] if ADMap.unavailable() else course(fold))]
    show(
        "Training one of 20 folds at ADNI size, on one core",
        [row | {"ratio": row["plain s"] / row["ours s"]} for row in rows],
    )
    time_to_score(fold, cv.halves.of(cv.tested_by(0)))
    matrix = torch.randn(1024, 1024)
    peaks = {
        str(kind): 2.147 / seconds(lambda k=kind: matrix.to(k) @ matrix.to(k), 5)
        for kind in (torch.float32, torch.bfloat16)
    }
    show("One core's matrix product, GFLOP/s", [peaks])
