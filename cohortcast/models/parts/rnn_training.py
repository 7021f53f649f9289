"""MinimalRNN's weights, its loss, and backpropagation through time.

No gradient passes through a filled value. So the roll-out runs once without autograd, and the backward
pass needs a loop over months only for the hidden state; all else is one matrix product over all months.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cohortcast.models.fnn import log_probabilities
from cohortcast.models.parts.rnn_cell import (
    CLASSES,
    Activations,
    LayerWeights,
    Months,
    calendar,
    first_rows,
    places,
    roll_out,
)
from cohortcast.models.training.batches import Batch, Indices, Tensors
from cohortcast.models.training.hardware import torch_settings
from cohortcast.models.training.stack import Network, Stack, linear

# Threads wait for each other several times a month, which costs more than they save on a few people.
_PEOPLE_PER_THREAD = 256


class _Backpropagation(torch.autograd.Function):
    """The top layer's hidden states at the `scored` places, which the roll-out has found, with their gradient."""

    @staticmethod
    def forward(ctx: Any, known: tuple, *weights: Tensor) -> Tensor:
        """`weights` repeats the layers' tensors one by one, since autograd looks no deeper."""
        rolled, _, _, batch, _ = ctx.known = known
        return rolled.layers[-1].hidden.index_select(1, batch["scored"])

    @staticmethod
    @torch.inference_mode()
    def backward(ctx: Any, d_scored: Tensor) -> tuple:
        rolled, months, masks, batch, layers = ctx.known
        row, earlier, scored = batch["row"], batch["earlier"], batch["scored"]
        first = rolled.filled.index_select(1, earlier).to(d_scored.dtype)
        inputs = [first if masks[0] is None else first * masks[0].index_select(1, row)]
        inputs += [layer.hidden for layer in rolled.layers[:-1]]
        d_hidden = torch.zeros_like(rolled.layers[-1].hidden).index_copy_(1, scored, d_scored)
        gradients: list[LayerWeights] = []
        for k in reversed(range(len(layers))):
            own, mask = rolled.layers[k], masks[k + 1]
            # Month 0 has no hidden state, so month 1 starts from zeros.
            previous = own.hidden.index_select(1, (earlier - months.active[0]).clamp(min=0))
            previous[:, : months.active[1]] = 0
            d_logit, d_input = _through_time(d_hidden, layers[k], own, previous, mask, months.active[1:])
            if mask is not None:
                previous.mul_(mask.index_select(1, row))
            gradients.append(
                LayerWeights(
                    input=inputs[k].mT @ d_input,
                    input_bias=d_input.sum(1, keepdim=True),
                    gate=own.latent.mT @ d_logit,
                    gate_bias=d_logit.sum(1, keepdim=True),
                    memory=previous.mT @ d_logit,
                )
            )
            if k:
                d_hidden = d_input @ layers[k].input.mT
        return None, *chain(*reversed(gradients))


def _through_time(
    d_hidden: Tensor, weights: LayerWeights, own: Activations, previous: Tensor, mask: Tensor | None, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """The gradients of the gate's logit and of the tanh's argument. It overwrites `d_hidden`."""
    # The hidden state's slope in the logit is gate (1 - gate) (previous - latent), which equals this.
    d_logit = torch.sub(previous, own.hidden).mul_(own.gate)
    back = weights.memory.mT.contiguous()
    masks = {rows: first_rows(mask, rows) for rows in set(sizes)}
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
    rows_at_once = 2048

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        super().__init__(data, params, seed)
        fields, width = data["values"].shape[-1], params["width"]
        for k in range(params["layers"]):
            self.add_linear(f"input{k}", width if k else fields, width)
            self.weights |= {name: self.uniform(width, width, width) for name in (f"gate{k}", f"memory{k}")}
            self.weights[f"gate{k}_bias"] = torch.ones(1, width)
        self.add_linear("head", width, fields)
        self.dropouts = [params["input_dropout"]] + [params["recurrent_dropout"]] * params["layers"]
        self.lengths = data["steps"].amax(1).numpy()

    @staticmethod
    def is_wide(params: dict) -> bool:
        return params["width"] >= 128

    def order(self) -> np.ndarray:
        order, size = super().order(), self.params["batch"]
        return order[np.lexsort((-self.lengths[order], np.arange(len(order)) // size))]

    def working_bytes(self) -> int:
        months = int(1.3 * self.lengths.mean() * min(self.params["batch"], self.rows))
        return super().working_bytes() + 4 * months * self.params["width"] * (6 + 3 * self.params["layers"])

    @staticmethod
    def indices(tables: Sequence[Tensors], chosen: Sequence[np.ndarray]) -> Indices:
        """For training, also each packed place after month 0 has its `row`, and that row's place a month `earlier`.

        The loss needs only the places with a visit, which are few: those are `scored`.
        """
        found = calendar(tables, chosen)
        if "asked" in tables[0]:
            return found
        active, starts = found["active"], found["starts"]
        row = np.arange(active[0], active.sum()) - np.repeat(starts[1:], active[1:])
        visited = np.zeros(active.sum(), bool)
        for table, rows in zip(tables, chosen, strict=True):
            visited[starts[table["steps"].numpy()[rows]] + np.arange(len(rows))[:, None]] = True
        scored = np.flatnonzero(visited[active[0] :])
        return found | {"row": row, "earlier": row + np.repeat(starts[:-1], active[1:]), "scored": scored}

    @staticmethod
    def output(weights: Tensors, params: Sequence[dict], batch: Batch) -> Tensor:
        """Each person's fields in the months that are asked."""
        months = Months.of(batch)
        with torch_settings(min(torch.get_num_threads(), 1 + months.active[0] // _PEOPLE_PER_THREAD)):
            filled = roll_out(weights, months, batch["start"][:, :1]).filled
        return filled.gather(1, places(batch, "asked")).unflatten(1, batch["asked"].shape[1:])

    @staticmethod
    def loss(stack: Stack, batch: Batch) -> Tensor:
        weights, present, scored, months = stack.weights, batch["present"], batch["scored"], Months.of(batch)
        rows, fields = present.shape[1], batch["values"].shape[-1]
        layers = LayerWeights.of(weights)
        masks = [stack.mask(k, rows, weights["head"].shape[1] if k else fields) for k in range(len(layers) + 1)]
        if masks[0] is not None:
            masks[0][..., :CLASSES] = 1
        rolled = roll_out(weights, months, batch["start"][:, :1], masks, keep=True)
        hidden = _Backpropagation.apply((rolled, months, masks, batch, layers), *chain(*layers))
        output = linear(weights, "head", hidden).float()
        inputs = rolled.filled.index_select(1, batch["earlier"][scored])
        truth, seen = (part.index_select(1, scored + months.active[0]) for part in (months.values, months.seen))
        entropy = -(truth[..., :CLASSES] * log_probabilities(output[..., :CLASSES])).sum((1, 2))
        errors = ((inputs + output - truth).abs() * seen)[..., CLASSES:].sum((1, 2))
        return (entropy + errors) / present.sum(1).clamp(min=1)
