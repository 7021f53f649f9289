"""The tables that hold benchmarks and their results."""

import sqlalchemy as sa

from cohortcast.schema.catalogue import L2C_ERRORS, L2C_TARGETS
from cohortcast.schema.columns import cohort, column, measure, person, table


def run_name() -> sa.Column:
    return column("run", "text", "The run's name", required=True)


def _fitted() -> list[sa.Column]:
    return [run_name(), column("model", "text", "The model's name"), column("fold", "integer", "The fold, from 0")]


def _predicted() -> list[sa.Column]:
    return [
        column("p_cn", "number", "Probability of being cognitively normal", limits=(0, 1)),
        column("p_mci", "number", "Probability of mild cognitive impairment", limits=(0, 1)),
        column("p_dem", "number", "Probability of dementia", limits=(0, 1)),
        *(column(name, "number", f"Forecast {name}", limits=each.limits) for name, each in L2C_TARGETS.items()),
        *(
            column(
                f"{name}_{side}{suffix}", "number", f"{side.title()} end of the {level}% interval", limits=each.limits
            )
            for level, suffix in [(90, ""), (50, "_50")]
            for name, each in L2C_TARGETS.items()
            for side in ("lower", "upper")
        ),
    ]


def _found() -> list[sa.Column]:
    return [
        measure("diagnosis", prefix="true_"),
        *(column(f"true_{name}", "number", each.comment, limits=each.limits) for name, each in L2C_TARGETS.items()),
    ]


PREDICTED = [predicted.name for predicted in _predicted()]
# The paper's numeric targets have columns of their own in those tables. Any other has rows in a table beside each.
OWN_COLUMNS = list(L2C_TARGETS)
VALUE = {
    "target": "The measure that is forecast",
    "value": "The forecast",
    **{
        f"{side}{suffix}": f"{side.title()} end of the {level}% interval"
        for level, suffix in [(90, ""), (50, "_50")]
        for side in ("lower", "upper")
    },
}
TRUTH = "The value as measured; NULL if the visit has none"


def _value() -> list[sa.Column]:
    return [column(name, "text" if name == "target" else "number", comment) for name, comment in VALUE.items()]


def _forecaster() -> list[sa.Column]:
    return [run_name(), column("model", "text", "The model's name")]


def tested() -> list[sa.Column]:
    return [
        column("test", "text", "The statistical test", required=True),
        column("difference", "number", "a minus b", required=True),
        column("ci_lower", "number", "Lower end of the difference's 95% interval"),
        column("ci_upper", "number", "Upper end of the difference's 95% interval"),
        column("statistic", "number", "t, or the difference itself for a permutation test"),
        *_significance(),
        column("family", "text", "The run's tests that share one Benjamini-Hochberg correction", required=True),
        column("people", "integer", "The number of people behind it", required=True),
    ]


def _significance() -> list[sa.Column]:
    return [
        column("p_value", "number", "Two-sided p-value", limits=(0, 1)),
        column("q_value", "number", "The p-value after Benjamini-Hochberg correction", limits=(0, 1)),
    ]


def _stratum() -> list[sa.Column]:
    return [
        column(
            "analysis",
            "text",
            "overall, without_dementia (at the origin), input_visits, year, ad_only, subgroup or risk",
        ),
        column("stratum", "text", "The part of the analysis, such as a year; 'all' if it has only one"),
        column("metric", "text", f"What is measured, such as mauc, bca, {' or '.join(L2C_ERRORS)}"),
    ]


table(
    "runs",
    "One row per finished benchmark or conversion study, and per model imported from a file",
    "run",
    run_name(),
    column("kind", "text", "What was run", required=True, levels=("benchmark", "conversion", "import")),
    column("settings", "text", "Everything that the run was asked to do, as JSON", required=True),
    column("seed", "integer", "The random seed", required=True),
    column("data_fingerprint", "text", "A hash of the data that it read", required=True),
    column("package_versions", "text", "The versions of the libraries, as JSON", required=True),
    column("status", "text", "How far it got", required=True, levels=("unfinished", "finished")),
    column("simulated", "boolean", "True if any of its cohorts is simulated", required=True),
    column("training_profile", "text", "Sizes and ranges of the training data, as JSON"),
    column("notes", "text", "What could not be scored or was left out, and why, as a JSON list"),
    column("started_at", "timestamp", "When it started, in UTC", required=True),
    column("finished_at", "timestamp", "When it finished, in UTC"),
)

table(
    "splits",
    "One row per person and fold in the training cohorts",
    "run fold cohort participant_id",
    run_name(),
    column("fold", "integer", "The fold, from 0"),
    *person(),
    column("role", "text", "What the person is used for", levels=("train", "validation", "test")),
)

table(
    "trials",
    "One row per tuning trial",
    "run model fold trial",
    *_fitted(),
    column("trial", "integer", "The trial's number in its fold, from 0"),
    column("target", "text", "The target that was tuned; 'all' if the model tunes them together"),
    column("parameters", "text", "The settings that were tried, as JSON", required=True),
    column("score", "number", "The validation score; lower is better"),
    column("state", "text", "How it ended", required=True, levels=("complete", "pruned")),
)

table(
    "fitted_models",
    "One row per trained model",
    "run model fold",
    *_fitted(),
    column("parameters", "text", "The settings that it was trained with, as JSON", required=True),
    column("validation_score", "number", "The score on the validation people; lower is better"),
    column("seconds", "number", "This fold's share of the time spent on tuning and training"),
    column("archive", "bytes", "A zip of the files that the model saved", required=True),
)

table(
    "predictions",
    "One row per target visit, model and fold",
    "run model fold cohort participant_id month",
    *_fitted(),
    *person(),
    column("month", "number", "Month of the target visit"),
    measure("visit_date"),
    column("horizon_months", "number", "Months from the last input visit to the target", required=True),
    *_predicted(),
    *_found(),
)

table(
    "scores",
    "One row per metric, model and fold",
    "run model fold cohort analysis stratum metric",
    *_fitted(),
    cohort(),
    *_stratum(),
    column("value", "number", "The metric's value", required=True),
    column("people", "integer", "The number of people behind it", required=True),
)

table(
    "score_intervals",
    "One row per score of a model on a cohort: its mean over folds or splits, with a 95% interval over people",
    "run model cohort analysis stratum metric",
    *_forecaster(),
    cohort(),
    column("analysis", "text", "As in scores, or conversion"),
    column("stratum", "text", "As in scores; in a conversion study, its population, horizon and features"),
    column("metric", "text", "What is measured"),
    column("value", "number", "The mean", required=True),
    column("ci_lower", "number", "Lower end of the interval; NULL if no fold has two people"),
    column("ci_upper", "number", "Upper end of the interval"),
)

table(
    "comparisons",
    "One row per metric and unordered pair of models; the sign is a minus b",
    "run cohort analysis stratum metric model_a model_b",
    run_name(),
    cohort(),
    *_stratum(),
    column("model_a", "text", "The first model"),
    column("model_b", "text", "The second model"),
    *tested(),
)

table(
    "cohort_comparisons",
    "One row per cohort and characteristic of the people in a benchmark",
    "run cohort characteristic",
    run_name(),
    cohort(),
    column("characteristic", "text", "What is described"),
    column("position", "integer", "The row's place in the table", required=True),
    column("summary", "text", "Mean and sd, counts, or a share", required=True),
    column("n", "integer", "The number of people, or of timepoints, behind it", required=True),
    column("reference_cohort", "text", "The cohort that it is tested against", required=True),
    column("test", "text", "permutation or chi-square; NULL if there is nothing to test"),
    *_significance(),
)

table(
    "importances",
    "One row per model, fold, measure and metric: how much worse the test people score when the measure is shuffled",
    "run model fold measure metric",
    *_fitted(),
    column("measure", "text", "The measure whose features are shuffled together, between people"),
    column("metric", "text", f"mauc, {' or '.join(L2C_ERRORS)}"),
    column("loss", "number", "The fall in mAUC, or the rise in error", required=True),
)

table(
    "standing_forecasts",
    "One row per model and cohort whose forecasts refresh keeps current",
    "run model cohort",
    *_forecaster(),
    cohort(),
    column("months", "integer", "How far ahead", required=True),
    column("as_of", "date", "The date by which what they use had been recorded; NULL if they use everything"),
    column("asked_at", "timestamp", "When they were asked for, in UTC; a person in several gets the latest"),
    column("factors", "text", "Under --harmonise, what each cohort's volumes are multiplied by, as JSON"),
)

table(
    "stale_forecasts",
    "One row per person whose data has changed since their forecast; refresh empties it",
    "run model cohort participant_id",
    *_forecaster(),
    *person(),
)

table(
    "forecasts",
    "One row per person and future month",
    "run model cohort participant_id horizon_months",
    *_forecaster(),
    *person(),
    column("origin_month", "number", "Month of the last visit used", required=True),
    column("origin_date", "date", "Date of the last visit used"),
    column("origin_day", "number", "That visit's clock_day", required=True),
    column("horizon_months", "integer", "Months after that visit"),
    *_predicted(),
)

table(
    "monitoring",
    "One row per model and visit that arrived after a forecast: what was forecast, and what was found",
    "run model cohort participant_id clock_day",
    *_forecaster(),
    *person(),
    column("clock_day", "number", "The visit's clock_day"),
    column("month", "number", "The visit's month", required=True),
    measure("visit_date"),
    column("horizon_months", "integer", "How far ahead the forecast looked", required=True),
    *_predicted(),
    *_found(),
    column("recorded_at", "timestamp", "When the visit arrived, in UTC", required=True),
)

table(
    "other_predictions",
    "One row per target visit, model, fold and target that predictions has no column for; predicted_values has both",
    "run model fold cohort participant_id month target",
    *_fitted(),
    *person(),
    column("month", "number", "Month of the target visit"),
    column("horizon_months", "number", "Months from the last input visit to the target", required=True),
    *_value(),
    column("truth", "number", TRUTH),
)

table(
    "other_forecasts",
    "One row per person, future month and target that forecasts has no column for; forecast_values has both",
    "run model cohort participant_id horizon_months target",
    *_forecaster(),
    *person(),
    column("horizon_months", "integer", "Months after the origin in forecasts"),
    *_value(),
)

table(
    "other_monitoring",
    "One row per model, new visit and target that monitoring has no column for; monitored_values has both",
    "run model cohort participant_id clock_day target",
    *_forecaster(),
    *person(),
    column("clock_day", "number", "The visit's clock_day"),
    column("month", "number", "The visit's month", required=True),
    column("horizon_months", "integer", "How far ahead the forecast looked", required=True),
    *_value(),
    column("truth", "number", TRUTH),
    column("recorded_at", "timestamp", "When the visit arrived, in UTC", required=True),
)
