"""Estimating and storing the site effects that the view `harmonised` removes."""

import fnmatch
import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from cohortcast.dataset.combat import FEWEST_PEOPLE, Fit, Scans, fit_combat
from cohortcast.dataset.selections import PERSON, require_selections
from cohortcast.errors import UserError, require_known, require_name, some
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, COVARIATES
from cohortcast.schema.measures import all_measures, own_measures
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

MOST_SITES, MOST_TERMS = 2_000, 100
_TABLES = ("harmonisations", "harmonised_measures", "site_effects")
# Millions of values find their scan far sooner by this number than by a join on the three columns.
_SCAN = "hash(cohort, participant_id, month)"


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
    values, rows = values if placed.all() else values[:, placed], rows[placed]
    sites = _sites(rows, asked)
    scans = _as_scans(rows, sites, terms)
    fit = fit_combat(values, scans, _reference(sites, asked))
    failures = {measures[at]: why for at, why in sorted(fit.failures.items())}
    for name in failures:
        if (strict and name in asked.measures) or len(failures) == len(measures):
            raise UserError(f"Cannot harmonise {name} by {asked.by}: {failures[name]}. {_lacking(scans)}".strip())
    _store(con, asked.name, measures, sites, fit)
    # A family often matches measures that only other cohorts have.
    failures = {name: why for name, why in failures.items() if not np.isnan(values[measures.index(name)]).all()}
    notes = [f"{(~placed).sum():,} scan(s) have no {asked.by}, and are left out."] * (not placed.all())
    for why in dict.fromkeys(failures.values()):
        notes.append(f"Left out {some(name for name in failures if failures[name] == why)}: {why}.")
    if lacking := _lacking(scans):
        notes.append(f"{lacking} They do not shape the estimates, and their values lose only their site's shift.")
    return [*notes, *_small_sites(values, scans, fit, measures), *_case_mix(rows, asked)]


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
    rows = con.execute(
        f"""SELECT scans.*, diagnosis, {_SCAN} AS scan FROM ({render("harmonised_scans")}) AS scans
        LEFT JOIN (SELECT * EXCLUDE (month) FROM baselines) USING (cohort, participant_id)
        WHERE name = ? ORDER BY cohort, participant_id, month""",
        [name],
    ).df()
    values, scans = np.full((len(measures), len(rows)), np.nan), pd.Index(rows["scan"])
    # `observations` would add a test of every row's measure, which is needless where `markers` has them all.
    own = own_measures(con).keys() >= set(measures)
    found = con.execute(
        f"""SELECT list_position($1, measure) - 1, {_SCAN}, value
        FROM {"(SELECT *, marker AS measure FROM markers)" if own else "observations"}
        WHERE list_contains($1, measure) AND cohort IN $2""",
        [measures, list(rows["cohort"].unique())],
    ).to_arrow_reader(100_000)
    for batch in found:
        place, scan, value = (column.to_numpy() for column in batch.columns)
        column = scans.get_indexer(scan)
        chosen = slice(None) if (column >= 0).all() else column >= 0
        values[place[chosen], column[chosen]] = value[chosen]
    scanned = ~np.isnan(values).all(axis=0)
    return (values if scanned.all() else np.ascontiguousarray(values[:, scanned])), rows[scanned]


def _sites(rows: pd.DataFrame, asked: Harmonisation) -> pd.DataFrame:
    """Each `cohort` and `site`, under its label. Cohorts number their sites alike, so a site belongs to one cohort."""
    sites = rows[["cohort", "site"]].drop_duplicates().sort_values(["cohort", "site"])
    if len(sites) < 2:
        found = f"the same {asked.by}, {sites['site'].item()}" if len(sites) else f"no {asked.by}"
        raise UserError(
            f"All these scans of {some(asked.cohorts)} have {found}, and harmonising takes two or more. Ingest the "
            "columns site or scanner, name more --cohorts, or choose another --by."
        )
    if len(sites) > MOST_SITES:
        raise UserError(f"There are over {MOST_SITES:,} values of {asked.by}, which is the limit. Is the column right?")
    return sites.set_axis(_in_full(sites) if sites["site"].duplicated().any() else list(sites["site"]))


def _in_full(sites: pd.DataFrame) -> list[str]:
    return list(sites["cohort"] + "/" + sites["site"])


def _reference(sites: pd.DataFrame, asked: Harmonisation) -> str | None:
    """Its label. The reference is given as COHORT/SITE, or as a site that only one cohort has."""
    if asked.reference is None:
        return None
    named = sites.index[(sites["site"] == asked.reference) | (np.array(_in_full(sites)) == asked.reference)]
    if len(named) > 1:
        raise UserError(f"Several cohorts have the {asked.by} '{asked.reference}'. Choose from: {some(named, 20)}.")
    return named[0] if len(named) else require_known(asked.by, asked.reference, list(sites.index))


def _as_scans(rows: pd.DataFrame, sites: pd.DataFrame, terms: list[dict]) -> Scans:
    codes = pd.MultiIndex.from_frame(sites).get_indexer(pd.MultiIndex.from_frame(rows[sites.columns]))
    site = pd.Categorical.from_codes(codes, sites.index)
    x = np.array(list(rows["x"]), float)
    covariates = pd.DataFrame(x, columns=[term["covariate"] for term in terms])
    if absent := list(dict.fromkeys(covariates.columns[covariates.isna().all()])):
        raise UserError(f"None of these scans has {some(absent)}. Give --keep without it, or --keep '' for nothing.")
    return Scans(rows.groupby(PERSON, sort=False).ngroup().to_numpy(), rows["month"].to_numpy() / 12, site, covariates)


def _store(con: Connection, name: str, measures: list[str], sites: pd.DataFrame, fit: Fit) -> None:
    coefficients = [json.dumps(row) for row in fit.coefficients.tolist()]
    expected = {"measure": measures, "intercept": fit.intercept, "coefficients": coefficients, "spread": fit.spread}
    effects = pd.DataFrame({"measure": measures}).merge(sites, how="cross")
    effects = effects.assign(people=fit.people.ravel(), shift=fit.shift.ravel(), scale=fit.scale.ravel())
    store.insert(con, "harmonised_measures", pd.DataFrame(expected).dropna().assign(name=name))
    store.insert(con, "site_effects", effects.dropna().assign(name=name))


def _small_sites(values: np.ndarray, scans: Scans, fit: Fit, measures: list[str]) -> Iterator[str]:
    small = np.isnan(fit.shift) & ~np.isnan(fit.spread)[:, None]
    for site in np.flatnonzero(small.any(axis=0)):
        small[:, site] &= ~np.isnan(values[:, scans.site.codes == site]).all(axis=1)
    if small.any():
        yield (
            f"Left out {some(scans.site.categories[small.any(axis=0)], 20)}, where fewer than {FEWEST_PEOPLE} people "
            f"have the kept covariates and {some(np.array(measures)[small.any(axis=1)])}."
        )


def _lacking(scans: Scans) -> str:
    lacking = scans.covariates.isna().groupby(scans.person).all()
    names = dict.fromkeys(lacking.columns[lacking.any()])
    return f"{lacking.any(axis=1).sum():,} people lack {some(names)}, which --keep names." if names else ""


def _case_mix(rows: pd.DataFrame, asked: Harmonisation) -> Iterator[str]:
    people = rows.drop_duplicates(PERSON)
    counts = people.groupby(["cohort", "site", "diagnosis"]).size().unstack(fill_value=0)
    if "diagnosis" not in asked.keep and min(counts.shape) > 1:
        # Pearson's test. Importing scipy.stats for it would take longer than the fit.
        expected = np.outer(counts.sum(axis=1), counts.sum()) / counts.sum().sum()
        statistic = ((counts.to_numpy() - expected) ** 2 / expected).sum()
        if scipy.special.chdtrc((len(counts) - 1) * (counts.shape[1] - 1), statistic) < 0.01:
            yield (
                f"Caution: the mix of diagnoses differs by {asked.by}, so some of the disease's effect was removed "
                f"too. To keep it, run this again with --keep {','.join([*asked.keep, 'diagnosis'])}."
            )


def site_summary(con: Connection, name: str) -> pd.DataFrame:
    return con.execute(
        """SELECT cohort, site, max(people) AS people, count(*) AS measures
            , round(median(shift / spread), 3) + 0 AS median_shift_in_sd, round(median(scale), 3) AS median_scale
        FROM site_effects JOIN harmonised_measures USING (name, measure) WHERE name = ? GROUP BY ALL ORDER BY ALL""",
        [name],
    ).df()


def harmonised_measures(con: Connection, name: str) -> list[str]:
    return store.column(con, "SELECT measure FROM harmonised_measures WHERE name = ? ORDER BY 1", name)
