"""Ingest and features: against importing the libraries, pandas.read_csv, and a row-by-row implementation."""

import json
import shutil
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from common import COMMAND, SHARED, ingest_simulated, measured, scratch_folder, seconds, show

LIBRARIES = (
    "import alembic.command, click, duckdb, duckdb_sqlalchemy, filelock, jinja2, pandas, pandera.pandas, "
    "pyarrow.csv, pydantic"
)
# Runs in a fresh process, and reports the work's seconds and memory apart from those of starting up.
PROBE = """
import json, resource, time
{start}
def peak(): return int([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1]) / 1e6
before, started = peak(), time.perf_counter()
{work}
print(json.dumps([time.perf_counter() - started, peak() - before, peak()]))
"""
# Into a table in memory, which is all that the row-by-row baseline does.
COMPUTE = """
with store.read('db.duckdb') as con:
    con.execute('CREATE TEMP TABLE l2c_features AS FROM l2c_features LIMIT 0')
    con.execute('CREATE TEMP TABLE touched AS SELECT cohort, participant_id FROM participants')
    materialise_features(con)
"""
REPLACE = """
with store.write('db.duckdb') as con:
    con.execute('DELETE FROM l2c_features')
    con.execute('CREATE TEMP TABLE touched AS SELECT cohort, participant_id FROM participants')
    started = time.perf_counter()
    materialise_features(con)
"""


def probe(start: str, work: str, folder: Path) -> list[float]:
    total, _, output = measured([sys.executable, "-c", PROBE.format(start=start, work=work)], folder)
    return [*json.loads(output), total]


def start_up() -> None:
    with scratch_folder() as folder:
        path = SHARED / "oasis2/oasis_longitudinal.csv"
        ours = min(
            measured([*COMMAND, "ingest", "oasis2", path, "--cohort", "o", "--db", f"{n}.duckdb"], folder)[0]
            for n in range(4)
        )
        imports = min(measured([sys.executable, "-c", LIBRARIES])[0] for _ in range(4))
    show(
        "OASIS-2 into a new database, from the command line",
        [{"ingest s": ours, "imports s": imports, "ratio": ours / imports}],
    )


def features() -> None:
    from slow_features import pairs_of

    import cohortcast

    rows = []
    for scale in (1, 10):
        with scratch_folder() as folder:
            ingest_simulated(db := folder / "db.duckdb", "adni", scale=scale, seed=31)
            start = (
                "from cohortcast.schema import store; from cohortcast.etl.loading.derive import "
                "materialise_features; import duckdb_sqlalchemy"
            )
            ours, _, peak, _ = min(probe(start, COMPUTE, folder) for _ in range(2))
            stored = probe(start, REPLACE, folder)[0]
            pairs = int(cohortcast.query("SELECT count(*) FROM l2c_features", db).iloc[0, 0])
            people = cohortcast.query("FROM timepoints WHERE participant_id::INTEGER <= 60", db).groupby(
                "participant_id"
            )
            slow = (
                seconds(lambda people=people: list(islice((row for _, own in people for row in pairs_of(own)), 600)))
                * pairs
                / 600
            )
        rows.append(
            {
                "size": f"{scale} x ADNI",
                "pairs": pairs,
                "SQL s": ours,
                "row by row s": slow,
                "ratio": slow / ours,
                "peak GB": peak,
                "replacing the stored table s": stored,
            }
        )
    show("L2C features (pandas row by row: 600 rows timed)", rows)


def widen(frame: pd.DataFrame, columns: int, values: list[str], path: Path) -> None:
    """Write the frame with filler columns, drawn from `values`, up to the width of the real file."""
    random, extra = np.random.default_rng(0), columns - frame.shape[1]
    filler = [",".join(random.choice(values, extra)) for _ in range(2000)]
    head, *lines = frame.to_csv(index=False).splitlines()
    with path.open("w") as file:
        print(head, *(f"X{n}" for n in range(extra)), sep=",", file=file)
        file.writelines(f"{line},{filler[n % 2000]}\n" for n, line in enumerate(lines))


def wide_files(folder: Path) -> dict[str, Path]:
    from cohortcast.simulate import simulate_cohort, write_export

    write_export("adni", simulate_cohort("adni", scale=0.81, seed=32), folder / "adni")
    merged = pd.read_csv(next(folder.glob("adni/ADNIMERGE*"))).assign(D1=1, D2=0)
    decimals = [f"{value:.5g}" for value in np.random.default_rng(0).lognormal(3, 3, 1000)]
    widen(merged, 1900, decimals + [" "] * 500 + [""] * 500, folder / "TADPOLE_D1_D2.csv")
    truth = simulate_cohort("macc", scale=65.3, seed=32)
    nacc = {
        "NACCID": "NACC" + truth["participant_id"].str.zfill(6),
        "NACCVNUM": truth.groupby("participant_id").cumcount() + 1,
        **{
            f"VISIT{name}": getattr(truth["visit_date"].dt, part)
            for name, part in [("YR", "year"), ("MO", "month"), ("DAY", "day")]
        },
        "NACCAGE": truth["age"].astype(int),
        "SEX": truth["sex"].map({"M": 1, "F": 2}),
        "EDUC": truth["education_years"].astype(int),
        "NACCNE4S": truth["apoe4"],
        "NACCUDSD": truth["diagnosis"].map({"CN": 1, "MCI": 3, "DEM": 4}).fillna(2).astype(int),
        "CDRGLOB": truth["cdr_global"].fillna(99),
        "NACCMMSE": truth["mmse"].fillna(-4).astype(int),
    }
    widen(
        pd.DataFrame(nacc),
        1000,
        ["-4", "-4", "0", "0", "1", "2", "8", "88", "9", "888.8", "27"],
        folder / "investigator_nacc72.csv",
    )
    return {"adni": folder / "TADPOLE_D1_D2.csv", "nacc": folder / "investigator_nacc72.csv"}


def wide() -> None:
    rows = []
    with scratch_folder() as folder:
        for adapter, path in wide_files(folder).items():
            theirs = probe("import pandas", f"pandas.read_csv({str(path)!r})", folder)
            # Start-up: the imports, and creating an empty database.
            start = (
                "from cohortcast import ingest; from cohortcast.schema import store\nwith "
                "store.write('db.duckdb'): pass"
            )
            ours = probe(start, f"ingest({adapter!r}, {str(path)!r}, 'c', db='db.duckdb')", folder)
            shutil.move(folder / "db.duckdb", folder / f"{adapter}.duckdb")
            row = {
                "file": f"{path.name}, {path.stat().st_size / 1e6:.0f} MB",
                "ingest s": ours[0],
                "read_csv s": theirs[0],
            }
            rows.append(row | {"ingest GB": ours[1], "read_csv GB": theirs[1], "start-up s": ours[3] - ours[0]})
    show("Wide files: the whole ingest against only loading them (memory above start-up)", rows)


def main() -> None:
    if SHARED.is_dir():
        start_up()
    features()
    wide()
