"""The stacked trainer against the plain way, on a GPU. It needs only torch, numpy and pandas:

    python benchmarks/gpu.py [cuda|cpu] [FOLDS] [TRIALS_IN_FLIGHT]

The rows are random numbers in the shapes of ADNI's, so this measures speed and nothing else. Our epoch includes
forecasting the validation people, and the plain one does not.
"""

import sys

import numpy as np
import torch
from baselines import finished, fnn_epoch, rnn_epoch, sample_trials
from common import ROOT, show

sys.path.insert(0, str(ROOT))
from cohortcast.models.fnn import L2CFNN
from cohortcast.models.rnn import MinimalRNN
from cohortcast.models.training.batches import Rows
from cohortcast.models.training.hardware import torch_settings
from cohortcast.models.training.trainer import Trainer


def fnn_rows(random: np.random.Generator, rows: int = 56_000) -> dict:
    y = np.hstack(
        [np.eye(3)[random.integers(3, size=rows)], random.normal(size=(rows, 2)), random.random((rows, 2)) < 0.7]
    )
    return {"x": random.normal(size=(rows, 101)), "y": y}


def rnn_rows(random: np.random.Generator, people: int = 1900) -> dict:
    there = np.arange(24) < 2 + random.gamma(1.5, 3.7, (people, 1))
    seen = there[..., None] * np.ones(11)
    values = np.concatenate([np.eye(3)[random.integers(3, size=there.shape)], random.normal(size=(*there.shape, 8))], 2)
    return {
        "steps": there * np.arange(24) * 8,
        "values": values * seen,
        "seen": seen,
        "start": np.tile([1 / 3] * 3 + [0] * 8, (people, 1)),
    }


def validation_rows(rows: dict) -> dict:
    """One group to the training rows' eighteen. The recurrent network gets the first half of the visits."""
    held = {name: own[: len(own) // 18] for name, own in rows.items()}
    if "steps" not in held:
        return held
    held = {name: own[np.argsort(-held["steps"].max(axis=1))] for name, own in held.items()}
    early = held["steps"] <= held["steps"].max(axis=1, keepdims=True) // 2
    inputs = {name: held[name] * early[..., None] for name in ("values", "seen")}
    return held | inputs | {"steps": held["steps"] * early, "asked": held["steps"] * ~early}


def as_tensors(rows: dict) -> dict:
    return {k: torch.tensor(v, dtype=torch.long if k in ("steps", "asked") else torch.float32) for k, v in rows.items()}


def epoch_seconds(members: list, tables: list[dict], held: list[dict], device: str) -> float:
    """For each member, in the second epoch."""
    trainer, held_rows = Trainer(Rows(tables, device)), Rows(held, device)
    held_beside = dict(zip(map(id, tables), held, strict=True))
    with torch_settings(torch.get_num_threads()):
        for _ in range(2):
            start = finished(device)
            trainer.train_epoch(members)
            trainer.outputs(held_rows, lambda member: held_beside[id(member.data)])
    return (finished(device) - start) / len(members)


def main(device: str = "cuda", folds: str = "20", in_flight: str = "1") -> None:
    random, rows = np.random.default_rng(0), []
    for kind, make, plain in [(L2CFNN, fnn_rows, fnn_epoch), (MinimalRNN, rnn_rows, rnn_epoch)]:
        made = [make(random) for _ in range(int(folds))]
        tables, held = [*map(as_tensors, made)], [as_tensors(validation_rows(own)) for own in made]
        trials = [kind.published | params for params in sample_trials(kind, int(folds) * int(in_flight))]
        # The first epoch of each kind pays for warming up.
        theirs = np.mean([plain(tables[0], params, device) for params in [trials[0], *trials[:5]]][1:])
        members = [kind.network(tables[n % len(tables)], params, n) for n, params in enumerate(trials)]
        ours = epoch_seconds(members, tables, held, device)
        unpruned = ours * 20 * kind.paper_trials * 100 / 60
        rows.append(
            {
                "model": kind.name,
                "plain s/epoch": theirs,
                "stacked s/epoch": ours,
                "ratio": theirs / ours,
                "protocol if nothing is pruned, min": unpruned,
            }
        )
    show(
        f"{folds} folds x {in_flight} trial(s) in flight on "
        f"{torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}",
        rows,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
