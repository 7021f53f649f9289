"""Writing the report."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl

from cohortcast.console.printing import replacing
from cohortcast.errors import UserError, require_known
from cohortcast.flows.outputs import output_path, require_outside_sources
from cohortcast.reporting.analyses import analysis_sections
from cohortcast.reporting.benchmark import Benchmark
from cohortcast.reporting.cohorts import cohort_section, head_counts
from cohortcast.reporting.conversion import conversion_section
from cohortcast.reporting.methods import methods_paragraph
from cohortcast.reporting.page import Section, as_html, save_files
from cohortcast.reporting.participants import participant_section
from cohortcast.reporting.plots import STYLE
from cohortcast.reporting.scores import answer_section, score_section
from cohortcast.reporting.selections import cohorts_behind, read_steps, step_tables
from cohortcast.runtime.arguments import as_list, checked
from cohortcast.schema import store
from cohortcast.schema.store import Connection


@checked
def report(
    output: str | os.PathLike[str],
    *,
    run: str | Sequence[str] | None = None,
    participants: str | Sequence[str] = (),
    files: str | os.PathLike[str] | None = None,
    db: store.Database = None,
) -> Path:
    """Write one page that opens offline, and return its path.

    Parameters
    ----------
    output
        The HTML file.
    run
        One or more runs; by default the latest benchmark and the latest conversion study. With no run in
        the database, the page is a data-quality report.
    participants
        People to plot, as ID or COHORT:ID. Without this the page holds nothing about one person.
    files
        A folder in which to also save each figure as SVG and PDF, and each table as CSV.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.
    """
    path = output_path(db, output, ".html")
    if files:
        require_outside_sources(db, Path(files, "table.csv").expanduser().resolve())
    with store.read_current(db) as con, mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser has the glyphs for a name in any script, even where matplotlib's font has not.
        warnings.filterwarnings("ignore", "Glyph")
        records = _records(con, as_list(run))
        sections = _sections(con, records, as_list(participants))
        with replacing(path) as draft:
            draft.write_text(
                as_html("cohortcast report" if records else "cohortcast data-quality report", sections), "utf-8"
            )
            if files:
                save_files(sections, Path(files).expanduser())
    return path


def _records(con: Connection, names: list[str]) -> list[dict]:
    found = {row["run"]: row for row in store.rows(con, "FROM runs WHERE kind <> 'import' ORDER BY kind, finished_at")}
    latest = {row["kind"]: row for row in found.values()}
    return [found[require_known("run", name, found)] for name in names] or list(latest.values())


def _sections(con: Connection, records: list[dict], participants: list[str]) -> list[Section]:
    benchmarks: list[Benchmark] = []
    for record in (record for record in records if record["kind"] == "benchmark"):
        benchmarks.append(Benchmark(con, record, benchmarks))
    studies = [record for record in records if record["kind"] == "conversion"]
    named = [cohort for run in benchmarks for cohort in run.cohorts]
    named += [c for s in (json.loads(record["settings"]) for record in studies) for c in (s["cohort"], *s["test"])]
    if not (named := as_list(named) or store.column(con, "SELECT cohort FROM cohorts ORDER BY cohort")):
        raise UserError("The database has no cohort to report on. Run 'cohortcast ingest' first.")
    runs = [record["run"] for record in records]
    behind = {name: cohorts_behind(con, runs, name) for name in named}
    counts = head_counts(con, behind, benchmarks)
    cohort_part = cohort_section(con, as_list(c for own in behind.values() for c in own), benchmarks, counts)
    for cohort, described in (item for run in benchmarks for item in run.described.items()):
        counts[cohort].append(described.diagnoses["MCI"])
    conversions = [conversion_section(con, study, counts) for study in studies]
    cohort_part.blocks += step_tables(read_steps(con, runs), counts)
    details = [section for run in benchmarks for section in (score_section(run), *analysis_sections(run))]
    return [
        *(
            [*map(answer_section, benchmarks), cohort_part, *details, *conversions]
            if benchmarks
            else [*conversions, cohort_part]
        ),
        participant_section(con, participants, [run.name for run in benchmarks]),
        Section("Methods", [*map(methods_paragraph, records)]),
    ]
