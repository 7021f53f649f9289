"""Each model's overall score for each of a run's targets."""

from collections.abc import Sequence

import pandas as pd

from cohortcast.models.task import DIAGNOSIS, Task
from cohortcast.schema.connections import Connection, identifier, literal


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
