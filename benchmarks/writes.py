"""Refresh, start-up and ingest, beside release 0.1.0 and pandas.read_csv.

Run in a clone as: python benchmarks/writes.py [folder | visits | sheet | wide]...
Every figure is the median of interleaved runs, in CPU seconds and in seconds on the clock. A job of over 20 seconds
runs once.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import COMMAND, ROOT, released, scratch_folder, show
from ingesting import wide_files
from verbs import new_visits

from cohortcast.simulate import simulate_cohort

# The tuning used seed 1.
SEED = 71
TIMED = """
import json, time
{start}
cpu, clock = time.process_time(), time.perf_counter()
{work}
print(json.dumps([time.process_time() - cpu, time.perf_counter() - clock]))
"""
# What a notebook has paid for once: the imports.
IMPORTED = "import cohortcast as c, torch, xgboost; c.ingest, c.refresh, c.forecast"


class Job(NamedTuple):
    """Commands, or else Python's `work`, in a `folder` whose database is first put back as it was."""

    code: Path
    folder: Path
    commands: tuple[str, ...] = ()
    work: str = ""
    start: str = IMPORTED

    def run(self) -> list[float]:
        if self.work:
            return json.loads(self._call([sys.executable, "-c", TIMED.format(start=self.start, work=self.work)]))
        cpu, clock = sum(os.times()[2:4]), time.perf_counter()
        for command in self.commands:
            self._call([*COMMAND, *command.split()])
        return [sum(os.times()[2:4]) - cpu, time.perf_counter() - clock]

    def _call(self, command: list[str]) -> bytes:
        environment = os.environ | {"PYTHONPATH": str(self.code)}
        return subprocess.run(command, cwd=self.folder, env=environment, check=True, capture_output=True).stdout


def compare(title: str, jobs: dict[str, Job], repeats: int = 3) -> None:
    """Each job's seconds, and their ratio to the first job's."""
    times: dict[str, list] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            if times[name] and times[name][0][0] > 20:
                continue
            (job.folder / "cohortcast.duckdb").unlink(missing_ok=True)
            (job.folder / "new.duckdb").unlink(missing_ok=True)
            if (job.folder / "before").exists():
                shutil.copy(job.folder / "before", job.folder / "cohortcast.duckdb")
            times[name].append(job.run())
    medians = {name: np.median(own, axis=0) for name, own in times.items()}
    first = next(iter(medians.values()))
    columns = ["CPU s", "clock s", "CPU ratio", "clock ratio"]
    show(title, [{"": name} | dict(zip(columns, [*s, *s / first], strict=True)) for name, s in medians.items()])


def prepare(code: Path, folder: Path, *commands: str) -> None:
    Job(code, folder, commands).run()
    (folder / "cohortcast.duckdb").replace(folder / "before")


def folder_of_files(releases: dict[str, Path], root: Path) -> None:
    """A cohort of ADNI's size, in one file or in one for each day of a year, gets one more."""
    truth = simulate_cohort("adni", seed=SEED).sort_values("visit_date", kind="stable")
    commands, calls = {}, {}
    for release, code in releases.items():
        for count in (1, 366):
            (inbox := root / f"{release}-{count}/inbox").mkdir(parents=True)
            *earlier, last = np.array_split(np.arange(len(truth)), 367)
            for day, rows in enumerate(np.array_split(np.concatenate(earlier), count)):
                truth.iloc[rows].to_csv(inbox / f"day{day}.csv", index=False)
            prepare(code, inbox.parent, "ingest table inbox --cohort c")
            truth.iloc[last].to_csv(inbox / "day366.csv", index=False)
            commands[f"{release}, a folder of {count}"] = Job(code, inbox.parent, ("refresh",))
            calls[f"{release}, a folder of {count}"] = Job(code, inbox.parent, work="c.refresh()")
    compare("One new file, from the command line", commands)
    compare("One new file, from Python", calls)


def one_percent(releases: dict[str, Path], root: Path) -> None:
    """Ten times ADNI's size, with standing forecasts of l2c-delta. A rebuild is ingest plus forecast."""
    truth = simulate_cohort("adni", scale=10, seed=SEED)
    build = ["ingest table inbox --cohort c", "forecast --cohort c --from model.zip"]
    rebuild = "c.ingest('table', 'inbox', 'c', db='new.duckdb'); c.forecast('c', from_='model.zip', db='new.duckdb')"
    commands = {"today, a rebuild": Job(ROOT, root / "today-visits", tuple(f"{own} --db new.duckdb" for own in build))}
    calls = {"today, a rebuild": Job(ROOT, root / "today-visits", work=rebuild)}
    for release, code in releases.items():
        (inbox := root / f"{release}-visits/inbox").mkdir(parents=True)
        folder = inbox.parent
        simulate_cohort("adni", scale=0.3, seed=SEED + 1).to_csv(folder / "train.csv", index=False)
        training = ["ingest table train.csv --cohort t", "benchmark --train t --models l2c-delta --run r --workers 1"]
        prepare(code, folder, *training, "export --run r --model l2c-delta model.zip")
        truth.to_csv(inbox / "week1.csv", index=False)
        prepare(code, folder, *build)
        new_visits(truth, inbox / "week2.csv")
        commands[f"{release}, refresh"] = Job(code, folder, ("refresh",))
        calls[f"{release}, refresh"] = Job(code, folder, work="c.refresh()")
    compare("New visits for 1%, from the command line", commands)
    compare("New visits for 1%, from Python", calls)


def clinic_sheet(releases: dict[str, Path], root: Path) -> None:
    """A tenth of ADNI's size."""
    first, further = {}, {}
    for release, code in releases.items():
        (folder := root / f"{release}-sheet").mkdir()
        for name, seed in [("old", SEED + 1), ("sheet", SEED)]:
            simulate_cohort("adni", scale=0.1, seed=seed).to_csv(folder / f"{name}.csv", index=False)
        prepare(code, folder, "ingest table old.csv --cohort old")
        first[release] = Job(code, folder, ("ingest table sheet.csv --cohort c --db new.duckdb",))
        further[release] = Job(code, folder, ("ingest table sheet.csv --cohort c",))
    compare("A clinic's sheet into a new database, from the command line", first, 7)
    compare("The same into a database that exists", further, 7)


def wide(releases: dict[str, Path], root: Path) -> None:
    """Neither side's start-up counts: the imports, and creating an empty database."""
    start = "from cohortcast import ingest; from cohortcast.schema import store\nwith store.write(None): pass"
    for adapter, path in wide_files(root, SEED).items():
        jobs = {"pandas.read_csv": Job(ROOT, root, work=f"pandas.read_csv({path.name!r})", start="import pandas")}
        work = f"ingest({adapter!r}, {path.name!r}, 'c')"
        jobs |= {release: Job(code, root, work=work, start=start) for release, code in releases.items()}
        compare(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB", jobs)


PARTS = {"folder": folder_of_files, "visits": one_percent, "sheet": clinic_sheet, "wide": wide}

if __name__ == "__main__":
    with scratch_folder() as root:
        releases = {"0.1.0": released(root), "today": ROOT}
        for part in sys.argv[1:] or PARTS:
            PARTS[part](releases, root)
