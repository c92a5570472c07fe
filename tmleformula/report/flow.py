"""An account of the table's rows: how many went, why, and from which arm."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.report.baseline import rows_used
from tmleformula.report.layout import Fact
from tmleformula.report.paper.table import Line, PaperTable
from tmleformula.report.phrases import arm_titles
from tmleformula.sample.losses import Loss
from tmleformula.study.analysis import Analysis


def losses(analysis: Analysis) -> list[Loss]:
    sample, found = analysis.study.sample, list(analysis.study.losses)
    if analysis.units.n_rows < sample.n_rows:
        trimmed = np.delete(sample.arm, analysis.units.places_in(sample.units))
        found.append(Loss.of("Trimmed for an extreme propensity", trimmed, sample.n_arms))
    return found


def loss_facts(analysis: Analysis) -> Iterator[Fact]:
    sample = analysis.study.sample
    if sample.dose is None and (found := losses(analysis)):
        *lost, unknown = np.sum([loss.counts for loss in found], axis=0)
        kept = sum(np.bincount(run.sample.arm, minlength=sample.n_arms) for run in analysis.runs)
        parts = [
            f"{count:,} of {total:,} ({sample.labels.arm(arm)})"
            for arm, (count, total) in enumerate(zip(lost, np.add(kept, lost), strict=True))
        ]
        yield "Rows dropped", ", ".join(parts + [f"{unknown:,} (arm unknown)"] * bool(unknown))


def flow_table(analysis: Analysis) -> PaperTable:
    sample, lost = rows_used(analysis), losses(analysis)
    kept = Loss.of("", sample.arm, sample.n_arms).counts
    rows: list[tuple[str, int, Array]] = [
        ("In the table", 0, np.sum([kept, *(loss.counts for loss in lost)], axis=0)),
        *((loss.cause, 1, loss.counts) for loss in lost),
        ("Analysed", 0, kept),
    ]
    if sample.observed is not None:
        gaps = Loss.of("", sample.arm[~sample.observed], sample.n_arms).counts
        rows.append(("Of which the outcome is missing", 1, gaps))
    labels, depths, counts = zip(*rows, strict=True)
    titles = [*arm_titles(sample.labels), "Arm unknown"] if sample.dose is None else []
    titles = titles if counts[0][-1] else titles[:-1]
    cells = np.column_stack([np.array(counts)[:, : len(titles)], np.sum(counts, axis=1)])
    frame = pd.DataFrame(cells, list(labels), [*titles, "Total"])
    lines = (
        Line(label, tuple(f"{count:,}" for count in own), depth)
        for label, depth, own in zip(labels, depths, cells, strict=True)
    )
    notes = ("A dropped row is counted once, under the first cause that applies.",) * bool(lost)
    title = f"Rows in the analysis of {sample.labels.outcome}"
    return PaperTable(title, tuple(frame.columns), tuple(lines), notes, frame)
