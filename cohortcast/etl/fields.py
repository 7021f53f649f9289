"""Filling one field of a table from its cells, by a mapping's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortcast.errors import UserError
from cohortcast.etl.conditions import meeting
from cohortcast.etl.files.cells import Column, Sheet, lookup, plain
from cohortcast.etl.files.dates import partial_date
from cohortcast.etl.files.numbers import matching
from cohortcast.etl.mapping import UNITS, Rule, Scalar, Table
from cohortcast.etl.rows import Issue, Rows
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import SETTINGS, Measure

_BOUND = r"^[<>\x{2264}\x{2265}]=?\s*|\+$"
_LOWER_BOUND = r"^[>\x{2265}]|\+$"
# The codes for "missing" of REDCap, and of Stata and SAS. The second list could also be someone's own categories.
_MISSING = r"(?i)^(unk|nask|asku|nav|navu|msk|\.[a-z_])$"
_MISSING_NUMBER = r"(?i)^(ni|np|inv|oth)$"
_UNSURE_ID = r"^[0-9][.,][0-9]+[eE]\+[0-9]+$"


@dataclass
class Field:
    """What is wrong with its cells, left out or assumed goes into `found`."""

    sheet: Sheet
    table: Table
    measure: Measure
    found: Rows

    def fill(self, rules: list[Rule], wanted: np.ndarray) -> pd.Series:
        """Each row's value, by the first rule that gives one."""
        self.rules, self.origin = rules, np.zeros(len(wanted), np.int8)
        # The rows whose value is only a lower bound.
        self.at_least = np.zeros(len(wanted), bool)
        result, open_, barred = None, wanted, wanted & False
        for number, rule in enumerate(rules):
            rows = meeting(self.sheet, open_, rule.when, rule.unless)
            values, bad = self._evaluate(rule, rows)
            given = rows & values.notna().to_numpy()
            self.origin[given] = number
            if rule.unconfirmed and given.any():
                self.found.notes.append(f"Unconfirmed, in {self.sheet.name}, {self.measure.name}: {rule.unconfirmed}.")
            if rule.value == "missing" and any(other.inputs for other in rules):
                barred |= rows
            elif rule.unless and rule.inputs:
                barred |= meeting(self.sheet, open_, rule.when, {}) & ~rows
            result = values.where(given, result if result is not None else None)
            # A bad cell is missing; a later rule must not paper over it. Nor over a stated "missing".
            open_ = open_ & ~given & ~bad & ~(rows & (rule.value is not None))
        assert result is not None
        lines = self.sheet.lines[barred & result.isna().to_numpy()].tolist()
        why = "a rating or another condition rules it out"
        self.found.unread += [Unread(self.sheet.name, why, line, self.measure.name) for line in lines]
        return result

    def cell(self, row: int) -> tuple[str, str] | None:
        """The header and the text behind a row's value, where a single cell gave it."""
        columns = [self.sheet.column(name) for name in self.rules[self.origin[row]].inputs]
        return (columns[0].header, columns[0].strings[columns[0].rows[row]]) if len(columns) == 1 else None

    def originals(self) -> np.ndarray | None:
        """Each row's cell, where it was decoded or converted; None if no rule does either."""
        texts = None
        for number, rule in enumerate(self.rules):
            is_date = self.measure.kind == "date" or self.measure.partial_date
            decodes = rule.codes is not None or rule.unit or self.measure.spellings or is_date
            if rule.column and decodes:
                column, rows = self.sheet.column(rule.column), self.origin == number
                as_stored = column.is_in([str(level) for level in self.measure.spellings] if rule.codes is None else [])
                same = self._is_blank(rule, column) | as_stored | matching(column.texts, r"^\d{4}-\d\d-\d\d$")
                if not same.all():
                    texts = np.full(len(rows), None) if texts is None else texts
                    texts[rows] = np.where(same, None, column.strings)[column.rows[rows]]  # type: ignore[call-overload]
        return texts

    def _evaluate(self, rule: Rule, rows: np.ndarray) -> tuple[pd.Series, np.ndarray]:
        if rule.value is not None:
            return self._series([self._chosen(rule.value)]).repeat(len(rows)).reset_index(drop=True), rows & False
        self._require_unit(rule)
        columns = [self.sheet.column(name) for name in rule.inputs]
        parts = [self._part(rule, column, rows) for column in ([self._joined(rule, columns)] if rule.join else columns)]
        values, bad = parts[0][0], np.any([flags for _, flags in parts], axis=0)
        for part, _ in parts[1:]:
            values = values / part.where(part != 0) if rule.ratio else values * part if rule.product else values + part
        if rule.mean:
            values = values / len(parts)
        if rule.unit:
            # Rounding removes the noise of 1.234 * 1000.
            values = (values * UNITS[self.measure.unit][rule.unit]).round(6 if self.measure.unit == "mm3" else 12)
        return values, bad

    def _require_unit(self, rule: Rule) -> None:
        header = self.sheet.header
        if self.measure.unit == "months" and rule.column and not rule.unit:
            for p in header.matches(rule.column):
                if unit := header.variable(p).duration:
                    raise UserError(
                        f"In {header.name}, '{header.names[p]}' is a length of time in {unit}, and {self.measure.name} "
                        "is in months. Make it a plain number of months, or give its rule a unit in a mapping."
                    )

    def _joined(self, rule: Rule, columns: list[Column]) -> Column:
        """Columns such as year, month and day as one text; blank if all of them are blank or -4."""
        parts, blank = [], True
        for column in columns:
            absent, texts = column.blank | (column.strings == "-4"), column.texts
            if self.measure.partial_date:
                absent |= self._is_missing_code(rule, column)
                texts = pc.if_else(absent, "", texts)
            parts.append(pc.replace_substring_regex(texts, r"\.0+$", "").take(column.rows))
            blank &= absent[column.rows]
        text = pc.if_else(blank, "", pc.binary_join_element_wise(*parts, "-"))
        return Column.of("-".join(column.header for column in columns), text)

    def _part(self, rule: Rule, column: Column, rows: np.ndarray) -> tuple[pd.Series, np.ndarray]:
        """One column's values by row, and which rows hold a bad cell. Bad cells are reported."""
        raw, absent = column, self._is_blank(rule, column) | self._is_missing_code(rule, column)
        if rule.pattern:
            found = [rule.pattern.search(normalize("NFKC", text)) for text in column.strings]
            absent |= np.array([match is not None and match[1] is None for match in found], bool)
            column = Column(column.header, pa.array([(f and f[1]) or "" for f in found], pa.string()), column.rows)
        values, absent, problem = self._parse(rule, column, absent, rows)
        values = values.where(~absent, None)
        unreadable = ~absent & values.isna().to_numpy()
        if unreadable.any():
            unreadable &= ~matching(raw.texts, _MISSING)
            unreadable &= bool(self.measure.spellings) | ~matching(raw.texts, _MISSING_NUMBER)
        bad = rows & unreadable[column.rows]
        self._report(raw, bad, problem, "bad_cell", "blanked")
        return values.take(column.rows).reset_index(drop=True), bad

    def _is_blank(self, rule: Rule, column: Column) -> np.ndarray:
        """A word such as "none" is a blank, unless the rule gives it a meaning."""
        named = set(map(plain, rule.codes or ())) - {""}
        return (
            column.blank & np.array([plain(text) not in named for text in column.strings], bool)
            if named
            else column.blank
        )

    def _is_missing_code(self, rule: Rule, column: Column) -> np.ndarray:
        codes = rule.missing
        if codes is None:
            codes = [] if self.measure.name == "participant_id" else self.table.missing
        words = {plain(code) for code in codes if isinstance(code, str)}
        found = np.zeros(len(column.texts), bool)
        if words:
            found |= np.array([plain(text) in words for text in column.strings], bool)
        if numbers := [code for code in codes if not isinstance(code, str)]:
            found |= np.isin(self.sheet.numbers(column), numbers)
        return found

    def _parse(
        self, rule: Rule, column: Column, absent: np.ndarray, rows: np.ndarray
    ) -> tuple[pd.Series, np.ndarray, str]:
        """The distinct texts' values, which of them mean "missing", and the words for a bad one."""
        measure = self.measure
        if rule.codes is not None or measure.spellings:
            codes = self._codes(rule)
            keys = [lookup(text, codes) for text in column.strings]
            self._count_matches(column, keys, codes, rows & ~absent[column.rows])
            stated = np.array([key is not None and codes[key] is None for key in keys], bool)
            values = self._series([None if key is None else codes[key] for key in keys])
            return values, absent | stated, "not a known code or category"
        if measure.kind == "date":
            return self.sheet.dates(column, absent, births=measure.name == "birth_date"), absent, "not a date"
        if measure.partial_date:
            partial = self._series([partial_date(text) for text in column.strings])
            whole = self.sheet.dates(column, absent | partial.notna().to_numpy(), births=False)
            return partial.where(whole.isna(), whole.dt.strftime("%Y-%m-%d")), absent, "not a date, a month or a year"
        if measure.kind == "text":
            texts = (
                pc.utf8_lower(pc.utf8_normalize(column.texts, "NFKC")) if measure.name == "visit_code" else column.texts
            )
            if measure.name == "participant_id" and (rounded := matching(texts, _UNSURE_ID)).any():
                raise UserError(
                    f"{self.sheet.where(column, column.strings[rounded][0])} is an id that a spreadsheet has rounded, "
                    "so different people may share it. Export the table again with the ids as text."
                )
            # A column of whole numbers that went through floating point: 7.0 is the id or code 7.
            if (measure.part == "key" or measure.name in SETTINGS) and (absent | matching(texts, r"^[0-9]+\.0$")).all():
                texts = pc.utf8_slice_codeunits(texts, 0, -2)
            values = self._series(texts.to_numpy(zero_copy_only=False))
            if measure.name in SETTINGS:
                values = _commonest_spelling(values, np.bincount(column.rows, minlength=len(values)))
            return values.where(values != "", None), absent, "not in the expected form"
        numbers = self._numbers(column, rows)
        if measure.unit == "mm3" and measure.part == "mri":
            absent = absent | (numbers == 0)
        if rule.parts:
            numbers = np.where((numbers >= rule.parts[0]) & (numbers <= rule.parts[1]), numbers, np.nan)
            return pd.Series(numbers), absent, "not a number from {:g} to {:g}".format(*rule.parts)
        return pd.Series(numbers), absent, "not a number"

    def _numbers(self, column: Column, rows: np.ndarray) -> np.ndarray:
        if not self.measure.censored:
            return self.sheet.numbers(column)
        bounds = Column(column.header, pc.replace_substring_regex(column.texts, _BOUND, ""), column.rows)
        numbers = self.sheet.numbers(bounds)
        censored = pc.not_equal(bounds.texts, column.texts).to_numpy(zero_copy_only=False) & ~np.isnan(numbers)
        self._report(column, rows & censored[column.rows], "only a bound, which is stored", "censored", "flagged")
        self.at_least |= rows & (censored & matching(column.texts, _LOWER_BOUND))[column.rows]
        return numbers

    def _count_matches(
        self, column: Column, keys: list[str | None], codes: dict[str, object], rows: np.ndarray
    ) -> None:
        """A pattern can match what its author never thought of, so the user is shown what it did."""
        counts = np.bincount(column.rows[rows], minlength=len(keys))
        for text, key, count in zip(column.strings, keys, counts.tolist(), strict=True):
            if count and key and "*" in key and codes[key] is not None:
                self.found.matched[f"{column.header} '{key}' gave {codes[key]} for", text] += count

    def _codes(self, rule: Rule) -> dict[str, object]:
        codes, written = dict[str, object](), dict[str, object]()
        for keys, value in (rule.codes or {}).items():
            for key in spread(keys):
                first = written.setdefault(plain(key), key)
                if str(first) != str(key) and codes[plain(key)] != self._chosen(value):
                    raise UserError(
                        f"The mapping's codes '{first}' and '{key}' for {self.measure.name} differ only in case or "
                        "punctuation, which are ignored. Recode one of them in the file."
                    )
                codes[plain(key)] = self._chosen(value)
        for level, spellings in self.measure.spellings.items():
            # Once a mapping lists codes, a number means only what it says.
            for word in spellings:
                if rule.codes is None or not word.isdigit():
                    codes.setdefault(plain(word), level)
        return codes

    def _chosen(self, value: Scalar) -> object:
        if isinstance(value, str) and value.startswith("$"):
            value = self.sheet.export.options[value[1:]]
        return None if value == "missing" else value

    def _series(self, values: list | np.ndarray) -> pd.Series:
        return pd.Series(values, dtype=float if self.measure.kind in ("number", "integer") else object)

    def _report(self, column: Column, rows: np.ndarray, problem: str, kind: str, action: str) -> None:
        name, field = self.sheet.name, self.measure.name
        if rows.any():
            cells = zip(self.sheet.lines[rows].tolist(), column.strings[column.rows[rows]], strict=True)
            self.found.issues += [
                Issue(name, at, column.header, text, problem, kind, action, field) for at, text in cells
            ]


def _commonest_spelling(texts: pd.Series, counts: np.ndarray) -> pd.Series:
    """York and york are one site."""
    by_use = texts.iloc[np.argsort(-counts, kind="stable")]
    return by_use.groupby(by_use.str.normalize("NFKC").str.casefold()).transform("first").sort_index().astype(object)


def spread(key: str) -> Iterable[object]:
    """`2..5` stands for the codes 2, 3, 4 and 5."""
    ends = re.fullmatch(r"(\d{1,4})\.\.(\d{1,4})", key)
    return range(int(ends[1]), int(ends[2]) + 1) if ends else [key]
