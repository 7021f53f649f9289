"""Turning the folds' hazards into the rows of a benchmark's tables."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortcast.dataset.selections import PERSON
from cohortcast.evaluation.comparisons import compare_risks
from cohortcast.evaluation.intervals import Score, interval
from cohortcast.evaluation.risk_design import RiskDesign
from cohortcast.evaluation.risk_scores import (
    FEWEST_SCORED,
    Outcome,
    calibration_slope,
    fold_scores,
    net_benefit,
    risk_scores,
)
from cohortcast.evaluation.splits import EXTERNAL
from cohortcast.models.hazards import cumulative_incidence
from cohortcast.schema.catalogue import RISK_YEARS

RISK = "risk"
THRESHOLDS = np.arange(1, 76) / 100
Rows = dict[str, list]


@dataclass
class RiskSlice:
    """One cohort's people at the landmark. A model's `risks` are (fold, person, cause, year), as in a `Slice`."""

    cohort: str
    people: pd.DataFrame
    risks: dict[str, np.ndarray]

    @property
    def external(self) -> bool:
        return bool(self.people["group"].iloc[0] == EXTERNAL)

    def scores(self, model: str, years: int) -> dict[int, list[Score]]:
        """By fold."""
        outcome, risks = Outcome.after(years, self.people), self.risks[model][:, :, 0, years - 1]
        if self.external:
            return {at: risk_scores(outcome, own) + calibration_slope(outcome, own) for at, own in enumerate(risks)}
        return fold_scores(outcome, risks[0], self.people["group"].to_numpy())


def risk_rows(
    design: RiskDesign, cohorts: list[str], hazards: dict[str, list[np.ndarray]], models: Collection[str]
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """By table, the rows of these `models`; and notes. `hazards` has each fold's, of their rivals too."""
    rows: Rows = defaultdict(list)
    notes, predictions = list[str](), list[pd.DataFrame]()
    for cohort in cohorts:
        part = _slice(design, cohort, hazards)
        if part.people.empty:
            notes.append(f"{cohort} has no risks: nobody is free of dementia at the landmark and followed after it.")
            continue
        if not part.people["target_deaths_known"].all():
            notes.append(f"{cohort} lacks deaths, so its risks are among survivors, and overstate the true ones.")
        predictions += _predictions(part, models)
        gaps = {years: why for years in RISK_YEARS if (why := _add_horizon(part, years, models, design.cv.folds, rows))}
        for why in dict.fromkeys(gaps.values()):
            listed = ", ".join(f"{years}y" for years in gaps if gaps[years] == why)
            notes.append(f"{cohort} has no risk scores at {listed}: {why}.")
    tables = {table: pd.DataFrame(own) for table, own in rows.items()}
    if predictions:
        tables["risk_predictions"] = pd.concat(predictions).drop_duplicates(["model", "fold", *PERSON, "years"])
    return tables, notes


def _slice(design: RiskDesign, cohort: str, hazards: dict[str, list[np.ndarray]]) -> RiskSlice:
    everyone = design.at_risk
    own, groups = (everyone["selection"] == cohort).to_numpy(), everyone["group"].to_numpy()
    risks = {}
    for model, folds in hazards.items():
        found = np.full((len(folds), *groups.shape, *folds[0].shape[1:]), np.nan)
        for fold, rates in enumerate(folds):
            found[fold, np.isin(groups, [fold, EXTERNAL])] = rates
        found = found[:, own] if (groups[own] == EXTERNAL).any() else found[groups[own], np.flatnonzero(own)][None]
        # Where deaths went unrecorded, only the risk among survivors can be checked.
        found[:, ~everyone["target_deaths_known"].to_numpy()[own], 1] = np.nan
        risks[model] = np.array([cumulative_incidence(rates) for rates in found])
    return RiskSlice(cohort, everyone[own], risks)


def _predictions(part: RiskSlice, models: Collection[str]) -> Iterator[pd.DataFrame]:
    for model in (model for model in part.risks if model in models):
        for fold, risks in enumerate(part.risks[model]):
            who = part.people[PERSON].assign(model=model, fold=fold if part.external else part.people["group"])
            for years in (years for years in RISK_YEARS if not np.isnan(part.risks[model][:, :, 0, years - 1]).any()):
                yield who.assign(years=years, p_dementia=risks[:, 0, years - 1], p_death=risks[:, 1, years - 1])


def _add_horizon(part: RiskSlice, years: int, models: Collection[str], folds: int, rows: Rows) -> str | None:
    """Returns why the horizon has no scores, if it has none."""
    outcome = Outcome.after(years, part.people)
    if outcome.gap:
        return outcome.gap
    given = [model for model, risks in part.risks.items() if not np.isnan(risks[:, :, 0, years - 1]).any()]
    scored = {model: part.scores(model, years) for model in given}
    labels = {"cohort": part.cohort, "analysis": RISK, "stratum": f"{years}y"}
    for model in (model for model in given if model in models):
        by_metric, place = defaultdict(list), labels | {"model": model}
        for fold, own in ((fold, own) for fold, scores in scored[model].items() for own in scores):
            people = len(part.people) if part.external else int((part.people["group"] == fold).sum())
            rows["scores"].append(place | {"fold": fold, "metric": own.metric, "value": own.value, "people": people})
            by_metric[own.metric].append(own)
        rows["score_intervals"] += [place | {"metric": name} | interval(own) for name, own in by_metric.items()]
        _add_curves(outcome, part.risks[model][:, :, 0, years - 1].mean(axis=0), model, part.cohort, rows)
    compared = compare_risks(scored, folds, external=part.external)
    rows["comparisons"] += [row | labels | {"family": RISK} for row in compared if row["model_b"] in models]
    return None if given else "the training people were not followed for that long"


def _add_curves(outcome: Outcome, risk: np.ndarray, model: str, cohort: str, rows: Rows) -> None:
    place = {"model": model, "cohort": cohort, "years": outcome.horizon}
    benefits = (net_benefit(outcome, own, THRESHOLDS) for own in (risk, np.ones(len(risk))))
    rows["net_benefit"] += [
        place | {"threshold": threshold, "net_benefit": own, "treat_all": of_all}
        for threshold, own, of_all in zip(THRESHOLDS, *benefits, strict=True)
    ]
    count = np.clip(outcome.is_case.sum() // FEWEST_SCORED, 2, 10)
    groups = np.searchsorted(np.quantile(risk, np.arange(1, count) / count), risk)
    for number, group in enumerate(np.unique(groups), 1):
        own = outcome.of(groups == group)
        # A group that is all censored before the horizon has no estimate.
        if np.isclose(own.weights.sum(), 1):
            ends = interval([own.incidence()])
            found = {
                "people": len(own.person),
                "predicted": risk[groups == group].mean(),
                "observed": ends.pop("value"),
            }
            rows["risk_calibration"].append(place | {"risk_group": number} | found | ends)
