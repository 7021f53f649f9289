"""A user's measure is checked, stored and kept current as a built-in one is."""

import pandas as pd
import pytest
from support import SHARED
from test_docs import blocks, text_of

import cohortcast
from cohortcast.schema import store

MAPPING = blocks(text_of("measures.md"), "toml")[0]
VISITS = """
    Pat,Seen,Grip,Walk,Smoker,lh.Cuneus_thickness,rh.Cuneus_thickness,note
    a,2020-01-20,30,1.2,Former,2.1,2.2,x
    a,2021-01-20,28,99,2,2.0,60,x
    b,2020-01-20,,7,pipe,1.9,2.3,x
    """
PLAIN = '[tables.v.columns]\nparticipant_id = "id"\nmonth = "month"\n[tables.v.markers]\n'


@pytest.fixture
def own(space):
    space.ingest(space.write("m.toml", MAPPING), space.write("v.csv", VISITS))
    return space


def values(space, measure):
    query = f"SELECT value FROM observations WHERE measure = '{measure}' ORDER BY participant_id, month"
    return [value for (value,) in space.rows(query)]


def ingest(space, markers, text, name="v", **arguments):
    return space.ingest(space.write(f"{name}.toml", PLAIN + markers), space.write(f"{name}.csv", text), **arguments)


def test_declared_measures_are_described_checked_and_traced(own):
    described = "SELECT name, description, unit, minimum, maximum, levels FROM measures WHERE NOT built_in ORDER BY 1"
    assert own.rows(described) == [
        ("gait_speed", "Over four metres", "m/s", 0, 3, None),
        ("grip", None, None, None, None, None),
        ("lh_cuneus_thickness", None, "mm", 0.5, 6, None),
        ("rh_cuneus_thickness", None, "mm", 0.5, 6, None),
        ("smoker", None, None, None, None, ["never", "former", "current"]),
    ]
    assert (values(own, "gait_speed"), values(own, "rh_cuneus_thickness"), values(own, "smoker")) == (
        [1.2],
        [2.2, 2.3],
        [],
    )
    assert own.rows("SELECT level FROM categories ORDER BY month") == [("former",), ("current",)]
    assert own.rows("SELECT line, column_name, value, kind FROM data_issues ORDER BY ALL") == [
        (3, "rh.Cuneus_thickness", "60", "out_of_range"),
        (4, "Smoker", "pipe", "bad_cell"),
        (4, "Walk", "7", "out_of_range"),
    ]
    assert own.rows("SELECT column_name FROM unread") == [("note",)]
    traced = "SELECT value, line FROM provenance WHERE column_name IN ('grip', 'smoker') ORDER BY ALL"
    assert own.rows(traced) == [("28.0", 3), ("30.0", 2), ("current", 3), ("former", 2)]
    cohortcast.remove("c", db=own.db)
    assert not own.rows(described)


def test_a_family_can_rename_and_can_take_the_rest(space):
    ingest(space, '"item_*" = "Q*"\n"*" = {}', "id,month,Q1,Q2,Weight\na,0,1,2,70\n")
    assert space.rows("SELECT marker, value FROM markers ORDER BY 1") == [("item_1", 1), ("item_2", 2), ("weight", 70)]
    with space.refusing("'MMSE' would be the measure 'mmse', and that name is taken"):
        ingest(space, '"*" = {}', "id,month,MMSE\na,0,28\n", "w")
    with space.refusing("value.* of item_2 .* no such column now"):
        ingest(space, '"item_*" = "Q*"\n"*" = {}', "id,month,Q1,Weight\na,0,1,70\n")


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("x = { maximun = 3 }", "Did you mean 'maximum'"),
        ("x = { minimum = 3, maximum = 1 }", "below the maximum"),
        ('x = { levels = ["a"], codes = { 1 = "b" } }', "'b' is not one of"),
        ("x = { maximum = 1 }", "2 of 2 values in the column 'x'"),
        ("x = { levels = [1, 3] }", "2 of 2 values in the column 'x'"),
        ('"x*" = { sum = ["a", "b"] }', "one \\* in its name"),
        ('hippocampus_icv = "x"', "not a built-in column"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(space, marker, message):
    with space.refusing(message):
        ingest(space, marker, "id,month,x\na,0,2\nb,0,4\n")


def test_one_name_means_one_thing(space):
    text = "id,month,x,y\na,0,2,no\n"
    ingest(space, 'x = { unit = "kg" }\ny = { levels = ["no", "yes"] }', text)
    for marker in ['x = { unit = "lb" }', 'y = { levels = ["yes", "no"] }', 'y = "x"']:
        with space.refusing("Declare it alike"):
            ingest(space, marker, text, "w", cohort="d")
    ingest(space, 'y = { levels = ["no", "yes", "once"] }', "id,month,y\na,0,once\n", "w", cohort="d")
    assert space.rows("SELECT cohort, level FROM categories ORDER BY 1") == [("c", "no"), ("d", "once")]


def test_a_scans_own_measures_join_the_visit_with_it(space):
    space.table("participant_id,month,mmse\na,0,28\n")
    mapping = PLAIN.replace("[tables.v.markers]", 'hippocampus = "h"\n[tables.v.markers]') + "cuneus = {}"
    space.ingest(space.write("m.toml", mapping), space.write("scans.csv", "id,month,h,cuneus\na,2,7000,2.1\n"))
    assert space.visits("month, mmse, hippocampus") == [(0, 28, 7000)]
    assert space.one("SELECT month, value FROM markers") == (0, 2.1)


def test_a_defined_measure_stays_current(own):
    def define(*arguments, **options):
        return cohortcast.define(*arguments, db=own.db, **options)

    assert (
        "has 2 value(s), of 2 people" in own.run("define", "cuneus", "lh_cuneus_thickness + rh_cuneus_thickness").stdout
    )
    define("thin", "cuneus < 4.25 OR smoker = 'current'")
    define("odd", "ln(29 - grip) + 1 / (lh_cuneus_thickness - 2)")
    define("capped", "coalesce(grip, 0)", maximum=29)
    assert [values(own, name) for name in ("cuneus", "thin", "odd", "capped")] == [
        pytest.approx([4.3, 4.2]),
        [0, 1, 1],
        [],
        [28],
    ]
    own.write("v.csv", VISITS.replace("2.1,2.2", "2.0,2.0") + "c,2020-01-20,,,0,3,3,x\n")
    own.refresh()
    assert (values(own, "cuneus"), values(own, "thin")) == (pytest.approx([4, 4.2, 6]), [1, 1, 1, 0])
    define("cuneus", "lh_cuneus_thickness")
    assert values(own, "thin") == [1, 1, 1, 1]
    for arguments, message in [
        ({"name": "cuneus", "expression": "thin + 1"}, "from itself"),
        ({"name": "cuneus", "delete": True}, "thin cannot be worked out without"),
        ({"name": "grip", "expression": "age"}, "already"),
        ({"name": "x", "expression": "gaitspeed"}, "Did you mean 'gait_speed'"),
        ({"name": "x", "expression": "smoker"}, "a measure is a number"),
        ({"name": "x", "expression": "3"}, "reads no measure"),
    ]:
        with own.refusing(message):
            define(**arguments)
    define("thin", delete=True)
    assert values(own, "thin") == []
    # What it reads may go, and later ingests must still work.
    define("smokes", "smoker <> 'never'")
    cohortcast.remove("c", db=own.db)
    assert own.table("participant_id,month,mmse\na,0,28\n").participants == 1


def test_a_measure_that_a_run_was_trained_with_keeps_its_meaning(simulated):
    cohortcast.define("half", "adas13 / 2", db=simulated.db)
    cohortcast.define("more", "half + 1", db=simulated.db)
    cohortcast.benchmark("adni", models="carry-forward", markers="more", folds=3, workers=1, db=simulated.db)
    cohortcast.define("half", "adas13/2", unit="points", db=simulated.db)
    with simulated.refusing("was trained with 'half'"):
        cohortcast.define("half", "adas13 / 3", db=simulated.db)


@pytest.mark.parametrize(
    ("adapter", "file", "columns"),
    [("paquid", "paquid/paquid.csv", ["IST", "BVRT", "CESD"]), ("oasis2", "oasis2/oasis_longitudinal.csv", ["nWBV"])],
)
def test_the_open_cohorts_give_their_other_measures(space, adapter, file, columns):
    if not (SHARED / file).exists():
        pytest.skip("the open cohorts are not here")
    space.ingest(adapter, SHARED / file, strict=True)
    table = pd.read_csv(SHARED / file)
    for column in columns:
        assert sorted(values(space, column.lower())) == sorted(table[column].dropna())


def test_values_that_share_a_record_are_accounted_for_one_by_one(space):
    mapping = space.write("m.toml", "[tables.v]\nlenient = true\n" + PLAIN + '"x*" = {}')

    def read(text, **options):
        space.ingest(mapping, space.write("v.csv", text), **options)
        return space.rows("SELECT marker, marker_value FROM records WHERE marker IS NOT NULL ORDER BY ALL")

    read("id,month,x1,x2\na,0,1,2\n")
    assert read("id,month,x3,x2,x1\na,0,3,20,1\n") == [("x1", 1), ("x2", 20), ("x3", 3)]
    assert read("id,month,x1\na,0,10\n", append=True) == [("x1", 10), ("x2", 20), ("x3", 3)]
    space.ingest(mapping, space.write("later.csv", "id,month,x3,x4\na,0,30,4\n"))
    assert space.rows("SELECT column_name, value, kind FROM data_issues ORDER BY ALL") == [
        ("x1", "1.0", "changed"),
        ("x2", "2.0", "changed"),
        ("x3", "3.0", "overruled"),
    ]
    assert space.rows(
        "SELECT marker, markers.value, file FROM markers JOIN provenance ON marker = column_name ORDER BY 1"
    ) == [("x1", 10, "v.csv"), ("x2", 20, "v.csv"), ("x3", 30, "later.csv"), ("x4", 4, "later.csv")]


def test_a_code_is_one_visit_unless_a_measure_is_taken_again_under_it(space):
    mapping = space.write("m.toml", PLAIN.replace("[tables.v.m", 'visit_code = "code"\n[tables.v.m') + '"x*" = {}')
    space.ingest(mapping, space.write("v.csv", "id,code,month,x1,x2\na,v,0,1,\na,v,1,,2\nb,v,0,1,2\nb,v,1,,3\n"))
    assert space.rows("SELECT participant_id, count(*) FROM timepoints GROUP BY 1 ORDER BY 1") == [("a", 1), ("b", 2)]


def test_only_the_papers_task_is_set_beside_its_scores(benchmarked):
    with store.write(benchmarked.db) as con:
        con.execute("UPDATE cohorts SET simulated = false")
        (settings,) = store.column(con, "SELECT settings FROM runs")
        changes = ["{}", '{"task": null}', '{"markers": ["faq"]}', '{"task": {"targets": [{"name": "faq"}]}}']
        for change, shown in zip(changes, [2, 2, 0, 0], strict=True):
            con.execute("UPDATE runs SET settings = json_merge_patch(?, ?)", [settings, change])
            assert store.column(con, "SELECT count(*) FROM reference_comparison") == [shown], change
