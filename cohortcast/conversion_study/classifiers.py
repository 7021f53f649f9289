"""The study's classifiers. Each gives the probability of pMCI, with both classes weighted equally."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

TREES, DEPTH = 100, 5
COSTS = np.logspace(-6, 2, 17)
INNER_FOLDS = 10


def balanced_weights(y: np.ndarray) -> np.ndarray:
    return (len(y) / (2 * np.bincount(y)))[y]


class _Tree(DecisionTreeClassifier):
    def _validate_params(self) -> None:
        """The settings are fixed, and checking them again for every tree costs as much as growing it."""


def forests(tables: Sequence[np.ndarray], y: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
    """For each table of features, the forecast of a forest: equal to that of scikit-learn's
    `RandomForestClassifier(100, max_depth=5, class_weight="balanced", random_state=seed)`.

    Its trees are grown directly, so that the tables share the bootstrap samples and the input checks.
    """
    random, labels = np.random.RandomState(seed), y[train]
    weights, total = balanced_weights(labels), np.zeros((len(tables), len(test)))
    parts = [(np.asfortranarray(x[train], np.float32), np.ascontiguousarray(x[test], np.float32)) for x in tables]
    tree = _Tree(max_depth=DEPTH, max_features="sqrt", random_state=random)
    for tree_seed in random.randint(np.iinfo(np.int32).max, size=TREES):
        random.seed(tree_seed)
        counts = np.bincount(random.choice(len(train), len(train), p=weights / weights.sum()), minlength=len(train))
        for row, (known, unknown) in zip(total, parts, strict=True):
            random.seed(tree_seed)
            row += tree.fit(known, labels, counts.astype(float), check_input=False).tree_.predict(unknown)[:, 1]
    return total / TREES


def logistic(x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The baseline: ridge logistic regression on features standardised within the training people."""
    spread = x[train].std(axis=0)
    scaled = (x - x[train].mean(axis=0)) / np.where(spread > 1e-12, spread, 1)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model = LogisticRegression(solver="newton-cholesky").fit(scaled[train], y[train], balanced_weights(y[train]))
    return expit(scaled[test] @ model.coef_[0] + model.intercept_[0])


class Svm(NamedTuple):
    """A linear SVM as a weight for each image. `slope` turns its score into a probability."""

    weights: np.ndarray
    bias: float
    slope: float = 1.0

    def score(self, kernel_rows: np.ndarray) -> np.ndarray:
        return kernel_rows @ self.weights + self.bias


def fit_svm(kernel: np.ndarray, y: np.ndarray, rows: np.ndarray, cost: float) -> tuple[Svm, bool]:
    """The SVM of these rows, and whether a higher cost would give the same one."""
    return _fit(kernel[np.ix_(rows, rows)], y[rows], rows, len(kernel), cost)


def _fit(kernel: np.ndarray, labels: np.ndarray, rows: np.ndarray, size: int, cost: float) -> tuple[Svm, bool]:
    class_weights = balanced_weights(labels)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model = SVC(C=cost, kernel="precomputed", tol=1e-6).fit(kernel, labels, class_weights)
    weights = np.zeros(size)
    weights[rows[model.support_]] = model.dual_coef_[0]
    # Once no image's weight touches its bound, the margin is hard and the cost no longer matters.
    return Svm(weights, model.intercept_[0]), bool((np.abs(weights[rows]) < 0.999 * cost * class_weights).all())


def choose_cost(kernel: np.ndarray, y: np.ndarray, rows: np.ndarray, seed: int) -> tuple[float, np.ndarray]:
    """The geometric mean of the inner folds' best costs, and the out-of-fold scores at the nearest cost."""
    folds = StratifiedKFold(min(INNER_FOLDS, np.bincount(y[rows]).min()), shuffle=True, random_state=seed)
    scores, best = np.empty((len(COSTS), len(rows))), []
    for inner, held in folds.split(rows, y[rows]):
        part, across = kernel[np.ix_(rows[inner], rows[inner])], kernel[rows[held]]
        for at, cost in enumerate(COSTS):
            model, settled = _fit(part, y[rows[inner]], rows[inner], len(kernel), cost)
            scores[at:, held] = model.score(across)
            if settled:
                break
        right = ((scores[:, held] > 0) == y[rows[held]]) @ balanced_weights(y[rows[held]])
        best.append(np.argmax(right.round(9)))
    return float(np.exp(np.log(COSTS[best]).mean())), scores[round(float(np.mean(best)))]


def tuned_svm(kernel: np.ndarray, y: np.ndarray, rows: np.ndarray, seed: int) -> Svm:
    cost, held_out = choose_cost(kernel, y, rows, seed)
    return fit_svm(kernel, y, rows, cost)[0]._replace(slope=platt_slope(held_out, y[rows]))


def platt_slope(scores: np.ndarray, y: np.ndarray) -> float:
    """Platt scaling with no offset, so that a probability above a half is exactly a score above 0."""
    spread = scores.std() or 1.0
    model = LogisticRegression(fit_intercept=False).fit(scores[:, None] / spread, y, balanced_weights(y))
    return max(model.coef_[0, 0], 0.01) / spread
