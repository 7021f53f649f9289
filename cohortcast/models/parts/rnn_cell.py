"""MinimalRNN's network: the monthly roll-out with model filling, and its loss.

No gradient passes through a filled value. So the roll-out runs once without autograd, and the backward
pass needs a loop over months only for the hidden state; all else is one matrix product over all months.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass
class Rollout:
    """Every month's input (observed, else predicted), and each layer's gate and hidden state."""

    filled: Tensor
    gates: list[Tensor]
    hidden: list[Tensor]


@torch.no_grad()
def roll_out(
    weights: Tensors, months: Months, start: Tensor, masks: Sequence[Tensor | None] = (), *, keep: bool = False
) -> Rollout:
    """`start` fills month 0, and is 0 for a class that training never saw and NaN for such a measure."""
    layers, members = range((len(weights) - 2) // 5), len(months.values)
    masks = masks or [None] * (len(layers) + 1)
    known = torch.cat([start[..., :CLASSES] > 0, ~start[..., CLASSES:].isnan()], 2)
    head, bias = weights["head"] * known, weights["head_bias"] * known
    bias[..., :CLASSES].masked_fill_(~known[..., :CLASSES], -1e4)
    sizes, total = months.active, sum(months.active[1:])
    out = Rollout(torch.empty_like(months.values), [], [])
    values, seen, filled = (part.split(sizes, 1) for part in (months.values, months.seen, out.filled))
    state = [head.new_zeros(members, sizes[0], head.shape[1]) for _ in layers]
    if keep:
        out.gates, out.hidden = ([head.new_empty(members, total, head.shape[1]) for _ in layers] for _ in range(2))
    gates, hidden = ([part.split(sizes[1:], 1) for part in parts] for parts in (out.gates, out.hidden))
    current = torch.where(seen[0], values[0], start.nan_to_num(), out=filled[0])
    for t, rows in enumerate(sizes[1:]):
        if rows < current.shape[1]:
            current, state = current[:, :rows], [part[:, :rows] for part in state]
            masks = [mask if mask is None else mask[:, :rows] for mask in masks]
        x = _dropped(current, masks[0])
        for k in layers:
            z = linear(weights, f"input{k}", x).tanh_()
            gate = linear(weights, f"gate{k}", z).baddbmm_(_dropped(state[k], masks[k + 1]), weights[f"memory{k}"])
            gate = torch.sigmoid(gate, out=gates[k][t] if keep else gate)
            x = state[k] = torch.lerp(z, state[k], gate, out=hidden[k][t] if keep else z)
        output = torch.baddbmm(bias, x, head).float()
        predicted = output + current
        predicted[..., :CLASSES] = output[..., :CLASSES].mT.softmax(1).mT
        current = torch.where(seen[t + 1], values[t + 1], predicted, out=filled[t + 1])
    return out


def _dropped(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask


class _Layer(torch.autograd.Function):
    """One layer over all months. Its forward results are already known from the roll-out."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, gate_weight: Tensor, gate_bias: Tensor, memory: Tensor, known: tuple) -> Tensor:
        ctx.known = known
        ctx.save_for_backward(z, gate_weight, memory)
        return known[1].view_as(known[1])

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple:
        (z, gate_weight, memory), (gate, hidden, mask, sizes, before) = ctx.saved_tensors, ctx.known
        previous = torch.cat([torch.zeros_like(hidden[:, : sizes[0]]), hidden[:, before[: sum(sizes[1:])]]], 1)
        opening = 1 - gate
        d_gate, d_hidden = (previous - z).mul_(gate).mul_(opening), outer.clone()
        d_gates, d_hiddens, gates = (part.split(sizes, 1) for part in (d_gate, d_hidden, gate))
        back = memory.mT.contiguous()
        for t in range(len(sizes) - 1, 0, -1):
            carried = torch.bmm(d_gates[t].mul_(d_hiddens[t]), back)
            earlier = d_hiddens[t - 1][:, : sizes[t]].addcmul_(d_hiddens[t], gates[t])
            if mask is None:
                earlier.add_(carried)
            else:
                earlier.addcmul_(carried, mask[:, : sizes[t]])
        d_gates[0].mul_(d_hiddens[0])
        if mask is not None:
            previous.mul_(torch.cat([mask[:, :rows] for rows in sizes], 1))
        d_z = d_hidden.mul_(opening).baddbmm_(d_gate, gate_weight.mT)
        return d_z, z.mT @ d_gate, d_gate.sum(1, keepdim=True), previous.mT @ d_gate, None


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
        # Where each predicted month's input lies in the packed layout, and each hidden state's predecessor.
        sizes = months.active[1:]
        row = torch.from_numpy(np.concatenate([np.arange(size) for size in sizes])).to(stack.device)
        firsts = torch.from_numpy(np.repeat(np.cumsum([0, *months.active[:-2]]), sizes)).to(stack.device)
        before = (firsts + row)[sizes[0] :] - months.active[0]
        inputs = rolled.filled[:, firsts + row]
        x = inputs if masks[0] is None else inputs * masks[0][:, row]
        for k in range(layers):
            known = (rolled.gates[k], rolled.hidden[k], masks[k + 1], sizes, before)
            own = (weights[name] for name in (f"gate{k}", f"gate{k}_bias", f"memory{k}"))
            x = _Layer.apply(linear(weights, f"input{k}", x).tanh(), *own, known)
        output = linear(weights, "head", x).float()
        truth, seen = months.values[:, months.active[0] :], months.seen[:, months.active[0] :]
        entropy = -(truth[..., :CLASSES] * log_probabilities(output[..., :CLASSES])).sum((1, 2))
        errors = ((inputs + output - truth).abs() * seen)[..., CLASSES:].sum((1, 2))
        return (entropy + errors) / present.sum(1).clamp(min=1)
