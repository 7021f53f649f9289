"""Forecasts, exported models, recalibration and TADPOLE submissions."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from filelock import FileLock
from support import ingest_simulated

import cohortcast
from cohortcast import UserError
from cohortcast.dataset.features import months_ahead, read_visits
from cohortcast.flows import forecast as flow
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models import Forecaster, as_forecast
from cohortcast.schema import store

CLINIC = """
    participant_id,visit_date,age,diagnosis,mmse
    once,2020-01-01,70,MCI,26
    twice,2020-01-01,75,CN,29
    twice,2021-01-01,76,MCI,25
    nothing,2020-01-01,80,,
    """
VALUES = "SELECT participant_id, horizon_months, p_dem, mmse, mmse_lower, ventricles_icv FROM forecasts ORDER BY ALL"


def forecast_during(space, monkeypatch, *events):
    """Each event happens at the end of one computation, when the write lock must be free."""
    compute, waiting = flow.compute, list(events)

    def interrupted(*arguments):
        yield from compute(*arguments)
        if waiting:
            with FileLock(store.beside(space.db, "lock"), timeout=0):
                event = waiting.pop(0)
            event()

    monkeypatch.setattr(flow, "compute", interrupted)
    cohortcast.forecast("c", "base", "carry-forward", months=1, db=space.db)
    assert not waiting


def test_a_forecast_lets_others_write_and_stores_nothing_that_they_outdate(benchmarked, monkeypatch):
    benchmarked.table(CLINIC)
    forecast_during(
        benchmarked,
        monkeypatch,
        lambda: cohortcast.withdraw("c", "once", db=benchmarked.db),
        lambda: benchmarked.table("participant_id,visit_date,mmse\ntwice,2021-01-01,20\n", "correction.csv"),
    )
    assert benchmarked.rows("SELECT participant_id, mmse FROM forecasts") == [("twice", 20)]
    assert benchmarked.rows("SELECT participant_id FROM risk_forecasts UNION SELECT run FROM stale_forecasts") == [
        ("twice",)
    ]
    with pytest.raises(UserError, match="just been deleted"):
        forecast_during(benchmarked, monkeypatch, lambda: cohortcast.runs(delete="base", db=benchmarked.db))


def test_forecasts_are_monthly_from_the_last_visit_and_average_the_folds(benchmarked):
    benchmarked.table(CLINIC)
    result = cohortcast.forecast("c", "base", db=benchmarked.db)
    best = benchmarked.one("SELECT arg_max(model, mauc) FROM leaderboard WHERE cohort = 'adni'")
    assert (result.model, result.people, result.unmeasured) == (best, 2, 1)
    assert "SIMULATED" in str(result)
    spans = (
        "SELECT participant_id, origin_date::VARCHAR, min(horizon_months), max(horizon_months), count(*) "
        "FROM forecasts GROUP BY ALL ORDER BY 1"
    )
    assert benchmarked.rows(spans) == [("once", "2020-01-01", 1, 120, 120), ("twice", "2021-01-01", 1, 120, 120)]
    with store.read(benchmarked.db) as con:
        model, visits = StoredModel.read(con, "base", None), read_visits(con, ["c"])
    folds = [
        member.forecast(model.panel(visits, months_ahead(visits, np.array([24.0]))))["mmse"] for member in model.members
    ]
    stored = benchmarked.frame("FROM forecasts WHERE horizon_months = 24 ORDER BY participant_id")["mmse"]
    assert len(folds) == 3 and stored.tolist() == pytest.approx(np.mean(folds, axis=0), abs=1e-4)
    risks = benchmarked.one("SELECT risk_1y, risk_3y, risk_5y FROM dementia_risk WHERE participant_id = 'once'")
    assert 0 < risks[0] <= risks[1] <= risks[2] < 1


def test_a_cohort_far_outside_the_training_data_is_called_out(benchmarked):
    benchmarked.table("participant_id,age,mmse\na,25,30\nb,30,29\n")
    assert any(
        "far outside" in note and "age" in note for note in cohortcast.forecast("c", "base", db=benchmarked.db).notes
    )
    assert not any(
        "far outside" in note for note in cohortcast.forecast("adni", "base", months=1, db=benchmarked.db).notes
    )


def test_an_exported_model_gives_the_same_forecasts_without_the_training_data(benchmarked, space):
    for own in (benchmarked, space):
        own.table(CLINIC)
    cohortcast.forecast("c", "base", "l2c-delta", db=benchmarked.db)
    file = space.folder / "model.cohortcast"
    assert benchmarked.run("export", "--run", "base", "--model", "l2c-delta", file).returncode == 0
    assert "for 2 people" in space.run("forecast", "--cohort", "c", "--from", file).stdout
    assert space.rows(VALUES) == benchmarked.rows(VALUES)
    card = json.loads(zipfile.ZipFile(file).read("model-card.json"))
    assert (card["format_version"], card["training_cohorts"], card["training_data"]["people"]) == (2, ["adni"], 169)
    assert card["simulated"] and {row["cohort"] for row in card["accuracy"]} == {"adni", "macc"}


@pytest.mark.parametrize(
    ("damage", "message"), [("cut", "is damaged"), ("flipped", "is damaged"), ("newer", "was exported by a newer")]
)
def test_a_damaged_or_newer_file_is_refused_by_name(benchmarked, damage, message):
    file = benchmarked.folder / "theirs.zip"
    card = cohortcast.export("base", "l2c-xgbnw", file, db=benchmarked.db)
    data = file.read_bytes()
    if damage == "newer":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("model-card.json", json.dumps(card | {"format_version": 3}))
    else:
        file.write_bytes(data[:9000] if damage == "cut" else data[:9000] + bytes([data[9000] ^ 1]) + data[9001:])
    with pytest.raises(UserError, match=rf"theirs\.zip {message}"):
        cohortcast.forecast("macc", from_=file, db=benchmarked.db)


def test_a_model_that_pickles_cannot_be_exported(simulated):
    class Pickling(Forecaster):
        def fit(self, train, validation):
            pass

        def forecast(self, panel):
            return as_forecast(mmse=np.full(len(panel.pairs), 25))

        def save(self, folder):
            super().save(folder)
            (folder / "model.pkl").write_bytes(pickle.dumps(1))

    cohortcast.benchmark("adni", models=[Pickling], run="own", workers=1, db=simulated.db)
    assert cohortcast.forecast("macc", "own", Pickling, months=1, db=simulated.db).people == 57
    with pytest.raises(UserError, match=r"model\.pkl"):
        cohortcast.export("own", "Pickling", simulated.folder / "model.zip", db=simulated.db)


def test_recalibration_is_scored_on_other_people_and_travels_with_the_file(benchmarked):
    truth = ingest_simulated(benchmarked, "oasis", 0.15)
    # A cohort that declines a point a year faster than any that the model saw.
    years = (truth["visit_date"] - truth.groupby("participant_id")["visit_date"].transform("min")).dt.days / 365
    benchmarked.table(truth.assign(mmse=(truth["mmse"] - years).clip(0)).to_csv(index=False))
    first, second = benchmarked.folder / "first.zip", benchmarked.folder / "second.zip"
    cohortcast.export("base", "l2c-delta", first, db=benchmarked.db)
    result = cohortcast.recalibrate("c", first, second, db=benchmarked.db)
    scores = result.scores.set_index("metric")
    assert result.used + result.scored == 189
    assert scores["after"]["mmse_mae"] < 0.8 * scores["before"]["mmse_mae"]
    runs = [cohortcast.forecast("c", from_=file, months=36, db=benchmarked.db).run for file in (first, second)]
    means = dict(benchmarked.rows("SELECT run, avg(mmse) FROM forecasts GROUP BY 1"))
    assert means[runs[1]] < means[runs[0]] - 0.5
