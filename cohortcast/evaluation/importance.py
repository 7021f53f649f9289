"""Permutation importance by measure. Histories are shuffled, not features, so it suits every model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cohortcast.models.panel import COVARIATES
from cohortcast.schema.catalogue import L2C_MEASURES, L2C_REGIONS, MARKER


def shuffled_histories(
    inputs: pd.DataFrame, targets: pd.DataFrame, markers: Sequence[str], seed: int
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """For each measure: its name, and the inputs and targets with that measure taken from another person.

    People keep their own visit times and gaps, and get the donor's values, counted back from the latest.
    """
    random = np.random.default_rng(seed)
    for name in ["dx", *L2C_MEASURES, "age", *COVARIATES, *(MARKER + marker for marker in markers)]:
        known = inputs[inputs[name].notna()]
        if known[name].nunique() < 2:
            continue
        _, first, owner, counts = np.unique(known["person"], return_index=True, return_inverse=True, return_counts=True)
        donor = random.permutation(len(first))[owner]
        back = (first + counts - 1)[owner] - np.arange(len(known))
        values = known[name].to_numpy()
        changed, later = inputs.copy(), targets
        if name == "age":
            shift = pd.Series(values[first[donor]] - values[first[owner]]).groupby(known["person"].to_numpy()).first()
            changed, later = (part.assign(age=part["age"] + part["person"].map(shift)) for part in (inputs, targets))
        else:
            changed.loc[known.index, name] = values[first[donor] + (counts[donor] - 1 - back).clip(0)]
        for region in (region for region in L2C_REGIONS if name in ("icv", f"{region}_icv")):
            changed[region] = (changed[f"{region}_icv"] * changed["icv"]).fillna(changed[region])
        if name.removeprefix(MARKER) in L2C_REGIONS:
            changed[name.removeprefix(MARKER)] = changed[name]
        yield {"dx": "diagnosis", "male": "sex"}.get(name, name.removeprefix(MARKER)), changed, later


def importances(scores: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """How much worse each shuffled measure scores than the overall analysis, averaged over training cohorts."""
    key = ["model", "fold", "cohort", "metric"]
    main = scores[scores["metric"].isin(metrics)]
    shuffled = main[main["analysis"] == "importance"].merge(
        main.loc[main["analysis"] == "overall", [*key, "value"]], on=key
    )
    loss = (shuffled["value_x"] - shuffled["value_y"]) * np.where(shuffled["metric"] == "mauc", -1, 1)
    shuffled = shuffled.assign(loss=loss, measure=shuffled["stratum"])
    return shuffled.groupby(["model", "fold", "measure", "metric"], as_index=False)["loss"].mean()
