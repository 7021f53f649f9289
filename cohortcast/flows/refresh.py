"""Re-reading the sources that changed, and renewing the forecasts that they affect."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cohortcast.dataset.harmonisation_upkeep import unplaced_scans
from cohortcast.dataset.inventory import read_cohorts
from cohortcast.dataset.selections import renew_selections, stale_forecasts
from cohortcast.errors import UserError, some
from cohortcast.etl.loading.cohort import Cohort, store_paths, stored_sources
from cohortcast.etl.loading.derive import RULES, derive_cohort
from cohortcast.etl.loading.load import Consent, load
from cohortcast.etl.loading.reading import read_source
from cohortcast.etl.loading.summary import Ingested
from cohortcast.etl.source import Settings, Source
from cohortcast.runtime.engine import step, verb
from cohortcast.schema import store
from cohortcast.schema.store import Connection


@dataclass
class Refreshed:
    """The sources that were read again, what `ingest` would say of each, and how many forecasts were renewed."""

    sources: list[str] = field(default_factory=list)
    renewed: dict[tuple[str, str, str], int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    ingested: list[Ingested] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def has_news(self) -> bool:
        return bool(self.sources or self.renewed or self.notes)

    def __str__(self) -> str:
        lines = [
            f"Read again: {source}\n{summary}" for source, summary in zip(self.sources, self.ingested, strict=True)
        ]
        lines += [
            f"{cohort}: renewed {n:,} people's forecasts by {model} (run '{run}')."
            for (run, model, cohort), n in self.renewed.items()
        ]
        return "\n".join(lines + self.notes) or "Nothing has changed."


class _NothingToPublishError(Exception):
    pass


@verb
def refresh(*, db: store.Database = None) -> Refreshed:
    """Re-read each source whose content changed, as it was ingested, and renew the affected forecasts.

    All of it is published at once. If a source is bad, the others are still refreshed, and a
    `UserError` then names it.

    Examples
    --------
    >>> print(cohortcast.refresh())
    """
    db, result = store.locate(db), Refreshed()
    with store.read_current(db) as con:
        sources, outdated = stored_sources(con, db), _outdated(con)
        is_due = bool(outdated or stale_forecasts(con) or any(row["moved"] for row in sources))
    changed = step("read", _read_changed, db, sources, result)
    if changed or is_due:
        with suppress(_NothingToPublishError):
            step("load and forecast", _apply, db, changed, result, upgrading=bool(outdated))
    if result.failures:
        rest = f"Everything else was refreshed.\n{result}" if result.has_news else ""
        raise UserError("\n".join([*result.failures, rest]).strip())
    return result


def _outdated(con: Connection) -> list[str]:
    return [name for name, row in read_cohorts(con).items() if row["rules"] not in (RULES, None)]


@contextmanager
def _reporting(result: Refreshed, what: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except UserError as error:
        result.failures.append(f"Could not refresh {what}: {error}" + remedy * ("--" in str(error)))


def _label(row: dict) -> str:
    return f"{row['path']} (cohort {row['cohort']})"


def _command(row: dict) -> str:
    """`refresh` takes no options, so a remedy that is one belongs on this command."""
    return "\n  The command is: " + shlex.join(
        ["cohortcast", "ingest", row["adapter"], row["path"], "--cohort", row["cohort"]]
    )


def _read_changed(db: Path, sources: list[dict], result: Refreshed) -> list[tuple[dict, Source]]:
    changed = []
    for row in (row for row in sources if row["watched"]):
        if not Path(row["path"]).exists():
            result.failures.append(
                f"Could not refresh {_label(row)}: it is gone. If it has moved, ingest it with --in-place-of and this "
                "path. 'cohortcast sources --forget PATH' keeps its data and stops reading it, and "
                "'cohortcast remove' deletes its data."
            )
            continue
        with _reporting(result, _label(row), _command(row)):
            source = Source(row["adapter"], Path(row["path"]), Settings(**json.loads(row["settings"])), db)
            source.inherit({})
            if source.fingerprint != row["fingerprint"]:
                cohort = Cohort(row["cohort"], sources=[other for other in sources if other["cohort"] == row["cohort"]])
                changed.append((row, read_source(source, cohort, row, db)))
    return changed


def _apply(db: Path, changed: list[tuple[dict, Source]], result: Refreshed, *, upgrading: bool) -> None:
    # Older rules may have let withdrawn people back in, of whom nothing may stay readable.
    with store.write(db, rewrite=upgrading) as con:
        if moved := [row["path"] for row in stored_sources(con, db) if row["moved"]]:
            store_paths(con, db)
            result.notes.append(f"These sources have moved with the database: {some(moved)}.")
        for row, source in changed:
            # If another command has read it meanwhile, that reading may be the newer one.
            current = Cohort.lookup(con, row["cohort"], db).source_at(row["path"])
            if current and current["reading"] == row["reading"]:
                with _reporting(result, _label(row), _command(row)), store.attempt(con):
                    result.ingested.append(load(con, db, row["cohort"], source, Consent(row["on_vanish"])))
                    result.sources.append(_label(row))
        for cohort in _outdated(con):
            with _reporting(result, f"the cohort {cohort}"), store.attempt(con):
                derive_cohort(con, cohort)
                result.notes.append(f"{cohort}: its timepoints were derived again, by this release's rules.")
        renew_selections(con)
        for cohort in dict.fromkeys(summary.cohort for summary in result.ingested):
            result.notes += unplaced_scans(con, cohort)
        for standing in stale_forecasts(con):
            with _reporting(result, f"the forecasts of {standing['cohort']}"), store.attempt(con):
                _renew(con, result, **standing)
        if not result.has_news:
            raise _NothingToPublishError


def _renew(con: Connection, result: Refreshed, run: str, model: str, cohort: str, **options: Any) -> None:
    from cohortcast.forecasting.standing import Standing, renew, rescale
    from cohortcast.forecasting.stored_model import StoredModel

    stored, asked = StoredModel.read(con, run, model), Standing(cohort, **options)
    rescaled = rescale(con, stored, asked)
    visits, withheld = renew(con, stored, asked)
    result.notes += rescaled + withheld + stored.about
    result.renewed[run, model, cohort] = visits["person"].nunique()
