"""Running a verb's steps in this process, or as a Prefect flow when a Prefect API is configured.

Prefect's API stores flow parameters and exception messages. So flows take only paths, names and
settings, steps pass their data around Prefect, and a failure reaches Prefect without its message.
"""

import logging
import os
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

NO_TELEMETRY = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
# Inside a flow: the errors that were kept from Prefect, for the caller to see.
_withheld: ContextVar[list[Exception] | None] = ContextVar("withheld", default=None)


class StepFailedError(Exception):
    """What Prefect is told in place of an error whose message may quote participants' data."""


def import_prefect() -> Any:
    os.environ.update(NO_TELEMETRY)
    import prefect

    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_our_traceback)
    return prefect


def _without_our_traceback(record: logging.LogRecord) -> bool:
    """A stand-in error's traceback says nothing, and a user's mistake should not show one."""
    if record.exc_info and record.exc_info[0] is StepFailedError:
        record.exc_info = None
    return True


def api_configured() -> bool:
    """Whether Prefect has an API to report to, found without the cost of importing it."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    if "prefect.settings" in sys.modules:
        return bool(sys.modules["prefect.settings"].get_current_settings().api.url)
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    with suppress(OSError, KeyError, tomllib.TOMLDecodeError):
        saved = tomllib.loads((home / "profiles.toml").read_text(encoding="utf-8"))
        return bool(saved["profiles"][os.environ.get("PREFECT_PROFILE") or saved["active"]]["PREFECT_API_URL"])
    return False


def verb(steps: Callable[P, T]) -> Callable[P, T]:
    """Make a function that orders steps into a verb, which runs as a flow when it can report."""

    @wraps(steps)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if _withheld.get() is not None or not (kwargs.get("cluster") or api_configured()):
            return steps(*args, **kwargs)
        errors: list[Exception] = []
        token = _withheld.set(errors)
        try:
            return as_flow(steps)(*args, **kwargs)
        except StepFailedError:
            raise errors[-1] from None
        finally:
            _withheld.reset(token)

    return run


@cache
def as_flow(steps: Callable[..., Any]) -> Any:
    """The Prefect flow of a verb's steps."""

    @wraps(steps)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        return _run_guarded(lambda: steps(*args, **kwargs))

    name = f"cohortcast-{steps.__name__}"
    return import_prefect().flow(guarded, name=name, validate_parameters=False, persist_result=False)


def _run_guarded(work: Callable[[], T]) -> T:
    # Apart from the flow's own function, which is pickled for a cluster and so cannot name a ContextVar.
    errors = _withheld.get()
    token = _withheld.set([] if errors is None else errors)
    try:
        return _guard(work)
    finally:
        _withheld.reset(token)


def step(name: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do one step: as a task inside a flow, else directly."""
    errors = _withheld.get()
    if errors is None:
        return work(*args, **kwargs)
    from prefect.cache_policies import NO_CACHE

    results: list[T] = []

    def task() -> None:
        results.append(_guard(lambda: work(*args, **kwargs)))

    with suppress(StepFailedError):
        import_prefect().task(task, name=name, cache_policy=NO_CACHE, persist_result=False)()
        return results[0]
    raise errors[-1]


def _guard(work: Callable[[], T]) -> T:
    try:
        return work()
    except Exception as error:
        errors = _withheld.get()
        assert errors is not None
        errors.append(error)
    # Raised outside the handler, so that the original is not even its context.
    raise StepFailedError(f"{type(errors[-1]).__name__}; the details are in the command's own output")
