"""The pandera checks of incoming rows, built from what each measure declares."""

from collections.abc import Mapping
from functools import cache

import pandas as pd
import pandera.pandas as pa
from pandera.errors import SchemaErrors

from cohortcast.schema.catalogue import Measure


@cache
def _column(limits: tuple[float, float] | None, levels: tuple[object, ...], kind: str) -> pa.Column:
    check = pa.Check.in_range(*limits) if limits else pa.Check.isin(levels)
    return pa.Column(None if kind == "text" else float, check, nullable=True, coerce=kind != "text")


def invalid_cells(frame: pd.DataFrame, measures: Mapping[str, Measure]) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The frame without the cells that break their measure's rules, and those cells by column."""
    ruled = {name: m for name in frame if (m := measures.get(name)) and (m.limits or m.levels)}
    schema = pa.DataFrameSchema({name: _column(m.limits, m.levels, m.kind) for name, m in ruled.items()})
    invalid: dict[str, pd.Series] = {}
    # A cell of the wrong type hides its column's other faults, which a second pass then finds.
    while True:
        try:
            return schema.validate(frame, lazy=True), invalid
        except SchemaErrors as errors:
            failures = errors.failure_cases.dropna(subset="index")
            if failures.empty:
                raise
            for name, cases in failures.groupby("column"):
                bad = frame.index.isin(cases["index"])
                invalid[name] = pd.concat([*([invalid[name]] if name in invalid else []), frame[name][bad]])
                frame = frame.assign(**{name: frame[name].mask(bad)})
