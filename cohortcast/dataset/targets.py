"""From the names that a user gives to a task."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cohortcast.errors import UserError, require_known, some
from cohortcast.models.paper import PAPER
from cohortcast.models.task import DIAGNOSIS, ENDS, LEVELS, PROBABILITIES, TIME_TO_DEMENTIA, Meaning, Target, Task
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, L2C_MEASURES, RATIOS, VISIT_FIELDS, Measure
from cohortcast.schema.definitions import stored_definitions
from cohortcast.schema.measures import all_measures, levels_of, with_measures
from cohortcast.schema.store import Connection

_OF_PAPER = {target.name: target for target in PAPER.targets}
_BESIDE_FORECASTS = ("dx", "run", "model", "fold", "line", "horizon", "horizon_months")


def task_for(con: Connection, cohorts: Sequence[str], asked: Sequence[str], markers: Sequence[str]) -> Task:
    """The task of a run that trains on these cohorts. With nothing `asked` it is the paper's, and dementia."""
    measures, held = all_measures(con), _held(con, cohorts)
    # A user's measure of that name is the one that is meant.
    dementia = TIME_TO_DEMENTIA in asked and TIME_TO_DEMENTIA not in measures
    targets = [name for name in asked if not (dementia and name == TIME_TO_DEMENTIA)]
    numeric = [name for name, measure in measures.items() if measure.kind == "number"]
    choices = f"Choose from: {some((name for name in (DIAGNOSIS.name, *numeric) if name in held), 20)}."
    # Every task has these as inputs.
    markers = [name for name in markers if name not in (DIAGNOSIS.name, *L2C_MEASURES)]
    for name in markers:
        require_known("marker of the training cohorts", name, held)
    if not asked and held and not _OF_PAPER.keys() & set(held):
        raise UserError(
            f"{some(cohorts)} has none of the default targets, {some(_OF_PAPER)}. Say what to forecast with "
            f"--targets. {choices}"
        )
    for name in targets:
        if name in measures and name not in (DIAGNOSIS.name, *numeric):
            raise UserError(f"'{name}' is a category, and a target is the diagnosis or a numeric measure. {choices}")
        require_known(
            "target", name, sorted([DIAGNOSIS.name, *numeric, TIME_TO_DEMENTIA], key=lambda known: known not in held)
        )
        if name not in held:
            raise UserError(f"{some(cohorts)} has no value of '{name}' to train on. {choices}")
    task = Task(
        tuple(_OF_PAPER.get(name) or _target(measures[name]) for name in (targets if asked else _OF_PAPER)),
        tuple(markers),
    )
    _require_distinct(task)
    return replace(task, meanings=_meanings(con, task), dementia=dementia or (not asked and DIAGNOSIS.name in held))


def require_same_meanings(con: Connection, task: Task) -> None:
    """A model knows a user's measure by its name alone, which may mean something else here, or by now."""
    found = {meaning.name: meaning for meaning in _meanings(con, task)}
    for then, now in ((then, found[then.name]) for then in task.meanings if then.name in found):
        if then.unit and now.unit and then.unit.lower() != now.unit.lower():
            had, has, remedy = f"in {then.unit}", f"in {now.unit}", f"Ingest it in {then.unit}"
        elif not _same_places(then.levels, now.levels):
            had, has = (f"as the levels {own.levels}" if own.levels else "as a number" for own in (then, now))
            remedy = "Declare it alike (new levels go last)"
        elif then.definition and now.definition and then.definition.lower() != now.definition.lower():
            had, has, remedy = f"as {then.definition}", f"as {now.definition}", "Define it alike"
        else:
            continue
        raise UserError(f"The model was trained with '{then.name}' {had}, and this database has it {has}. {remedy}.")


def _same_places(first: str, second: str) -> bool:
    if not (first and second):
        return first == second
    return all(a == b for a, b in zip(json.loads(first), json.loads(second), strict=False))


def _meanings(con: Connection, task: Task) -> tuple[Meaning, ...]:
    """Of the task's extra inputs that this database knows, and of what those are worked out from."""
    measures, names, defined = all_measures(con), list(task.extra_inputs), {}
    for definition in (each for each in reversed(stored_definitions(con)) if each.name in names):
        names += definition.inputs
        defined[definition.name] = definition.sql
    # A definition reads a category's words, and only a model their places.
    levels = {name: json.dumps(words) for name, words in levels_of(measures).items() if name in task.extra_inputs}
    return tuple(
        Meaning(name, measures[name].unit, levels.get(name, ""), defined.get(name, ""))
        for name in dict.fromkeys(names)
        if name in measures
    )


def _held(con: Connection, cohorts: Sequence[str]) -> list[str]:
    """The diagnosis, and the numeric and own measures, of which these cohorts have a value."""
    chosen = "WHERE list_contains(?, cohort)"
    built_in = [DIAGNOSIS.name, *(name for name in VISIT_FIELDS if CATALOGUE[name].kind == "number"), *RATIOS]
    held = store.filled_columns(con, f"({with_measures(con, 'timepoints', RATIOS)}) {chosen}", built_in, cohorts)
    return held + store.column(con, f"SELECT DISTINCT marker FROM markers {chosen} ORDER BY 1", cohorts)


def _target(measure: Measure) -> Target:
    levels = [float(str(level)) for level in measure.levels]
    limits = (min(levels), max(levels)) if levels else measure.limits or (-math.inf, math.inf)
    minimum, maximum = (limit if math.isfinite(limit) else None for limit in limits)
    # The paper's ratio has taken the plain volume's name for its metrics.
    taken = any(target.stem == measure.name for target in PAPER.targets)
    stem = f"{measure.name}_{measure.unit}" if taken else ""
    return Target(measure.name, "continuous", minimum, maximum, measure.unit, measure.part == "mri", stem)


def _require_distinct(task: Task) -> None:
    """A forecast's columns, a calibration's numbers and the metrics are all named after the targets."""
    suffixes = ["", "_least_reach", *ENDS, *(f"_width{level}" for level in LEVELS)]
    names = [target.name + suffix for target in {*PAPER.continuous, *task.continuous} for suffix in suffixes]
    counts = Counter([*names, *PROBABILITIES, *_BESIDE_FORECASTS, *task.metrics])
    if clashes := [name for name, count in counts.items() if count > 1]:
        raise UserError(
            f"A forecast needs the name '{min(clashes)}' for something else. Give that target another name with "
            "'cohortcast define'."
        )
