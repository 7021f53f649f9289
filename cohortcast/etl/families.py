"""A mapping's line such as `"*_thickness"`, which declares a measure for each column that it fits."""

import re

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import Export
from cohortcast.etl.files.sheets import Header, simplify
from cohortcast.etl.headers import field_for
from cohortcast.etl.mapping import Table
from cohortcast.schema.catalogue import FATE_FIELDS, MARKER, MARKER_NAME, RESERVED

MAX_MEASURES = 5000


def spelt_out(table: Table, header: Header, export: Export) -> Table:
    """The table with a marker for each member of a family. A column that a rule names is in no family."""
    families = {name: marker for name, marker in table.markers.items() if "*" in name}
    if not families:
        return table
    markers = {name: marker for name, marker in table.markers.items() if name not in families}
    columns = {name: rules for name, rules in table.columns.items() if "*" not in name}
    plain = table.model_copy(update={"columns": columns, "markers": markers})
    taken = {position for name in plain.every_column() for position in header.matches(name)}
    # As measures, death and last contact would become features.
    taken |= {position for position, title in enumerate(header.names) if field_for(title) in FATE_FIELDS}
    for family, marker in families.items():
        (rule,) = marker.rules
        pattern = re.compile(re.escape(simplify(rule.column or "")).replace(r"\*", "(.+)"))
        for position, title in enumerate(header.names):
            match = pattern.fullmatch(simplify(title))
            if match and position not in taken and not export.ignores(title):
                name = family.replace("*", match[1])
                _require_free(name, title, header, is_free=name not in markers and name not in RESERVED)
                markers[name] = marker
                columns[MARKER + name] = [rule.model_copy(update={"column": simplify(title)})]
                taken.update(header.matches(simplify(title)))
    if len(markers) > MAX_MEASURES:
        raise UserError(f"{header.name} gives {len(markers):,} measures, past the limit of {MAX_MEASURES:,}.")
    return table.model_copy(update={"columns": columns, "markers": markers})


def _require_free(name: str, title: str, header: Header, *, is_free: bool) -> None:
    if not is_free or not MARKER_NAME.fullmatch(name):
        fault = "is not up to 63 letters, digits and _, starting with a letter" if is_free else "is taken"
        raise UserError(
            f"In {header.name}, the column '{title}' would be the measure '{name}', and that name {fault}. "
            f"Give the column a rule of its own or the family a prefix, or pass --ignore '{title}'."
        )
