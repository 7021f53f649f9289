"""`forecast --harmonise` and `benchmark --harmonise`."""

import numpy as np
import pandas as pd
import pytest
from support import Workspace

import cohortcast
from cohortcast.models.training_scale import describe_scale, find_rescaling
from cohortcast.simulate import simulate_cohort

SCANNER = {"ventricles": 1.25, "hippocampus": 0.9, "icv": 1.05}
GROWTH = 1.25 / 1.05
CLINIC = simulate_cohort("adni", scale=0.018, seed=7)


def first_visits(people, age, shares, seed, factor=1.0):
    """The hippocampus loses 1% a year, and a tenth with each stage."""
    random = np.random.default_rng(seed)
    age, dx = random.normal(age, 6, people), random.choice(3, people, p=shares)
    volume = 0.005 * factor * np.exp(-0.01 * (age - 70) - 0.1 * dx + random.normal(0, 0.05, people))
    visits = pd.DataFrame({"person": range(people), "age": age, "dx": dx, "hippocampus_icv": volume})
    return visits.assign(cohort="c", icv=random.normal(1.5e6, 1e5, people))


PROFILE = {"scale": describe_scale(first_visits(2000, 70, [0.5, 0.3, 0.2], 0)), "ranges": {"age": [56, 84]}}


def factor_of(visits, profile=PROFILE):
    return find_rescaling(profile, visits).factors["c"]["hippocampus_icv"]


@pytest.mark.parametrize("factor", [1, 0.9])
def test_a_scanner_is_undone_and_an_older_sicker_cohort_is_not(factor):
    visits = first_visits(500, 78, [0, 0.2, 0.8], 1, factor)
    assert factor_of(visits) == pytest.approx(1 / factor, rel=0.01)
    later = visits.assign(age=visits["age"] + 1, dx=0, hippocampus_icv=0.001)
    assert factor_of(pd.concat([visits, later]).sort_values(["person", "age"], ignore_index=True)) == factor_of(visits)


def test_people_unlike_the_training_data_do_not_count():
    healthy = PROFILE | {"scale": describe_scale(first_visits(1000, 70, [0.995, 0, 0.005], 0))}
    assert healthy["scale"]["diagnoses"] == ["CN"] and "DEM" not in healthy["scale"]["columns"]
    visits = first_visits(500, 70, [0.3, 0, 0.7], 1)
    assert factor_of(visits, healthy) == pytest.approx(1, rel=0.01)
    for unknown in (visits[visits["dx"] == 2], visits.assign(dx=np.nan), visits.assign(age=95), visits[:15]):
        with pytest.raises(cohortcast.UserError, match="first scans of 20 people of 'c'"):
            factor_of(unknown, healthy)
    assert describe_scale(visits[:19]) is None
    with pytest.raises(cohortcast.UserError, match="an earlier release trained it"):
        factor_of(visits, {"ranges": {}})


def rescanned(visits):
    return visits.assign(**{name: visits[name] * factor for name, factor in SCANNER.items()})


@pytest.fixture(scope="module")
def clinics(tmp_path_factory, benchmarked_db):
    """The same people as `plain`, and as `shifted` by another scanner."""
    space = Workspace(tmp_path_factory.mktemp("clinics"))
    space.db.write_bytes(benchmarked_db.read_bytes())
    for name, visits in {"plain": CLINIC, "shifted": rescanned(CLINIC)}.items():
        space.table(visits.to_csv(index=False), f"{name}.csv", cohort=name, simulated=True)
    return space


def require_same_but_for_units(space, table, where):
    columns = "p_dem, mmse, ventricles_icv, ventricles_icv_lower, ventricles_icv_upper_50"
    plain, shifted = (
        space.frame(
            f"SELECT {columns} FROM {table} WHERE cohort = '{name}' AND {where} ORDER BY participant_id, horizon_months"
        )
        for name in ("plain", "shifted")
    )
    assert len(plain) and shifted.to_numpy() == pytest.approx(plain.to_numpy() * [1, 1, *[GROWTH] * 3], rel=2e-3)


def test_a_benchmark_scores_in_each_cohorts_own_units(clinics):
    cohortcast.benchmark("macc", "plain,shifted", "mixed", run="h", folds=3, harmonise=True, workers=1, db=clinics.db)
    require_same_but_for_units(clinics, "predictions", "run = 'h' AND fold = 0")
    errors = dict(clinics.rows("SELECT cohort, ventricles_mae FROM leaderboard WHERE run = 'h'"))
    assert errors["shifted"] == pytest.approx(errors["plain"] * GROWTH, rel=5e-3)


def test_an_exported_model_forecasts_alike_on_any_scanner_and_after_a_refresh(clinics):
    file, options = clinics.folder / "model.zip", {"months": 1, "harmonise": True, "db": clinics.db}
    cohortcast.export("base", "l2c-delta", file, db=clinics.db)
    results = [cohortcast.forecast(name, from_=file, **options) for name in ("plain", "shifted")]
    assert "allowing for diagnosis, age, sex, mmse, cdr_global: hippocampus_icv x 1.1" in str(results[1])
    require_same_but_for_units(clinics, "forecasts", "true")

    newcomer = CLINIC[CLINIC["participant_id"] == "1"].assign(participant_id="new")
    both = rescanned(pd.concat([CLINIC, newcomer.assign(ventricles=newcomer["ventricles"] * 2)]))
    clinics.write("shifted.csv", both.to_csv(index=False))
    assert "put on the training scale" in str(clinics.refresh())
    query = "FROM forecasts WHERE cohort = 'shifted' ORDER BY participant_id"
    refreshed = clinics.rows(query)
    cohortcast.forecast("shifted", from_=file, **options)
    assert clinics.rows(query) == refreshed


def test_as_of_uses_only_the_scans_made_by_then(clinics):
    day = CLINIC.groupby("participant_id")["visit_date"].min().sort_values().iloc[29]
    result = cohortcast.forecast("plain", "base", "carry-forward", months=1, as_of=day, harmonise=True, db=clinics.db)
    # Three of the thirty had died by then.
    assert result.people == 27 and any(f"first scans of {n} people" in str(result) for n in range(26, 31))
