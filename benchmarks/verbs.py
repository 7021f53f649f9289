"""Every verb through the command line and through Python, at four sizes, with peak memory."""

import os
import shutil
import sys
from pathlib import Path

import pandas as pd
from common import COMMAND, measured, scratch_folder, seconds, show

import cohortcast
from cohortcast.simulate import simulate_cohort

# The cohort that is imitated, and its scale.
SIZES = {"clinic": ("adni", 0.1), "adni": ("adni", 1), "10x": ("adni", 10), "nacc": ("macc", 77)}
MODELS = "carry-forward,l2c-xgbnw,l2c-xgbw,l2c-fnn,l2c-delta"
# Each verb's arguments on the command line, and in Python.
VERBS = {
    "inspect": ("inspect inbox", "inspect('inbox')"),
    "ingest": ("ingest table inbox --cohort c", "ingest('table', 'inbox', 'c')"),
    "benchmark": (f"benchmark --train c --models {MODELS} --run r", f"benchmark('c', models='{MODELS}', run='r')"),
    "forecast": ("forecast --cohort c --run r --model l2c-delta", "forecast('c', 'r', 'l2c-delta')"),
    "export": ("export --run r --model l2c-delta model.zip", "export('r', 'l2c-delta', 'model.zip')"),
    "refresh, no change": ("refresh", "refresh()"),
    "refresh, 1% of people": ("refresh", "refresh()"),
    "conversion, 20 splits": ("conversion --cohort c --splits 20", "conversion('c', splits=20)"),
    "report": ("report -o report.html", "report('report.html')"),
    "sql": ("sql FROM/**/leaderboard", "query('FROM leaderboard')"),
    "withdraw": ("withdraw --cohort c 1", "withdraw('c', '1')"),
}
WARM = (
    "import cohortcast as c, time, torch, xgboost, cohortcast.migrations, scipy.stats; [getattr(c, n) for n "
    "in c.__all__]"
)


def new_visits(truth: pd.DataFrame, path: Path) -> None:
    last = truth.groupby("participant_id").tail(1).iloc[::100]
    last.assign(visit_date=last["visit_date"] + pd.Timedelta(days=365), age=last["age"] + 1).to_csv(path, index=False)


def time_size(size: str) -> list[dict]:
    """Python's time leaves out the imports, which a notebook pays once. It is left out for the longest step."""
    truth, rows = simulate_cohort(SIZES[size][0], scale=SIZES[size][1], seed=61), []
    with scratch_folder() as folder:
        (folder / "inbox").mkdir()
        truth.to_csv(folder / "inbox/week1.csv", index=False)
        for verb, (arguments, call) in VERBS.items():
            if size == "nacc" and verb not in ("ingest", "benchmark", "forecast"):
                continue
            if "1%" in verb:
                new_visits(truth, folder / "inbox/week2.csv")
            row = {"size": size, "verb": verb, "Python s": float("nan")}
            if size != "nacc" and (size, verb) != ("10x", "benchmark"):
                script = f"{WARM}; t = time.perf_counter(); c.{call}; print(time.perf_counter() - t)"
                if (db := folder / "cohortcast.duckdb").exists():
                    shutil.copy(db, folder / "twin.duckdb")
                row["Python s"] = float(
                    measured(["env", "COHORTCAST_DB=twin.duckdb", sys.executable, "-c", script], folder)[2]
                )
            row["command s"], row["peak GB"], _ = measured([*COMMAND, *arguments.split()], folder)
            rows.append(row)
    return rows


def paper_sized_report() -> None:
    """Twenty folds of every model on four cohorts. Only the rows matter here, so simple models stand in."""
    from common import ingest_simulated

    from cohortcast.models.carry_forward import CarryForward

    class Jittered(CarryForward):
        space = {"noise": range(1, 10)}  # noqa: RUF012

        def forecast(self, panel: object) -> pd.DataFrame:
            import numpy as np

            found = super().forecast(panel)
            return found * (1 + np.random.default_rng(hash(self.name) % 99).uniform(0, 0.1, found.shape)) + [
                0.1,
                0.1,
                0.1,
                0,
                0,
            ]

    with scratch_folder() as folder:
        for name in ("adni", "aibl", "macc", "oasis"):
            ingest_simulated(folder / "cohortcast.duckdb", name, seed=62)
        models = [type(f"model{n}", (Jittered,), {"name": f"model-{n}"}) for n in range(7)]
        whole = seconds(
            lambda: cohortcast.benchmark(
                "adni", "aibl,macc,oasis", models, folds=20, trials=2, db=folder / "cohortcast.duckdb"
            )
        )
        elapsed, peak, _ = measured([*COMMAND, "report", "-o", "report.html"], folder)
        count = int(cohortcast.query("SELECT count(*) FROM predictions", folder / "cohortcast.duckdb").iloc[0, 0])
        row = {"predictions": count, "run and statistics s": whole, "report s": elapsed, "peak GB": peak}
        show("A paper-sized run's report", [row | {"MB": (folder / "report.html").stat().st_size / 1e6}])


def prefect_overhead() -> None:
    from cohortcast.runtime.engine import import_prefect
    from cohortcast.runtime.local_server import local_server

    with scratch_folder() as folder:
        os.environ["PREFECT_HOME"] = str(folder / "prefect")
        simulate_cohort("adni", scale=0.1).to_csv(folder / "visits.csv", index=False)
        command = [*COMMAND, "ingest", "table", "visits.csv", "--cohort", "c", "--db"]
        direct = measured([*command, "direct.duckdb"], folder)[0]
        import_prefect()
        with local_server():
            from prefect.settings import get_current_settings

            api = get_current_settings().api
            settings = [f"PREFECT_API_URL={api.url}", f"PREFECT_API_AUTH_STRING={api.auth_string.get_secret_value()}"]
            flow = min(measured(["env", *settings, *command, f"{n}.duckdb"], folder)[0] for n in range(2))
    show("A clinic's ingest, with and without a Prefect API", [{"direct s": direct, "as a flow s": flow}])


def main(*parts: str) -> None:
    for part in parts or [*SIZES, "report", "prefect"]:
        if part in SIZES:
            show(f"The verbs at the size '{part}'", time_size(part))
        else:
            {"report": paper_sized_report, "prefect": prefect_overhead}[part]()
