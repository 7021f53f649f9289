"""Grouping networks into stacks as they come and go."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cohortcast.models.training.batches import Rows, Tensors
from cohortcast.models.training.hardware import memory_budget
from cohortcast.models.training.stack import Network, Stack


class Trainer:
    """Trains whichever networks it is given by one epoch. One that is left out is finished, and gives up its seat.

    A GPU is best filled by padding, and loses little to an empty seat. A CPU is bound by arithmetic, so there only
    equal shapes stack, and no seat stays empty.
    """

    def __init__(self, rows: Rows, precision: str = "float32") -> None:
        self._rows, self._precision, self.pads = rows, precision, rows.device.type != "cpu"
        self.stacks: list[Stack] = []

    def train_epoch(self, networks: Sequence[Network]) -> None:
        families: dict[tuple, list[Network]] = {}
        for network in networks:
            families.setdefault(self._family(network), []).append(network)
        self.stacks = [stack for family, own in families.items() for stack in self._seated(family, own)]
        for stack in self.stacks:
            stack.train_epoch()

    def outputs(self, rows: Rows, table_of: Callable[[Network], Tensors]) -> dict[Network, np.ndarray]:
        """What the networks that were last trained give for other rows, a stack at a time."""
        found: dict[Network, np.ndarray] = {}
        for stack in self.stacks:
            found |= zip(stack.members, stack.outputs(rows, [*map(table_of, stack.members)]), strict=True)
        return found

    def _family(self, network: Network) -> tuple:
        shapes = [0 if self.pads else weight.shape for weight in network.weights.values()]
        return type(network), network.params["batch"], *shapes

    def _seated(self, family: tuple, networks: list[Network]) -> list[Stack]:
        """The family's stacks as they are, if the newcomers fit into empty seats, and otherwise new ones."""
        stacks = [stack for stack in self.stacks if self._family(stack.members[0]) == family]
        for stack in stacks:
            stack.finished = set(stack.members) - set(networks)
        newcomers = [own for own in networks if not any(own in stack.members for stack in stacks)]
        seats, most_seats = sum(len(stack.members) for stack in stacks), len(networks) * (2 if self.pads else 1)
        if seats <= most_seats and all(any(stack.seat(own) for stack in stacks) for own in newcomers):
            return [stack for stack in stacks if len(stack.finished) < len(stack.members)]
        return list(self._new_stacks(networks))

    def _new_stacks(self, networks: list[Network]) -> Iterator[Stack]:
        most = max(1, memory_budget(self._rows.device) // max(network.working_bytes() for network in networks))
        for start in range(0, len(networks), most):
            yield Stack(networks[start : start + most], self._rows, self._precision)
