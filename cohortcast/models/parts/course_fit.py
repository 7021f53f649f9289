"""Fitting a disease course with leaspy's MCMC-SAEM. This is the only module that imports leaspy."""

import io
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np
import pandas as pd
import torch
from leaspy.exceptions import LeaspyConvergenceError
from leaspy.io.data import Data, Dataset
from leaspy.models import LogisticModel
from leaspy.utils.weighted_tensor import WeightedTensor
from leaspy.variables.specs import LinkedVariable
from torch import Tensor

from cohortcast.models.parts.course import Course
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.search import Plan
from cohortcast.models.training.stack import torch_settings


class SparseLogisticModel(LogisticModel):
    """leaspy's logistic model, with the same likelihood computed on real visits instead of a padded cube.

    The sampler evaluates it some 30 times an iteration, which is nearly all of a fit's time.
    """

    def __init__(self, scaled: pd.DataFrame, sources: int) -> None:
        self._scaled = scaled
        self._owner = torch.from_numpy(pd.factorize(scaled.index.get_level_values("ID"))[0])
        self._ages = torch.tensor(scaled.index.get_level_values("TIME").to_numpy(np.float32))
        # Features run down and visits across, so that every operation has long rows.
        self._values = torch.tensor(scaled.fillna(0).to_numpy(np.float32).T).contiguous()
        self._seen = torch.tensor(scaled.notna().to_numpy(np.float32).T).contiguous()
        self._counts = torch.tensor(scaled.groupby(level="ID", sort=False).count().to_numpy(np.float32))
        self._individual: tuple[Tensor | None, ...] = (None, None, None)
        noise = "gaussian-diagonal" if scaled.shape[1] > 1 else "gaussian-scalar"
        super().__init__("logistic", dimension=scaled.shape[1], source_dimension=sources, obs_models=noise)

    def get_variables_specs(self) -> Any:
        specs = super().get_variables_specs()
        specs.data["nll_attach_ind"] = LinkedVariable(self._shifted if self.source_dimension else self._unshifted)
        return specs

    def _unshifted(self, *, xi: Tensor, tau: Tensor, g: Tensor, v0: Tensor, noise_std: Tensor) -> Any:
        sources, mixing = torch.zeros(len(xi), 0), torch.zeros(0, len(g))
        return self._shifted(xi=xi, tau=tau, sources=sources, mixing_matrix=mixing, g=g, v0=v0, noise_std=noise_std)

    def _shifted(
        self,
        *,
        xi: Tensor,
        tau: Tensor,
        sources: Tensor,
        mixing_matrix: Tensor,
        g: Tensor,
        v0: Tensor,
        noise_std: Tensor,
    ) -> Any:
        """Each person's negative log-likelihood."""
        # Most evaluations change a population parameter only, and leave these the same tensors.
        if not all(new is old for new, old in zip((xi, tau, sources), self._individual, strict=True)):
            own = torch.cat([xi.exp(), tau, sources], 1).float().index_select(0, self._owner).T
            self._individual = xi, tau, sources
            self._design = torch.cat([own[:1] * (self._ages - own[1]), own[2:], torch.ones_like(own[:1])])
        metric = (g + 1) ** 2 / g
        slopes = torch.cat([(metric * v0)[None], mixing_matrix * metric, -g.log()[None]]).float()
        errors = (slopes.T @ self._design).sigmoid_().sub_(self._values).square_().mul_(self._seen)
        noise = noise_std.float().reshape(-1)
        constants = self._counts @ (noise.log() + 0.5 * np.log(2 * np.pi))
        return WeightedTensor(constants.index_add_(0, self._owner, (0.5 / noise**2) @ errors))

    def _compute_initial_values_for_model_parameters(self, dataset: Dataset) -> dict[str, Tensor]:
        """leaspy's own starting point, with the per-person slopes computed in one pass."""
        scaled = self._scaled
        times = scaled.index.get_level_values("TIME")
        ages = pd.DataFrame(dict.fromkeys(scaled.columns, times.to_numpy()), scaled.index).where(scaled.notna())
        ages -= ages.groupby(level="ID").transform("mean")
        slopes = ((ages * scaled).groupby(level="ID").sum() / (ages**2).groupby(level="ID").sum()).mean()
        log_g = np.log(1 / scaled.mean().clip(0.01, 0.99).to_numpy() - 1)
        start = {
            # leaspy's steps are in proportion to the start, so it refuses a mean of exactly one half.
            "log_g_mean": np.where(np.abs(log_g) < 1e-6, 0.05, log_g),
            "log_v0_mean": np.log(slopes.fillna(0).clip(lower=0.01).to_numpy()),
            "tau_mean": [self._ages.mean().item()],
            "tau_std": self.tau_std.tolist(),
            "xi_std": self.xi_std.tolist(),
            "noise_std": [self.noise_std.item()] * self.dimension,
        }
        if self.source_dimension:
            start["betas_mean"] = np.zeros((self.dimension - 1, self.source_dimension))
        return {name: torch.tensor(value, dtype=torch.float32) for name, value in start.items()}


def as_leaspy_data(scaled: pd.DataFrame) -> Data:
    """leaspy needs text ids; padding them keeps the people in order."""
    frame = scaled.reset_index()
    return Data.from_dataframe(frame.assign(ID=frame["ID"].map("{:09d}".format)))


def course_of(model: LogisticModel) -> Course:
    def value(name: str) -> np.ndarray:
        return model.state[name].numpy().astype(float)

    mixing = value("mixing_matrix") if model.source_dimension else np.zeros((0, model.dimension))
    return Course(value("g"), value("v0"), mixing, *map(value, ("noise_std", "tau_mean", "tau_std", "xi_std")))


def fit_model(scaled: pd.DataFrame, sources: int, iterations: int, plan: Plan) -> LogisticModel:
    with _contained(), torch_settings(plan.threads):
        model = SparseLogisticModel(scaled, min(sources, scaled.shape[1] - 1))
        model.fit(as_leaspy_data(scaled), "mcmc_saem", n_iter=iterations, seed=plan.seed, progress_bar=False)
    return model


def fit_course(scaled: pd.DataFrame, sources: int, iterations: int, plan: Plan) -> Course:
    """`scaled` is indexed by ID and TIME, in order, with values in [0, 1]."""
    try:
        return course_of(fit_model(scaled, sources, iterations, plan))
    except LeaspyConvergenceError:
        raise ModelError(
            "leaspy's fit collapsed, as it does with too few people. Use more --folds or people."
        ) from None


@contextmanager
def _contained() -> Iterator[None]:
    """leaspy prints, warns, and reseeds the global generators. None of that may reach the caller."""
    states = random.getstate(), np.random.get_state(), torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_default_dtype(states[2])
