"""A benchmark's folds as files, for a model that is built elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.console.printing import SIMULATED, write_csv
from cohortcast.console.progress import counted
from cohortcast.dataset.selections import PERSON
from cohortcast.evaluation.design import Design
from cohortcast.evaluation.splits import EXTERNAL
from cohortcast.models.panel import COVARIATES
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import CONVERTED, DIAGNOSES, L2C_MEASURES, L2C_REGIONS, MARKER

ANSWERS = "answers.csv"
# Months are written with few enough decimals to come back the same from any program.
DECIMALS = 4
_README = """The folds of the cohortcast run '{run}'.{simulated} These files hold participant data.

fold_N/train.csv   Every visit of the people to learn from. Fit on role 'train'; role 'validation' is for
                   tuning, stopping and calibrating.
fold_N/inputs.csv  What is known of the people to forecast.
                   In both, converted_M is 1 where the measure M was converted from another test.
answers.csv        A row for each fold and later visit of those people. Fill in: {columns}.
                   A numeric target T may also get a 90% interval in T_lower and T_upper, and a 50% one in
                   T_lower_50 and T_upper_50. A target that you do not forecast stays blank throughout.

Make each fold's answers from that fold's two files alone: the other folds' train.csv hold its true answers.
Then run: cohortcast submit --run {run} --model NAME answers.csv
"""


def answer_columns(task: Task) -> list[str]:
    return [name for target in task.targets for name in target.outputs]


def blank_rows(targets: pd.DataFrame, folds: int) -> pd.DataFrame:
    """A row for each visit and each fold that is tested on it, in that order."""
    if (targets["group"] == EXTERNAL).any():
        rows = targets.iloc[np.repeat(np.arange(len(targets)), folds)].assign(fold=np.tile(range(folds), len(targets)))
    else:
        rows = targets.assign(fold=targets["group"])
    return rows.assign(month=rows["month"].round(DECIMALS)).reset_index(drop=True)


def write_holdout(design: Design, record: dict, folder: Path) -> int:
    """Write what a built-in model gets, under the people's ids. Returns the number of answer rows."""
    overall = [own for own in design.test_sets if own.analysis == "overall"]
    histories = _named(design, design.cv.histories.visits)
    inputs = _named(design, pd.concat(own.panel.visits for own in overall)).drop_duplicates([*PERSON, "month"])
    for number in counted(range(design.cv.folds), "Writing folds", design.cv.folds):
        fold, own = design.cv.fold(number), folder / f"fold_{number}"
        own.mkdir()
        roles = dict.fromkeys(fold.train_people, "train") | dict.fromkeys(fold.validation_people, "validation")
        _write(histories.assign(role=histories.index.map(roles)).dropna(subset="role"), own / "train.csv")
        _write(inputs[inputs.index.isin(design.cv.tested_by(number))], own / "inputs.csv")
    rows = pd.concat(blank_rows(own.targets, design.cv.folds) for own in overall)
    rows = rows[["fold", *PERSON, "month", "age", "horizon"]].rename(columns={"horizon": "horizon_months"})
    rows = rows.drop_duplicates(["fold", *PERSON, "month"]).sort_values("fold", kind="stable")
    columns = answer_columns(design.task)
    _write(rows.round(DECIMALS).assign(**dict.fromkeys(columns)), folder / ANSWERS)
    about = {"run": record["run"], "simulated": f" {SIMULATED}." * record["simulated"], "columns": ", ".join(columns)}
    (folder / "README.txt").write_text(_README.format(**about), "utf-8")
    return len(rows)


def _named(design: Design, visits: pd.DataFrame) -> pd.DataFrame:
    """A panel's visits with the task's inputs, under the names of the tables, and indexed by person."""
    visits = visits.set_index("person")
    extra = [name for name in design.task.extra_inputs if name not in L2C_REGIONS]
    plain = {MARKER + name: name for name in extra if name not in ("role", *COVARIATES)}
    return pd.concat(
        [
            design.people.loc[visits.index, PERSON],
            visits["month"].round(DECIMALS),
            visits[["age", *COVARIATES]],
            visits["dx"].map(dict(enumerate(DIAGNOSES))).rename("diagnosis"),
            visits.filter(regex=f"^{CONVERTED}").rename(columns=_unprefixed),
            visits[[*L2C_MEASURES, *L2C_REGIONS, *(MARKER + name for name in extra)]].rename(columns=plain),
        ],
        axis=1,
    )


def _unprefixed(flag: str) -> str:
    return flag.replace(MARKER, "", 1)


def _write(rows: pd.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, list(rows.columns), rows.itertuples(index=False))
