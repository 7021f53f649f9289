"""Each model's overall score for each of a run's targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.evaluation.slices import WITHOUT_DEMENTIA
from cohortcast.evaluation.stored_runs import read_runs
from cohortcast.models.paper import stored_task
from cohortcast.models.task import DIAGNOSIS, Task
from cohortcast.schema import store
from cohortcast.schema.connections import Connection, identifier, literal

_KEY = ["run", "model", "cohort"]


@dataclass
class Benchmarked:
    """`failures` has each failed model's error in full. It may quote data, so the stored `notes` hold only its kind."""

    run: str
    leaderboard: pd.DataFrame
    simulated: bool
    notes: list[str]
    failures: dict[str, str]
    # Each model's mAUC among the people who had no dementia at the origin of their forecasts.
    without_dementia: pd.DataFrame
    # The scores of the target `dementia`, by horizon.
    risks: pd.DataFrame

    def __str__(self) -> str:
        title = f"Run '{self.run}'" + (f": {SIMULATED}" if self.simulated else "")
        board = self.leaderboard
        if len(self.without_dementia):
            found = board[_KEY].merge(self.without_dementia, how="left")["mauc"]
            board = board.copy()
            board.insert(list(board).index("mauc") + 1, f"mauc_{WITHOUT_DEMENTIA}", found)
        tables = [own if "," in self.run else own.drop(columns="run") for own in (board, self.risks) if len(own)]
        notes = [note for note in self.notes if not any(text.startswith(note) for text in self.failures.values())]
        return "\n".join([title, "\n\n".join(map(frame_as_text, tables)), *self.failures.values(), *notes])


def summarise(db: store.Database, names: list[str], failures: dict[str, str]) -> Benchmarked:
    with store.read(db) as con:
        records = [record for name, record in read_runs(con).items() if name in names]
        board = read_leaderboard(con, names, stored_task(records[0]["settings"]))
        harder = read_leaderboard(con, names, Task((DIAGNOSIS,)), WITHOUT_DEMENTIA).dropna()
        risks = read_risk_scores(con, names)
    notes = list(dict.fromkeys(note for record in records for note in record["notes"]))
    simulated = any(record["simulated"] for record in records)
    return Benchmarked(",".join(names), board, simulated, notes, failures, harder, risks)


def read_risk_scores(con: Connection, runs: Sequence[str]) -> pd.DataFrame:
    metrics = ("auc", "brier", "observed_expected", "calibration_slope")
    columns = ", ".join(f"any_value(value) FILTER (metric = '{metric}') AS {metric}" for metric in metrics)
    query = f"""SELECT run, model, cohort, rtrim(stratum, 'y')::INTEGER AS years, {columns} FROM score_intervals
        WHERE analysis = 'risk' AND list_contains(?, run) GROUP BY ALL ORDER BY run, cohort, years, brier, model"""
    return con.execute(query, [list(runs)]).df()


def ranked_models(con: Connection, run: str, settings: dict) -> list[str]:
    """The trained models, by their scores on the training cohorts' test folds, which played no part in tuning.

    Those that forecast the most targets come first, and then those whose errors are nearest the least.
    """
    query = """
        WITH errors AS (
            SELECT model, avg(if(metric = 'mauc', 1 - value, value) ORDER BY cohort, fold) + 1e-9 AS error
                , min(error) OVER (PARTITION BY metric) AS least
            FROM scores SEMI JOIN fitted_models USING (run, model)
            WHERE run = $1 AND list_contains($2, cohort)
                AND (analysis = 'overall' AND list_contains($3, metric) OR analysis = 'risk' AND metric = 'brier')
            GROUP BY model, metric
        )
        SELECT model FROM (SELECT DISTINCT model FROM fitted_models WHERE run = $1) LEFT JOIN errors USING (model)
        GROUP BY model ORDER BY count(error) DESC, round(avg(error / least), 9), model"""
    return store.column(con, query, run, settings.get("train", []), stored_task(settings).metrics)


def read_leaderboard(con: Connection, runs: Sequence[str], task: Task, analysis: str = "overall") -> pd.DataFrame:
    """As the view `leaderboard`, with a column for each target, and the best at the first target first."""
    if not task.targets:
        return pd.DataFrame(columns=_KEY)
    columns = ", ".join(
        f"avg(value ORDER BY fold) FILTER (metric = {literal(metric)}) AS {identifier(metric)}"
        for metric in task.metrics
    )
    best = f"{identifier(task.metrics[0])} {'DESC' if task.targets[0] == DIAGNOSIS else 'ASC'}"
    query = f"""SELECT run, model, cohort, {columns} FROM scores WHERE analysis = ? AND list_contains(?, run)
        GROUP BY run, model, cohort ORDER BY run, cohort, {best}, model"""
    return con.execute(query, [analysis, list(runs)]).df()
