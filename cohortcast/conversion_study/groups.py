"""Which experiments a study has, and running them."""

from cohortcast.conversion_study.experiments import FOREST_SECONDS, SVM_SECONDS, run_split
from cohortcast.conversion_study.people import PLAIN_SET, SCORES
from cohortcast.conversion_study.risk import estimate_risks
from cohortcast.conversion_study.study import Group, Study
from cohortcast.errors import UserError, some
from cohortcast.evaluation.comparisons import with_q_values
from cohortcast.runtime.workers import map_tasks
from cohortcast.schema.published import PUBLISHED

DEFAULT_SETS = ("base", "base+ravlt", PLAIN_SET)


def main_groups(study: Study, sets: dict[str, list[str]], *, chosen: bool) -> list[Group]:
    if not chosen:
        feasible = [
            name for name in DEFAULT_SETS if all(study.is_feasible(months, sets[name]) for months in study.labels)
        ]
        names = [name for name in feasible if name.startswith("base")] or [DEFAULT_SETS[-1]]
        sets = {name: sets[name] for name in names}
        if scores := [score for score in SCORES.values() if score in study.features]:
            sets[f"{names[-1]}+{'scores' if len(scores) > 1 else scores[0]}"] = sets[names[-1]] + scores
        if names != list(DEFAULT_SETS[:2]):
            study.notes.append(f"Too few people have the default feature sets, so the study uses: {some(sets)}.")
    return [Group("main", months, sets, list(study.modalities)) for months in study.labels]


def paper_groups(study: Study, sets: dict[str, list[str]]) -> list[Group]:
    groups: dict[tuple[str, int], Group] = {}
    skipped = []
    for row in PUBLISHED:
        group = groups.setdefault(row[:2], Group(row.population, row.horizon_months, {}, []))
        columns = sets.get(row.features, [row.features])
        if not study.is_feasible(group.horizon, list(dict.fromkeys(group.columns + columns))):
            skipped.append(row.features)
        elif row.model == "forest":
            group.sets[row.features] = columns
        elif row.model == "svm":
            group.modalities.append(row.features.removesuffix("-image"))
    if not (possible := [group for group in groups.values() if group.columns]):
        raise UserError(
            f"'{study.cohorts[0]}' has too few people for any of the paper's experiments. Try --features {PLAIN_SET}."
        )
    if skipped:
        study.notes.append(f"Left out, as too few people have the features: {some(dict.fromkeys(skipped), 40)}.")
    return possible


def classify(study: Study, groups: list[Group], splits: int, seed: int, workers: int | None) -> None:
    for group in groups:
        study.populate(group, splits, seed)
    tasks = [(number, split) for number in range(len(groups)) for split in range(splits)]
    seconds = splits * sum(len(g.sets) * FOREST_SECONDS + len(g.modalities) * SVM_SECONDS for g in groups)
    results = map_tasks("Splits", run_split, [group.numbers for group in groups], tasks, workers, seconds)
    results.sort(key=lambda result: result.split)
    compared = [
        row
        for at, group in enumerate(groups)
        for row in study.record(group, [r for r in results if r.population == at])
    ]
    study.tables.append(("conversion_comparisons", with_q_values(compared)))


def add_risks(study: Study, groups: list[Group], seed: int) -> None:
    for group in groups:
        for name, columns in group.sets.items():
            labels, cases = study.cases(group.horizon, columns, seed)
            study.record_risks(group.horizon, name, labels, estimate_risks(cases))
