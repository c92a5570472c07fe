"""A summary as text, Markdown, LaTeX or HTML. Users' names stay text in all four."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from tmleformula.keywords import checking_methods
from tmleformula.report.escaping import for_latex, for_markdown, one_line

Fact: TypeAlias = tuple[str, str]

WIDTH = 78
_USUAL_COLUMNS = 7  # Any more, such as counts, widen the table.


class Detail(str):
    """The label of a fact that rarely matters, which only `summary(details=True)` shows."""

    __slots__ = ()


class Lead(str):
    """The label of a fact that says what was estimated, and so stands before the numbers."""

    __slots__ = ()


@checking_methods
@dataclass(frozen=True, repr=False)
class Summary:
    """A result's summary. It prints as text, and a notebook shows its HTML."""

    title: str
    heading: tuple[tuple[Fact, Fact], ...]
    leads: tuple[Fact, ...]
    facts: tuple[Fact, ...]  # These follow the numbers.
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...]

    def as_text(self) -> str:
        """The summary as plain text, 78 columns wide unless its numbers need more."""
        table = self._text_table()
        width = max(WIDTH, *map(len, table))
        lines = [self.title.center(width).rstrip(), "=" * width]
        for (label, value), (right_label, right_value) in self.heading:
            first, *rest = _wrapped(f"{label}:", value, 13, width - 34)
            right = f"{right_label}: {right_value:>{30 - len(right_label)}}"
            lines += [first.ljust(width - len(right)) + right, *rest]
        lines += _fact_lines(self.leads, 13, width)
        lines += ["-" * width, table[0], "-" * width, *table[1:]]
        if self.facts:
            lines += ["-" * width, *_fact_lines(self.facts, 19, width)]
        lines.append("=" * width)
        for number, note in enumerate(self.notes, 1):
            lines += _wrapped(f"[{number}]", note, len(str(number)) + 3, width)
        return "\n".join(lines)

    def as_markdown(self) -> str:
        """The summary as two Markdown tables and its notes."""
        escape = for_markdown
        return "\n\n".join(
            [
                _table(self._all_facts(), (self.title, ""), escape, "pipe", numbers=False),
                _table(self.rows, self.header, escape, "pipe"),
                *map(escape, self._numbered_notes()),
            ]
        )

    def as_latex(self) -> str:
        """The summary as LaTeX tabulars, for a document that loads booktabs."""
        escape = for_latex
        facts = _table(self._all_facts(), (), escape, "latex_raw", numbers=False)
        facts = facts.replace("{ll}", r"{lp{0.7\linewidth}}", 1)
        facts = re.sub(r"(?m)^\\hline$", lambda _: r"\toprule", facts, count=1)
        rules = iter([r"\toprule", r"\midrule", r"\bottomrule"])
        table = _table(self.rows, self.header, escape, "latex_raw")
        return "\n\n".join(
            [
                r"\noindent" + facts.replace("\\hline\n", ""),
                r"\noindent" + re.sub(r"(?m)^\\hline$", lambda _: next(rules), table),
                *(rf"\noindent{{\footnotesize {escape(n)}\par}}" for n in self._numbered_notes()),
            ]
        )

    def as_html(self) -> str:
        """The summary as two HTML tables and its notes."""
        facts = _table(self._all_facts(), (), html.escape, "unsafehtml", numbers=False)
        return "\n".join(
            [
                # These classes stop a notebook from reading text between two $ as mathematics.
                '<div class="tex2jax_ignore mathjax_ignore">',
                f"<p><strong>{html.escape(self.title)}</strong></p>",
                facts.replace("<td>", '<td style="text-align: left;">'),
                _table(self.rows, self.header, html.escape, "unsafehtml"),
                *(f"<p><small>{html.escape(note)}</small></p>" for note in self._numbered_notes()),
                "</div>",
            ]
        )

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _all_facts(self) -> list[Fact]:
        left, right = zip(*self.heading, strict=True)
        return [*left, *right, *self.leads, *self.facts]

    def _numbered_notes(self) -> list[str]:
        return [f"[{number}] {one_line(note)}" for number, note in enumerate(self.notes, 1)]

    def _text_table(self) -> list[str]:
        """Columns share the spare width. A name too long for its column gets lines of its own."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        width = WIDTH + sum(own + 2 for own in widths[_USUAL_COLUMNS:])
        room = max(width - sum(widths[1:]) - 2 * len(widths[1:]), 0)
        gap = 2 + max(room - widths[0], 0) // len(widths[1:])
        name_width = max(width - sum(widths[1:]) - gap * len(widths[1:]), 0)
        lines = []
        for name, *cells in (self.header, *self.rows):
            name = one_line(name)
            if len(name) > name_width:
                lines += textwrap.wrap(name, WIDTH)
                name = ""
            padded = (
                cell.rjust(width + gap) for cell, width in zip(cells, widths[1:], strict=True)
            )
            lines.append(name.ljust(name_width) + "".join(padded))
        return lines


def _fact_lines(facts: Iterable[Fact], indent: int, width: int) -> Iterator[str]:
    for label, own in groupby(facts, lambda fact: fact[0]):
        for place, (_, value) in enumerate(own):  # A label that repeats is printed once.
            yield from _wrapped("" if place else f"{label}:", value, indent, width)


def _wrapped(label: str, text: str, indent: int, width: int) -> list[str]:
    return textwrap.wrap(
        one_line(text),
        width,
        initial_indent=label.ljust(indent),
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )


def _table(
    rows: Iterable[Sequence[str]],
    header: Sequence[str],
    escape: Callable[[str], str],
    style: str,
    *,
    numbers: bool = True,
) -> str:
    from tabulate import tabulate

    cells = [[escape(one_line(cell)) for cell in row] for row in rows]
    align: list[Any] = ["left", *["right" if numbers else "left"] * (len(cells[0]) - 1)]
    headers = [escape(name) for name in header]
    return str(tabulate(cells, headers, style, disable_numparse=True, colalign=align))
