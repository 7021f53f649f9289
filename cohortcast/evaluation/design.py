"""A benchmark's design: who is in which fold, and which visits predict which."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from cohortcast.dataset.cuts import landmark_split, late_covariates, without_late
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.features import answers, for_models, measured, panel_for, read_pairs, read_visits
from cohortcast.dataset.selections import PERSON, Selection, cohorts_of, read_selections
from cohortcast.dataset.targets import task_for
from cohortcast.errors import UserError, some
from cohortcast.evaluation.importance import shuffled_histories
from cohortcast.evaluation.splits import EXTERNAL, assign_folds, half_split
from cohortcast.models.ensemble import training_profile
from cohortcast.models.panel import Panel
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.task import Task
from cohortcast.models.training.search import Fold
from cohortcast.models.training_scale import factors_by_person, find_rescaling, on_training_scale
from cohortcast.schema import store
from cohortcast.schema.catalogue import L2C_MEASURES
from cohortcast.schema.scales import count_equivalents

MOST_INPUT_VISITS = 4


@dataclass
class TestSet:
    """Forecasts to make for one cohort under one analysis, with the visits that they are scored on."""

    cohort: str
    analysis: str
    stratum: str
    panel: Panel
    # One row per pair of the panel: the target visit, its `horizon`, and its person's `group`.
    targets: pd.DataFrame

    @property
    def external(self) -> bool:
        return bool(self.targets["group"].iloc[0] == EXTERNAL)


@dataclass
class CrossValidation:
    """The folds, with all that a worker needs to train and test on them. It holds numbers only."""

    folds: int
    # Each person's test fold, or EXTERNAL.
    groups: np.ndarray
    histories: Panel
    halves: Panel
    panels: list[Panel]
    # Under --harmonise, what each test person's volumes in `panels` were multiplied by.
    factors: pd.DataFrame

    def fold(self, number: int) -> Fold:
        validation = self.groups == (number + 1) % self.folds
        train = ~validation & ~np.isin(self.groups, [number, EXTERNAL])
        return Fold(number, self.histories, self.halves, np.flatnonzero(train), np.flatnonzero(validation))

    def tested_by(self, number: int) -> np.ndarray:
        return np.flatnonzero(np.isin(self.groups, [number, EXTERNAL]))


@dataclass(frozen=True)
class Setup:
    """What the user asked for, as far as it decides the people, the folds and the visits."""

    train: list[str]
    test: list[str]
    folds: int
    seed: int = 0
    markers: Sequence[str] = ()
    importance: bool = False
    landmark: float | None = None
    # With none, those of the paper.
    targets: Sequence[str] = ()
    harmonise: bool = False

    @classmethod
    def of_run(cls, settings: dict) -> "Setup":
        return cls(**{own.name: settings[own.name] for own in fields(cls) if own.name in settings})


@dataclass
class Split:
    """Everyone's visits and pairs for training, and the inputs and targets of their test, with its pairs."""

    visits: pd.DataFrame
    pairs: pd.DataFrame
    inputs: pd.DataFrame
    targets: pd.DataFrame
    held_out: pd.DataFrame
    task: Task
    factors: pd.DataFrame


class Design:
    def __init__(self, visits: pd.DataFrame, split: Split, setup: Setup, selections: list[Selection]) -> None:
        """`visits` describe the people, with all that is known of them. Models get only what is in `split`."""
        self.visits, self.setup, self.notes = visits, setup, list[str]()
        self.selections, self.task, self.crosswalks = selections, split.task, list[str]()
        self.people = visits.drop_duplicates("person").set_index("person")[["selection", *PERSON]]
        groups = assign_folds(self.people["selection"], setup.train, setup.folds, setup.seed)
        inputs, targets = split.inputs, measured(split.targets)
        month, dx = inputs.groupby("person")[["month", "dx"]].last().to_numpy()[targets["person"]].T
        targets = targets.assign(horizon=targets["month"] - month, origin_dx=dx, group=groups[targets["person"]])
        halves, inside = Panel(for_models(inputs), split.held_out, task=self.task), np.flatnonzero(groups != EXTERNAL)
        self.test_sets: list[TestSet] = []
        for cohort in setup.train + setup.test:
            own_inputs, own = (part[part["selection"] == cohort].reset_index(drop=True) for part in (inputs, targets))
            overall = TestSet(cohort, "overall", "all", halves.of(own["person"].unique()).blind(), own)
            self.test_sets += [
                overall,
                *_fewer_inputs(overall, own_inputs),
                *self._ad_only(overall, own_inputs),
            ]
            if setup.importance and cohort in setup.train:
                for name, *shuffled in shuffled_histories(own_inputs, own, self.task.extra_inputs, setup.seed):
                    self.test_sets.append(
                        TestSet(cohort, "importance", name, panel_for(shuffled[0], shuffled[1], self.task), own)
                    )
        sizes = np.bincount(groups[inside])
        # A fold leaves out two neighbouring groups. If one trains on too few people to pool, no fold is held to it.
        fewest = FEWEST if (len(inside) - sizes - np.roll(sizes, 1)).min() >= FEWEST else 1
        histories = Panel(for_models(split.visits), split.pairs, fewest, self.task)
        histories = histories.of(inside) if setup.test else histories
        panels = [test_set.panel for test_set in self.test_sets]
        self.cv = CrossValidation(setup.folds, groups, histories, halves.of(inside), panels, split.factors)

    @property
    def trained_targets(self) -> list[str]:
        """The names of the targets that the training people have."""
        visits = measured(self.cv.histories.visits)
        return [target.name for target in self.task.targets if visits[target.column].notna().any()]

    def splits(self) -> pd.DataFrame:
        frames = []
        for number in range(self.cv.folds):
            fold = self.cv.fold(number)
            roles = {
                "train": fold.train_people,
                "validation": fold.validation_people,
                "test": np.flatnonzero(self.cv.groups == number),
            }
            frames += [self.people.iloc[people].assign(fold=number, role=role) for role, people in roles.items()]
        return pd.concat(frames).drop(columns="selection")

    def _ad_only(self, overall: TestSet, inputs: pd.DataFrame) -> list[TestSet]:
        """The same visits, with dementia of another cause read as no diagnosis, in inputs and targets."""

        def blanked(visits: pd.DataFrame) -> pd.DataFrame:
            return visits.assign(dx=visits["dx"].mask((visits["dx"] == 2) & visits["aetiology"].isin(["other"])))

        if not self.task.has_diagnosis:
            return []
        if inputs["aetiology"].isna().all() and overall.targets["aetiology"].isna().all():
            self.notes.append(f"{overall.cohort} records no cause of dementia, so it has no ad_only analysis.")
            return []
        return [
            TestSet(
                overall.cohort,
                "ad_only",
                "all",
                panel_for(blanked(inputs), overall.targets, self.task),
                blanked(overall.targets),
            )
        ]


def read_design(db: store.Database, setup: Setup, task: Task | None = None) -> Design:
    """A finished run gives its own `task`."""
    with store.read_current(db) as con:
        selections = read_selections(con, setup.train + setup.test)
        train, test = selections[: len(setup.train)], selections[len(setup.train) :]
        task = task or task_for(con, cohorts_of(train), setup.targets, setup.markers)
        require_separate(con, train, test)
        visits = read_visits(con, setup.train + setup.test, at_least=2, task=task)
        _require_enough(visits, setup, "two or more usable visits", "Only forecast can use single visits.")
        if setup.landmark is not None:
            visits, inputs, targets = landmark_split(con, visits, setup.landmark, task)
            _require_enough(
                visits,
                setup,
                f"usable visits both by month {setup.landmark:g} and after it",
                "Choose another --landmark.",
            )
        late = late_covariates(con, cohorts_of(selections))
        known = without_late(visits, late)
        pairs = read_pairs(con, known, task)
        converted = count_equivalents(con, cohorts_of(selections), [*L2C_MEASURES, *task.extra_inputs])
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
    design.notes += [*map(str, converted), *notes]
    design.crosswalks = list(dict.fromkeys(own.crosswalk for own in converted))
    if lacking := [name for name in setup.targets if name not in design.trained_targets]:
        raise UserError(f"Nobody whom this run would train on has a value of {some(lacking)}. Choose other --targets.")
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


def _fewer_inputs(overall: TestSet, inputs: pd.DataFrame) -> list[TestSet]:
    """The last 1 to 4 input visits alone, for the people who have the most (up to 4)."""
    counts = inputs.groupby("person")["month"].transform("size")
    most = min(MOST_INPUT_VISITS, counts.max())
    inputs = inputs[counts >= most]
    targets = overall.targets[overall.targets["person"].isin(inputs["person"])].reset_index(drop=True)
    test_sets = []
    for count in range(1, most + 1):
        kept = inputs.groupby("person").tail(count)
        # The clock restarts at the first visit kept, as it would for someone who had only these.
        start = kept.groupby("person")["month"].first()
        history, later = (part.assign(month=part["month"] - part["person"].map(start)) for part in (kept, targets))
        test_sets.append(
            TestSet(overall.cohort, "input_visits", str(count), panel_for(history, later, overall.panel.task), targets)
        )
    return test_sets
