"""What is particular to each model, and the search for settings."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from support import design_of, ingest_simulated

from cohortcast.dataset.features import months_ahead, panel_for
from cohortcast.models import Task, as_forecast, calibration
from cohortcast.models.ad_map import ADMap, stage_probabilities
from cohortcast.models.boosted import PUBLISHED, L2CXGBnw, L2CXGBw
from cohortcast.models.carry_forward import CarryForward
from cohortcast.models.delta import L2CDelta
from cohortcast.models.panel import Panel, coarse
from cohortcast.models.paper import MMSE
from cohortcast.models.parts.course import Course
from cohortcast.models.privacy.leaves import Rows, with_pooled_leaves
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.training.search import Plan

needs_leaspy = pytest.mark.skipif(bool(ADMap.unavailable()), reason="leaspy is not installed")


@pytest.fixture(scope="module")
def fold(simulated_db):
    return design_of(simulated_db, folds=8).cv.fold(0)


def test_carry_forward():
    visits = pd.DataFrame({"dx": [0, 0, 0, 2], "mmse": [20, 28, 28, 30], "ventricles_icv": np.nan}).loc[
        [0, 1, 2, 3] * 10
    ]
    pairs = pd.DataFrame({"mr_dx": [1, np.nan], "mr_mmse": [17, np.nan], "mr_ventricles_icv": [0.03, np.nan]})
    model = CarryForward()
    model.fit(Panel(visits.assign(person=range(40)), pairs), None)
    np.testing.assert_equal(
        model.forecast(Panel(visits, pairs)).to_numpy(), [[0, 1, 0, 17, np.nan], [0.75, 0, 0.25, 28, np.nan]]
    )


def test_xgboost_follows_the_published_settings_and_windows(fold):
    train, held = fold.train, fold.validation
    params = {target: {"max_depth": 2, "subsample": 1.0, "eta": 0.1} for target in ("dx", "mmse", "ventricles_icv")}
    whole, windowed = L2CXGBnw(params, Plan("paper")), L2CXGBw(params, Plan("paper"))
    whole.fit(train, held)
    rounds = {name: booster.num_boosted_rounds() for name, booster in whole.boosters.items()}
    assert rounds == {"dx": 500, "mmse": 750, "mmse-mild": 350, "ventricles_icv": 900}
    windowed.fit(replace(train, task=Task((MMSE,))), held)
    rows = held.pairs["time_since_mr_mmse"].between(15, 27, "right").to_numpy()
    x = coarse(held.pairs.fillna({"time_since_milder": 999}).loc[rows, held.features])
    expected = windowed.boosters["mmse-2"].inplace_predict(x).clip(0, 30)
    assert rows.any()
    np.testing.assert_allclose(windowed.forecast(held)["mmse"][rows], expected, atol=1e-4)


@pytest.mark.parametrize("target", ["dx", "mmse"])
def test_leaves_are_boosted_again_as_xgboost_would_where_every_row_is_a_person(target):
    draws = np.random.default_rng(0)
    x = draws.normal(size=(600, 4)).astype(np.float32)
    y = np.digitize(x[:, 0] + x[:, 1] + draws.normal(size=600), [-0.6, 0.6]).astype(float)
    x[draws.random(x.shape) < 0.2] = np.nan
    y = y if target == "mmse" else y[np.concatenate([np.flatnonzero(y == k)[:150] for k in range(3)])]
    rows = Rows(x[: len(y)], y, np.ones(len(y)), np.arange(len(y)), 10)
    settings = PUBLISHED["ordinal" if target == "dx" else "continuous"] | {
        "eta": 0.3,
        "max_depth": 3,
        "min_child_weight": 12,
        "nthread": 1,
    }
    start = Pooled(y, rows.person).mean() if target == "mmse" else 0.5
    plain = xgb.train(settings | {"base_score": start}, xgb.DMatrix(rows.x, y), 8)
    again = with_pooled_leaves(plain, rows, settings)
    np.testing.assert_allclose(again.inplace_predict(x), plain.inplace_predict(x), atol=1e-5)


def test_the_cdr_rule():
    expected = [[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0], [0, 0.4, 0.6], [0, 0, 1]]
    np.testing.assert_allclose(stage_probabilities(np.array([0, 0.25, 0.5, 0.8, 2])), expected, atol=2e-6)


TRUE = Course(
    *map(np.array, ([2.0, 4, 1], [0.04, 0.03, 0.05], np.zeros((1, 3)), [0.03, 0.05, 0.04], [72.0], [5.0], [0.4]))
)


@pytest.fixture(scope="module")
def drawn():
    """Visits drawn from the model's own formula, and the course that leaspy fits to them."""
    from cohortcast.models.parts.course_fit import fit_model

    draws, people = np.random.default_rng(0), 250
    xi, tau = draws.normal(0, 0.4, (people, 1, 1)), draws.normal(72, 5, (people, 1, 1))
    ages = (draws.normal(68, 5, (people, 1)) + 1.5 * np.arange(7)).round(3)
    g, time = TRUE.g, np.exp(xi) * (ages[..., None] - tau)
    values = 1 / (1 + g * np.exp(-((1 + g) ** 2 / g) * TRUE.v0 * time)) + draws.normal(
        0, TRUE.noise_std, (people, 7, 3)
    )
    values[:, 1:][draws.random((people, 6, 3)) < 0.2] = np.nan
    index = pd.MultiIndex.from_arrays([np.repeat(np.arange(people), 7), ages.ravel()], names=["ID", "TIME"])
    scaled = pd.DataFrame(values.reshape(-1, 3), index, ["a", "b", "c"]).dropna(how="all")
    return scaled, fit_model(scaled, 1, 1200, Plan())


@needs_leaspy
def test_ad_map_recovers_known_parameters(drawn):
    from cohortcast.models.parts.course_fit import course_of

    found, ages = course_of(drawn[1]), np.arange(60.0, 85)
    # g and the mean of tau trade off against each other, so the population curve is what is compared.
    np.testing.assert_allclose(found.curves(np.zeros((25, 3)), ages), TRUE.curves(np.zeros((25, 3)), ages), atol=0.04)
    for name in ("noise_std", "tau_std", "xi_std"):
        np.testing.assert_allclose(getattr(found, name), getattr(TRUE, name), rtol=0.15)


@needs_leaspy
@pytest.mark.filterwarnings("ignore")
def test_the_likelihood_and_batched_personalisation_match_leaspys_own(drawn, tmp_path):
    from leaspy.io.data import Dataset
    from leaspy.models import BaseModel

    from cohortcast.models.parts.course_fit import as_leaspy_data, course_of

    scaled, model = drawn
    model.save(str(tmp_path / "model.json"))
    theirs, likelihoods = BaseModel.load(str(tmp_path / "model.json")), []
    for candidate in (model, theirs):
        state = candidate.state.clone()
        candidate.put_data_variables(state, Dataset(as_leaspy_data(scaled)))
        for name in ("xi", "tau", "sources"):
            state[name] = model.state[name]
        likelihoods.append(state.get_tensor_value("nll_attach_ind").numpy())
    np.testing.assert_allclose(*likelihoods, atol=0.01)
    few, course, ages = scaled.loc[:14].groupby("ID").head(3), course_of(model), [70.0, 80.0]
    individual = theirs.personalize(as_leaspy_data(few), "scipy_minimize", seed=0, progress_bar=False)
    expected = np.concatenate(list(theirs.estimate({f"{n:09d}": ages for n in range(15)}, individual).values()))
    effects = course.personalise(*(few.index.get_level_values(k).to_numpy() for k in (0, 1)), few.to_numpy(), 15)
    np.testing.assert_allclose(course.curves(effects.repeat(2, 0), np.tile(ages, 15)), expected, atol=0.01)


@needs_leaspy
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("features", "sources"), [("abc", 2), ("ab", 0), ("a", 0)])
def test_the_chain_is_leaspys_own_draw_for_draw(drawn, features, sources, monkeypatch):
    """This also fails if leaspy renames one of the private methods that our subclasses override or call."""
    from leaspy.io.data import Dataset
    from leaspy.models import LogisticModel
    from leaspy.samplers import PopulationGibbsSampler

    from cohortcast.models.parts.course_fit import as_leaspy_data, course_of, fit_model

    scaled = drawn[0].loc[:19, list(features)].dropna(how="all")
    noise = "gaussian-diagonal" if len(features) > 1 else "gaussian-scalar"
    theirs = LogisticModel("logistic", dimension=len(features), source_dimension=sources, obs_models=noise)
    dataset = Dataset(as_leaspy_data(scaled))
    theirs.initialize(dataset)
    start = course_of(theirs)
    # The samplers adapt their steps after 25 iterations.
    theirs.fit(dataset, "mcmc_saem", n_iter=30, seed=0, progress_bar=False)
    monkeypatch.delattr(PopulationGibbsSampler.__base__, "sample")
    monkeypatch.delattr(LogisticModel.__bases__[0], "_compute_initial_values_for_model_parameters")
    ours = course_of(fit_model(scaled, sources, 30, Plan()))
    assert not np.allclose(ours.v0, start.v0, rtol=0.01)
    for name, values in vars(course_of(theirs)).items():
        np.testing.assert_allclose(getattr(ours, name), values, rtol=1e-3, atol=1e-5)


@needs_leaspy
def test_ad_map_gives_the_population_curve_to_a_person_with_no_value_and_counts_them(fold):
    model, state = ADMap({"iterations": 30}), random.getstate()
    model.fit(fold.train, fold.validation)
    assert random.getstate() == state
    visits = fold.validation.visits.head(1).assign(age=70.0, month=0.0)
    visits[visits.columns.difference(["person", "month", "age", "dx"])] = np.nan
    panel = panel_for(visits, months_ahead(visits, np.array([24.0])))
    assert model.forecast(panel)["mmse"][0] == pytest.approx(
        30 * (1 - model.course.curves(np.zeros((1, 7)), np.array([72.0]))[0, 0])
    )
    assert model.remarks(panel)["have no usable value and get the population curve"] == 1


def test_deltas_intervals_cover_and_widen_with_the_horizon_and_with_thin_histories(space):
    ingest_simulated(space, "adni", 0.5, seed=7)
    cv = design_of(space.db, folds=4).cv
    model, test = L2CDelta(), cv.halves.of(cv.tested_by(0))
    model.fit(cv.fold(0).train, cv.fold(0).validation)
    forecast = model.forecast(test)
    for name in ("mmse", "ventricles_icv"):
        truth = test.pairs[f"target_{name}"].dropna()
        assert (
            0.84
            < truth.between(*(forecast.loc[truth.index, f"{name}_{side}"] for side in ("lower", "upper"))).mean()
            < 0.96
        )
    long = (
        test.visits.groupby("person")
        .filter(lambda own: own["ventricles_icv"].count() > 3)
        .dropna(subset="ventricles_icv")
    )

    # With nothing but a diagnosis and an MMSE, dementia still starts out unlikely, and only grows likelier.
    bare = test.visits.groupby("person").filter(lambda own: own["dx"].max() == 1)
    bare[bare.columns.difference(["person", "month", "age", "dx", "mmse"])] = np.nan
    risks = model.forecast(panel_for(bare, months_ahead(bare, np.array([1.0, 12, 36, 90]))))["p_dem"].to_numpy()
    assert risks[::4].mean() < 0.05 and (np.diff(risks.reshape(-1, 4)) > 0).all()

    def widths(visits):
        found = model.forecast(panel_for(visits, months_ahead(visits, np.array([6.0, 24, 60]))))
        return [
            (found[f"{n}_upper"] - found[f"{n}_lower"]).to_numpy().reshape(-1, 3).mean(0)
            for n in ("mmse", "ventricles_icv")
        ]

    for rich, thin in zip(widths(long), widths(long.groupby("person").tail(1)), strict=True):
        assert (np.diff(rich) > 0).all() and thin.sum() > rich.sum()


def test_calibration_undoes_a_known_shift_and_overconfidence():
    draws, count = np.random.default_rng(0), 4000
    years, shares = draws.uniform(0, 5, count), draws.dirichlet([2, 2, 2], count)
    classes = (draws.random((count, 1)) > shares.cumsum(1)).sum(1)
    truth = {
        "target_dx": classes,
        "target_mmse": 18 - 0.5 * years + draws.normal(0, 2, count),
        "target_ventricles_icv": np.nan,
    }
    pairs = pd.DataFrame({"person": range(count), "history_month": 0, "target_month": 12 * years, **truth})
    centre = np.full(count, 20.0)
    forecast = as_forecast(shares**2, centre, mmse_lower=centre - 1, mmse_upper=centre + 1)
    fitted = calibration.calibrate(forecast, pairs, shift=True)
    assert fitted["mmse"] == pytest.approx([-2, -0.5], abs=0.15)
    assert fitted["mmse_width"][0] == pytest.approx(1.645 * 2, rel=0.06)
    np.testing.assert_allclose(calibration.apply(fitted, forecast, pairs).iloc[:, :3], shares, atol=0.05)


def test_each_cohort_weighs_the_same():
    visits = pd.DataFrame({"person": [0, 1, 2, 3], "cohort_number": [0, 0, 0, 1]})
    weights = Panel(visits, visits).balanced(pd.Series([0, 0, 1, 2, 3]))
    assert weights.tolist() == pytest.approx([0.625] * 4 + [2.5])
