"""The stable against progressive MCI study."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.conversion_study.groups import DEFAULT_SETS, add_risks, classify, main_groups, paper_groups
from cohortcast.conversion_study.maps import add_images, find_maps, write_maps
from cohortcast.conversion_study.people import feature_sets, read_features, read_labels
from cohortcast.conversion_study.study import Study, read_summary
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.selections import cohorts_of, read_selections
from cohortcast.errors import UserError, require_between
from cohortcast.evaluation import run_record
from cohortcast.imaging.finding import describe_maps
from cohortcast.runtime.arguments import as_list, check_numbers
from cohortcast.runtime.engine import step, verb
from cohortcast.schema import store
from cohortcast.schema.catalogue import MARKER
from cohortcast.schema.published import PUBLISHED
from cohortcast.schema.scales import describe_cutoffs, describe_equivalents


@dataclass
class Converted:
    """`summary` has the run's rows of `conversion_summary`."""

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
        The folder of `preprocess`, a CAPS folder or a table of NIfTI paths; words that a CAPS path must hold,
        where the default maps will not do; a smoothing FWHM in mm.
    paper_tables
        Run the paper's Tables 2 to 8, as far as the data allow, in place of `features` and `horizon`.
    run, seed, workers, db
        As for `benchmark`.

    Examples
    --------
    >>> cohortcast.conversion("adni", features=["base", "base+ravlt+apoe"], test="aibl").summary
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
        names = as_list(features) or [row.features for row in PUBLISHED if row.model == "forest"] + list(DEFAULT_SETS)
        sets = feature_sets(con, names)
        labels = {months: read_labels(con, selections, months) for months in horizons}
        found = read_features(con, cohorts_of(selections), as_published=paper_tables)
        used = [] if paper_tables else [column.removeprefix(MARKER) for columns in sets.values() for column in columns]
        study = Study(selections, found, labels, describe_equivalents(con, cohorts_of(selections), used))
        if not paper_tables and (images or (features and "amyloid" in used)):
            study.notes.append(describe_cutoffs(con))
    paths = find_maps(images, study, as_list(image_filter), smooth, sets if features else {})
    maps = describe_maps(paths, smooth)
    study.notes += [f"The {name} maps are: {kind}." for name, kind in maps.items()]
    settings = {"cohort": cohort, "test": cohorts[1:], "horizons": horizons, "splits": splits, "seed": seed}
    settings |= {"images": sorted(paths), "maps": maps, "smooth": smooth, "paper_tables": paper_tables}
    data = run_record.fingerprint(study.features.reset_index(), *(found.reset_index() for found in labels.values()))
    with run_record.begin(db, run, "conversion", settings, data) as record, ExitStack() as scratch:
        step("images", add_images, study, paths, record, scratch, workers)
        groups = paper_groups(study, sets) if paper_tables else main_groups(study, sets, chosen=bool(features))
        record.settings["features"] = list(dict.fromkeys(name for group in groups for name in group.sets))
        step("classify", classify, study, groups, splits, seed, workers)
        step("risks", add_risks, study, [g for g in groups if g.population in ("main", "table-8")], seed)
        step("maps", write_maps, study, store.locate(db).parent, record.name)
        step("publish", record.publish, db, study.tables, study.notes, selections)
    with store.read(db) as con:
        summary = read_summary(con, record.name)
    return Converted(record.name, summary, record.simulated, study.notes)


def _horizons(given: int | str | Sequence[int]) -> list[int]:
    if not all(re.fullmatch(r"[0-9]{1,6}", str(months)) for months in as_list(given) or [""]):
        raise UserError(f"--horizon takes whole months, such as 36 or 12,24, not '{given}'.")
    for months in as_list(given):
        require_between("--horizon", int(months), 4, 360)
    return as_list(map(int, as_list(given)))
