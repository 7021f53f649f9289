"""Reports hold nothing about one to four people, directly or by arithmetic."""

import importlib
import json

import numpy as np
import pandas as pd
import pytest
from prying import STAGES, Reader, exact, small, tables_of
from support import Workspace

import cohortcast
from cohortcast.schema import store
from cohortcast.schema.tables import metadata

SEEDS = range(6)


def visits_of(stages, random, *, gaps=0.0):
    """People with these first diagnoses. `gaps` is the share of cells that are blank, and of people seen once."""
    rows = []
    for person, stage in enumerate(stages):
        sex, age = random.choice(["M", "F", ""], p=[0.6 - gaps, 0.4, gaps]), random.uniform(60, 90)
        for visit in range(1 if person and random.random() < gaps else random.integers(2, 6)):
            mmse = 99 if random.random() < gaps / 2 else 29 - 4 * stage - random.integers(3)
            known = STAGES[stage] if random.random() >= gaps else ""
            rows.append((f"p{person}", 12.5 * visit, sex, age + visit * 12.5 / 12, known, mmse))
            stage += stage == 1 and random.random() < 0.3
    return pd.DataFrame(rows, columns=["participant_id", "month", "sex", "age", "diagnosis", "mmse"]).to_csv(
        index=False
    )


def random_cohort(seed):
    random = np.random.default_rng(seed)
    stages = random.choice(3, random.integers(3, 70), p=random.dirichlet([2, 1.5, 1]))
    return visits_of(stages, random, gaps=random.choice([0, 0.03, 0.15]))


def read(space, **arguments):
    """Write the report, keeping its figures."""
    flow, figures = importlib.import_module("cohortcast.flows.report"), {}
    as_html = flow.as_html

    def keeping(title, sections):
        figures.update({b.caption: b.figure for section in sections for b in section.blocks if hasattr(b, "figure")})
        return as_html(title, sections)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flow, "as_html", keeping)
        page = cohortcast.report(space.folder / "report.html", db=space.db, **arguments)
    return Reader(space, page.read_text(encoding="utf-8"), figures)


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    """A run on six people, one of them with dementia, that is tested on one person."""
    space = Workspace(tmp_path_factory.mktemp("six"))
    space.table(visits_of([0, 0, 0, 0, 0, 2], np.random.default_rng(0)), "six.csv", cohort="six")
    space.table(visits_of([1], np.random.default_rng(1)), "one.csv", cohort="one")
    cohortcast.benchmark("six", "one", "carry-forward", folds=3, run="r", workers=1, db=space.db)
    return space


def test_six_people_with_one_dementia_and_a_cohort_of_one(six):
    reader = read(six, files=six.folder / "files")
    assert reader.leaks() == set()
    cells = reader.table("Participant characteristics").set_index("")
    assert "±" in cells.loc["Baseline age (y)", "six"] and set(cells["one"]) == {"hidden"}
    assert not any(name.startswith(("CN", "MCI", "DEM")) for name in cells.index)
    errors = dict(six.rows("SELECT cohort, mmse_mae FROM leaderboard"))
    assert reader.table("Leaderboard")[["cohort", "MMSE error"]].values.tolist() == [["six", f"{errors['six']:.3f}"]]
    # The files are the page's own tables and figures, and no others.
    files = [pd.read_csv(path, dtype=str) for path in sorted(six.folder.glob("files/*.csv"))]
    assert [(len(file), (file == "hidden").sum().sum()) for file in files] == [
        (len(table), (table == "hidden").sum().sum()) for table in reader.tables.values()
    ]
    assert len(list(six.folder.glob("files/*.pdf"))) == len(reader.figures)


def test_counts_in_stored_notes(six, new_space):
    space = new_space(six.db)
    notes = ["ad-map, six: 1 people have no age.", "ad-map, six: 1,002 people are odd.", "one has no mauc: one stage."]
    with store.write(space.db) as con:
        con.execute("UPDATE runs SET notes = ?", [json.dumps(notes)])
    shown = list(read(space).table("What could not")["note"])
    assert shown[:2] == ["ad-map, six: <5 people have no age.", "ad-map, six: 1,000+ people are odd."]
    assert notes[2] not in shown


def test_two_runs_that_differ_by_one_person(six, new_space):
    space = new_space(six.db)
    space.table("participant_id,month,age,mmse\nnew,0,70,25\nnew,12,71,21\n", cohort="six")
    cohortcast.benchmark("six", models="carry-forward", folds=3, run="later", workers=1, db=space.db)
    tables = read(space, run="r,later").tables
    assert sum("±" in table.to_csv() for table in tables.values()) == 1


def test_random_small_cohorts(space):
    names = [f"c{seed}" for seed in SEEDS]
    for name, seed in zip(names, SEEDS, strict=True):
        space.table(random_cohort(seed), f"{name}.csv", cohort=name)
    assert read(space).leaks() == set()
    cohortcast.benchmark(names[:2], names[2:], "carry-forward", folds=3, workers=1, db=space.db)
    reader = read(space)
    assert reader.leaks() == set()
    assert reader.table("Participant characteristics").to_csv().count("±") > 3 * len(names)


def test_an_ordinary_cohort_keeps_its_table(benchmarked):
    stored = dict(benchmarked.rows("SELECT characteristic, summary FROM cohort_comparisons WHERE cohort = 'adni'"))
    reader = read(benchmarked)
    shown = reader.table("Participant characteristics").set_index("")["adni"]
    assert [name for name in stored if "(AD / other)" not in name and shown[name] != stored[name]] == []
    assert "hidden" not in reader.table("Leaderboard").to_csv() and len(reader.table("Subgroups of adni")) > 30


def test_a_conversion_study_with_a_handful_to_test_on(space):
    space.table(visits_of([1] * 120, np.random.default_rng(0), gaps=0.01), "big.csv", cohort="big")
    rows = [f"{n},{m},{70 + n},{'DEM' if m and not n else 'MCI'},{20 + n}\n" for n in range(7) for m in (0, 24)]
    space.table("participant_id,month,age,diagnosis,mmse\n" + "".join(rows), "tiny.csv", cohort="tiny")
    cohortcast.conversion("big", horizon=24, features="age+mmse", splits=3, test="tiny", workers=1, db=space.db)
    reader = read(space)
    assert "tiny" not in reader.table("Feature sets").to_csv() and len(reader.table("Feature sets")) == 2
    for cohort, steps in reader.table("Who was included").groupby("cohort"):
        counts = [0, *(count for text in steps["people"] for count in exact(text))]
        assert not any(small(a - b) for a in counts for b in counts), cohort
    tested = space.rows(
        "SELECT count(*) FROM conversion_predictions JOIN conversion_labels USING (run, cohort, participant_id) "
        "WHERE cohort = 'big' AND model = 'forest' GROUP BY label ORDER BY label DESC"
    )
    steps = np.diff(reader.panels("ROC")["24 months"].lines[0].get_xydata(), axis=0) * np.ravel(tested)
    assert len(steps) > 1 and not any(map(small, steps.round().ravel()))


def test_runs_that_the_first_release_stored(released):
    reader = read(released, run="base,mci")
    assert reader.leaks() == set()
    assert "±" in reader.table("Participant characteristics").to_csv()
    # Its two splits tested a handful of people.
    assert reader.table("Feature sets").empty and len(reader.table("Who was included"))


@pytest.mark.parametrize("with_results", [False, True])
def test_a_run_whose_cohort_is_gone(six, new_space, with_results):
    space = new_space(six.db)
    column = "cohort" if with_results else "participant_id"
    with store.write(space.db) as con:
        for table in {"cohorts", *(name for name, table in metadata.tables.items() if column in table.columns)}:
            con.execute(f"DELETE FROM {table}")
    page = cohortcast.report(space.folder / "report.html", db=space.db).read_text(encoding="utf-8")
    assert "No longer in the database: six, one." in page
    assert any(caption.startswith("Leaderboard") for caption in tables_of(page)) != with_results
