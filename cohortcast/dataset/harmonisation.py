"""Estimating and storing the site effects that the view `harmonised` removes."""

import fnmatch
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortcast.console.progress import log
from cohortcast.dataset.combat import FEWEST_PEOPLE, Fit, Scans, fit_combat
from cohortcast.dataset.selections import PERSON, cohorts_and_selections, require_selections
from cohortcast.errors import UserError, require_known, require_name, some
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, COVARIATES
from cohortcast.schema.measures import all_measures
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

MOST_SITES, MOST_TERMS = 2_000, 100
_TABLES = ("harmonisations", "harmonised_measures", "site_effects")


@dataclass
class Harmonisation:
    """What was asked for. `measures` may hold families, such as `*_thickness`."""

    name: str
    cohorts: list[str]
    measures: list[str]
    by: str
    keep: list[str]
    reference: str | None


def stored_harmonisations(con: Connection) -> dict[str, Harmonisation]:
    found = {}
    for row in store.rows(con, "FROM harmonisations ORDER BY name"):
        cohorts, measures, terms = (json.loads(row[key]) for key in ("cohorts", "measures", "terms"))
        keep = list(dict.fromkeys(term["covariate"] for term in terms))
        found[row["name"]] = Harmonisation(row["name"], cohorts, measures, row["site_is"], keep, row["reference"])
    return found


def delete_harmonisation(con: Connection, name: str) -> None:
    for table in _TABLES:
        con.execute(f"DELETE FROM {table} WHERE name = ?", [name])


def estimate(con: Connection, asked: Harmonisation, *, strict: bool = True) -> list[str]:
    """Store a harmonisation, or replace the one of that name. Returns notes on what it left out.

    A family may hold measures that cannot be harmonised. If `strict`, one that was named must be.
    """
    require_name("harmonisation", asked.name)
    require_selections(con, asked.cohorts)
    measures, terms = _measures(con, asked), _terms(con, asked.keep)
    delete_harmonisation(con, asked.name)
    lists = [json.dumps(asked.cohorts), json.dumps(asked.measures), asked.by, json.dumps(terms)]
    con.execute(
        "INSERT INTO harmonisations VALUES (?, ?, ?, ?, ?, ?, ?)", [asked.name, *lists, asked.reference, store.now()]
    )
    values, rows = _read(con, asked.name, measures)
    if rows.empty:
        raise UserError("Nobody in its --cohorts has any of its --measures. 'FROM observations' shows who has what.")
    placed = rows["site"].notna().to_numpy()
    scans = _as_scans(rows[placed], asked, terms)
    values = values if placed.all() else values[:, placed]
    fit = fit_combat(values, scans, asked.reference)
    failures = {measures[at]: why for at, why in sorted(fit.failures.items())}
    for name in failures:
        if (strict and name in asked.measures) or len(failures) == len(measures):
            raise UserError(f"Cannot harmonise {name} by {asked.by}: {failures[name]}.")
    _store(con, asked.name, measures, scans.site.categories, fit)
    notes = [f"{(~placed).sum():,} scan(s) have no {asked.by}, and are left out."] * (not placed.all())
    for why in dict.fromkeys(failures.values()):
        notes.append(f"Left out {some(name for name in failures if failures[name] == why)}: {why}.")
    return [*notes, *_gaps(values, scans, fit, measures), *_case_mix(rows, asked)]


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
    for name, _ in sorted(before - set(con.execute(query).fetchall())):
        asked = stored[name]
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


def _measures(con: Connection, asked: Harmonisation) -> list[str]:
    known = all_measures(con)
    numeric, found = [name for name in known if known[name].kind == "number"], []
    for pattern in asked.measures:
        if "*" in pattern or "?" in pattern:
            family = [name for name in fnmatch.filter(numeric, pattern) if name not in asked.keep]
            if not family:
                raise UserError(f"No numeric measure matches '{pattern}'. 'FROM measures' lists them.")
            found += family
        elif pattern in asked.keep:
            raise UserError(f"{pattern} cannot be both harmonised and kept. Leave it out of --measures or --keep.")
        else:
            found.append(require_known("numeric measure", pattern, numeric))
    return list(dict.fromkeys(found))


def _terms(con: Connection, keep: list[str]) -> list[dict]:
    known = {name: CATALOGUE[name] for name in ("age", *COVARIATES)} | all_measures(con)
    valid = [name for name, measure in known.items() if measure.kind != "text" or measure.levels]
    terms = [
        {"covariate": name, "level": level}
        for name in keep
        for level in (known[name].levels if known[require_known("covariate", name, valid)].kind == "text" else [None])
    ]
    if len(terms) > MOST_TERMS:
        raise UserError(f"--keep makes {len(terms):,} terms, past the limit of {MOST_TERMS}. Keep fewer covariates.")
    return terms


def _read(con: Connection, name: str, measures: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """The values by measure and scan, and the scans: the timepoints that have any of the measures."""
    con.execute(
        f"""CREATE OR REPLACE TEMP TABLE numbered_scans AS
        SELECT *, (row_number() OVER (ORDER BY cohort, participant_id, month) - 1)::INTEGER AS scan
        FROM ({render("harmonised_scans")}) WHERE name = ?""",
        [name],
    )
    rows = con.execute(
        """SELECT scans.*, diagnosis FROM numbered_scans AS scans
        LEFT JOIN (SELECT * EXCLUDE (month) FROM baselines) USING (cohort, participant_id) ORDER BY scan"""
    ).df()
    values = np.full((len(measures), len(rows)), np.nan)
    found = con.execute(
        """SELECT place, scan, value FROM observations JOIN numbered_scans USING (cohort, participant_id, month)
        JOIN (SELECT unnest($1::VARCHAR[]) AS measure, unnest(range(len($1))) AS place) USING (measure)""",
        [measures],
    ).to_arrow_reader(1_000_000)
    for batch in found:
        place, scan, value = (column.to_numpy() for column in batch.columns)
        values[place, scan] = value
    scanned = ~np.isnan(values).all(axis=0)
    return (values if scanned.all() else np.ascontiguousarray(values[:, scanned])), rows[scanned]


def _as_scans(rows: pd.DataFrame, asked: Harmonisation, terms: list[dict]) -> Scans:
    site = pd.Categorical(rows["site"])
    if len(site.categories) < 2:
        found = f"the same {asked.by}, {site[0]}" if len(site) else f"no {asked.by}"
        raise UserError(
            f"All these scans of {some(asked.cohorts)} have {found}, and harmonising takes two or more. Ingest the "
            "columns site or scanner, name more --cohorts, or choose another --by."
        )
    if len(site.categories) > MOST_SITES:
        raise UserError(f"There are over {MOST_SITES:,} values of {asked.by}, which is the limit. Is the column right?")
    if asked.reference is not None:
        require_known(asked.by, asked.reference, list(site.categories))
    x = np.array(list(rows["x"]), float)
    covariates = pd.DataFrame(x, columns=[term["covariate"] for term in terms])
    if absent := list(dict.fromkeys(covariates.columns[covariates.isna().all()])):
        raise UserError(f"None of these scans has {some(absent)}. Give --keep without it, or --keep '' for nothing.")
    return Scans(rows.groupby(PERSON, sort=False).ngroup().to_numpy(), rows["month"].to_numpy() / 12, site, covariates)


def _store(con: Connection, name: str, measures: list[str], sites: pd.Index, fit: Fit) -> None:
    coefficients = [json.dumps(row) for row in fit.coefficients.tolist()]
    expected = {"measure": measures, "intercept": fit.intercept, "coefficients": coefficients, "spread": fit.spread}
    effects = pd.DataFrame(
        {"people": fit.people.ravel(), "shift": fit.shift.ravel(), "scale": fit.scale.ravel()},
        pd.MultiIndex.from_product([measures, sites], names=["measure", "site"]),
    )
    store.insert(con, "harmonised_measures", pd.DataFrame(expected).dropna().assign(name=name))
    store.insert(con, "site_effects", effects.dropna().reset_index().assign(name=name))


def _gaps(values: np.ndarray, scans: Scans, fit: Fit, measures: list[str]) -> Iterator[str]:
    small = np.isnan(fit.shift) & ~np.isnan(fit.spread)[:, None]
    for site in np.flatnonzero(small.any(axis=0)):
        small[:, site] &= ~np.isnan(values[:, scans.site.codes == site]).all(axis=1)
    if small.any():
        yield (
            f"Left out {some(scans.site.categories[small.any(axis=0)], 20)}, where fewer than {FEWEST_PEOPLE} people "
            f"have the kept covariates and {some(np.array(measures)[small.any(axis=1)])}."
        )
    lacking = scans.covariates.isna().groupby(scans.person).all()
    if people := lacking.any(axis=1).sum():
        yield (
            f"{people:,} people lack {some(dict.fromkeys(lacking.columns[lacking.any()]))}. They do not shape the "
            "estimates, and their values lose only their site's shift."
        )


def _case_mix(rows: pd.DataFrame, asked: Harmonisation) -> Iterator[str]:
    people = rows.drop_duplicates(PERSON)
    counts = people.groupby(["site", "diagnosis"]).size().unstack(fill_value=0)
    if "diagnosis" not in asked.keep and min(counts.shape) > 1:
        from scipy.stats import chi2_contingency

        if chi2_contingency(counts).pvalue < 0.01:
            yield (
                f"Caution: the mix of diagnoses differs by {asked.by}, so some of the disease's effect was removed "
                f"too. To keep it, run this again with --keep {','.join([*asked.keep, 'diagnosis'])}."
            )


def site_summary(con: Connection, name: str) -> pd.DataFrame:
    return con.execute(
        """SELECT site, max(people) AS people, count(*) AS measures
            , round(median(shift / spread), 3) AS median_shift_in_sd, round(median(scale), 3) AS median_scale
        FROM site_effects JOIN harmonised_measures USING (name, measure) WHERE name = ? GROUP BY site ORDER BY site""",
        [name],
    ).df()


def harmonised_measures(con: Connection, name: str) -> list[str]:
    return store.column(con, "SELECT measure FROM harmonised_measures WHERE name = ? ORDER BY 1", name)


def unplaced_scans(con: Connection, cohort: str) -> Iterator[str]:
    """For each harmonisation, the scans of this cohort whose site it has no estimate for."""
    if not stored_harmonisations(con):
        return
    query = f"""SELECT name, site_is, count(*), list_sort(list(DISTINCT coalesce(site, 'none given')))
        FROM (
            SELECT DISTINCT name, cohort, participant_id, month, site
            FROM ({_inputs()}) ANTI JOIN site_effects USING (name, measure, site) WHERE cohort = ?
        ) JOIN harmonisations USING (name) GROUP BY ALL ORDER BY name"""
    for name, by, scans, sites in con.execute(query, [cohort]).fetchall():
        yield (
            f"The harmonisation '{name}' leaves out values of {scans:,} scan(s), whose {by} it has no estimate for: "
            f"{some(sites)}. Once one has {FEWEST_PEOPLE} people, run 'cohortcast harmonise' again."
        )
