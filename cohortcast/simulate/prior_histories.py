"""The prior as training data: one history of each person, with what followed it."""

import numpy as np
import pandas as pd

from cohortcast.console.progress import counted
from cohortcast.dataset.features import answers, months_ahead, panel_for
from cohortcast.models.hazards import DEATH, DEMENTIA
from cohortcast.models.panel import Panel
from cohortcast.models.paper import STARTER_TASK
from cohortcast.models.parts.course_network import VISITS_PER_ROW
from cohortcast.models.parts.history import states
from cohortcast.models.pretraining import Histories
from cohortcast.schema.catalogue import L2C_MEASURES, MARKER
from cohortcast.simulate.prior import simulate_prior

_COHORTS_AT_ONCE = 1000
# The chance that a history ends at each visit.
_ENDS = 0.35
_INPUTS = ["dx", *L2C_MEASURES, *(MARKER + name for name in STARTER_TASK.extra_inputs)]


def prior_histories(cohorts: int, seed: int) -> tuple[Histories, Panel]:
    """Also a panel of the first few cohorts' people, with a pair for each later visit."""
    parts, sizes = [], np.diff([*range(0, cohorts, _COHORTS_AT_ONCE), cohorts])
    for number, size in counted(enumerate(sizes), "Simulating", len(sizes)):
        histories, panel = _histories(size, [seed, number])
        parts.append(histories)
        if not number:
            sample = panel
    return Histories.joined(parts), sample


def _histories(cohorts: int, seed: list[int]) -> tuple[Histories, Panel]:
    recorded, complete = simulate_prior(cohorts, seed)
    random, usable = np.random.default_rng([*seed, 1]), recorded[_INPUTS].notna().any(axis=1)
    recorded, complete = recorded[usable], complete[usable]
    person, visit = recorded["person"].to_numpy(), recorded.groupby("person").cumcount().to_numpy()
    # A history's length is drawn first, and whoever left before it is not used, so that it says nothing of their fate.
    end = (random.geometric(_ENDS, person.max() + 1) - 1)[person]
    reached = np.isin(person, person[visit == end])
    inputs, last = recorded[reached & (visit <= end)], complete[visit == end].reset_index(drop=True)
    panel = panel_for(inputs, months_ahead(inputs, np.ones(1)), STARTER_TASK)
    visits = complete[visit > end].sample(frac=1, random_state=random).groupby("person").head(VISITS_PER_ROW)
    visits = visits.sort_values(["person", "month"], ignore_index=True)
    history = np.searchsorted(last["person"], visits["person"])
    years = (visits["month"] - last["month"].to_numpy()[history]) / 12
    found = answers(visits, STARTER_TASK)
    later = pd.DataFrame({"history": history, "years": years, "chance": 1.0, "dx": visits["dx"], **found})
    pairs = panel.pairs.iloc[history].reset_index(drop=True).assign(**found)
    state = states(panel, trend=True)[0].astype(np.float32)
    return Histories(state, _fates(last, inputs), later), Panel(panel.visits, pairs, task=STARTER_TASK)


def _fates(last: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """Whoever has a diagnosis of dementia, or would get one, is not at risk. An unnoticed onset is found in months."""
    onset, death = ((last[f"{name}_month"] - last["month"]) / 12 for name in ("onset", "death"))
    onset = onset.clip(lower=0.3)
    at_risk = (inputs.groupby("person")["dx"].max().to_numpy() != 2) & (last["dx"] != 2)
    return pd.DataFrame(
        {
            "target_years": np.minimum(onset, death) * at_risk,
            "target_event": np.where(onset < death, DEMENTIA, DEATH),
            "target_deaths_known": True,
        }
    )
