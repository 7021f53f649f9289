"""From dementia cohort exports to a validated database, compared models and forecasts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cohortcast.errors import UserError

if TYPE_CHECKING:
    from cohortcast.flows.benchmark import benchmark as benchmark
    from cohortcast.flows.conversion import conversion as conversion
    from cohortcast.flows.demo import demo as demo
    from cohortcast.flows.export import export as export
    from cohortcast.flows.forecast import forecast as forecast
    from cohortcast.flows.ingest import ingest as ingest
    from cohortcast.flows.inspect import inspect as inspect
    from cohortcast.flows.manage import remove as remove
    from cohortcast.flows.manage import runs as runs
    from cohortcast.flows.manage import sources as sources
    from cohortcast.flows.manage import withdraw as withdraw
    from cohortcast.flows.recalibrate import recalibrate as recalibrate
    from cohortcast.flows.refresh import refresh as refresh
    from cohortcast.flows.report import report as report
    from cohortcast.flows.schedule import schedule as schedule
    from cohortcast.flows.tadpole import tadpole as tadpole
    from cohortcast.queries import query as query

# Each verb is imported when first used, so that reading a table does not load torch.
_VERBS = (
    "benchmark",
    "conversion",
    "demo",
    "export",
    "forecast",
    "ingest",
    "inspect",
    "recalibrate",
    "refresh",
    "report",
    "schedule",
    "tadpole",
)
_HOMES = {name: f"flows.{name}" for name in _VERBS}
_HOMES |= dict.fromkeys(["remove", "runs", "sources", "withdraw"], "flows.manage")
_HOMES["query"] = "queries"
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cohortcast' has no attribute '{name}'")
    return getattr(import_module(f"cohortcast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
