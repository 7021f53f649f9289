"""Making every leaf of a booster rest on ten or more people. XGBoost counts rows, and one person gives dozens.

A set of rows is an integer with a bit per row, which makes following a tree and counting its people nearly free.
"""

import json
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xgboost as xgb
from scipy.special import softmax

from cohortcast.models.privacy.pooling import Pooled, class_shares

_NO_PARENT = 2**31 - 1


@dataclass
class Rows:
    """A booster's training rows, sorted by person, and the number of people that a leaf needs."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    person: np.ndarray
    fewest: int


@dataclass
class _Tree:
    """Nodes under XGBoost's own names. A leaf has no children, and its value is in `split_conditions`."""

    left_children: list[int] = field(default_factory=list)
    right_children: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    split_indices: list[int] = field(default_factory=list)
    split_conditions: list[float] = field(default_factory=list)
    default_left: list[int] = field(default_factory=list)

    def add(self, parent: int) -> int:
        """A new leaf's number."""
        self.left_children.append(-1)
        self.right_children.append(-1)
        self.parents.append(parent)
        self.split_indices.append(0)
        self.split_conditions.append(0.0)
        self.default_left.append(0)
        return len(self.parents) - 1

    def in_place_of(self, saved: dict) -> dict:
        """XGBoost also keeps each node's size, mean and gain. Forecasting needs none, so they are blanked."""
        count = len(self.parents)
        blank = {name: [0.0] * count for name in ("base_weights", "loss_changes", "sum_hessian")}
        sizes = saved["tree_param"] | {"num_nodes": str(count), "num_deleted": "0"}
        return saved | vars(self) | blank | {"split_type": [0] * count, "tree_param": sizes}


def with_pooled_leaves(booster: xgb.Booster, rows: Rows, settings: dict) -> xgb.Booster:
    """The same trees without the splits that set a few people apart, and with their leaves boosted again."""
    saved, pruner = json.loads(booster.save_raw("json")), _Pruner(rows)
    learner, classes = saved["learner"], settings.get("num_class", 1)
    trees = learner["gradient_booster"]["model"]["trees"]
    if classes > 1:
        truth = rows.y == np.arange(classes)[:, None]
        starts = np.log(class_shares(rows.y, rows.person, rows.fewest).clip(1e-3))
    else:
        truth, starts = rows.y[None], np.array([Pooled(rows.y, rows.person, rows.fewest).mean()])
    margins = np.tile(starts[:, None], len(rows.y))
    for first in range(0, len(trees), classes):
        fitted = softmax(margins, axis=0) if classes > 1 else margins
        gradients = (fitted - truth) * rows.weight
        for k in range(classes):
            tree, leaves, leaf_of = pruner.prune(trees[first + k])
            hessian = 2 * fitted[k] * (1 - fitted[k]) * rows.weight if classes > 1 else None
            steps = _steps(*pruner.totals(leaf_of, len(leaves), gradients[k], hessian), settings)
            margins[k] += steps[leaf_of]
            # The starting values go into the first trees, since XGBoost's releases store them in different ways.
            for node, value in zip(leaves, steps + (0 if first else starts[k]), strict=True):
                tree.split_conditions[node] = float(value)
            trees[first + k] = tree.in_place_of(trees[first + k])
    learner["learner_model_param"]["base_score"], learner["attributes"] = "0", {}
    return xgb.Booster({"nthread": settings["nthread"]}, model_file=bytearray(json.dumps(saved).encode()))


def _steps(gradient: np.ndarray, hessian: np.ndarray, settings: dict) -> np.ndarray:
    """XGBoost's leaf values. As there, a leaf whose hessian is under 1 takes no step."""
    shrunk = np.sign(gradient) * (np.abs(gradient) - settings["alpha"]).clip(0)
    return np.where(hessian >= 1, -settings["eta"] * shrunk / (hessian + settings["lambda"]), 0)


class _Pruner:
    def __init__(self, rows: Rows) -> None:
        self._rows, self._columns = rows, np.ascontiguousarray(rows.x.T)
        people, self._owner = np.unique(rows.person, return_inverse=True)
        self._people, self._all = len(people), (1 << len(rows.y)) - 1
        self._last_rows = _as_bits(np.diff(self._owner, append=-1) != 0)
        self._other_rows = self._all ^ self._last_rows
        self._goes_left = lru_cache(2048)(self._left_rows)

    def prune(self, saved: dict) -> tuple[_Tree, list[int], np.ndarray]:
        """The tree in which a split with too few people on one side gives way to its other side; the nodes that are
        its leaves; and which of those each row reaches.
        """
        tree, leaves = _Tree(), dict[int, int]()
        waiting = [(tree.add(_NO_PARENT), 0, self._all)]
        for node, old, rows in waiting:
            if saved["left_children"][old] < 0:
                leaves[node] = rows
                continue
            split = saved["split_indices"][old], saved["split_conditions"][old], saved["default_left"][old]
            left = rows & self._goes_left(*split)
            sides = (saved["left_children"][old], left), (saved["right_children"][old], rows ^ left)
            people = [self._people_in(own) for _, own in sides]
            if min(people) < self._rows.fewest:
                waiting.append((node, sides[people[1] > people[0]][0], rows))
                continue
            tree.split_indices[node], tree.split_conditions[node], tree.default_left[node] = split
            for children, side in zip((tree.left_children, tree.right_children), sides, strict=True):
                children[node] = tree.add(node)
                waiting.append((children[node], *side))
        return tree, list(leaves), self._numbered(list(leaves.values()))

    def totals(
        self, leaf_of: np.ndarray, leaves: int, gradient: np.ndarray, hessian: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each leaf's sums, in which the ten people with the most rows count equally: nobody gives over a tenth."""
        cell = leaf_of * self._people + self._owner

        def by_person(values: np.ndarray) -> np.ndarray:
            return np.bincount(cell, values, leaves * self._people).reshape(leaves, -1)

        weights = by_person(self._rows.weight)
        cap = np.partition(weights, -self._rows.fewest)[:, -self._rows.fewest, None]
        shares = cap / np.maximum(weights, cap)
        hessians = weights if hessian is None else by_person(hessian)
        return (by_person(gradient) * shares).sum(1), (hessians * shares).sum(1)

    def _left_rows(self, feature: int, cut: float, default_left: int) -> int:
        column = self._columns[feature]
        return _as_bits(~(column >= np.float32(cut)) if default_left else column < np.float32(cut))

    def _people_in(self, rows: int) -> int:
        # Adding ones to a person's other bits carries into their last bit if any is set.
        return ((((rows & self._other_rows) + self._other_rows) | rows) & self._last_rows).bit_count()

    def _numbered(self, parts: list[int]) -> np.ndarray:
        """The number of the part that each row is in, built one binary digit at a time."""
        count = len(self._owner)
        numbers = np.zeros(count, np.uint16)
        for digit in range((len(parts) - 1).bit_length()):
            rows = sum(part for number, part in enumerate(parts) if number >> digit & 1)
            packed = np.frombuffer(rows.to_bytes(-(-count // 8), "little"), np.uint8)
            numbers += np.unpackbits(packed, count=count, bitorder="little") * np.uint16(1 << digit)
        return numbers.astype(np.intp)


def _as_bits(chosen: np.ndarray) -> int:
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")
