"""The checks that every adapter's rows pass."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortcast.errors import UserError, require_known
from cohortcast.etl.rows import CELL, MARKER_VALUES, Issue, Rows, has_any
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import (
    CATALOGUE,
    DEATH_FIELDS,
    MARKER,
    MARKER_NAME,
    PARTS,
    PERSON_FIELDS,
    REGIONS,
    TIMES,
    VISIT_FIELDS,
    Measure,
)
from cohortcast.schema.checks import invalid_cells
from cohortcast.schema.measures import own_measure

IN_THE_FUTURE = "a date in the future"
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_DATES = [name for name, measure in CATALOGUE.items() if measure.kind == "date" or measure.partial_date]


def checked(rows: Rows) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to store, with bad cells blanked, and their issues. A mostly bad table is refused."""
    frame = rows.frame[[name for name in rows.frame if not name.startswith("_")]]
    _require_fields(frame)
    own = {name: rows.measures.get(name) or own_measure(name) for name in frame if name.startswith(MARKER)}
    rows.measures, measures = own, CATALOGUE | own
    frame, invalid = invalid_cells(frame if frame.index.is_unique else frame.reset_index(drop=True), measures)
    issues = list(rows.issues)

    def report(name: str, values: pd.Series, problem: str, kind: str) -> None:
        for (row, value), (file, line) in zip(
            values.items(), frame.loc[values.index, ["file", "line"]].to_numpy(), strict=True
        ):
            header, text = rows.cell(name, row) or (name, _as_text(value))
            issues.append(Issue(file, line, header, text, problem, kind, "blanked", name))

    for name, values in invalid.items():
        report(name, values, f"not a valid {name.removeprefix(MARKER)}: {measures[name].comment}", "out_of_range")
    for name in (name for name in _DATES if name in frame):
        # A day's grace, for a visit in a time zone that is ahead of this one.
        if (future := pd.to_datetime(frame[name], format="ISO8601") > pd.Timestamp(date.today() + timedelta(1))).any():
            report(name, frame[name][future], IN_THE_FUTURE, "bad_cell")
            frame[name] = frame[name].mask(future)
    if "age_is_bound" in frame and (unplaced := _only_bounds(frame)).any():
        report("age", frame["age"][unplaced], "only a bound, which cannot tell this person's visits apart", "bad_cell")
        frame["age"] = frame["age"].mask(unplaced)
    _refuse_bad_columns(frame, issues)
    _refuse_other_scales(frame)
    if "mri_software" in frame:
        frame["mri_software"] = frame["mri_software"].where(has_any(frame, ["icv", *REGIONS]), None)
    kept, issues = _drop_unplaceable(frame, issues)
    # Such a person must not pass for alive.
    issues = [i._replace(kind="unreadable_death") if i.field in DEATH_FIELDS else i for i in issues]
    found = pd.DataFrame(issues, columns=Issue._fields).drop(columns="field")
    if issues:
        owners = frame[["file", "line", "participant_id"]].drop_duplicates(["file", "line"])
        owner = found[["file", "line"]].merge(owners, how="left")["participant_id"].astype(object)
        found["participant_id"] = owner.where(owner.notna(), found["participant_id"])
    if (bare := ~has_any(kept, [*TIMES, "visit_code", *PERSON_FIELDS])).any():
        places = zip(kept["file"][bare], kept["line"][bare].tolist(), strict=True)
        rows.unread += [Unread(file, f"the table '{rows.table}' finds only an id there", line) for file, line in places]
    return _markers_apart(kept[~bare], own), found


def _require_fields(frame: pd.DataFrame) -> None:
    for name in frame:
        if not (name.startswith(MARKER) and MARKER_NAME.fullmatch(name.removeprefix(MARKER))):
            require_known("column from the adapter", name.removeprefix(CELL), [*CATALOGUE, "file", "line"])
    if lacking := {"file", "line", "participant_id"} - set(frame):
        raise UserError(f"The adapter's rows need the columns {', '.join(sorted(lacking))}.")


def _as_text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _only_bounds(frame: pd.DataFrame) -> pd.Series:
    """The rows whose only time is an age such as 89+, where their person has several."""
    bounded = frame["age_is_bound"].notna() & ~has_any(frame, ["visit_date", "month"])
    return bounded & (bounded.groupby(frame["participant_id"]).transform("sum") > 1)


def _markers_apart(frame: pd.DataFrame, own: dict[str, Measure]) -> pd.DataFrame:
    """Give a row's values of a user's own measures a record of their own, after the row's."""
    if not own:
        return frame
    values = np.column_stack([_as_numbers(frame[name], measure) for name, measure in own.items()])
    filled = ~np.isnan(values)
    rows = np.flatnonzero(filled.any(axis=1))
    rest = frame.drop(columns=list(own))
    place = ["file", "line", "participant_id", "visit_code", *TIMES, "joins_visit", "age_is_bound"]
    records = rest[[name for name in place if name in rest]].take(rows).assign(**{MARKER_VALUES: rows})
    # In a table of scans or samples, they go with those to the nearest visit.
    if set(rest) & set(VISIT_FIELDS) and not set(rest) & set(PARTS["clinical"]):
        records["joins_visit"] = True
    # A row that has nothing else needs only the one record.
    if set(rest) <= set(place):
        rest = rest[~filled.any(axis=1)]
    both = pd.concat([rest, records]).sort_values("line", kind="stable", ignore_index=True)
    which = np.nonzero(filled)[1].astype(np.int16)
    names = pa.DictionaryArray.from_arrays(which, [name.removeprefix(MARKER) for name in own])
    maps = pa.MapArray.from_arrays(np.append(0, filled.sum(axis=1).cumsum()), names, values[filled])
    both[MARKER_VALUES] = pd.arrays.ArrowExtensionArray(maps.take(pa.array(both[MARKER_VALUES], pa.int64())))
    return both


def _as_numbers(cells: pd.Series, measure: Measure) -> np.ndarray:
    if measure.kind == "text":
        cells = cells.map({level: place for place, level in enumerate(measure.levels)})
    return pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)


def _mostly(bad: int, good: int) -> bool:
    # One bad cell is a slip, even in a file of one row.
    return bad > max(good, 1)


def _refuse_bad_columns(frame: pd.DataFrame, issues: list[Issue]) -> None:
    blanked = {(issue.field, issue.file, issue.line): issue for issue in issues if issue.action == "blanked"}
    for name, bad in Counter(name for name, _, _ in blanked).items():
        if name in frame and _mostly(bad, good := frame[name].count()):
            first = next(issue for issue in blanked.values() if issue.field == name)
            raise UserError(
                f"{first.file}: {bad:,} of {bad + good:,} values in the column '{first.column_name}' are out of "
                f"range or unreadable. On line {first.line}, '{first.value}' is {first.problem}. Is it the right "
                "column, in the right unit? A mapping file can declare units, codes and missing codes."
            )


def _refuse_other_scales(frame: pd.DataFrame) -> None:
    """Scores that were scaled to 0-1, or standardised, can lie within the range and still not be points."""
    for name in (name for name in frame if name in CATALOGUE):
        if CATALOGUE[name].unit != "points" and not CATALOGUE[name].never_all_low:
            continue
        values = frame[name].dropna().to_numpy(float)
        if len(values) < 2 or values.max() > 4:
            continue
        # Scores go in halves and thirds at the finest. Zero is zero on any scale.
        sixths = values[values != 0] * 6
        fractions = np.abs(sixths - sixths.round()) > 0.05
        all_low = CATALOGUE[name].never_all_low and values.max() <= 1 and (len(values) > 2 or (values % 1).any())
        if all_low or _mostly(fractions.sum(), (~fractions).sum()):
            raise UserError(
                f"{frame['file'].iloc[0]}: {name} never passes {values.max():g}, so it is on another scale than "
                f"{CATALOGUE[name].comment}. Give the raw values, or map the column as a marker of your own."
            )


def _drop_unplaceable(frame: pd.DataFrame, issues: list[Issue]) -> tuple[pd.DataFrame, list[Issue]]:
    """Drop the rows with no id, and those with measurements but no time."""
    ids = frame["participant_id"]
    # A spreadsheet's row of totals is nobody.
    nameless = ids.isna() | ids.isin([spelt for word in _TOTALS for spelt in (word, word.title(), word.upper())])
    timeless = ~has_any(frame, [*TIMES, "visit_code"]) & ~nameless
    if timeless.any():
        timeless &= has_any(frame, [*VISIT_FIELDS, *(name for name in frame if name.startswith(MARKER))])
    for kind, lost, fields in [("no_id", nameless, ["participant_id"]), ("no_time", timeless, TIMES)]:
        places = set(zip(frame["file"][lost], frame["line"][lost], strict=True))
        causes = {at for at, i in enumerate(issues) if i.field in fields and (i.file, i.line) in places}
        issues = [i._replace(action="dropped") if at in causes else i for at, i in enumerate(issues)]
        unexplained = sorted(places - {(issues[at].file, issues[at].line) for at in causes})
        problem = "the row has no participant id" if kind == "no_id" else "the row has no date, month or age"
        issues += [Issue(file, line, fields[0], None, problem, kind, "dropped") for file, line in unexplained]
    kept = frame[~(nameless | timeless)]
    dropped = [issue for issue in issues if issue.action == "dropped" and issue.kind != "unmatched_scan"]
    if _mostly(len(dropped), len(kept)) or (dropped and kept.empty):
        first = dropped[0]
        cause = first.problem if first.problem.endswith("?") else f"{first.problem}."
        from_r = " R's write.table adds a cell to each row, unless row.names = FALSE." * (first.kind == "overlong")
        raise UserError(
            f"{first.file}: {len(dropped):,} of {len(dropped) + len(kept):,} rows cannot be used. "
            f"On line {first.line}: {cause}{from_r} Mend the file and ingest it again."
        )
    return kept, issues
