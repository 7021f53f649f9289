"""Each model's overall score for each of a run's targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.evaluation.stored_runs import read_runs
from cohortcast.models.paper import stored_task
from cohortcast.models.task import DIAGNOSIS, Task
from cohortcast.schema import store
from cohortcast.schema.connections import Connection, identifier, literal


@dataclass
class Benchmarked:
    """`failures` has each failed model's error in full. It may quote data, so the stored `notes` hold only its kind."""

    run: str
    leaderboard: pd.DataFrame
    simulated: bool
    notes: list[str]
    failures: dict[str, str]

    def __str__(self) -> str:
        title = f"Run '{self.run}'" + (f": {SIMULATED}" if self.simulated else "")
        board = self.leaderboard if "," in self.run else self.leaderboard.drop(columns="run")
        notes = [note for note in self.notes if not any(text.startswith(note) for text in self.failures.values())]
        return "\n".join([title, frame_as_text(board), *self.failures.values(), *notes])


def summarise(db: store.Database, names: list[str], failures: dict[str, str]) -> Benchmarked:
    with store.read(db) as con:
        records = [record for name, record in read_runs(con).items() if name in names]
        board = read_leaderboard(con, names, stored_task(records[0]["settings"]))
    notes = list(dict.fromkeys(note for record in records for note in record["notes"]))
    return Benchmarked(",".join(names), board, any(record["simulated"] for record in records), notes, failures)


def read_leaderboard(con: Connection, runs: Sequence[str], task: Task) -> pd.DataFrame:
    """As the view `leaderboard`, with a column for each target, and the best at the first target first."""
    columns = ", ".join(
        f"avg(value ORDER BY fold) FILTER (metric = {literal(metric)}) AS {identifier(metric)}"
        for metric in task.metrics
    )
    best = f"{identifier(task.metrics[0])} {'DESC' if task.targets[0] == DIAGNOSIS else 'ASC'}"
    query = f"""SELECT run, model, cohort, {columns} FROM scores WHERE analysis = 'overall' AND list_contains(?, run)
        GROUP BY run, model, cohort ORDER BY run, cohort, {best}, model"""
    return con.execute(query, [list(runs)]).df()
