"""How far a training cohort may move l2c-delta's curves from the prior's.

A correction has a cost, which falls as the cohort grows. On a sample of the prior's people it falls slowly, so those
who are unlike the cohort keep what the prior says of them.
"""

import numpy as np
from torch import Tensor

from cohortcast.models.panel import Panel
from cohortcast.models.parts.course_network import Arrays, Member, prefixed, steps_for, train_ensemble
from cohortcast.models.parts.curves import by_coefficient, course_loss
from cohortcast.models.training.batches import Batch
from cohortcast.models.training.search import Plan
from cohortcast.models.training.stack import Stack

# The share of each batch that is drawn from the prior's people.
_SIMULATED_SHARE = 0.2
# The cost on those people in a cohort as large as the prior counts, and the least that it falls to.
_SIMULATED_COST, _LEAST_COST = 4, 0.5
# The least share of those costs that a curve bears.
_LEAST_TRUST = 0.03
# Above this many histories, the weights' decay falls in proportion.
_FEW_HISTORIES = 800


class _Corrector(Member):
    @staticmethod
    def loss(stack: Stack, batch: Batch) -> Tensor:
        output, prior, params = Member.training_output(stack, batch["x"]), batch["prior"], stack.members[0].params
        coefficients = output + prior * stack.constant("kept", params["kept"])
        fit = course_loss(stack, coefficients, batch)
        # What a whole cohort shares takes few people to learn, so its own pay only for departing from their mean.
        correction, real = coefficients - prior, batch["real"]
        shared = (correction * real).sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1)
        departure = (correction - real * shared).square() @ stack.constant("trust", params["trust"])
        return (fit + batch["cost"] * departure).mean(1)


def with_prior(rows: Arrays, x: np.ndarray, prior: np.ndarray) -> Arrays:
    """A cohort's rows, and then one for each of the prior's people, who have these inputs and no later visits."""
    rows = rows | {"real": np.ones((len(rows["x"]), 1), np.float32)}
    theirs = {name: np.zeros((len(x), *own.shape[1:]), own.dtype) for name, own in rows.items()}
    theirs |= {"x": x, "prior": prior, "chance": np.full(len(x), _SIMULATED_SHARE / (1 - _SIMULATED_SHARE) / len(x))}
    return {name: np.concatenate([rows[name], theirs[name]]) for name in rows}


def learn(
    rows: Arrays, head: np.ndarray, train: Panel, plan: Plan, histories: int, params: dict, odds: float
) -> Arrays:
    """The networks' weights, and the share of each of the prior's coefficients that is `kept` beneath their output.

    `odds` is the prior's weight over the cohort's.
    """
    cost = np.where(rows["real"][:, 0], odds**3, max(_SIMULATED_COST * odds**2, _LEAST_COST * bool(odds)))
    kept = _kept(train, params["prior_people"])
    # The curves of a user's own targets have no prior to keep to.
    trust = kept.clip(_LEAST_TRUST) * head.any(axis=0)
    params = {"steps": steps_for(histories), "outputs": len(kept), "kept": kept, "trust": trust} | params
    params["decay"] *= min(1, _FEW_HISTORIES / histories)
    weights = train_ensemble(_Corrector, rows | {"cost": cost.astype(np.float32)}, params, plan)
    return prefixed("weight.", weights) | {"kept": kept}


def _kept(train: Panel, prior_people: int) -> np.ndarray:
    """In a large cohort the networks give the diagnosis and the volumes themselves, and correct only the scores.

    The loss hardly sees how small risks are ranked, or slow rates of atrophy, so it would never undo the prior's.
    """

    def fading(truth: np.ndarray) -> float:
        people = train.pairs["person"][~np.isnan(truth)].nunique()
        return 1 / (1 + (people / max(prior_people, 1)) ** 6)

    values = [fading(train.pairs[own.answer].to_numpy()) if own.proportional else 1 for own in train.task.continuous]
    return by_coefficient(fading(train.diagnoses), values)
