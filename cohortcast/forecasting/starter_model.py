"""A pretrained network as the stored model `starter`, with its measured accuracy."""

import json
from collections.abc import Iterator

import numpy as np

from cohortcast.dataset.selections import Selection
from cohortcast.evaluation.run_record import package_versions
from cohortcast.forecasting.scoring import course_scores, hazard_scores, read_halves, read_landmark
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.paper import PAPER, STARTER_SCORES, wording
from cohortcast.models.parts.course_network import prefixed
from cohortcast.models.parts.pretrained import WHOLE, Pretrained
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.protocol import ABOUT
from cohortcast.models.starter import Starter
from cohortcast.models.task import TIME_TO_DEMENTIA, Task
from cohortcast.schema.store import Connection

_TASK = Task(PAPER.targets, STARTER_SCORES, dementia=True)
_STATED_YEARS = 5


def starter_model(
    con: Connection, network: Pretrained, profile: dict, settings: dict, test: list[Selection]
) -> StoredModel:
    """`profile` describes the simulated people, and `settings` how the network was trained."""
    settings = settings | {"train": [], "test": [people.name for people in test], "task": _TASK.to_dict()}
    settings |= {"targets": [*(own.name for own in _TASK.targets), TIME_TO_DEMENTIA], "pooled_over": FEWEST}
    unscored = _stored(network, "", profile, settings)
    accuracy = [row for people in test for row in _accuracy(con, unscored, people)]
    risks = [row for people in test for row in _risk_scores(con, unscored, people)]
    return _stored(network, _about(accuracy, risks), profile, settings | {"accuracy": accuracy, "risk_scores": risks})


def _stored(network: Pretrained, about: str, profile: dict, settings: dict) -> StoredModel:
    member = Starter({ABOUT: about})
    member.task = _TASK
    member.start_from(network)
    member.arrays |= prefixed(WHOLE, network.arrays | {ABOUT: np.array(about)})
    record = {"kind": "import", "simulated": False, "package_versions": json.dumps(package_versions())}
    record |= {"settings": json.dumps(settings), "training_profile": json.dumps(profile)}
    return StoredModel(Starter.name, Starter.name, record, [member.to_archive()])


def _accuracy(con: Connection, model: StoredModel, people: Selection) -> Iterator[dict]:
    inputs, targets = read_halves(con, people, _TASK)
    if len(targets):
        scores = course_scores(model.forecast(inputs, targets), targets, _TASK)
        found = {own.metric: float(own.value) for own in scores if own.people >= FEWEST}
        yield {"cohort": people.name} | {metric: found.get(metric) for metric in _TASK.metrics}


def _risk_scores(con: Connection, model: StoredModel, people: Selection) -> Iterator[dict]:
    if origins := read_landmark(con, people, _TASK):
        rows: dict[int, dict] = {}
        for years, own in hazard_scores(model.hazards(origins), origins.pairs):
            rows.setdefault(years, {"cohort": people.name, "years": years})[own.metric] = float(own.value)
        yield from rows.values()


def _about(accuracy: list[dict], risks: list[dict]) -> str:
    def listed(rows: list[dict], metric: str) -> str:
        return ", ".join(f"{row[metric]:.2f} on {row['cohort']}" for row in rows if row.get(metric)) or "unmeasured"

    risks = [row for row in risks if row["years"] == _STATED_YEARS]
    figures = [f"{wording(target).score} {listed(accuracy, target.metric)}" for target in _TASK.targets]
    figures += [f"{_STATED_YEARS}-year AUC for dementia {listed(risks, 'auc')}"]
    figures += [f"observed over expected cases {listed(risks, 'observed_expected')}"]
    return f"starter learnt from simulated cohorts only. Its accuracy on real ones: {'; '.join(figures)}."
