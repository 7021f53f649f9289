"""Writing forecasts as a TADPOLE submission, and scoring them as the challenge does."""

import os
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.console.printing import replacing, write_csv
from cohortcast.console.progress import log
from cohortcast.dataset.cuts import visits_by_date
from cohortcast.dataset.duplicates import trained_people
from cohortcast.dataset.features import months_ahead, read_visits
from cohortcast.dataset.selections import read_selections
from cohortcast.errors import UserError, require_between, some
from cohortcast.evaluation.tadpole import NAMES, TARGETS, median_errors, score_submission, submission, with_intervals
from cohortcast.evaluation.tadpole_truth import read_truth, require_forecastable
from cohortcast.flows.outputs import output_path
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.runtime.arguments import checked
from cohortcast.schema import store
from cohortcast.schema.catalogue import DAYS_PER_MONTH


@checked
def tadpole(
    cohort: str,
    run: str,
    output: str | os.PathLike[str],
    *,
    model: str | None = None,
    start: str | None = None,
    months: int = 60,
    truth: str | os.PathLike[str] | None = None,
    db: store.Database = None,
) -> dict[str, float]:
    """Write a submission for the months from `start` (YYYY-MM; by default after the cohort's last visit).

    Only what was recorded before `start` is used. With a `truth` file in the layout of TADPOLE's D4, returns its
    mAUC and BCA, and MAE, WES and CPA for each numeric target. What is not a target of the run is blank.

    Examples
    --------
    >>> cohortcast.tadpole("adni", "first", "TADPOLE_Submission_Us.csv", start="2018-01", truth="TADPOLE_D4_corr.csv")
    """
    require_between("--months", months, 60, 360)
    path = output_path(db, output, ".csv")
    if truth and path == Path(truth).expanduser().resolve():
        raise UserError(f"{path} is the --truth file. Give the output another name.")
    with store.read_current(db) as con:
        stored = StoredModel.read(con, run, model)
        for sentence in stored.about:
            log.info(sentence)
        visits = read_visits(con, [cohort], task=stored.task).dropna(subset="visit_date")
        people = read_selections(con, [cohort])[0].members["participant_id"]
        errors = median_errors(con, run, stored.name)
        trained_until = max(trained_people(con, run, cohort)["last_visit"].dropna(), default=None)
    forecast_names = [target.name for target in stored.task.targets]
    if not {"diagnosis", *NAMES} & set(forecast_names):
        raise UserError(
            f"The run '{run}' forecasts none of TADPOLE's targets. Train one with --targets {','.join(TARGETS)}."
        )
    if not stored.gives_courses:
        raise UserError(f"{stored.name} gives only risks, which a submission has no place for. Choose another --model.")
    answers = read_truth(Path(truth).expanduser(), forecast_names) if truth else None
    if people.duplicated().any():
        raise UserError(
            f"A submission knows people by id alone, and '{cohort}' has {some(people[people.duplicated()])} in several "
            "cohorts. Write one for each cohort."
        )
    if visits.empty:
        raise UserError(f"A submission is by calendar month, and the cohort '{cohort}' has no dated visits.")
    try:
        first = pd.Period(start, "M") if start else visits["visit_date"].max().to_period("M") + 1
        if not 1900 <= first.year <= 2200:
            raise ValueError
    except ValueError:
        raise UserError(f"--start must be a month such as 2018-01, not '{start}'.") from None
    dates = pd.date_range(first.to_timestamp(), periods=months, freq="MS")
    if trained_until and pd.Timestamp(trained_until) >= dates[0]:
        raise UserError(
            f"The run '{run}' trained on people of '{cohort}', whose visits go on to {trained_until}. "
            "Choose a later --start, or train on a cohort that ends before it."
        )
    with store.read(db) as con:
        visits = visits_by_date(con, cohort, dates[0].date() - timedelta(days=1), stored.task)
    if visits.empty:
        raise UserError(f"The cohort '{cohort}' has no visit before {first}. Choose a later --start.")
    last = visits.drop_duplicates("person", keep="last")
    if truth and answers is not None:
        require_forecastable(Path(truth).name, answers, last.set_index("participant_id")["visit_date"])
    if absent := sorted(set(people) - set(last["participant_id"])):
        log.warning(f"{len(absent):,} people have no dated visit before {first}, and so no forecast: {some(absent)}.")
    horizons = (dates.to_numpy() - last[["visit_date"]].to_numpy()) / np.timedelta64(1, "D") / DAYS_PER_MONTH
    forecast = with_intervals(
        stored.forecast(visits, months_ahead(visits, horizons)), horizons.ravel(), errors, stored.task
    )
    table = submission(last["participant_id"].to_numpy(), dates, forecast)
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, list(table.columns), table.itertuples(index=False))
    return {} if answers is None else score_submission(table, answers)
