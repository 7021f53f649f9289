"""An exported model holds nothing about one person. The checks are by nearness, since values can be rounded."""

import io
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsRegressor
from support import Workspace, design_of

import cohortcast
from cohortcast import UserError
from cohortcast.evaluation.run_record import folder_of
from cohortcast.models.registry import BUILT_IN, get_model
from cohortcast.models.training.search import Tuned
from cohortcast.simulate import simulate_cohort

BRIEF = {"epochs": 2, "iterations": 10, "members": 1}
# One person, with far more visits than anyone else.
EXTREME = {"age": 107.3, "icv": 2_870_000, "ventricles": 344_400, "hippocampus": 18_900, "education_years": 37}
# The three people who have a fusiform volume.
RARE = 52_000


def brief(name):
    kind = get_model(name)[1]
    defaults = kind.defaults | {key: value for key, value in BRIEF.items() if key in kind.defaults}
    return type(f"brief-{name}", (kind,), {"defaults": defaults})


MODELS = {name: brief(name) for name in BUILT_IN if name != "cox" and not get_model(name)[1].unavailable()}


def contents(path):
    """An export's card, its statistics by name, and its boosters by fold and name."""
    outer, arrays, boosters = zipfile.ZipFile(path), [], {}
    card = json.loads(outer.read("model-card.json"))
    for fold in range(len(card["folds"])):
        inner = zipfile.ZipFile(io.BytesIO(outer.read(f"fold-{fold}.zip")))
        with np.load(io.BytesIO(inner.read("arrays.npz"))) as saved:
            arrays += [(key, saved[key]) for key in saved if saved[key].dtype.kind == "f" and "weight." not in key]
        for name in (name for name in inner.namelist() if name.endswith(".ubj")):
            boosters[fold, name.removesuffix(".ubj")] = xgb.Booster(model_file=bytearray(inner.read(name)))
    return card, arrays, boosters


def splits_of(booster):
    nodes = booster.trees_to_dataframe().dropna(subset="Split")
    return nodes["Feature"].str.removeprefix("f").astype(int).to_numpy(), nodes["Split"].to_numpy(float)


def numbers_in(path):
    card, arrays, boosters = contents(path)
    ranges = np.ravel(list(card["training_data"]["ranges"].values()))
    cuts = [splits_of(booster)[1] for booster in boosters.values()]
    return np.concatenate([ranges, *(values.ravel() for _, values in arrays), *cuts])


def share_found(values, numbers, within):
    return np.mean([(np.abs(numbers - value) <= within * abs(value)).any() for value in values])


@pytest.fixture(scope="module")
def planted(tmp_path_factory, empty_db):
    space, truth = Workspace(tmp_path_factory.mktemp("planted")), simulate_cohort("adni", scale=0.035, seed=2)
    shutil.copy(empty_db, space.db)
    three = truth.dropna(subset="icv")["participant_id"].unique()[:3]
    truth["fusiform"] = (RARE + truth.index).where(truth["participant_id"].isin(three) & truth["icv"].notna())
    dates = pd.date_range("2005-01-01", periods=16, freq="MS")
    extreme = pd.DataFrame({"participant_id": "SECRET", "visit_date": dates, "mmse": 1, "diagnosis": "DEM"} | EXTREME)
    space.table(pd.concat([truth, extreme]).to_csv(index=False))
    space.table("participant_id,month,mmse\nalone,0,29\nalone,12,13\n", "one.csv", cohort="one")
    cohortcast.benchmark("c", "one", "carry-forward", run="tested", folds=3, db=space.db)
    cohortcast.export("tested", None, space.folder / "tested.zip", db=space.db)
    cohortcast.benchmark("c", models=list(MODELS.values()), run="r", folds=4, workers=1, db=space.db)
    for name, kind in MODELS.items():
        cohortcast.export("r", kind.__name__, space.folder / f"{name}.zip", db=space.db)
    space.cv = design_of(space.db, ["c"]).cv
    space.volumes = space.frame("SELECT DISTINCT icv FROM timepoints WHERE icv IS NOT NULL")["icv"]
    return space


@pytest.mark.parametrize("name", MODELS)
def test_no_number_is_near_an_extreme_person_or_a_measure_that_three_people_have(planted, name):
    file = planted.folder / f"{name}.zip"
    (card, arrays, _), numbers, icv = contents(file), numbers_in(file), EXTREME["icv"]
    # Months and ages share a range, so ages are looked for by name.
    ages = [values for key, values in arrays if "age" in key]
    assert np.max([*map(np.max, ages), *card["training_data"]["ranges"]["age"]]) < 104
    assert not share_found([icv, EXTREME["ventricles"], RARE], numbers, 0.05)
    for key, values in arrays:
        assert "fusiform" not in key
        assert key != "ends" or np.isnan(values[3]).all()
        # A mixed model's coefficients are standardised, so one may equal that ratio by chance.
        if "ventricles_icv" in key and not any(word in key for word in ("time", ".fixed", ".factor")):
            assert not share_found([EXTREME["ventricles"] / icv], values, 0.05), key
        if key == "centre":
            assert not share_found([np.log(RARE / 1.5e6)], values[np.abs(values + 3.4) < 0.2], 0.05)
    assert share_found(planted.volumes, numbers, 2e-4) < 0.1


@pytest.mark.parametrize("name", ["l2c-xgbnw", "l2c-xgbw"])
def test_every_leaf_has_ten_people_and_no_split_is_on_a_rare_measure(planted, name):
    trains, model = [planted.cv.fold(fold).train for fold in range(4)], MODELS[name]()
    boosters, leaves = contents(planted.folder / f"{name}.zip")[2], 0
    for (fold, key), booster in boosters.items():
        train = trains[fold]
        (target,) = (target for target in train.task.targets if target.column == key.partition("-")[0])
        window = model._windows(target, train.pairs)[key.removesuffix("-mild")]
        rows = window & train.pairs[target.answer].notna().to_numpy()
        reached = booster.predict(xgb.DMatrix(model._matrix(train)[rows]), pred_leaf=True).reshape(rows.sum(), -1)
        cells = pd.DataFrame(reached).assign(person=train.pairs["person"][rows].to_numpy()).melt("person")
        people = cells.groupby(["variable", "value"])["person"].nunique()
        assert people.min() >= 10 and len(people) == "".join(booster.get_dump()).count("leaf=")
        assert not any("fusiform" in train.features[feature] for feature in splits_of(booster)[0])
        leaves += len(people) - reached.shape[1]
    assert leaves > 100


def test_the_card_has_no_score_of_a_few_people(planted):
    card = contents(planted.folder / "tested.zip")[0]
    assert [row["cohort"] for row in card["accuracy"]] == ["c"] and card["accuracy"][0]["mmse_mae"] > 0
    assert "SECRET" not in json.dumps(card)


def test_a_measure_of_three_people_is_not_forecast_scored_or_recalibrated_in_the_file(space, planted):
    truth = simulate_cohort("adni", scale=0.03, seed=3)
    three = truth.groupby("participant_id")["ventricles"].count().nlargest(3).index
    truth.loc[~truth["participant_id"].isin(three), "ventricles"] = np.nan
    space.table(truth.to_csv(index=False))
    file = space.folder / "model.zip"
    cohortcast.benchmark("c", models="carry-forward", run="r", folds=3, db=space.db)
    card = cohortcast.export("r", None, file, db=space.db)
    assert card["accuracy"][0]["ventricles_mae"] is None and "ventricles_icv" not in card["training_data"]["ranges"]
    assert np.isnan([values for key, values in contents(file)[1] if key == "ventricles_icv"]).all()
    shutil.copy(planted.folder / "tested.zip", file)
    cohortcast.recalibrate("c", file, file, db=space.db)
    adapted = json.dumps(contents(file)[0]["settings"]["recalibration"])
    assert "mmse_mae" in adapted and "ventricles" not in adapted


def test_a_model_of_under_ten_people_forecasts_but_is_not_exported(space):
    rows = [f"{n},{70 + n + 2 * k},{30 - k * (n % 4)}" for n in range(28) for k in range(3)]
    space.table("\n".join(["participant_id,age,mmse", *rows, ""]))
    cohortcast.benchmark("c", models="carry-forward", run="r", folds=3, db=space.db)
    assert cohortcast.forecast("c", "r", months=1, db=space.db).people == 28
    with pytest.raises(UserError, match="fewer than 10 people"):
        cohortcast.export("r", None, space.folder / "model.zip", db=space.db)
    assert not (space.folder / "model.zip").exists()


def test_nearest_neighbours_are_not_exported_and_go_when_a_training_person_withdraws(space):
    rows = [f"{n},{70 + n / 7 + 2 * k},{30 - k * (n % 4)}" for n in range(36) for k in range(3)]
    space.table("\n".join(["participant_id,age,mmse", *rows, "seen-once,70,29", ""]))
    nearest = KNeighborsRegressor()
    cohortcast.benchmark("c", models=["carry-forward", nearest], run="r", folds=3, workers=1, db=space.db)
    with space.refusing("cannot be shared"):
        cohortcast.export("r", nearest, space.folder / "model.zip", db=space.db)

    def archives():
        return [archive for (archive,) in space.rows("SELECT archive FROM fitted_models ORDER BY model, fold")]

    before, scores = archives(), space.rows("FROM scores ORDER BY ALL")
    cohortcast.withdraw("c", "seen-once", db=space.db)
    assert archives() == before and before[0][:1000] in space.db.read_bytes()
    interrupted = folder_of(space.db, "interrupted") / "0"
    interrupted.mkdir(parents=True)
    for name, archive in [("0.done", before[0]), ("1.done", before[3])]:
        Tuned(archive, []).write(interrupted / name)
    cohortcast.withdraw("c", "7", db=space.db)
    assert not any(archive[:1000] in space.db.read_bytes() for archive in before[:3])
    assert archives()[3:] == before[3:] and space.rows("FROM scores ORDER BY ALL") == scores
    assert [path.name for path in interrupted.iterdir()] == ["1.done"]
    with space.refusing("deleted when one of its training people withdrew"):
        cohortcast.forecast("c", "r", nearest, db=space.db)


@given(st.integers(0, 10_000), st.integers(10, 80))
def test_moving_one_person_far_moves_no_statistic_with_them(seed, people):
    from cohortcast.models.privacy.pooling import Pooled

    draws = np.random.default_rng(seed)
    visits = draws.geometric(0.2, people)
    person = np.repeat(np.arange(people), visits)
    pooled = Pooled(draws.normal(size=len(person)) + 1000 * (person == visits.argmax()), person)
    numbers = [pooled.mean(), pooled.median(), pooled.spread(), *pooled.curve()[1], *pooled.cuts()]
    # A tenth of the distance, and its rounding.
    assert np.abs(numbers).max() < 150


def forecasts(space, **source):
    run = cohortcast.forecast("clinic", months=24, db=space.db, **source).run
    query = (
        f"FROM forecasts WHERE run = '{run}' AND model = '{source['model']}' ORDER BY participant_id, horizon_months"
    )
    return space.frame(query)[["mmse", "p_dem"]]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, released_folder):
    """The released project, which the first test that writes to it upgrades for the others."""
    return Workspace(shutil.copytree(released_folder, tmp_path_factory.mktemp("upgraded") / "study"))


@pytest.mark.parametrize("name", ["carry-forward", "minimal-rnn", "l2c-delta"])
def test_a_released_model_is_exported_without_its_training_values_and_forecasts_much_the_same(upgraded, name):
    old, new, adapted = (upgraded.folder / file for file in (f"models/{name}.zip", "new.zip", "adapted.zip"))
    cohortcast.export("base", name, new, db=upgraded.db)
    cohortcast.recalibrate("clinic", old, adapted, db=upgraded.db)
    measurements = [
        v for key, values in contents(old)[1] if key in ("ventricles_icv", "mean", "centre") for v in values.flat
    ]
    measurements = [value for value in measurements if value % 0.5]
    for file in (new, adapted):
        assert share_found(measurements, numbers_in(file), 2e-4) < 0.1
        assert contents(file)[0]["training_data"].get("follow_up_months") != 172
    change = (forecasts(upgraded, from_=new, model=name) - forecasts(upgraded, run="base", model=name)).abs().mean()
    assert change["mmse"] < 0.5 and change["p_dem"] < 0.03


def test_a_released_model_that_pooling_would_change_is_refused_with_the_remedy(upgraded):
    file = upgraded.folder / "refused.zip"
    for name in ("l2c-fnn", "l2c-xgbnw"):
        with pytest.raises(UserError, match=r"change its forecasts too much.*benchmark' again"):
            cohortcast.export("base", name, file, db=upgraded.db)
    with pytest.raises(UserError, match=r"how many people are in each leaf.*Ask its authors"):
        cohortcast.recalibrate("clinic", upgraded.folder / "models/l2c-xgbw.zip", file, db=upgraded.db)
    assert not file.exists()


def test_a_released_networks_tables_are_pooled_with_or_without_its_people(released, monkeypatch):
    # This one had 28 people a fold, too few for its forecasts to stay close.
    monkeypatch.setattr("cohortcast.forecasting.repooling.MOST_CHANGE", {"diagnosis": 1, "mmse": 30, "ventricles": 1})
    old, new, adapted = (released.folder / file for file in ("models/l2c-fnn.zip", "new.zip", "adapted.zip"))
    volumes = released.frame("SELECT DISTINCT icv FROM timepoints WHERE cohort = 'adni' AND icv IS NOT NULL")["icv"]
    cohortcast.withdraw(
        "adni", released.one("SELECT min(participant_id) FROM splits WHERE run = 'base'"), db=released.db
    )
    cohortcast.export("base", "l2c-fnn", new, db=released.db)
    cohortcast.recalibrate("clinic", old, adapted, db=released.db)
    found = [share_found(volumes, numbers_in(file), 2e-4) for file in (old, new, adapted)]
    assert found[0] > 0.8 and max(found[1:]) < 0.05
