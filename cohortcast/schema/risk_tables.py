"""The tables that hold risks of dementia."""

import sqlalchemy as sa

from cohortcast.schema.catalogue import RISK_YEARS
from cohortcast.schema.columns import cohort, column, person, table
from cohortcast.schema.run_tables import run_name


def _model() -> list[sa.Column]:
    return [run_name(), column("model", "text", "The model's name")]


def _years() -> sa.Column:
    return column("years", "integer", "Years after the landmark")


table(
    "risk_predictions",
    "One row per tested person, horizon, model and fold",
    "run model fold cohort participant_id years",
    *_model(),
    column("fold", "integer", "The fold, from 0"),
    *person(),
    _years(),
    column("p_dementia", "number", "The chance of dementia by then", required=True),
    column("p_death", "number", "The chance of dying without it by then; NULL if deaths are not known"),
)

table(
    "risk_calibration",
    "One row per model, cohort, horizon and group of tested people with similar risks",
    "run model cohort years risk_group",
    *_model(),
    cohort(),
    _years(),
    column("risk_group", "integer", "From 1, the lowest risks"),
    column("people", "integer", "The number of people in it", required=True),
    column("predicted", "number", "Their mean risk", required=True),
    column("observed", "number", "The share with dementia by then, by Aalen-Johansen", required=True),
    column("ci_lower", "number", "Lower end of its 95% interval"),
    column("ci_upper", "number", "Upper end of its 95% interval"),
)

table(
    "net_benefit",
    "One row per model, cohort, horizon and threshold: a decision curve",
    "run model cohort years threshold",
    *_model(),
    cohort(),
    _years(),
    column("threshold", "number", "The risk from which someone would be treated"),
    column(
        "net_benefit", "number", "Cases found per person, less others treated at the threshold's odds", required=True
    ),
    column("treat_all", "number", "The same if everyone were treated", required=True),
)

RISKS = [
    *(column(f"risk_{n}y", "number", f"The chance of dementia within {n} year(s) of the origin") for n in RISK_YEARS),
    *(column(f"death_{n}y", "number", f"The chance of dying without it within {n} year(s)") for n in RISK_YEARS),
    column("from_hazards", "boolean", "False for the highest monthly probability of dementia so far", required=True),
    column("deaths_known", "boolean", "False if the risk is among survivors, and so overstated", required=True),
    column("outside_training", "boolean", "True if a last value is outside the central 98% of the training visits"),
]

table(
    "risk_forecasts",
    "One row per forecast person and model; dementia_risk shows those to whom it applies",
    "run model cohort participant_id",
    *_model(),
    *person(),
    column("origin_date", "date", "Date of the last visit used, or the date of --as-of"),
    column("origin_day", "number", "Its clock_day", required=True),
    *RISKS,
)
