"""The data frames in an R data file. The parsing is rdata's."""

import bz2
import gzip
import lzma
import warnings
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import File, unreadable
from cohortcast.etl.files.typed import SECONDS_PER_DAY, Typed, Variable, as_cells, as_dates

MAX_R_BYTES = 4 << 30
_PACKINGS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZ": bz2, b"\xfd7": lzma}


class _Object(NamedTuple):
    """A value with R's attributes, which say what it is."""

    value: Any
    attributes: Any

    def is_a(self, name: str) -> bool:
        return name in self.attributes.get("class", ())


class _AnyClass(dict):
    def get(self, name: object, default: object = None) -> type[_Object]:
        return _Object


def r_tables(file: File, encoding: str) -> dict[str, Typed]:
    """Each data frame by its name, be it the file's one object, one of several, or in a named list."""
    import rdata

    with file.open() as stream, warnings.catch_warnings(action="ignore"):
        try:
            _require_size(file, stream)
            parsed = rdata.parser.parse_data(stream.read())
            converter = rdata.conversion.SimpleConverter(
                _AnyClass(), default_encoding=parsed.extra.encoding or encoding
            )
            frames = dict(_frames("", parsed.object, converter.convert))
        except UserError:
            raise
        # The parser checks nothing, so a damaged file can fail in any way.
        except Exception as error:
            raise unreadable(file, type(error).__name__) from None
    return {name: _table(frame, file) for name, frame in frames.items() if frame.value}


def _frames(name: str, parsed: Any, convert: Callable[[Any], Any]) -> Iterator[tuple[str, _Object]]:
    """Only the data frames are converted, since a workspace may hold functions and models that cannot be."""
    while parsed.info.type.name == "LIST":
        yield from _frames(convert(parsed.tag), parsed.value[0], convert)
        parsed = parsed.value[1]
    if parsed.info.type.name == "VEC" and parsed.attributes:
        attributes = convert(parsed.attributes)
        if "data.frame" in attributes.get("class", ()):
            yield name, convert(parsed)
        elif "class" not in attributes:
            for member, each in zip(attributes.get("names", ()), parsed.value, strict=False):
                yield from _frames(f"{name}${member}".lstrip("$"), each, convert)


def _require_size(file: File, stream: IO[bytes]) -> None:
    packing = _PACKINGS.get(stream.read(2))
    stream.seek(0)
    if (packing.open(stream).seek(MAX_R_BYTES + 1) if packing else file.size) > MAX_R_BYTES:
        raise UserError(f"{file.name} unpacks to over {MAX_R_BYTES >> 30} GB. Save its table as CSV or Parquet.")
    stream.seek(0)


def _table(frame: _Object, file: File) -> Typed:
    def read(positions: list[int], rows: int) -> list[pa.Array]:
        for p in positions:
            if not rows and not _is_vector(columns[p]):
                raise UserError(f"In {file.name}, the column '{names[p]}' is a list or a matrix. Make it a vector.")
        return [_cells(columns[p], rows) if _is_vector(columns[p]) else pa.array([], pa.string()) for p in positions]

    names = list(map(str, frame.attributes.get("names", ())))
    if len(names) != len(frame.value):
        raise UserError(f"{file.name} has columns with the same name, or with none. Give each a name of its own.")
    columns = [each if isinstance(each, _Object) else _Object(each, {}) for each in frame.value.values()]
    return Typed(names, list(map(_variable, columns)), read)


def _is_vector(column: _Object) -> bool:
    # scale() makes a matrix of one column.
    return hasattr(column.value, "shape") and column.value.size == len(column.value)


def _variable(column: _Object) -> Variable:
    """The labels are those of the packages haven and Hmisc."""
    variable = Variable("".join(map(str, column.attributes.get("label", ()))))
    variable.is_nested = not _is_vector(column)
    variable.is_number = not variable.is_nested and column.value.dtype.kind == "f"
    if column.is_a("difftime"):
        variable.duration = "".join(column.attributes["units"])
    if hasattr(codes := column.attributes.get("labels"), "dim_0"):
        pairs = zip(as_cells(codes.values).to_pylist(), map(str, codes.dim_0.values), strict=True)
        variable.labels = {code: label for code, label in pairs if code}
    return variable


def _cells(column: _Object, rows: int) -> pa.Array:
    vector, attributes = column.value[: rows or None], column.attributes
    values = np.asarray(vector).ravel()
    if column.is_a("integer64"):
        values = values.view(np.int64)
        return as_cells(pd.Series(values, dtype="Int64").mask(values == np.iinfo(np.int64).min))
    series = pd.Series(values).mask(np.ma.getmaskarray(vector).ravel())
    if column.is_a("factor"):
        return as_cells(series.map(dict(enumerate(attributes["levels"], 1))))
    if column.is_a("Date"):
        return as_dates(series.to_numpy(float), "1970-01-01")
    if column.is_a("POSIXct"):
        return _local_dates(series, "".join(attributes.get("tzone", [])[:1]))
    missing = series.isin(attributes.get("na_values", ()))
    if "na_range" in attributes:
        missing |= series.between(*attributes["na_range"])
    return as_cells(series.mask(missing))


def _local_dates(seconds: pd.Series, zone: str) -> pa.Array:
    """As in R, a time with no zone is in this machine's."""
    from dateutil import tz

    limit = 1e5 * SECONDS_PER_DAY
    times = pd.to_datetime(seconds.clip(-limit, limit), unit="s", utc=True)
    return as_cells(times.dt.tz_convert(tz.gettz(zone or None) or "UTC"))
