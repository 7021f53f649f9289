"""A mapping's `when` and `unless`, row by row."""

import numpy as np

from cohortcast.etl.files.cells import Sheet, lookup, plain
from cohortcast.etl.mapping import Comparison, Conditions


def meeting(sheet: Sheet, rows: np.ndarray, when: Conditions, unless: Conditions) -> np.ndarray:
    """Those of the rows that meet every `when` and no `unless`."""
    return np.all([rows, *_holds(sheet, when), *(~met for met in _holds(sheet, unless))], axis=0)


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
            codes = {plain(code) for code in test}
            keys = [lookup(text, codes) for text in column.strings]
            # A word such as "none" is a blank, unless the condition names it.
            blank = [key == plain(text) or "" in codes for key, text in zip(keys, column.strings, strict=True)]
            fits = np.where(column.blank, blank, [key is not None for key in keys]).astype(bool)
            if column.synonyms:
                fits |= [lookup(text, codes) is not None for text in column.synonyms]
            met.append(fits[column.rows])
    return met


def _row_numbers(sheet: Sheet, name: str) -> np.ndarray:
    if not sheet.has(name):
        return np.full(len(sheet.lines), np.nan)
    column = sheet.column(name)
    return sheet.numbers(column)[column.rows]
