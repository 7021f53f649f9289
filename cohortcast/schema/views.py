"""The views, with their comments. Each one's query is in `sql/views`."""

import sqlalchemy as sa

from cohortcast.schema.store import literal
from cohortcast.sql import render

_COHORT = {"cohort": "The cohort's name"}

VIEWS: dict[str, tuple[str, dict[str, str]]] = {
    "leaderboard": (
        "One row per run, model and cohort: the overall scores, averaged over folds",
        {
            "run": "The run's name",
            "model": "The model's name",
            **_COHORT,
            "mauc": "Multiclass AUC of the diagnosis; higher is better",
            "mmse_mae": "Mean absolute error of MMSE; lower is better",
            "ventricles_mae": "Mean absolute error of ventricles over ICV; lower is better",
        },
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
            "missing_mmse": "Share of timepoints with no MMSE",
            "missing_cdr_global": "Share of timepoints with no global CDR",
            "missing_mri": "Share of timepoints with no MRI volume",
            "issues": "Rows in data_issues",
        },
    ),
    "provenance": (
        "One row per stored value: the file and line that it came from",
        {
            **_COHORT,
            "participant_id": "The person's id",
            "month": "The timepoint's month; NULL for a value in participants",
            "column_name": "The column of timepoints or participants",
            "value": "The value as it arrived, as text",
            "path": "The source that was ingested",
            "file": "The file's name within its source",
            "line": "The row's number in the file",
            "sha256": "The hash of the file as it was read",
            "read_at": "When it was read, in UTC",
        },
    ),
}


def create_views(connection: sa.Connection) -> None:
    con = connection.connection.driver_connection
    assert con is not None
    con.execute("COMMENT ON TABLE alembic_version IS 'The format of this database'")
    con.execute("COMMENT ON COLUMN alembic_version.version_num IS 'The last migration that was applied'")
    for name, (comment, columns) in VIEWS.items():
        con.execute(f"CREATE OR REPLACE VIEW {name} AS {render(f'views/{name}')}")
        con.execute(f"COMMENT ON VIEW {name} IS {literal(comment)}")
        for column, text in columns.items():
            con.execute(f'COMMENT ON COLUMN {name}."{column}" IS {literal(text)}')
