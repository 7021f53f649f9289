"""Running a command that ends, with its children, when this process does, even by SIGKILL.

This file runs as a small process between the two. It reads a pipe, which the system closes when we end.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

_GRACE_SECONDS = 10


def start(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen:
    """Leaving the result's `with` block stops the command too."""
    # In a session of its own, to outlive a signal to our whole group.
    return subprocess.Popen(
        [sys.executable, "-I", __file__, *command],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )


def _hold(command: Sequence[str]) -> None:
    child, over = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True), threading.Event()

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        over.set()

    threading.Thread(target=watch_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while child.poll() is None and not over.wait(0.2):
            pass
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        if sys.platform != "win32":
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


if __name__ == "__main__":
    _hold(sys.argv[1:])
