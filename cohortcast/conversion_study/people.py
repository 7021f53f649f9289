"""The study's people: their labels, and their features at the first MCI visit or at baseline."""

from collections.abc import Iterable

import pandas as pd

from cohortcast.dataset.cuts import late_covariates, without_late
from cohortcast.dataset.selections import Selection
from cohortcast.errors import UserError, require_known
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, MARKER, PARTS, REGIONS, VISIT_FIELDS
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

KEY = ["cohort", "participant_id"]
SCORES = {"t1": "t1-score", "fdg": "fdg-score"}
NAMED_SETS = {
    "base": ["female", "education_years", "mmse", "cdr_sb"],
    "ravlt": ["ravlt_immediate"],
    "logmem": ["logmem_immediate", "logmem_delayed"],
    "adas": [name for name in PARTS["clinical"] if name.startswith("adas_")],
    "apoe": ["apoe4"],
    "amyloid": ["amyloid"],
    "volumes": [f"{region}_icv" for region in REGIONS],
    "scores": list(SCORES.values()),
    "sex": ["female"],
}
# For a cohort that lacks part of `base`.
PLAIN_SET = "age+sex+mmse"
_TRACERS = ["av45", "pib"]
_NUMERIC = [name for name in VISIT_FIELDS if CATALOGUE[name].kind == "number"]
_COLUMNS = ["age", "education_years", "married", "apoe4", *_NUMERIC, *NAMED_SETS["volumes"], *SCORES.values()]


def feature_sets(con: Connection, names: Iterable[str]) -> dict[str, list[str]]:
    """Each set's columns, under its name in lower case without spaces."""
    own = {name: [MARKER + name] for name in store.column(con, "SELECT DISTINCT marker FROM markers")}
    blocks = {name: [name] for name in _COLUMNS} | own | NAMED_SETS
    sets = {}
    for name in names:
        parts = [
            require_known("feature", part.strip().lower(), [*NAMED_SETS, *_COLUMNS, *own]) for part in name.split("+")
        ]
        sets["+".join(parts)] = list(dict.fromkeys(column for part in parts for column in blocks[part]))
    return sets


def read_labels(con: Connection, selections: list[Selection], horizon: int) -> pd.DataFrame:
    """By person, each of whom is there once."""
    parts = []
    for selection in selections:
        found = [
            con.execute(render("conversion_labels"), {"cohort": name, "horizon": horizon}).df()
            for name in selection.cohorts
        ]
        labels = pd.concat([rows for rows in found if len(rows)] or found).set_index(KEY)
        parts.append(labels[labels.index.isin(selection.people)])
        if not parts[-1]["at_baseline"].any():
            raise UserError(f"Nobody in '{selection.name}' has MCI at baseline, so there is no conversion to study.")
    labels = pd.concat(parts)
    return labels[~labels.index.duplicated()]


def read_features(con: Connection, cohorts: list[str], *, as_published: bool = False) -> pd.DataFrame:
    """By person: the features at their first MCI visit, or else their baseline, and their baseline group.

    The CN-negative and AD-positive groups are always described at baseline, in `baseline_age`. The paper has no
    equivalents, and knows amyloid status from its two tracers alone.
    """
    ratios = ", ".join(f"{region} / icv AS {region}_icv" for region in REGIONS)
    features = con.execute(
        f"""SELECT
            cohort, participant_id, visit.month, age, education_years
            , married::DOUBLE AS married, apoe4::DOUBLE AS apoe4
            , (sex = 'F')::DOUBLE AS female, ({render("amyloid")})::DOUBLE AS amyloid, {", ".join(_NUMERIC)}, {ratios}
            , amyloid_group, amyloid_by, age - (visit.month - baselines.month) / 12 AS baseline_age
            , visit.month = baselines.month AS is_baseline
        FROM timepoints AS visit JOIN participants USING (cohort, participant_id)
        JOIN baselines USING (cohort, participant_id)
        WHERE list_contains(?, cohort) AND visit.diagnosis IS NOT NULL
        QUALIFY 1 = row_number() OVER (
            PARTITION BY cohort, participant_id ORDER BY visit.diagnosis <> 'MCI', visit.month
        )
        ORDER BY cohort, participant_id""",
        [cohorts],
    ).df()
    markers = con.execute("FROM markers WHERE list_contains(?, cohort)", [cohorts]).df()
    if len(markers):
        wide = markers.pivot(index=[*KEY, "month"], columns="marker", values="value").add_prefix(MARKER)
        features = features.join(wide, on=[*KEY, "month"])
    if as_published:
        features["amyloid"] = features["amyloid"].where(features[_TRACERS].notna().any(axis=1))
        features["amyloid_group"] = features["amyloid_group"].where(features["amyloid_by"].isin(_TRACERS))
    else:
        features = _with_equivalents(con, features)
    return without_late(features, late_covariates(con, cohorts)).set_index(KEY)


def _with_equivalents(con: Connection, features: pd.DataFrame) -> pd.DataFrame:
    visits = features[[*KEY, "month"]]
    found = con.execute("FROM equivalents WHERE list_contains(?, cohort)", [list(visits["cohort"].unique())]).df()
    for name, rows in found.groupby("measure"):
        for column in features.columns.intersection([name, MARKER + name]):
            features[column] = features[column].fillna(visits.merge(rows, how="left")["value"])
    return features
