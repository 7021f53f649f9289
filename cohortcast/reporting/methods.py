"""A methods paragraph, written from a run's stored settings."""

import json

from cohortcast.errors import some
from cohortcast.imaging.scans.layout import SPACE
from cohortcast.models.paper import stored_task, wording

_ZHANG = (
    "Zhang et al. (2024), Cross-dataset Evaluation of Dementia Longitudinal Progression Prediction Models, "
    "medRxiv 2024.11.18.24317513"
)
_SAMPER = (
    "Samper-González et al. (2019), Reproducible evaluation of methods for predicting progression to "
    "Alzheimer's disease from clinical and neuroimaging data, SPIE"
)
_PREPROCESSED = (
    "Scans were normalised to the ICBM 2009a symmetric template by cohortcast preprocess, with ANTs' SyN, in place of "
    "the paper's SPM and DARTEL; the effect of this on the published scores is unmeasured."
)
_OF_MODELS = {"starter": "The model starter learnt from simulated cohorts only, and was not trained on these data."}


def methods_paragraph(record: dict) -> str:
    settings = record["settings"]
    if record["kind"] == "benchmark":
        task = stored_task(settings)
        sentences = (_benchmark(settings) if task.targets else []) + (_risks(settings) if task.dementia else [])
    else:
        sentences = _conversion(settings)
    sentences += [sentence for name, sentence in _OF_MODELS.items() if name in settings.get("models", ())]
    versions = ", ".join(f"{name} {version}" for name, version in json.loads(record["package_versions"]).items())
    opening = f"{record['run']}: " + "The data were simulated. " * record["simulated"]
    return opening + " ".join(filter(None, sentences)) + f" The seed was {record['seed']}. Software: {versions}."


def _listed(names: list) -> str:
    return some(names, 100)


def _benchmark(settings: dict) -> list[str]:
    folds, tuned = settings["folds"], [f"{name} {count}" for name, count in settings["trials"].items() if count]
    task = stored_task(settings)
    *others, last = [wording(own).in_full for own in task.targets if own.name in settings.get("targets", [own.name])]
    targets = f"{', '.join(others)} and {last}" if others else last
    inputs = "The first half of each participant's visits"
    if (landmark := settings.get("landmark")) is not None:
        inputs = f"Among participants with visits on both sides of month {landmark:g}, what had been recorded by then"
    return [
        f"We compared {_listed(settings['models'])}, following {_ZHANG}.",
        f"{_listed(settings['submitted'])} was built elsewhere from each fold's files, and its forecasts were "
        "scored as submitted; what follows about training is of the other models."
        if settings.get("submitted")
        else "",
        f"The participants of {_listed(settings['train'])} with two or more visits were split into "
        f"{folds} groups; each fold "
        f"tested on one, validated on the next and trained on the other {folds - 2}.",
        f"{inputs} was used to forecast {targets} at the rest.",
        f"Where a visit lacked an input, its history held the equivalent of another test "
        f"({_listed(settings['crosswalks'])}); such values were never scored."
        if settings.get("crosswalks")
        else "",
        f"The features also summarised {_listed(settings['markers'])}." if settings["markers"] else "",
        f"Every fold's models were also applied to {_listed(settings['test'])}." if settings["test"] else "",
        "Their volumes were first multiplied by one factor per cohort and region, which made their first scans match "
        "those of training participants of the same age, sex and severity; forecasts were converted back."
        if settings.get("harmonise")
        else "",
        f"Settings were tuned on the validation group with Optuna's TPE sampler (trials per fold: {_listed(tuned)})."
        if tuned
        else "The models' settings were fixed.",
        f"Networks trained {settings['in_flight']} trials of a fold at once."
        if tuned and settings["in_flight"] > 1
        else "",
        "Networks and boosted trees stopped early on the validation group." if settings["budget"] != "paper" else "",
        "Each search began from fixed settings, and weak trials were dropped by successive halving."
        if tuned and settings["budget"] == "tuned"
        else "",
        _hardware(settings.get("hardware", {})),
        "Diagnosis was scored by Hand and Till's multiclass AUC." if task.has_diagnosis else "",
        "Numeric targets were scored by the absolute error, averaged within and then over participants."
        if task.continuous
        else "",
        f"Models were compared by the corrected resampled t-test (test over training size 1/{folds - 2})"
        + ", and on external cohorts by the paired t-test and a permutation test of 10,000 swaps"
        * bool(settings["test"])
        + ", with Benjamini-Hochberg correction within each analysis.",
    ]


def _hardware(of_models: dict[str, str]) -> str:
    kinds = [
        f"{kind} ({_listed([name for name, own in of_models.items() if own == kind])})"
        for kind in dict.fromkeys(of_models.values())
    ]
    return f"Training ran on {'; '.join(kinds)}." if kinds else ""


def _risks(settings: dict) -> list[str]:
    return [
        "The cumulative incidence of dementia, with death as a competing event where it was recorded, was forecast "
        f"for participants of {_listed(settings['train'] + settings['test'])} who were free of it at month "
        f"{settings['landmark'] or 0:g}, from what had been recorded by then, in {settings['folds']} folds of "
        f"{_listed(settings['train'])}.",
        "Onset was put midway between the last visit without dementia and the first with it, every death counted, and "
        "the living were censored at their last diagnosis.",
        "Risks were scored with Kaplan-Meier censoring weights, with everyone who was not a case as a control.",
    ]


def _conversion(settings: dict) -> list[str]:
    smoothing = f", smoothed by {settings['smooth']:g} mm," if settings["smooth"] else ""
    maps = settings.get("maps", {})
    return [
        f"Following {_SAMPER}, participants of {settings['cohort']} with MCI at baseline were labelled "
        "progressive if they "
        f"reached AD dementia within {_listed(settings['horizons'])} months (with a tolerance of 3), and "
        "stable if they were "
        "seen without dementia at or after that time.",
        "Random forests (100 trees, depth 5, balanced classes) and logistic regression were trained on "
        "the feature sets "
        f"{_listed(settings['features'])}, over {settings['splits']} stratified 80/20 splits that "
        "compared sets shared.",
        f"The {_listed(settings['images'])} maps{smoothing} were classified by a linear SVM with an inner "
        "10-fold search. Where "
        "there were enough amyloid-negative controls, the maps were corrected for age, and an SVM "
        "trained on these controls "
        "against amyloid-positive AD gave the image scores."
        if settings["images"]
        else "",
        *(f"The {name} maps were those named {kind}." for name, kind in maps.items()),
        _PREPROCESSED if any(SPACE in kind for kind in maps.values()) else "",
        f"Every split's classifiers were also applied to {_listed(settings['test'])}." if settings["test"] else "",
        "Feature sets were compared by the corrected resampled t-test with Benjamini-Hochberg correction.",
        "Risks came from a hazard model on out-of-fold forest scores, which allows for censoring.",
    ]
