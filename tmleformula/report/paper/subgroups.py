"""The effect in each subgroup, as a table and as a forest plot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tmleformula.errors import listed
from tmleformula.inference.intervals import Inference
from tmleformula.report import frames
from tmleformula.report.caption import Caption
from tmleformula.report.paper.table import (
    Line,
    PaperTable,
    estimate_cells,
    interval_title,
    written_p,
)
from tmleformula.report.plots.forest import Entry, annotated_forest
from tmleformula.report.plots.names import readable
from tmleformula.study.one_at_a_time import Subgroup

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Findings:
    subgroups: Sequence[Subgroup]  # All the rows come first.
    terms: tuple[str, ...]  # The result's own rows.
    titles: tuple[str, ...]  # Of the counts: the arms, or just N.
    p_values: Mapping[tuple[str, str], float]  # Of interaction, by term and variable.


@dataclass(frozen=True)
class _Row:
    label: str
    depth: int
    subgroup: Subgroup | None = None
    numbers: pd.Series[float] | None = None
    p_value: float | None = None  # For a variable's own line.


def _rows(findings: Findings, inference: Inference, alpha: float) -> Iterator[_Row]:
    table, depth = _frame(findings, inference, alpha), int(len(findings.terms) > 1)
    numbers = (row for _, row in table.iterrows())
    for term in findings.terms:
        if depth:
            yield _Row(readable(term) + f", against {findings.titles[0]}" * ("[T." in term), 0)
        for variable, levels in groupby(findings.subgroups, lambda own: own.variable):
            if variable:
                yield _Row(readable(variable), depth, p_value=findings.p_values[term, variable])
            for own in levels:
                yield _Row(own.level or "Overall", depth + bool(variable), own, next(numbers))


def _frame(findings: Findings, inference: Inference, alpha: float) -> pd.DataFrame:
    keys = [(term, own) for term in findings.terms for own in findings.subgroups]
    table = frames.estimates(inference, alpha).reindex([term + own.suffix for term, own in keys])
    for arm, title in enumerate(findings.titles):
        table[f"n[{title}]"] = [own.sizes[arm] for _, own in keys]
    table["p_interaction"] = [findings.p_values.get((t, own.variable), np.nan) for t, own in keys]
    labels = [(term, own.variable or "Overall", own.level) for term, own in keys]
    return table.set_axis(pd.MultiIndex.from_tuples(labels, names=["term", "variable", "level"]))


def subgroup_table(
    findings: Findings, inference: Inference, caption: Caption, alpha: float
) -> PaperTable:
    lines, count = [], len(findings.titles)
    for row in _rows(findings, inference, alpha):
        cells: tuple[str, ...] = ()
        if row.subgroup is not None and row.numbers is not None:
            cells = (*(f"{n:,}" for n in row.subgroup.sizes), *estimate_cells(row.numbers)[:2], "")
        elif row.p_value is not None:
            cells = (*[""] * (count + 2), written_p(row.p_value))
        lines.append(Line(row.label, cells, row.depth))
    notes = [
        f"Each subgroup is analysed by itself, with {caption.cov_type} standard errors.",
        "No interval or test allows for the number of subgroups.",
    ]
    if thin := [f"{readable(s.variable)} = {s.level}" for s in findings.subgroups if s.reason]:
        notes.append(f"Too thin to analyse, and left out of the tests: {listed(thin, 12)}.")
    if inference.allowance.any():
        notes.append("Where overlap is poor, an interval has an allowance for extrapolation.")
    frame = _frame(findings, inference, alpha)
    titles = [f"N\n{title}" for title in findings.titles] if count > 1 else findings.titles
    return PaperTable(
        f"{caption.estimand} on {readable(caption.outcome)}, by subgroup",
        (*titles, "Estimate", interval_title(alpha), "p for\ninteraction"),
        tuple(lines),
        tuple(notes),
        frame if len(findings.terms) > 1 else frame.droplevel("term"),
    )


def plot_subgroups(
    findings: Findings, inference: Inference, caption: Caption, ax: Axes | None, alpha: float
) -> Axes:
    entries = []
    for row in _rows(findings, inference, alpha):
        if row.subgroup is None or row.numbers is None:
            p_value = "" if row.p_value is None else written_p(row.p_value)
            side = f"interaction p {'' if p_value[0] == '<' else '= '}{p_value}" if p_value else ""
            entries.append(Entry(row.label, side, is_title=row.p_value is None))
            continue
        label = f"{row.label} (N = {row.subgroup.sizes.sum():,})"
        side = " ".join(estimate_cells(row.numbers)[:2]).strip() or "too thin"
        entries.append(Entry(label, side, row.numbers, is_main=not row.subgroup.variable))
    return annotated_forest(entries, inference, caption, ax, alpha)
