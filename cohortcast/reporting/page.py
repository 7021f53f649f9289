"""The blocks that a report is made of, and writing them as a page or as separate files."""

import base64
import io
import re
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from cohortcast.console.printing import SIMULATED, write_csv
from cohortcast.reporting.disclosure import EXPLANATION

TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)


@dataclass
class Table:
    caption: str
    frame: pd.DataFrame
    # A long table starts closed.
    folded: bool = False

    @property
    def rows(self) -> list[list[tuple[str, str]]]:
        """Each cell's text and its style."""
        # A word among numbers, such as "hidden", lines up with them.
        numeric = [any(not isinstance(value, str) for value in column.dropna()) for _, column in self.frame.items()]
        return [
            [
                (cell_text(value), "number" if number else _style(value))
                for value, number in zip(row, numeric, strict=True)
            ]
            for row in self.frame.itertuples(index=False)
        ]


@dataclass
class Plot:
    caption: str
    figure: Figure

    @property
    def svg(self) -> str:
        return base64.b64encode(_rendered(self.figure, "svg")).decode()


Block = str | Table | Plot


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    simulated: bool = False

    def __post_init__(self) -> None:
        self.blocks = [block for block in self.blocks if not isinstance(block, Table) or len(block.frame)]
        for block in self.blocks if self.simulated else ():
            # A figure that is lifted out of the page must still say so.
            if isinstance(block, Plot):
                block.figure.text(0.995, 0.005, "simulated data", ha="right", va="bottom", size=7, color="#8a5a00")


def cell_text(value: object) -> str:
    if value is None or pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return (
            f"{value:,.0f}"
            if value.is_integer() and abs(value) > 1
            else f"{value:.1e}"
            if 0 < abs(value) < 1e-3
            else f"{value:.3f}"
        )
    return f"{value:,}" if isinstance(value, int) else str(value)


def _style(value: object) -> str:
    text = cell_text(value)
    return {"▲": "better", "▼": "worse"}.get(text[:1], "long" if len(text) > 26 else "")


def _rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Date": None} if kind == "svg" else {"CreationDate": None})
    return buffer.getvalue()


def as_html(title: str, sections: list[Section]) -> str:
    shown = [section for section in sections if section.blocks]
    return TEMPLATES.get_template("page.html").render(
        title=title, sections=shown, simulated_notice=SIMULATED, hiding=EXPLANATION
    )


def save_files(sections: list[Section], folder: Path) -> None:
    """Each figure as SVG and PDF, and each table as CSV, named after its caption."""
    folder.mkdir(parents=True, exist_ok=True)
    blocks = [(section, block) for section in sections for block in section.blocks if not isinstance(block, str)]
    for number, (section, block) in enumerate(blocks, 1):
        words = re.findall(r"[a-z0-9]+", block.caption.partition(". ")[0].lower())[:7]
        stem = "-".join([f"{number:02d}", *(["simulated"] if section.simulated else []), *words])[:80]
        if isinstance(block, Plot):
            for kind in ("svg", "pdf"):
                (folder / f"{stem}.{kind}").write_bytes(_rendered(block.figure, kind))
        else:
            with (folder / f"{stem}.csv").open("w", encoding="utf-8-sig", newline="") as stream:
                rows = block.frame.astype(object).where(block.frame.notna(), None)
                write_csv(stream, list(rows.columns), rows.itertuples(index=False))
