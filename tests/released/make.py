"""Write the project that the upgrade tests open: python tests/released/make.py EMPTY_FOLDER ARCHIVE.tar.xz

Run it with the release whose formats are to be kept, never with today's code. All its data is simulated or made up.
"""

import os
import sys
import tarfile
from pathlib import Path

import duckdb

import cohortcast
from cohortcast.simulate import simulate_cohort, write_export
from cohortcast.simulate.images import write_caps

MODELS = ["carry-forward", "l2c-xgbnw", "l2c-xgbw", "l2c-fnn", "minimal-rnn", "ad-map", "l2c-delta"]
WEEK = "participant_id,visit_date,mmse\n"
MAPPING = """[tables.visits]
many = true
markers = { gait_speed = "Walk" }
columns = { participant_id = "Pat", visit_code = "Event", visit_date = "Day", mmse = "Score" }
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def study():
    truth = simulate_cohort("adni", scale=0.04, seed=1)
    for adapter, path in write_export("adni", truth, Path("adni")):
        cohortcast.ingest(adapter, path, "adni", simulated=True)
    write_caps(truth, Path("caps"))
    clinic = simulate_cohort("macc", scale=0.08, seed=1)
    later = clinic.groupby("participant_id").cumcount() >= 2
    write("inbox/week1.csv", clinic[~later].to_csv(index=False))
    cohortcast.ingest("table", "inbox", "clinic", simulated=True, replace=True)
    cohortcast.benchmark("adni", "clinic", MODELS, run="base", folds=3, precision="float32", importance=True)
    cohortcast.benchmark("adni", models="l2c-xgbnw", run="marked", folds=3, markers="adas13", trials=2)
    cohortcast.conversion("adni", splits=2, features="age+sex+mmse", images="caps", run="mci")
    cohortcast.forecast("clinic", "base", "l2c-xgbnw", months=36)
    write("inbox/week2.csv", clinic[later].to_csv(index=False))
    cohortcast.refresh()
    cohortcast.withdraw("clinic", ["7"])


def exports():
    """Each exported model, and what it forecasts for the clinic."""
    Path("models").mkdir()
    for model in MODELS:
        cohortcast.export("base", model, f"models/{model}.zip")
    cohortcast.export("marked", "l2c-xgbnw", "models/marked.zip")
    cohortcast.recalibrate("clinic", "models/l2c-fnn.zip", "models/recalibrated.zip")
    cohortcast.ingest("table", "inbox", "clinic", db="scratch.duckdb")
    for file in sorted(Path("models").glob("*.zip")):
        run = cohortcast.forecast("clinic", from_=file, months=24, db="scratch.duckdb").run
        query = "SELECT * EXCLUDE (run) FROM forecasts WHERE run = ? AND horizon_months IN (1, 24) ORDER BY ALL"
        cohortcast.query(query, "scratch.duckdb", parameters=[run]).to_csv(file.with_suffix(".csv"), index=False)
    cohortcast.forecast("adni", from_="models/carry-forward.zip", months=3)


def small_cohorts():
    """Sources with settings of their own, and files that the release misread."""
    write("weekly.csv", WEEK + "a,2020-01-01,29\nb,2020-01-01,99\nc,2020-01-01,27\n")
    cohortcast.ingest("table", "weekly.csv", "weekly")
    write("weekly.csv", WEEK + "a,2021-01-01,28\n")
    cohortcast.ingest("table", "weekly.csv", "weekly", append=True)
    write("events.toml", MAPPING)
    write("events.csv", "Pat,Event,Day,Score,Walk\n1,followup,2021-01-15,27,0.9\n1,followup,2022-01-15,20,0.7\n")
    cohortcast.ingest("events.toml", "events.csv", "events")
    write("future.csv", WEEK + "a,2020-01-01,29\na,2021-01-01,28\na,2062-01-01,27\nP017,2020-01-01,25\n")
    cohortcast.ingest("table", "future.csv", "future")
    cohortcast.withdraw("future", ["P017"])
    write("corrected/week1.csv", WEEK + "a,2020-01-01,19\n")
    cohortcast.ingest("table", "corrected", "corrected")
    write("corrected/week1 corrected.csv", WEEK + "a,2020-01-01,29\n")
    write("oasis3/OASIS3_UDSb4_cdr.csv", "OASISID,days_to_visit,MMSE,CDRTOT\nOAS39001,0,29,0\nOAS39001,400,28,0\n")
    write("oasis3/OASIS3_UDSc1.csv", "OASISID,days_to_visit,LOGIMEM\nOAS39001,14,12\n")
    cohortcast.ingest("oasis3", "oasis3", "oasis3")
    cohortcast.refresh()


if __name__ == "__main__":
    archive = Path(sys.argv[2]).resolve()
    os.chdir(sys.argv[1])
    study()
    exports()
    small_cohorts()
    with duckdb.connect("cohortcast.duckdb") as con:
        con.execute("CREATE TABLE mine AS SELECT 7 AS seven")
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(Path().iterdir()):
            if not path.name.startswith(("scratch", "caps", "mci-maps")) and path.suffix != ".lock":
                tar.add(path)
