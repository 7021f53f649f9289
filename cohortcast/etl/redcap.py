"""What is particular to REDCap's exports: the data dictionary, labels in place of names, and repeating events."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.etl.arrivals import is_later
from cohortcast.etl.files.cells import Sheet, plain
from cohortcast.etl.files.listing import TEXT, Export
from cohortcast.etl.files.sheets import Header, candidate_headers, read_body, simplify
from cohortcast.etl.files.typed import Variable
from cohortcast.etl.mapping import Table

EVENT, _INSTRUMENT, _INSTANCE = "redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance"
_OWN = (EVENT, _INSTRUMENT, _INSTANCE)
# The dictionary's columns, as downloaded and as the API gives them.
_DICTIONARY = {
    "name": "Variable / Field Name|field_name",
    "kind": "field_type",
    "title": "field_label",
    "choices": "Choices, Calculations, OR Slider Labels|select_choices_or_calculations",
    "minimum": "text_validation_min",
    "maximum": "text_validation_max",
    "identifier": "identifier",
}
_FIXED_CHOICES = {"yesno": "1, Yes | 0, No", "truefalse": "1, True | 0, False"}


class Project:
    """The data dictionaries among an export's files."""

    def __init__(self, export: Export) -> None:
        self._dictionaries = [
            (header, fields)
            for file in export.files
            if file.suffix in TEXT and b"calculations" in file.start.replace(b"\0", b"").lower()
            for header in filter(_is_dictionary, candidate_headers(file, export.encoding))
            if (fields := dict(_fields(header, export)))
        ]

    def is_described_by(self, headers: list[Header]) -> bool:
        """Whether a file is a dictionary, or a list of events or arms."""
        dictionaries = [dictionary.name for dictionary, _ in self._dictionaries]
        return any(
            first.name in dictionaries or first.matches("unique_event_name") or first.names == ["arm_num", "name"]
            for first in headers[:1]
        )

    def explained(self, header: Header) -> Header:
        """An export's header with REDCap's own names, be it raw or labelled, and with what the dictionary says."""
        fields = self._fields_of(header)
        if not fields and not re.search("event|repeat", " ".join(header.names), re.IGNORECASE):
            return header
        own = {name: header.matches(f"{name}|{name.removeprefix('redcap_')}") for name in _OWN}
        by_name = {p: name for name in fields for p in header.matches(name)}
        is_labelled = len(by_label := _by_label(header, fields)) > len(by_name)
        found = by_label if is_labelled else by_name
        names = [by_label.get(p, name) if is_labelled else name for p, name in enumerate(header.names)]
        variables = {p: replace(fields[name], is_spelt_out=is_labelled) for p, name in found.items()}
        # A statistics program's file has its own labels, and may have numbered the choices anew.
        variables |= {p: v for p, v in header.variables.items() if v.labels or p not in variables}
        aliases = {simplify(header.names[p]): header.matches(header.names[p]) for p in found} | own
        # A project's first field is the record's id, and REDCap's own columns follow it.
        first = [p for p, name in found.items() if name == next(iter(fields))]
        ids = first or ([0] if 1 in own[EVENT] + own[_INSTRUMENT] else [])
        if ids and not header.matches("participant_id"):
            aliases |= {"participant_id": ids, "visit_code": own[EVENT]}
        return replace(header, names=names, variables=variables, aliases=aliases)

    def _fields_of(self, header: Header) -> dict[str, Variable]:
        """Of the dictionaries whose record id the header has, the one beside it, or the latest."""
        if not self._dictionaries:
            return {}
        first, folder = simplify("".join(header.names[:1])), PurePosixPath(header.file.name).parent
        fitting = {
            dictionary.name: fields
            for dictionary, fields in self._dictionaries
            if header.matches(name := next(iter(fields))) or (first and first == _title(fields[name]))
        }
        names = [name for name in fitting if PurePosixPath(name).parent == folder] or list(fitting)
        latest = [name for name in names if not any(is_later(other, name) for other in names)]
        if any(fitting[name] != fitting[latest[0]] for name in latest):
            raise UserError(f"{some(latest)} could each be the dictionary of {header.name}. Keep one, or use --ignore.")
        return fitting[latest[0]] if latest else {}


def _is_dictionary(header: Header) -> bool:
    return all(map(header.matches, _DICTIONARY.values()))


def _fields(header: Header, export: Export) -> Iterator[tuple[str, Variable]]:
    """The columns of an export, in their order."""
    positions = sorted(header.matches(name)[0] for name in _DICTIONARY.values())
    sheet = Sheet(header, read_body(header, positions, export.encoding), export)
    if sheet.overlong:
        raise UserError(f"{header.name}, line {sheet.overlong[0]} has more cells than the header. Download it again.")
    columns = {key: sheet.column(name) for key, name in _DICTIONARY.items()}
    cells = {key: column.strings[column.rows] for key, column in columns.items()}
    cells |= {key: sheet.numbers(columns[key])[columns[key].rows] for key in ("minimum", "maximum")}
    for row in pd.DataFrame(cells).itertuples():
        name, kind, title = row.name.lower(), row.kind.lower(), re.sub(r"</?[a-zA-Z][^>]*>", "", row.title)
        choices = row.choices if kind in ("radio", "dropdown", "checkbox") else _FIXED_CHOICES.get(kind, "")
        pairs = (choice.partition(",") for choice in choices.split("|") if choice.strip())
        labels = {code.strip(): label.strip() or code.strip() for code, _, label in pairs}
        variable = Variable(title, labels, is_closed=bool(labels), identifies=plain(row.identifier) == "y")
        if not row.minimum >= row.maximum:
            variable.minimum, variable.maximum = (None if pd.isna(end) else end for end in (row.minimum, row.maximum))
        if kind == "checkbox":
            for code, label in labels.items():
                box = replace(variable, title=f"{title} (choice={label})", labels={"0": "Unchecked", "1": "Checked"})
                yield name + "___" + re.sub(r"\W", "_", code.lower()), box
        elif name and kind != "descriptive":
            yield name, variable


def _title(variable: Variable) -> str:
    return simplify(variable.title)


def _by_label(header: Header, fields: dict[str, Variable]) -> dict[int, str]:
    """The field behind each label. Labels repeat, so it must be the same by their order from either end."""

    def in_order(step: int) -> set[tuple[int, str]]:
        found, start = set(), 0
        names, titles = list(fields)[::step], list(map(_title, fields.values()))[::step]
        for p, label in list(enumerate(map(simplify, header.names)))[::step]:
            if label in titles[start:]:
                start = titles.index(label, start) + 1
                found.add((p, names[start - 1]))
        return found

    by_title: dict[str, list[str]] = {}
    for name, variable in fields.items():
        by_title.setdefault(_title(variable), []).append(name)
    only = {p: names[0] for p, label in enumerate(header.names) if len(names := by_title.get(simplify(label), [])) == 1}
    ordered = dict(in_order(1) & in_order(-1))
    # A report may have its columns in any order, which then says nothing.
    return ordered if only.items() <= ordered.items() else only


def repeat_columns(table: Table, header: Header) -> list[str]:
    """The columns that tell an event's instances apart, if the table's visit code is REDCap's event."""
    codes = [header.matches(rule.column or "") for rule in table.columns.get("visit_code", [])]
    return (
        [_INSTRUMENT, _INSTANCE] if header.matches(_INSTANCE) and header.matches(EVENT) in filter(None, codes) else []
    )


def unused_rows(table: Table, sheet: Sheet) -> np.ndarray:
    """The rows of the events and repeating forms that hold none of the mapping's columns."""
    keys = [*_OWN, *(name for rule in table.columns["participant_id"] for name in rule.inputs)]
    places = {p for name in keys for p in sheet.header.matches(name)}
    blanks = [column.blank[column.rows] for p, column in sheet.columns.items() if p not in places]
    is_export = bool(sheet.header.matches(EVENT) or sheet.header.matches(_INSTANCE))
    return np.all(blanks, axis=0) if is_export and blanks else np.zeros(len(sheet.lines), bool)


def numbered_events(codes: pd.Series, table: Table, sheet: Sheet) -> pd.Series:
    """Each instance of a repeating event is a visit of its own. Those of a repeating form belong to their event."""
    if not repeat_columns(table, sheet.header) or not sheet.has(_INSTANCE):
        return codes
    instances = pd.Series(sheet.numbers(column := sheet.column(_INSTANCE))[column.rows])
    is_repeat = (instances > 1) & codes.notna()
    if sheet.has(_INSTRUMENT):
        is_repeat &= (forms := sheet.column(_INSTRUMENT)).blank[forms.rows]
    return codes.mask(is_repeat, codes.astype(str) + instances.map(" #{:g}".format).astype(str))
