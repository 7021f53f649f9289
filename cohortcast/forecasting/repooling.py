"""Pooling a model that release 0.1.0 trained, which kept training values, and checking that it forecasts as before."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from cohortcast.console.progress import counted, log
from cohortcast.dataset.features import for_models, months_ahead, read_pairs, read_visits
from cohortcast.errors import UserError
from cohortcast.evaluation.splits import half_split
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.ensemble import training_profile
from cohortcast.models.panel import Panel
from cohortcast.models.paper import MOST_CHANGE, PAPER, wording
from cohortcast.models.privacy import unpooled
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.task import PROBABILITIES
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.search import Fold
from cohortcast.schema import store
from cohortcast.schema.store import Connection

_CHECKED_PEOPLE = 500
_CHECKED_MONTHS = np.array([12.0, 36, 60])


def pooled_copy(con: Connection, model: StoredModel, people: int) -> StoredModel:
    """`people` is the fewest that a fold trained on. A ModelError says why there can be no such copy."""
    settings: dict = model.settings | {"pooled_over": FEWEST}
    folds = _folds_now(con, model)
    profile: dict = {key: model.profile[key] for key in ("people", "visits", "diagnoses")} | {"ranges": {}}
    if folds:
        profile = training_profile(folds[0].histories) | {key: profile[key] for key in ("people", "visits")}
    # A card of that release does not say how many people were behind a score, except in a lone training cohort.
    if "accuracy" in settings:
        settings["accuracy"] = [row for row in settings["accuracy"] if [row["cohort"]] == settings["train"]]
    if settings.get("recalibration"):
        settings["recalibration"]["scores"] = []
    pooled = replace(model, record=model.record | {"settings": json.dumps(settings)})
    if _has_our_arrays(model):
        members = replace(model).members
        if folds:
            for member, fold in counted(zip(members, folds, strict=True), "Pooling", len(folds)):
                member.plan = replace(member.plan, budget=settings["budget"], seed=settings["seed"])
                unpooled.pool(member, fold)
        else:
            unpooled.blur(members, people)
        pooled = replace(pooled, archives=[member.to_archive() for member in members])
        settings["changed_by_pooling"] = _require_close(con, model, pooled)
    pooled.record |= {"settings": json.dumps(settings), "training_profile": json.dumps(profile)}
    return pooled


def _has_our_arrays(model: StoredModel) -> bool:
    """A plug-in's own arrays are its author's affair, and it need not be installed to be exported."""
    try:
        return issubclass(model.find_kind(), tuple(unpooled.KINDS))
    except UserError:
        if unpooled.looks_built_in(model.archives[0]):
            raise ModelError(
                "its class is needed for that: install its plug-in, or pass the class from Python"
            ) from None
        return False


def _folds_now(con: Connection, model: StoredModel) -> list[Fold]:
    """Each fold's people with the data that they have today; nothing if too few of them are left."""
    query = "FROM splits SEMI JOIN participants USING (cohort, participant_id) WHERE run = ?"
    splits = con.execute(query, [model.run]).df()
    if splits.empty:
        return []
    task = model.task
    visits = read_visits(con, splits["cohort"].unique().tolist(), at_least=2, task=task)
    roles = splits.merge(visits[["cohort", "participant_id", "person"]].drop_duplicates())
    trained = roles["fold"][roles["role"] == "train"].value_counts()
    if len(trained) < len(model.archives) or trained.min() < FEWEST:
        return []
    pairs, (inputs, _) = read_pairs(con, visits, task), half_split(visits)
    held_out = pairs[pairs["history_month"] == pairs["person"].map(inputs.groupby("person")["month"].last())]
    histories, halves = (
        Panel(for_models(visits), pairs, task=task).of(roles["person"]),
        Panel(for_models(inputs), held_out, task=task),
    )
    return [
        Fold(number, histories, halves, *(own["person"][own["role"] == role] for role in ("train", "validation")))
        for number, own in roles.groupby("fold")
    ]


def _require_close(con: Connection, old: StoredModel, new: StoredModel) -> dict[str, float]:
    """The mean change of each forecast, for some of the database's people."""
    cohorts = store.column(con, "SELECT cohort FROM cohorts")
    own = [name for name in cohorts if name in old.settings["train"] + old.settings["test"]]
    visits = read_visits(con, own or cohorts, task=old.task) if cohorts else pd.DataFrame()
    if visits.empty or (people := visits["person"].nunique()) < FEWEST:
        raise ModelError(f"this database lacks the {FEWEST} people needed to check that its forecasts stay the same")
    visits = visits[visits["person"] % -(-people // _CHECKED_PEOPLE) == 0]
    before, after = (model.forecast(visits, months_ahead(visits, _CHECKED_MONTHS)) for model in (old, new))
    moved = (after - before).abs()
    changes = {"diagnosis": moved[PROBABILITIES].max(axis=1).mean()}
    words = {"diagnosis": "probabilities by {:.3f}"}
    for target in PAPER.continuous:
        key = target.stem or target.name
        changes[key] = moved[target.name].mean() / (before[target.name].mean() if target.proportional else 1)
        words[key] = f"{wording(target).title} by " + ("{:.1%}" if target.proportional else "{:.2f} points")
    # A target that too few training people had is no longer forecast.
    changes = {name: round(float(change), 3) for name, change in changes.items() if not np.isnan(change)}
    text = ", ".join(words[name].format(change) for name, change in changes.items())
    if not changes or any(change > MOST_CHANGE[name] for name, change in changes.items()):
        raise ModelError(f"that would change its forecasts too much ({text or 'none would be left'})")
    log.info(f"Release 0.1.0 kept training values in {old.name}. Pooling them moved its forecasts: {text}.")
    return changes
