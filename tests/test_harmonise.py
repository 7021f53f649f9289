"""ComBat's numerics, and the command on top of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from sites import adjusted, as_scans, explained_by_site, ingest_sites, rates, simulate_sites
from support import Workspace

import cohortcast
from cohortcast.cli import cli
from cohortcast.dataset.combat import fit_combat

WIDE = "PIVOT (FROM harmonised WHERE name = '{}') ON measure USING first(value) ORDER BY participant_id, month"


def values_of(frame):
    return frame.filter(like="thickness").to_numpy().T.copy()


def harmonised(frame, reference=None):
    values, scans = values_of(frame), as_scans(frame)
    found = adjusted(values, scans, fit_combat(values, scans, reference))
    return frame.assign(**dict(zip(frame.filter(like="thickness"), found, strict=True)))


@pytest.mark.parametrize(
    ("reference", "expected"), [(None, [3.224463, 2.998368, 3.026518]), ("s1", [3.215184, 3.017074, 3.018332])]
)
def test_one_scan_each_gives_neurocombats_values(reference, expected):
    """The first three scans' values of one measure, from neuroCombat 0.2.12."""
    found = harmonised(simulate_sites(30), reference)
    assert list(found["r2_thickness"][:3]) == pytest.approx(expected, abs=2e-6)


def test_real_sites_explain_next_to_nothing_afterwards(shared):
    raw = pd.read_csv(shared / "multisite/multisite.csv").sort_values(["sub_id", "age"], ignore_index=True)
    frame = raw.filter(regex="Hippocampus|Thalamus|Putamen").add_suffix("_thickness").join(raw[["site", "age"]])
    frame = frame.assign(participant_id=raw["sub_id"], month=12 * raw["age"], sex=raw["sex"].map({1: "M", 0: "F"}))
    before, after = (explained_by_site(each, "Left-Thalamus_thickness") for each in (frame, harmonised(frame)))
    assert before > 0.2 and after < 0.003


def test_each_persons_rate_survives_a_change_of_scanner():
    frame = simulate_sites(300, visits=4, upgraded=0.5)
    truth = frame.groupby("participant_id")["rate"].first()
    before, after = (rates(each, "r0_thickness") for each in (frame, harmonised(frame)))
    assert before.corr(truth) < 0.6 and after.corr(truth) > 0.9
    assert after.mean() == pytest.approx(truth.mean(), rel=0.1)


def test_a_single_measure_gets_the_mixed_models_shifts():
    frame = simulate_sites(90, visits=3, measures=1, upgraded=0.5).sample(frac=0.8, random_state=0).sort_index()
    first = frame.groupby("participant_id")[["age", "month"]].transform("first")
    frame = frame.assign(entry=first["age"], since=frame["month"] - first["month"])
    mixed = smf.mixedlm("r0_thickness ~ site + (entry + sex) * since", frame, groups=frame["participant_id"]).fit()
    fit = fit_combat(values_of(frame), as_scans(frame), "s0")
    assert list(fit.shift[0, 1:]) == pytest.approx(list(mixed.params.filter(like="site")), abs=1e-3)
    assert fit.coefficients[0, 0] == pytest.approx(mixed.params["entry"], abs=1e-4)


def test_a_missing_value_is_as_if_the_scan_were_not_there():
    frame = simulate_sites(60, visits=2, measures=1)
    values, kept = values_of(frame), np.arange(len(frame)) % 7 > 0
    with_gaps, without = fit_combat(np.where(kept, values, np.nan), as_scans(frame)), frame[kept]
    assert with_gaps.shift == pytest.approx(fit_combat(values_of(without), as_scans(without)).shift)


def test_what_cannot_be_fitted_is_named():
    frame = simulate_sites(60, visits=2)
    values, scans = values_of(frame), as_scans(frame)
    values[0], values[1, frame["site"] != "s0"] = 7.1, np.nan
    fit = fit_combat(values, scans)
    assert "does not vary" in fit.failures[0] and "fewer than two sites" in fit.failures[1]
    assert np.isfinite(fit.shift).all(axis=1).tolist() == [False, False, True, True]
    confounded = replace(scans, covariates=scans.covariates.assign(sex=frame["site"] == "s2"))
    assert fit_combat(values, confounded).failures[2].startswith("s2 is wholly confounded with sex,")
    in_step = frame.assign(month=np.arange(len(frame)) % 2 * 12.0, site=["old", "new"] * 60)
    assert "from that of time" in fit_combat(values, as_scans(in_step)).failures[2]
    # A covariate that is the same for everyone is no obstacle.
    assert 2 not in fit_combat(values, replace(scans, covariates=scans.covariates.assign(sex=1.0))).failures


FRAME = simulate_sites(60, visits=3, upgraded=0.5).drop(columns="rate").round(6)
MEASURES = list(FRAME.filter(like="thickness"))


@pytest.fixture(scope="module")
def sites_db(tmp_path_factory, empty_db):
    space = Workspace(tmp_path_factory.mktemp("sites"))
    space.db.write_bytes(empty_db.read_bytes())
    ingest_sites(space.db, FRAME.assign(flat=1, diagnosis=np.where(FRAME["site"].isin(["s2", "s5"]), "DEM", "CN")))
    result = cohortcast.harmonise("h", "c", "*_thickness,fla?", db=space.db)
    assert result.measures == MEASURES and "Left out flat: it does not vary" in str(result)
    assert "--keep age,sex,diagnosis" in str(result)
    return space.db


@pytest.fixture
def sites(new_space, sites_db):
    return new_space(sites_db)


def test_the_view_applies_the_estimates_and_the_raw_values_stay(sites):
    assert values_of(sites.frame(WIDE.format("h"))) == pytest.approx(values_of(harmonised(FRAME)), abs=1e-6)
    assert sites.one("SELECT sum(value) FROM markers WHERE marker = 'r0_thickness'") == pytest.approx(
        FRAME["r0_thickness"].sum()
    )
    result = CliRunner().invoke(
        cli, f"harmonise r --cohorts c --measures r0_thickness --reference s4 --keep= --db {sites.db}"
    )
    assert "keeps that of no covariate" in result.stdout
    unchanged = np.isclose(sites.frame(WIDE.format("r"))["r0_thickness"], FRAME["r0_thickness"], atol=1e-12, rtol=0)
    assert list(unchanged) == list(FRAME["site"] == "s4")
    assert list(cohortcast.harmonisations(delete="r", db=sites.db)["name"]) == ["h"]
    assert sites.rows("SELECT DISTINCT name FROM site_effects") == [("h",)]


def test_later_arrivals_are_adjusted_or_named_and_change_nothing_earlier(sites):
    before, first = sites.frame(WIDE.format("h")), FRAME.iloc[[0]]
    later = pd.concat(
        [
            first.assign(month=60, age=first["age"] + 5, r0_thickness=first["r0_thickness"] - 0.25),
            first.assign(participant_id="q-twin"),
            first.assign(participant_id="q-unsexed", sex=None),
            first.assign(participant_id="q-elsewhere", site="new"),
            first.assign(participant_id="q-nowhere", site=None),
        ]
    )
    assert "2 scan(s), whose site it has no estimate for: new, none given" in str(
        ingest_sites(sites.db, later, "b.csv")
    )
    after = sites.frame(WIDE.format("h"))
    is_new = (after["month"] == 60) | after["participant_id"].str.startswith("q")
    assert values_of(after[~is_new]) == pytest.approx(values_of(before), abs=1e-12)
    shift = sites.one(f"SELECT shift FROM site_effects WHERE measure = 'r0_thickness' AND site = '{first['site'][0]}'")
    own = before["r0_thickness"][0]
    assert list(after["r0_thickness"][is_new]) == pytest.approx([own - 0.25, own, first["r0_thickness"][0] - shift])
    again = str(cohortcast.harmonise("h", "c", MEASURES, db=sites.db))
    assert all(note in again for note in ("Left out new, where fewer", "1 scan(s) have no site", "1 people lack sex"))


@pytest.mark.parametrize("measures", ["r0_thickness", "r0_thickness,hippo*"])
def test_people_outside_a_selection_do_not_shape_its_estimates(sites, measures):
    cohortcast.select("men", "c", "sex = 'M'", db=sites.db)
    ingest_sites(sites.db, FRAME[FRAME["sex"] == "M"], "men.csv", "alone")
    for name in ("men", "alone"):
        cohortcast.harmonise(name, name, measures, keep="", db=sites.db)
    men, alone = (values_of(sites.frame(WIDE.format(name))) for name in ("men", "alone"))
    assert men.size and men == pytest.approx(alone)


def test_cohorts_that_name_their_sites_alike_do_not_share_them(sites):
    ingest_sites(sites.db, FRAME.assign(r0_thickness=FRAME["r0_thickness"] + 1), "other.csv", "d")
    with sites.refusing("Choose from: c/s0, d/s0"):
        cohortcast.harmonise("h", "c,d", "r0_thickness", reference="s0", db=sites.db)
    cohortcast.harmonise("h", "c,d", "r0_thickness", reference="d/s0", db=sites.db)
    means = dict(sites.rows("SELECT cohort, avg(value) FROM harmonised GROUP BY 1"))
    assert means["c"] == pytest.approx(means["d"], abs=1e-3) and means["c"] > FRAME["r0_thickness"].mean() + 0.5


def test_erasing_leaves_no_estimate_that_rests_on_it(sites):
    cohortcast.withdraw("c", "p00000", db=sites.db)
    assert values_of(sites.frame(WIDE.format("h"))) == pytest.approx(values_of(harmonised(FRAME[3:])), abs=1e-6)
    cohortcast.remove("c", db=sites.db)
    assert not sites.rows(" UNION ".join(f"SELECT name FROM {t}" for t in ("harmonisations", "site_effects")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": "age,diagnosis"}, "s2, s5 is wholly confounded with diagnosis"),
        ({"keep": "apoe4"}, "None of these scans has apoe4"),
        ({"measures": "flat,r0_thickness"}, "Cannot harmonise flat"),
        ({"measures": "*_area"}, "No numeric measure matches"),
        ({"measures": "icv"}, "Nobody"),
        ({"by": "scanner"}, "have no scanner"),
        ({"reference": "s9"}, "Unknown site 's9'"),
    ],
)
def test_refusals(sites_db, arguments, message):
    sites = Workspace(sites_db.parent)
    with sites.refusing(message):
        cohortcast.harmonise("h", "c", **{"measures": "r0_thickness", "db": sites.db} | arguments)
