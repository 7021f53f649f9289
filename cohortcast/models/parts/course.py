"""A fitted disease course, and personalising it for everyone in one batch."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

_MAX_STEPS = 200
_TOLERANCE = 1e-5
_PEOPLE_AT_ONCE = 8192


@dataclass
class Course:
    """The population parameters of leaspy's logistic model.

    A person's effects are (xi, tau, sources), each in standard deviations from the population mean.
    """

    g: np.ndarray
    v0: np.ndarray
    mixing: np.ndarray  # (source, feature)
    noise_std: np.ndarray
    tau_mean: np.ndarray
    tau_std: np.ndarray
    xi_std: np.ndarray

    def curves(self, effects: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Each feature's value, for one row of effects per age."""
        return self._evaluate(effects, ages)[0]

    def personalise(self, owner: np.ndarray, ages: np.ndarray, values: np.ndarray, people: int) -> np.ndarray:
        """Each person's posterior mode, from visits sorted by `owner`. With no visit it is the prior mean."""
        effects = np.zeros((people, 2 + len(self.mixing)))
        for first in range(0, people, _PEOPLE_AT_ONCE):
            rows = slice(*np.searchsorted(owner, [first, first + _PEOPLE_AT_ONCE]))
            self._descend(effects[first : first + _PEOPLE_AT_ONCE], owner[rows] - first, ages[rows], values[rows])
        return effects

    def _evaluate(self, effects: np.ndarray, ages: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        speed = np.exp(effects[:, :1] * self.xi_std)
        time = speed * (ages[:, None] - self.tau_mean - effects[:, 1:2] * self.tau_std)
        return expit(self._metric * (self.v0 * time + effects[:, 2:] @ self.mixing) - np.log(self.g)), time, speed

    @property
    def _metric(self) -> np.ndarray:
        return (1 + self.g) ** 2 / self.g

    def _descend(self, effects: np.ndarray, owner: np.ndarray, ages: np.ndarray, values: np.ndarray) -> None:
        """Levenberg-Marquardt from the prior mean. Each person has their own damping and stops on their own."""
        weight, values = ~np.isnan(values) / self.noise_std, np.nan_to_num(values)
        identity, damping = np.eye(effects.shape[1]), np.ones(len(effects))
        moving = np.arange(len(effects))

        def residuals(at: np.ndarray) -> tuple[np.ndarray, ...]:
            fitted, time, speed = self._evaluate(at[owner], ages)
            errors = (fitted - values) * weight
            return errors, np.bincount(owner, (errors**2).sum(1), len(at)) + (at**2).sum(1), fitted, time, speed

        for _ in range(_MAX_STEPS):
            current = effects[moving]
            errors, cost, fitted, time, speed = residuals(current)
            slope = fitted * (1 - fitted) * self._metric * weight
            jacobian = np.empty((len(owner), len(identity), len(self.g)))
            jacobian[:, 0], jacobian[:, 1] = self.v0 * time * self.xi_std, -self.v0 * speed * self.tau_std
            jacobian[:, 2:] = self.mixing
            jacobian *= slope[:, None]
            by_person = csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))), (len(moving), len(owner)))
            gradient = by_person @ (jacobian @ errors[..., None])[..., 0] + current
            curvature = by_person @ (jacobian @ jacobian.transpose(0, 2, 1)).reshape(len(owner), identity.size)
            curvature = curvature.reshape(-1, *identity.shape) + (1 + damping[moving, None, None]) * identity
            step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
            # A long step could leap onto the curve's flat end and stay there.
            step /= np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
            better = residuals(current - step)[1] < cost
            effects[moving[better]] -= step[better]
            damping[moving] = np.where(better, damping[moving] / 3, damping[moving] * 4 + 0.1)
            unsettled = np.abs(step).max(axis=1) > _TOLERANCE
            if not unsettled.any():
                return
            kept = unsettled[owner]
            moving, owner = moving[unsettled], (np.cumsum(unsettled) - 1)[owner[kept]]
            ages, values, weight = ages[kept], values[kept], weight[kept]
