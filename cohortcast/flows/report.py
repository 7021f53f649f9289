"""Writing the report."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl

from cohortcast.console.printing import replacing
from cohortcast.flows.outputs import output_path, require_outside_sources
from cohortcast.reporting.contents import all_sections, chosen_runs
from cohortcast.reporting.page import as_html, save_files
from cohortcast.reporting.plots import STYLE
from cohortcast.runtime.arguments import as_list, checked
from cohortcast.schema import store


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

    Examples
    --------
    >>> cohortcast.report("report.html", run="first", files="figures")
    """
    path = output_path(db, output, ".html")
    if files:
        require_outside_sources(db, Path(files, "table.csv").expanduser().resolve())
    with store.read_current(db) as con, mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser has the glyphs for a name in any script, even where matplotlib's font has not.
        warnings.filterwarnings("ignore", "Glyph")
        records = chosen_runs(con, as_list(run))
        sections = all_sections(con, records, as_list(participants))
        with replacing(path) as draft:
            draft.write_text(
                as_html("cohortcast report" if records else "cohortcast data-quality report", sections), "utf-8"
            )
            if files:
                save_files(sections, Path(files).expanduser())
    return path
