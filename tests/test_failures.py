"""One model's failure does not lose a run."""

import errno
import json
import os
import sys

import numpy as np
import pytest

import cohortcast
from cohortcast import UserError
from cohortcast.models import Forecaster, as_forecast
from cohortcast.models.ad_map import ADMap

SECRET = "P017 scored 11"


class Steady(Forecaster):
    def fit(self, train, validation):
        pass

    def forecast(self, panel):
        return as_forecast(mmse=np.full(len(panel.pairs), self.params.get("value", 25)))


class InOneFold(Steady):
    def fit(self, train, validation):
        if validation.visits["person"].min() == 0:
            raise ValueError(SECRET)


class Unloadable(Steady):
    def load(self, folder):
        raise FileNotFoundError(SECRET)


class Quitting(Steady):
    def forecast(self, panel):
        sys.exit(SECRET)


class Crashing(Steady):
    def fit(self, train, validation):
        os._exit(1)


class Picky(Steady):
    space = {"value": [20, 25, 28]}  # noqa: RUF012

    def fit(self, train, validation):
        if self.params["value"] == 25:
            raise ValueError(SECRET)


def test_failed_models_are_named_and_the_rest_is_stored_and_usable(simulated):
    models = ["carry-forward", InOneFold, Unloadable, Quitting, Picky]
    result = cohortcast.benchmark("macc", models=models, run="r", folds=3, trials=6, workers=1, db=simulated.db)
    assert set(result.leaderboard["model"]) == {"carry-forward", "Picky"}
    assert result.notes[:3] == [
        "InOneFold failed in 1 of 3 folds, and is left out. It raised ValueError while training.",
        "Unloadable failed in 3 of 3 folds, and is left out. It raised FileNotFoundError while loading.",
        "Quitting failed in 3 of 3 folds, and is left out. It raised SystemExit while training.",
    ]
    assert str(result).count(SECRET) == 3 and str(result).count("InOneFold") == 1
    unscored = simulated.rows("SELECT parameters FROM trials WHERE score IS NULL")
    assert set(unscored) == {('{"value": 25}',)} and f"Picky: {len(unscored)} of 18 trials failed" in str(result)
    assert json.loads(simulated.one("SELECT settings FROM runs"))["models"] == ["carry-forward", "Picky"]
    page = cohortcast.report(simulated.folder / "report.html", db=simulated.db).read_text()
    card = cohortcast.export("r", "carry-forward", simulated.folder / "model.zip", db=simulated.db)
    assert "InOneFold failed" in page and SECRET not in page + str(card) + str(simulated.rows("FROM runs"))
    with pytest.raises(UserError, match="InOneFold failed in the run 'r'"):
        cohortcast.forecast("macc", "r", InOneFold, db=simulated.db)


def test_a_model_that_kills_its_worker_is_found_among_the_others(simulated):
    result = cohortcast.benchmark("macc", models=[Crashing, Unloadable, Steady], folds=3, workers=2, db=simulated.db)
    assert result.leaderboard["model"].tolist() == ["Steady"]
    assert "worker process died" in result.failures["Crashing"] and SECRET in result.failures["Unloadable"]


def test_a_run_with_no_model_left_is_refused(simulated):
    class Hopeless(Picky):
        space = {"value": [25]}  # noqa: RUF012

    before = simulated.db.read_bytes()
    with pytest.raises(UserError, match=f"(?s)No model could be trained.*Hopeless.*{SECRET}.*Quitting"):
        cohortcast.benchmark("macc", models=[Hopeless, Quitting], trials=2, workers=1, db=simulated.db)
    assert simulated.db.read_bytes() == before


def test_a_full_disk_stops_the_run_and_blames_no_model(simulated):
    class Unlucky(Steady):
        def save(self, folder):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match="run it again to resume"):
        cohortcast.benchmark("macc", models=[Steady, Unlucky], workers=1, db=simulated.db)


def test_a_series_with_a_failed_model_resumes(simulated):
    arguments = {"models": [Steady, Unloadable], "folds": 3, "leave_one_out": True, "workers": 1, "db": simulated.db}
    first = cohortcast.benchmark("adni,macc", **arguments)
    cohortcast.runs(delete="benchmark-without-macc", db=simulated.db)
    assert cohortcast.benchmark("adni,macc", **arguments).leaderboard.equals(first.leaderboard)


@pytest.mark.skipif(bool(ADMap.unavailable()), reason="leaspy is not installed")
def test_leaspys_collapse_is_explained(simulated, monkeypatch):
    from leaspy.exceptions import LeaspyConvergenceError

    def collapse(*_):
        raise LeaspyConvergenceError(SECRET)

    monkeypatch.setattr("cohortcast.models.parts.course_fit.fit_model", collapse)
    result = cohortcast.benchmark("macc", models="carry-forward,ad-map", folds=3, workers=1, db=simulated.db)
    assert "fit collapsed" in result.notes[0] and result.leaderboard["model"].tolist() == ["carry-forward"]
