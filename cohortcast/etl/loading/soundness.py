"""What is checked once a source's rows have been merged into their cohort. A refusal undoes the whole load."""

from cohortcast.errors import UserError, some
from cohortcast.etl.arrivals import Arrival, is_later
from cohortcast.etl.source import Source
from cohortcast.etl.unread import describe
from cohortcast.schema import store
from cohortcast.schema.catalogue import MARKER, PARTS, PERSON_FIELDS, VISIT_FIELDS
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_OURS = "cohort = $cohort AND source = $source"


def refuse_undecided(con: Connection, ours: dict, arrivals: dict[str, Arrival]) -> None:
    """A value that has only now arrived may lose to another file's only if their names say that this one is later."""
    if not store.column(con, "SELECT 1 FROM overruled WHERE NOT same_file AND source = kept_source LIMIT 1"):
        return
    con.execute(
        """CREATE OR REPLACE TEMP TABLE arrivals AS
        SELECT unnest(?::VARCHAR[]) AS file, unnest(?::VARCHAR[]) AS earlier_name""",
        [list(arrivals), [arrival.earlier_name for arrival in arrivals.values()]],
    )
    disputes = con.execute(render("disputes", fields=[*PERSON_FIELDS, *VISIT_FIELDS]), {"source": ours["source"]})
    for file, line, name, value, other, other_line, kept in disputes.fetchall():
        if not is_later(other, file):
            raise UserError(
                f"{file}, line {line} gives {name} as {value}, and {other}, line {other_line} as {kept}. Neither "
                "their arrival nor a number or date in their names says which is later. Make them agree, number "
                "them (as in v1 and v2), or add them one at a time."
            )


def refuse_no_visits(con: Connection, source: Source, ours: dict) -> None:
    if store.column(con, "SELECT 1 FROM timepoints WHERE cohort = ? LIMIT 1", ours["cohort"]):
        return
    query = f"SELECT file, line, problem FROM data_issues WHERE {_OURS} AND action = 'dropped' ORDER BY ALL LIMIT 1"
    reasons = [f"{file}, line {line}: {problem}." for file, line, problem in con.execute(query, ours).fetchall()]
    causes = "".join(f" {reason}" for reason in [*reasons, *describe(source.unread)][:5])
    raise UserError(f"{source.path.name} holds no visit with an id and a time, so there is nothing to store.{causes}")


def check_strangers(con: Connection, source: Source, ours: dict, doubted_files: list[str]) -> list[str]:
    """Notes on the people who are only in a table of people or of scans. One that matches nobody is refused."""
    files, clinical = set[str](), set[str]()
    for table in source.tables:
        is_clinical = table.fields & set(PARTS["clinical"]) or any(name.startswith(MARKER) for name in table.fields)
        (clinical if is_clinical else files).update(table.files)
    files -= clinical
    if not files:
        return []
    notes, adds_scans = [], source.adapter.supplements
    parameters = ours | {"files": sorted(files), "whole": source.path.name if adds_scans else None}
    for file, people, strangers, known in con.execute(render("strangers"), parameters).fetchall():
        is_doubted = (adds_scans and doubted_files) or (file in doubted_files and people > 1)
        if is_doubted and len(strangers) == people:
            raise UserError(
                f"Nobody in {file} is in the cohort's visits: it has ids such as {some(map(repr, strangers), 3)}, and "
                f"they have ids such as {known!r}. Spell them alike, or pass --ids different if they are other people."
            )
        notes.append(f"{len(strangers):,} of the {people:,} people in {file} have no visit in another table.")
    return notes


def hint_at_new_version(con: Connection, ours: dict) -> list[str]:
    """A new source that repeats most of another, but not all, is often meant to take its place."""
    hints = con.execute(render("repeated_sources"), ours).fetchall()
    return [
        f"This repeats most of {path}, and adds to it: the {lacking:,} visit(s) that only the older one has are still "
        "stored. If it is a new version, ingest it with --in-place-of and that path."
        for path, lacking in hints
    ]


def refuse_issues(con: Connection, ours: dict) -> None:
    """For --strict."""
    faults = "action IN ('blanked', 'dropped') AND kind <> 'screening_only'"
    query = f"SELECT file, line, column_name, value, problem FROM data_issues WHERE {_OURS} AND {faults}"
    if issues := con.execute(query + " ORDER BY ALL", ours).fetchall():
        listed = "".join(
            f"\n  {file}, line {line}: " + (f"{column} '{value}': " if value else "") + problem
            for file, line, column, value, problem in issues[:5]
        )
        raise UserError(
            f"--strict found {len(issues):,} bad cell(s) or row(s). Mend them, or leave out --strict to store "
            f"them as missing:{listed}"
        )
