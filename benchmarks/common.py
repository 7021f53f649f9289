"""What the benchmark scripts share. Each script prints Markdown tables for the manual."""

import compileall
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
RELEASED = "f2a0972"
COMMAND = [sys.executable, "-m", "cohortcast"]
# The plain implementations that the tests check against are also the baselines.
sys.path.append(str(ROOT / "tests"))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of some timings."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measured(command: list, folder: Path | None = None) -> tuple[float, float, str]:
    """A command's seconds, the peak of its and its workers' resident memory in GB, and its output."""
    import psutil

    start, peak = time.perf_counter(), 0
    with TemporaryDirectory() as logs, Path(logs, "out").open("w+") as out, Path(logs, "err").open("w+") as err:
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=out, stderr=err)
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
                process.wait(0.05)
            except (psutil.Error, subprocess.TimeoutExpired):
                continue
        elapsed = time.perf_counter() - start
        out.seek(0), err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{err.read()}")
        return elapsed, peak / 1e9, out.read()


def released(folder: Path) -> Path:
    """Unpack release 0.1.0 from the clone's history, and compile it as pip would."""
    subprocess.run(["git", "archive", RELEASED, "-o", folder / "released.zip"], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "released.zip", folder / "released")
    for code in (folder / "released", ROOT):
        compileall.compile_dir(code / "cohortcast", quiet=1)
    return folder / "released"


def cpu_seconds(code: Path, folder: Path, arguments: str) -> float:
    """Of one of that code's commands, with its workers."""
    before, environment = sum(os.times()[2:4]), os.environ | {"PYTHONPATH": str(code)}
    subprocess.run([*COMMAND, *arguments.split()], cwd=folder, env=environment, check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


def ingest_simulated(db: Path, name: str, cohort: str | None = None, **settings: object) -> Path:
    import cohortcast
    from cohortcast.simulate import simulate_cohort

    path = db.with_name(f"{cohort or name}.csv")
    simulate_cohort(name, **settings).to_csv(path, index=False)
    cohortcast.ingest("table", path, cohort or name, simulated=True, db=db)
    return path


def show(title: str, rows: pd.DataFrame | list[dict]) -> None:
    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return str(value)

    frame = pd.DataFrame(rows)
    lines = [
        list(map(str, frame.columns)),
        ["---"] * frame.shape[1],
        *(map(text, row) for row in frame.itertuples(index=False)),
    ]
    print(f"\n{title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)
