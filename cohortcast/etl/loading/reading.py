"""Reading a source in the light of what its cohort remembers."""

from dataclasses import replace
from pathlib import Path

from cohortcast.errors import UserError, some
from cohortcast.etl.loading.cohort import Cohort
from cohortcast.etl.source import Source
from cohortcast.schema.catalogue import LATER_FIELDS


def read_source(source: Source, cohort: Cohort, before: dict | None, db: Path) -> Source:
    """The source, read. `before` is its stored row.

    A table that was stored before a field was known may use that field's name for something else. If so, or if
    one bad cell would refuse it, the later fields' columns stay unread.
    """
    orders = cohort.date_orders(before)
    is_older = before is not None and before["rules"] == 1 and source.adapter_name == "table"
    is_older &= not source.is_in_memory
    notes, cause = source.notes, "--strict has not checked them."
    if not (is_older and source.settings.strict):
        try:
            source.read(orders)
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
