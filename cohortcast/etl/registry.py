"""Finding an adapter by name: built in, installed as a plug-in, or a mapping file."""

from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from cohortcast.errors import require_known
from cohortcast.etl.adapter import Adapter, MappingAdapter
from cohortcast.etl.mapping import Mapping, load_mapping
from cohortcast.schema.catalogue import CATALOGUE, TIMES

MAPPINGS = Path(__file__).parent / "mappings"
# Adapters with logic of their own, as module:class in `etl.cohorts`.
_IN_PYTHON: dict[str, str] = {}


def adapter_names() -> list[str]:
    plug_ins = entry_points(group="cohortcast.adapters").names
    return sorted({"table", *_IN_PYTHON, *(path.stem for path in MAPPINGS.glob("*.toml")), *plug_ins})


def get_adapter(name: str) -> tuple[str, Adapter]:
    """The name under which to remember an adapter, and the adapter."""
    if name == "table":
        return name, MappingAdapter(_table_mapping())
    if name in _IN_PYTHON:
        module, _, class_name = _IN_PYTHON[name].partition(":")
        return name, getattr(import_module(f"cohortcast.etl.cohorts.{module}"), class_name)()
    if name.isidentifier() and (MAPPINGS / f"{name}.toml").is_file():
        return name, MappingAdapter(load_mapping(MAPPINGS / f"{name}.toml"))
    if name.lower().endswith(".toml") or Path(name).is_file():
        path = Path(name).expanduser().resolve()
        return str(path), MappingAdapter(load_mapping(path))
    require_known("adapter", name, adapter_names())
    return name, entry_points(group="cohortcast.adapters")[name].load()()


def _table_mapping() -> Mapping:
    table = {"columns": {name: name for name in CATALOGUE}, "needs": "|".join(TIMES), "lenient": True, "many": True}
    description = "One row per visit, with the columns of participants and timepoints"
    return Mapping.model_validate({"description": description, "tables": {"visits": table}})
