"""Noticing that a measure's column has been renamed, which would otherwise load as blanks."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from cohortcast.errors import UserError
from cohortcast.etl.files.cells import plain
from cohortcast.etl.files.dates import readings
from cohortcast.etl.files.sheets import simplify
from cohortcast.etl.headers import field_for
from cohortcast.etl.rows import Shape
from cohortcast.etl.source import Source
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, MARKER, TIMES, VISIT_FIELDS
from cohortcast.schema.store import Connection

# Each file, with the fields that it gives and the columns of it that are not read.
_STORED = """
    SELECT DISTINCT ON (fields, others) file, fields, others FROM source_files
    LEFT JOIN (
        SELECT cohort, source, file, list(column_name ORDER BY column_name) AS others
        FROM unread WHERE line IS NULL AND column_name IS NOT NULL GROUP BY ALL
    ) USING (cohort, source, file)
    WHERE cohort = ? AND fields IS NOT NULL
    ORDER BY fields, others, file"""


class _Layout(NamedTuple):
    given: frozenset[str]
    others: frozenset[str]


def refuse_renamed(con: Connection, source: Source, ours: dict) -> None:
    """Refuse a file that lacks a field of the cohort's other files, and has a new column that seems to hold it."""
    shapes = [shape for shape in source.shapes if shape.absent and shape.others]
    if not shapes:
        return
    query = "SELECT DISTINCT column_name FROM unread WHERE cohort = ? AND source = ? AND line IS NULL"
    accepted = {
        *store.column(con, query, ours["cohort"], ours["source"]),
        *(str(part.column_name) for part in source.ignored),
    }
    layouts = {_layout(shape): shape.header.name for shape in source.shapes}
    for file, fields, others in con.execute(_STORED, [ours["cohort"]]).fetchall():
        layouts.setdefault(_Layout(frozenset(fields.split()), frozenset(others or ())), file)
    for shape in {_layout(shape): shape for shape in shapes}.values():
        for layout, other in layouts.items():
            for name, column in _suspects(shape, layout, accepted):
                raise UserError(
                    f"{shape.header.name} has no column for {name.removeprefix(MARKER)}, which "
                    f"{'it had before' if other == shape.header.name else f'{other} has'}, and its column '{column}' "
                    f"would not be read. Give the column its usual name, or leave it out with --ignore '{column}'."
                )


def _layout(shape: Shape) -> _Layout:
    return _Layout(frozenset(shape.given), frozenset(shape.header.names[p].strip() for p in shape.others))


def _suspects(shape: Shape, other: _Layout, accepted: set[str]) -> Iterator[tuple[str, str]]:
    """Each lacking field, with a new column whose cells would fit it, and that has its name or simply its place."""
    lacking = sorted(other.given & set(shape.absent))
    new = {name: p for p in shape.others if (name := shape.header.names[p].strip()) not in accepted | other.others}
    is_timed = bool(shape.given & {*TIMES, "visit_code"})
    samples = {column: shape.header.sample(position) for column, position in new.items()}
    fitting = [column for column, cells in samples.items() if any(_could_hold(name, cells) for name in lacking)]
    is_complete = shape.given <= other.given and len(fitting) == len(lacking) == len(other.given - shape.given)
    # A table of people may have a date of its own, so it takes a date and a score to suspect one.
    in_place = is_complete and (is_timed or len(new) == len(lacking) > 1)
    for name in lacking:
        usual = [name.removeprefix(MARKER), *map(simplify, shape.absent[name])]
        for column, cells in samples.items():
            # A table of people may well have a baseline score.
            named = field_for(column) == name or (is_timed and any(_resembles(column, name, own) for own in usual))
            # Under a category's name, numbers are its codes.
            coded = named and name in CATALOGUE and CATALOGUE[name].spellings and "".join(cells).isdigit()
            if coded or ((named or in_place) and _could_hold(name, cells)):
                yield name, column


def _resembles(column: str, name: str, own: str) -> bool:
    words = simplify(column)
    within = name not in TIMES and re.search(rf"(?<![a-z]){re.escape(own)}(?![a-z])", words)
    return bool(within) or SequenceMatcher(None, words, own).ratio() >= (0.75 if name in VISIT_FIELDS else 0.85)


def _could_hold(name: str, cells: list[str]) -> bool:
    """Whether most of these cells would be valid values."""
    fits = [_is_valid(name, text) for text in cells if text]
    return 2 * sum(fits) >= len(fits) > 0


def _is_valid(name: str, text: str) -> bool:
    measure = CATALOGUE.get(name)
    if measure and measure.spellings:
        return any(plain(text) in map(plain, words) for words in measure.spellings.values())
    if measure and measure.kind in ("text", "date"):
        return bool(readings(text)) if measure.kind == "date" else name == "visit_code"
    try:
        number = float(plain(text))
    except ValueError:
        return False
    if measure and measure.levels:
        return number in measure.levels
    # A mapping may convert a volume's unit.
    return not (measure and measure.limits) or measure.unit == "mm3" or measure.limits[0] <= number <= measure.limits[1]
