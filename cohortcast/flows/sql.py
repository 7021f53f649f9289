"""Writing a query's result to a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cohortcast.console.printing import replacing, write_csv
from cohortcast.errors import UserError
from cohortcast.flows.outputs import output_path
from cohortcast.reporting.table_files import WRITERS, DoesNotFitError
from cohortcast.runtime.arguments import checked
from cohortcast.schema import store
from cohortcast.schema.labels import Label, labels_for
from cohortcast.schema.queries import column_names, executed, streamed_rows

_SUFFIXES = (".csv", *WRITERS)


@dataclass
class Written:
    """The file that `sql` wrote, and the size of its table."""

    path: Path
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"Wrote {self.rows:,} row(s) of {self.columns:,} column(s) to {self.path}."


@checked
def sql(
    query: str, output: str | os.PathLike[str], *, parameters: Sequence[object] = (), db: store.Database = None
) -> Written:
    """Write the result of read-only SQL to a file, with labels from the dictionary. `query` gives a DataFrame instead.

    Parameters
    ----------
    query
        The SQL.
    output
        A file that ends in .csv, .parquet, .xlsx, .dta (Stata) or .sav (SPSS).
    parameters
        The values of the query's `?` marks.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.sql("FROM timepoints WHERE cohort = ?", "visits.dta", parameters=["clinic"])
    """
    if (suffix := Path(output).suffix.lower()) not in _SUFFIXES:
        raise UserError(f"Cannot tell which format {output} should have. End its name in {', '.join(_SUFFIXES)}.")
    path = output_path(db, output, suffix)
    with store.read_current(db) as con:
        labels = labels_for(con, query)
    with executed(query, db, parameters) as result, replacing(path) as draft:
        names = column_names(result)
        if suffix == ".csv":
            with draft.open("w", encoding="utf-8", newline="") as stream:
                return Written(path, write_csv(stream, names, streamed_rows(result)), len(names))
        try:
            rows = WRITERS[suffix](
                draft, result.to_arrow_reader(100_000), [labels.get(name.lower(), Label()) for name in names]
            )
        # The libraries object in these ways to a type, or a date, that the format lacks.
        except (DoesNotFitError, OverflowError, pa.ArrowNotImplementedError, ValueError) as error:
            raise UserError(
                f"The result does not fit in {path.name}: {error}. Change the query, or write a .csv file."
            ) from None
    return Written(path, rows, len(names))
