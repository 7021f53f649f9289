"""The verbs. Each only orders steps; `ingest_flow`, `benchmark_flow` and so on are their Prefect flows."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    verb = name.removesuffix("_flow")
    if verb == name or verb not in ("ingest", "benchmark", "forecast", "conversion", "preprocess", "refresh"):
        raise AttributeError(name)
    from cohortcast.runtime.engine import as_flow

    return as_flow(getattr(import_module(f"{__name__}.{verb}"), verb).__wrapped__)
