"""What every plot shares: the axes, the colours and the labels."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tmleformula.errors import TMLEError, missing_extra
from tmleformula.report.plots.shortening import distinct

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.ticker import Locator

# From the palette of Okabe and Ito, which is safe for colour-blind readers.
BLUE, ORANGE, GREY = "#0072B2", "#E69F00", "0.35"
STYLES = ((BLUE, "o"), (ORANGE, "s"), ("#009E73", "^"), ("#CC79A7", "D"), (GREY, "v"))
LINES = ("solid", "dashed", "dashdot", "dotted")
LEGEND_ABOVE: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "frameon": False,
    "borderpad": 0,
}
_PANEL_WIDTH = 4.4  # In inches.
_POINTS_PER_LETTER = 7  # A wide letter's, in type of 10 points.
_LONG_NAME = re.compile(r"(?=\S{33})(\S{16,31}_|\S{32})")  # What goes on its first line.


def axes(ax: Axes | None, height: float, width: float = 6.4) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise missing_extra("matplotlib", "plot") from None
    ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(ax: Axes | None, count: int, height: float, most_across: int) -> list[Axes]:
    """Some axes with one y scale, in the space of `ax`, which becomes the first."""
    across = min(2 if count == 4 else count, most_across)
    down = -(-count // across)
    found = [ax := axes(ax, height * down, max(6.4, _PANEL_WIDTH * across))]
    if count == 1:
        return found
    if (space := ax.get_subplotspec()) is None:
        raise TMLEError(f"This plot has {count} panels, so ax must be one of a figure's subplots.")
    grid = space.subgridspec(down, across)
    ax.set_subplotspec(grid[0])
    for place in range(1, count):
        found.append(ax.figure.add_subplot(grid[place], sharey=ax))
        found[-1].spines[["top", "right"]].set_visible(ax.spines["top"].get_visible())
    return found


def label_rows(ax: Axes, names: Sequence[str]) -> range:
    """Put the names down the y axis, in type that fits the axes."""
    points_each = 72 * ax.bbox.height / ax.figure.dpi / len(names)
    ax.set_yticks(range(len(names)), [plain(name) for name in distinct(names, 45)])
    ax.tick_params(axis="y", labelsize=min(10, 0.9 * points_each))
    ax.set_ylim(len(names) - 0.4, -0.6)
    return range(len(names))


def label_columns(ax: Axes, names: Sequence[str]) -> None:
    """Put the names along the x axis, in up to three lines, or else upright in type that fits."""
    points_each = 72 * ax.bbox.width / ax.figure.dpi / len(names)
    width = max(int(points_each / _POINTS_PER_LETTER), 1)
    lines = [textwrap.wrap(name, width, break_long_words=False) for name in distinct(names, 45)]
    if all(len(own) <= 3 and all(len(line) <= width for line in own) for own in lines):
        names = ["\n".join(own) for own in lines]
    else:
        names = distinct(names, 25)
        ax.tick_params(axis="x", labelrotation=90, labelsize=min(10, 0.85 * points_each))
    ax.set_xticks(range(len(names)), [plain(name) for name in names])
    ax.set_xlim(-0.5, len(names) - 0.5)


def label_axes(ax: Axes, *, x: str = "", y: str = "", title: str = "") -> None:
    """Each wraps at the figure's edge. A name that is too long for a line is broken."""
    for write, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text:
            write(plain(_LONG_NAME.sub(r"\1\n", distinct([text], 200)[0])), wrap=True)


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    """For users' names. Those that start with "_" matplotlib would leave out, so it sees none."""
    names = distinct(names, 50)
    if _POINTS_PER_LETTER * 2 * max(map(len, names)) > 72 * ax.bbox.width / ax.figure.dpi:
        options["ncols"] = 1
    legend = ax.legend(handles, [""] * len(names), **options)
    for handle, text, name in zip(handles, legend.get_texts(), names, strict=True):
        handle.set_label(plain(name))  # For a user who draws the legend again.
        text.set_text(plain(name))


def plain(text: str) -> str:
    """Stop matplotlib from reading text between two $ as mathematics."""
    return text.replace("$", r"\$")


def label_log_axis(ax: Axes) -> None:
    """Plain numbers, and enough of them when the ratios span less than a power of ten."""
    from matplotlib.ticker import LogLocator

    low, high = ax.get_xlim()
    in_each_decade = (1, 2, 5) if high < 1000 * low else (1,)
    ax.xaxis.set_major_locator(
        round_steps(6) if high < 5 * low else LogLocator(subs=in_each_decade)
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()


def round_steps(count: int) -> Locator:
    from matplotlib.ticker import MaxNLocator

    return MaxNLocator(count, steps=[1, 2, 5, 10])
