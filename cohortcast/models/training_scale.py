"""Putting another cohort's volumes on the scale of a model's training data, and its forecasts back on their own.

Each volume is multiplied by one factor for the whole cohort, so that its people's first scans have, on average, the
volumes that training people of the same age, sex and severity had. No person's rate of change is altered.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.models.privacy.pooling import FEWEST, Pooled
from cohortcast.models.task import ENDS, Task
from cohortcast.schema.catalogue import DIAGNOSES, L2C_MEASURES, MARKER, PARTS, RATIOS, REGIONS

Factors = dict[str, dict[str, float]]
FEWEST_SCANNED = 20
_VOLUMES = [*RATIOS, "icv"]
_SCORES = [name for name in L2C_MEASURES if name in PARTS["clinical"]]
_SEVERITY = ["dx", *_SCORES]
_SHOWN = {"male": "sex"} | dict.fromkeys(DIAGNOSES, "diagnosis")
# A failed segmentation counts as if it were this many standard deviations out.
_FARTHEST = 4


@dataclass
class Rescaling:
    """By cohort, what each volume is multiplied by; and what to tell the user."""

    factors: Factors = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def describe_scale(visits: pd.DataFrame) -> dict | None:
    """The means, spreads and correlations of the training people's first scans, which may be shared.

    All are of the same people, so that no two differ by one person's values. None if they are too few.
    """
    scans = _first_scans(visits)
    common = [name for name in ("age", "male", *_SEVERITY, *_VOLUMES) if scans[name].notna().mean() >= 0.5]
    scans = scans.dropna(subset=common)
    diagnoses = [name for name in DIAGNOSES if scans[name].sum() >= FEWEST and "dx" in common]
    if diagnoses:
        scans = scans[scans[diagnoses].any(axis=1)]
    # What sets only a few people apart would describe them.
    names = [name for name in (*diagnoses[1:], *common) if len(scans) - _most_alike(scans[name]) >= FEWEST]
    names = [name for name in names if name != "dx"]
    if len(scans) < FEWEST_SCANNED or not {*names} & {*_VOLUMES}:
        return None
    values = scans[names].apply(_winsorised)
    return {
        "people": len(scans),
        "diagnoses": diagnoses,
        "columns": names,
        "means": [Pooled(values[name], values.index).mean() for name in names],
        "spreads": [float(f"{spread:.2g}") for spread in values.std()],
        "correlations": values.corr().round(2).to_numpy().tolist(),
    }


def find_rescaling(profile: dict, visits: pd.DataFrame) -> Rescaling:
    """The factors of each cohort in `visits`, from its people's first scans alone."""
    if not profile.get("scale"):
        raise UserError(
            "--harmonise needs the scale of the training volumes, and this model has none: "
            + (
                f"fewer than {FEWEST_SCANNED} of its training people have a scan with ICV. Leave out --harmonise."
                if "scale" in profile
                else "an earlier release trained it. Train it again, or leave out --harmonise."
            )
        )
    found = Rescaling()
    for cohort, own in visits.groupby("cohort"):
        if len(scans := _first_scans(own)):
            found.factors[cohort], note = _factors(profile, scans, cohort)
            found.notes.append(note)
        else:
            found.notes.append(f"{cohort} has no scan with ICV, so --harmonise leaves it as it is.")
    return found


def factors_by_person(factors: Factors, visits: pd.DataFrame) -> pd.DataFrame:
    """For each of these people, the factor of every column that holds a volume."""
    if not factors:
        return pd.DataFrame()
    cohorts = visits.groupby("person")["cohort"].first()
    found = pd.DataFrame.from_dict(factors, orient="index").reindex(cohorts, columns=_VOLUMES).fillna(1)
    return found.assign(**{name: found[f"{name}_icv"] * found["icv"] for name in REGIONS}).set_axis(cohorts.index)


def on_training_scale(visits: pd.DataFrame, factors: pd.DataFrame) -> pd.DataFrame:
    own = factors.reindex(visits["person"]).fillna(1)
    columns = {column: name for name in own for column in (name, MARKER + name) if column in visits}
    return visits.assign(**{column: visits[column] * own[name].to_numpy() for column, name in columns.items()})


def on_own_scale(forecast: pd.DataFrame, person: pd.Series, factors: pd.DataFrame, task: Task) -> pd.DataFrame:
    """A forecast and its intervals, in the units of the people whom its rows are about."""
    own = factors.reindex(person).fillna(1)
    return forecast.assign(
        **{
            column: target.clip(forecast[column] / own[target.name].to_numpy())
            for target in task.continuous
            for column in (target.name + end for end in ("", *ENDS))
            if target.name in own and column in forecast
        }
    )


def _first_scans(visits: pd.DataFrame) -> pd.DataFrame:
    """Each person's first volumes as logarithms, with their latest diagnosis and scores by then."""
    scans = visits.reindex(columns=["person", "age", "male", *_SEVERITY, *_VOLUMES]).astype(float)
    scans[_SEVERITY] = scans.groupby("person")[_SEVERITY].ffill()
    scans = scans.dropna(subset="icv").dropna(subset=list(RATIOS), how="all").drop_duplicates("person")
    scans[_VOLUMES] = np.log(scans[_VOLUMES])
    stages = {name: (scans["dx"] == code).astype(float) for code, name in enumerate(DIAGNOSES)}
    return scans.join(pd.DataFrame(stages).where(scans["dx"].notna(), axis=0))


def _factors(profile: dict, scans: pd.DataFrame, cohort: str) -> tuple[dict[str, float], str]:
    scale = profile["scale"]
    names = scale["columns"]
    volumes, case_mix = ([name for name in names if (name in _VOLUMES) == side] for side in (True, False))
    # The training data say nothing of people unlike their own, and disease must not be taken for a scanner.
    alike = scans["dx"].isna() | scans[scale["diagnoses"] or list(DIAGNOSES)].any(axis=1)
    if "age" in names:
        alike &= scans["age"].between(*profile["ranges"].get("age", (0, np.inf)))
    if severity := scale["diagnoses"] + [name for name in _SCORES if name in names]:
        alike &= scans[severity].notna().any(axis=1)
    scans = scans[alike]
    volumes = [name for name in volumes if scans[name].count() >= FEWEST_SCANNED]
    if not volumes:
        raise UserError(
            f"--harmonise needs the first scans of {FEWEST_SCANNED} people of '{cohort}' who are known to be like the "
            f"training people in age and in diagnosis or score, and it has {len(scans)}. Leave out --harmonise."
        )
    spreads, correlations = pd.Series(scale["spreads"], names), pd.DataFrame(scale["correlations"], names, names)
    standard = (scans[names] - scale["means"]) / spreads
    gaps = standard[volumes] - _expected(standard[case_mix], correlations, volumes)
    factors = np.exp(-gaps.apply(_winsorised).mean() * spreads[volumes]).round(6).to_dict()
    allowed = dict.fromkeys(_SHOWN.get(name, name) for name in case_mix if scans[name].notna().any())
    moves = ", ".join(f"{name} x {factor:.3f}" for name, factor in factors.items())
    return factors, (
        f"{cohort}'s volumes were put on the training scale, from the first scans of {len(scans):,} people, "
        f"allowing for {some(allowed) or 'nothing'}: {moves}. Forecasts and errors are in its own units."
    )


def _expected(known: pd.DataFrame, correlations: pd.DataFrame, volumes: list[str]) -> pd.DataFrame:
    """Each person's standardised volumes, by the training people's regression on whichever covariates they have."""
    expected = pd.DataFrame(0.0, known.index, volumes)
    for _, alike in known.groupby(known.notna() @ 2 ** np.arange(known.shape[1])):
        own = alike.dropna(axis=1)
        # Rounding the correlations hides how covariates that nearly repeat each other differ.
        inverse = np.linalg.pinv(correlations.loc[own.columns, own.columns], 0.01)
        expected.loc[own.index] = own.to_numpy() @ inverse @ correlations.loc[own.columns, volumes].to_numpy()
    return expected


def _most_alike(values: pd.Series) -> int:
    return max(values.value_counts(), default=0)


def _winsorised(values: pd.Series) -> pd.Series:
    if values.name not in _VOLUMES:
        return values
    reach = _FARTHEST * 1.4826 * (values - values.median()).abs().median()
    return values.clip(values.median() - reach, values.median() + reach)
