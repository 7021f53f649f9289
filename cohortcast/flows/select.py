"""Naming a group of people."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.dataset.selections import PERSON, define_selection, read_selections
from cohortcast.runtime.arguments import as_list, checked
from cohortcast.schema import store


@dataclass
class Selected:
    """`steps` has the `people` left after each `condition`, and `members` each one's cohort and id."""

    name: str
    steps: pd.DataFrame
    members: pd.DataFrame
    simulated: bool

    def __str__(self) -> str:
        title = f"The selection '{self.name}' has {len(self.members):,} people"
        return f"{title}{': ' + SIMULATED if self.simulated else ''}.\n{frame_as_text(self.steps)}"


@checked
def select(
    name: str, from_: str | Sequence[str], where: str | Sequence[str] = (), *, db: store.Database = None
) -> Selected:
    """Name the people who meet some conditions at baseline. The name then works wherever a cohort's does.

    Parameters
    ----------
    name
        The selection, which stays current as data arrives. Selecting it again replaces it.
    from_
        Cohorts or other selections, as a list or separated by commas.
    where
        One SQL condition or a list, over the names in `measures`, and `cohort`, `visit_date` and `amyloid`.
        Baseline is the first timepoint with a diagnosis, or else the first of all.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.select("prodromal", ["adni", "aibl"], where=["diagnosis = 'MCI'", "amyloid"])
    """
    store.require_database(db)
    with store.write(db) as con:
        define_selection(con, name, as_list(from_), [where] if isinstance(where, str) else list(where))
        (found,) = read_selections(con, [name])
    return Selected(name, found.steps.drop(columns="selection"), found.members[PERSON], found.simulated)
