"""Reading a benchmark's design from the database."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cohortcast.dataset.cuts import landmark_split, late_covariates, visits_by_month, without_late
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.features import answers, panel_for, read_pairs, read_visits
from cohortcast.dataset.origins import read_outcomes
from cohortcast.dataset.selections import PERSON, Selection, cohorts_of, read_selections
from cohortcast.dataset.targets import task_for
from cohortcast.errors import UserError, some
from cohortcast.evaluation.design import Design, Setup, Split
from cohortcast.evaluation.risk_design import FEWEST_EVENTS, risk_design, risk_groups
from cohortcast.evaluation.splits import half_split
from cohortcast.models.ensemble import training_profile
from cohortcast.models.panel import Panel
from cohortcast.models.task import Task
from cohortcast.models.training_scale import factors_by_person, find_rescaling, on_training_scale
from cohortcast.schema import store
from cohortcast.schema.catalogue import L2C_MEASURES
from cohortcast.schema.scales import count_equivalents
from cohortcast.schema.store import Connection


def read_design(db: store.Database, setup: Setup, task: Task | None = None, *, hazards: bool = False) -> Design:
    """A finished run gives its own `task`. For a new one, `hazards` says whether any of its models has them."""
    with store.read_current(db) as con:
        selections = read_selections(con, setup.train + setup.test)
        train, test = selections[: len(setup.train)], selections[len(setup.train) :]
        if not task:
            task = task_for(con, cohorts_of(train), setup.targets, setup.markers)
            if task.dementia and setup.targets and not hazards:
                raise UserError("None of these models forecasts dementia. Add cox or l2c-delta to --models.")
            task = replace(task, dementia=task.dementia and hazards)
        require_separate(con, train, test)
        late = late_covariates(con, cohorts_of(selections))
        design = _design_courses(con, setup, task, selections, late)
        converted = count_equivalents(con, cohorts_of(selections), [*L2C_MEASURES, *task.extra_inputs])
        design.notes += map(str, converted)
        design.crosswalks = list(dict.fromkeys(own.crosswalk for own in converted))
        if task.dementia:
            _add_risks(con, design, late)
    if lacking := [name for name in setup.targets if name not in design.trained_targets]:
        raise UserError(f"Nobody whom this run would train on has a value of {some(lacking)}. Choose other --targets.")
    return design


def _add_risks(con: Connection, design: Design, late: pd.DataFrame) -> None:
    """The target `dementia`, which a default run goes without if too few people develop it."""
    setup, task, landmark = design.setup, design.task, design.setup.landmark or 0
    visits = read_visits(con, setup.train + setup.test, task=task)
    known, inputs = without_late(visits, late), visits_by_month(con, visits, landmark, task)
    factors, notes = _rescaling(setup, Panel(known, known[["person"]], task=task), inputs)
    placed = design.people.assign(group=design.cv.groups)
    groups = risk_groups(visits.drop_duplicates("person"), placed, setup.train, setup.folds, setup.seed)
    inputs, outcomes = on_training_scale(inputs, factors), read_outcomes(con, visits)
    risks = risk_design(known, inputs, outcomes, groups, setup.folds, landmark, task)
    if risks.has_enough_events:
        design.risks, design.cv.risks = risks, risks.cv
        design.notes += [] if task.targets else notes
        return
    why = f"fewer than {FEWEST_EVENTS} training people are diagnosed as free of it by month {landmark:g}, "
    why += "and develop it within ten years, or a fold trains on none of them"
    if setup.targets:
        raise UserError(f"Cannot forecast dementia: {why}. Train on more people, or choose another --landmark.")
    design.task = replace(task, dementia=False)
    design.notes.append(f"The time to dementia is not forecast: {why}.")


def _design_courses(
    con: Connection, setup: Setup, task: Task, selections: list[Selection], late: pd.DataFrame
) -> Design:
    """With no target but `dementia`, it has everyone, and nothing to test."""
    visits = read_visits(con, setup.train + setup.test, at_least=2 if task.targets else 1, task=task)
    if not task.targets:
        _require_enough(visits, setup, "a usable visit", "Choose other cohorts.")
        pairs = pd.DataFrame({"person": np.empty(0, int)})
        return Design(
            visits,
            Split(without_late(visits, late), pairs, visits, visits[:0], pairs, task, pd.DataFrame()),
            setup,
            selections,
        )
    _require_enough(
        visits, setup, "two or more usable visits", "Only forecast and --targets dementia use single visits."
    )
    if setup.landmark is not None:
        visits, inputs, targets = landmark_split(con, visits, setup.landmark, task)
        having = f"usable visits both by month {setup.landmark:g} and after it"
        _require_enough(visits, setup, having, "Choose another --landmark.")
    known = without_late(visits, late)
    pairs = read_pairs(con, known, task)
    people = visits.drop_duplicates("person")[PERSON]
    pairs = without_late(pairs, late, people.iloc[pairs["person"]].assign(month=pairs["history_month"].to_numpy()))
    if setup.landmark is None:
        inputs, targets = half_split(known)
    factors, notes = _rescaling(setup, Panel(known, pairs, task=task), inputs)
    inputs = on_training_scale(inputs, factors)
    if setup.landmark is None and factors.empty:
        last_input = inputs.groupby("person")["month"].last().to_numpy()
        held_out = pairs[pairs["history_month"] == last_input[pairs["person"]]].reset_index(drop=True)
    else:
        held_out = panel_for(inputs, targets, task).pairs.assign(**answers(targets, task))
    design = Design(visits, Split(known, pairs, inputs, targets, held_out, task, factors), setup, selections)
    design.notes += notes
    return design


def _rescaling(setup: Setup, everyone: Panel, inputs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Each test person's factors, from the training people and the test people's inputs; and what to say of them."""
    if not setup.harmonise:
        return pd.DataFrame(), []
    is_tested = inputs["selection"].isin(setup.test)
    profile = training_profile(everyone.of(inputs.loc[~is_tested, "person"].unique()))
    found = {name: (find_rescaling(profile, own), own) for name, own in inputs[is_tested].groupby("selection")}
    factors = pd.concat(factors_by_person(rescaling.factors, own) for rescaling, own in found.values())
    return factors, [note for rescaling, _ in found.values() for note in rescaling.notes]


def _require_enough(visits: pd.DataFrame, setup: Setup, having: str, remedy: str) -> None:
    sizes = visits.groupby("selection")["person"].nunique()
    for name in setup.train + setup.test:
        if (people := sizes.get(name, 0)) < (needed := setup.folds if name in setup.train else 1):
            raise UserError(
                f"'{name}' has {people} people with {having}, and this benchmark needs at least {needed}. "
                f"{'Use fewer --folds.' if people >= 3 else remedy}"
            )
