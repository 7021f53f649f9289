"""The field that a header seems to name. It serves drafts and suspicions; nothing is stored by it."""

import re
import tomllib
from pathlib import Path

from cohortcast.etl.files.sheets import Header, simplify
from cohortcast.schema.catalogue import CATALOGUE

_ALIASES = tomllib.loads((Path(__file__).parent / "mappings/inspect/headers.toml").read_text(encoding="utf-8"))


def field_for(header: str) -> str | None:
    name = simplify(header)
    if name in CATALOGUE and CATALOGUE[name].part != "mark":
        return name
    return next((field for field, alias in _ALIASES.items() if re.fullmatch(alias, name)), None)


def fields_in(header: Header) -> set[str]:
    """The fields that a row's cells could be the headers of."""
    return {field for name in header.names if (field := field_for(name))}
