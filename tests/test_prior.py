"""The prior agrees with the epidemiology that it cites, and its training rows hold no hindsight."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cohortcast.models.paper import MMSE
from cohortcast.models.parts.change import Change
from cohortcast.simulate.prior import simulate_prior
from cohortcast.simulate.prior_histories import prior_histories
from cohortcast.simulate.prior_settings import draw_settings


@pytest.fixture(scope="module")
def prior():
    return simulate_prior(800, seed=1)


def test_a_seed_repeats_and_another_differs():
    first, again, other = (simulate_prior(5, seed)[0] for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_incidence_doubles_with_age_and_rises_with_apoe(prior):
    first = prior[1].drop_duplicates("person").query("dx < 2 and onset_month > 0")
    years = (first[["onset_month", "death_month"]].min(axis=1) / 12).clip(upper=5)
    began = first["onset_month"] / 12 <= years

    def incidence(people):
        return began[people].sum() / years[people].sum()

    assert 0.07 < incidence(first["age"].between(88, 92)) < 0.18
    # A clinic's patients come at any age, and studies of volunteers turn the impaired away.
    settings = draw_settings(800, np.random.default_rng(1))
    unselected, well = first["cohort_number"].map(~settings["clinic"] & ~settings["volunteers"]), first["dx"] == 0
    at_70, at_90 = (incidence(unselected & first["age"].between(age - 4, age)) for age in (72, 92))
    assert 4.5 < 20 / np.log2(at_90 / at_70) < 9
    assert 1.4 < incidence(well & (first["apoe4"] == 1)) / incidence(well & (first["apoe4"] == 0)) < 3.2


def test_yearly_changes_are_near_the_published_ones(prior):
    visits = prior[1]
    later = visits.groupby("person").shift(-1)
    yearly = (later["month"] - visits["month"]).between(9, 15)
    now, then = visits[yearly], later[yearly]
    assert 0.05 < (then["dx"][now["dx"] == 1] == 2).mean() < 0.15
    assert (then["dx"][now["dx"] == 2] < 2).mean() < 0.02
    assert -3.5 < (then["mmse"] - now["mmse"])[now["dx"] == 2].mean() < -1.5
    shrinking = -np.log(then["hippocampus_icv"] / now["hippocampus_icv"]).groupby(now["dx"]).mean()
    assert 0.005 < shrinking[0] < 0.023 and 0.025 < shrinking[2] < 0.055
    first = visits.drop_duplicates("person").query("dx < 2")
    medians = first.groupby(pd.cut(first["education_years"], [-1, 4, 8, 30]), observed=True)["mmse"].median()
    assert np.abs(medians - [22, 26, 29]).max() <= 2


def test_cohorts_differ_in_what_they_record_and_nobody_comes_after_death(prior):
    recorded, complete = prior
    cohorts = recorded.groupby("cohort_number")
    for name in ("dx", "mmse", "cdr_global", "hippocampus_icv", "marker_cdr_sb", "apoe4", "age"):
        assert 0.02 < (cohorts[name].count() == 0).mean() < 0.9, name
    assert cohorts["age"].min().min() < 25 and (complete["month"] <= complete["death_month"]).all()


def test_those_who_never_came_back_have_a_history_too():
    histories, _ = prior_histories(60, seed=3)
    gone = ~histories.state.index.isin(histories.later["history"])
    deaths = (histories.fates["target_event"] == 2) & histories.fates["target_years"].between(0.01, 1)
    assert deaths[gone].mean() > 3 * deaths[~gone].mean() and (histories.later["years"] > 0).all()


def test_the_rounded_quantiles_of_a_spread_score_are_the_scores_own():
    scores, change, random = stats.binom(30, 0.96), Change(MMSE, 28, 0.7, 1, 0.5), np.random.default_rng(0)
    last, levels = np.full(50_000, 27.0), [0.05, 0.25, 0.5, 0.75, 0.95]
    moves = change.between(last, scores.rvs(len(last), random_state=0), random)
    assert change.moved(last[:5], np.quantile(moves, levels)).round().tolist() == scores.ppf(levels).tolist()
    assert change.moved(last[:2], np.array([-99, 99])) == pytest.approx([-0.5, 30.5])
