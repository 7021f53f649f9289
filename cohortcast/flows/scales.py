"""Changing the crosswalks and the amyloid cut-offs."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cohortcast.dataset.selections import renew_selections
from cohortcast.errors import UserError
from cohortcast.etl.crosswalk_files import read_crosswalk
from cohortcast.etl.loading.derive import derive_cohort
from cohortcast.runtime.arguments import checked
from cohortcast.schema import scales, store


@dataclass
class Crosswalked:
    """`notes` say who has equivalents now, in the cohorts that have the crosswalk's measure."""

    cohorts: list[str]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join(self.notes) or "No visit has an equivalent by this crosswalk."


@checked
def crosswalk(
    from_measure: str,
    to_measure: str,
    file: str | os.PathLike[str] | None = None,
    *,
    reference: str | None = None,
    off: bool = False,
    delete: bool = False,
    db: store.Database = None,
) -> Crosswalked:
    """Let one measure stand in for another in the histories of visits that lack it, now and whenever visits arrive.

    Parameters
    ----------
    from_measure, to_measure
        What was taken, and what it stands in for.
    file
        A table with a column named after each. Between its rows, values are interpolated.
    reference
        Where it was published.
    off
        Stop using a crosswalk, such as a built-in one.
    delete
        Forget your own crosswalk, or your `off`, so that any built-in one holds again.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.crosswalk("av45", "centiloid", "berkeley.csv", reference="Royse et al. 2021")
    """
    if [file is not None, off, delete].count(True) != 1:
        raise UserError("Give a file with the crosswalk, or --off, or --delete.")
    with store.read_current(db) as con:
        if file is not None:
            scales.require_convertible(con, from_measure, to_measure)
    points = [] if file is None else read_crosswalk(Path(file).expanduser(), from_measure, to_measure)
    with store.write(db) as con:
        if delete:
            scales.forget_crosswalk(con, from_measure, to_measure)
        else:
            scales.set_crosswalk(con, from_measure, to_measure, points, reference)
        for cohort in (cohorts := scales.cohorts_with(con, from_measure)):
            derive_cohort(con, cohort)
        return Crosswalked(cohorts, scales.describe_equivalents(con, cohorts))


@checked
def cutoff(
    measure: str, value: float | None = None, *, delete: bool = False, db: store.Database = None
) -> pd.DataFrame:
    """Change the value at which a measure counts as amyloid-positive, and return the cut-offs in use.

    With `delete`, the published one holds again. Selections follow, and finished runs keep their results.

    Examples
    --------
    >>> cohortcast.cutoff("centiloid", 30)
    """
    if delete == (value is not None):
        raise UserError("Give the cut-off, or --delete.")
    store.require_database(db)
    with store.write(db) as con:
        scales.set_cutoff(con, measure, value)
        renew_selections(con)
        return scales.read_cutoffs(con)
