"""A linear mixed model with a random intercept and slope, fitted by maximum likelihood.

A person's line is y = (x'b0 + u0) + (x'b1 + u1) t + noise. Their covariates x do not change, so all that the
likelihood needs of them is a few sums over their visits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize


@dataclass
class Sums:
    """For each person, with Z the columns 1 and t of their visits: Z'Z, Z'y and y'y."""

    zz: np.ndarray
    zy: np.ndarray
    yy: np.ndarray

    @classmethod
    def of(cls, owner: np.ndarray, years: np.ndarray, values: np.ndarray, people: int) -> "Sums":
        known = ~np.isnan(values)
        t, y = years[known], values[known]
        terms = (np.ones(len(t)), t, t * t, y, t * y, y * y)
        count, time, squares, total, products, yy = (np.bincount(owner[known], term, people) for term in terms)
        zz = np.column_stack([count, time, time, squares]).reshape(-1, 2, 2)
        return cls(zz, np.column_stack([total, products]), yy)


@dataclass
class Growth:
    # (2, covariate): the fixed effects on the intercept and on the slope.
    fixed: np.ndarray
    # The Cholesky factor of the random effects' covariance, over the noise's standard deviation.
    factor: np.ndarray
    noise_variance: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, sums: Sums, penalty: float = 0.0) -> "Growth":
        """`x` starts with a column of ones. `penalty` is a ridge on the other fixed effects."""
        visits = sums.zz[:, 0, 0].sum()
        # The tiny part keeps the slope defined when nobody has two values.
        ridge = np.diag(np.tile(np.where(np.arange(x.shape[1]) > 0, penalty, 0) + 1e-8, 2))

        def profile(numbers: np.ndarray) -> tuple[float, "Growth"]:
            """The deviance per visit, with the fixed effects and the noise at their best for this factor."""
            intercept, shared, slope = numbers
            factor = np.array([[intercept, 0], [shared, slope]])
            posterior, determinants = _posterior(factor, sums.zz)
            explained = sums.zz @ posterior
            zz, zy = sums.zz - explained @ sums.zz, sums.zy - _times(explained, sums.zy)
            yy = sums.yy.sum() - (sums.zy * _times(posterior, sums.zy)).sum()
            normal = np.block([[(x.T * zz[:, a, b]) @ x for b in range(2)] for a in range(2)]) + ridge
            right = (zy.T @ x).ravel()
            fixed = np.linalg.solve(normal, right)
            variance = max((yy - fixed @ right) / visits, 1e-8)
            deviance = np.log(variance) + np.log(determinants).sum() / visits
            return deviance, cls(fixed.reshape(2, -1), factor, np.array(variance))

        # On this scale, the search is as quick for a precise measure as for a noisy one.
        best = minimize(lambda at: profile(np.sinh(at))[0], [1, 0, 0.3], method="L-BFGS-B", bounds=[(-7, 7)] * 3)
        return profile(np.sinh(best.x))[1]

    def predict(self, x: np.ndarray, sums: Sums, owner: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each owner's value at a time, given their history."""
        expected, posterior = x @ self.fixed.T, _posterior(self.factor, sums.zz)[0]
        lines = expected + _times(posterior, sums.zy - _times(sums.zz, expected))
        z = np.column_stack([np.ones(len(years)), years])
        variance = self.noise_variance * (1 + (z * _times(posterior[owner], z)).sum(axis=1))
        return (z * lines[owner]).sum(axis=1), np.sqrt(variance)


def _posterior(factor: np.ndarray, zz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's posterior covariance of their random effects over the noise's variance, and |I + F'Z'ZF|."""
    precision = np.eye(2) + factor.T @ zz @ factor
    return factor @ np.linalg.inv(precision) @ factor.T, np.linalg.det(precision)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("pij,pj->pi", matrices, vectors)
