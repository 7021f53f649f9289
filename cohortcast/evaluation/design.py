"""A benchmark's design: who is in which fold, and which visits predict which."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from cohortcast.dataset.features import for_models, measured, panel_for
from cohortcast.dataset.selections import PERSON, Selection
from cohortcast.evaluation import run_record
from cohortcast.evaluation.importance import shuffled_histories
from cohortcast.evaluation.risk_design import RiskDesign, RiskFolds
from cohortcast.evaluation.splits import EXTERNAL, assign_folds, fewest_to_pool, roles_in
from cohortcast.models.panel import Panel
from cohortcast.models.task import TIME_TO_DEMENTIA, Task
from cohortcast.models.training.search import Fold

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
    risks: RiskFolds | None = None

    def fold(self, number: int) -> Fold:
        roles = roles_in(self.groups, number, self.folds)
        return Fold(number, self.histories, self.halves, roles["train"], roles["validation"])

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
        self.risks: RiskDesign | None = None
        for cohort in setup.train + setup.test if self.task.targets else ():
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
        histories = Panel(for_models(split.visits), split.pairs, fewest_to_pool(groups, setup.folds), self.task)
        histories = histories.of(inside) if setup.test else histories
        panels = [test_set.panel for test_set in self.test_sets]
        self.cv = CrossValidation(setup.folds, groups, histories, halves.of(inside), panels, split.factors)

    @property
    def trained_targets(self) -> list[str]:
        """The names of the targets that the training people have."""
        visits = measured(self.cv.histories.visits)
        names = [target.name for target in self.task.targets if visits[target.column].notna().any()]
        return names + [TIME_TO_DEMENTIA] * self.task.dementia

    @property
    def fingerprint(self) -> str:
        return run_record.fingerprint(
            self.visits, *([self.risks.at_risk, self.risks.cv.tested.pairs] if self.risks else [])
        )

    def splits(self) -> pd.DataFrame:
        tracks = [(self.people, self.cv.groups)] + (
            [(self.risks.people, self.risks.trained_on())] if self.risks else []
        )
        frames = [
            people.iloc[own][PERSON].assign(fold=number, role=role)
            for people, groups in tracks
            for number in range(self.cv.folds)
            for role, own in roles_in(groups, number, self.cv.folds).items()
        ]
        return pd.concat(frames).drop_duplicates()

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
