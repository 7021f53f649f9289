"""Alembic migrations. Each released format has one file in `versions`, which never changes again."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from cohortcast.schema.views import create_views


def upgrade(connection: sa.Connection) -> None:
    """Bring a database to the current format."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
    # A renamed column breaks its views silently, so they are always made afresh.
    create_views(connection)
