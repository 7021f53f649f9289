"""Serving `refresh` on a schedule, through Prefect."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from tzlocal import get_localzone_name

from cohortcast.errors import UserError, require_known
from cohortcast.etl.withdrawals import digest
from cohortcast.flows.engine import api_configured, import_prefect
from cohortcast.progress import log
from cohortcast.schema import store

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120


def schedule(cron: str, *, timezone: str | None = None, db: store.Database = None) -> None:
    """Serve `refresh` at the times of a cron expression, until interrupted. Runs never overlap.

    With no Prefect API configured, a local server is started on the loopback address.
    """
    try:
        next(CronSim(cron, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise UserError(f"'{cron}' is not a cron expression ({error}). Every night at 02:30 is '30 2 * * *'.") from None
    zone = require_known("time zone", timezone, available_timezones()) if timezone else get_localzone_name() or "UTC"
    with store.read_current(db):
        path = store.locate(db)
    # Leave through the handlers below when asked to stop, so that the server stops too.
    with suppress(ValueError):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    configured = api_configured()
    import_prefect()
    with nullcontext() if configured else _local_server():
        from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
        from prefect.schedules import Cron
        from prefect.types.entrypoint import EntrypointType

        from cohortcast.flows.served import scheduled_refresh

        log.info(
            f"Refreshing {path} at '{cron}' ({zone}). Stop with Ctrl-C. The last result is in {path.name}.refresh.log."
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


@contextmanager
def _local_server() -> Iterator[None]:
    from prefect import settings

    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        port = probe.getsockname()[1]
    # Whoever can use the API can make this process run code, so other accounts and web pages need a password.
    address, password = (
        f"http://{_LOOPBACK}:{port}",
        os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or f"cohortcast:{secrets.token_hex(12)}",
    )
    client = {"PREFECT_API_URL": f"{address}/api", "PREFECT_API_AUTH_STRING": password}
    own = {"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address}
    log.info(f"Starting a Prefect server at {address}; its password is {password}")
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", _LOOPBACK, "--port", str(port)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | client | own, stdin=quiet, stdout=quiet) as server:
        try:
            _wait_for(server, port)
            with settings.temporary_settings({getattr(settings, name): value for name, value in client.items()}):
                yield
        finally:
            server.terminate()


def _wait_for(server: subprocess.Popen, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_LOOPBACK, port), 1):
            return
        time.sleep(0.3)
    raise UserError("The local Prefect server did not start. Try 'prefect server start' to see why.")
