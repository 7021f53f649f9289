"""Read-only SQL for users."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING

import duckdb

from cohortcast.errors import UserError
from cohortcast.schema import obstacles, store

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def executed(sql: str, db: store.Database, parameters: Sequence[object] = ()) -> Iterator[store.Connection]:
    """A connection with the query's result ready to fetch. It can change no file."""
    if not isinstance(sql, str):
        raise UserError(f"The query must be text, not {type(sql).__name__}.")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Collection | None):
        raise UserError("parameters must be a list with one value for each ? in the query, such as ['clinic'].")
    if not sql.strip("; \t\r\n"):
        raise UserError('The query is empty. Try: cohortcast sql "SHOW TABLES"')
    with store.read(db) as con:
        con.execute("SET enable_external_access = false; SET lock_configuration = true")
        try:
            yield _execute(con, sql, parameters)
        except duckdb.Error as error:
            # The store explains what is wrong with the file itself.
            if obstacles.cause_of(error):
                raise
            raise UserError(str(error)) from None
        finally:
            # After Ctrl-C, DuckDB's other threads go on with the query, and closing would wait for them.
            con.interrupt()


def _execute(con: store.Connection, sql: str, parameters: Collection[object] | None) -> store.Connection:
    try:
        sql.encode()
    except UnicodeEncodeError:
        raise UserError("The query holds bytes that are not UTF-8. Set the terminal, or its file, to UTF-8.") from None
    result = con.execute(sql, parameters if isinstance(parameters, dict | None) else list(parameters))
    if result is None:
        raise UserError('The query holds only comments. Try: cohortcast sql "SHOW TABLES"')
    return result


def column_names(result: store.Connection) -> list[str]:
    return [column[0] for column in result.description or ()]


def streamed_rows(result: store.Connection) -> Iterator[tuple]:
    return chain.from_iterable(iter(lambda: result.fetchmany(10_000), []))


def query(sql: str, db: store.Database = None, *, parameters: Sequence[object] = ()) -> pd.DataFrame:
    """Run read-only SQL. `parameters` fill the query's `?` marks."""
    with executed(sql, db, parameters) as result:
        return result.df()
