"""What is forecast, and from what."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cohortcast.schema.catalogue import L2C_MEASURES, MARKER

PROBABILITIES = ["p_cn", "p_mci", "p_dem"]
# The suffix of each interval's columns, and the share that it should cover.
LEVELS = {"": 0.9, "_50": 0.5}
ENDS = [f"_{side}{level}" for level in LEVELS for side in ("lower", "upper")]


@dataclass(frozen=True)
class Target:
    """One thing to forecast: the diagnosis, which is ordinal, or a numeric measure."""

    name: str
    kind: Literal["continuous", "ordinal"] = "continuous"
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""
    # True for a volume, which is positive and changes in proportion to its size.
    proportional: bool = False
    # What its metrics' names start with, where that is not its name.
    stem: str = ""

    @property
    def column(self) -> str:
        """Its column of a panel's `visits`, after which its features in `pairs` are named."""
        if self.kind == "ordinal":
            return "dx"
        return self.name if self.name in L2C_MEASURES else MARKER + self.name

    @property
    def answer(self) -> str:
        """The column of `pairs` that holds its true value."""
        return "target_dx" if self.kind == "ordinal" else f"target_{self.name}"

    @property
    def outputs(self) -> list[str]:
        """Its columns of a forecast, apart from intervals."""
        return PROBABILITIES if self.kind == "ordinal" else [self.name]

    @property
    def metric(self) -> str:
        """The score by which models are ranked."""
        return "mauc" if self.kind == "ordinal" else self.metric_of("mae")

    def metric_of(self, statistic: str) -> str:
        return f"{self.stem or self.name}_{statistic}"

    def clip(self, values: ArrayLike) -> np.ndarray:
        low, high = -np.inf if self.minimum is None else self.minimum, np.inf if self.maximum is None else self.maximum
        return np.clip(np.asarray(values, float), low, high)

    def to_linear(self, values: ArrayLike) -> np.ndarray:
        """The values on the scale on which they change steadily: for a volume, their logarithms."""
        return np.log(values) if self.proportional else np.asarray(values, float)

    def moved(self, values: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The values after a change on that scale."""
        return values * np.exp(change.clip(-5, 5)) if self.proportional else values + change


DIAGNOSIS = Target("diagnosis", "ordinal")
# The name under which a user asks for the time to dementia.
TIME_TO_DEMENTIA = "dementia"


@dataclass(frozen=True)
class Meaning:
    """What a measure's numbers stood for in training: their unit, a category's words as JSON, or its SQL."""

    name: str
    unit: str = ""
    levels: str = ""
    definition: str = ""


@dataclass(frozen=True)
class Task:
    """The targets, and the `markers` that models read besides the L2C measures and each target's own history."""

    targets: tuple[Target, ...]
    markers: tuple[str, ...] = ()
    # False for release 0.1.0's models, to which a timepoint with nothing but a marker was no visit.
    markers_make_visits: bool = True
    meanings: tuple[Meaning, ...] = ()
    # Whether the time to dementia is forecast too. It has people and origins of its own, so it is not among `targets`.
    dementia: bool = False

    @property
    def continuous(self) -> list[Target]:
        return [target for target in self.targets if target.kind == "continuous"]

    @property
    def has_diagnosis(self) -> bool:
        return DIAGNOSIS in self.targets

    @property
    def extra_inputs(self) -> list[str]:
        """The inputs beyond the L2C measures. A panel's columns have these names after `marker_`."""
        names = [*self.markers, *(target.name for target in self.continuous)]
        return [name for name in dict.fromkeys(names) if name not in L2C_MEASURES]

    @property
    def outputs(self) -> list[str]:
        """The columns that every forecast has."""
        return [*PROBABILITIES, *(target.name for target in self.continuous)]

    @property
    def metrics(self) -> list[str]:
        return [target.metric for target in self.targets]

    def frame(self, probabilities: ArrayLike | None, values: Mapping[str, ArrayLike]) -> pd.DataFrame:
        return pd.DataFrame(self.columns(probabilities, values))

    def columns(self, probabilities: ArrayLike | None, values: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """A forecast of these targets alone: probabilities that sum to 1, values in range, NaN for what is not given.

        `values` has each continuous target under its name, and perhaps its intervals, such as NAME_lower.
        """
        rows = len(np.asarray(next(iter(values.values()), ()) if probabilities is None else probabilities))
        found = {name: np.full(rows, np.nan) for name in self.outputs}
        if probabilities is not None and self.has_diagnosis:
            shares = np.asarray(probabilities, float)
            with np.errstate(invalid="ignore"):
                found |= dict(zip(PROBABILITIES, (shares / shares.sum(axis=1, keepdims=True)).T, strict=True))
        for target in self.continuous:
            given = (target.name + end for end in ("", *ENDS) if target.name + end in values)
            found |= {name: target.clip(values[name]) for name in given}
        return found

    def to_dict(self) -> dict:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, saved: dict) -> "Task":
        targets = tuple(Target(**target) for target in saved["targets"])
        meanings = tuple(Meaning(**meaning) for meaning in saved.get("meanings", ()))
        return cls(
            targets, tuple(saved["markers"]), saved["markers_make_visits"], meanings, saved.get("dementia", False)
        )
