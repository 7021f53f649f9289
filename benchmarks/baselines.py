"""The networks trained the plain way: one at a time, with a DataLoader. This needs only torch and numpy."""

import time

import numpy as np
import torch
from common import seconds
from plain_networks import PlainFNN, PlainRNN, on_the_grid
from torch.utils.data import DataLoader, TensorDataset


def sample_trials(kind: type, count: int, seed: int = 0) -> list[dict]:
    """Settings drawn at random from a model's published space."""
    random = np.random.default_rng(seed)
    return [kind.suggest(lambda _, values: values[random.integers(len(values))]) for _ in range(count)]


def finished(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def fnn_epoch(data: dict, params: dict, device: str) -> float:
    model = PlainFNN(data["x"].shape[1], params["widths"], params["slope"], params["dropout"]).to(device)
    optimiser = torch.optim.SGD(model.parameters(), params["rate"], params["momentum"], weight_decay=params["decay"])
    loader = DataLoader(TensorDataset(data["x"].cpu(), data["y"].cpu()), 512, shuffle=True)

    def epoch() -> None:
        for x, y in loader:
            optimiser.zero_grad()
            model.loss(x.to(device), y.to(device)).backward()
            optimiser.step()
        finished(device)

    return seconds(epoch)


def rnn_epoch(data: dict, params: dict, device: str) -> float:
    """Each batch is padded to its own longest sequence."""
    model, data = PlainRNN(11, params["width"], params["layers"]).to(device), {k: v.cpu() for k, v in data.items()}
    optimiser = torch.optim.Adam(model.parameters(), params["rate"], weight_decay=params["decay"])
    loader = DataLoader(TensorDataset(*on_the_grid(data), data["start"], data["steps"].amax(1)), 512, shuffle=True)
    drops = [(11, params["input_dropout"])] + [(params["width"], params["recurrent_dropout"])] * params["layers"]

    def epoch() -> None:
        for values, seen, start, lengths in loader:
            masks = [(torch.rand(len(values), width, device=device) >= rate) / (1 - rate) for width, rate in drops]
            optimiser.zero_grad()
            model.loss(
                *(part[:, : lengths.max() + 1].to(device) for part in (values, seen)), start.to(device), masks
            ).backward()
            optimiser.step()
        finished(device)

    return seconds(epoch)
