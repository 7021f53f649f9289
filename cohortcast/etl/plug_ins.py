"""Taking a plug-in's rows, whose cells may be of any type."""

from datetime import date

import pandas as pd

from cohortcast.errors import UserError
from cohortcast.etl.adapter import Adapter
from cohortcast.etl.files.dates import partial_date, readings
from cohortcast.etl.files.listing import Export
from cohortcast.etl.rows import Issue, Rows
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import CATALOGUE

# What pandas makes of a missing id in a column of text.
_NO_ID = ["", "None", "nan", "<NA>"]


def read_with_plug_in(adapter: Adapter, name: str, export: Export) -> list[Rows]:
    try:
        tables = list(adapter.read(export))
        used = {file for rows in tables for file in rows.frame.get("file", [])}
    except UserError:
        raise
    # A plug-in's own libraries may object to a bad file in any way.
    except Exception as error:
        raise UserError(f"The adapter {name} cannot read {export.path.name}: {error!r}") from error
    export.unread += [Unread(f.name, "the adapter took no row from it") for f in export.files if f.name not in used]
    for rows in tables:
        if {"file", "line", "participant_id"} <= set(rows.frame):
            _tidy(rows)
    return tables


def _tidy(rows: Rows) -> None:
    frame = rows.frame = rows.frame.copy()
    for name in (name for name in frame if name in CATALOGUE):
        if frame[name].dtype == object:
            frame[name] = frame[name].map(lambda cell: cell if pd.api.types.is_scalar(cell) else str(cell))
        if CATALOGUE[name].kind == "date" or CATALOGUE[name].partial_date:
            _read_dates(rows, name)
    ids = frame["participant_id"].map(lambda id_: id_.strip() if isinstance(id_, str) else id_)
    frame["participant_id"] = ids.mask(ids.isin(_NO_ID))


def _read_dates(rows: Rows, name: str) -> None:
    """Only a date that can be read in one way is taken; a time of day and its zone are cut off."""
    cells = rows.frame[name]
    found = {cell: readings(str(cell), name == "birth_date") for cell in cells.dropna().unique()}
    dates = pd.to_datetime(cells.map({cell: day for cell, day in found.items() if isinstance(day, date)}))
    if CATALOGUE[name].partial_date:
        dates = dates.dt.strftime("%Y-%m-%d").astype(object).where(dates.notna(), cells.map(str).map(partial_date))
    for file, line, cell in rows.frame.loc[cells.notna() & dates.isna(), ["file", "line", name]].to_numpy():
        rows.issues.append(
            Issue(file, line, name, str(cell), "not a date such as 2020-01-31", "bad_cell", "blanked", name)
        )
    rows.frame[name] = dates
