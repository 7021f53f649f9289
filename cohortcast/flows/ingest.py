"""Loading an export into a cohort."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as updated
from pathlib import Path
from typing import Literal

from cohortcast.dataset.harmonisation_upkeep import unplaced_scans
from cohortcast.dataset.selections import renew_selections, require_no_selection
from cohortcast.errors import UserError, require_name
from cohortcast.etl.frames import Frames, as_files
from cohortcast.etl.loading.cohort import Cohort, forget_source, move_source, source_path, store_paths
from cohortcast.etl.loading.erasure import remove_source
from cohortcast.etl.loading.load import Consent, load
from cohortcast.etl.loading.reading import read_source
from cohortcast.etl.loading.summary import Ingested, as_before
from cohortcast.etl.source import Settings, Source
from cohortcast.runtime.engine import step, verb
from cohortcast.schema import store

_ANOTHER_FRAME = 'If this DataFrame is not a new version of the earlier one, give it a name, as in {"scans": frame}.'


@verb
def ingest(
    adapter: str | os.PathLike[str],
    path: str | os.PathLike[str] | Frames,
    cohort: str,
    *,
    replace: bool = False,
    always: bool = False,
    append: bool = False,
    in_place_of: str | os.PathLike[str] | None = None,
    ids: Literal["same", "different"] | None = None,
    ignore: str | Sequence[str] = (),
    strict: bool = False,
    options: dict[str, str] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    date_origin: Literal["excel", "sas", "unix"] | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    scans: str | os.PathLike[str] | None = None,
    simulated: bool = False,
    db: store.Database = None,
) -> Ingested:
    """Load an export into a cohort, and bring its timepoints and features up to date.

    Parameters
    ----------
    adapter
        A built-in adapter, an installed plug-in, or the path of a mapping file.
    path
        The file, folder or zip to read. Reading the same path again replaces what it gave before. So it is with a
        DataFrame, and with a dictionary of them under the same names, which stand for the names of files.
    cohort
        The cohort to create or add to.
    replace, always
        Drop what this source gave before and no longer has: this once, or with `always` at every reading.
    append
        Keep it, now and at every later reading. With `replace`, only values that come again blank are dropped.
    in_place_of
        An earlier source of the cohort, which this one replaces.
    ids
        "same" or "different": whether ids such as 007 and 7 are one person. Remembered for the cohort.
    ignore
        Files, sheets and columns to leave unread, by name or pattern. They join the source's list; "" empties it.
    strict
        Refuse the source if any cell or row is bad.
    options
        The adapter's judgement calls, by name. They are stored with the cohort.
    date_order, date_origin, decimal, encoding
        "dmy" or "mdy"; "excel", "sas" or "unix"; "." or ","; a codec such as "cp1252". Needed only where a file
        leaves doubt.
    scans
        For `freesurfer`: the list of whose scan each is, if it is not in the folder.
    simulated
        Mark the cohort, and so every result on it, as simulated.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> print(cohortcast.ingest("adni", "downloads/adni", cohort="adni"))
    >>> cohortcast.ingest("table", {"people": people, "visits": visits}, cohort="clinic").timepoints
    """
    if append and always:
        raise UserError("--append keeps what --replace --always would drop. Pass only one of them.")
    if always and not replace:
        raise UserError("--always goes with --replace.")
    require_name("cohort", cohort)
    name, frames = (path, None) if isinstance(path, str | os.PathLike) else as_files(path, cohort)
    db, path = store.locate(db), source_path(name)
    known = _lookup(db, cohort)
    before = known.require_source(source_path(in_place_of)) if in_place_of else known.source_at(path)
    kept = Settings(**json.loads(before["settings"])) if before else Settings(reads_lab_files=True)
    if in_place_of:
        # How the old export wrote its dates and numbers says nothing about the new one.
        kept = Settings(scans=kept.scans, ignore=kept.ignore, reads_lab_files=True)
    given = {"date_order": date_order, "date_origin": date_origin, "decimal": decimal, "encoding": encoding}
    given["scans"] = str(source_path(scans)) if scans else None
    settings = updated(kept, **{name: value for name, value in given.items() if value})  # type: ignore[arg-type]
    settings.options, settings.strict = dict(options or {}), strict
    words = [ignore] if isinstance(ignore, str) else list(ignore)
    settings.ignore = [word for word in dict.fromkeys(words if "" in words else kept.ignore + words) if word]
    settings.reads_lab_files |= "" in words
    source = Source(os.fspath(adapter), path, settings, db, frames)
    source.inherit(known.options)
    twin = None if in_place_of else _twin(known, source)
    if twin and twin is not before and not Path(twin["path"]).exists():
        # The export has moved: it keeps its place among the sources, under its new path.
        before = twin
    on_vanish = "replace" if always else "append" if append else "refuse" if replace else None
    on_vanish = on_vanish or (before["on_vanish"] if before else "refuse")
    # The files behind an appended history no longer exist, so a move must not drop it.
    drop_visits = (replace or bool(in_place_of)) and on_vanish != "append"
    consent = Consent(on_vanish, drop_visits, replace, ids, simulated)
    if (
        twin
        and (twin is not before or twin["path"] == str(path))
        and _has_no_news(twin, known, consent, own=twin is before, in_memory=bool(frames))
    ):
        with store.read(db) as con:
            return as_before(con, twin, source)
    source = step("read", read_source, source, known, before, db)
    source.ignoring.require_met(word for word in settings.ignore if word not in kept.ignore)
    try:
        return step("load", _load, db, cohort, source, consent, before)
    except UserError as error:
        if frames and before and "--replace" in str(error):
            raise UserError(f"{error} {_ANOTHER_FRAME}") from None
        raise


def _lookup(db: Path, cohort: str) -> Cohort:
    with suppress(store.NoDatabaseError), store.read_current(db) as con:
        return Cohort.lookup(con, cohort, db)
    return Cohort(cohort)


def _twin(known: Cohort, source: Source) -> dict | None:
    """The stored source that already gave exactly these rows, if there is one."""
    before = known.source_at(source.path)
    for other in [before] if before else known.sources:
        unchecked = source.settings.strict and not json.loads(other["settings"])["strict"]
        if other["fingerprint"] == source.fingerprint and not unchecked:
            return other
    return None


def _has_no_news(twin: dict, known: Cohort, consent: Consent, *, own: bool, in_memory: bool) -> bool:
    """Whether the user, in giving the same export again, says nothing new about it."""
    same_terms = not own or (twin["on_vanish"] == consent.on_vanish and (twin["watched"] or in_memory))
    return same_terms and consent.ids in (None, known.ids) and (twin["from_simulator"] or not consent.simulated)


def _load(db: Path, cohort: str, source: Source, consent: Consent, before: dict | None) -> Ingested:
    with store.write(db) as con:
        require_no_selection(con, cohort)
        store_paths(con, db)
        if before and before["path"] != str(source.path):
            if added := Cohort.lookup(con, cohort, db).source_at(source.path):
                remove_source(con, cohort, added["source"])
            move_source(con, before, source.path)
        ingested = load(con, db, cohort, source, consent)
        if source.is_in_memory:
            forget_source(con, str(source.path))
        renew_selections(con)
        ingested.notes += unplaced_scans(con, cohort)
        return ingested
