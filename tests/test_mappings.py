"""A new cohort without a fork: mapping files and drafts."""

import re

import pytest

import cohortcast
from cohortcast import UserError

MAPPING = """
    [tables.people]
    files = "people*"
    columns = { participant_id = "Pat", sex = { from = "G", codes = { 0 = "F", 1 = "M" } }, entry_age = "Age0" }

    [tables.visits.columns]
    participant_id = "Pat"
    month = { from = "Week", unit = "weeks" }
    mmse = { from = "Score", missing = [88] }
    education_years = "School"
    hippocampus = { sum = ["L", "R"], unit = "cm3" }
    diagnosis = { from = "State", codes = { 1 = "CN", "2..3" = "MCI", 9 = "missing" } }
    """
FILES = {
    "people.csv": "Pat,G,Age0\np,0,70\n",
    "visits.csv": "Pat,Week,Score,School,L,R,State\np,0,88.0,8,3.1,3.25,1\np,52,8,8,3,,3\np,104,7,8,3,3,9\np,156,6,8,3,3,4\n",
}


def test_renames_units_codes_missing_codes_and_sums(space):
    space.export(space.write("ours.toml", MAPPING), FILES)
    assert space.visits("round(month * 30.4375), round(age), mmse, hippocampus, diagnosis") == [
        (0, 70, None, 6350, "CN"),
        (364, 71, 8, None, "MCI"),
        (728, 72, 7, 6000, None),
        (1092, 73, 6, 6000, None),
    ]
    assert space.one("SELECT sex, education_years FROM participants") == ("F", 8)
    assert space.one("SELECT line, column_name, value FROM data_issues") == (5, "State", "4")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "missing = [88]",
            "mising = [88]",
            "tables.visits.columns.mmse: unknown key 'mising'. Did you mean 'missing'?",
        ),
        ("mmse =", "mmes =", "unknown column 'mmes'. Did you mean 'mmse'?"),
        ('"cm3"', '"cm"', "unknown unit 'cm'. Did you mean 'cm3'?"),
        ('"MCI"', '"MCl"', "tables.visits.columns.diagnosis: 'MCl' is not one of"),
        (
            '"Score"',
            '"Scores"',
            "visits.csv has no column 'Scores', so it is not the table 'visits'. Did you mean 'Score'?",
        ),
        ('month = { from = "Week", unit = "weeks" }', "", "needs a time"),
        ('"School"', "School", "as TOML"),
    ],
)
def test_a_mistake_names_the_key_and_the_nearest_valid_one(space, right, wrong, message):
    with pytest.raises(UserError, match=re.escape(message)):
        space.export(space.write("ours.toml", MAPPING.replace(right, wrong)), FILES)


def test_a_draft_maps_what_is_certain_and_comments_out_the_rest(space):
    rows = "".join(
        f"s{n // 2},{n % 2 * 365},{1 + n % 2},{999 if n == 3 else 28},1500.5,{'AD' if n < 4 else 'CN'}\n"
        for n in range(14)
    )
    path = space.write("new.csv", "Subject ID,Days since baseline,Gender,MMSE total,eTIV,Group\n" + rows)
    found = cohortcast.inspect(path)
    assert found.adapter is None
    assert "# sex = " in found.draft and "hindsight" in found.draft
    assert space.ingest(space.write("new.toml", str(found)), path).issues == {}
    assert space.visits("round(month), mmse, icv, diagnosis")[2:4] == [
        (0, 28, 1_500_500, None),
        (12, None, 1_500_500, None),
    ]
