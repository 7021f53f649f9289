"""Serving `refresh` on a schedule, through Prefect."""

import signal
import socket
import sys
from contextlib import ExitStack, suppress
from datetime import datetime
from zoneinfo import available_timezones

from tzlocal import get_localzone_name

from cohortcast.console.progress import log
from cohortcast.errors import UserError, require_known
from cohortcast.etl.loading.withdrawals import digest
from cohortcast.runtime.arguments import checked
from cohortcast.runtime.engine import api_url, import_prefect, reaching_prefect
from cohortcast.runtime.local_server import local_server
from cohortcast.schema import store


@checked
def schedule(cron: str, *, timezone: str | None = None, db: store.Database = None) -> None:
    """Serve `refresh` at the times of a cron expression, until interrupted. Runs never overlap.

    With no Prefect API configured, a local server is started on the loopback address.

    Examples
    --------
    >>> cohortcast.schedule("30 2 * * *", timezone="Europe/Paris")
    """
    zone = require_known("time zone", timezone, available_timezones()) if timezone else _local_zone()
    with store.read_current(db):
        path = store.locate(db)
    store.require_writable(db)
    configured = api_url()
    first = first_time(cron, zone)
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    from cohortcast.flows.served import scheduled_refresh

    with ExitStack() as serving:
        # Stop in good order when asked to. Only the main thread may set a handler.
        with suppress(ValueError):
            serving.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)))
        if not configured:
            serving.enter_context(local_server())
        serving.enter_context(reaching_prefect())
        with import_prefect().get_client(sync_client=True) as client:
            client.hello()
        log.info(
            f"Refreshing {path} at '{cron}' ({zone}), first at {first:%Y-%m-%d %H:%M}. Stop with Ctrl-C. "
            f"The last result is in {path.name}.refresh.log."
        )
        scheduled_refresh.serve(
            f"refresh-{digest(socket.gethostname() + str(path))[:8]}",
            schedule=Cron(cron, timezone=zone),
            parameters={"db": str(path)},
            limit=1,
            global_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            entrypoint_type=EntrypointType.MODULE_PATH,
            print_starting_message=False,
        )


def first_time(cron: str, zone: str) -> datetime:
    """When Prefect's scheduler would next run it. An expression that it rejects, or that never comes, is refused."""
    import_prefect()
    from prefect.server.schemas.schedules import CronSchedule
    from prefect.utilities.asyncutils import run_coro_as_sync

    try:
        times: list[datetime] = run_coro_as_sync(CronSchedule(cron=cron, timezone=zone).get_dates(1))
        return times[0]
    except (ValueError, IndexError) as error:
        if "timezone" in str(error):
            raise UserError(f"Prefect does not know the time zone '{zone}'. Give one such as Europe/Paris.") from None
        raise UserError(
            f"'{cron}' is not a cron expression that Prefect can schedule. Every night at 02:30 is '30 2 * * *', and "
            "02:00 on the month's last Friday is '0 2 * * L5'."
        ) from None


def _local_zone() -> str:
    try:
        return get_localzone_name() or "UTC"
    except (KeyError, ValueError):
        raise UserError("Cannot tell this machine's time zone. Give --timezone, such as Europe/Paris.") from None
