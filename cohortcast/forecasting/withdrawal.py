"""Deleting the scikit-learn estimators that were fitted to someone who withdraws.

Nearest neighbours and kernel machines keep their training rows, and a deep tree a leaf for one person. Nothing tells
those from the harmless ones, so all go. The run's scores stay.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from cohortcast.console.progress import log
from cohortcast.evaluation import run_record
from cohortcast.models.estimator import holds_estimator, without_estimators
from cohortcast.models.training.search import Tuned
from cohortcast.schema import store
from cohortcast.schema.store import Connection


@contextmanager
def deleting_estimators(con: Connection, db: store.Database) -> Iterator[None]:
    """Around a withdrawal: afterwards, the runs that lost a training person lose their estimators."""
    before = _split_sizes(con)
    yield
    for run, _ in sorted(before - _split_sizes(con)):
        for model in store.rows(con, "SELECT model, archive FROM fitted_models WHERE run = ? AND fold = 0", run):
            if holds_estimator(model["archive"]):
                _empty(con, run, model["model"])
    # An interrupted run does not say whom it trained on. If it can be resumed, it fits these folds again.
    for path in run_record.folder_of(db, "").parent.glob("*/*/*.done"):
        if (tuned := Tuned.read(path)) and holds_estimator(tuned.archive):
            path.unlink(missing_ok=True)


def _split_sizes(con: Connection) -> set[tuple[str, int]]:
    return set(con.execute("SELECT run, count(*) FROM splits GROUP BY run").fetchall())


def _empty(con: Connection, run: str, model: str) -> None:
    ours = "WHERE run = ? AND model = ?"
    for row in store.rows(con, f"SELECT fold, archive FROM fitted_models {ours}", run, model):
        emptied = without_estimators(row["archive"])
        con.execute(f"UPDATE fitted_models SET archive = ? {ours} AND fold = ?", [emptied, run, model, row["fold"]])
    log.warning(f"The fitted {model} of '{run}' may have held their values, so it is deleted. Its scores stay.")
