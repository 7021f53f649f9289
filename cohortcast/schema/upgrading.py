"""Running the migrations on a draft of the database.

After a change to a migration or a view, run: python -m cohortcast.schema.upgrading
"""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from cohortcast.errors import UserError
from cohortcast.schema.connections import OFFLINE, Connection, scratch
from cohortcast.schema.draft import EMPTY, Draft
from cohortcast.schema.rewrite import copy_database
from cohortcast.schema.user_objects import indexes_set_aside, require_free_names
from cohortcast.schema.views import create_views


def upgrade(draft: Draft, found: str | None) -> None:
    """Bring a draft from the format `found` to the current one."""
    with _connected(draft) as (connection, con):
        require_free_names(con, draft.live, found)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parents[1] / "migrations").replace("%", "%%"))
        with indexes_set_aside(con, draft.live, found), connection.begin():
            command.upgrade(config, "head")
            # A renamed column breaks its views silently, so they are always made afresh.
            create_views(connection)
        con.execute("CHECKPOINT")


def write_empty(target: Path) -> None:
    """Write what every new database starts as."""
    with TemporaryDirectory() as folder:
        upgrade(draft := Draft(Path(folder, "empty.duckdb")), None)
        with scratch() as con:
            # A copy has none of the free blocks that the migrations leave.
            copy_database(con, draft.path, draft.live)
        target.write_bytes(gzip.compress(draft.live.read_bytes(), mtime=0))


@contextmanager
def _connected(draft: Draft) -> Iterator[tuple[sa.Connection, Connection]]:
    engine = sa.create_engine(
        "duckdb:///:memory:", poolclass=sa.NullPool, pool_reset_on_return=None, connect_args={"config": {**OFFLINE}}
    )

    # First, so that SQLAlchemy takes the draft for the default database.
    @sa.event.listens_for(engine, "connect", insert=True)
    def open_draft(con: Connection, _: object) -> None:
        con.execute("SET enable_progress_bar = false")
        draft.open_on(con)

    try:
        with engine.connect() as connection:
            assert connection.connection.driver_connection is not None
            yield connection, connection.connection.driver_connection
    except sa.exc.DBAPIError as error:
        if taken := re.search(r"Column with name (.+) already exists", str(error.orig)):
            raise UserError(
                f"{draft.live} has your own column {taken[1]} in one of cohortcast's tables, which now needs that "
                "name. Nothing has changed. Rename yours in a DuckDB client."
            ) from None
        raise error.orig or error from None


if __name__ == "__main__":
    write_empty(EMPTY)
