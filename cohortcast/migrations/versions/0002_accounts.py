"""An account of all that is read, users' own measures and targets, selections, and common scales."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_COHORT = "The cohort's name"
_SOURCE = "The source's number in its cohort; a higher one wins"
_LINE = "The row's number in the file, as a spreadsheet shows it"
_FILE = "The file's name within its source"
_SELECTION = "The selection's name"
# fmt: off
_OF_VISITS = [
    ("moca_adjusted", sa.Double, "MoCA with the point for 12 or fewer years of education (0 to 30 points)"),
    ("craft_immediate", sa.Double, "Craft Story 21, immediate recall, paraphrase scoring (0 to 25 points)"),
    ("tau_pet", sa.Double, "Tau PET, the temporal meta-region's uptake (0.3 to 8 SUVR)"),
    ("plasma_nfl", sa.Double, "Plasma neurofilament light, Quanterix (0 to 2,000 pg/mL)"),
    ("plasma_gfap", sa.Double, "Plasma GFAP, Quanterix (0 to 10,000 pg/mL)"),
    ("site", sa.String, "The centre that saw the person"),
    ("scanner", sa.String, "The scanner that took the scan"),
]
_COLUMNS = [
    ("cohorts", "ids", sa.String, "Whether ids that differ only in spelling are the same person; NULL until the user says"),
    ("cohorts", "rules", sa.Integer, "The version of the rules by which its timepoints were derived"),
    ("sources", "home", sa.String, "The database's folder when the paths were stored; what lies under it moves with it"),
    ("sources", "own_date_order", sa.String, "The order of dates that it proved, or that the user gave"),
    ("sources", "from_simulator", sa.Boolean, "True if the data came from the simulator"),
    ("sources", "rules", sa.Integer, "The version of the rules by which it was read"),
    ("source_files", "arrival", sa.Integer, "The file's place in the order in which its source's files arrived"),
    ("source_files", "size", sa.Double, "The file's size in bytes"),
    ("source_files", "fields", sa.String, "The fields that it has columns for, separated by spaces"),
    ("source_files", "memo", sa.String, "What lets the next reading take over its rows, as JSON; NULL if it must be read again"),
    ("records", "screening", sa.Boolean, "True at a screening; someone who was only screened is not a participant"),
    ("records", "joins_visit", sa.Boolean, "True for a form that joins the nearest visit, as a scan does"),
    ("records", "unstaged", sa.Boolean, "True if the person fits no stage, which overrules an earlier record's diagnosis"),
    ("records", "age_is_bound", sa.Boolean, "True if the person is at least the stated age, as in 89+"),
    ("records", "source_table", sa.String, "The adapter's table that the row belongs to"),
    ("records", "cells", sa.String, "The cells that were decoded or converted, as they were: a line of field=text for each"),
    *((table, *column) for table in ("records", "timepoints") for column in _OF_VISITS),
    ("records", "died", sa.Boolean, "True if the person has died, whether or not the time is known"),
    ("records", "death_date", sa.String, "Date of death, or only its month or year"),
    ("records", "death_month", sa.Double, "Time of death, from the origin of month (-600 to 1,500 months)"),
    ("records", "death_age", sa.Double, "Age at death (0 to 125 years)"),
    ("records", "last_contact_date", sa.String, "Date of the last contact, or only its month or year"),
    ("records", "last_contact_month", sa.Double, "Time of the last contact, from the origin of month (-600 to 1,500 months)"),
    ("records", "last_contact_age", sa.Double, "Age at the last contact (0 to 125 years)"),
    ("participants", "died", sa.Boolean, "False if no death is recorded; NULL if the cohort records none, or it is unreadable"),
    ("participants", "death_month_earliest", sa.Double, "The earliest month in which they can have died; NULL if not known"),
    ("participants", "death_month_latest", sa.Double, "The latest such month; the same, if the time is exact"),
    ("participants", "last_contact_month_earliest", sa.Double, "The last month at which they were surely alive"),
    ("participants", "last_contact_month_latest", sa.Double, "The latest month in which the last contact or visit can have been"),
    ("withdrawals", "key_sha256", sa.String, "The hash of what all spellings of the id share; NULL if it is not known"),
]


def upgrade() -> None:
    for table, name, kind, comment in _COLUMNS:
        op.add_column(table, sa.Column(name, kind, comment=comment))
    _add_tables()
    _add_other_targets()
    _widen_actions()
    _add_measures()
    _add_selections()
    _add_scales()
    _add_intervals()
    _add_risks()
    _add_harmonisations()
    _pack_markers()
    _reword()
    _drop_key("l2c_features", ["cohort", "participant_id", "history_month", "target_month"])
    op.execute("UPDATE cohorts SET rules = 1")
    op.execute(
        """UPDATE participants SET last_contact_month_earliest = month, last_contact_month_latest = month
        FROM (SELECT cohort, participant_id, max(month) AS month FROM timepoints GROUP BY ALL) AS last
        WHERE (last.cohort, last.participant_id) = (participants.cohort, participants.participant_id)"""
    )
    op.execute("UPDATE stored_records SET source_table = file")
    # A --replace was remembered unasked. So was the date order of three adapters, whether or not a date proved it.
    op.execute(
        """UPDATE sources SET
            rules = 1, from_simulator = simulated, on_vanish = replace(on_vanish, 'replace', 'refuse')
            , own_date_order = CASE
                WHEN cohorts.cohort NOT IN (SELECT cohort FROM sources WHERE adapter IN ('adni', 'aibl', 'bids'))
                THEN cohorts.date_order
            END
        FROM cohorts WHERE cohorts.cohort = sources.cohort"""
    )


def _drop_key(table: str, key: list[str]) -> None:
    """DuckDB cannot, so the table is made again as it is, with any column that the user added."""
    con = op.get_bind().connection.driver_connection
    assert con is not None
    ours = f"WHERE database_name = current_database() AND schema_name = 'main' AND table_name = '{table}'"
    ((definition,),) = con.execute(f"SELECT sql FROM duckdb_tables() {ours}").fetchall()
    comments = con.execute(
        f"""SELECT 'COMMENT ON ' || what || ' IS ''' || replace(comment, '''', '''''') || '''' FROM (
            SELECT 'TABLE {table}' AS what, comment FROM duckdb_tables() {ours}
            UNION ALL SELECT 'COLUMN {table}."' || replace(column_name, '"', '""') || '"', comment FROM duckdb_columns() {ours}
        ) WHERE comment IS NOT NULL"""
    ).fetchall()
    con.execute(f"ALTER TABLE {table} RENAME TO {table}_with_key")
    con.execute(definition.replace(f", PRIMARY KEY({', '.join(key)})", ""))
    for name in key:
        con.execute(f"ALTER TABLE {table} ALTER {name} SET NOT NULL")
    con.execute(f"INSERT INTO {table} FROM {table}_with_key; DROP TABLE {table}_with_key")
    for (comment,) in comments:
        con.execute(comment)


def _reword() -> None:
    for table in ("stored_records", "timepoints"):
        op.execute(f"COMMENT ON COLUMN {table}.moca IS 'Montreal Cognitive Assessment, without the point for education (0 to 30 points)'")
    for column in ("l2c_features.target_", "predictions.true_", "monitoring.true_"):
        op.execute(f"COMMENT ON COLUMN {column}ventricles_icv IS 'Lateral and inferior lateral ventricles, over ICV (0 to 1)'")
    for table in ("predictions", "forecasts", "monitoring"):
        for name in ("mmse", "ventricles_icv"):
            op.execute(f"COMMENT ON COLUMN {table}.{name} IS 'Forecast {name}'")


def _pack_markers() -> None:
    """A record holds any number of a user's measures, and the view `records` shows them one to a row, as before."""
    op.execute("ALTER TABLE records RENAME TO stored_records")
    op.execute("ALTER TABLE stored_records RENAME marker_value TO marker_values")
    op.execute("ALTER TABLE stored_records ALTER marker_values TYPE MAP(VARCHAR, DOUBLE) USING CASE WHEN marker IS NOT NULL THEN map([marker], [marker_values]) END")
    op.execute("ALTER TABLE stored_records DROP marker")
    op.execute("COMMENT ON TABLE stored_records IS 'One row per visit, scan or person as it arrived, checked but not merged, and one for its measures of your own'")
    op.execute("COMMENT ON COLUMN stored_records.marker_values IS 'The measures that a mapping declares'")
    # DuckDB cannot drop a key, so the table is made again.
    op.execute("CREATE TEMP TABLE markers_before AS FROM markers")
    op.drop_table("markers")
    op.create_table(
        "markers",
        *_person(),
        sa.Column("month", sa.Double, nullable=False, comment="The timepoint's month"),
        _key("marker", "The measure's name"),
        sa.Column("value", sa.Double, nullable=False, comment="Its value; for a category, its place among the levels, from 0"),
        comment="One row per timepoint and measure of the user's own: declared by a mapping, or defined",
    )
    op.execute("INSERT INTO markers BY NAME FROM markers_before")
    op.execute("DROP TABLE markers_before")


def _add_tables() -> None:
    op.create_table(
        "unread",
        sa.Column("cohort", sa.String, nullable=False, comment=_COHORT),
        sa.Column("source", sa.Integer, nullable=False, comment=_SOURCE),
        sa.Column("file", sa.String, nullable=False, comment=f"{_FILE}, or a pattern that stands for many"),
        sa.Column("line", sa.Integer, comment=f"{_LINE}; NULL for a whole file or column"),
        sa.Column("column_name", sa.String, comment="The column; NULL for a whole file or row"),
        sa.Column("reason", sa.String, nullable=False, comment="Why it was left out"),
        comment="One row per file, sheet, column, row or cell of a source that was left out, though nothing is wrong with it",
    )
    op.create_table(
        "withdrawal_origins",
        sa.Column("cohort", sa.String, nullable=False, comment=_COHORT),
        sa.Column("sha256", sa.String, nullable=False, comment="The hash of the path, or of the file's bytes"),
        sa.PrimaryKeyConstraint("cohort", "sha256"),
        comment="One row per path and file of a cohort with withdrawals, by which its data is known under another name",
    )


def _add_measures() -> None:
    def described() -> list[sa.Column]:
        return [
            sa.Column("name", sa.String, nullable=False, comment="The measure's name"),
            sa.Column("description", sa.String, comment="What it measures"),
            sa.Column("unit", sa.String, comment="Its unit"),
            sa.Column("minimum", sa.Double, comment="The lowest valid value"),
            sa.Column("maximum", sa.Double, comment="The highest valid value"),
        ]

    op.create_table(
        "declared_measures",
        sa.Column("cohort", sa.String, nullable=False, comment=_COHORT),
        sa.Column("source", sa.Integer, nullable=False, autoincrement=False, comment="The source's number in its cohort"),
        *described(),
        sa.Column("levels", sa.String, comment="Its valid values, as a JSON list"),
        sa.Column("categorical", sa.Boolean, nullable=False, comment="True if its levels are words"),
        sa.PrimaryKeyConstraint("cohort", "source", "name"),
        comment="One row per source and measure of the user's own that it gives",
    )
    op.create_table(
        "defined_measures",
        *described(),
        sa.Column("expression", sa.String, nullable=False, comment="The SQL that works it out from other measures of the same visit"),
        sa.Column("checked_sql", sa.String, nullable=False, comment="The expression as it is run"),
        sa.Column("inputs", sa.String, nullable=False, comment="The measures that it reads, as a JSON list"),
        sa.PrimaryKeyConstraint("name"),
        comment="One row per measure that is worked out from others",
    )
    op.execute("INSERT INTO declared_measures BY NAME SELECT DISTINCT cohort, source, marker AS name, false AS categorical FROM records WHERE marker IS NOT NULL")


def _key(name: str, comment: str) -> sa.Column:
    return sa.Column(name, sa.String, nullable=False, comment=comment)


def _person() -> list[sa.Column]:
    return [_key("cohort", "The cohort's name"), _key("participant_id", "The person's id in the cohort, as text")]


def _step() -> list[sa.Column]:
    return [
        _key("selection", _SELECTION),
        sa.Column("step", sa.Integer, nullable=False, autoincrement=False, comment="The condition's place; step 0 is everyone"),
        sa.Column("condition", sa.String, comment="The condition as it was given; at step 0, where the people come from"),
        sa.Column("people", sa.Integer, nullable=False, comment="How many are left after it"),
    ]


def _add_selections() -> None:
    op.create_table(
        "selections",
        _key("selection", _SELECTION),
        _key("drawn_from", "The cohorts and selections that it chooses from, as a JSON list"),
        _key("conditions", "Each condition's text, checked SQL and inputs, as a JSON list"),
        sa.PrimaryKeyConstraint("selection"),
        comment="One row per named group of people",
    )
    op.create_table(
        "selection_steps",
        *_step(),
        sa.PrimaryKeyConstraint("selection", "step"),
        comment="One row per condition of a selection, after step 0 for everyone",
    )
    op.create_table(
        "selection_members",
        _key("selection", _SELECTION),
        *_person(),
        sa.PrimaryKeyConstraint("selection", "cohort", "participant_id"),
        comment="One row per person who is in a selection now",
    )
    op.create_table(
        "run_steps",
        _key("run", "The run's name"),
        *_step(),
        sa.PrimaryKeyConstraint("run", "selection", "step"),
        comment="One row per step of each selection that a run used, as it was then",
    )
    op.create_table(
        "run_members",
        _key("run", "The run's name"),
        _key("selection", "The cohort or selection that the run was given, under which its scores stand"),
        *_person(),
        sa.PrimaryKeyConstraint("run", "selection", "cohort", "participant_id"),
        comment="One row per person of each cohort or selection that a run used, as it was then",
    )
    op.add_column("standing_forecasts", sa.Column("as_of", sa.Date, comment="The date by which what they use had been recorded; NULL if they use everything"))
    op.add_column("standing_forecasts", sa.Column("asked_at", sa.DateTime, comment="When they were asked for, in UTC; a person in several gets the latest"))


def _add_scales() -> None:
    taken, stood_for = "The measure that was taken", "The measure that it stands in for"
    op.create_table(
        "own_crosswalks",
        _key("from_measure", taken),
        _key("to_measure", stood_for),
        _key("points", "Each value with its equivalent, as a JSON list; empty if it is off"),
        sa.Column("reference", sa.String, comment="Where it was published"),
        sa.PrimaryKeyConstraint("from_measure", "to_measure"),
        comment="One row per crosswalk that the user added, or switched off",
    )
    op.create_table(
        "own_cutoffs",
        _key("measure", "The measure"),
        sa.Column("cutoff", sa.Double, nullable=False, comment="Its cut-off"),
        sa.PrimaryKeyConstraint("measure"),
        comment="One row per amyloid cut-off that the user changed",
    )
    op.create_table(
        "equivalents",
        *_person(),
        sa.Column("month", sa.Double, nullable=False, comment="The timepoint's month"),
        _key("measure", stood_for),
        sa.Column("value", sa.Double, nullable=False, comment="The equivalent"),
        _key("from_measure", taken),
        sa.Column("from_value", sa.Double, nullable=False, comment="Its value; a MoCA's has the point for education"),
        sa.Column("education_unknown", sa.Boolean, comment="True if a MoCA got no point only because education is not known"),
        sa.PrimaryKeyConstraint("cohort", "participant_id", "month", "measure"),
        comment="One row per timepoint and measure that it lacks, converted from one that it has. It is an input, never a truth.",
    )


def _add_harmonisations() -> None:
    name, measure = "The harmonisation's name", "The measure's name"
    op.create_table(
        "harmonisations",
        sa.Column("name", sa.String, primary_key=True, comment=name),
        sa.Column("cohorts", sa.String, nullable=False, comment="The cohorts and selections that it covers, as a JSON list"),
        sa.Column("measures", sa.String, nullable=False, comment="The measures and families that were asked for, as a JSON list"),
        sa.Column("site_is", sa.String, nullable=False, comment="What counts as a site"),
        sa.Column("terms", sa.String, nullable=False, comment="Each kept covariate, once for each level of a category, as a JSON list"),
        sa.Column("reference", sa.String, comment="The site whose scale all take; NULL for their common one"),
        sa.Column("fitted_at", sa.DateTime, nullable=False, comment="When it was estimated, in UTC"),
        sa.CheckConstraint("site_is IN ('site', 'scanner', 'cohort')"),
        comment="One row per removal of site effects",
    )
    op.create_table(
        "harmonised_measures",
        sa.Column("name", sa.String, primary_key=True, comment=name),
        sa.Column("measure", sa.String, primary_key=True, comment=measure),
        sa.Column("intercept", sa.Double, nullable=False, comment="The expected value when every term is 0"),
        sa.Column("coefficients", sa.String, nullable=False, comment="The effect of each of the harmonisation's terms, as a JSON list"),
        sa.Column("spread", sa.Double, nullable=False, comment="The standard deviation about the expected value"),
        comment="One row per harmonisation and measure: what is expected of a person, at any site",
    )
    op.create_table(
        "site_effects",
        sa.Column("name", sa.String, primary_key=True, comment=name),
        sa.Column("measure", sa.String, primary_key=True, comment=measure),
        sa.Column("cohort", sa.String, primary_key=True, comment="The cohort's name"),
        sa.Column("site", sa.String, primary_key=True, comment="The site, scanner or cohort"),
        sa.Column("people", sa.Integer, nullable=False, comment="How many the estimates rest on"),
        sa.Column("shift", sa.Double, nullable=False, comment="What the site adds, in the measure's unit"),
        sa.Column("scale", sa.Double, nullable=False, comment="The factor by which it widens the differences between people"),
        comment="One row per harmonisation, measure and site of a cohort",
    )
    op.add_column(
        "standing_forecasts",
        sa.Column("factors", sa.String, comment="Under --harmonise, what each cohort's volumes are multiplied by, as JSON"),
    )


def _add_intervals() -> None:
    op.create_table(
        "score_intervals",
        _key("run", "The run's name"),
        _key("model", "The model's name"),
        _key("cohort", _COHORT),
        _key("analysis", "As in scores, or conversion"),
        _key("stratum", "As in scores; in a conversion study, its population, horizon and features"),
        _key("metric", "What is measured"),
        sa.Column("value", sa.Double, nullable=False, comment="The mean"),
        sa.Column("ci_lower", sa.Double, comment="Lower end of the interval; NULL if no fold has two people"),
        sa.Column("ci_upper", sa.Double, comment="Upper end of the interval"),
        sa.PrimaryKeyConstraint("run", "model", "cohort", "analysis", "stratum", "metric"),
        comment="One row per score of a model on a cohort: its mean over folds or splits, with a 95% interval over people",
    )
    for table in ("scores", "comparisons"):
        op.execute(f"COMMENT ON COLUMN {table}.analysis IS 'overall, without_dementia (at the origin), input_visits, year, ad_only, subgroup or risk'")


def _add_risks() -> None:
    def model() -> list[sa.Column]:
        return [_key("run", "The run's name"), _key("model", "The model's name")]

    def given(name: str, kind: type, comment: str) -> sa.Column:
        return sa.Column(name, kind, nullable=False, comment=comment)

    years, horizons = "Years after the landmark", (1, 3, 5, 10)
    op.create_table(
        "risk_predictions",
        *model(),
        given("fold", sa.Integer, "The fold, from 0"),
        *_person(),
        given("years", sa.Integer, years),
        given("p_dementia", sa.Double, "The chance of dementia by then"),
        sa.Column("p_death", sa.Double, comment="The chance of dying without it by then; NULL if deaths are not known"),
        sa.PrimaryKeyConstraint("run", "model", "fold", "cohort", "participant_id", "years"),
        comment="One row per tested person, horizon, model and fold",
    )
    op.create_table(
        "risk_calibration",
        *model(),
        _key("cohort", _COHORT),
        given("years", sa.Integer, years),
        given("risk_group", sa.Integer, "From 1, the lowest risks"),
        given("people", sa.Integer, "The number of people in it"),
        given("predicted", sa.Double, "Their mean risk"),
        given("observed", sa.Double, "The share with dementia by then, by Aalen-Johansen"),
        sa.Column("ci_lower", sa.Double, comment="Lower end of its 95% interval"),
        sa.Column("ci_upper", sa.Double, comment="Upper end of its 95% interval"),
        sa.PrimaryKeyConstraint("run", "model", "cohort", "years", "risk_group"),
        comment="One row per model, cohort, horizon and group of tested people with similar risks",
    )
    op.create_table(
        "net_benefit",
        *model(),
        _key("cohort", _COHORT),
        given("years", sa.Integer, years),
        given("threshold", sa.Double, "The risk from which someone would be treated"),
        given("net_benefit", sa.Double, "Cases found per person, less others treated at the threshold's odds"),
        given("treat_all", sa.Double, "The same if everyone were treated"),
        sa.PrimaryKeyConstraint("run", "model", "cohort", "years", "threshold"),
        comment="One row per model, cohort, horizon and threshold: a decision curve",
    )
    op.create_table(
        "risk_forecasts",
        *model(),
        *_person(),
        sa.Column("origin_date", sa.Date, comment="Date of the last visit used, or the date of --as-of"),
        given("origin_day", sa.Double, "Its clock_day"),
        *(sa.Column(f"risk_{n}y", sa.Double, comment=f"The chance of dementia within {n} year(s) of the origin") for n in horizons),
        *(sa.Column(f"death_{n}y", sa.Double, comment=f"The chance of dying without it within {n} year(s)") for n in horizons),
        given("from_hazards", sa.Boolean, "False for the highest monthly probability of dementia so far"),
        given("deaths_known", sa.Boolean, "False if the risk is among survivors, and so overstated"),
        sa.Column("outside_training", sa.Boolean, comment="True if a last value is outside the central 98% of the training visits"),
        sa.PrimaryKeyConstraint("run", "model", "cohort", "participant_id"),
        comment="One row per forecast person and model; dementia_risk shows those to whom it applies",
    )
    for name, about in [("auc", "time-dependent AUC"), ("calibration_slope", "calibration slope")]:
        for end, which in [("", "The"), ("_lower", "Lower 95% limit of the"), ("_upper", "Upper 95% limit of the")]:
            op.add_column("conversion_calibration", sa.Column(name + end, sa.Double, comment=f"{which} {about}"))
    op.execute("COMMENT ON TABLE conversion_calibration IS 'One row per feature set: the held-out risks of everyone with MCI at baseline, against what followed'")
    op.execute("COMMENT ON COLUMN conversion_calibration.kaplan_meier IS 'The share who convert by the horizon; where deaths are known, by Aalen-Johansen'")
    highest = (f"CASE WHEN max(horizon_months) >= {12 * n} THEN max(p_dem) FILTER (horizon_months <= {12 * n}) END AS risk_{n}y" for n in horizons)
    op.execute(
        f"""INSERT INTO risk_forecasts BY NAME
        SELECT run, model, cohort, participant_id, origin_date, origin_day, false AS from_hazards, false AS deaths_known, {", ".join(highest)}
        FROM forecasts GROUP BY ALL"""
    )


def _add_other_targets() -> None:
    def key(name: str, kind: type, comment: str) -> sa.Column:
        return sa.Column(name, kind, nullable=False, autoincrement=False, comment=comment)

    def model() -> list[sa.Column]:
        return [key("run", sa.String, "The run's name"), key("model", sa.String, "The model's name")]

    def person() -> list[sa.Column]:
        return [key("cohort", sa.String, _COHORT), key("participant_id", sa.String, "The person's id in the cohort, as text")]

    def value() -> list[sa.Column]:
        return [
            key("target", sa.String, "The measure that is forecast"),
            sa.Column("value", sa.Double, comment="The forecast"),
            sa.Column("lower", sa.Double, comment="Lower end of the 90% interval"),
            sa.Column("upper", sa.Double, comment="Upper end of the 90% interval"),
            sa.Column("lower_50", sa.Double, comment="Lower end of the 50% interval"),
            sa.Column("upper_50", sa.Double, comment="Upper end of the 50% interval"),
        ]

    truth = "The value as measured; NULL if the visit has none"
    op.create_table(
        "other_predictions",
        *model(),
        key("fold", sa.Integer, "The fold, from 0"),
        *person(),
        key("month", sa.Double, "Month of the target visit"),
        key("horizon_months", sa.Double, "Months from the last input visit to the target"),
        *value(),
        sa.Column("truth", sa.Double, comment=truth),
        sa.PrimaryKeyConstraint("run", "model", "fold", "cohort", "participant_id", "month", "target"),
        comment="One row per target visit, model, fold and target that predictions has no column for; predicted_values has both",
    )
    op.create_table(
        "other_forecasts",
        *model(),
        *person(),
        key("horizon_months", sa.Integer, "Months after the origin in forecasts"),
        *value(),
        sa.PrimaryKeyConstraint("run", "model", "cohort", "participant_id", "horizon_months", "target"),
        comment="One row per person, future month and target that forecasts has no column for; forecast_values has both",
    )
    op.create_table(
        "other_monitoring",
        *model(),
        *person(),
        key("clock_day", sa.Double, "The visit's clock_day"),
        key("month", sa.Double, "The visit's month"),
        key("horizon_months", sa.Integer, "How far ahead the forecast looked"),
        *value(),
        sa.Column("truth", sa.Double, comment=truth),
        key("recorded_at", sa.DateTime, "When the visit arrived, in UTC"),
        sa.PrimaryKeyConstraint("run", "model", "cohort", "participant_id", "clock_day", "target"),
        comment="One row per model, new visit and target that monitoring has no column for; monitored_values has both",
    )


def _widen_actions() -> None:
    """DuckDB cannot change a CHECK, so the table is made again."""
    op.execute("CREATE TEMP TABLE issues_before AS FROM data_issues")
    op.drop_table("data_issues")
    op.create_table(
        "data_issues",
        sa.Column("cohort", sa.String, nullable=False, comment=_COHORT),
        sa.Column("file", sa.String, comment=_FILE),
        sa.Column("line", sa.Integer, comment=_LINE),
        sa.Column("column_name", sa.String, comment="The column; NULL if the whole row is at fault"),
        sa.Column("value", sa.String, comment="What the cell held"),
        sa.Column("problem", sa.String, nullable=False, comment="What is wrong"),
        sa.Column("action", sa.String, nullable=False, comment="blanked: stored as missing; dropped: the row or value is unused; flagged: kept as it is; overruled: a later file's value is used; deleted: it was stored, and a new reading no longer has it"),
        sa.Column("kind", sa.String, nullable=False, comment="The check that found it"),
        sa.Column("participant_id", sa.String, comment="Whose row it is, where known"),
        sa.Column("source", sa.Integer, nullable=False, comment=_SOURCE),
        sa.Column("reading", sa.Integer, comment="The reading that found it; NULL for a check across rows"),
        sa.CheckConstraint("action IN ('blanked', 'dropped', 'flagged', 'overruled', 'deleted')"),
        comment="One row per rejected cell or row, per finding of the checks across rows, and per value overruled or deleted",
    )
    op.execute("INSERT INTO data_issues BY NAME FROM issues_before")
    op.execute("DROP TABLE issues_before")
