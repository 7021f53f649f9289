"""What becomes of the stored harmonisations when data arrives, changes or goes."""

import fnmatch
from collections.abc import Iterator
from contextlib import contextmanager

from cohortcast.console.progress import log
from cohortcast.dataset.combat import FEWEST_PEOPLE
from cohortcast.dataset.harmonisation import delete_harmonisation, estimate, stored_harmonisations
from cohortcast.dataset.selections import cohorts_and_selections
from cohortcast.errors import UserError, some
from cohortcast.schema.connections import Connection
from cohortcast.schema.measures import all_measures
from cohortcast.schema.templates import render


def unplaced_scans(con: Connection, cohort: str) -> Iterator[str]:
    """For each harmonisation, the scans of this cohort whose site it has no estimate for."""
    if not stored_harmonisations(con):
        return
    query = f"""SELECT name, site_is, count(*), list_sort(list(DISTINCT coalesce(site, 'none given')))
        FROM (
            SELECT DISTINCT name, cohort, participant_id, month, site
            FROM ({_inputs()}) ANTI JOIN site_effects USING (name, measure, cohort, site) WHERE cohort = ?
        ) JOIN harmonisations USING (name) GROUP BY ALL ORDER BY name"""
    for name, by, scans, sites in con.execute(query, [cohort]).fetchall():
        yield (
            f"The harmonisation '{name}' leaves out values of {scans:,} scan(s), whose {by} it has no estimate for: "
            f"{some(sites)}. Once one has {FEWEST_PEOPLE} people, run 'cohortcast harmonise' again."
        )


@contextmanager
def estimated_again(con: Connection) -> Iterator[None]:
    """Around a change that erases or redefines data, so that no estimate goes on resting on what is gone."""
    stored = stored_harmonisations(con)
    query = f"SELECT name, bit_xor(hash(participant_id, month, site, x, measure, value)) FROM ({_inputs()}) GROUP BY 1"
    before = set(con.execute(query).fetchall()) if stored else set()
    yield
    if not stored:
        return
    left, measures = cohorts_and_selections(con), all_measures(con)
    changed = {name for name, _ in before - set(con.execute(query).fetchall())}
    for name, asked in stored.items():
        if name not in changed and {*asked.cohorts} <= {*left}:
            continue
        asked.cohorts = [cohort for cohort in asked.cohorts if cohort in left]
        asked.measures = [pattern for pattern in asked.measures if fnmatch.filter(measures, pattern)]
        try:
            estimate(con, asked, strict=False)
            log.warning(f"The harmonisation '{name}' was estimated again, so its values have changed.")
        except UserError as error:
            delete_harmonisation(con, name)
            log.warning(f"The harmonisation '{name}' was deleted, as it cannot be estimated again. {error}")


def _inputs() -> str:
    """SQL for the raw values that each harmonisation is to adjust."""
    return f"""FROM ({render("harmonised_scans")}) JOIN observations USING (cohort, participant_id, month)
        SEMI JOIN harmonised_measures USING (name, measure)"""
