"""starter: the model in the package, what it says of itself, and rebuilding it."""

import json
import zipfile

import pytest
from support import ingest_simulated

import cohortcast
from cohortcast.models.registry import STARTER_FILE

SAYS = "starter learnt from simulated cohorts only. Its accuracy on real ones: diagnosis mAUC 0."
SHEET = """
    participant_id,visit_date,age,diagnosis,mmse,cdr_sb
    light,2020-01-01,74,MCI,27,0.5
    heavy,2020-01-01,74,MCI,27,4
    old,2020-01-01,90,CN,28,
    young,2020-01-01,60,CN,28,
    """


@pytest.fixture(scope="module")
def card():
    return json.loads(zipfile.ZipFile(STARTER_FILE).read("model-card.json"))


def test_one_sheet_and_no_training_gives_forecasts_and_risks(space):
    assert STARTER_FILE.stat().st_size < 5e6
    space.table(SHEET)
    assert SAYS in space.run("forecast", "--cohort", "c", "--from", "starter").stdout
    risks = space.frame("FROM dementia_risk").set_index("participant_id")
    assert risks["from_hazards"].all() and risks["deaths_known"].all()
    assert risks["risk_5y"]["heavy"] > risks["risk_5y"]["light"] + 0.1 > risks["risk_5y"]["young"] + 0.1
    assert risks["death_10y"]["old"] > 0.5 > 0.2 > risks["death_10y"]["young"]
    space.table(SHEET + "young,2022-01-01,62,MCI,24,\n")
    assert SAYS in str(space.refresh())
    assert space.one("SELECT risk_5y FROM dementia_risk WHERE participant_id = 'young'") > 2 * risks["risk_5y"]["young"]


def test_it_is_scored_exported_and_recalibrated_and_says_what_it_is(simulated):
    db, file = simulated.db, simulated.folder / "model.zip"
    options = {"targets": "mmse,cdr_sb,fdg", "folds": 3, "workers": 1, "db": db}
    result = cohortcast.benchmark("adni", models="starter,carry-forward", run="r", **options)
    board = result.leaderboard.set_index("model")
    assert SAYS in str(result) and board["fdg_mae"].isna().tolist() == (board.index == "starter").tolist()
    assert (
        board.loc["starter"][["mmse_mae", "cdr_sb_mae"]] < board.loc["carry-forward"][["mmse_mae", "cdr_sb_mae"]]
    ).all()
    assert cohortcast.export("r", "starter", file, db=db)["about"][0].startswith(SAYS)
    assert SAYS in cohortcast.report(simulated.folder / "r.html", db=db).read_text("utf-8")
    ingest_simulated(simulated, "oasis", 0.15)
    adapted = cohortcast.recalibrate("oasis", "starter", file, db=db)
    assert SAYS in str(adapted) and SAYS in str(cohortcast.forecast("macc", from_=file, months=1, db=db))
    scores = adapted.scores.set_index("metric")
    assert (
        scores["after"]["mmse_coverage"] > 0.83 and scores["after"]["mmse_width"] < 1.2 * scores["before"]["mmse_width"]
    )


def test_its_card_is_what_a_benchmark_finds_and_it_beats_carry_forward(space, shared, card):
    for name in ("paquid", "oasis2"):
        space.ingest(name, shared / name, name)
    models = "starter,carry-forward,l2c-delta"
    board = cohortcast.benchmark("paquid", "oasis2", models, folds=3, workers=1, db=space.db).leaderboard
    found = board[board["cohort"] == "oasis2"].set_index("model")
    (stated,) = (row for row in card["accuracy"] if row["cohort"] == "OASIS-2")
    assert found.loc["starter", ["mauc", "mmse_mae"]].tolist() == pytest.approx(
        [stated["mauc"], stated["mmse_mae"]], 0.01
    )
    assert found["mmse_mae"]["starter"] < found["mmse_mae"]["carry-forward"]
    # PAQUID has no MCI class, and OASIS-2 has.
    assert found["mauc"][["starter", "l2c-delta"]].min() > found["mauc"]["carry-forward"] + 0.05


def test_it_is_rebuilt_by_a_command_and_scored_only_on_real_cohorts(simulated, shared):
    file = simulated.folder / "mine.zip"
    with simulated.refusing("adni is simulated"):
        cohortcast.pretrain(file, "adni", db=simulated.db)
    simulated.ingest("oasis2", shared / "oasis2", "oasis2")
    made = cohortcast.pretrain(file, "oasis2", cohorts=100, epochs=1, db=simulated.db)
    assert made["accuracy"][0]["mauc"] > 0.82 and f"{made['accuracy'][0]['mmse_mae']:.2f} on oasis2" in made["about"][0]
    assert made["about"][0] in cohortcast.forecast("macc", from_=file, months=1, db=simulated.db).notes
