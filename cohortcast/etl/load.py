"""Storing a source's rows in its cohort, inside one transaction."""

import json
from dataclasses import asdict, dataclass

import pandas as pd

from cohortcast.errors import UserError
from cohortcast.etl.derive import derive
from cohortcast.etl.source import Source
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, PARTS, VISIT_FIELDS, names
from cohortcast.schema.store import Connection
from cohortcast.sql import render
from cohortcast.withdrawals import without_withdrawn

# What a visit is known by: its code, else its time.
_VISIT = "coalesce('code ' || visit_code, visit_date::VARCHAR, 'month ' || round(month, 6), 'age ' || age, '')"
_OURS = "cohort = $cohort AND source = $source"
_REWRITTEN = "participant_id IN (FROM rewritten)"


@dataclass
class Cohort:
    """What the database remembers about a cohort."""

    name: str
    exists: bool
    options: dict[str, str]
    date_order: str | None
    sources: list[dict]

    @classmethod
    def lookup(cls, con: Connection | None, name: str) -> "Cohort":
        found = store.rows(con, "FROM cohorts WHERE cohort = ?", name) if con else []
        if not found or not con:
            return cls(name, False, {}, None, [])
        sources = store.rows(con, "FROM sources WHERE cohort = ? ORDER BY source", name)
        return cls(name, True, json.loads(found[0]["options"]), found[0]["date_order"], sources)

    def source_at(self, path: object) -> dict | None:
        return next((source for source in self.sources if source["path"] == str(path)), None)


def load(con: Connection, name: str, source: Source, on_vanish: str, *, simulated: bool = False) -> None:
    """Replace what the source gave before, and renew the people whose records changed."""
    cohort = Cohort.lookup(con, name)
    _check_fit(cohort, source)
    before = cohort.source_at(source.path)
    number = before["source"] if before else max((s["source"] for s in cohort.sources), default=0) + 1
    reading = before["reading"] + 1 if before else 1
    ours = {"cohort": name, "source": number}
    _stage(con, source, ours | {"reading": reading}, after_earlier=on_vanish == "append")
    if before:
        # Only these people's records are rewritten, so that a few new rows in a large source cost little.
        con.execute(render("rewritten"), ours)
        con.execute(f"CREATE OR REPLACE TEMP TABLE earlier AS FROM records WHERE {_OURS} AND {_REWRITTEN}", ours)
        con.execute(f"CREATE OR REPLACE TEMP TABLE incoming AS FROM incoming WHERE {_REWRITTEN}")
        _retire(con, source, ours, on_vanish, reading)
    con.execute("INSERT INTO records FROM incoming")
    for issues in source.issues:
        store.insert(con, "data_issues", without_withdrawn(con, issues.assign(**ours, reading=reading)))
    _register(con, cohort, source, ours | {"reading": reading}, on_vanish, simulated)
    con.execute(render("touched", first=not before), ours)
    derive(con)
    if not store.column(
        con,
        "SELECT 1 FROM timepoints WHERE cohort = $1 UNION ALL SELECT 1 FROM withdrawals WHERE cohort = $1 LIMIT 1",
        name,
    ):
        raise UserError(f"{source.path.name} holds no visit with an id and a time, so there is nothing to store.")
    if source.settings.strict:
        _refuse_issues(con, ours)


def _check_fit(cohort: Cohort, source: Source) -> None:
    if source.adapter.supplements and not cohort.exists:
        raise UserError(f"This adapter adds to a cohort, and there is none named '{cohort.name}'. Ingest that first.")
    for other in cohort.sources:
        theirs = json.loads(other["settings"])["options"]
        for option, choice in source.settings.options.items():
            if other["path"] != str(source.path) and theirs.get(option, choice) != choice:
                raise UserError(
                    f"The cohort '{cohort.name}' holds {other['path']} with {option}={theirs[option]}, and one "
                    f"cohort cannot mix that with {option}={choice}. Use another --cohort name."
                )


def _stage(con: Connection, source: Source, labels: dict, *, after_earlier: bool) -> None:
    """Put the new rows in the temporary table `incoming`, numbered from 0 or after the source's earlier ones."""
    con.execute("CREATE OR REPLACE TEMP TABLE incoming AS FROM records LIMIT 0")
    query = "SELECT coalesce(max(position) + 1, 0) FROM records WHERE cohort = ? AND source = ?"
    start = store.column(con, query, labels["cohort"], labels["source"])[0] if after_earlier else 0
    for records in source.records:
        numbered = records.assign(**labels, position=range(start, start + len(records)))
        store.insert(con, "incoming", without_withdrawn(con, numbered))
        start += len(records)


def _retire(con: Connection, source: Source, ours: dict, on_vanish: str, reading: int) -> None:
    """Remove the source's earlier rows, except those that `append` keeps."""
    if on_vanish == "refuse":
        gone = con.execute(
            f"""SELECT participant_id, {_VISIT} AS visit FROM earlier WHERE visit <> ''
            EXCEPT SELECT participant_id, {_VISIT} FROM incoming
            EXCEPT SELECT participant_id, {_VISIT} FROM records WHERE cohort = $cohort AND source <> $source""",
            ours,
        ).fetchall()
        if gone:
            raise UserError(
                f"{len(gone):,} visit(s) that {source.path.name} gave before are no longer in it. Pass --replace "
                "to drop them (a corrected date), or --append to keep them (a file that is overwritten each week)."
            )
    if on_vanish == "append":
        _blank_superseded(con, ours)
    else:
        con.execute(f"DELETE FROM records WHERE {_OURS} AND {_REWRITTEN}", ours)
        con.execute(f"UPDATE records SET reading = $reading WHERE {_OURS}", ours | {"reading": reading})
    for table, key in [("data_issues", "reading, file, line"), ("source_files", "reading, file")]:
        kept = f"SELECT ({key}) FROM records WHERE {_OURS} AND reading < $reading"
        earlier = f"{_OURS} AND reading IS NOT NULL AND ({key}) NOT IN ({kept})"
        con.execute(f"DELETE FROM {table} WHERE {earlier}", ours | {"reading": reading})


def _blank_superseded(con: Connection, ours: dict) -> None:
    """Where the new reading has a visit again, it replaces that visit part by part.

    A late scan on the date of an old visit therefore leaves the old visit's scores alone.
    """
    again = f"{_OURS} AND (participant_id, {_VISIT}) IN (SELECT (participant_id, {_VISIT}) FROM incoming WHERE {{}})"

    def any_of(fields: list[str]) -> str:
        return " OR ".join(f"{field} IS NOT NULL" for field in fields)

    for fields in [*PARTS.values(), names("person")]:
        # A row with no measurement at all says that the visit's scores are now blank.
        blank = f" OR NOT ({any_of(VISIT_FIELDS)})" if fields == PARTS["clinical"] else ""
        fields = [*fields, "marker", "marker_value"] if blank else fields
        cleared = ", ".join(f"{field} = NULL" for field in fields)
        con.execute(f"UPDATE records SET {cleared} WHERE {again.format(any_of(fields) + blank)}", ours)
    measured = any_of([name for name in CATALOGUE if CATALOGUE[name].part not in ("key", "time")] + ["marker"])
    con.execute(f"DELETE FROM records WHERE {again.format('true')} AND NOT ({measured})", ours)


def _register(con: Connection, cohort: Cohort, source: Source, labels: dict, on_vanish: str, simulated: bool) -> None:
    now = store.now()
    con.execute(
        "INSERT INTO cohorts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET date_order = excluded.date_order, options = excluded.options, simulated = simulated OR excluded.simulated",
        [cohort.name, simulated, source.date_order, json.dumps(cohort.options | source.settings.options)],
    )
    row = labels | {
        "path": str(source.path),
        "adapter": source.adapter_name,
        "settings": json.dumps(asdict(source.settings)),
        "on_vanish": on_vanish,
        "watched": True,
        "fingerprint": source.fingerprint,
        "notes": json.dumps(source.notes),
        "read_at": now,
    }
    con.execute(
        f"INSERT OR REPLACE INTO sources ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
    )
    used = {name for records in source.records for name in records["file"].unique()}
    files = [labels | {"file": f.name, "sha256": f.sha256, "read_at": now} for f in source.files if f.name in used]
    store.insert(con, "source_files", pd.DataFrame(files))


def _refuse_issues(con: Connection, ours: dict) -> None:
    query = f"SELECT file, line, column_name, value, problem FROM data_issues WHERE {_OURS} AND action <> 'flagged'"
    if issues := con.execute(query + " ORDER BY ALL", ours).fetchall():
        listed = "".join(
            f"\n  {file}, line {line}: " + (f"{column} '{value}': " if value else "") + problem
            for file, line, column, value, problem in issues[:5]
        )
        raise UserError(
            f"--strict found {len(issues):,} bad cell(s) or row(s). Mend them, or leave out --strict to store "
            f"them as missing:{listed}"
        )
