"""A benchmark's section on the time to dementia."""

from cohortcast.reporting.benchmark import Benchmark
from cohortcast.reporting.page import Block, Section, Table

_LABELS = {"auc": "AUC", "brier": "Brier", "observed_expected": "observed / expected", "calibration_slope": "slope"}


def risk_section(run: Benchmark) -> Section:
    """A horizon was scored only if it had ten cases, and ten people who were followed throughout."""
    scores = run.frame(
        """SELECT cohort, rtrim(stratum, 'y')::INTEGER AS years, model, metric
            , format('{:.3f} ({:.3f} to {:.3f})', value, ci_lower, ci_upper) AS text
        FROM score_intervals WHERE run = $1 AND analysis = 'risk'"""
    )
    scores = scores[~scores["cohort"].isin(list(run.withheld))]
    table = scores.pivot(index=["cohort", "years", "model"], columns="metric", values="text")
    table = table.reindex(columns=list(_LABELS)).rename(columns=_LABELS).reset_index()
    caption = f"Risks of dementia from month {run.settings.get('landmark') or 0:g}, with 95% intervals over people."
    blocks: list[Block] = [Table(caption, table)]
    # A run with other targets has its notes beside their scores.
    return run.section(f"Time to dementia: {run.name}", blocks + ([] if run.task.targets else [*run.notes()]))
