"""Training many small networks at once, as batched matrix products, on a CPU or a GPU alike.

Members have their own rows, widths, dropout and optimiser settings. A narrower member is padded with
zero weights, which get no gradient. Shuffles and dropout come from each member's own generator, so a
member learns the same alone as in any stack. This module needs only torch and numpy.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cohortcast.models.training.batches import Batch, Indices, Rows, Tensors, largest, row_count

# Dropout draws rows from a fixed table of masks, which is far cheaper than fresh random numbers.
MASK_ROWS = 4096
# Adam's usual constants.
_MEAN_BETA, _SQUARE_BETA, _EPSILON = 0.9, 0.999, 1e-8


class Network:
    """One member, whose `data` is on the host. A subclass sets `weights` and `dropouts`, and writes `loss`."""

    optimiser: ClassVar[str]  # sgd, adam or adamw
    # How many rows go through `output` together.
    rows_at_once: ClassVar[int] = 1 << 13

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        self.data, self.params = data, params
        self.rows = row_count(data)
        self.random = np.random.default_rng(seed)
        self.weights: Tensors = {}
        self.moments: list[Tensors] = []
        # The rate of each place where dropout applies.
        self.dropouts: list[float] = []
        self.epoch = self.updates = 0

    @staticmethod
    def is_wide(params: dict) -> bool:
        """Whether its products are large enough to gain from a narrower number format."""
        return True

    def uniform(self, fan_in: int, *shape: int) -> Tensor:
        """PyTorch's default start for a linear layer."""
        return torch.from_numpy(self.random.uniform(-1, 1, shape).astype(np.float32) / fan_in**0.5)

    def add_linear(self, name: str, inputs: int, outputs: int) -> None:
        self.weights |= {name: self.uniform(inputs, inputs, outputs), f"{name}_bias": self.uniform(inputs, 1, outputs)}

    def order(self) -> np.ndarray:
        """The rows of the next epoch."""
        return self.draw(self.rows) if "chance" in self.data else self.random.permutation(self.rows)

    def draw(self, count: int) -> np.ndarray:
        """Rows at random, each in proportion to its `chance`."""
        chance = self.data["chance"].double().numpy()
        return self.random.choice(self.rows, count, p=chance / chance.sum())

    def rates(self, steps: int) -> np.ndarray:
        """The learning rate at each step of the next epoch."""
        return np.full(steps, self.params["rate"])

    def working_bytes(self) -> int:
        """Roughly the memory that a step takes."""
        widths = sum(weight.shape[1] for weight in self.weights.values())
        return 4 * (6 * sum(weight.numel() for weight in self.weights.values()) + 4 * self.params["batch"] * widths)

    @staticmethod
    def indices(tables: Sequence[Tensors], chosen: Sequence[np.ndarray]) -> Indices:
        """What a batch of these rows needs besides their columns."""
        return {}

    @staticmethod
    def loss(stack: "Stack", batch: Batch) -> Tensor:
        """Each member's loss."""
        raise NotImplementedError

    @staticmethod
    def output(weights: Tensors, params: Sequence[dict], batch: Batch) -> Tensor:
        """The members' forecasts, as (member, row, ...)."""
        raise NotImplementedError

    @classmethod
    @torch.no_grad()
    def outputs(
        cls, weights: Tensors, params: Sequence[dict], rows: Rows, tables: Sequence[Tensors]
    ) -> list[np.ndarray]:
        """Each member's output for the whole of its table, read back once."""
        orders = [np.arange(row_count(table)) for table in tables]
        batches = rows.batches(tables, orders, cls.rows_at_once, cls.indices)
        found = torch.cat([cls.output(weights, params, batch) for batch in batches], 1).cpu().numpy()
        return [own[: len(order)] for own, order in zip(found, orders, strict=True)]


class _Factors(NamedTuple):
    """The optimiser's numbers for a step. The defaults make a member with no rows left stand still."""

    rate: Any = 0
    decay: Any = 0
    momentum: Any = 1
    # Adam: the gradient's share in the running mean and in the running mean square, and the latter's bias correction.
    mean_share: Any = 0
    square_share: Any = 0
    correction: Any = 1

    @classmethod
    def of(cls, member: Network, steps: int) -> "_Factors":
        """For each step of a member's next epoch."""
        rate, decay = member.rates(steps), member.params["decay"]
        if member.optimiser == "sgd":
            return cls(rate, decay, momentum=member.params["momentum"])
        updates = member.updates + 1 + np.arange(steps)
        return cls(
            rate=rate / (1 - _MEAN_BETA**updates),
            decay=rate * decay if member.optimiser == "adamw" else decay,
            mean_share=1 - _MEAN_BETA,
            square_share=1 - _SQUARE_BETA,
            correction=(1 - _SQUARE_BETA**updates) ** -0.5,
        )


def linear(weights: Tensors, name: str, inputs: Tensor) -> Tensor:
    return torch.baddbmm(weights[f"{name}_bias"], inputs.to(weights[name].dtype), weights[name])


class Stack:
    """Members of one kind and depth. Their weights and moments become views into this stack's tensors."""

    def __init__(self, members: Sequence[Network], rows: Rows | None = None, precision: str = "float32") -> None:
        first = members[0]
        self.members, self._rows = list(members), rows or Rows([member.data for member in members])
        # Members that stand still until another takes their seat.
        self.finished: set[Network] = set()
        self.device = self._rows.device
        self._shapes = {name: largest([member.weights[name] for member in members]) for name in first.weights}
        size = sum(rows * columns for rows, columns in self._shapes.values())
        self._flat, self._gradient, *self._moments = (
            torch.empty(len(members), size, device=self.device) for _ in range(3 if first.optimiser == "sgd" else 4)
        )
        # The products may use a narrower copy of the weights; the optimiser always works in float32.
        self._working = self._flat.to(getattr(torch, precision if first.is_wide(first.params) else "float32"))
        self.weights = {name: view.requires_grad_() for name, view in self._views(self._working).items()}
        self._gradients = list(self._views(self._gradient).values())
        self._drop_rates: tuple[float, ...] = ()
        self._constants: Tensors = {}
        self._mask_rows = torch.empty(0)
        for place, member in enumerate(members):
            self._seat(place, member)

    def seat(self, member: Network) -> bool:
        """Put a newcomer in a finished member's seat, if there is one that it fits."""
        fits = all(np.less_equal(own.shape, self._shapes[name]).all() for name, own in member.weights.items())
        if not (fits and self.finished):
            return False
        place = min(map(self.members.index, self.finished))
        self.finished.remove(self.members[place])
        self._seat(place, member)
        return True

    @torch.no_grad()
    def _seat(self, place: int, member: Network) -> None:
        """Copy a member's tensors into its row of the stack's, and point it at them."""
        zeros = {name: torch.zeros_like(weight) for name, weight in member.weights.items()}
        member.moments = member.moments or [dict(zeros) for _ in self._moments]
        for flat, tensors in zip([self._flat, *self._moments], [member.weights, *member.moments], strict=True):
            flat[place] = 0
            for name, view in self._views(flat).items():
                tensors[name] = view[place, : tensors[name].shape[0], : tensors[name].shape[1]].copy_(tensors[name])
        self._working[place] = self._flat[place]
        self.members[place], self._constants = member, {}
        self._drop_rates = tuple(sorted({*self._drop_rates, *member.dropouts}))

    def constant(self, name: str, values: ArrayLike) -> Tensor:
        """Numbers that stay the same from step to step, uploaded once."""
        if name not in self._constants:
            self._constants[name] = self._flat.new_tensor(values)
        return self._constants[name]

    def setting(self, name: str) -> Tensor:
        """A setting of every member, shaped to broadcast over (member, row, unit)."""
        return self.constant(name, [[[member.params[name]]] for member in self.members]).to(self._working.dtype)

    def outputs(self, rows: Rows, tables: Sequence[Tensors]) -> list[np.ndarray]:
        params = [member.params for member in self.members]
        return self.members[0].outputs(self._views(self._flat), params, rows, tables)

    def mask(self, place: int, rows: int, width: int) -> Tensor | None:
        """This step's inverted-dropout mask for a place, or None if nobody drops anything there."""
        if not any(member.dropouts[place] for member in self.members):
            return None
        table = _masks(self._drop_rates, width, self.device, self._working.dtype)
        chosen = self._mask_rows[:, place, None] + torch.arange(rows, device=self.device) % MASK_ROWS
        return table.index_select(0, chosen.flatten()).view(-1, rows, width)

    def train_epoch(self) -> None:
        first = self.members[0]
        size = first.params["batch"]
        orders = [np.empty(0, int) if member in self.finished else member.order() for member in self.members]
        counts = [-(-len(order) // size) for order in orders]
        masks = np.zeros((max(counts), len(orders), len(first.dropouts)), np.int64)
        for m, member in enumerate(self.members):
            masks[: counts[m], m] = member.random.integers(MASK_ROWS, size=(counts[m], len(member.dropouts)))
            masks[:, m] += np.array([2 * MASK_ROWS * self._drop_rates.index(rate) for rate in member.dropouts], int)
        all_masks, factors = (torch.from_numpy(array).to(self.device) for array in (masks, self._factors(counts)))
        leaves, tables = list(self.weights.values()), [member.data for member in self.members]
        for step, batch in enumerate(self._rows.batches(tables, orders, size, first.indices)):
            self._mask_rows = all_masks[step]
            loss = first.loss(self, batch)
            for own, gradient in zip(self._gradients, torch.autograd.grad(loss.sum(), leaves), strict=True):
                own.copy_(gradient)
            self._update(self._gradient, _Factors(*factors[step]))
        for member, count in zip(self.members, counts, strict=True):
            member.epoch, member.updates = member.epoch + 1, member.updates + count

    def _factors(self, counts: list[int]) -> np.ndarray:
        """The members' `_Factors` in one array, as (step, factor, member, 1)."""
        factors = np.tile(np.array(_Factors(), np.float32)[:, None, None], (max(counts), 1, len(counts), 1))
        for m, (member, count) in enumerate(zip(self.members, counts, strict=True)):
            if count:
                factors[:count, :, m, 0] = np.column_stack(np.broadcast_arrays(*_Factors.of(member, count)))
        return factors

    @torch.no_grad()
    def _update(self, gradient: Tensor, factors: _Factors) -> None:
        weights, kind = self._flat, self.members[0].optimiser
        if kind == "adamw":
            weights.mul_(1 - factors.decay)
        else:
            gradient.addcmul_(weights, factors.decay)
        if kind == "sgd":
            (velocity,) = self._moments
            torch.addcmul(gradient, velocity, factors.momentum, out=velocity)
            weights.addcmul_(velocity, factors.rate, value=-1)
        else:
            mean, square = self._moments
            mean.lerp_(gradient, factors.mean_share)
            square.lerp_(gradient.square_(), factors.square_share)
            weights.addcdiv_(mean * factors.rate, square.sqrt().mul_(factors.correction).add_(_EPSILON), value=-1)
        if self._working is not weights:
            self._working.copy_(weights)

    def _views(self, flat: Tensor) -> Tensors:
        parts = flat.split([rows * columns for rows, columns in self._shapes.values()], 1)
        return {
            name: part.unflatten(1, self._shapes[name]).detach() for name, part in zip(self._shapes, parts, strict=True)
        }


@lru_cache(16)
def _masks(rates: tuple[float, ...], width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """For each rate, the table of masks twice over, so that a batch can start at any row."""
    # Drawn column by column, so that a wider table starts with the narrower one.
    noise = torch.from_numpy(np.random.default_rng(0).random((width, MASK_ROWS), np.float32)).to(device).T
    return torch.cat([(noise >= rate) / (1 - rate) for rate in rates for _ in range(2)]).to(dtype).contiguous()
