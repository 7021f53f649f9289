"""What a new reading of a source takes away: listing it, and refusing it until the user says so."""

import re
from dataclasses import dataclass
from pathlib import Path

from cohortcast.errors import UserError, some
from cohortcast.etl.files.listing import TEXT
from cohortcast.etl.source import Source
from cohortcast.schema import store
from cohortcast.schema.catalogue import MARKER, STORED_FIELDS, TIMES
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_FIELDS = [name for name in STORED_FIELDS if name not in ("visit_code", "screening_date")]


@dataclass
class Deleted:
    """The people and visits that went, the values that went with them or alone, and the values that changed."""

    participants: int = 0
    visits: int = 0
    values: int = 0
    changed: int = 0

    def __str__(self) -> str:
        counts = {"participant(s)": self.participants, "visit(s)": self.visits, "value(s)": self.values}
        gone = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        parts = [f"Deleted {gone}."] * bool(gone) + [f"Changed {self.changed:,} value(s)."] * bool(self.changed)
        return " ".join(parts)


def refuse_shortened(con: Connection, source: Source, ours: dict, changed_files: list[str]) -> None:
    """A copy that broke off in its last cell is a valid table, in which 28 has become 2."""
    for file in filter(None, map(source.file_of, changed_files)):
        if file.suffix not in TEXT or not file.open_line:
            continue
        if cut := con.execute(render("shortened"), ours | {"file": file.name, "size": file.size}).fetchone():
            raise UserError(
                f"{file.name} is a shortened copy of what was read before, and stops in the middle of line "
                f"{cut[0]}. Copy it again; or, if that line is right, end it with a line break."
            )


def refuse_cut_cell(con: Connection, source: Source, with_records: set[str]) -> None:
    """So is a newer version that broke off there. A list of scans has no records, and a cut moves its last scan."""
    for file in (file for file in source.files if file.suffix in TEXT and file.open_line):
        *others, last = (cell.strip('" ') for cell in re.split(r"[,;|\t]", file.open_line.decode(errors="replace")))
        was, now = ("value", "replacement") if file.name in with_records else ("split_part(visit, ' ', 2)", "$2")
        query = f"""SELECT 1 FROM changes WHERE list_contains($1, participant_id) AND starts_with({was}, $2)
            AND try_cast({now} AS DOUBLE) = try_cast($2 AS DOUBLE)
            AND try_cast({was} AS DOUBLE) <> try_cast($2 AS DOUBLE)"""
        if store.column(con, query, others, last):
            raise UserError(
                f"{file.name} stops in the middle of its last line, at '{last}', the start of what was read before. "
                "Copy it again; or, if that line is right, end it with a line break."
            )


def find_changes(con: Connection, ours: dict) -> bool:
    """Fill the temporary table `changes` from `earlier`, if the new reading took anything away."""
    con.execute(render("departed"), ours)
    if not store.column(con, "SELECT 1 FROM departed LIMIT 1"):
        return False
    fields = store.filled_columns(con, "departed", _FIELDS)
    con.execute(
        f"CREATE OR REPLACE TEMP TABLE changes AS {render('changes', fields=fields)}", {"source": ours["source"]}
    )
    return True


def refuse_lost_visits(con: Connection, source: Source, excused: list[str]) -> None:
    """`excused` are the files that have not changed, and that only a newer release reads otherwise."""
    gone = con.execute(
        """SELECT DISTINCT file, participant_id, visit FROM changes
        WHERE visit_gone AND NOT list_contains(?, file) ORDER BY ALL""",
        [excused],
    ).fetchall()
    if gone:
        raise UserError(
            f"{len({row[1:] for row in gone}):,} visit(s) that {some(dict.fromkeys(row[0] for row in gone), 3)} gave "
            f"before are no longer there, such as that of '{gone[0][1]}' at {gone[0][2]}. Ingest "
            f"{source.path.name} with --replace to drop them (a corrected date), or with --append to keep them "
            "(a file that is overwritten each week)."
        )


def refuse_lost_measures(
    con: Connection, source: Source, ours: dict, excused: list[str], *, fewest: int | None, appends: bool
) -> None:
    """Refuse where a measure has no column any more, or where most of a file's values went, and at least `fewest`."""
    given = {name.removeprefix(MARKER) for table in source.tables for name in table.fields}
    gaps = {(shape.header.name, *gap) for shape in source.shapes for gap in shape.gaps}
    lost = con.execute(
        """SELECT reading, file, column_name, count(*), list(DISTINCT visit_code) FROM changes
        WHERE was_used AND replacement IS NULL AND NOT visit_gone AND NOT list_contains(?, column_name)
        GROUP BY ALL ORDER BY ALL""",
        [TIMES],
    )
    for reading, file, name, count, codes in lost.fetchall():
        # No release takes a measure out of the user's own mapping.
        if file in excused and (name in given or not Path(source.adapter_name).is_absolute()):
            continue
        is_gone = name not in given or any((file, code, name) in gaps for code in codes)
        if is_gone or (fewest and count >= fewest and count > _values_left(con, ours, reading, file, name)):
            cause = "it has no such column now" if is_gone else "they are blank or gone now"
            raise UserError(
                f"{count:,} value(s) of {name} that {file} gave before would be lost, as {cause}. Restore them, or "
                f"add {'--append ' * appends}--replace to the command to drop them."
            )


def _values_left(con: Connection, ours: dict, reading: int, file: str, name: str) -> int:
    """How many of a file's earlier values of a field are still given."""
    has_it = f"({name if name in _FIELDS else 'NULL'} IS NOT NULL OR map_contains(marker_values, $name))"
    query = f"""SELECT
        (SELECT count(*) FROM earlier WHERE reading = $reading AND file = $file AND {has_it})
        + (
            SELECT count(*) FROM stored_records ANTI JOIN rewritten USING (participant_id)
            WHERE cohort = $cohort AND source = $source AND file = $file AND {has_it}
        )
        - (
            SELECT count(*) FROM changes
            WHERE reading = $reading AND file = $file AND column_name = $name AND replacement IS NULL
        )"""
    return con.execute(query, ours | {"reading": reading, "file": file, "name": name}).fetchall()[0][0]


def list_changes(con: Connection, labels: dict) -> Deleted:
    """Add a row to `data_issues` for each value that went or changed. The caller counts `participants`."""
    con.execute(
        """INSERT INTO data_issues BY NAME
        SELECT
            $cohort AS cohort, $source AS source, $reading AS reading, participant_id, file, line, column_name, value
            , 'deleted' AS action, CASE WHEN replacement IS NULL THEN 'deleted' ELSE 'changed' END AS kind
            , format('read again on {}, the source {}', current_date, CASE
                WHEN replacement IS NOT NULL THEN 'gives ' || replacement || ' in its place'
                WHEN visit_gone THEN 'no longer has the visit at ' || visit
                ELSE 'no longer has this value'
            END) AS problem
        FROM changes""",
        labels,
    )
    counts = """SELECT
        count(DISTINCT (participant_id, visit)) FILTER (visit_gone)
        , count(*) FILTER (replacement IS NULL AND NOT list_contains(?, column_name))
        , count(replacement)
        FROM changes"""
    return Deleted(0, *con.execute(counts, [TIMES]).fetchall()[0])
