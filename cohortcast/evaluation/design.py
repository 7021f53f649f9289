"""A benchmark's design: who is in which fold, and which visits predict which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortcast.dataset.cuts import landmark_split, late_covariates, without_late
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.features import answers, for_models, panel_for, read_pairs, read_visits
from cohortcast.dataset.selections import PERSON, Selection, cohorts_of, read_selections
from cohortcast.dataset.targets import task_for
from cohortcast.errors import UserError, some
from cohortcast.evaluation.importance import shuffled_histories
from cohortcast.models.panel import Panel
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.task import Task
from cohortcast.models.training.search import Fold
from cohortcast.schema import store

MOST_INPUT_VISITS = 4
EXTERNAL = -1


@dataclass
class Question:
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
class Work:
    """All that a worker needs. It holds numbers only."""

    folds: int
    # Each person's test fold, or EXTERNAL.
    groups: np.ndarray
    histories: Panel
    halves: Panel
    panels: list[Panel]

    def fold(self, number: int) -> Fold:
        validation = self.groups == (number + 1) % self.folds
        train = ~validation & ~np.isin(self.groups, [number, EXTERNAL])
        return Fold(number, self.histories, self.halves, np.flatnonzero(train), np.flatnonzero(validation))

    def tested_by(self, number: int) -> np.ndarray:
        return np.flatnonzero(np.isin(self.groups, [number, EXTERNAL]))


@dataclass(frozen=True)
class Layout:
    train: list[str]
    test: list[str]
    folds: int
    seed: int = 0
    markers: Sequence[str] = ()
    importance: bool = False
    landmark: float | None = None
    # With none, those of the paper.
    targets: Sequence[str] = ()


@dataclass
class Split:
    """Everyone's visits and pairs for training, and the inputs and targets of their test, with its pairs."""

    visits: pd.DataFrame
    pairs: pd.DataFrame
    inputs: pd.DataFrame
    targets: pd.DataFrame
    held_out: pd.DataFrame
    task: Task


class Design:
    def __init__(self, visits: pd.DataFrame, split: Split, layout: Layout, selections: list[Selection]) -> None:
        """`visits` describe the people, with all that is known of them. Models get only what is in `split`."""
        self.visits, self.layout, self.notes = visits, layout, list[str]()
        self.selections, self.task = selections, split.task
        self.people = visits.drop_duplicates("person").set_index("person")[["selection", *PERSON]]
        groups = _assign_folds(self.people["selection"], layout)
        inputs, targets = split.inputs, split.targets
        last_input = inputs.groupby("person")["month"].last().to_numpy()
        targets = targets.assign(
            horizon=targets["month"] - last_input[targets["person"]], group=groups[targets["person"]]
        )
        halves, inside = Panel(for_models(inputs), split.held_out, task=self.task), np.flatnonzero(groups != EXTERNAL)
        self.questions: list[Question] = []
        for cohort in layout.train + layout.test:
            own_inputs, own = (part[part["selection"] == cohort].reset_index(drop=True) for part in (inputs, targets))
            overall = Question(cohort, "overall", "all", halves.of(own["person"].unique()).blind(), own)
            self.questions += [
                overall,
                *_fewer_inputs(overall, own_inputs),
                *self._ad_only(overall, own_inputs),
            ]
            if layout.importance and cohort in layout.train:
                for name, *shuffled in shuffled_histories(own_inputs, own, self.task.extra_inputs, layout.seed):
                    self.questions.append(
                        Question(cohort, "importance", name, panel_for(shuffled[0], shuffled[1], self.task), own)
                    )
        sizes = np.bincount(groups[inside])
        # A fold leaves out two neighbouring groups. If one trains on too few people to pool, no fold is held to it.
        fewest = FEWEST if (len(inside) - sizes - np.roll(sizes, 1)).min() >= FEWEST else 1
        histories = Panel(for_models(split.visits), split.pairs, fewest, self.task)
        histories = histories.of(inside) if layout.test else histories
        self.work = Work(
            layout.folds, groups, histories, halves.of(inside), [question.panel for question in self.questions]
        )

    @property
    def trained_targets(self) -> list[str]:
        """The names of the targets that the training people have."""
        visits = self.work.histories.visits
        return [target.name for target in self.task.targets if visits[target.column].notna().any()]

    def splits(self) -> pd.DataFrame:
        frames = []
        for number in range(self.work.folds):
            fold = self.work.fold(number)
            roles = {
                "train": fold.train_people,
                "validation": fold.validation_people,
                "test": np.flatnonzero(self.work.groups == number),
            }
            frames += [self.people.iloc[people].assign(fold=number, role=role) for role, people in roles.items()]
        return pd.concat(frames).drop(columns="selection")

    def _ad_only(self, overall: Question, inputs: pd.DataFrame) -> list[Question]:
        """The same visits, with dementia of another cause read as no diagnosis, in inputs and targets."""

        def blanked(visits: pd.DataFrame) -> pd.DataFrame:
            return visits.assign(dx=visits["dx"].mask((visits["dx"] == 2) & visits["aetiology"].isin(["other"])))

        if not self.task.has_diagnosis:
            return []
        if inputs["aetiology"].isna().all() and overall.targets["aetiology"].isna().all():
            self.notes.append(f"{overall.cohort} records no cause of dementia, so it has no ad_only analysis.")
            return []
        return [
            Question(
                overall.cohort,
                "ad_only",
                "all",
                panel_for(blanked(inputs), overall.targets, self.task),
                blanked(overall.targets),
            )
        ]


def read_design(db: store.Database, layout: Layout) -> Design:
    with store.read_current(db) as con:
        selections = read_selections(con, layout.train + layout.test)
        train, test = selections[: len(layout.train)], selections[len(layout.train) :]
        task = task_for(con, cohorts_of(train), layout.targets, layout.markers)
        require_separate(con, train, test)
        visits = read_visits(con, layout.train + layout.test, at_least=2, task=task)
        _require_enough(visits, layout, "two or more usable visits", "Only forecast can use single visits.")
        if layout.landmark is not None:
            visits, inputs, targets = landmark_split(con, visits, layout.landmark, task)
            _require_enough(
                visits,
                layout,
                f"usable visits both by month {layout.landmark:g} and after it",
                "Choose another --landmark.",
            )
        pairs, late = read_pairs(con, visits, task), late_covariates(con, cohorts_of(selections))
    people = visits.drop_duplicates("person")[PERSON]
    pairs = without_late(pairs, late, people.iloc[pairs["person"]].assign(month=pairs["history_month"].to_numpy()))
    known = without_late(visits, late)
    if layout.landmark is None:
        inputs, targets = half_split(known)
        last_input = inputs.groupby("person")["month"].last().to_numpy()
        held_out = pairs[pairs["history_month"] == last_input[pairs["person"]]].reset_index(drop=True)
    else:
        held_out = panel_for(inputs, targets, task).pairs.assign(**answers(targets, task))
    design = Design(visits, Split(known, pairs, inputs, targets, held_out, task), layout, selections)
    if lacking := [name for name in layout.targets if name not in design.trained_targets]:
        raise UserError(f"Nobody whom this run would train on has a value of {some(lacking)}. Choose other --targets.")
    return design


def _require_enough(visits: pd.DataFrame, layout: Layout, having: str, remedy: str) -> None:
    sizes = visits.groupby("selection")["person"].nunique()
    for name in layout.train + layout.test:
        if (people := sizes.get(name, 0)) < (needed := layout.folds if name in layout.train else 1):
            raise UserError(
                f"'{name}' has {people} people with {having}, and this benchmark needs at least {needed}. "
                f"{'Use fewer --folds.' if people >= 3 else remedy}"
            )


def _assign_folds(cohorts: pd.Series, layout: Layout) -> np.ndarray:
    """Shuffle each training cohort's people and cut them into consecutive groups."""
    groups = np.full(len(cohorts), EXTERNAL)
    for cohort in layout.train:
        shuffled = np.random.default_rng(layout.seed).permutation(np.flatnonzero(cohorts == cohort))
        for number, part in enumerate(np.array_split(shuffled, layout.folds)):
            groups[part] = number
    return groups


def half_split(visits: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each person's first floor(n / 2) visits, and the rest."""
    people = visits.groupby("person")["month"]
    first_half = people.cumcount() < people.transform("size") // 2
    return visits[first_half], visits[~first_half]


def _fewer_inputs(overall: Question, inputs: pd.DataFrame) -> list[Question]:
    """The last 1 to 4 input visits alone, for the people who have the most (up to 4)."""
    counts = inputs.groupby("person")["month"].transform("size")
    most = min(MOST_INPUT_VISITS, counts.max())
    inputs = inputs[counts >= most]
    targets = overall.targets[overall.targets["person"].isin(inputs["person"])].reset_index(drop=True)
    questions = []
    for count in range(1, most + 1):
        kept = inputs.groupby("person").tail(count)
        # The clock restarts at the first visit kept, as it would for someone who had only these.
        start = kept.groupby("person")["month"].first()
        history, later = (part.assign(month=part["month"] - part["person"].map(start)) for part in (kept, targets))
        questions.append(
            Question(overall.cohort, "input_visits", str(count), panel_for(history, later, overall.panel.task), targets)
        )
    return questions
