"""The appendix as a table and as a figure. It gives no verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tmleformula.inference.intervals import Inference
from tmleformula.keywords import checking_methods
from tmleformula.report.caption import Caption
from tmleformula.report.paper.table import Line, PaperTable, estimate_cells, interval_title
from tmleformula.report.plots.forest import Entry, annotated_forest
from tmleformula.report.plots.names import readable
from tmleformula.results.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAIN = "Main estimate"
_NUMBERS = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]


@dataclass(frozen=True)
class Check:
    section: str
    label: str
    # With some columns of `summary_frame`, by the result's own rows.
    numbers: pd.DataFrame = field(default_factory=pd.DataFrame)
    nobs: float = np.nan
    note: str = ""  # Why it has no numbers, or what to know of them.
    is_comparable: bool = True  # Whether it is on the main estimate's scale.
    term: str | None = None  # The one row of the result that it is for, if not all.
    value: float = np.nan  # A strength that its label gives, such as M.


@checking_methods
@dataclass(frozen=True, repr=False, eq=False)
class Robustness(PaperTable):
    """What `robustness()` returns: a `PaperTable` that also has a figure.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression ~ exercise | sex", datasets.exercise_depression())
    >>> list(res.robustness().frame().index[:3])
    ['Main estimate', 'Unadjusted', 'OLS']
    """

    _entries: tuple[Entry, ...]
    _inference: Inference
    _caption: Caption
    _alpha: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the rows with their intervals. Those on another scale have only their text."""
        return annotated_forest(self._entries, self._inference, self._caption, ax, self._alpha)


def tabulated(result: Estimates, checks: Sequence[Check], alpha: float) -> Robustness:
    terms, marks = list(result.params.index), dict[str, str]()
    main = Check("", MAIN, result.summary_frame(alpha), result.nobs)
    lines, entries, records, depth = [], [], {}, int(len(terms) > 1)
    for term in terms:
        lines += [Line(readable(term))] * depth
        entries += [Entry(readable(term), "", is_title=True)] * depth
        own = (check for check in (main, *checks) if check.term in (None, term))
        for section, members in groupby(own, lambda check: check.section):
            lines += [Line(section, depth=depth)] * bool(section)
            entries += [Entry(section, "")] * bool(section)
            for check in members:
                numbers = (
                    check.numbers.reindex(index=[term], columns=_NUMBERS).iloc[0].astype(float)
                )
                note = check.note or _why_blank(numbers)
                mark = f" [{marks.setdefault(note, str(len(marks) + 1))}]" if note else ""
                shown = numbers.fillna({"std_error": (numbers.conf_high - numbers.conf_low) / 4})
                cells = estimate_cells(shown.fillna({"std_error": main.numbers.std_error[term]}))
                size = "" if np.isnan(check.nobs) else f"{check.nobs:,.0f}"
                lines.append(Line(check.label + mark, (*cells, size), depth + bool(section)))
                side = " ".join(cells[:2]).strip() or "not computed"
                drawn = numbers * (1 if check.is_comparable else np.nan)
                entries.append(Entry(check.label, side, drawn, is_main=check is main))
                records[term, check.label] = {
                    "section": section,
                    **dict(zip(_NUMBERS, numbers, strict=True)),
                    "nobs": check.nobs,
                    "value": check.value,
                    "note": note,
                }
    frame, caption = pd.DataFrame.from_dict(records, "index"), result._caption
    frame = frame.rename_axis(["term", "check"])
    return Robustness(
        f"Robustness of the estimate for {readable(caption.outcome)}"
        + f" ({readable(terms[0])})" * (not depth and ":" in terms[0]),
        ("Estimate", interval_title(alpha), "p", "Total N" if depth else "N"),
        tuple(lines),
        tuple(f"[{mark}] {note}" for note, mark in marks.items()),
        frame if depth else frame.droplevel("term"),
        tuple(entries),
        result._inference,
        result._full_caption(alpha),
        alpha,
    )


def _why_blank(numbers: pd.Series[float]) -> str:
    if np.isnan(numbers.estimate):
        return "The data do not define it."
    return "It has no valid standard error here." if numbers[1:].isna().all() else ""
