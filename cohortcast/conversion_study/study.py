"""Setting up a conversion study's populations, and turning their results into rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

from cohortcast.conversion_study.experiments import Population, SplitResult
from cohortcast.conversion_study.image_scores import Modality
from cohortcast.conversion_study.people import PLAIN_SET, SCORES
from cohortcast.conversion_study.risk import Cases
from cohortcast.dataset.selections import Selection
from cohortcast.errors import UserError, some
from cohortcast.evaluation.comparisons import compare_experiments
from cohortcast.evaluation.intervals import cross_validated_interval, interval
from cohortcast.evaluation.scores import classification_scores
from cohortcast.evaluation.splits import stratified_splits
from cohortcast.schema.store import Connection

FEWEST_IN_CLASS = 5
Tables = list[tuple[str, pd.DataFrame]]


@dataclass
class Group:
    """Feature sets and image modalities that are compared, and so share people and splits."""

    population: str
    horizon: int
    sets: dict[str, list[str]]
    modalities: list[str]
    people: pd.MultiIndex = field(init=False)
    # The cohort or selection that each of them stands for.
    selections: np.ndarray = field(init=False)
    numbers: Population = field(init=False)

    @property
    def key(self) -> dict:
        return {"population": self.population, "horizon_months": self.horizon}

    def stratum(self, features: str) -> str:
        return f"{self.population}, {self.horizon} months, {features}"

    @property
    def columns(self) -> list[str]:
        own = [column for columns in self.sets.values() for column in columns]
        return list(dict.fromkeys(own + [f"{name}-image" for name in self.modalities]))


class Study:
    def __init__(
        self, selections: list[Selection], features: pd.DataFrame, labels: dict[int, pd.DataFrame], notes: list[str]
    ) -> None:
        """The first selection is trained on. `labels` has everyone's, by horizon."""
        self.selections, self.features, self.labels, self.notes = selections, features, labels, notes
        self.members = {selection.name: selection.people for selection in selections}
        self.cohorts = list(self.members)
        self.modalities: dict[str, Modality] = {}
        self.tables: Tables = [
            (
                "conversion_labels",
                found.loc[
                    found["at_baseline"], ["horizon_months", "label", "reason", "reverted", "followed_months"]
                ].reset_index(),
            )
            for found in labels.values()
        ]

    def imaged_groups(self) -> pd.Series:
        """Whose maps are wanted: the training cohort's CN-negative (0) and AD-positive (1), and all MCI (-1)."""
        labels, features = next(iter(self.labels.values())), self.features
        groups = features["amyloid_group"].map({"CN-negative": 0, "AD-positive": 1}).astype(float)
        groups = groups.where(features.index.isin(self.members[self.cohorts[0]])).fillna(-1).astype(int)
        return groups[features.index.isin(labels.index[labels["at_baseline"]]) | (groups >= 0)]

    def add_images(self, modality: Modality) -> None:
        self.modalities[modality.name] = modality
        values = {f"{modality.name}-image": np.ones(len(modality.people))}
        if modality.transfer:
            values[SCORES[modality.name]] = modality.transfer.score(modality.maps.kernel)
        # A baseline map says nothing of someone's state at a later first MCI visit.
        found = pd.DataFrame(values, modality.people).reindex(self.features.index)
        self.features = self.features.join(found.where(self.features["is_baseline"], axis=0))

    def _labels_of(self, horizon: int, cohort: str) -> pd.DataFrame:
        return self.labels[horizon][self.labels[horizon].index.isin(self.members[cohort])]

    def labelled(self, horizon: int, cohort: str, columns: list[str]) -> tuple[pd.Series, pd.DataFrame]:
        """Whether each labelled person of a cohort converted, and their features."""
        found = self._labels_of(horizon, cohort)
        converted = found.loc[found["at_baseline"] & found["label"].notna(), "label"] == "pMCI"
        return converted.astype(int), self.features.reindex(index=converted.index, columns=columns)

    def is_feasible(self, horizon: int, columns: list[str]) -> bool:
        y, x = self.labelled(horizon, self.cohorts[0], columns)
        return np.bincount(y[x.notna().all(axis=1)], minlength=2).min() >= FEWEST_IN_CLASS

    def populate(self, group: Group, splits: int, seed: int) -> None:
        """Keep the labelled people who have every feature of the group, and count who is lost to what."""
        parts = [self._include(group, cohort) for cohort in self.cohorts]
        y = pd.concat(parts)
        x, group.people = self.features.reindex(index=y.index, columns=group.columns), y.index
        group.selections = np.repeat(self.cohorts, [len(part) for part in parts])
        tables = {name: x[columns].to_numpy(float) for name, columns in group.sets.items()}
        group.numbers = Population(
            y.to_numpy(), len(parts[0]), tables, stratified_splits(parts[0].to_numpy(), splits, seed), seed
        )
        for modality in (self.modalities[name] for name in group.modalities):
            rows = modality.people.get_indexer(y.index)
            kernel = np.where((rows < 0)[:, None], np.nan, modality.maps.kernel[np.ix_(rows, rows)])
            group.numbers.kernels[f"{modality.name}-image"] = kernel
            if modality.transfer:
                scores = self.features.loc[y.index, SCORES[modality.name]].to_numpy()
                group.numbers.transferred[f"{modality.name}-image"] = expit(modality.transfer.slope * scores)

    def _include(self, group: Group, cohort: str) -> pd.Series:
        y, x = self.labelled(group.horizon, cohort, group.columns)
        absent = [column for column in x if x[column].isna().all()] if cohort != self.cohorts[0] else []
        if absent:
            self.notes.append(f"{cohort} has no {some(absent, 10)}, so sets that need it are not tested there.")
        lacking, labels = x.drop(columns=absent).isna(), self._labels_of(group.horizon, cohort).query("at_baseline")
        kept = y[~lacking.any(axis=1)]
        steps = {"MCI at baseline": len(labels)} | {
            f"no label: {why}": n for why, n in labels["reason"].value_counts().items()
        }
        steps |= {f"lacks {column}": n for column, n in lacking.sum().items() if n}
        steps |= {"included sMCI": (kept == 0).sum(), "included pMCI": kept.sum()}
        steps["included reverters"] = labels.loc[kept.index, "reverted"].sum()
        summary = f"{cohort}, {group.population}, {group.horizon} months: " + "; ".join(
            f"{n:,} {step}" for step, n in steps.items()
        )
        if cohort == self.cohorts[0] and not self.is_feasible(group.horizon, group.columns):
            raise UserError(
                f"The study needs {FEWEST_IN_CLASS} sMCI and {FEWEST_IN_CLASS} pMCI people with every "
                f"feature. {summary}. "
                f"Try other --features, such as {PLAIN_SET}, or another --horizon."
            )
        self.notes.append(summary + ".")
        rows = pd.DataFrame({"step": list(steps), "people": list(steps.values()), "position": range(len(steps))})
        self.tables.append(("conversion_inclusion", rows.assign(cohort=cohort, **group.key)))
        return kept

    def record(self, group: Group, results: list[SplitResult]) -> list[dict]:
        """Add a group's predictions, scores and weight maps to the tables, and return its comparisons."""
        tested = np.array([group.numbers.tested(result.split) for result in results])
        cohorts, y = group.selections[tested], group.numbers.y[tested]
        who = (
            group.people[tested.ravel()]
            .to_frame(index=False)
            .assign(split=np.repeat(range(len(results)), tested.shape[1]))
        )
        # Someone in two test sets is stored once.
        is_new = ~group.people.duplicated()[tested.ravel()]
        rows, ends, masks = [], [], {cohort: cohorts[0] == cohort for cohort in self.cohorts}
        for model, name in results[0].probabilities:
            found = np.array([result.probabilities[model, name] for result in results])
            predictions = who.assign(model=model, features=name, probability=found.ravel(), **group.key)
            self.tables.append(("conversion_predictions", predictions[is_new].dropna(subset="probability")))
            for cohort, mask in masks.items():
                scored = list(map(classification_scores, tested[:, mask], y[:, mask], found[:, mask]))
                for split, own in enumerate(scored):
                    rows += [(model, name, split, cohort, each.metric, each.value) for each in own]
                place = {"model": model, "cohort": cohort, "analysis": "conversion", "stratum": group.stratum(name)}
                ends_of = cross_validated_interval if cohort == self.cohorts[0] else interval
                for folds in zip(*filter(None, scored), strict=True):
                    ends.append(place | {"metric": folds[0].metric} | ends_of(folds))
        scores = pd.DataFrame(rows, columns=["model", "features", "split", "cohort", "metric", "value"])
        self.tables.append(("score_intervals", pd.DataFrame(ends)))
        self.tables += [("conversion_scores", scores.assign(**group.key)), *self._weight_maps(group, results)]
        labels = group.key | {"cohort": self.cohorts[0], "family": f"{group.population}, {group.horizon} months"}
        compared = compare_experiments(scores[scores["cohort"] == self.cohorts[0]], *map(len, group.numbers.splits[0]))
        return [row | labels for row in compared]

    def _weight_maps(self, group: Group, results: list[SplitResult]) -> Iterator[tuple[str, pd.DataFrame]]:
        for modality in (self.modalities[name] for name in group.modalities):
            name, weights = f"{modality.name}-image", {"svm": np.zeros(len(modality.people))}
            rows = modality.people.get_indexer(group.people[: group.numbers.inside])
            weights["svm"][rows] = np.mean([result.svms[name].weights for result in results], axis=0)
            if modality.transfer:
                weights["transfer-svm"] = modality.transfer.weights
            files = modality.maps.weight_maps(np.array([*weights.values()]))
            yield (
                "weight_maps",
                pd.DataFrame({"model": list(weights), "nifti": files}).assign(features=name, **group.key),
            )

    def cases(self, horizon: int, columns: list[str], seed: int) -> tuple[pd.DataFrame, Cases]:
        """The labels of everyone who has had MCI and has these features, and the same as numbers."""
        labels = self.labels[horizon]
        x = self.features.reindex(index=labels.index, columns=columns).dropna()
        labels = labels.loc[x.index]
        own = labels["at_baseline"] & labels.index.isin(self.members[self.cohorts[0]])
        y = labels["label"].map({"sMCI": 0, "pMCI": 1}).to_numpy(float)
        followed, death = (labels[name].to_numpy(float) / horizon for name in ("followed_months", "death_months"))
        return labels, Cases(x.to_numpy(float), y, followed, death, own.to_numpy(), seed)

    def record_risks(self, horizon: int, name: str, labels: pd.DataFrame, estimates: tuple) -> None:
        risk, remaining, check = estimates
        key = {"horizon_months": horizon, "features": name}
        risks = labels[["followed_months"]].assign(risk=risk, remaining_risk=remaining, **key)[_undecided(labels)]
        self.tables += [
            ("conversion_risks", risks.reset_index()),
            ("conversion_calibration", pd.DataFrame([check | key])),
        ]
        verdict = "inside" if check["ci_lower"] <= check["mean_risk"] <= check["ci_upper"] else "OUTSIDE"
        use = "" if round(check["auc_lower"], 2) > 0.5 else ", so they may be NO BETTER than one risk for everyone"
        self.notes.append(
            f"Risks at {horizon} months from {name}: {len(risks):,} of {_undecided(self.labels[horizon]).sum():,} "
            f"people with MCI now have the features. On held-out people the mean risk, {check['mean_risk']:.1%}, is "
            f"{verdict} the observed share's interval, {check['ci_lower']:.1%} to {check['ci_upper']:.1%}. "
            f"Their AUC is {check['auc']:.2f} ({check['auc_lower']:.2f} to {check['auc_upper']:.2f}){use}."
        )


def read_summary(con: Connection, run: str) -> pd.DataFrame:
    return con.execute("FROM conversion_summary WHERE run = ?", [run]).df()


def _undecided(labels: pd.DataFrame) -> pd.Series:
    return labels["mci_now"] & labels["reason"].isin(["followed for less than the horizon"]) & ~labels["died"]
