import pandas as pd
import pytest

from cohortcast.simulate import simulate_cohort

# From Table 2 of Zhang et al.: people, timepoints, baseline age and MMSE, share with CN, share with no MRI.
PUBLISHED = {
    "adni": (2111, 15791, 73.3, 27.4, 0.35, 0.388),
    "aibl": (402, 1220, 72.4, 28.0, 0.79, 0.230),
    "macc": (650, 3067, 72.7, 21.6, 0.20, 0.526),
    "oasis": (1260, 8913, 69.0, 28.3, 741 / 955, 0.718),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_cohorts_resemble_the_papers(name):
    visits = simulate_cohort(name)
    first = visits.drop_duplicates("participant_id")
    found = (
        len(first),
        len(visits),
        first["age"].mean(),
        first["mmse"].mean(),
        (first["diagnosis"] == "CN").mean(),
        visits["icv"].isna().mean(),
    )
    assert found == pytest.approx(PUBLISHED[name], rel=0.06)


@pytest.mark.parametrize("process", ["gradual", "stepwise"])
def test_a_seed_repeats_and_people_convert_revert_and_drop_out(process):
    visits = simulate_cohort("adni", scale=0.5, process=process)
    pd.testing.assert_frame_equal(visits, simulate_cohort("adni", scale=0.5, process=process))
    people = visits.groupby("participant_id")["diagnosis"].agg(["first", "last", "size"])
    outcomes = people[people["first"] == "MCI"]["last"].value_counts(normalize=True)
    assert 0.02 < outcomes["CN"] < outcomes["DEM"] < 0.6
    assert people.groupby("first")["size"].mean().idxmin() == "DEM"


def test_the_old_and_those_with_dementia_die_sooner_and_nobody_is_seen_after():
    visits = simulate_cohort("nacc")
    last = visits.drop_duplicates("participant_id", keep="last")
    assert not (visits["visit_date"] >= visits["death_date"]).any()
    assert (last["death_date"].isna() == last["last_contact_date"].notna()).all()
    dying = last["death_date"].notna().groupby([last["age"] > 78, last["diagnosis"] == "DEM"]).mean().unstack()
    assert (dying.loc[True] > 1.5 * dying.loc[False]).all() and (dying[True] > 1.5 * dying[False]).all()
    assert visits["visit_date"][visits["mmse"].notna()].max() < visits["visit_date"][visits["moca"].notna()].min()
