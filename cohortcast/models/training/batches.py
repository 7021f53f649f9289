"""The folds' rows on the device, and batches of them for a stack of networks.

All that depends on which rows are drawn is worked out on the host and uploaded once for the epoch. So a step neither
uploads nor reads back, either of which would make the host wait for a GPU.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Indices = dict[str, np.ndarray]
# From each member's table and its rows in a batch, the indices that a network needs for that batch.
Indexer = Callable[[Sequence[Tensors], Sequence[np.ndarray]], Indices]


class Batch(dict[str, Tensor]):
    """The tables' columns as (member, row, ...); `present`, which is 0 in padding rows; and the network's indices."""

    # The indices again, for what Python itself must know.
    on_host: Indices


class Rows:
    """Tables with the same columns, which stay on the host, joined and uploaded once for all stacks."""

    def __init__(self, tables: Sequence[Tensors], device: str = "cpu") -> None:
        self.device, self._tables = torch.device(device), {id(table): table for table in tables}
        distinct = self._tables.values()
        self._starts = dict(zip(self._tables, np.cumsum([0, *map(row_count, distinct)]), strict=False))
        self._columns = {name: _joined([table[name] for table in distinct]).to(device) for name in tables[0]}

    def batches(
        self, tables: Sequence[Tensors], orders: Sequence[np.ndarray], size: int, indexer: Indexer
    ) -> Iterator[Batch]:
        """Each member goes through its own table in its own order."""
        steps = []
        for first in range(0, max(map(len, orders)), size):
            chosen = [order[first : first + size] for order in orders]
            rows = padded([self._starts[id(table)] + own for table, own in zip(tables, chosen, strict=True)])
            steps.append({"rows": rows, "present": padded([*map(np.ones_like, chosen)]), **indexer(tables, chosen)})
        for on_host, indices in zip(steps, self._uploaded(steps), strict=True):
            taken = indices.pop("rows")
            batch = Batch(indices, present=indices["present"].float())
            batch.on_host = on_host
            for name, column in self._columns.items():
                batch[name] = column.index_select(0, taken.flatten()).unflatten(0, taken.shape)
            yield batch

    def _uploaded(self, steps: list[Indices]) -> Iterator[Tensors]:
        arrays = [array.ravel() for step in steps for array in step.values()]
        whole = torch.from_numpy(np.concatenate(arrays, dtype=np.int64)).to(self.device)
        parts = iter(whole.split([len(array) for array in arrays]))
        return ({name: next(parts).view(array.shape) for name, array in step.items()} for step in steps)


def as_table(columns: dict[str, np.ndarray]) -> Tensors:
    return {name: torch.from_numpy(np.require(own, requirements=["C", "W"])) for name, own in columns.items()}


def row_count(table: Tensors) -> int:
    return len(next(iter(table.values())))


def padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of any lengths as the rows of one, ending in zeros."""
    found = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for row, own in zip(found, rows, strict=True):
        row[: len(own)] = own
    return found


def largest(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    return tuple(max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True))


def _joined(tensors: list[Tensor]) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    joined = tensors[0].new_zeros(sum(map(len, tensors)), *largest(tensors)[1:])
    for part, tensor in zip(joined.split([len(tensor) for tensor in tensors]), tensors, strict=True):
        part[tuple(slice(size) for size in tensor.shape)] = tensor
    return joined
