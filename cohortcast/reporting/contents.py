"""Which runs a report covers, and its sections in order."""

from cohortcast.dataset.inventory import read_cohorts
from cohortcast.errors import UserError, require_known
from cohortcast.evaluation.stored_runs import read_runs
from cohortcast.reporting.analyses import analysis_sections
from cohortcast.reporting.benchmark import Benchmark
from cohortcast.reporting.cohorts import cohort_section, head_counts
from cohortcast.reporting.conversion import conversion_section
from cohortcast.reporting.methods import methods_paragraph
from cohortcast.reporting.page import Section
from cohortcast.reporting.participants import participant_section
from cohortcast.reporting.risks import risk_section
from cohortcast.reporting.scores import answer_section, score_section
from cohortcast.reporting.selections import cohorts_behind, read_steps, step_tables
from cohortcast.runtime.arguments import as_list
from cohortcast.schema.store import Connection


def chosen_runs(con: Connection, names: list[str]) -> list[dict]:
    """With no names, the latest of each kind."""
    found = read_runs(con, ["benchmark"]) | read_runs(con, ["conversion"])
    latest = {row["kind"]: row for row in found.values()}
    return [found[require_known("run", name, found)] for name in names] or list(latest.values())


def all_sections(con: Connection, records: list[dict], participants: list[str]) -> list[Section]:
    benchmarks: list[Benchmark] = []
    for record in (record for record in records if record["kind"] == "benchmark"):
        benchmarks.append(Benchmark(con, record, benchmarks))
    studies = [record for record in records if record["kind"] == "conversion"]
    named = [cohort for run in benchmarks for cohort in run.cohorts]
    named += [c for s in (record["settings"] for record in studies) for c in (s["cohort"], *s["test"])]
    if not (named := as_list(named) or list(read_cohorts(con))):
        raise UserError("The database has no cohort to report on. Run 'cohortcast ingest' first.")
    runs = [record["run"] for record in records]
    behind = {name: cohorts_behind(con, runs, name) for name in named}
    counts = head_counts(con, behind, benchmarks)
    cohort_part = cohort_section(con, as_list(c for own in behind.values() for c in own), benchmarks, counts)
    for cohort, described in (item for run in benchmarks for item in run.described.items()):
        counts[cohort].append(described.diagnoses["MCI"])
    conversions = [conversion_section(con, study, counts) for study in studies]
    cohort_part.blocks += step_tables(read_steps(con, runs), counts)
    courses = [run for run in benchmarks if run.task.targets]
    answers = [*map(answer_section, courses), *(risk_section(run) for run in benchmarks if run.task.dementia)]
    details = [section for run in courses for section in (score_section(run), *analysis_sections(run))]
    return [
        *([*answers, cohort_part, *details, *conversions] if benchmarks else [*conversions, cohort_part]),
        participant_section(con, participants, [run.name for run in benchmarks]),
        Section("Methods", [*map(methods_paragraph, records)]),
    ]
