"""Everything, on small simulated cohorts."""

from dataclasses import dataclass
from pathlib import Path

from cohortcast.console.progress import log
from cohortcast.dataset.inventory import read_cohorts
from cohortcast.errors import UserError
from cohortcast.evaluation.leaderboard import Benchmarked
from cohortcast.evaluation.stored_runs import read_runs
from cohortcast.flows.benchmark import benchmark
from cohortcast.flows.conversion import Converted, conversion
from cohortcast.flows.forecast import forecast
from cohortcast.flows.ingest import ingest
from cohortcast.flows.manage import runs
from cohortcast.flows.report import report
from cohortcast.runtime.arguments import checked
from cohortcast.schema import store
from cohortcast.simulate import simulate_cohort, write_export
from cohortcast.simulate.images import write_caps

_SCALES = {"adni": 0.2, "aibl": 0.4, "macc": 0.25, "oasis": 0.12}
_MODELS = "carry-forward,l2c-xgbnw,l2c-fnn,l2c-delta"
_RUNS = ("simulated-demo", "simulated-conversion")


@dataclass
class Demonstrated:
    """The demo's two studies, and the path of its report."""

    benchmark: Benchmarked
    conversion: Converted
    report: Path

    def __str__(self) -> str:
        return f"{self.benchmark}\n\n{self.conversion}\n\nThe report, on the same simulated data: {self.report}"


@checked
def demo(*, db: store.Database = None) -> Demonstrated:
    """Write simulated exports beside the database, ingest them, run both studies, forecast and report.

    Its cohorts and runs are all named `simulated-...`. Running it again replaces them.

    Examples
    --------
    >>> cohortcast.demo(db="demo.duckdb").report
    """
    folder, names = store.locate(db).parent / "cohortcast-demo", [f"simulated-{name}" for name in _SCALES]
    if store.exists(db):
        with store.read_current(db) as con:
            stored = [*read_cohorts(con).items(), *read_runs(con).items()]
            if clash := {name for name, row in stored if not row["simulated"]} & {*names, *_RUNS}:
                raise UserError(
                    f"This database has real data under the name '{min(clash)}'. Give the demo another --db."
                )
        for run in set(runs(db=db)["run"]) & set(_RUNS):
            runs(delete=run, db=db)
    try:
        for cohort, (name, scale) in zip(names, _SCALES.items(), strict=True):
            log.info(f"Simulating and ingesting {cohort}.")
            truth = simulate_cohort(name, scale=scale)
            for adapter, path in write_export(name, truth, folder / name):
                ingest(adapter, path, cohort, replace=True, simulated=True, db=db)
            if name == "adni":
                write_caps(truth, folder / "caps")
    except OSError as error:
        raise UserError(f"Cannot write the simulated exports to {folder}: {error.strerror}.") from None
    scored = benchmark(names[0], names[1:], _MODELS, run=_RUNS[0], db=db)
    forecast(names[1], _RUNS[0], "l2c-delta", db=db)
    study = conversion(names[0], splits=20, images=folder / "caps", run=_RUNS[1], db=db)
    return Demonstrated(scored, study, report(folder / "report.html", run=_RUNS, db=db))
