"""Storing a source's rows in its cohort, inside one transaction."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError
from cohortcast.etl.arrivals import arrange
from cohortcast.etl.checking import IN_THE_FUTURE
from cohortcast.etl.loading import losses, soundness, withdrawals
from cohortcast.etl.loading.cohort import Cohort, update_cohort
from cohortcast.etl.loading.declarations import declare
from cohortcast.etl.loading.derive import RULES, derive, derive_cohort
from cohortcast.etl.loading.erasure import withdraw_people
from cohortcast.etl.loading.ids import define_key, settle_spellings
from cohortcast.etl.loading.reading import read_again_if_overtaken
from cohortcast.etl.loading.renames import refuse_renamed
from cohortcast.etl.loading.staging import stage
from cohortcast.etl.loading.summary import Ingested, summarise
from cohortcast.etl.source import Source
from cohortcast.etl.unread import Unread, describe
from cohortcast.schema import store
from cohortcast.schema.catalogue import MARKER
from cohortcast.schema.connections import fit_threads
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_OURS = "cohort = $cohort AND source = $source"
_REWRITTEN = "participant_id IN (FROM rewritten)"


@dataclass
class Consent:
    """What the user has said about a reading. Only `on_vanish`, `ids` and `simulated` are remembered."""

    on_vanish: str = "refuse"
    # For this reading alone: that visits and values may go, and that a whole measure may.
    drop_visits: bool = False
    drop_measures: bool = False
    ids: str | None = None
    simulated: bool = False


def load(con: Connection, db: Path, cohort: str, source: Source, consent: Consent) -> Ingested:
    """Replace what the source gave before, and renew the people whose records changed."""
    known = Cohort.lookup(con, cohort, db)
    read_again_if_overtaken(con, source, known)
    return _Load(con, db, known, source, consent).run()


class _Load:
    def __init__(self, con: Connection, db: Path, cohort: Cohort, source: Source, consent: Consent) -> None:
        self.con, self.db, self.cohort, self.source, self.consent = con, db, cohort, source, consent
        self.before = before = cohort.source_at(source.path)
        number = before["source"] if before else max((s["source"] for s in cohort.sources), default=0) + 1
        self.ours = {"cohort": cohort.name, "source": number}
        self.labels: dict = self.ours | {"reading": before["reading"] + 1 if before else 1}
        self.appends = consent.on_vanish == "append" and not consent.drop_visits
        self.drops_visits = consent.drop_visits or consent.on_vanish == "replace"
        self.ids = consent.ids or cohort.ids
        names = dict.fromkeys(name for table in source.tables for name in table.files)
        self.hashes = {name: file.sha256 for name in names if (file := source.file_of(name))}
        stored = store.rows(
            con, "FROM source_files WHERE cohort = ? AND source = ? ORDER BY reading", *self.ours.values()
        )
        self.arrivals = arrange(self.hashes, [row for row in stored if row["reading"] == self.labels["reading"] - 1])
        known = {row["sha256"] for row in stored}
        self.changed_files = [name for name, sha256 in self.hashes.items() if sha256 not in known]
        # What goes only because a newer release reads an unchanged file otherwise was never rightly stored.
        present = {file.sha256 for file in source.files} if before and before["rules"] != RULES else set()
        self.misread = [row["file"] for row in stored if row["sha256"] in present]
        self.notes: list[str] = []

    def run(self) -> Ingested:
        con, source, ours = self.con, self.source, self.ours
        self._check_fit()
        stored = store.column(con, "SELECT count(*) FROM stored_records")[0]
        fit_threads(con, stored + sum(len(table.records) for table in source.tables))
        define_key(con)
        last = f"SELECT coalesce(max(position) + 1, 0) FROM stored_records WHERE {_OURS}"
        start = con.execute(last, ours).fetchall()[0][0] if self.appends else 0
        as_stored = stage(con, source.tables, self.arrivals, self.labels, start)
        if not self.consent.drop_measures:
            refuse_renamed(con, source, ours)
        private, anyone_withdrawn = self._leave_out_withdrawn()
        if (
            not self.before
            and anyone_withdrawn
            and not store.column(con, "SELECT 1 FROM incoming LIMIT 1")
            and source.path.is_file()
        ):
            return summarise(con, self.cohort.name, source, self.notes, changed=False)
        notes, respelt = settle_spellings(con, ours, self.ids, with_earlier=not self.consent.drop_visits)
        self.notes += notes
        losses.refuse_shortened(con, source, ours, self.changed_files)
        self._swap_records(as_stored - respelt)
        deleted = self._account_for_losses() if self.before else losses.Deleted()
        self._register(private, respelt)
        declare(con, ours, source.measures, appends=self.appends)
        deleted.participants = self._derive()
        if not anyone_withdrawn:
            soundness.refuse_no_visits(con, source, ours)
        doubted = [] if self.ids == "different" or self.drops_visits else self.changed_files
        self.notes += soundness.check_strangers(con, source, ours, doubted)
        if self.cohort.sources and not self.before:
            self.notes += soundness.hint_at_new_version(con, ours)
        if source.settings.strict:
            soundness.refuse_issues(con, ours)
        notes = [*source.notes, *describe(source.unread), *source.matches, *self.notes]
        return summarise(con, self.cohort.name, source, notes, deleted=deleted)

    def _check_fit(self) -> None:
        cohort, source = self.cohort, self.source
        if source.adapter.supplements and not cohort.exists:
            raise UserError(
                f"This adapter adds to a cohort, and there is none named '{cohort.name}'. Ingest that first."
            )
        for other in cohort.sources:
            theirs = json.loads(other["settings"])["options"]
            for option, choice in source.settings.options.items():
                if other["path"] != str(source.path) and theirs.get(option, choice) != choice:
                    raise UserError(
                        f"The cohort '{cohort.name}' holds {other['path']} with {option}={theirs[option]}, and one "
                        f"cohort cannot mix that with {option}={choice}. Use another --cohort name."
                    )

    def _leave_out_withdrawn(self) -> tuple[set[str], bool]:
        """Returns the files whose names must not be stored, and whether any withdrawal holds here."""
        con, name = self.con, self.cohort.name
        cohorts = withdrawals.binding_cohorts(con, name, str(self.source.path), self.hashes.values())
        private = withdrawals.naming_withdrawn(con, cohorts, {part.file for part in self.source.unread})
        if ids := withdrawals.withdrawn_among_incoming(con, name, cohorts):
            for table in ("incoming", "incoming_issues"):
                con.execute(f"DELETE FROM {table} WHERE participant_id IN (SELECT unnest(?::VARCHAR[]))", [ids])
            private |= set(self.hashes) - set(store.column(con, "SELECT DISTINCT file FROM incoming"))
            self.notes.append(f"Left out {len(ids):,} participant(s) who were withdrawn from {', '.join(cohorts)}.")
            stored = "SELECT DISTINCT participant_id FROM stored_records WHERE cohort = $1 AND participant_id IN $2"
            # They came in before the cohort was known to hold the same data, or under the first format's rules.
            if returned := store.column(con, stored, name, ids):
                withdraw_people(con, name, returned)
        return private, bool(cohorts)

    def _swap_records(self, as_stored: set[str]) -> None:
        """Only the records of the people who differ are rewritten, so that a few new rows cost little."""
        con, ours = self.con, self.ours
        self.stored_files = set(store.column(con, "SELECT DISTINCT file FROM incoming"))
        compared = self.labels | {"as_stored": sorted(as_stored)}
        con.execute(render("rewritten", first=not self.before), compared if self.before else None)
        con.execute(f"CREATE OR REPLACE TEMP TABLE earlier AS FROM stored_records WHERE {_OURS} AND {_REWRITTEN}", ours)
        if self.before:
            con.execute(f"DELETE FROM incoming WHERE NOT {_REWRITTEN}")
            self._retire()
        con.execute("INSERT INTO stored_records FROM incoming; INSERT INTO data_issues FROM incoming_issues")
        con.execute("DROP TABLE incoming")

    def _retire(self) -> None:
        """Remove the source's earlier rows, except those that `append` keeps."""
        con, ours, labels = self.con, self.ours, self.labels
        if self.appends:
            given = {name for table in self.source.tables for name in table.fields}
            markers = [name.removeprefix(MARKER) for name in given if name.startswith(MARKER)]
            con.execute(render("superseded", given=given, markers=markers))
            misread = (
                f"DELETE FROM stored_records WHERE {_OURS} AND reading = $reading - 1 AND list_contains($files, file)"
            )
            con.execute(misread, labels | {"files": self.misread})
        else:
            con.execute(f"DELETE FROM stored_records WHERE {_OURS} AND {_REWRITTEN}", ours)
            con.execute(f"UPDATE stored_records SET reading = $reading WHERE {_OURS}", labels)
        for table, key, which in [
            ("data_issues", "reading, file, line", "reading IS NOT NULL AND action <> 'deleted'"),
            ("source_files", "reading, file", "true"),
        ]:
            kept = f"SELECT ({key}) FROM stored_records WHERE {_OURS} AND reading < $reading"
            con.execute(f"DELETE FROM {table} WHERE {_OURS} AND {which} AND ({key}) NOT IN ({kept})", labels)
        con.execute(f"DELETE FROM unread WHERE {_OURS}", ours)

    def _account_for_losses(self) -> losses.Deleted:
        con, source = self.con, self.source
        if not losses.find_changes(con, self.ours):
            return losses.Deleted()
        losses.refuse_cut_cell(con, source, set(self.hashes))
        if not self.drops_visits and not self.appends:
            losses.refuse_lost_visits(con, source, self.misread)
        if not self.consent.drop_measures:
            # A weekly file that is appended may bring a single visit back, blank.
            fewest = None if self.drops_visits else 2 if self.appends else 1
            losses.refuse_lost_measures(con, source, self.ours, self.misread, fewest=fewest, appends=self.appends)
        return losses.list_changes(con, self.labels)

    def _derive(self) -> int:
        """Returns how many people the cohort has lost."""
        con, name = self.con, self.cohort.name
        con.execute("CREATE OR REPLACE TEMP TABLE people_before AS FROM participants WHERE cohort = ?", [name])
        if self.cohort.exists and self.cohort.rules != RULES:
            derive_cohort(con, name)
        else:
            con.execute(render("touched", first=not self.before), self.ours)
            derive(con)
        soundness.refuse_undecided(con, self.ours, self.arrivals)
        return store.column(
            con, "SELECT count(*) FROM people_before ANTI JOIN participants USING (cohort, participant_id)"
        )[0]

    def _register(self, private: set[str], respelt: set[str]) -> None:
        con, source, cohort, now = self.con, self.source, self.cohort, store.now()
        con.execute(
            "INSERT INTO cohorts (cohort, simulated, options, ids, rules) VALUES (?, false, '{}', ?, ?) "
            "ON CONFLICT DO UPDATE SET ids = excluded.ids",
            [cohort.name, self.ids, RULES],
        )
        if cohort.ids not in (None, self.ids):
            # The other sources were read by the earlier answer, and must be read again.
            con.execute("UPDATE sources SET fingerprint = '' WHERE cohort = ?", [cohort.name])
        row = self.labels | {
            "path": str(source.path),
            "home": str(self.db.parent),
            "adapter": source.adapter_name,
            "settings": json.dumps(asdict(source.settings)),
            "on_vanish": self.consent.on_vanish,
            "watched": True,
            "fingerprint": source.fingerprint,
            "notes": json.dumps([note for note in source.notes if not any(file in note for file in private)]),
            "read_at": now,
            "own_date_order": source.date_order,
            "from_simulator": self.consent.simulated or bool(self.before and self.before["from_simulator"]),
            "rules": RULES,
        }
        marks = ", ".join("?" * len(row))
        con.execute(f"INSERT OR REPLACE INTO sources ({', '.join(row)}) VALUES ({marks})", [*row.values()])
        update_cohort(con, cohort.name)
        fields: dict[str, set[str]] = {}
        for shape in source.shapes:
            fields.setdefault(shape.header.name, set()).update(shape.given)
        # Another reading of these files may give other rows.
        unsettled = {*respelt, *store.column(con, "SELECT file FROM incoming_issues WHERE problem = ?", IN_THE_FUTURE)}
        memos = {name: memo.as_json() for name, memo in source.memos.items() if name not in unsettled}
        files = [
            {"file": name, "sha256": file.sha256, "size": file.size, "arrival": self.arrivals[name].place}
            | {"fields": " ".join(sorted(fields.get(name, ()))), "memo": memos.get(name)}
            for name in sorted(self.stored_files)
            if (file := source.file_of(name))
        ]
        store.insert(con, "source_files", pd.DataFrame(files).assign(read_at=now, **self.labels))
        unread = pd.DataFrame(
            [part for part in source.unread if part.file not in private], None, Unread._fields, object
        )
        store.insert(con, "unread", unread.assign(**self.ours))
