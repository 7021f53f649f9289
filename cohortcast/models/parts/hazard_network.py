"""l2c-delta's hazards: an ensemble that corrects a Cox model of the last values, from the whole history."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cohortcast.models.fnn import Perceptron, run_in_chunks
from cohortcast.models.hazards import YEARS, person_years
from cohortcast.models.training.stack import Stack, Tensors

# What the history says can hold throughout, or fade with the years.
_BASIS = np.stack([np.ones(YEARS), np.exp(-(np.arange(YEARS) + 0.5) / 3)]).astype(np.float32)
OUTPUTS = 2 * len(_BASIS)


def _log_factors(output: Tensor) -> Tensor:
    return (output.unflatten(-1, (2, len(_BASIS))) @ output.new_tensor(_BASIS)).clamp(-5, 5)


def poisson_loss(stack: Stack, batch: Tensors) -> Tensor:
    """The likelihood of piecewise-constant hazards. `y` has the events, and then those that were expected before."""
    factors = _log_factors(Perceptron.training_output(stack, batch["x"])).flatten(2)
    events, expected = batch["y"].chunk(2, 2)
    return (expected * factors.exp() - events * factors).sum(2).mean(1)


def outcomes(pairs: pd.DataFrame, hazards: np.ndarray) -> np.ndarray:
    """The `y` of that loss, for networks that are to correct these hazards."""
    events, exposure = person_years(pairs)
    parts = np.where(np.isnan(hazards), 0, events), np.nan_to_num(hazards * exposure)
    return np.hstack([part.reshape(len(pairs), -1) for part in parts], dtype=np.float32)


def factors(weights: Tensors, x: np.ndarray, slope: float) -> np.ndarray:
    with torch.no_grad():
        return _log_factors(run_in_chunks(weights, torch.from_numpy(x), slope).mean(0)).exp().double().numpy()
