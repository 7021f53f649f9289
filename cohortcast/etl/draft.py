"""Drafting a mapping from a table's headers and values. Whatever would be a guess is left as a comment."""

import json
import re

import numpy as np
import pandas as pd

from cohortcast.errors import UserError
from cohortcast.etl.files.cells import Column, Sheet, plain
from cohortcast.etl.files.listing import Export
from cohortcast.etl.files.sheets import Header, candidate_headers, read_body, simplify
from cohortcast.schema.catalogue import CATALOGUE, TIMES, Measure

# Common headers for each field, besides its own name, as patterns over `simplify`.
_ALIASES = {
    "participant_id": r"(subj(ect)?|participant|patient|person|study|sub|pt|record)_?(id|no|number)?|r?id",
    "visit_code": r"viscode2?|wave|visit(_?(no|num|number))?|session(_id)?",
    "visit_date": r"(visit|exam|assessment|examination)?_?date(_of_(visit|assessment))?|visdate",
    "month": r"(day|week|month|year)s?(_(since|from|after|to|bl).*)?|(time|delay|follow_?up)_.*(days|months|years)",
    "age": r"age_(at_)?(visit|years|exam)",
    "birth_date": r"dob|date_of_birth|birth_?(year|date)|year_of_birth",
    "sex": r"gender|m_f|ptgender",
    "education_years": r"educ?|education|pteducat|years_(of_)?education",
    "married": r"marital(_status)?",
    "apoe4": r"apoe_?e4(_count)?",
    "diagnosis": r"dx|diag|group|status",
    "mmse": r"mms|mmse_?(total|score)|mmscore",
    "cdr_global": r"cdr|cdglobal|cdrglob|cdrtot|global_cdr",
    "cdr_sb": r"cdrsb|cdrsum|cdr_sob|sumbox",
    "icv": r"e?tiv|intracranial_?vol(ume)?",
    "hippocampus": r"hippo(campal)?(_?vol(ume)?)?",
    "ventricles": r"ventric(le|ular)(_?vol(ume)?)?",
    "whole_brain": r"(whole|total)_?brain(_?vol(ume)?)?",
    "mid_temporal": r"midtemp",
}
_SENTINELS = (-1, -4, -7, -8, -9, -99, -999, 88, 95, 96, 97, 98, 99, 888, 999, 9999)


def draft_mapping(export: Export) -> tuple[str, Header, int]:
    """A mapping's text for the table that has the most fields, that table's header, and the number of its fields."""
    headers = [header for file in export.files[:50] for header in candidate_headers(file, export.encoding)]
    if not headers:
        raise UserError(f"{export.files[0].name} is empty.")
    header = max(headers, key=lambda h: (len(fields_in(h)), sum(map(bool, h.names))))
    fields = {field: at for at, name in reversed(list(enumerate(header.names))) if (field := field_for(name))}
    if not fields:
        fields = {"participant_id": 0}
    sheet = Sheet(header, read_body(header, sorted(fields.values()), export.encoding), export)
    people = sheet.columns[fields["participant_id"]].rows if "participant_id" in fields else None
    lines = ["[tables.visits.columns]"]
    for name in (name for name in CATALOGUE if name in fields):
        lines.append(_line(CATALOGUE[name], sheet, sheet.columns[fields[name]], people))
    if "participant_id" not in fields:
        lines.append('# participant_id = "?"  # needed: the column that names each person')
    if not set(fields) & set(TIMES):
        lines.append('# visit_date = "?"  # needed, or else: month = { from = "?", unit = "days" }')
    if others := [name for at, name in enumerate(header.names) if at not in fields.values() and name.strip()]:
        lines.append(f"# Not recognised: {_quoted(others[:40])}")
    return "\n".join(lines), header, len(fields)


def field_for(header: str) -> str | None:
    name = simplify(header)
    if name in CATALOGUE and CATALOGUE[name].part != "mark":
        return name
    return next((field for field, alias in _ALIASES.items() if re.fullmatch(alias, name)), None)


def fields_in(header: Header) -> set[str]:
    """The fields that a row's cells could be the headers of."""
    return {field for name in header.names if (field := field_for(name))}


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _line(measure: Measure, sheet: Sheet, column: Column, people: np.ndarray | None) -> str:
    keys, doubt = {"from": _quoted(column.header)}, ""
    if measure.spellings:
        words = {plain(word) for spellings in measure.spellings.values() for word in spellings}
        if unknown := sorted({text for text in column.strings[~column.blank] if plain(text) not in words})[:12]:
            keys["codes"] = "{ " + ", ".join(f'{_quoted(text)} = "?"' for text in unknown) + " }"
            doubt = f"say which of {_quoted(list(measure.spellings))} each code is"
    elif measure.name == "month":
        unit = re.findall("day|week|month|year", column.header.lower())[0] + "s"
        keys |= {"unit": _quoted(unit)} if unit != "months" else {}
    elif measure.limits and len(values := sheet.numbers(column)[column.rows]) and not np.isnan(values).all():
        low, high = measure.limits
        if codes := [code for code in _SENTINELS if code in values and not low <= code <= high]:
            keys["missing"] = str(codes)
        typical = np.nanmedian(values[~np.isin(values, codes)]) if not np.isin(values, codes).all() else low
        if measure.unit == "mm3" and low <= typical * 1000 <= high:
            keys["unit"] = '"cm3"'
        elif not low <= typical <= high:
            doubt = f"its median, {typical:g}, is outside {low:,} to {high:,}"
        elif measure.name == "education_years" and np.nanmax(values) < 8:
            doubt = "these look like levels, not years"
    if measure.name in ("diagnosis", "age") and people is not None:
        by_person = pd.Series(column.rows).groupby(people)
        if (by_person.size() > 1).sum() > 5 and by_person.nunique().max() == 1:
            doubt = "it never changes within a person, so it is from baseline or from hindsight, not from each visit"
    rule = (
        keys["from"] if len(keys) == 1 else "{ " + ", ".join(f"{key} = {value}" for key, value in keys.items()) + " }"
    )
    return f"# {measure.name} = {rule}  # {doubt}" if doubt else f"{measure.name} = {rule}"
