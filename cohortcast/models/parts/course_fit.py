"""Fitting a disease course with leaspy's MCMC-SAEM. This is the only module that imports leaspy.

The subclasses only save time. They use private methods of leaspy's, so a test holds their chain to leaspy's own.
"""

import io
import math
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np
import pandas as pd
import torch
from leaspy.algo import AlgorithmSettings
from leaspy.algo.fit import TensorMcmcSaemAlgorithm
from leaspy.exceptions import LeaspyConvergenceError
from leaspy.io.data import Data, Dataset
from leaspy.models import LogisticModel
from leaspy.samplers import PopulationGibbsSampler
from leaspy.utils.weighted_tensor import WeightedTensor
from leaspy.variables.specs import Hyperparameter, LinkedVariable
from leaspy.variables.state import State
from torch import Tensor

from cohortcast.models.parts.course import Course
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.hardware import torch_settings
from cohortcast.models.training.search import Plan


def slopes(log_g: np.ndarray, log_v0: np.ndarray, betas: np.ndarray) -> Tensor:
    """Each feature's logit per year, per unit of each source, and at time 0."""
    g = np.exp(log_g)
    metric = (g + 1) ** 2 / g
    found = np.zeros((len(g), betas.shape[1] + 2))
    found[:, 0], found[1:, 1:-1], found[:, -1] = metric * np.exp(log_v0), betas, -log_g
    # Sources move a person across the direction of time. As in leaspy, a Householder reflection takes them there.
    normal, shifts = metric * found[:, 0], found[:, 1:-1]
    normal[0] += math.sqrt(normal @ normal)
    shifts -= normal[:, None] * (normal @ shifts * (2 / (normal @ normal)))
    shifts *= metric[:, None]
    return torch.from_numpy(found.astype(np.float32))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy().astype(float)


class SparseLogisticModel(LogisticModel):
    """leaspy's logistic model, with the same likelihood computed on real visits instead of a padded cube.

    The curves' logits are `slopes @ design`: the population gives the slopes, and each visit a column of the design.
    """

    def __init__(self, scaled: pd.DataFrame, sources: int) -> None:
        self._scaled = scaled
        self._owner = torch.from_numpy(pd.factorize(scaled.index.get_level_values("ID"))[0])
        self._ages = torch.tensor(scaled.index.get_level_values("TIME").to_numpy(np.float32))
        # Features run down and visits across, so that every operation has long rows.
        self.values = torch.tensor(scaled.fillna(0).to_numpy(np.float32).T).contiguous()
        self.seen = torch.tensor(scaled.notna().to_numpy(np.float32).T).contiguous()
        self._counts = torch.tensor(scaled.groupby(level="ID", sort=False).count().to_numpy(np.float32))
        self._individual: tuple[Tensor | None, ...] = (None, None, None)
        noise = "gaussian-diagonal" if scaled.shape[1] > 1 else "gaussian-scalar"
        super().__init__("logistic", dimension=scaled.shape[1], source_dimension=sources, obs_models=noise)

    def design(self, xi: Tensor, tau: Tensor, sources: Tensor) -> Tensor:
        """For each visit: the time on its person's own clock, their sources, and 1."""
        # While only the population changes, these stay the same tensors.
        if not all(new is old for new, old in zip((xi, tau, sources), self._individual, strict=True)):
            own = torch.cat([xi.exp(), tau, sources], 1).float().index_select(0, self._owner).T
            self._individual = xi, tau, sources
            self._design = torch.cat([own[:1] * (self._ages - own[1]), own[2:], torch.ones_like(own[:1])])
        return self._design

    def get_variables_specs(self) -> Any:
        specs = super().get_variables_specs()
        if not self.source_dimension:
            specs["sources"] = Hyperparameter(torch.zeros(len(self._counts), 0))
            specs["betas"] = Hyperparameter(torch.zeros(self.dimension - 1, 0))
        specs["slopes"] = LinkedVariable(lambda *, log_g, log_v0, betas: slopes(*map(_array, (log_g, log_v0, betas))))
        specs["fitted"] = LinkedVariable(self._fitted)
        # These take the place of leaspy's own. The noise is estimated from the products' sums for each feature.
        specs.data["nll_attach_ind"] = LinkedVariable(self._misfit_by_person)
        specs.data["y_x_model"] = LinkedVariable(lambda *, fitted: (fitted * self.values).sum(1)[None, None])
        specs.data["model_x_model"] = LinkedVariable(lambda *, fitted: fitted.square().sum(1)[None, None])
        return specs

    def _fitted(self, *, slopes: Tensor, xi: Tensor, tau: Tensor, sources: Tensor) -> Tensor:
        """The curves' values, and 0 where nothing was measured."""
        return (slopes @ self.design(xi, tau, sources)).sigmoid_().mul_(self.seen)

    def _misfit_by_person(self, *, slopes: Tensor, xi: Tensor, tau: Tensor, sources: Tensor, noise_std: Tensor) -> Any:
        """Each person's negative log-likelihood."""
        errors = self._fitted(slopes=slopes, xi=xi, tau=tau, sources=sources).sub_(self.values).square_()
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


class _PopulationSampler(PopulationGibbsSampler):
    """leaspy's sweep over a population variable's numbers, with the same draws and decisions.

    An iteration makes some 40 such proposals, and leaspy's graph of variables takes far longer over each than the
    likelihood does. So this leaves the state alone until the sweep is over.
    """

    model: SparseLogisticModel

    def sample(self, state: State, *, temperature_inv: float) -> None:
        population = {name: _array(state[name]) for name in ("log_g", "log_v0", "betas")}
        own, steps = population[self.name], _array(self.std)
        prior_mean, prior_std = _array(state[f"{self.name}_mean"]), state[f"{self.name}_std"].item()
        design = self.model.design(state["xi"], state["tau"], state["sources"])
        weights = self.model.seen / state["noise_std"].float().reshape(-1, 1)
        minus_truth, errors = -self.model.values * weights, torch.empty_like(weights)
        all_errors = errors.view(-1)

        def misfit() -> float:
            torch.mm(slopes(**population), design, out=errors).sigmoid_()
            torch.addcmul(minus_truth, errors, weights, out=errors)
            return torch.dot(all_errors, all_errors).item() / 2

        current, accepted, places = misfit(), np.zeros(own.shape, np.float32), list(np.ndindex(own.shape))
        random.shuffle(places)
        for place in places:
            old = own[place]
            new = own[place] = old + steps[place] * torch.randn(()).item()
            proposed = misfit()
            prior_change = ((new - prior_mean[place]) ** 2 - (old - prior_mean[place]) ** 2) / (2 * prior_std**2)
            if torch.rand(()).item() < np.exp(current - proposed - temperature_inv * prior_change):
                current, accepted[place] = proposed, 1
            else:
                own[place] = old
        state[self.name] = torch.from_numpy(own).float()
        self._update_acceptation_rate(torch.from_numpy(accepted))
        self._update_std()


class _McmcSaem(TensorMcmcSaemAlgorithm):
    """leaspy's algorithm, with those samplers."""

    def _initialize_algo(self, model: SparseLogisticModel, dataset: Dataset) -> State:
        state, settings = super()._initialize_algo(model, dataset), self.algo_parameters["sampler_pop_params"]
        for name, theirs in self.samplers.items():
            if isinstance(theirs, PopulationGibbsSampler):
                self.samplers[name] = _PopulationSampler(name, theirs.shape, scale=theirs.scale, **settings)
                self.samplers[name].model = model
        return state


def as_leaspy_data(scaled: pd.DataFrame) -> Data:
    """leaspy needs text ids; padding them keeps the people in order."""
    frame = scaled.reset_index()
    return Data.from_dataframe(frame.assign(ID=frame["ID"].map("{:09d}".format)))


def course_of(model: LogisticModel) -> Course:
    def value(name: str) -> np.ndarray:
        return _array(model.state[name])

    mixing = value("mixing_matrix") if model.source_dimension else np.zeros((0, model.dimension))
    return Course(value("g"), value("v0"), mixing, *map(value, ("noise_std", "tau_mean", "tau_std", "xi_std")))


def fit_model(scaled: pd.DataFrame, sources: int, iterations: int, plan: Plan) -> LogisticModel:
    with _contained(), torch_settings(plan.threads):
        model = SparseLogisticModel(scaled, min(sources, scaled.shape[1] - 1))
        dataset = Dataset(as_leaspy_data(scaled))
        model.initialize(dataset)
        settings = AlgorithmSettings("mcmc_saem", n_iter=iterations, seed=plan.seed, progress_bar=False)
        _McmcSaem(settings).run(model, dataset)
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
