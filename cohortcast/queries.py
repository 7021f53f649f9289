"""Read-only SQL for users."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import duckdb

from cohortcast.errors import UserError
from cohortcast.schema import store

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def executed(sql: str, db: store.Database, parameters: Sequence[object] = ()) -> Iterator[store.Connection]:
    """A connection with the query's result ready to fetch. It can change no file."""
    if not sql.strip("; \t\r\n"):
        raise UserError('The query is empty. Try: cohortcast sql "SHOW TABLES"')
    with store.read(db) as con:
        con.execute("SET enable_external_access = false; SET lock_configuration = true")
        try:
            yield con.execute(sql, parameters) if parameters else con.execute(sql)
        except duckdb.Error as error:
            raise UserError(str(error)) from None


def query(sql: str, db: store.Database = None, *, parameters: Sequence[object] = ()) -> pd.DataFrame:
    """Run read-only SQL. `parameters` fill the query's `?` marks."""
    with executed(sql, db, parameters) as result:
        return result.df()
