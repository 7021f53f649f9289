"""Each person's risk of dementia, from a stored model."""

import numpy as np
import pandas as pd

from cohortcast.dataset.origins import origins_at
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.ensemble import outside_training
from cohortcast.models.hazards import YEARS, cumulative_incidence
from cohortcast.schema.catalogue import DIAGNOSES, RISK_YEARS


def risks_of(
    model: StoredModel, visits: pd.DataFrame, origins: pd.DataFrame, forecast: pd.DataFrame | None, fold: int
) -> pd.DataFrame:
    """A row of `risk_forecasts` for each origin. A model with no hazards has only its monthly `forecast` to go by."""
    risks = np.full((len(origins), 2, YEARS), np.nan)
    if model.gives_risks:
        risks = cumulative_incidence(model.hazards(origins_at(visits, origins, model.task), fold))
    elif forecast is not None:
        monthly = forecast["p_dem"].to_numpy().reshape(len(origins), -1)
        yearly = np.maximum.accumulate(monthly, axis=1)[:, 11 : 12 * YEARS : 12]
        risks[:, 0, : yearly.shape[1]] = yearly
    stages = visits.groupby("person")["dx"].last().map(dict(enumerate(DIAGNOSES)))
    is_new_stage = stages.notna() & ~stages.isin(model.profile["diagnoses"])
    causes = enumerate(["risk", "death"])
    return pd.DataFrame({f"{name}_{n}y": risks[:, at, n - 1] for at, name in causes for n in RISK_YEARS}).assign(
        from_hazards=model.gives_risks,
        deaths_known=~np.isnan(risks[:, 1, 0]),
        outside_training=(outside_training(model.profile, visits).any(axis=1) | is_new_stage).to_numpy(),
    )
