"""The stable against progressive MCI study."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text, replacing
from cohortcast.console.progress import log
from cohortcast.conversion_study.experiments import run_split
from cohortcast.conversion_study.image_scores import load_modality, transfer_cost
from cohortcast.conversion_study.people import SCORES, feature_sets, read_features, read_labels
from cohortcast.conversion_study.risk import estimate_risks
from cohortcast.conversion_study.study import Group, Study
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.selections import cohorts_of, read_selections
from cohortcast.errors import UserError, require_between, some
from cohortcast.evaluation import run_record
from cohortcast.evaluation.comparisons import with_q_values
from cohortcast.imaging.finding import Paths, describe_maps, find_images
from cohortcast.runtime.arguments import as_list, check_numbers
from cohortcast.runtime.engine import step, verb
from cohortcast.runtime.workers import map_tasks
from cohortcast.schema import store
from cohortcast.schema.published import PUBLISHED

# Rough core-seconds for one split of a forest and of an SVM, to decide whether worker processes pay.
_FOREST_SECONDS, _SVM_SECONDS = 0.03, 0.2


@dataclass
class Converted:
    run: str
    summary: pd.DataFrame
    simulated: bool
    notes: list[str]

    def __str__(self) -> str:
        shown = self.summary.drop(columns="run").dropna(axis=1, how="all")
        shown = shown.drop(columns=[name for name in ("population", "horizon_months") if shown[name].nunique() == 1])
        title = f"Run '{self.run}'" + (f": {SIMULATED}" if self.simulated else "")
        return "\n".join([title, frame_as_text(shown.round(3)), *self.notes])


@verb
def conversion(
    cohort: str,
    *,
    horizon: int | str | Sequence[int] = 36,
    features: str | Sequence[str] | None = None,
    splits: int = 250,
    test: str | Sequence[str] = (),
    images: str | os.PathLike[str] | None = None,
    image_filter: str | Sequence[str] = (),
    smooth: float = 0,
    paper_tables: bool = False,
    run: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    db: store.Database = None,
) -> Converted:
    """Predict from baseline who with MCI reaches AD dementia by the horizon.

    Parameters
    ----------
    cohort, test
        The cohort or selection to cross-validate on, and others that every split's classifiers are applied to.
    horizon
        Months; several may be given.
    features
        Feature sets, each joined with "+". By default `base` and `base+ravlt`, as far as the cohort has
        them, and with `images` also those plus the image scores.
    splits
        The number of stratified 80/20 splits.
    images, image_filter, smooth
        A CAPS folder or a table of NIfTI paths; words that a CAPS path must hold, where the
        default maps will not do; a smoothing FWHM in mm.
    paper_tables
        Run the paper's Tables 2 to 8, as far as the data allow, in place of `features` and `horizon`.
    run, seed, workers, db
        As for `benchmark`.
    """
    cohorts, horizons = as_list([cohort, *as_list(test)]), _horizons(horizon)
    check_numbers(splits=splits, seed=seed, workers=workers, smooth=smooth)
    if paper_tables and (features or horizons != [36]):
        raise UserError("--paper-tables sets its own feature sets and horizons. Leave out --features and --horizon.")
    if cohort in as_list(test):
        raise UserError(f"'{cohort}' is both --cohort and in --test. It is already cross-validated.")
    horizons = sorted({row.horizon_months for row in PUBLISHED}) if paper_tables else horizons
    run_record.require_free(db, run)
    with store.read_current(db) as con:
        selections = read_selections(con, cohorts)
        require_separate(con, selections[:1], selections[1:])
        names = as_list(features) or [row.features for row in PUBLISHED if row.model == "forest"] + list(_DEFAULTS)
        sets = feature_sets(con, names)
        labels = {months: read_labels(con, selections, months) for months in horizons}
        study = Study(selections, read_features(con, cohorts_of(selections)), labels, [])
    paths = _find_maps(images, study, as_list(image_filter), smooth, sets if features else {})
    maps = describe_maps(paths, smooth)
    study.notes += [f"The {name} maps are: {kind}." for name, kind in maps.items()]
    settings = {"cohort": cohort, "test": cohorts[1:], "horizons": horizons, "splits": splits, "seed": seed}
    settings |= {"images": sorted(paths), "maps": maps, "smooth": smooth, "paper_tables": paper_tables}
    data = run_record.fingerprint(study.features.reset_index(), *(found.reset_index() for found in labels.values()))
    with run_record.begin(db, run, "conversion", settings, data) as record, ExitStack() as scratch:
        step("images", _add_images, study, paths, record, scratch, workers)
        groups = _paper_groups(study, sets) if paper_tables else _main_groups(study, sets, chosen=bool(features))
        record.settings["features"] = list(dict.fromkeys(name for group in groups for name in group.sets))
        step("classify", _classify, study, groups, splits, seed, workers)
        step("risks", _add_risks, study, [g for g in groups if g.population in ("main", "table-8")], seed)
        step("maps", _write_maps, study, store.locate(db).parent, record.name)
        step("publish", record.publish, db, study.tables, study.notes, selections)
    with store.read(db) as con:
        summary = con.execute("FROM conversion_summary WHERE run = ?", [record.name]).df()
    return Converted(record.name, summary, record.simulated, study.notes)


# In place of `base`, a cohort that lacks part of it gets the last of these.
_DEFAULTS = ("base", "base+ravlt", "age+sex+mmse")


def _horizons(given: int | str | Sequence[int]) -> list[int]:
    if not all(re.fullmatch(r"[0-9]{1,6}", str(months)) for months in as_list(given) or [""]):
        raise UserError(f"--horizon takes whole months, such as 36 or 12,24, not '{given}'.")
    for months in as_list(given):
        require_between("--horizon", int(months), 4, 360)
    return as_list(map(int, as_list(given)))


def _find_maps(
    images: str | os.PathLike[str] | None, study: Study, words: list[str], smooth: float, sets: dict[str, list[str]]
) -> Paths:
    """The maps of the modalities whose scores the sets name, or of all if they name none."""
    if not images and (words or smooth):
        raise UserError("--image-filter and --smooth apply to maps. Pass --images too, or leave them out.")
    named = [name for name, score in SCORES.items() if any(score in columns for columns in sets.values())]
    paths: Paths = {}
    if images:
        # Among several cohorts an id alone names nobody, so a table must then give each one's cohort.
        cohorts = study.selections[0].cohorts
        home = study.cohorts[0] if cohorts[1:] else cohorts[0]
        paths = find_images(Path(images).expanduser(), home, study.features.index, words, named)
    if lacking := [name for name in named if name not in paths]:
        raise UserError(
            f"The image scores need {some(lacking)} maps. Pass --images, with a folder or table that has them."
        )
    return paths


def _add_images(study: Study, paths: Paths, record: run_record.Run, scratch: ExitStack, workers: int | None) -> None:
    groups, settings, modalities = study.imaged_groups(), record.settings, []
    for name, own in paths.items():
        if len(absent := groups.index[~groups.index.isin(list(own))]):
            # The notes reach reports, so the ids go to a table and to the terminal only.
            log.warning(f"No {name} map for: {some(map(':'.join, absent), 20)}.")
            study.notes.append(f"{len(absent):,} people have no {name} map; missing_images names them.")
            study.tables.append(("missing_images", absent.to_frame(index=False).assign(modality=name)))
        file = scratch.enter_context(TemporaryFile(dir=record.folder))  # noqa: SIM115
        found = load_modality(name, own, study.features, groups, settings["smooth"], file, study.notes)
        modalities += [found] if found else []
    tasks = [task for modality in modalities for task in modality.transfer_tasks(settings["splits"], settings["seed"])]
    kernels = {modality.name: modality.maps.kernel for modality in modalities}
    costs = map_tasks("Transfer SVM", transfer_cost, kernels, tasks, workers, len(tasks) * _SVM_SECONDS / 2)
    for modality in modalities:
        if modality.can_transfer:
            modality.fit_transfer([cost for name, cost in costs if name == modality.name], settings["seed"])
        study.add_images(modality)


def _main_groups(study: Study, sets: dict[str, list[str]], *, chosen: bool) -> list[Group]:
    if not chosen:
        feasible = [name for name in _DEFAULTS if all(study.is_feasible(months, sets[name]) for months in study.labels)]
        names = [name for name in feasible if name.startswith("base")] or [_DEFAULTS[-1]]
        sets = {name: sets[name] for name in names}
        if scores := [score for score in SCORES.values() if score in study.features]:
            sets[f"{names[-1]}+{'scores' if len(scores) > 1 else scores[0]}"] = sets[names[-1]] + scores
        if names != list(_DEFAULTS[:2]):
            study.notes.append(f"Too few people have the default feature sets, so the study uses: {some(sets)}.")
    return [Group("main", months, sets, list(study.modalities)) for months in study.labels]


def _paper_groups(study: Study, sets: dict[str, list[str]]) -> list[Group]:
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
            f"'{study.cohorts[0]}' has too few people for any of the paper's experiments. Try --features age+sex+mmse."
        )
    if skipped:
        study.notes.append(f"Left out, as too few people have the features: {some(dict.fromkeys(skipped), 40)}.")
    return possible


def _classify(study: Study, groups: list[Group], splits: int, seed: int, workers: int | None) -> None:
    for group in groups:
        study.populate(group, splits, seed)
    tasks = [(number, split) for number in range(len(groups)) for split in range(splits)]
    seconds = splits * sum(len(g.sets) * _FOREST_SECONDS + len(g.modalities) * _SVM_SECONDS for g in groups)
    results = map_tasks("Splits", run_split, [group.numbers for group in groups], tasks, workers, seconds)
    results.sort(key=lambda result: result.split)
    compared = [
        row
        for at, group in enumerate(groups)
        for row in study.record(group, [r for r in results if r.population == at])
    ]
    study.tables.append(("conversion_comparisons", with_q_values(compared)))


def _add_risks(study: Study, groups: list[Group], seed: int) -> None:
    for group in groups:
        for name, columns in group.sets.items():
            labels, cases = study.cases(group.horizon, columns, seed)
            study.record_risks(group.horizon, name, labels, estimate_risks(cases))


def _write_maps(study: Study, folder: Path, run: str) -> None:
    target = folder / (re.sub(r"[^\w-]", "_", run) + "-maps")
    maps = [row for table, rows in study.tables if table == "weight_maps" for row in rows.itertuples()]
    for row in maps:
        target.mkdir(exist_ok=True)
        with replacing(target / f"{row.features}_{row.model}_{row.horizon_months}m.nii.gz") as draft:
            draft.write_bytes(row.nifti)
    study.notes += [f"The weight maps are in the folder {target.name}, beside the database."] if maps else []
