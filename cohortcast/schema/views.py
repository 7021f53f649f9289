"""The views, with their comments. Each one's query is in `sql/views`."""

import sqlalchemy as sa

from cohortcast.schema.catalogue import L2C_ERRORS, L2C_SCORES, MAIN_SCORE
from cohortcast.schema.cohort_tables import STORED_RECORDS
from cohortcast.schema.harmonised_tables import HARMONISED_VIEWS
from cohortcast.schema.measure_tables import MEASURE_VIEWS
from cohortcast.schema.published import PUBLISHED
from cohortcast.schema.risk_tables import RISKS
from cohortcast.schema.run_tables import OWN_COLUMNS, TRUTH, VALUE
from cohortcast.schema.scale_tables import SCALE_VIEWS
from cohortcast.schema.store import literal
from cohortcast.schema.templates import render

_COHORT = {"cohort": "The cohort's name"}
_MODEL = {"run": "The run's name", "model": "The model's name", **_COHORT}
_ERRORS = {metric: f"Mean absolute error of {name}; lower is better" for metric, name in L2C_ERRORS.items()}
_METRICS = {"mauc": "Multiclass AUC of the diagnosis; higher is better", **_ERRORS}
_EXPERIMENT = {
    "population": "The experiments that share people and splits",
    "horizon_months": "The horizon",
    "model": "The classifier",
    "features": "The feature set",
    "published_balanced_accuracy": "The paper's balanced accuracy, on ADNI",
    "published_auc": "The paper's AUC, on ADNI",
}
_VALUE = _MODEL | {"participant_id": "The person's id", "horizon_months": "How far ahead the forecast looks"} | VALUE
_FOUND = {"month": "The visit's month", "truth": TRUTH}
_RATES = ["balanced_accuracy", "auc", "accuracy", "sensitivity", "specificity"]

VIEWS: dict[str, tuple[str, dict[str, str]]] = {
    **MEASURE_VIEWS,
    **SCALE_VIEWS,
    "records": (
        "The rows of stored_records, with a row for each value of a measure that a mapping declares",
        {each.name: str(each.comment) for each in STORED_RECORDS.columns if each.name != "marker_values"}
        | {"marker": "The name of such a measure", "marker_value": "That measure's value"},
    ),
    **HARMONISED_VIEWS,
    "leaderboard": ("One row per run, model and cohort: the overall scores, averaged over folds", _MODEL | _METRICS),
    "reference_scores": (
        "One row per model and dataset: the scores that Zhang et al. released, from the real cohorts",
        {"model": _MODEL["model"], "dataset": "adni, aibl, macc or oasis3", **_METRICS},
    ),
    "reference_comparison": (
        "The leaderboard beside the published scores, for runs of the paper's task on real ADNI",
        _MODEL | _METRICS | {f"reference_{name}": f"The published {name}" for name in _METRICS},
    ),
    "dementia_risk": (
        "One row per model and forecast person who was alive, and had never had dementia, at the origin",
        _MODEL
        | {"participant_id": "The person's id", "origin_date": "Date of the last visit used, or the date of --as-of"}
        | {risk.name: str(risk.comment) for risk in RISKS}
        | {
            "years_since_origin": "How old the origin is today; NULL if the visits have no dates",
            "has_newer_visits": "True if the person has a timepoint after the origin",
            "trained_on": "True if the run trained on this id; NULL for a model from a file",
        },
    ),
    "live_error": (
        "One row per model, cohort and year ahead: the error on the visits in monitoring",
        _MODEL
        | {
            "horizon_year": "The year after the last visit used, from 1",
            "visits": "The number of visits",
            **_ERRORS,
            "diagnosis_accuracy": "Share of visits with the most probable diagnosis",
            f"{MAIN_SCORE}_coverage": f"Share of {MAIN_SCORE} scores inside the 90% interval",
        },
    ),
    "predicted_values": (
        "One row per numeric target, target visit, model and fold",
        _VALUE | _FOUND | {"fold": "The fold, from 0"},
    ),
    "forecast_values": ("One row per numeric target, person and future month", _VALUE),
    "monitored_values": (
        "One row per numeric target, model and visit that arrived after a forecast",
        _VALUE | _FOUND,
    ),
    "live_value_error": (
        "One row per numeric target, model, cohort and year ahead: the error on the visits in monitored_values",
        _MODEL
        | {
            "target": VALUE["target"],
            "horizon_year": "The year after the last visit used, from 1",
            "visits": "The number of visits with a value",
            "mae": "Mean absolute error",
            "coverage": "Share of values inside the 90% interval",
        },
    ),
    "baselines": (
        "One row per person with a diagnosis: the first visit that has one",
        {
            **_COHORT,
            "participant_id": "The person's id",
            "month": "The visit's month",
            "diagnosis": "Its diagnosis",
            "amyloid": "Its amyloid status, by the first of amyloid_cutoffs that it has",
            "amyloid_group": "CN-negative or AD-positive; otherwise NULL",
            "amyloid_by": "The measure that gave the status",
        },
    ),
    "conversion_reference": ("One row per experiment of Samper-González et al., Tables 2 to 8", _EXPERIMENT),
    "conversion_summary": (
        "One row per run, cohort and experiment: the means over splits, beside the paper's under --paper-tables",
        {"run": "The run's name", **_COHORT, **_EXPERIMENT}
        | {name: f"Mean {name.replace('_', ' ')}" for name in _RATES},
    ),
    "cohort_summary": (
        "One row per cohort: sizes, follow-up and missingness",
        {
            **_COHORT,
            "simulated": "True if the data came from the simulator",
            "participants": "People",
            "timepoints": "Visits and lone scans",
            "followed": "People with two or more timepoints",
            "mean_visits": "Timepoints per person",
            "mean_follow_up_years": "Years from the first timepoint to the last, per person",
            "missing_diagnosis": "Share of timepoints with no diagnosis",
            **{f"missing_{name}": f"Share of timepoints with no {name}" for name in L2C_SCORES},
            "missing_mri": "Share of timepoints with no MRI volume",
            "issues": "Rows in data_issues",
        },
    ),
    "provenance": (
        "One row per stored value: the file and line that it came from",
        {
            **_COHORT,
            "participant_id": "The person's id",
            "month": "The timepoint's month; NULL for a value in participants, a site or a scanner",
            "column_name": "The measure, or the column of participants",
            "value": "The value as it arrived: the cell's own text, where it was decoded or converted",
            "path": "The source that was ingested",
            "file": "The file's name within its source",
            "line": "The row's number in the file",
            "sha256": "The hash of the file as it was read",
            "read_at": "When it was read, in UTC",
            "stored": "The value that it became, as text",
        },
    ),
}


def create_views(connection: sa.Connection) -> None:
    con = connection.connection.driver_connection
    assert con is not None
    con.execute("COMMENT ON TABLE alembic_version IS 'The format of this database'")
    con.execute("COMMENT ON COLUMN alembic_version.version_num IS 'The last migration that was applied'")
    for name, (comment, columns) in VIEWS.items():
        query = render(f"views/{name}", published=PUBLISHED, own_columns=OWN_COLUMNS)
        con.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        con.execute(f"COMMENT ON VIEW {name} IS {literal(comment)}")
        for column, text in columns.items():
            con.execute(f'COMMENT ON COLUMN {name}."{column}" IS {literal(text)}')
