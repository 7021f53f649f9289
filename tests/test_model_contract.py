"""The contract that every built-in model joins by being registered."""

import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from support import Workspace, design_of

import cohortcast
from cohortcast.dataset.cuts import visits_by_date
from cohortcast.dataset.features import months_ahead, panel_for, read_visits
from cohortcast.models.panel import Panel
from cohortcast.models.paper import PAPER
from cohortcast.models.registry import BUILT_IN, get_model
from cohortcast.models.task import PROBABILITIES, Target, Task
from cohortcast.models.training.search import Plan
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, COVARIATES, L2C_REGIONS, VISIT_FIELDS
from cohortcast.simulate import simulate_cohort

# Short training, where a model has such a setting.
BRIEF = {"epochs": 3, "iterations": 10, "members": 2}


@pytest.fixture(scope="module")
def fold(simulated_db):
    return design_of(simulated_db).cv.fold(0)


@pytest.fixture(scope="module", params=[name for name in BUILT_IN if name not in ("cox", "starter")])
def kind(request):
    model = get_model(request.param)[1]
    if reason := model.unavailable():
        pytest.skip(reason)
    return model


def brief(kind):
    return {key: value for key, value in BRIEF.items() if key in kind.defaults}


def fitted(kind, train, validation):
    model = kind(brief(kind))
    model.fit(train, validation)
    return model


@pytest.fixture(scope="module")
def model(kind, fold):
    return fitted(kind, fold.train, fold.validation)


@pytest.fixture(scope="module")
def visits(simulated_db):
    """Another cohort, in which some people lack an age, a scan, or all but a diagnosis."""
    with store.read(simulated_db) as con:
        visits = read_visits(con, ["macc"])
    scans = [*L2C_REGIONS, "icv", *(f"{region}_icv" for region in L2C_REGIONS)]
    for person, columns in enumerate([["age"], scans, [*scans, "mmse", "cdr_global"], ["dx", "apoe4", "male"]]):
        visits.loc[visits["person"] == person, columns] = np.nan
    return visits


@pytest.fixture(scope="module")
def panel(visits):
    return panel_for(visits, months_ahead(visits, np.array([0.2, 12, 60, 360])))


def test_forecasts_are_complete_and_in_range(model, visits, panel):
    forecast = model.forecast(panel)
    assert len(forecast) == 4 * visits["person"].nunique()
    assert forecast.notna().all().all()
    np.testing.assert_allclose(forecast[PROBABILITIES].sum(axis=1), 1)
    assert forecast["mmse"].between(0, 30).all()
    assert forecast[[*PROBABILITIES, "ventricles_icv"]].stack().between(0, 1).all()
    for name in ("mmse", "ventricles_icv") if "mmse_lower" in forecast else ():
        ends = forecast[[f"{name}_lower", f"{name}_lower_50", name, f"{name}_upper_50", f"{name}_upper"]]
        assert (np.diff(ends, axis=1) >= 0).all()


def test_saving_and_loading_changes_nothing(kind, model, panel):
    pd.testing.assert_frame_equal(
        kind.from_archive(model.to_archive()).forecast(panel), model.forecast(panel), check_exact=True
    )


def test_a_seed_repeats(kind, model, fold):
    again = fitted(kind, fold.train, fold.validation)
    pd.testing.assert_frame_equal(again.forecast(fold.validation), model.forecast(fold.validation), check_exact=True)


def test_a_forecast_does_not_depend_on_who_else_is_in_the_batch(model, panel):
    together = model.forecast(panel)
    for person in (2, 7):
        alone = model.forecast(panel.of(np.array([person])))
        np.testing.assert_allclose(alone, together[panel.pairs["person"] == person], rtol=2e-3, atol=1e-5)


@pytest.fixture(scope="module")
def rewritten_last_visits(tmp_path_factory, simulated_db):
    """A cohort's first halves, before and after everyone's last visit is changed."""
    space = Workspace(tmp_path_factory.mktemp("later"))
    shutil.copy(simulated_db, space.db)
    last_visits = """SELECT participant_id, max(visit_date) AS visit_date
            , 3 AS mmse, 'DEM' AS diagnosis, 3 AS cdr_global
        FROM timepoints WHERE cohort = 'macc' GROUP BY ALL"""
    space.table(space.frame(last_visits).to_csv(index=False), cohort="macc")
    return [design_of(db, ["macc"]).cv.halves for db in (simulated_db, space.db)]


def test_a_forecast_does_not_depend_on_later_visits(model, rewritten_last_visits):
    first, second = rewritten_last_visits
    assert not first.pairs["target_mmse"].equals(second.pairs["target_mmse"])
    pd.testing.assert_frame_equal(model.forecast(first), model.forecast(second), check_exact=True)


@pytest.fixture(scope="module")
def rewritten_future(tmp_path_factory, empty_db):
    """What each kind of cut shows of two cohorts that are the same up to it, and differ in every input after it."""
    space, rows = Workspace(tmp_path_factory.mktemp("future")), simulate_cohort("adni", scale=0.03)
    shutil.copy(empty_db, space.db)
    day = pd.to_datetime(rows["visit_date"])
    rows["visit_date"] = pd.Timestamp("2010-01-01") + (day - day.groupby(rows["participant_id"]).transform("min"))
    measures = [name for name in rows if name in VISIT_FIELDS and CATALOGUE[name].kind == "number"]
    # The cut comes 30 days after a visit, and a scan and a sample of 31 days later join that visit.
    first = rows.drop_duplicates("participant_id")[["participant_id", "visit_date"]]
    visit = first.assign(visit_date=pd.Timestamp("2010-12-02"), mmse=25, gait=1)
    before = pd.concat([rows[rows["visit_date"] < "2010-06-01"], visit]).drop(
        columns=["married", "age", "apoe4"], errors="ignore"
    )
    columns = "".join(
        f'{name} = "{name}"\n' for name in ["participant_id", "visit_date", "diagnosis", "age", *COVARIATES, *measures]
    )
    mapping = space.write(
        "m.toml",
        f'[tables.visits]\nfiles = "*.csv"\n[tables.visits.columns]\n{columns}[tables.visits.markers]\ngait = "gait"\n',
    )
    markers, seen = ["gait", "mixed", "adas13", "fdg", "plasma_ptau217"], []
    task = replace(PAPER, markers=tuple(markers))
    for n, name in enumerate("ab"):
        scans = first.assign(
            visit_date=pd.Timestamp("2011-01-02"),
            ventricles=3e4 + 9e3 * n,
            icv=14e5 + 1e5 * n,
            fdg=1 + n,
            plasma_ptau217=2 + n,
        )
        values = {
            key: (CATALOGUE[key].limits or CATALOGUE[key].levels)[0] + 1 + n
            for key in measures
            if CATALOGUE[key].part == "clinical"
        }
        values |= {
            "diagnosis": ["CN", "DEM"][n],
            "age": 70 + 9 * n,
            "married": n,
            "apoe4": n,
            "education_years": 9 + n,
            "gait": 2 + n,
        }
        after = first.assign(visit_date=pd.Timestamp("2012-06-01"), **values)
        space.ingest(mapping, space.write(f"{name}.csv", pd.concat([before, scans, after]).to_csv(index=False)), name)
        cohortcast.define("mixed", "gait + coalesce(fdg, 0) + coalesce(age, 0)", db=space.db)
        with store.read(space.db) as con:
            dated = visits_by_date(con, name, date(2011, 1, 1), task)
        cv = design_of(space.db, [name], landmark=12, markers=markers).cv
        seen.append([cv.halves.blind(), panel_for(dated, months_ahead(dated, np.array([6.0])), task)])
    return cv.fold(0), seen


def test_a_forecast_depends_on_no_input_from_after_the_cut(kind, rewritten_future):
    fold, seen = rewritten_future
    model = fitted(kind, fold.train, fold.validation)
    for first, second in zip(*seen, strict=True):
        assert first.pairs[["mr_marker_gait", "mr_marker_mixed"]].eq(1).all(axis=None)
        pd.testing.assert_frame_equal(first.visits, second.visits, check_exact=True)
        pd.testing.assert_frame_equal(model.forecast(first), model.forecast(second), check_exact=True)


def test_a_cohort_with_no_scans_and_two_classes_trains_on_what_it_has(kind, fold, panel):
    def plain(whole):
        frames = [frame.copy() for frame in (whole.visits, whole.pairs)]
        for frame in frames:
            frame[[name for name in frame if "icv" in name or name in L2C_REGIONS]] = np.nan
            stages = [name for name in frame if name.endswith("dx") and "since" not in name]
            frame[stages] = frame[stages].replace(1, 0)
        return Panel(*frames)

    forecast = fitted(kind, plain(fold.train), plain(fold.validation)).forecast(plain(panel))
    assert forecast["ventricles_icv"].isna().all()
    assert forecast[["mmse", *PROBABILITIES]].notna().all().all()
    # AD-Map's probabilities come from the CDR, and l2c-delta's from its prior, not from the classes seen.
    assert kind.name in ("ad-map", "l2c-delta") or (forecast["p_mci"] == 0).all()


def test_it_tunes_over_its_published_space(kind, fold):
    quickest = {"iterations": [BRIEF["iterations"]], "eta": [0.1, 0.2]}

    class Brief(kind):
        published = {"batch": 512, "epochs": 2}  # noqa: RUF012
        defaults = kind.defaults | brief(kind)
        space = {key: quickest.get(key, list(values)[:2]) for key, values in kind.space.items()}  # noqa: RUF012

    (tuned,) = Brief.tune([fold], Plan(trials=2))
    assert len(tuned.trials) == (2 * kind.searches if kind.space else 1)
    assert all(trial.params[key] in values for trial in tuned.trials for key, values in Brief.space.items())
    assert Brief.from_archive(tuned.archive).forecast(fold.validation).notna().all().all()


@pytest.fixture(scope="module")
def mmse_only(tmp_path_factory, empty_db):
    space = Workspace(tmp_path_factory.mktemp("mmse"))
    shutil.copy(empty_db, space.db)
    rows = [f"{n},{70 + n + 2 * k},{30 - k * (n % 4)}" for n in range(16) for k in range(4)]
    space.table("\n".join(["participant_id,age,mmse", *rows, ""]))
    return design_of(space.db, ["c"]).cv.fold(0)


def test_a_cohort_with_only_the_mmse_trains(kind, mmse_only):
    model = fitted(kind, mmse_only.train, mmse_only.validation)
    forecast = model.forecast(mmse_only.validation)
    assert forecast["mmse"].notna().all() and forecast["ventricles_icv"].isna().all()
    assert (forecast[PROBABILITIES].notna() == model.infers).all(axis=None)
    assert model.infers == ("from simulations only" in str(model.remarks(mmse_only.validation)))


# One falls from below zero, in large units, and one rises to a ceiling. The pace of both shows in a marker.
OWN = Task((Target("drive"), Target("burden", minimum=0, maximum=40)), ("pace",))


@pytest.fixture(scope="module")
def own_fold(fold):
    """A cohort of another disease, which has none of the paper's measures."""
    draws, people = np.random.default_rng(0), 160
    person, years = np.repeat(np.arange(people), 5), np.tile(np.arange(5.0), people)
    pace, start = draws.uniform(0.5, 1.5, people)[person], draws.normal(size=people)[person]
    own = {
        "person": person,
        "month": 12 * years,
        "age": 60 + 2 * start + years,
        "cohort_number": 0,
        "marker_pace": pace + 0.05 * years + draws.normal(0, 0.05, len(person)),
        "marker_drive": -1000 * (start + 2 * pace * years + draws.normal(0, 0.3, len(person))),
        "marker_burden": (8 + 2 * start + 5 * pace * years).round().clip(0, 40),
    }
    visits = pd.DataFrame(own).reindex(columns=[*fold.histories.visits, *list(own)[4:]])

    def panel(rows, histories):
        parts = []
        for month in histories:
            past, later = rows[rows["month"] <= month], rows[rows["month"] > month]
            answers = {target.answer: later[target.column].to_numpy() for target in OWN.targets}
            parts.append(panel_for(past, later, OWN).pairs.assign(target_dx=np.nan, **answers))
        pairs = pd.concat(parts).sort_values(["person", "history_month"], kind="stable", ignore_index=True)
        return Panel((rows if len(histories) > 1 else past).reset_index(drop=True), pairs, task=OWN)

    return panel(visits[person < 130], [0, 12, 24, 36]), panel(visits[person >= 130], [12])


def test_it_follows_any_targets_and_reads_the_markers(kind, own_fold):
    train, held = own_fold
    model = kind({key: value for key, value in {"iterations": 150, "members": 2}.items() if key in kind.defaults})
    model.fit(train, held)
    model = kind.from_archive(model.to_archive())
    forecast = model.forecast(held.blind())
    assert model.task == OWN and list(forecast)[:5] == [*PROBABILITIES, "drive", "burden"]
    assert forecast[PROBABILITIES].isna().all().all() and forecast["burden"].between(0, 40).all()
    if kind.name == "carry-forward":
        np.testing.assert_equal(forecast["drive"].to_numpy(), held.pairs["mr_marker_drive"].to_numpy())
        assert "without pace" in str(model.remarks(held))
        return
    for target in OWN.targets:
        truth = held.pairs[target.answer]
        unchanged = (truth - held.pairs[f"mr_{target.column}"]).abs().mean()
        assert (truth - forecast[target.name]).abs().mean() < 0.5 * unchanged
    slower = held.visits.assign(marker_pace=0.5)
    later = held.pairs[["person", "target_month", "target_age"]].set_axis(["person", "month", "age"], axis=1)
    changed = model.forecast(panel_for(slower, later, OWN))
    assert (changed["burden"] - forecast["burden"]).abs().mean() > 0.02


def test_the_diagnosis_can_be_the_only_target(kind, fold):
    train, held = (replace(part, task=Task(part.task.targets[:1])) for part in (fold.train, fold.validation))
    forecast = fitted(kind, train, held).forecast(held.blind())
    assert list(forecast) == PROBABILITIES and forecast.notna().all().all()
