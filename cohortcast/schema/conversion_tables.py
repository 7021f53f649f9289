"""The tables of the MCI conversion study."""

import sqlalchemy as sa

from cohortcast.schema.columns import cohort, column, person, table
from cohortcast.schema.run_tables import run_name, tested

_MODELS = ("forest", "logistic", "svm", "transfer-svm")


def _horizon() -> sa.Column:
    return column("horizon_months", "integer", "The horizon, in months from baseline")


def _population() -> list[sa.Column]:
    shared = "The experiments that share people and splits: 'main', or some of the paper's tables"
    return [run_name(), column("population", "text", shared), _horizon()]


def _features(suffix: str = "") -> sa.Column:
    return column(f"features{suffix}", "text", "The feature set; t1-image or fdg-image for an SVM")


def _experiment(suffix: str = "") -> list[sa.Column]:
    return [column(f"model{suffix}", "text", "The classifier", levels=_MODELS), _features(suffix)]


def _metric() -> sa.Column:
    return column("metric", "text", "balanced_accuracy, auc, accuracy, sensitivity or specificity")


def _share(name: str, comment: str) -> sa.Column:
    return column(name, "number", comment, required=True, limits=(0, 1))


table(
    "conversion_labels",
    "One row per person with MCI at baseline, and horizon",
    "run cohort participant_id horizon_months",
    run_name(),
    *person(),
    _horizon(),
    column("label", "text", "Stable or progressive; NULL if it cannot be told", levels=("sMCI", "pMCI")),
    column("reason", "text", "Why there is no label"),
    column("reverted", "boolean", "True if a later diagnosis was milder than an earlier one", required=True),
    column("followed_months", "number", "Months to conversion, or known free of it, up to the horizon", required=True),
)

table(
    "conversion_inclusion",
    "One row per step from the people with MCI at baseline to those who were classified",
    "run population horizon_months cohort position",
    *_population(),
    cohort(),
    column("position", "integer", "The step's place"),
    column("step", "text", "Who is counted", required=True),
    column("people", "integer", "How many; a person can lack several features", required=True),
)

table(
    "conversion_predictions",
    "One row per test person, split and experiment",
    "run population horizon_months model features split cohort participant_id",
    *_population(),
    *_experiment(),
    column("split", "integer", "The split, from 0"),
    *person(),
    _share("probability", "Of pMCI, with both classes weighted equally: a score, not a risk"),
)

table(
    "conversion_scores",
    "One row per metric, split and experiment",
    "run population horizon_months model features split cohort metric",
    *_population(),
    *_experiment(),
    column("split", "integer", "The split, from 0"),
    cohort(),
    _metric(),
    _share("value", "The metric's value, with pMCI as the positive class"),
)

table(
    "conversion_comparisons",
    "One row per metric and pair of experiments on the same splits; the sign is a minus b",
    "run population horizon_months model_a features_a model_b features_b metric",
    *_population(),
    cohort(),
    *_experiment("_a"),
    *_experiment("_b"),
    _metric(),
    *tested(),
)

table(
    "conversion_risks",
    "One row per feature set and person who has MCI now, and whose outcome is not known yet",
    "run horizon_months features cohort participant_id",
    run_name(),
    _horizon(),
    _features(),
    *person(),
    column("followed_months", "number", "Months from their first MCI visit to their latest visit", required=True),
    _share("risk", "Calibrated risk of AD dementia within the horizon of their first MCI visit"),
    _share("remaining_risk", "The same, given that they have not converted so far"),
)

table(
    "conversion_calibration",
    "One row per feature set: the held-out risks of everyone with MCI at baseline, against what followed",
    "run horizon_months features",
    run_name(),
    _horizon(),
    _features(),
    column("people", "integer", "Those with the features, however short their follow-up", required=True),
    _share("mean_risk", "Their mean calibrated risk"),
    _share("kaplan_meier", "The share who convert by the horizon; where deaths are known, by Aalen-Johansen"),
    _share("ci_lower", "Lower end of its 95% interval"),
    _share("ci_upper", "Upper end of its 95% interval"),
    *(
        column(name + end, "number", f"{which} {about}")
        for name, about in [("auc", "time-dependent AUC"), ("calibration_slope", "calibration slope")]
        for end, which in [("", "The"), ("_lower", "Lower 95% limit of the"), ("_upper", "Upper 95% limit of the")]
    ),
)

table(
    "weight_maps",
    "One row per SVM: its weight in each voxel",
    "run population horizon_months model features",
    *_population(),
    *_experiment(),
    column("nifti", "bytes", "A gzipped NIfTI file; a positive weight speaks for conversion", required=True),
)

table(
    "missing_images",
    "One row per person and modality whose baseline map a study wanted and did not find",
    "run cohort participant_id modality",
    run_name(),
    *person(),
    column("modality", "text", "t1 or fdg"),
)
