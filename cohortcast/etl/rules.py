"""Applying a mapping's rules to one table."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortcast.etl.cells import Column, Sheet, lookup, plain
from cohortcast.etl.mapping import UNITS, Comparison, Conditions, Rule, Scalar, Skip, Table
from cohortcast.etl.numbers import matching
from cohortcast.etl.rows import Issue, Rows
from cohortcast.schema.catalogue import Measure

_BOUND = r"^[<>\x{2264}\x{2265}]=?\s*|\+$"


def apply_table(table: Table, sheet: Sheet) -> Rows:
    """Fill each field by the first of its rules that gives a value."""
    wanted = _rows_to_read(table, sheet)
    issues = [Issue.overlong(sheet.name, line) for line in sheet.overlong]
    fields, origins = {}, {}
    for name, rules in table.columns.items():
        usable = [rule for rule in rules if all(map(sheet.has, rule.needs))]
        if usable:
            filling = _Field(sheet, table, table.measure(name), issues)
            fields[name], origins[name] = filling.fill(usable, wanted), (usable, filling)

    def cell(name: str, row: int) -> tuple[str, str] | None:
        if name not in origins:
            return None
        rules, filling = origins[name]
        columns = [sheet.column(part) for part in rules[filling.origin[row]].inputs]
        return (columns[0].header, columns[0].strings[columns[0].rows[row]]) if len(columns) == 1 else None

    frame = pd.DataFrame({"file": sheet.name, "line": sheet.lines, **fields})
    return Rows(frame if wanted.all() else frame[wanted], issues, cell)


def _applies(sheet: Sheet, rule: Rule | Skip, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that meet every `when` and no `unless`."""
    return np.all([rows, *_holds(sheet, rule.when), *(~met for met in _holds(sheet, rule.unless))], axis=0)


def _holds(sheet: Sheet, conditions: Conditions) -> list[np.ndarray]:
    """For each condition, the rows that meet it. No row meets one on an absent column."""
    met = []
    for name, test in conditions.items():
        if not sheet.has(name):
            met.append(np.zeros(len(sheet.lines), bool))
        elif isinstance(test, Comparison):
            value = _row_numbers(sheet, name)
            met += [value >= _row_numbers(sheet, test.at_least)] if test.at_least else []
            met += [value < _row_numbers(sheet, test.below)] if test.below else []
        else:
            column = sheet.column(name)
            codes: dict[str, object] = {plain(code): True for code in test}
            found = np.array([lookup(text, codes)[0] for text in column.strings], bool)
            met.append(np.where(column.blank, "" in codes, found)[column.rows])
    return met


def _row_numbers(sheet: Sheet, name: str) -> np.ndarray:
    if not sheet.has(name):
        return np.full(len(sheet.lines), np.nan)
    column = sheet.column(name)
    return sheet.numbers(column)[column.rows]


def _rows_to_read(table: Table, sheet: Sheet) -> np.ndarray:
    """All rows but the empty ones, repeats of the header, and those that the mapping skips."""
    empty = np.ones(len(sheet.lines), bool)
    for column in sheet.columns.values():
        empty &= (column.blank | pc.equal(column.texts, column.header).to_numpy(zero_copy_only=False))[column.rows]
    wanted = ~empty
    for skip in table.skip:
        skipped = _applies(sheet, skip, wanted)
        if skipped.any():
            sheet.export.notes.append(f"{sheet.name}: left out {skipped.sum():,} row(s): {skip.why}.")
        wanted &= ~skipped
    return wanted


@dataclass
class _Field:
    sheet: Sheet
    table: Table
    measure: Measure
    issues: list[Issue]

    def fill(self, rules: list[Rule], wanted: np.ndarray) -> pd.Series:
        self.origin = np.zeros(len(wanted), np.int8)
        result, open_ = None, wanted
        for number, rule in enumerate(rules):
            rows = _applies(self.sheet, rule, open_)
            values, bad = self._evaluate(rule, rows)
            given = rows & values.notna().to_numpy()
            self.origin[given] = number
            if rule.unconfirmed and given.any():
                self.sheet.export.notes.append(
                    f"Unconfirmed, in {self.sheet.name}, {self.measure.name}: {rule.unconfirmed}."
                )
            result = values.where(given, result if result is not None else None)
            # A bad cell is missing; a later rule must not paper over it. Nor over a stated "missing".
            open_ = open_ & ~given & ~bad & ~(rows & (rule.value is not None))
        assert result is not None
        return result

    def _evaluate(self, rule: Rule, rows: np.ndarray) -> tuple[pd.Series, np.ndarray]:
        if rule.value is not None:
            return self._series([self._chosen(rule.value)]).repeat(len(rows)).reset_index(drop=True), rows & False
        columns = [self.sheet.column(name) for name in rule.inputs]
        parts = [self._part(rule, column, rows) for column in ([_joined(columns)] if rule.join else columns)]
        values, bad = parts[0][0], np.any([flags for _, flags in parts], axis=0)
        for part, _ in parts[1:]:
            values = values / part.where(part != 0) if rule.ratio else values * part if rule.product else values + part
        if rule.mean:
            values = values / len(parts)
        if rule.unit:
            # Rounding removes the noise of 1.234 * 1000.
            values = (values * UNITS[self.measure.unit][rule.unit]).round(6 if self.measure.unit == "mm3" else 12)
        return values, bad

    def _part(self, rule: Rule, column: Column, rows: np.ndarray) -> tuple[pd.Series, np.ndarray]:
        """One column's values by row, and which rows hold a bad cell. Bad cells are reported."""
        raw, absent = column, column.blank | self._is_missing_code(rule, column)
        if rule.pattern:
            found = [rule.pattern.search(text) for text in column.strings]
            column = Column(column.header, pa.array([(f and f[1]) or "" for f in found], pa.string()), column.rows)
        values, absent, problem = self._parse(rule, column, absent, rows)
        values = values.where(~absent, None)
        bad = rows & (~absent & values.isna().to_numpy())[column.rows]
        self._report(raw, bad, problem, "bad_cell", "blanked")
        return values.take(column.rows).reset_index(drop=True), bad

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
            found = [lookup(text, codes) for text in column.strings]
            stated = np.array([known and value is None for known, value in found], bool)
            return self._series([value for _, value in found]), absent | stated, "not a known code or category"
        if measure.kind == "date":
            return self.sheet.dates(column, absent, births=measure.name == "birth_date"), absent, "not a date"
        if measure.kind == "text":
            texts = pc.utf8_lower(column.texts) if measure.name == "visit_code" else column.texts
            # A column of whole numbers that went through floating point: 7.0 is the id or code 7.
            if measure.part == "key" and (absent | matching(texts, r"^[0-9]+\.0$")).all():
                texts = pc.utf8_slice_codeunits(texts, 0, -2)
            values = self._series(texts.to_numpy(zero_copy_only=False))
            return values.where(values != "", None), absent, "not in the expected form"
        numbers = self._numbers(column, rows)
        if measure.unit == "mm3":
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
        return numbers

    def _codes(self, rule: Rule) -> dict[str, object]:
        codes = {plain(key): self._chosen(value) for keys, value in (rule.codes or {}).items() for key in _spread(keys)}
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
            self.issues += [Issue(name, at, column.header, text, problem, kind, action, field) for at, text in cells]


def _spread(key: str) -> Iterable[object]:
    """`2..5` stands for the codes 2, 3, 4 and 5."""
    ends = re.fullmatch(r"(\d{1,4})\.\.(\d{1,4})", key)
    return range(int(ends[1]), int(ends[2]) + 1) if ends else [key]


def _joined(columns: list[Column]) -> Column:
    """Columns such as year, month and day as one text; blank if all of them are blank or -4."""
    parts = [pc.replace_substring_regex(c.texts, r"\.0+$", "").take(c.rows) for c in columns]
    blank = np.all([(column.blank | (column.strings == "-4"))[column.rows] for column in columns], axis=0)
    text = pc.if_else(blank, "", pc.binary_join_element_wise(*parts, "-"))
    return Column.of("-".join(column.header for column in columns), text)
