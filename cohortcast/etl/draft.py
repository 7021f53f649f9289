"""Drafting a mapping from a table's headers and values. Whatever would be a guess is left as a comment."""

import json
import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortcast.errors import UserError, some
from cohortcast.etl.draft_waves import field_of, stem, templates_in
from cohortcast.etl.files.cells import Column, Sheet, plain
from cohortcast.etl.files.listing import Export
from cohortcast.etl.files.numbers import matching
from cohortcast.etl.files.sheets import Header, candidate_headers, read_body, simplify
from cohortcast.etl.files.typed import Variable
from cohortcast.etl.headers import field_for, fields_in
from cohortcast.etl.labels import are_numbers, means_missing, takes_labels
from cohortcast.etl.mapping import WAVE
from cohortcast.etl.redcap import EVENT, Project
from cohortcast.etl.spellings import MOST_SPELLINGS, Spellings, is_personal
from cohortcast.etl.waves import months_of
from cohortcast.schema.catalogue import CATALOGUE, MARKER_NAME, RESERVED, TIMES, VISIT_FIELDS, Measure

_SENTINELS = (-1, -4, -7, -8, -9, -99, -999, 88, 95, 96, 97, 98, 99, 888, 999, 9999)
_MOST_COLUMNS = 300
_COLUMNS, _REST = "[tables.visits.columns]", "# Not recognised, and never stored: "
# REDCap's own columns.
_STATUS = re.compile(r"^redcap_|_complete$|^Complete\?$|^Repeat Inst")
_UNCHANGING = "it never changes within a person, so it is from baseline or from hindsight, not from each visit"
_NUMBER = r"^[<>]?[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?$"


class Draft:
    """A mapping's `text` for the table with the most fields. If it `is_plain`, the `table` adapter reads as much."""

    def __init__(self, export: Export) -> None:
        header = self._header = _best_header(export)
        singles: dict[str, int] = {}
        for p, name in enumerate(header.names):
            if name.strip() and not header.variable(p).is_nested:
                singles.setdefault(name.strip(), p)
        # Each name that a rule could read, with its column, or its column in each wave.
        self._places = {name: {"": p} for name, p in singles.items()}
        self._fields, templates = self._recognised(), templates_in(header)
        wanted = {*list(singles.values())[:_MOST_COLUMNS], *(singles[name] for name in self._fields.values())}
        wanted |= {p for waves in templates.values() for p in waves.values()}
        sheet = self._sheet = Sheet(header, read_body(header, sorted(wanted), export.encoding), export)
        id_ = self._fields.get("participant_id")
        ids = sheet.columns[singles[id_]] if id_ else None
        self._people = ids.rows if ids else np.zeros(len(sheet.lines), int)
        personal = [p for p in sheet.columns if is_personal(header, p) or sheet.columns[p] is ids]
        self._spellings = Spellings(sheet, self._people, personal)
        self._is_wide = bool(templates) and not (ids and pd.Series(ids.rows[~ids.blank[ids.rows]]).duplicated().any())
        if self._is_wide:
            in_waves = {p for waves in templates.values() for p in waves.values()}
            self._places = {name: own for name, own in self._places.items() if own[""] not in in_waves} | templates
            self._fields = self._recognised()
        lines = [*self._waves(), *self._columns(), *self._others()]
        self.text = "\n".join(lines)
        own = {f"{field} = {_quoted(name)}" for field, name in self._fields.items() if header.matches(field)}
        self.is_plain = not self._is_wide and all(line in own or line.startswith((_COLUMNS, _REST)) for line in lines)

    def _recognised(self) -> dict[str, str]:
        """The column of each field: the first by its name, else the only one by its label or as a wave's age."""
        header, fields, hinted = self._header, dict[str, str](), dict[str, list[str]]()
        for name in sorted(self._places, key=lambda name: WAVE not in name):
            if field := field_for(stem(name)):
                fields.setdefault(field, name)
            elif field := field_of(name) if WAVE in name else field_for(self._variable(name).title):
                hinted.setdefault(field, []).append(name)
        for field in ("participant_id", "visit_code"):
            if places := header.matches(field):
                hinted[field] = [header.names[places[0]].strip()]
        return {field: names[0] for field, names in hinted.items() if len(names) == 1} | fields

    def _variable(self, name: str) -> Variable:
        return self._header.variable(next(iter(self._places[name].values())))

    def _column(self, name: str) -> Column:
        """A column, or those of all its waves end to end."""
        first, *others = (self._sheet.columns[p] for p in self._places[name].values())
        if not others:
            return first
        cells = pa.concat_arrays([column.texts.take(column.rows) for column in (first, *others)])
        return Column.of(first.header, cells).coded(Variable(labels=self._variable(name).labels))

    def _waves(self) -> Iterator[str]:
        if not self._is_wide:
            return
        names = dict.fromkeys(wave for name, own in self._places.items() if WAVE in name for wave in own)
        months = months_of(list(names))
        timed = {field: self._places[name] for field, name in self._fields.items() if field in TIMES and WAVE in name}
        timed = {field: own for field, own in timed.items() if own.keys() == names.keys()}
        line = "waves = " + _inline({_quoted(w): '"?"' if m is None else f"{m:g}" for w, m in months.items()})
        # An age may be in whole years.
        if None not in months.values() and not timed.keys() - {"age"}:
            yield f"[tables.visits]\n{line}  # months, as the columns' names say\n"
        elif not timed:
            yield f"[tables.visits]\n# {line}  # needed: each wave's month, unless a column has its date or age\n"

    def _columns(self) -> Iterator[str]:
        yield _COLUMNS
        for field in (field for field in CATALOGUE if field in self._fields):
            yield from self._field(CATALOGUE[field], self._fields[field])
        if "participant_id" not in self._fields:
            yield '# participant_id = "?"  # needed: the column that names each person'
        if not self._is_wide and not self._fields.keys() & {"visit_date", "month"}:
            yield from self._event_times()
        if not self._is_wide and not self._fields.keys() & TIMES:
            yield '# visit_date = "?"  # needed, or else: month = { from = "?", unit = "days" }'

    def _event_times(self) -> Iterator[str]:
        for p in self._sheet.columns.keys() & self._header.matches(EVENT):
            events = self._sheet.columns[p]
            codes = _inline({_quoted(event): '"?"' for event in events.strings[~events.blank][:MOST_SPELLINGS]})
            yield _rule("month", {"from": _quoted(events.header), "codes": codes}, "each event's month, if undated")

    def _field(self, measure: Measure, name: str) -> Iterator[str]:
        column, keys, doubt = self._column(name), {"from": _quoted(name)}, ""
        if measure.spellings:
            words = {plain(word) for spellings in measure.spellings.values() for word in spellings}
            if codes := self._unknown_codes(column, words):
                yield self._listed(name, column, words)
                keys["codes"] = _inline(dict.fromkeys(map(_quoted, codes), '"?"'))
                doubt = f"say which of {_quoted(list(measure.spellings))} each code is"
        elif column.synonyms and measure.kind in ("number", "integer") and not self._are_values(measure, name):
            yield self._listed(name, column)
            keys["codes"] = _inline(dict.fromkeys(map(_quoted, self._unknown_codes(column, set())), '"?"'))
            doubt = "say which number each code is"
        elif measure.name == "month":
            unit = re.findall("day|week|month|year", f"{name} {self._variable(name).title}".lower())[0] + "s"
            keys |= {"unit": _quoted(unit)} if unit != "months" else {}
        elif measure.limits and not (column.synonyms and takes_labels(measure, self._variable(name), column)):
            doubt = _fit_numbers(measure, self._sheet.numbers(column)[column.rows], keys)
        if self._is_wide:
            if WAVE not in name and measure.name in (*TIMES, "visit_code", *VISIT_FIELDS):
                doubt = "if it is the age at the first wave, it is entry_age" if measure.name == "age" else "of no wave"
        elif measure.name in ("diagnosis", "age") and "participant_id" in self._fields:
            by_person = pd.Series(column.rows).groupby(self._people)
            if (by_person.size() > 1).sum() > 5 and by_person.nunique().max() == 1:
                doubt = _UNCHANGING
        yield _rule(measure.name, keys, doubt)

    def _are_values(self, measure: Measure, name: str) -> bool:
        """Whether a labelled column's codes, or else its labels, are the measure's numbers."""
        variable = self._variable(name)
        labels = [label for label in variable.labels.values() if not means_missing(label)]
        return are_numbers(labels) or not takes_labels(measure, variable, self._column(name))

    def _unknown_codes(self, column: Column, words: set[str]) -> list[str]:
        shown, others = self._spellings.counted(column, words)
        meanings = dict(zip(column.strings, column.synonyms or column.strings, strict=True))
        unknown = [text for text in shown if plain(meanings[text]) not in words and not means_missing(meanings[text])]
        # Once any code is listed, a bare number means only what the mapping says.
        digits = [text for text in shown if meanings[text].isdigit()] if unknown else []
        return _one_of_each(unknown + digits) or ["?"] * bool(others)

    def _listed(self, name: str, column: Column, words: Collection[str] = ()) -> str:
        shown, others = self._spellings.counted(column, words)
        labels = {code: label for code, label in zip(column.strings, column.synonyms, strict=False) if code != label}
        counts = [f"{_quoted(f'{t} = {labels[t]}' if t in labels else t)} ({count:,})" for t, count in shown.items()]
        return f"# {_quoted(name)} has " + ", ".join(counts + [f"{others:,} other(s), not shown"] * bool(others))

    def _others(self) -> Iterator[str]:
        """The columns that could be measures of the user's own, as comments: only what is chosen is stored."""
        names = [name for name in self._places if name not in self._fields.values() and not _STATUS.search(name)]
        offers = {name: lines for name in names if (lines := list(self._offer(name)))}
        if rest := [name for name in names if name not in offers]:
            yield _REST + _quoted(rest[:40])
        if offers:
            yield "\n[tables.visits.markers]\n# Measures of your own. Remove the # from each that is to be stored."
            yield from (line for lines in offers.values() for line in lines)

    def _offer(self, name: str) -> Iterator[str]:
        places = self._places[name].values()
        is_read = all(p in self._sheet.columns and not is_personal(self._header, p) for p in places)
        if not is_read or self._is_wide != (WAVE in name):
            return
        column, variable, keys = self._column(name), self._variable(name), {"from": _quoted(name)}
        texts = set(column.strings[~column.blank])
        numbers = matching(column.texts, _NUMBER)[~column.blank].sum()
        labels = [label for label in variable.labels.values() if not means_missing(label)]
        # A number may have labels for a few codes only.
        if texts and (variable.is_closed or texts <= variable.labels.keys()):
            if not variable.is_closed and not self._spellings.are_categories(column):
                return
            keys |= {} if are_numbers(labels) else {"levels": _quoted(_one_of_each(labels))}
        elif 2 * numbers <= len(texts):
            if not self._spellings.are_categories(column) or not self._spellings.counted(column)[0]:
                return
            yield self._listed(name, column)
            keys["levels"] = _quoted(_one_of_each(self._spellings.counted(column)[0]))
        about = {"description": variable.title or None, "minimum": variable.minimum, "maximum": variable.maximum}
        keys |= {key: _quoted(value) for key, value in about.items() if value is not None}
        own = simplify(stem(name)).replace("*", "").encode("ascii", "ignore").decode()
        yield "# " + _rule(own if MARKER_NAME.fullmatch(own) and own not in RESERVED else f"own_{own}"[:63], keys)


def _best_header(export: Export) -> Header:
    project, headers = Project(export), list[Header]()
    for file in export.files[:50]:
        rows = list(candidate_headers(file, export.encoding))
        headers += [] if project.is_described_by(rows) else map(project.explained, rows)
    if not headers:
        raise UserError(f"{some(file.name for file in export.files)} is empty, or holds no table of people.")

    def numbers(header: Header) -> int:
        return sum(bool(re.fullmatch(r"[\d\W]*\d[\d\W]*", name)) for name in header.names)

    header = max(headers, key=lambda h: (len(fields_in(h)), -bool(numbers(h)), sum(map(bool, h.names))))
    # The draft would print someone's row.
    if numbers(header) and not fields_in(header) and not header.typed:
        raise UserError(f"{header.name} seems to have no header. Add a first row that names its columns.")
    return header


def _one_of_each(texts: Iterable[str]) -> list[str]:
    """Codes and levels ignore case and punctuation."""
    first: dict[str, str] = {}
    for text in texts:
        first.setdefault(plain(text), text)
    return list(first.values())


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _inline(keys: dict[str, str]) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in keys.items()) + " }"


def _rule(name: str, keys: dict[str, str], doubt: str = "") -> str:
    line = f"{name} = {keys['from'] if len(keys) == 1 else _inline(keys)}"
    return f"# {line}  # {doubt}" if doubt else line


def _fit_numbers(measure: Measure, values: np.ndarray, keys: dict[str, str]) -> str:
    """Add the missing codes and the unit that the values show, and return any doubt."""
    if not measure.limits or np.isnan(values).all():
        return ""
    low, high = measure.limits
    if codes := [code for code in _SENTINELS if code in values and not low <= code <= high]:
        keys["missing"] = str(codes)
    typical = np.nanmedian(values[~np.isin(values, codes)]) if not np.isin(values, codes).all() else low
    if measure.unit == "mm3" and low <= typical * 1000 <= high:
        keys["unit"] = '"cm3"'
    elif not low <= typical <= high:
        return f"its median, {typical:g}, is outside {low:,} to {high:,}"
    elif measure.name == "education_years" and np.nanmax(values) < 8:
        return "these look like levels, not years"
    return ""
