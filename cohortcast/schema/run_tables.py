"""The tables that hold benchmarks and their results."""

import sqlalchemy as sa

from cohortcast.schema.columns import cohort, column, measure, person, table


def _run() -> sa.Column:
    return column("run", "text", "The run's name", required=True)


def _fitted() -> list[sa.Column]:
    return [_run(), column("model", "text", "The model's name"), column("fold", "integer", "The fold, from 0")]


def _predicted() -> list[sa.Column]:
    return [
        column("p_cn", "number", "Probability of being cognitively normal", limits=(0, 1)),
        column("p_mci", "number", "Probability of mild cognitive impairment", limits=(0, 1)),
        column("p_dem", "number", "Probability of dementia", limits=(0, 1)),
        column("mmse", "number", "Forecast MMSE", limits=(0, 30)),
        column("ventricles_icv", "number", "Forecast ventricles over ICV", limits=(0, 1)),
        *(
            column(f"{name}_{side}{suffix}", "number", f"{side.title()} end of the {level}% interval", limits=(0, most))
            for level, suffix in [(90, ""), (50, "_50")]
            for name, most in [("mmse", 30), ("ventricles_icv", 1)]
            for side in ("lower", "upper")
        ),
    ]


def _tested() -> list[sa.Column]:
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
        column("analysis", "text", "overall, input_visits, year, ad_only or subgroup"),
        column("stratum", "text", "The part of the analysis, such as a year; 'all' if it has only one"),
        column("metric", "text", "What is measured, such as mauc, bca, mmse_mae or ventricles_mae"),
    ]


table(
    "runs",
    "One row per benchmark or conversion study",
    "run",
    _run(),
    column("kind", "text", "What was run", required=True, levels=("benchmark", "conversion")),
    column("settings", "text", "Everything that the run was asked to do, as JSON", required=True),
    column("seed", "integer", "The random seed", required=True),
    column("data_fingerprint", "text", "A hash of the data that it read", required=True),
    column("package_versions", "text", "The versions of the libraries, as JSON", required=True),
    column("status", "text", "How far it got", required=True, levels=("unfinished", "finished")),
    column("simulated", "boolean", "True if any of its cohorts is simulated", required=True),
    column("notes", "text", "What could not be scored or was left out, and why, as a JSON list"),
    column("started_at", "timestamp", "When it started, in UTC", required=True),
    column("finished_at", "timestamp", "When it finished, in UTC"),
)

table(
    "splits",
    "One row per person and fold in the training cohorts",
    "run fold cohort participant_id",
    _run(),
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
    measure("diagnosis", prefix="true_"),
    measure("mmse", prefix="true_"),
    column("true_ventricles_icv", "number", "Ventricles over ICV, as measured", limits=(0, 1)),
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
    "comparisons",
    "One row per metric and unordered pair of models; the sign is a minus b",
    "run cohort analysis stratum metric model_a model_b",
    _run(),
    cohort(),
    *_stratum(),
    column("model_a", "text", "The first model"),
    column("model_b", "text", "The second model"),
    *_tested(),
)

table(
    "cohort_comparisons",
    "One row per cohort and characteristic of the people in a benchmark",
    "run cohort characteristic",
    _run(),
    cohort(),
    column("characteristic", "text", "What is described"),
    column("position", "integer", "The row's place in the table", required=True),
    column("summary", "text", "Mean and sd, counts, or a share", required=True),
    column("n", "integer", "The number of people, or of timepoints, behind it", required=True),
    column("reference_cohort", "text", "The cohort that it is tested against", required=True),
    column("test", "text", "permutation or chi-square; NULL if there is nothing to test"),
    *_significance(),
)
