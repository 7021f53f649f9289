"""Taking training values out of the built-in models that release 0.1.0 trained, which were not pooled."""

import io
import zipfile
from collections.abc import Sequence

import numpy as np

from cohortcast.models.ad_map import ADMap
from cohortcast.models.boosted import L2CXGBnw
from cohortcast.models.carry_forward import CarryForward
from cohortcast.models.delta import L2CDelta
from cohortcast.models.fnn import L2CFNN
from cohortcast.models.panel import Panel, coarse
from cohortcast.models.paper import COURSE_SCORES, PAPER
from cohortcast.models.parts.course_network import scales
from cohortcast.models.parts.history import states
from cohortcast.models.parts.rnn_cell import CLASSES
from cohortcast.models.parts.scaling import quantile_knots, rank_table
from cohortcast.models.privacy.pooling import FEWEST, Pooled, half_octaves, on_grid, rounded_shares, where_known
from cohortcast.models.protocol import Forecaster
from cohortcast.models.rnn import MinimalRNN
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.search import Fold

_VALUES = [target.name for target in PAPER.continuous]
# The built-in models, each with arrays by which a subclass's saved model can be told.
KINDS = {
    CarryForward: {"shares", *_VALUES},
    L2CXGBnw: {"transitions", *_VALUES},
    L2CFNN: {"classes", *(f"ranks.{name}" for name in _VALUES)},
    MinimalRNN: {"mean", "sd", "start", "weight.head"},
    ADMap: {"ends", "usable", "typical_age"},
    L2CDelta: {"centre", "spread", "whole_scores"},
}
Arrays = dict[str, np.ndarray]
# AD-Map's features are its scores, and then its volumes.
_SCORES = len(COURSE_SCORES)
_PER_FEATURE = [f"course.{name}" for name in ("g", "v0", "mixing", "noise_std")]
_PER_MEASURE = {"mean", "centre", "typical", "typical_age", *_VALUES}


def looks_built_in(archive: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(archive)) as zip_:
        if "arrays.npz" not in zip_.namelist():
            return False
        with np.load(io.BytesIO(zip_.read("arrays.npz"))) as arrays:
            return any(names <= set(arrays) for names in KINDS.values())


def pool(model: Forecaster, fold: Fold) -> None:
    """Change a fold's model, with the help of its training people as they are today."""
    old, train = model.arrays, fold.train
    match model:
        case L2CXGBnw():
            # Later trees have learnt from the leaves of earlier ones, so all are grown again.
            model.fit(train, fold.validation)
        case CarryForward():
            model.arrays = model.statistics(train)
        case ADMap():
            model.arrays = _pooled_course(old, model.statistics(train))
        case L2CFNN():
            new = model.statistics(train, ceilings=True)
            model.arrays = _weights(old) | {key: new[key] for key in new if key in old}
        # These two have learnt on their own scales, which are rounded where enough people are behind them.
        case MinimalRNN():
            new = model.statistics(train)
            model.arrays = old | {"mean": where_known(old["mean"], new["mean"]), "start": new["start"]}
            model.arrays = _blurred(model)
        case L2CDelta():
            model.arrays = _without_rare(model, train)
            model.arrays = _blurred(model)


def blur(members: Sequence[Forecaster], people: int) -> None:
    """Change a run's fold models when their training people, at least this many each, are not at hand."""
    # A measure that some fold's training people lack altogether is one that very few have.
    for name in _PER_MEASURE & members[0].arrays.keys():
        rare = np.isnan([member.arrays[name] for member in members]).any(axis=0)
        for member in members:
            member.arrays[name] = np.where(rare, np.nan, member.arrays[name])
    for member in members:
        member.arrays = _pooled_tables(member.arrays, people) if isinstance(member, L2CFNN) else _blurred(member)


def _pooled_course(old: Arrays, new: Arrays) -> Arrays:
    usable = old["usable"] & new["usable"]
    kept = usable[old["usable"]]
    curves = {key: np.atleast_1d(old[key])[..., kept] for key in _PER_FEATURE if key in old}
    return old | new | curves | {"usable": usable}


def _without_rare(model: L2CDelta, train: Panel) -> Arrays:
    state, row = states(train, trend=model.params["trend"])
    old, new = model.arrays, scales(state, train.pairs["person"].groupby(row).first(), train.fewest)
    rare = np.isnan(new["centre"])
    # The flag for a missing measure was set for nearly everyone, so its weights move into the bias.
    flags = (rare & ~np.isnan(old["spread"]))[[name.endswith(".value") for name in state]]
    bias = old["weight.layer0_bias"] + old["weight.layer0"][:, len(rare) :][:, flags].sum(axis=1, keepdims=True)
    return old | {
        "centre": where_known(old["centre"], new["centre"]),
        "typical": coarse(list(train.typical_targets().values())),
        "weight.layer0_bias": bias,
    }


def _weights(arrays: Arrays) -> Arrays:
    return {key: values for key, values in arrays.items() if not key.startswith(("median.", "knots.", "ranks."))}


def _blurred(model: Forecaster) -> Arrays:
    old = model.arrays
    match model:
        case L2CXGBnw():
            raise ModelError("its trees do not say how many people are in each leaf")
        case ADMap() if old["usable"][_SCORES:].any():
            raise ModelError("its scales end at the largest and smallest training volumes")
        case ADMap():
            ends = np.vstack([old["ends"][:_SCORES], np.full_like(old["ends"][_SCORES:], np.nan)])
            return old | {"ends": ends, "typical_age": _typical(old["typical_age"])}
        case CarryForward():
            return {name: _typical(old[name]) for name in _VALUES} | {"shares": _shares(old["shares"])}
        case MinimalRNN():
            start = np.concatenate([_shares(old["start"][:CLASSES]), where_known(0, old["mean"])], dtype=np.float32)
            mean, sd = _scale(old["mean"], old["sd"])
            return old | {"mean": mean, "sd": np.nan_to_num(sd, nan=1), "start": start}
        case L2CDelta():
            centre, spread = map(coarse, _scale(old["centre"], old["spread"]))
            return old | {"centre": centre, "spread": spread, "typical": _typical(old["typical"])}
    return old


def _typical(values: np.ndarray) -> np.ndarray:
    return np.array(on_grid(values, np.abs(values) / 12))


def _shares(shares: np.ndarray) -> np.ndarray:
    return rounded_shares(shares, shares > 0) if (shares > 0).any() else shares


def _scale(centre: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = on_grid(centre, np.maximum(spread / 4, np.abs(centre) / 64))
    return centre, where_known(half_octaves(spread), centre)


def _pooled_tables(old: Arrays, people: int) -> Arrays:
    """The tables hold evenly spaced training values. They are pooled as if each person gave a run of neighbours."""

    def owners(values: np.ndarray, share: float = 1) -> np.ndarray:
        return np.arange(len(values)) * int(people * share) // max(len(values), 1)

    new, measured = _weights(old), {}
    for name in (key.removeprefix("median.") for key in old if key.startswith("median.")):
        if (knots := old.get(f"knots.{name}")) is None:
            # A category's median only marks it as known.
            new[f"median.{name}"] = np.zeros((), np.float32)
            continue
        # The median filled the gaps, so only the other values show that people had the measure.
        measured[name] = np.mean(knots != old[f"median.{name}"]) + 1 / people
        if (pooled := Pooled(knots, owners(knots))).known and measured[name] * people >= FEWEST:
            median, knots = quantile_knots(pooled, ceilings=True)
            new[f"median.{name}"] = coarse(on_grid(median, pooled.spread() / 4))
            new[f"knots.{name}"] = coarse(on_grid(knots, pooled.spread() / 4))
    for name in _VALUES:
        values = old[f"ranks.{name}"][1]
        share = measured.get(f"time_since_mr_{name}", 0)
        new[f"ranks.{name}"] = rank_table(Pooled(values, owners(values, share)))
    return new
