"""Finding an adapter by name: built in, installed as a plug-in, or a mapping file."""

from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from cohortcast.errors import UserError, require_known, some
from cohortcast.etl.adapter import Adapter, MappingAdapter
from cohortcast.etl.mapping import Mapping, load_mapping
from cohortcast.schema.catalogue import CATALOGUE, TIMES

MAPPINGS = {path.stem: path for path in sorted((Path(__file__).parent / "mappings").glob("*.toml"))}
# The classes in `etl.cohorts` that add logic to a mapping.
_IN_PYTHON = {
    "adni": "adni:Adni",
    "bids": "bids:Bids",
    "freesurfer": "freesurfer:FreeSurfer",
    "nacc": "nacc:Nacc",
    "oasis3": "oasis3:Oasis3",
    **dict.fromkeys(["paq1000", "paquid2561", "threec"], "onsets:Onsets"),
}


def adapter_names() -> list[str]:
    return ["table", *MAPPINGS, *sorted(entry_points(group="cohortcast.adapters").names)]


def get_adapter(name: str) -> tuple[str, Adapter]:
    """The name under which to remember an adapter, and the adapter."""
    if name == "table":
        return name, MappingAdapter(_table_mapping())
    if name in MAPPINGS:
        return name, _from_mapping(MAPPINGS[name])
    if name.lower().endswith(".toml") or (name not in adapter_names() and Path(name).is_file()):
        path = Path(name).expanduser().resolve()
        return str(path), _from_mapping(path)
    require_known("adapter", name, adapter_names())
    plug_in = entry_points(group="cohortcast.adapters")[name].load()
    if not (isinstance(plug_in, type) and issubclass(plug_in, Adapter)):
        raise UserError(f"The plug-in '{name}' must be a subclass of cohortcast.etl.adapter.Adapter.")
    return name, plug_in()


def _from_mapping(path: Path) -> MappingAdapter:
    mapping = load_mapping(path)
    if not (name := mapping.adapter):
        return MappingAdapter(mapping)
    if path != MAPPINGS[name]:
        whole = load_mapping(MAPPINGS[name])
        if lacking := [
            *(whole.tables.keys() - mapping.tables.keys()),
            *(whole.options.keys() - mapping.options.keys()),
        ]:
            raise UserError(
                f"The mapping {path.name} lacks {some(sorted(lacking))}, which the adapter '{name}' needs. Start from "
                f"'cohortcast mapping {name}', and keep all its tables and options."
            )
    module, _, class_name = _IN_PYTHON[name].partition(":")
    return getattr(import_module(f"cohortcast.etl.cohorts.{module}"), class_name)(mapping)


def _table_mapping() -> Mapping:
    columns = {name: name for name, measure in CATALOGUE.items() if measure.part != "mark"}
    table = {"columns": columns, "needs": "|".join(TIMES), "lenient": True, "many": True, "or_people": True}
    description = "One row per visit, with the columns of participants and timepoints"
    return Mapping.model_validate({"description": description, "tables": {"visits": table}})
