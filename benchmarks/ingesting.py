"""Ingest and features: against importing the libraries, pandas.read_csv, and a row-by-row implementation."""

import json
import shutil
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from common import COMMAND, SHARED, ingest_simulated, measured, scratch_folder, seconds, show

LIBRARIES = "import click, duckdb, filelock, jinja2, pandas, pandera.pandas, pyarrow.csv, pydantic"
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


def wide_files(folder: Path, seed: int = 32) -> dict[str, Path]:
    from cohortcast.simulate import simulate_cohort, write_export

    write_export("adni", simulate_cohort("adni", scale=0.81, seed=seed), folder / "adni")
    merged = pd.read_csv(next(folder.glob("adni/ADNIMERGE*"))).assign(D1=1, D2=0)
    decimals = [f"{value:.5g}" for value in np.random.default_rng(0).lognormal(3, 3, 1000)]
    widen(merged, 1900, decimals + [" "] * 500 + [""] * 500, folder / "TADPOLE_D1_D2.csv")
    truth = simulate_cohort("macc", scale=65.3, seed=seed)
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


def _list_scans(folder: Path, count: int) -> list[str]:
    """Each of `count` people has one scan."""
    scans = [f"s{n}" for n in range(count)]
    pd.DataFrame({"scan": scans, "participant_id": scans, "month": 0}).to_csv(folder / "scans.csv", index=False)
    return scans


def write_fastsurfer(folder: Path, count: int) -> None:
    """FreeSurfer's real files, under FastSurfer's names."""
    for scan in _list_scans(folder, count):
        (stats := folder / scan / "stats").mkdir(parents=True)
        for path in (SHARED / "freesurfer/v7.0.0/stats").iterdir():
            shutil.copy(path, stats / path.name.replace("aparc", "aparc.DKTatlas.mapped"))


def write_synthseg(folder: Path, count: int) -> None:
    parts = ["lateral ventricle", "inferior lateral ventricle", "hippocampus", *(f"part {n}" for n in range(45))]
    names = [f"{side} {part}" for side in ("left", "right") for part in parts]
    volumes = np.random.default_rng(0).uniform(2000, 4000, (count, len(names))).round(2)
    table = pd.DataFrame(volumes, pd.Index(_list_scans(folder, count), name="subject"), names)
    table.assign(**{"total intracranial": 1.5e6}).to_csv(folder / "volumes.csv")


def write_bids(folder: Path, count: int) -> None:
    (folder / "phenotype").mkdir()
    for n in range(count):
        (folder / f"sub-{n}").mkdir()
        sessions = "".join(f"ses-{k}\t201{k}-03-14T10:00:00\n" for k in range(3))
        (folder / f"sub-{n}/sub-{n}_sessions.tsv").write_text(f"session_id\tacq_time\n{sessions}")
    scores = "".join(f"sub-{n}\tses-{k}\t{29 - k}\n" for n in range(count) for k in range(3))
    (folder / "phenotype/mmse.tsv").write_text(f"participant_id\tsession_id\tMMSE\n{scores}")


def write_simulated(name: str) -> Callable[[Path, int], object]:
    from cohortcast.simulate import PROFILES, simulate_cohort, write_export

    return lambda folder, count: write_export(name, simulate_cohort(name, scale=count / PROFILES[name].people), folder)


def bare_read(folder: Path) -> None:
    for path in folder.rglob("*.*sv"):
        pd.read_csv(path, sep="," if path.suffix == ".csv" else "\t")
    for path in folder.rglob("*.stats"):
        pd.read_csv(path, sep=r"\s+", comment="#", header=None)


def as_one_table(db: Path, path: Path) -> Path:
    """Write what a database holds as one CSV, and return a mapping that reads it."""
    import cohortcast
    from cohortcast.schema.catalogue import CATALOGUE

    key = ["participant_id", "month"]
    rows = cohortcast.query("FROM timepoints JOIN participants USING (cohort, participant_id)", db)
    rows = rows.filter(list(CATALOGUE)).dropna(axis=1, how="all")
    own = cohortcast.query("FROM markers", db).pivot(index=key, columns="marker", values="value")
    (rows.join(own, on=key) if len(own) else rows).to_csv(path, index=False)
    columns = "".join(f'{name} = "{name}"\n' for name in rows)
    path.with_suffix(".toml").write_text(f'[tables.t]\nmarkers = {{ "*" = {{}} }}\n[tables.t.columns]\n{columns}')
    return path.with_suffix(".toml")


def cpu_seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


def layouts() -> None:
    from cohortcast import ingest

    rows = []
    for title, adapter, write, large, options in [
        *[("FastSurfer", "freesurfer", write_fastsurfer, 2000, {})] * SHARED.is_dir(),
        *[("FastSurfer, every region", "freesurfer", write_fastsurfer, 2000, {"regions": "all"})] * SHARED.is_dir(),
        ("SynthSeg", "freesurfer", write_synthseg, 20_000, {}),
        ("BIDS with phenotype/", "bids", write_bids, 2000, {}),
        ("NACC with SCAN", "nacc", write_simulated("nacc"), 10_000, {}),
        ("ADNI's tables", "adni", write_simulated("adni"), 2000, {}),
    ]:
        for count in (20, large):
            with scratch_folder() as folder:
                (export := folder / "export").mkdir()
                write(export, count)
                # Scans need a cohort to join, so every database starts with one visit.
                (folder / "first.csv").write_text("participant_id,month,faq\ns0,0,1\n")
                ingest("table", folder / "first.csv", "c", db=(db := folder / "ours.duckdb"))
                other = shutil.copy(db, folder / "csv.duckdb")
                ours = cpu_seconds(ingest, adapter, export, "c", options=options, db=db)
                mapping = as_one_table(db, folder / "all.csv")
                plain = cpu_seconds(ingest, str(mapping), folder / "all.csv", "c", db=other)
                bare = cpu_seconds(bare_read, export)
            times = {"ingest s": ours, "pandas.read_csv s": bare, "CSV ingest s": plain, "ratio": ours / (bare + plain)}
            rows.append({"layout": title, "people": count} | times)
    show("Cohorts' layouts, in CPU seconds: against reading each file, plus ingesting the same rows as one CSV", rows)


def main() -> None:
    if SHARED.is_dir():
        start_up()
    features()
    wide()
    layouts()
