"""A forecast as the tables hold it: the paper's targets in columns of their own, and a row for each other target."""

from collections.abc import Iterable

from cohortcast.models.task import ENDS, Target, Task
from cohortcast.schema.run_tables import PREDICTED


def in_rows(task: Task) -> list[Target]:
    return [target for target in task.continuous if target.name not in PREDICTED]


def value_columns(target: Target, given: Iterable[str]) -> dict[str, str]:
    """Those of a forecast's columns that are this target's, under their names in its rows."""
    names = {"value": target.name} | {end.removeprefix("_"): target.name + end for end in ENDS}
    return {name: column for name, column in names.items() if column in given}
