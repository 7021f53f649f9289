"""The look that all figures share."""

from collections.abc import Iterable, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

STYLE = {
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecef",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cohortcast",
    "pdf.fonttype": 42,
    # A dollar sign in a user's name for a cohort is not mathematics.
    "text.parse_math": False,
}
# Okabe and Ito's colours, then Paul Tol's, all of which colour-blind readers can tell apart.
_BUILT_IN = {
    "carry-forward": "#777777",
    "l2c-xgbnw": "#009E73",
    "l2c-xgbw": "#56B4E9",
    "l2c-fnn": "#0072B2",
    "minimal-rnn": "#CC79A7",
    "ad-map": "#E69F00",
    "l2c-delta": "#D55E00",
    "mixed": "#332288",
    "cox": "#661100",
    "starter": "#88CCEE",
}
_SPARE = ["#882255", "#999933", "#44AA99", "#000000", "#AA4499", "#117733", "#CC6677"]
_LEGEND_COLUMNS = 4


def colours(names: Iterable[str]) -> dict[str, str]:
    """A built-in model always has the same colour; other names take the spare ones in turn."""
    spare = cycle(_SPARE)
    return {name: _BUILT_IN.get(name) or next(spare) for name in names}


def panels(
    titles: Sequence[str],
    *,
    height: float = 2.6,
    width: float = 3.3,
    left: float = 0.65,
    legend: dict[str, str] | None = None,
    share_y: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Titled panels, three or four to a row, with margins in inches: laying them out automatically is slow."""
    columns, width = (4, 0.75 * width) if len(titles) == 4 else (min(3, len(titles)), width)
    rows, per_line = -(-len(titles) // columns), _LEGEND_COLUMNS if columns > 2 else columns
    below = 0.55 + (0.2 * -(-len(legend) // per_line) + 0.05 if legend else 0)
    width, tall = width * columns + left - 0.5, (height - 0.85) * rows + 0.8 * (rows - 1) + below + 0.3
    figure = Figure((width, tall))
    margins = {"left": left / width, "right": 1 - 0.15 / width, "bottom": below / tall, "top": 1 - 0.3 / tall}
    grid = figure.add_gridspec(
        rows, columns, wspace=0.1 if share_y else 0.09 * max(columns, 3), hspace=0.8 / (height - 0.85), **margins
    )
    axes = [figure.add_subplot(grid[at], title=title) for at, title in enumerate(titles)]
    for at, panel in enumerate(axes):
        panel.locator_params(nbins=5)
        panel.tick_params(labelleft=not share_y or at % columns == 0)
    if legend:
        handles = [Line2D([], [], color=colour, lw=2.5) for colour in legend.values()]
        figure.legend(handles, list(legend), loc="lower center", ncols=per_line, borderaxespad=0.3, labelspacing=0.3)
    return figure, axes
