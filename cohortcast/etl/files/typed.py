"""Tables whose columns have names and types of their own, and their values as the cells of a CSV file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import File
from cohortcast.etl.files.workbooks import as_text

SAMPLE_ROWS = 30
SECONDS_PER_DAY = 86_400


@dataclass
class Variable:
    """What a file, or its data dictionary, says of a column."""

    title: str = ""
    # What each code stands for, and whether no other code is valid.
    labels: dict[str, str] = field(default_factory=dict)
    is_closed: bool = False
    # Its cells are known to be the labels, not the codes.
    is_spelt_out: bool = False
    # Its cells were numbers, so a point in them is a decimal point.
    is_number: bool = False
    # The unit of a length of time. Dividing one by 30 to get months does not change it, so it proves nothing.
    duration: str = ""
    # Its cells are lists or the like, which have no text.
    is_nested: bool = False
    identifies: bool = False
    minimum: float | None = None
    maximum: float | None = None


@dataclass
class Typed:
    """`read` gives the cells at some positions: at least as many rows as are asked for, or with 0 all."""

    names: list[str]
    variables: list[Variable]
    read: Callable[[list[int], int], list[pa.Array]]

    @cached_property
    def sample(self) -> list[list[str]]:
        return [cells[:SAMPLE_ROWS].to_pylist() for cells in self.read(list(range(len(self.names))), SAMPLE_ROWS)]


def frame_table(frame: pd.DataFrame) -> Typed:
    def read(positions: list[int], rows: int) -> list[pa.Array]:
        return [as_cells(frame.iloc[: rows or None, p]) for p in positions]

    # A pivot's columns have several levels.
    names = ["_".join(map(as_text, name if isinstance(name, tuple) else [name])).strip("_") for name in frame]
    variables = [
        Variable(is_number=kind.kind in "biufm", duration="days" * (kind.kind == "m")) for kind in frame.dtypes
    ]
    return Typed(names, variables, read)


def parquet_table(file: File) -> Typed:
    from pyarrow import parquet

    def read(positions: list[int], rows: int) -> list[pa.Array]:
        with file.open() as stream:
            try:
                columns = parquet.read_table(stream, columns=[schema.names[p] for p in positions]).columns
                return [column.cast(pa.string()).fill_null("").combine_chunks() for column in columns]
            except pa.ArrowException as error:
                raise UserError(f"{file.name} is not a readable Parquet table: {error}") from None

    with file.open() as stream:
        try:
            schema = parquet.read_schema(stream)
        except pa.ArrowException as error:
            raise UserError(f"{file.name} is not a readable Parquet file: {error}") from None
    kinds = pa.types
    variables = [
        Variable(is_number=kinds.is_floating(kind), is_nested=kinds.is_nested(kind) or kinds.is_binary(kind))
        for kind in schema.types
    ]
    table = Typed(schema.names, variables, read)
    # A column that no rule reads may be nested.
    table.sample = [[] for _ in schema.names]
    return table


def as_cells(values: pd.Series | np.ndarray) -> pa.Array:
    """Each value's text, which is empty if it is missing. Each distinct value is written once."""
    if values.dtype.kind == "m":
        values = pd.Series(values).dt.total_seconds().astype(float) / SECONDS_PER_DAY
    try:
        rows, distinct = pd.factorize(values)
    except TypeError:
        # Cells that hold lists.
        rows, distinct = pd.factorize(pd.Series(values).map(str, na_action="ignore"))
    if isinstance(distinct, pd.DatetimeIndex):
        texts = pa.array(distinct.tz_localize(None).to_numpy("datetime64[D]").astype(str))
    elif (plain := np.asarray(distinct)).dtype.kind == "f":
        whole = (np.floor(plain) == plain) & (np.abs(plain) < 2.0**63)
        # Arrow would write a long id with an exponent.
        integers = pa.array(np.where(whole, plain, 0).astype(np.int64))
        texts = pc.if_else(whole, integers.cast(pa.string()), pa.array(plain).cast(pa.string()))
    else:
        texts = pa.array([_as_text(value) for value in distinct], pa.string())
    return texts.take(pa.array(rows, mask=rows < 0)).fill_null("")


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else as_text(value)


def as_dates(days: np.ndarray, origin: str) -> pa.Array:
    """Days since an origin, as dates. An absurd count gives an absurd year, which is a bad cell."""
    with np.errstate(invalid="ignore"):
        counts = np.floor(np.clip(days, -1e6, 1e6)).astype("timedelta64[D]")
    return as_cells(pd.Series(np.datetime64(origin, "s") + counts))
