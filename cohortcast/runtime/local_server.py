"""A Prefect server of our own, on the loopback address, for as long as this process lives."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cohortcast.console.progress import log
from cohortcast.errors import UserError
from cohortcast.runtime import tether

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120


@contextmanager
def local_server() -> Iterator[None]:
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
    command = [sys.executable, "-P", "-m", "prefect", "server", "start", "--host", _LOOPBACK, "--port", str(port)]
    with tether.start(command, os.environ | client | own) as server:
        _wait_for(server, port)
        with settings.temporary_settings({getattr(settings, name): value for name, value in client.items()}):
            yield


def _wait_for(server: subprocess.Popen, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_LOOPBACK, port), 1):
            return
        time.sleep(0.3)
    raise UserError("The local Prefect server did not start. Try 'prefect server start' to see why.")
