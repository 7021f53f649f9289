"""Value labels: whether a field reads a cell as its code or as its label, and what they say of a user's measure."""

import re
from collections.abc import Iterable
from copy import copy

import pyarrow as pa

from cohortcast.errors import UserError
from cohortcast.etl.fields import spread
from cohortcast.etl.files.cells import Column, Sheet, lookup, plain
from cohortcast.etl.files.sheets import Header
from cohortcast.etl.files.typed import Variable
from cohortcast.etl.mapping import Declaration, Table
from cohortcast.schema.catalogue import MARKER, Measure

# The labels of a code that stands for no value, whether or not the file declares it missing.
_NO_VALUE = re.compile(
    r"(missing|unknown|refused|n ?a|no answer|don t know|do not know"
    r"|not (done|known|asked|applicable|available|assessed|answered|reported|recorded|tested))"
    r"( (not \w+|data|value|unknown|missing))?"
)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def means_missing(label: str) -> bool:
    return bool(_NO_VALUE.fullmatch(plain(label)))


def as_meant(sheet: Sheet, table: Table, name: str) -> Sheet:
    """The sheet as one field's rules are to see it."""
    rules = table.columns[name]
    places = {p for rule in rules for wanted in rule.inputs for p in sheet.header.matches(wanted)}
    labelled = [p for p in places if p in sheet.columns and sheet.columns[p].synonyms]
    if not labelled:
        return sheet
    codes = {plain(key) for rule in rules for keys in rule.codes or () for key in spread(keys)}
    missing = {plain(code) for rule in rules for code in (table.missing if rule.missing is None else rule.missing)}
    seen, measure = copy(sheet), table.measure(name)
    seen.columns = sheet.columns | {
        p: _read(sheet.columns[p], sheet.header.variable(p), measure, codes, missing) for p in labelled
    }
    return seen


def _read(column: Column, variable: Variable, measure: Measure, codes: set[str], missing: set[str]) -> Column:
    """A code that the mapping lists means what it says there. Any other is read as its label, if that can be."""
    by_label = bool(codes) or takes_labels(measure, variable, column)
    kept = codes | {plain(word) for words in measure.spellings.values() for word in words if not word.isdigit()}
    if codes and _is_renumbered(variable) and _lists_labels(codes, variable, column):
        kept = set()
    texts, synonyms = [], []
    for code, label in zip(column.strings, column.synonyms, strict=True):
        is_absent = missing & {plain(code), plain(label)} or (means_missing(label) and not lookup(label, codes))
        text = code if plain(code) in kept else "" if is_absent else label if by_label else code
        texts.append(text)
        synonyms.append(label if text == code else code)
    return Column(column.header, pa.array(texts, pa.string()), column.rows, synonyms)


def takes_labels(measure: Measure, variable: Variable, column: Column) -> bool:
    if measure.name == "participant_id":
        # Stata's `encode` numbers the ids, and keeps them as labels. Labels with no digit may be names.
        return all(re.search(r"\d", label) for label in variable.labels.values())
    if measure.spellings or measure.kind in ("text", "date") or _is_renumbered(variable):
        return True
    if measure.name.startswith(MARKER):
        return False
    # With labels such as 2 = "0.5 questionable", the codes are no values of a built-in measure.
    starts = ((code, _NUMBER.match(label)) for code, label in variable.labels.items())
    return any(n and plain(n[0]) != plain(code) for code, n in starts) or _counts_categories(measure, variable, column)


def _counts_categories(measure: Measure, variable: Variable, column: Column) -> bool:
    """Whether the codes only number a list of words, as in 1 = "Primary", 2 = "Secondary" for years of education."""
    labels = {plain(code): label for code, label in variable.labels.items()}
    if not set(map(plain, column.strings[~column.blank])) <= labels.keys():
        return False
    words = {code: label for code, label in labels.items() if not means_missing(label)}
    if len(words) < 2 or any([plain(n[0]) for n in _NUMBER.finditer(label)] == [code] for code, label in words.items()):
        return False
    counts = [{plain(start + n) for n in range(len(words))} for start in (0, 1)]
    return set(words) in counts and set(words) != set(map(plain, measure.levels[: len(words)]))


def _is_renumbered(variable: Variable) -> bool:
    """Whether the labels are numbers, and the codes others."""
    labels = {code: label for code, label in variable.labels.items() if not means_missing(label)}
    return are_numbers(labels.values()) and any(plain(code) != plain(label) for code, label in labels.items())


def are_numbers(texts: Iterable[str]) -> bool:
    return all(_NUMBER.fullmatch(text.strip()) for text in texts)


def _lists_labels(codes: set[str], variable: Variable, column: Column) -> bool:
    of_codes, of_labels = (len(codes & set(map(plain, side))) for side in (variable.labels, variable.labels.values()))
    if of_codes == of_labels:
        raise UserError(
            f"The column '{column.header}' has numbers as its value labels, and the mapping's codes could be those or "
            "the numbers behind them. List every one of either kind."
        )
    return of_labels > of_codes


def declared(table: Table, header: Header) -> Table:
    """The table with the description, range or choices that the file gives for each of the user's own measures."""
    if not header.variables:
        return table
    markers = dict(table.markers)
    for name, marker in table.markers.items():
        rule, *others = table.columns[MARKER + name]
        if not others and rule.column and (places := header.matches(rule.column)):
            variable, own = header.variable(places[0]), marker.declaration.model_dump(exclude_defaults=True)
            is_raw = not (rule.codes or rule.pattern or own.keys() & {"minimum", "maximum", "levels"})
            known = {"description": variable.title or None} | (_valid_values(variable) if is_raw else {})
            markers[name] = marker.model_copy(update={"declaration": Declaration.model_validate(known | own)})
    return table.model_copy(update={"markers": markers})


def _valid_values(variable: Variable) -> dict:
    if variable.is_closed and are_numbers(variable.labels) and not _is_renumbered(variable):
        return {"levels": sorted({float(plain(code)) for code in variable.labels})}
    return {"minimum": variable.minimum, "maximum": variable.maximum}
