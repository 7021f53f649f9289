"""The pandera checks of incoming rows, built from the catalogue."""

from functools import cache

import pandas as pd
import pandera.pandas as pa
from pandera.errors import SchemaErrors

from cohortcast.schema.catalogue import CATALOGUE


@cache
def _schema(names: tuple[str, ...]) -> pa.DataFrameSchema:
    columns = {}
    for measure in (CATALOGUE[name] for name in names):
        if measure.limits or measure.levels:
            check = pa.Check.in_range(*measure.limits) if measure.limits else pa.Check.isin(measure.levels)
            numeric = measure.kind != "text"
            columns[measure.name] = pa.Column(float if numeric else None, check, nullable=True, coerce=numeric)
    return pa.DataFrameSchema(columns)


def invalid_cells(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The frame without the cells that break the catalogue's rules, and those cells by column."""
    invalid: dict[str, pd.Series] = {}
    # A cell of the wrong type hides its column's other faults, which a second pass then finds.
    while True:
        try:
            return _schema(tuple(name for name in frame if name in CATALOGUE)).validate(frame, lazy=True), invalid
        except SchemaErrors as errors:
            failures = errors.failure_cases.dropna(subset="index")
            if failures.empty:
                raise
            for name, cases in failures.groupby("column"):
                bad = frame.index.isin(cases["index"])
                invalid[name] = pd.concat([*([invalid[name]] if name in invalid else []), frame[name][bad]])
                frame = frame.assign(**{name: frame[name].mask(bad)})
