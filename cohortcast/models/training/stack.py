"""Training many small networks at once, as batched matrix products, on a CPU or a GPU alike.

Members have their own rows, widths, dropout and optimiser settings. A narrower member is padded with
zero weights, which get no gradient. Shuffles and dropout come from each member's own generator, so a
member learns the same alone as in any stack. This module needs only torch and numpy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

Tensors = dict[str, Tensor]
# Dropout draws rows from a fixed table of masks, which is far cheaper than fresh random numbers.
MASK_ROWS = 4096
# Adam's usual constants.
_MEAN_BETA, _SQUARE_BETA, _EPSILON = 0.9, 0.999, 1e-8
# torch 2.7 has no public way to ask a CPU about bfloat16.
BFLOAT16_CHECKS = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")


class Network:
    """One member. A subclass sets `weights` and `dropouts`, and writes `loss`."""

    optimiser: ClassVar[str]  # sgd, adam or adamw

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        self.data, self.params = data, params
        self.rows = len(next(iter(data.values())))
        self.random = np.random.default_rng(seed)
        self.weights: Tensors = {}
        self.moments: list[Tensors] = []
        # The rate of each place where dropout applies.
        self.dropouts: list[float] = []
        self.epoch = self.updates = 0
        # Whether its products are large enough to gain from a narrower number format.
        self.wide = True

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
        chance = self.data["chance"].cpu().double().numpy()
        return self.random.choice(self.rows, count, p=chance / chance.sum())

    def rates(self, steps: int) -> np.ndarray:
        """The learning rate at each step of the next epoch."""
        return np.full(steps, self.params["rate"])

    def working_bytes(self) -> int:
        """Roughly the memory that a step takes."""
        widths = sum(weight.shape[1] for weight in self.weights.values())
        return 4 * (6 * sum(weight.numel() for weight in self.weights.values()) + 4 * self.params["batch"] * widths)

    @staticmethod
    def loss(stack: "Stack", batch: Tensors, present: Tensor) -> Tensor:
        """Each member's loss. Tensors are (member, row, ...), and `present` is 0 in padding rows."""
        raise NotImplementedError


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

    def __init__(self, members: Sequence[Network], precision: str = "float32") -> None:
        first = members[0]
        self.members, self.device = members, next(iter(first.data.values())).device
        self._shapes = {name: _largest([member.weights[name] for member in members]) for name in first.weights}
        self._flat = self._gather([member.weights for member in members])
        # The products may use a narrower copy of the weights; the optimiser always works in float32.
        self._working = self._flat.to(getattr(torch, precision if first.wide else "float32"))
        self.weights = {name: view.requires_grad_() for name, view in self._views(self._working).items()}
        self._gradient = torch.empty_like(self._flat)
        self._gradients = list(self._views(self._gradient).values())
        count = 1 if first.optimiser == "sgd" else 2
        for member in members:
            zeros = {name: torch.zeros_like(weight) for name, weight in member.weights.items()}
            member.moments = member.moments or [dict(zeros) for _ in range(count)]
        self._moments = [self._gather([member.moments[k] for member in members]) for k in range(count)]
        tables = {id(member.data): member.data for member in members}
        starts = np.cumsum([0, *(len(next(iter(data.values()))) for data in tables.values())])
        self._starts = [starts[list(tables).index(id(member.data))] for member in members]
        self._data = {name: _concatenate([data[name] for data in tables.values()]) for name in first.data}
        self._drop_rates = tuple(sorted({rate for member in members for rate in member.dropouts}))
        self._settings: Tensors = {}
        self._mask_rows = torch.empty(0)

    def setting(self, name: str) -> Tensor:
        """A setting of every member, shaped to broadcast over (member, row, unit)."""
        if name not in self._settings:
            values = [float(member.params[name]) for member in self.members]
            self._settings[name] = self._working.new_tensor(values).view(-1, 1, 1)
        return self._settings[name]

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
        orders = [member.order() for member in self.members]
        longest, counts = max(map(len, orders)), [-(-len(order) // size) for order in orders]
        rows, present = np.zeros((len(orders), longest), np.int64), np.zeros((len(orders), longest), np.float32)
        masks = np.zeros((max(counts), len(orders), len(first.dropouts)), np.int64)
        for m, (member, order) in enumerate(zip(self.members, orders, strict=True)):
            rows[m], present[m, : len(order)] = self._starts[m], 1
            rows[m, : len(order)] += order
            masks[: counts[m], m] = member.random.integers(MASK_ROWS, size=(counts[m], len(member.dropouts)))
            masks[:, m] += np.array([2 * MASK_ROWS * self._drop_rates.index(rate) for rate in member.dropouts], int)
        all_rows, all_present, all_masks, factors = (
            torch.from_numpy(array).to(self.device) for array in (rows, present, masks, self._factors(counts))
        )
        leaves = list(self.weights.values())
        for step in range(max(counts)):
            chosen, self._mask_rows = all_rows[:, step * size : (step + 1) * size], all_masks[step]
            batch = {
                name: values.index_select(0, chosen.flatten()).unflatten(0, chosen.shape)
                for name, values in self._data.items()
            }
            loss = first.loss(self, batch, all_present[:, step * size : (step + 1) * size])
            for own, gradient in zip(self._gradients, torch.autograd.grad(loss.sum(), leaves), strict=True):
                own.copy_(gradient)
            self._update(self._gradient, _Factors(*factors[step]))
        for member, count in zip(self.members, counts, strict=True):
            member.epoch, member.updates = member.epoch + 1, member.updates + count

    def _factors(self, counts: list[int]) -> np.ndarray:
        """The members' `_Factors` in one array, as (step, factor, member, 1)."""
        factors = np.tile(np.array(_Factors(), np.float32)[:, None, None], (max(counts), 1, len(counts), 1))
        for m, (member, count) in enumerate(zip(self.members, counts, strict=True)):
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

    def _gather(self, owned: list[Tensors]) -> Tensor:
        """Copy the members' tensors into one (member, value) tensor, and point the members at their part."""
        flat = torch.zeros(
            len(owned), sum(rows * columns for rows, columns in self._shapes.values()), device=self.device
        )
        views = self._views(flat)
        for m, tensors in enumerate(owned):
            for name, tensor in tensors.items():
                tensors[name] = views[name][m, : tensor.shape[0], : tensor.shape[1]].copy_(tensor)
        return flat

    def _views(self, flat: Tensor) -> Tensors:
        parts = flat.split([rows * columns for rows, columns in self._shapes.values()], 1)
        return {
            name: part.unflatten(1, self._shapes[name]).detach() for name, part in zip(self._shapes, parts, strict=True)
        }


class Trainer:
    """Trains whichever networks it is given by one epoch, regrouping them only when they change."""

    def __init__(self, precision: str = "float32") -> None:
        self._precision = precision
        self._stacks: dict[tuple[Network, ...], Stack] = {}

    def train_epoch(self, networks: Sequence[Network]) -> None:
        groups = list(_groups(networks))
        self._stacks = {group: self._stacks[group] for group in groups if group in self._stacks}
        for group in groups:
            if group not in self._stacks:
                self._stacks[group] = Stack(group, self._precision)
            self._stacks[group].train_epoch()


def _groups(networks: Sequence[Network]) -> Iterator[tuple[Network, ...]]:
    """A GPU is best filled by padding; a CPU is bound by arithmetic, so there only equal shapes stack."""
    families: dict[tuple, list[Network]] = {}
    for network in networks:
        device = next(iter(network.data.values())).device
        shapes = [tuple(weight.shape) if device.type == "cpu" else 0 for weight in network.weights.values()]
        families.setdefault((type(network), network.params["batch"], *shapes), []).append(network)
    for family in families.values():
        most = max(1, memory_budget(device) // max(network.working_bytes() for network in family))
        for start in range(0, len(family), most):
            yield tuple(family[start : start + most])


def fastest_precision(device: str) -> str:
    """bfloat16 on a CPU that multiplies it natively, which is several times faster. A GPU has TF32."""
    native = any(hasattr(torch.cpu, check) and getattr(torch.cpu, check)() for check in BFLOAT16_CHECKS)
    return "bfloat16" if device == "cpu" and native else "float32"


@lru_cache
def memory_budget(device: torch.device) -> int:
    """The bytes that one stack may use. It decides how work is chunked, and nothing else."""
    return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else 1 << 30


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """Limit torch's threads and allow TF32 on a GPU, without changing either for the caller."""
    before = torch.get_num_threads(), torch.backends.cuda.matmul.allow_tf32
    torch.set_num_threads(threads)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cuda.matmul.allow_tf32 = before[1]


@lru_cache(16)
def _masks(rates: tuple[float, ...], width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """For each rate, the table of masks twice over, so that a batch can start at any row."""
    # Drawn column by column, so that a wider table starts with the narrower one.
    noise = torch.from_numpy(np.random.default_rng(0).random((width, MASK_ROWS), np.float32)).to(device).T
    return torch.cat([(noise >= rate) / (1 - rate) for rate in rates for _ in range(2)]).to(dtype).contiguous()


def _largest(tensors: list[Tensor]) -> tuple[int, ...]:
    return tuple(max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True))


def _concatenate(tensors: list[Tensor]) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    joined = tensors[0].new_zeros(sum(map(len, tensors)), *_largest(tensors)[1:])
    for part, tensor in zip(joined.split([len(tensor) for tensor in tensors]), tensors, strict=True):
        part[tuple(slice(size) for size in tensor.shape)] = tensor
    return joined
