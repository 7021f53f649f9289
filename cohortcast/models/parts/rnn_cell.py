"""MinimalRNN's network: the monthly roll-out with model filling.

A month's tensors are so small that time goes by the number of calls to torch, slices included.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cohortcast.models.training.batches import Batch, Indices, Tensors, padded

CLASSES = 3
_ROW_STEP = 8


@dataclass
class Months:
    """Sequences laid out month after month. Rows are sorted longest first, so month t has the first
    `active[t]` of them, and nothing is spent on padding.
    """

    active: list[int]
    # (member, packed month and row, field): the value where `seen`, else 0.
    values: Tensor
    seen: Tensor

    @classmethod
    def of(cls, batch: Batch) -> "Months":
        """Scatter a batch's visits onto the months."""
        active, real = batch.on_host["active"], batch["present"][..., None, None]
        # Unused visit slots hold zeros, which add nothing to month 0.
        index = places(batch, "steps")
        packed = [
            part.new_zeros(len(part), active.sum(), part.shape[-1]).scatter_add_(1, index, (part * real).flatten(1, 2))
            for part in (batch["values"], batch["seen"])
        ]
        return cls(active.tolist(), packed[0], packed[1] > 0)


def calendar(tables: Sequence[Tensors], chosen: Sequence[np.ndarray]) -> Indices:
    """How these rows are packed: each month's count of `active` rows, and where it `starts`."""
    lengths = [
        np.hstack([table[name].numpy()[rows] for name in ("steps", "asked") if name in table]).max(axis=1)
        for table, rows in zip(tables, chosen, strict=True)
    ]
    longest = padded(lengths).max(axis=0)
    active = (longest[None] >= np.arange(longest.max() + 1)[:, None]).sum(1)
    # The CPU's matrix library compiles a kernel for each shape, so it is given few of them.
    active = np.minimum(-(-active // _ROW_STEP) * _ROW_STEP, len(longest))
    return {"active": active, "starts": np.cumsum(active) - active}


def places(batch: Batch, column: str) -> Tensor:
    """Where the months in a column lie when packed, as (member, row and slot, field)."""
    steps = batch[column] * batch["present"][..., None].long()
    rows = torch.arange(steps.shape[1], device=steps.device)[:, None]
    return (batch["starts"][steps] + rows).flatten(1)[..., None].expand(-1, -1, batch["values"].shape[-1])


class LayerWeights(NamedTuple):
    input: Tensor
    input_bias: Tensor
    gate: Tensor
    gate_bias: Tensor
    memory: Tensor

    @classmethod
    def of(cls, weights: Tensors) -> list["LayerWeights"]:
        names = ["input{}", "input{}_bias", "gate{}", "gate{}_bias", "memory{}"]
        depth = sum(name.startswith("memory") for name in weights)
        return [cls(*(weights[name.format(k)] for name in names)) for k in range(depth)]


class Activations(NamedTuple):
    """A layer's values, as (member, packed month and row, unit). `latent` is its input after the tanh."""

    latent: Tensor
    gate: Tensor
    hidden: Tensor


@dataclass
class Rollout:
    """Every month's input (observed, else predicted) and, for training, each layer's activations."""

    filled: Tensor
    layers: list[Activations]


@torch.inference_mode()
def roll_out(
    weights: Tensors, months: Months, start: Tensor, masks: Sequence[Tensor | None] = (), *, keep: bool = False
) -> Rollout:
    """`start` fills month 0, and is 0 for a class that training never saw and NaN for such a measure."""
    cells = [_Cell(own, months.active[1:], keep=keep) for own in LayerWeights.of(weights)]
    input_mask, *state_masks = masks or [None] * (len(cells) + 1)
    known = torch.cat([start[..., :CLASSES] > 0, ~start[..., CLASSES:].isnan()], 2)
    head, bias = weights["head"] * known, weights["head_bias"] * known
    bias[..., :CLASSES].masked_fill_(~known[..., :CLASSES], -1e4)
    # A measure is forecast as a change from its last value, and the classes afresh.
    is_measure = (torch.arange(start.shape[-1], device=start.device) >= CLASSES).float()
    # Copies made in inference mode are cheaper to slice.
    filled, observed = months.values.clone(), months.seen.clone()
    by_month = zip(filled.split(months.active, 1), observed.split(months.active, 1), strict=True)
    current, seen = next(by_month)
    torch.where(seen, current, start.nan_to_num(), out=current)
    for rows, run in groupby(months.active[1:]):
        # What lasts through a run of months with the same rows is sliced once.
        current, input_mask = current[:, :rows], first_rows(input_mask, rows)
        for cell, mask in zip(cells, state_masks, strict=True):
            cell.narrow(rows, mask)
        predicted = torch.empty_like(current)
        # Along the last axis, three classes are too few for the CPU's vector units.
        classes = predicted[..., :CLASSES].mT
        for following, seen in islice(by_month, len(list(run))):
            x = _dropped(current, input_mask)
            for cell in cells:
                x = cell.step(x)
            torch.addcmul(torch.baddbmm(bias, x, head), current, is_measure, out=predicted)
            classes.copy_(classes.softmax(1))
            current = torch.where(seen, following, predicted, out=following)
    return Rollout(filled, [cell.kept for cell in cells] if keep else [])


class _Cell:
    """One layer during a roll-out."""

    def __init__(self, weights: LayerWeights, sizes: list[int], *, keep: bool) -> None:
        members, width, _ = weights.memory.shape
        self._weights, self._keep = weights, keep
        self._state = weights.memory.new_zeros(members, max(sizes, default=0), width)
        self._mask: Tensor | None = None
        self._minus_one = weights.memory.new_full((), -1)
        if keep:
            self.kept = Activations(*weights.memory.new_empty(3, members, sum(sizes), width))
            self._places = zip(*(part.split(sizes, 1) for part in self.kept), strict=True)

    def narrow(self, rows: int, mask: Tensor | None) -> None:
        """Go on with the first rows only."""
        self._state, self._mask = self._state[:, :rows], first_rows(mask, rows)

    def step(self, x: Tensor) -> Tensor:
        """The next month's hidden state."""
        weights, state = self._weights, self._state
        latent, gate, hidden = next(self._places) if self._keep else (None, None, None)
        if state.dtype == torch.float32:
            # tanh(a) = 2 sigmoid(2a) - 1, and on some CPUs torch's sigmoid is six times as fast as its tanh.
            share = torch.baddbmm(weights.input_bias, x, weights.input, beta=2, alpha=2).sigmoid_()
            latent = torch.add(self._minus_one, share, alpha=2, out=latent)
        else:
            latent = torch.tanh(torch.baddbmm(weights.input_bias, x.to(state.dtype), weights.input), out=latent)
        logit = torch.baddbmm(weights.gate_bias, latent, weights.gate)
        gate = torch.sigmoid(logit.baddbmm_(_dropped(state, self._mask), weights.memory), out=gate)
        self._state = torch.lerp(latent, state, gate, out=hidden)
        return self._state


def first_rows(mask: Tensor | None, rows: int) -> Tensor | None:
    return None if mask is None else mask[:, :rows]


def _dropped(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask
