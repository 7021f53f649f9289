"""The first paper's Table 2: each cohort's characteristics, tested against the first training cohort's."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.evaluation.comparisons import with_q_values
from cohortcast.evaluation.significance import mean_difference_test
from cohortcast.schema.catalogue import DIAGNOSES, L2C_REGIONS

# A characteristic is a sample of numbers, or a tuple of counts.
Characteristic = np.ndarray | tuple[int, ...]
# The means at baseline, and the shares of timepoints that lack all of some measures.
BASELINE = {"Baseline age (y)": "age", "Baseline MMSE": "mmse"}
MISSING = {
    "Missing CDR (timepoints)": ["cdr_global"],
    "Missing MMSE (timepoints)": ["mmse"],
    "Missing MRI (timepoints)": ["icv", *L2C_REGIONS],
    "Missing diagnosis (timepoints)": ["dx"],
}


def describe_cohorts(visits: pd.DataFrame, cohorts: list[str], seed: int) -> pd.DataFrame:
    described = {cohort: dict(_characteristics(visits[visits["selection"] == cohort])) for cohort in cohorts}
    # One person's visits are not independent, so what is missing is tested as each person's share.
    samples = {
        cohort: own | _missing_shares(visits[visits["selection"] == cohort]) for cohort, own in described.items()
    }
    reference, rows = samples[cohorts[0]], []
    for cohort, characteristics in described.items():
        for position, (name, values) in enumerate(characteristics.items()):
            count = sum(values) if isinstance(values, tuple) else len(values)
            if count:
                row = {"cohort": cohort, "characteristic": name, "position": position, "n": count}
                tested = _test(reference[name], samples[cohort][name], seed) if cohort != cohorts[0] else {}
                rows.append(row | {"summary": _summary(name, values), "reference_cohort": cohorts[0]} | tested)
    tested_rows = [row | {"family": "cohort description"} for row in rows if "p_value" in row]
    frames = [with_q_values(tested_rows), pd.DataFrame([row for row in rows if "p_value" not in row])]
    return pd.concat([frame for frame in frames if len(frame)]).drop(columns="family", errors="ignore")


def _missing_shares(visits: pd.DataFrame) -> dict[str, Characteristic]:
    return {
        name: visits[columns].isna().all(axis=1).groupby(visits["person"]).mean().to_numpy()
        for name, columns in MISSING.items()
    }


def chi_square(a: tuple[int, ...], b: tuple[int, ...]) -> float | None:
    """The p-value, with Yates' correction on 2 x 2 tables only; None if the table is degenerate."""
    from scipy.stats import chi2_contingency

    table = np.array([a, b])
    table = table[:, table.any(axis=0)]
    return float(chi2_contingency(table).pvalue) if table.shape[1] > 1 and table.any(axis=1).all() else None


def _test(reference: Characteristic, values: Characteristic, seed: int) -> dict:
    if isinstance(values, tuple):
        p_value = chi_square(tuple(reference), values)
        return {} if p_value is None else {"test": "chi-square", "p_value": p_value}
    if not len(reference) or not np.ptp(np.concatenate([reference, values])):
        return {}
    return {"test": "permutation", "p_value": mean_difference_test(np.asarray(reference), values, seed)}


def _summary(name: str, values: Characteristic) -> str:
    if isinstance(values, tuple):
        return f"{values[0] / sum(values):.1%}" if name in MISSING else " / ".join(map(str, values))
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}" if len(values) > 1 else f"{values[0]:.1f}"


def _characteristics(visits: pd.DataFrame) -> Iterator[tuple[str, Characteristic]]:
    def counts(values: pd.Series, *levels: object) -> tuple[int, ...]:
        return tuple(int(values.isin([level]).sum()) for level in levels)

    first, months = visits.drop_duplicates("person"), visits.groupby("person")["month"]
    for name, column in BASELINE.items():
        yield name, first[column].dropna().to_numpy()
    yield "Sex (M / F)", counts(first["male"], 1, 0)
    yield "Baseline diagnosis (CN / MCI / DEM)", counts(first["dx"], 0, 1, 2)
    yield "Baseline dementia (AD / other)", counts(first["aetiology"][first["dx"] == 2], "AD", "other")
    for code, name in enumerate(DIAGNOSES):
        group = first[first["dx"] == code]
        yield f"{name}: baseline age (y)", group["age"].dropna().to_numpy()
        yield f"{name}: sex (M / F)", counts(group["male"], 1, 0)
    yield "Visits", months.size().to_numpy(float)
    yield "Follow-up (y)", ((months.max() - months.min()) / 12).to_numpy()
    for name, columns in MISSING.items():
        yield name, counts(visits[columns].isna().all(axis=1), True, False)
