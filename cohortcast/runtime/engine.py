"""Running a verb's steps in this process, or as a Prefect flow when a Prefect API is configured.

Prefect's API stores flow parameters and exception messages. So it is told only paths, names and
settings, steps pass their data around Prefect, and a failure reaches Prefect without its message.
"""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from cohortcast.errors import UserError
from cohortcast.runtime.arguments import checked
from cohortcast.runtime.prefect_settings import may_name_an_api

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
    try:
        import prefect.settings

        prefect.settings.get_current_settings()
    except (ValueError, OSError, AttributeError) as error:
        raise UserError(f"Prefect cannot read its settings. Correct them, or remove them.\n{error}") from None
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_our_traceback)
    return prefect


def _without_our_traceback(record: logging.LogRecord) -> bool:
    """A stand-in error's traceback says nothing, and a user's mistake should not show one."""
    if record.exc_info and record.exc_info[0] is StepFailedError:
        record.exc_info = None
    return True


def api_url() -> str | None:
    """The API that Prefect reports to, if any. Prefect decides, but is imported only if something may name one."""
    if "prefect.settings" not in sys.modules and not may_name_an_api():
        return None
    return import_prefect().settings.get_current_settings().api.url or None


@contextmanager
def reaching_prefect() -> Iterator[None]:
    """Around Prefect's own work, whose failures are those of its API or its settings."""
    try:
        yield
    except (StepFailedError, UserError):
        raise
    except Exception as error:
        # The address may hold a password, and errors quote the address.
        where = f"the Prefect API at {url}" if (url := api_url()) else "Prefect"
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            re.sub(r"//[^/\s]*@", "//", f"Cannot use {where}: {cause}\n")
            + "Start that server, or correct or remove its address or password in Prefect's settings: the environment, "
            ".env, prefect.toml, pyproject.toml or your profile. 'prefect config view' shows where each is set."
        ) from None


def verb(steps: Callable[P, T]) -> Callable[P, T]:
    """Make a function that orders steps into a verb, which runs as a flow when it can report."""

    @wraps(steps)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if _withheld.get() is not None or not (kwargs.get("cluster") or api_url()):
            return steps(*args, **kwargs)
        errors: list[Exception] = []
        token = _withheld.set(errors)
        try:
            with reaching_prefect():
                return as_flow(steps)(*args, **kwargs)
        except StepFailedError:
            raise errors[-1] from None
        finally:
            _withheld.reset(token)

    return checked(run)


@cache
def as_flow(steps: Callable[..., Any]) -> Any:
    """The Prefect flow of a verb's steps."""

    @wraps(steps)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        return _run_guarded(lambda: steps(*args, **kwargs))

    name = f"cohortcast-{steps.__name__}"
    flow = import_prefect().flow(guarded, name=name, validate_parameters=False, persist_result=False)
    serialise = flow.serialize_parameters

    def without_frames(given: dict[str, Any]) -> dict[str, Any]:
        is_path = isinstance(given.get("path", ""), str | os.PathLike)
        return serialise(given if is_path else given | {"path": "DataFrame"})

    flow.serialize_parameters = without_frames
    return flow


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

    with suppress(StepFailedError), reaching_prefect():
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
