"""A table for a paper, as text, Markdown, LaTeX or HTML. Users' names stay text in all four."""

from __future__ import annotations

import html
import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from tmleformula.keywords import checking_methods
from tmleformula.report.escaping import for_latex, for_markdown, one_line
from tmleformula.report.layout import WIDTH

_LONGEST_LABEL = 36  # A longer one wraps.
# The most characters that fit across a page of LaTeX's article class, in each size of type.
_TYPE_SIZES = {72: "normalsize", 79: "small", 87: "footnotesize", 98: "scriptsize"}
_RULE = "1px solid currentColor"


@dataclass(frozen=True)
class Line:
    """One without cells is a heading, and spans the table."""

    label: str
    cells: tuple[str, ...] = ()
    depth: int = 0  # How far it is indented.


@checking_methods
@dataclass(frozen=True, repr=False, eq=False)
class PaperTable:
    """A table that is fit to print. It prints as text, and a notebook shows its HTML.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
    >>> "toprule" in res.baseline_table().as_latex()
    True
    """

    _title: str
    _header: tuple[str, ...]  # Over the cells. A line break in one starts a second line.
    _lines: tuple[Line, ...]
    _notes: tuple[str, ...]
    _frame: pd.DataFrame

    def frame(self) -> pd.DataFrame:
        """The numbers, unrounded."""
        return self._frame.copy()

    def as_text(self) -> str:
        """The table as plain text."""
        label_width, *widths = self._widths()
        width = label_width + sum(widths) + 2 * len(widths)

        def written(line: Line) -> list[str]:
            indent, room = "  " * line.depth, label_width if line.cells else width
            *above, last = textwrap.wrap(
                one_line(line.label), room, initial_indent=indent, subsequent_indent=indent + "  "
            ) or [""]
            cells = (cell.rjust(size + 2) for cell, size in zip(line.cells, widths, strict=False))
            return [*above, (last.ljust(label_width) + "".join(cells)).rstrip()]

        header = [text for own in self._header_lines() for text in written(Line("", own))]
        body = [text for line in self._lines for text in written(line)]
        title = textwrap.wrap(one_line(self._title), max(width, WIDTH))
        notes = textwrap.wrap(self._note(), max(width, WIDTH))
        return "\n".join([*title, "=" * width, *header, "-" * width, *body, "=" * width, *notes])

    def as_markdown(self) -> str:
        """The table in Markdown, with its title and notes."""

        def row(label: str, cells: Sequence[str]) -> str:
            padded = [*map(for_markdown, cells), *[""] * (len(self._header) - len(cells))]
            return f"| {' | '.join([label, *padded])} |"

        rows = [row("", [*map(one_line, self._header)]), "|:--" + "|--:" * len(self._header) + "|"]
        for line in self._lines:
            label = for_markdown(one_line(line.label).strip())
            rows.append(
                row("&emsp;" * line.depth + (label if line.cells else f"*{label}*"), line.cells)
            )
        title = f"**{for_markdown(one_line(self._title).strip())}**"
        return "\n\n".join([title, "\n".join(rows), for_markdown(self._note())]).strip()

    def as_latex(self) -> str:
        """A LaTeX `table` with its caption and notes, for a document that loads booktabs."""
        widths, count = self._widths(), len(self._header)
        characters = sum(widths) + 2 * count
        size = next((name for most, name in _TYPE_SIZES.items() if characters <= most), "tiny")
        rows = [" & ".join(["", *map(for_latex, own)]) + r" \\" for own in self._header_lines()]
        rows.append(r"\midrule")
        for line in self._lines:
            label = r"\quad " * line.depth + for_latex(one_line(line.label))
            if line.cells:
                rows.append(" & ".join([label, *map(_latex_figures, line.cells)]) + r" \\")
            else:
                rows.append(rf"\multicolumn{{{count + 1}}}{{@{{}}l}}{{\textit{{{label}}}}} \\")
        first = "l" if widths[0] < _LONGEST_LABEL else f"p{{{_LONGEST_LABEL * 0.48:.1f}em}}"
        return "\n".join(
            [
                r"\begin{table}[htbp]",
                rf"\caption{{{for_latex(one_line(self._title))}}}",
                rf"\smallskip\{size}\setlength{{\tabcolsep}}{{0.4em}}",
                r"\begin{tabular*}{\linewidth}{@{\extracolsep{\fill}}"
                + first
                + "r" * count
                + "@{}}",
                r"\toprule",
                *rows,
                r"\bottomrule",
                r"\end{tabular*}",
                rf"\par\smallskip{{\footnotesize {for_latex(self._note())}\par}}",
                r"\end{table}",
            ]
        )

    def as_html(self) -> str:
        """The table in HTML, with its title and notes."""

        def cell(tag: str, text: str, style: str, span: int = 1) -> str:
            return f'<{tag} colspan="{span}" style="padding: 0.15em 0.6em; {style}">{text}</{tag}>'

        right, count = "text-align: right; white-space: nowrap;", len(self._header)
        titles = (html.escape(text).replace("\n", "<br>") for text in ("", *self._header))
        header = "".join(cell("th", text, f"{right} vertical-align: bottom;") for text in titles)
        rows = []
        for line in self._lines:
            style = f"text-align: left; padding-left: {0.6 + 1.2 * line.depth:g}em;"
            label = html.escape(one_line(line.label))
            if line.cells:
                cells = (cell("td", html.escape(text), right) for text in line.cells)
                rows.append(f"<tr>{cell('td', label, style)}{''.join(cells)}</tr>")
            else:
                rows.append(f"<tr>{cell('td', f'<em>{label}</em>', style, count + 1)}</tr>")
        note = f"<small>{html.escape(self._note())}</small>"
        return "\n".join(
            [
                # These classes stop a notebook from reading text between two $ as mathematics.
                '<table class="tex2jax_ignore mathjax_ignore" style="border-collapse: collapse;">',
                '<caption style="caption-side: top; text-align: left; font-weight: bold;">'
                f"{html.escape(self._title)}</caption>",
                f'<thead style="border-block: {_RULE};"><tr>{header}</tr></thead>',
                f'<tbody style="border-bottom: {_RULE};">',
                *rows,
                "</tbody>",
                f"<tfoot><tr>{cell('td', note, 'text-align: left; max-width: 0;', count + 1)}</tr>",
                "</tfoot></table>",
            ]
        )

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _note(self) -> str:
        return one_line(" ".join(self._notes))

    def _header_lines(self) -> list[tuple[str, ...]]:
        split = [[*map(one_line, text.split("\n"))] for text in self._header]
        depth = max(map(len, split))
        return list(zip(*([""] * (depth - len(own)) + own for own in split), strict=True))

    def _widths(self) -> list[int]:
        """Of the labels, and of each column of cells."""
        lines = [line for line in self._lines if line.cells]
        label = min(max(len(line.label) + 2 * line.depth for line in lines), _LONGEST_LABEL)
        columns = zip(*self._header_lines(), *(line.cells for line in lines), strict=True)
        return [label, *(max(map(len, column)) for column in columns)]


def _latex_figures(cell: str) -> str:
    """With true minus signs. A cell holds none of the user's text."""
    text = "".join(map(for_latex, cell))
    return re.sub(r"(?<![\w])-(?=\d|inf)", "$-$", text).replace("inf", r"$\infty$")


def rounded(value: float, scale: float, digits: int = 2) -> str:
    """To the place that shows some digits of `scale`, such as a standard error."""
    if math.isnan(value):
        return ""
    scale = scale if 0 < scale < math.inf else abs(value) if 0 < abs(value) < math.inf else 1.0
    decimals = max(digits - 1 - math.floor(math.log10(scale)), 0)
    if decimals > 7 or 1e12 < abs(value) < math.inf:
        return f"{value:.3e}"
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def written_p(p_value: float) -> str:
    return "" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def estimate_cells(row: pd.Series[float], factor: float = 1.0) -> tuple[str, str, str]:
    """From a row of `summary_frame`: the estimate, its interval and its p-value."""
    if math.isnan(row["estimate"]):
        return "", "", ""
    value, low, high = (
        rounded(factor * row[name], factor * row["std_error"])
        for name in ("estimate", "conf_low", "conf_high")
    )
    interval = "unbounded" if low == "-inf" else f"({low}, {high})" if low else ""
    return value, interval, written_p(row["p_value"])


def interval_title(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}% CI"
