"""The search for settings: its suggestions, its failed trials, and resuming it."""

import numpy as np
import pytest
from support import design_of

from cohortcast.models.ad_map import ADMap
from cohortcast.models.boosted import L2CXGBnw
from cohortcast.models.fnn import L2CFNN
from cohortcast.models.training.search import Plan, Search
from cohortcast.models.training.trainer import Trainer


def test_the_search_prunes_as_published():
    search = Search(lambda choose: {"x": choose("x", range(50))}, 16, Plan(), "0-all", "all")
    while trial := search.ask():
        score = abs(trial.params["x"] - 20)
        pruned = any(search.should_prune(trial, score) for _ in range(15))
        search.tell(trial, score, None if pruned else lambda trial=trial: bytes([trial.params["x"]]))
    trials = search.finished
    assert all(trial.state == "complete" for trial in trials[:5])
    assert {len(trial.curve) for trial in trials if trial.state == "pruned"} == {11}
    assert search.best[0] == min((trial.params["x"] for trial in trials), key=lambda x: abs(x - 20))


def test_the_tuned_search_starts_from_its_lead_and_halves_at_equal_work():
    def lead(finished):
        return None if finished else {"x": 23}

    search = Search(lambda choose: {"x": choose("x", range(10, 50))}, 16, Plan("tuned"), "0-all", "all", lead)
    while trial := search.ask():
        score, trial.pace = abs(trial.params["x"] - 20), 1 + trial.number % 2
        pruned = any(search.should_prune(trial, score) for _ in range(30))
        search.tell(trial, score, None if pruned else lambda trial=trial: bytes([trial.params["x"]]))
    first, *others = search.finished
    assert (first.params, first.state) == ({"x": 23}, "complete")
    work = [len(trial.curve) * trial.pace for trial in others if trial.state == "pruned"]
    assert work.count(8) >= 8 and set(work) <= {8, 22}
    assert abs(search.best[0] - 20) == min(trial.score for trial in search.finished)


def test_tuned_ad_map_tries_all_sources_briefly_and_the_best_for_longer():
    search = Search(ADMap.suggest, ADMap.trial_count(Plan("tuned")), Plan("tuned"), "0-all", "all", ADMap.lead)
    while trial := search.ask_new():
        sources, iterations = trial.params.values()
        search.tell(trial, abs(sources - (2.1 if iterations == 500 else 3)), bytes)
    tried = [tuple(trial.params.values()) for trial in search.finished]
    assert tried == [(5, 500), (4, 500), (3, 500), (2, 500), (1, 500), (2, 1500), (3, 1500), (3, 4500)]


def test_every_supported_optuna_suggests_the_same_trials():
    """Recorded with Optuna 4.4.0. Later trials have near ties, which numpy 1 and 2 round differently."""
    search = Search(lambda choose: {k: choose(k, range(6)) for k in "abc"}, 30, Plan(seed=3), "0-all", "all")
    while trial := search.ask():
        search.tell(trial, sum(k * abs(value - 2) for k, value in enumerate(trial.params.values(), 1)), bytes)
    found = " ".join("{a}{b}{c}".format(**trial.params) for trial in search.finished[10:20])
    assert found == "322 322 322 321 302 522 321 323 512 002"


class Tiny(L2CFNN):
    published = {"batch": 512, "epochs": 13}  # noqa: RUF012

    @classmethod
    def suggest(cls, choose):
        # The smaller gamma makes a trial skip epochs.
        params = {"rate": choose("rate", [1e-3, 1e-2, 1e-1]), "gamma": choose("gamma", [0.01, 0.9])}
        return {"widths": [choose("width", range(4, 24))], **params}


@pytest.fixture(scope="module")
def fold(simulated_db):
    return design_of(simulated_db, ["macc"]).cv.fold(0)


@pytest.mark.parametrize(("budget", "in_flight"), [("paper", 1), ("paper", 4), ("tuned", 1)])
def test_a_resumed_search_repeats_the_uninterrupted_one(fold, tmp_path, monkeypatch, budget, in_flight):
    epochs, train_epoch = [], Trainer.train_epoch

    def tune(folder, stop=np.inf):
        def counting(trainer, networks):
            epochs.extend(networks)
            if len(epochs) > stop:
                raise KeyboardInterrupt
            train_epoch(trainer, networks)

        epochs.clear()
        monkeypatch.setattr(Trainer, "train_epoch", counting)
        (tuned,) = Tiny.tune([fold], Plan(budget, trials=18, in_flight=in_flight, checkpoints=folder))
        return tuned

    whole, total = tune(None), len(epochs)
    assert {trial.state for trial in whole.trials} == {"complete", "pruned"}
    for stop in (0.4 * total, 0.3 * total):
        with pytest.raises(KeyboardInterrupt):
            tune(tmp_path, stop)
    resumed = tune(tmp_path)
    assert len(epochs) < 0.7 * total
    assert resumed.trials == whole.trials
    np.testing.assert_equal(*(Tiny.from_archive(tuned.archive).arrays for tuned in (resumed, whole)))


def test_tuned_trees_drop_weak_trials_and_resume_to_the_same_result(simulated_db, tmp_path):
    fold = design_of(simulated_db, targets=["mmse"]).cv.fold(0)
    (whole,) = L2CXGBnw.tune([fold], Plan("tuned", 7))
    assert [trial.state for trial in whole.trials].count("pruned") >= 3
    assert whole.trials[0].params == {"max_depth": 4, "subsample": 0.8, "eta": 0.05}
    L2CXGBnw.tune([fold], Plan("tuned", 3, checkpoints=tmp_path))
    (resumed,) = L2CXGBnw.tune([fold], Plan("tuned", 7, checkpoints=tmp_path))
    assert resumed.trials == whole.trials


def test_a_network_that_cannot_be_built_fails_its_trial_alone(fold):
    class Shaky(Tiny):
        published = {"batch": 512, "epochs": 1}  # noqa: RUF012

        @classmethod
        def suggest(cls, choose):
            return {"widths": [choose("width", [-1, 8])], "slope": choose("slope", [0.1, "steep"])}

    (tuned,) = Shaky.tune([fold], Plan(trials=10))
    sound = {"widths": [8], "slope": 0.1}
    assert len({str(trial.params) for trial in tuned.trials}) >= 3
    assert all((trial.state == "complete") == (trial.params == sound) for trial in tuned.trials)
