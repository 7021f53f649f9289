"""From dementia cohort exports to a validated database, compared models and forecasts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cohortcast.errors import UserError

if TYPE_CHECKING:
    from cohortcast.flows.benchmark import benchmark as benchmark
    from cohortcast.flows.demo import demo as demo
    from cohortcast.flows.ingest import ingest as ingest
    from cohortcast.flows.inspect import inspect as inspect
    from cohortcast.queries import query as query

# Each verb is imported when first used, so that reading a table does not load torch.
_HOMES = {name: f"flows.{name}" for name in ("benchmark", "demo", "ingest", "inspect")} | {"query": "queries"}
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cohortcast' has no attribute '{name}'")
    return getattr(import_module(f"cohortcast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
