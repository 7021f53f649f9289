"""The page on which a person looks over the normalised scans. It names people, and so is no part of the report."""

from pathlib import Path

import jinja2
import pandas as pd

from cohortcast.console.printing import replacing
from cohortcast.imaging.scans import layout

_ORDER = ["failed", "flagged", "excluded", "kept", "passed"]


def write_contact_sheet(quality: pd.DataFrame, out: Path) -> None:
    """Whatever needs a decision comes first, and then the poorest fits."""
    scans = quality.assign(status=pd.Categorical(quality["status"], _ORDER))
    scans = scans.sort_values(["modality", "fit"], ascending=[False, True])
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)
    groups = {status: rows.to_dict("records") for status, rows in scans.groupby("status", observed=True)}
    with replacing(out / layout.SHEET) as draft:
        draft.write_text(template.render(groups=groups, layout=layout), encoding="utf-8")
