"""Re-reading the sources that changed, and renewing the forecasts that they affect."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cohortcast.errors import UserError
from cohortcast.etl.load import Cohort, load
from cohortcast.etl.source import Settings, Source
from cohortcast.flows.engine import step, verb
from cohortcast.schema import store
from cohortcast.schema.store import Connection

_STALE = "FROM standing_forecasts SEMI JOIN stale_forecasts USING (run, model, cohort) ORDER BY ALL"


@dataclass
class Refreshed:
    """The sources that were read again, and the number of people whose forecasts were renewed."""

    sources: list[str] = field(default_factory=list)
    renewed: dict[tuple[str, str, str], int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Read again: {source}" for source in self.sources]
        lines += [
            f"{cohort}: renewed {n:,} people's forecasts by {model} (run '{run}')."
            for (run, model, cohort), n in self.renewed.items()
        ]
        return "\n".join(lines) or "Nothing has changed."


class _NothingToPublishError(Exception):
    pass


@verb
def refresh(*, db: store.Database = None) -> Refreshed:
    """Re-read each source whose content changed, as it was ingested, and renew the affected forecasts.

    All of it is published at once. If a source is bad, the others are still refreshed, and a
    `UserError` then names it.
    """
    result = Refreshed()
    changed = step("read", _read_changed, db, result)
    with store.read(db) as con:
        needed = bool(changed or store.rows(con, _STALE))
    if needed:
        with suppress(_NothingToPublishError):
            step("load and forecast", _apply, db, changed, result)
    if result.failures:
        rest = f"Everything else was refreshed.\n{result}" if result.sources or result.renewed else ""
        raise UserError("\n".join([*result.failures, rest]).strip())
    return result


@contextmanager
def _reporting(result: Refreshed, what: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        result.failures.append(f"Could not refresh {what}: {error}")


def _label(row: dict) -> str:
    return f"{row['path']} (cohort {row['cohort']})"


def _read_changed(db: store.Database, result: Refreshed) -> list[tuple[dict, Source]]:
    with store.read_current(db) as con:
        rows = store.rows(con, "FROM sources JOIN cohorts USING (cohort) WHERE watched ORDER BY cohort, source")
    changed = []
    for row in rows:
        with _reporting(result, _label(row)):
            if not Path(row["path"]).exists():
                raise UserError(
                    "it is gone. To keep its data but stop reading it, run 'cohortcast sources --forget PATH'."
                )
            source = Source(row["adapter"], Path(row["path"]), Settings(**json.loads(row["settings"])))
            source.inherit({})
            if source.fingerprint != row["fingerprint"]:
                source.read(row["date_order"])
                changed.append((row, source))
    return changed


def _apply(db: store.Database, changed: list[tuple[dict, Source]], result: Refreshed) -> None:
    with store.write(db) as con:
        for row, source in changed:
            # If another command has read it meanwhile, that reading may be the newer one.
            if (current := Cohort.lookup(con, row["cohort"]).source_at(row["path"])) and current["reading"] == row[
                "reading"
            ]:
                with _reporting(result, _label(row)), store.attempt(con):
                    load(con, row["cohort"], source, row["on_vanish"])
                    issues = store.column(con, "SELECT count(*) FROM data_issues WHERE cohort = ?", row["cohort"])[0]
                    result.sources.append(f"{_label(row)}; the cohort has {issues:,} data issue(s)")
        for standing in store.rows(con, _STALE):
            with _reporting(result, f"the forecasts of {standing['cohort']}"), store.attempt(con):
                _renew(con, result, **standing)
        if not (result.sources or result.renewed):
            raise _NothingToPublishError


def _renew(con: Connection, result: Refreshed, run: str, model: str, cohort: str, months: int) -> None:
    from cohortcast.forecasting import StoredModel, renew

    visits = renew(con, StoredModel.read(con, run, model), cohort, months, everyone=False)
    result.renewed[run, model, cohort] = visits["person"].nunique()
