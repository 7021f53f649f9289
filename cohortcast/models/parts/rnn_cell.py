"""MinimalRNN's network: the monthly roll-out with model filling, and its loss.

No gradient passes through a filled value. So the roll-out runs once without autograd, and the backward
pass needs a loop over months only for the hidden state; all else is one matrix product over all months.
A month's tensors are so small that time goes by the number of calls to torch, slices included.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cohortcast.models.fnn import log_probabilities
from cohortcast.models.training.stack import Network, Stack, Tensors, linear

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
    def of(cls, steps: Tensor, values: Tensor, seen: Tensor, lengths: Tensor) -> "Months":
        """Scatter (member, row, visit) arrays onto the months 0 to each row's length."""
        longest = lengths.amax(0).cpu().numpy()
        active = (longest[None] >= np.arange(longest.max() + 1)[:, None]).sum(1)
        # The CPU's matrix library compiles a kernel for each shape, so it is given few of them.
        active = np.minimum(-(-active // _ROW_STEP) * _ROW_STEP, len(longest))
        starts = torch.from_numpy(np.cumsum(active) - active).to(steps.device)
        rows = torch.arange(steps.shape[1], device=steps.device)[:, None]
        # Unused visit slots hold zeros, which add nothing to month 0.
        index = (starts[steps] + rows).flatten(1)[..., None].expand(-1, -1, values.shape[-1])
        packed = [
            part.new_zeros(len(part), active.sum(), part.shape[-1]).scatter_add_(1, index, part.flatten(1, 2))
            for part in (values, seen)
        ]
        return cls(active.tolist(), packed[0], packed[1] > 0)

    @cached_property
    def predecessors(self) -> tuple[Tensor, Tensor]:
        """For each packed place after month 0: its row, and the place of that row a month before."""
        sizes, starts = self.active[1:], np.cumsum([0, *self.active])
        row = np.arange(starts[1], starts[-1]) - np.repeat(starts[1:-1], sizes)
        earlier = row + np.repeat(starts[:-2], sizes)
        return torch.from_numpy(row).to(self.seen.device), torch.from_numpy(earlier).to(self.seen.device)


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
    filled = months.values.clone()
    calendar = zip(filled.split(months.active, 1), months.seen.clone().split(months.active, 1), strict=True)
    current, seen = next(calendar)
    torch.where(seen, current, start.nan_to_num(), out=current)
    for rows, run in groupby(months.active[1:]):
        # What lasts through a run of months with the same rows is sliced once.
        current, input_mask = current[:, :rows], _first_rows(input_mask, rows)
        for cell, mask in zip(cells, state_masks, strict=True):
            cell.narrow(rows, mask)
        predicted = torch.empty_like(current)
        # Along the last axis, three classes are too few for the CPU's vector units.
        classes = predicted[..., :CLASSES].mT
        for following, seen in islice(calendar, len(list(run))):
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
        self._state, self._mask = weights.memory.new_zeros(members, max(sizes, default=0), width), None
        self._minus_one = weights.memory.new_tensor(-1)
        if keep:
            self.kept = Activations(*weights.memory.new_empty(3, members, sum(sizes), width))
            self._places = zip(*(part.split(sizes, 1) for part in self.kept), strict=True)

    def narrow(self, rows: int, mask: Tensor | None) -> None:
        """Go on with the first rows only."""
        self._state, self._mask = self._state[:, :rows], _first_rows(mask, rows)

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


def _first_rows(mask: Tensor | None, rows: int) -> Tensor | None:
    return None if mask is None else mask[:, :rows]


def _dropped(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask


class _Backpropagation(torch.autograd.Function):
    """The top layer's hidden states at the `scored` places, which the roll-out has found, with their gradient."""

    @staticmethod
    def forward(
        ctx: Any, rolled: Rollout, months: Months, masks: list[Tensor | None], scored: Tensor, *weights: Tensor
    ) -> Tensor:
        ctx.known, ctx.weights = (rolled, months, masks, scored), weights
        return rolled.layers[-1].hidden.index_select(1, scored)

    @staticmethod
    def backward(ctx: Any, d_scored: Tensor) -> tuple:
        (rolled, months, masks, scored), count = ctx.known, len(LayerWeights._fields)
        sizes, (row, earlier) = months.active[1:], months.predecessors
        first = rolled.filled.index_select(1, earlier).to(d_scored.dtype)
        inputs = [first if masks[0] is None else first * masks[0].index_select(1, row)]
        inputs += [layer.hidden for layer in rolled.layers[:-1]]
        with torch.inference_mode():
            d_hidden = torch.zeros_like(rolled.layers[-1].hidden).index_copy_(1, scored, d_scored)
        gradients: list[Tensor] = []
        for k in reversed(range(len(rolled.layers))):
            weights, own = LayerWeights(*ctx.weights[k * count : (k + 1) * count]), rolled.layers[k]
            with torch.inference_mode():
                # Month 0 has no hidden state, so month 1 starts from zeros.
                previous = own.hidden.index_select(1, (earlier - months.active[0]).clamp(min=0))
                previous[:, : sizes[0]] = 0
                d_logit, d_input = _through_time(d_hidden, weights, own, previous, masks[k + 1], sizes)
                if masks[k + 1] is not None:
                    previous.mul_(masks[k + 1].index_select(1, row))
                if k:
                    d_hidden = d_input @ weights.input.mT
            gradients[:0] = LayerWeights(
                input=inputs[k].mT @ d_input,
                input_bias=d_input.sum(1, keepdim=True),
                gate=own.latent.mT @ d_logit,
                gate_bias=d_logit.sum(1, keepdim=True),
                memory=previous.mT @ d_logit,
            )
        return None, None, None, None, *gradients


def _through_time(
    d_hidden: Tensor, weights: LayerWeights, own: Activations, previous: Tensor, mask: Tensor | None, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """The gradients of the gate's logit and of the tanh's argument. It overwrites `d_hidden`."""
    # The logit's gradient is the hidden state's times gate (1 - gate) (previous - latent), which is this.
    d_logit = torch.sub(previous, own.hidden).mul_(own.gate)
    back = weights.memory.mT.contiguous()
    masks = {rows: _first_rows(mask, rows) for rows in set(sizes)}
    d_logits, d_states, gates = (part.split(sizes, 1) for part in (d_logit, d_hidden, own.gate))
    for t in range(len(sizes) - 1, 0, -1):
        carried = torch.bmm(d_logits[t].mul_(d_states[t]), back)
        d_earlier = d_states[t - 1] if sizes[t - 1] == sizes[t] else d_states[t - 1][:, : sizes[t]]
        d_earlier.addcmul_(d_states[t], gates[t])
        if mask is None:
            d_earlier.add_(carried)
        else:
            d_earlier.addcmul_(carried, masks[sizes[t]])
    d_logits[0].mul_(d_states[0])
    d_latent = d_hidden.addcmul_(d_hidden, own.gate, value=-1).baddbmm_(d_logit, weights.gate.mT)
    return d_logit, d_latent.addcmul_(d_latent * own.latent, own.latent, value=-1)


class Recurrent(Network):
    optimiser = "adam"

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        super().__init__(data, params, seed)
        fields, width = data["values"].shape[-1], params["width"]
        for k in range(params["layers"]):
            self.add_linear(f"input{k}", width if k else fields, width)
            self.weights |= {name: self.uniform(width, width, width) for name in (f"gate{k}", f"memory{k}")}
            self.weights[f"gate{k}_bias"] = torch.ones(1, width)
        self.add_linear("head", width, fields)
        self.dropouts = [params["input_dropout"]] + [params["recurrent_dropout"]] * params["layers"]
        self.wide = width >= 128
        self.lengths = data["steps"].amax(1).cpu().numpy()

    def order(self) -> np.ndarray:
        order, size = super().order(), self.params["batch"]
        return order[np.lexsort((-self.lengths[order], np.arange(len(order)) // size))]

    def working_bytes(self) -> int:
        months = int(1.3 * self.lengths.mean() * min(self.params["batch"], self.rows))
        return super().working_bytes() + 4 * months * self.params["width"] * (6 + 3 * self.params["layers"])

    @staticmethod
    def loss(stack: Stack, batch: Tensors, present: Tensor) -> Tensor:
        weights, (rows, fields) = stack.weights, (present.shape[1], batch["values"].shape[-1])
        steps, real = batch["steps"] * present[..., None].long(), present[..., None, None]
        months = Months.of(steps, batch["values"] * real, batch["seen"] * real, steps.amax(2))
        layers = stack.members[0].params["layers"]
        masks = [stack.mask(k, rows, weights["head"].shape[1] if k else fields) for k in range(layers + 1)]
        if masks[0] is not None:
            masks[0][..., :CLASSES] = 1
        rolled = roll_out(weights, months, batch["start"][:, :1], masks, keep=True)
        # The loss needs only the months with a visit, which are few.
        scored = months.seen[:, months.active[0] :].any(2).any(0).nonzero()[:, 0]
        hidden = _Backpropagation.apply(rolled, months, masks, scored, *chain(*LayerWeights.of(weights)))
        output = linear(weights, "head", hidden).float()
        inputs = rolled.filled.index_select(1, months.predecessors[1][scored])
        truth, seen = (part.index_select(1, scored + months.active[0]) for part in (months.values, months.seen))
        entropy = -(truth[..., :CLASSES] * log_probabilities(output[..., :CLASSES])).sum((1, 2))
        errors = ((inputs + output - truth).abs() * seen)[..., CLASSES:].sum((1, 2))
        return (entropy + errors) / present.sum(1).clamp(min=1)
