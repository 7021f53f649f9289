"""Reading a source in the light of what its cohort remembers."""

import json
from dataclasses import replace
from pathlib import Path

from cohortcast.errors import UserError, some
from cohortcast.etl.loading.cohort import Cohort
from cohortcast.etl.memos import Memo
from cohortcast.etl.source import Source
from cohortcast.etl.unread import Unread
from cohortcast.schema import store
from cohortcast.schema.catalogue import LATER_FIELDS
from cohortcast.schema.store import Connection


def read_source(source: Source, cohort: Cohort, before: dict | None, db: Path) -> Source:
    """The source, read. `before` is its stored row.

    A table that was stored before a field was known may use that field's name for something else. If so, or if
    one bad cell would refuse it, the later fields' columns stay unread.
    """
    orders, memos = cohort.date_orders(before), {}
    if before and len(source.files) > 1:
        with store.read(db) as con:
            memos = stored_memos(con, before)
    is_older = before is not None and before["rules"] == 1 and source.adapter_name == "table"
    is_older &= not source.is_in_memory
    notes, cause = source.notes, "--strict has not checked them."
    if not (is_older and source.settings.strict):
        try:
            source.read(orders, memos)
            return source
        except UserError as error:
            if not is_older:
                raise
            cause = str(error)
    source = Source(source.adapter_name, source.path, replace(source.settings, ignore=[*source.settings.ignore]), db)
    source.notes, ignore = notes, source.settings.ignore
    given = len(ignore)
    ignore += [name for name in LATER_FIELDS if name not in ignore]
    source.read(orders)
    ignore[given:] = [name for name in ignore[given:] if name in source.ignoring.met]
    del source.fingerprint
    if ignore[given:]:
        source.notes.append(f'{some(ignore[given:], 20)} stay unread until you ingest with --ignore "": {cause}')
    return source


def stored_memos(con: Connection, before: dict | None) -> dict[str, Memo]:
    """Those of a source's last reading, by file."""
    # The first format's withdrawals tell a person from a look-alike by the withdrawn rows, which only the files have.
    if not before or store.column(con, "SELECT 1 FROM withdrawals WHERE key_sha256 IS NULL LIMIT 1"):
        return {}
    ours = [before["cohort"], before["source"]]
    query = "SELECT file, memo FROM source_files WHERE cohort = ? AND source = ? AND reading = ? AND memo IS NOT NULL"
    memos = {file: Memo(**json.loads(memo)) for file, memo in con.execute(query, [*ours, before["reading"]]).fetchall()}
    query = "SELECT file, reason, line, column_name FROM unread WHERE cohort = ? AND source = ? AND line IS NOT NULL"
    for part in map(Unread._make, con.execute(query, ours).fetchall()):
        if part.file in memos:
            memos[part.file].unread.append(part)
    return memos


def read_again_if_overtaken(con: Connection, source: Source, cohort: Cohort) -> None:
    """Another command may have changed the stored rows that the reading counts on, before this one's turn came."""
    if taken_over := [table.files[0] for table in source.tables if table.is_stored]:
        memos = stored_memos(con, before := cohort.source_at(source.path))
        if any(memos.get(file) != source.memos[file] for file in taken_over):
            source.read(cohort.date_orders(before), memos)
