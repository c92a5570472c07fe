"""A paper's first table: who is in each arm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.errors import listed
from tmleformula.report.paper.table import Line, PaperTable, rounded, written_p
from tmleformula.report.phrases import arm_titles
from tmleformula.report.plots.names import readable
from tmleformula.sample.characteristics import MOST_LEVELS, Characteristic
from tmleformula.study.analysis import Analysis
from tmleformula.study.randomization import permute_characteristics
from tmleformula.study.run import Run
from tmleformula.targeting.balance import balance_of
from tmleformula.targeting.clever import Weighting


@dataclass(frozen=True)
class _Described:
    """One number, or one level, in one subgroup. Its arrays are by arm."""

    variable: Characteristic
    level: str
    counts: Array  # Of the level's rows, or of those where the number is known.
    means: Array
    sds: Array
    missing: Array
    differences: Array  # Before and after weighting: the largest of any arm from the reference.


def baseline_table(
    analysis: Analysis, variables: Sequence[Characteristic], *, has_tests: bool
) -> PaperTable:
    sample, groups = analysis.study.sample, analysis.study.groups
    skipped = [readable(own.name) for own in variables if len(own.levels) > MOST_LEVELS]
    variables = [own for own in variables if len(own.levels) <= MOST_LEVELS]
    has_gaps = not all(own.is_known.all() for own in variables)
    is_unweighted = sample.trial is not None and not sample.trial.term and sample.observed is None
    stages = ["Std.\ndiff."] if is_unweighted else ["Std. diff.\nbefore", "Std. diff.\nafter"]
    header = (*arm_titles(sample.labels), *["Missing"] * has_gaps, *stages, *["p"] * has_tests)

    def padded(*cells: str, p_value: float = np.nan) -> tuple[str, ...]:
        last = (written_p(p_value),) * has_tests
        return (*cells, *[""] * (len(header) - len(cells) - len(last)), *last)

    lines, records = list[Line](), dict[tuple[str, str, str], dict[str, Any]]()
    for group, run in enumerate(analysis.runs):
        where, depth = groups.described(group) if groups else "", int(groups is not None)
        places, sizes = run.sample.units.places_in(sample.units), run.sample.arm_totals()
        lines += [Line(where)] * depth
        lines.append(Line("N", padded(*(f"{size:,.0f}" for size in sizes)), depth))
        records[where, "N", ""] = _by_arm(run, n=sizes)
        p_values = _p_values(run, variables, places) if has_tests and variables else None
        weighting = run.weighting()
        for j, variable in enumerate(variables):
            p_value, name = np.nan if p_values is None else p_values[j], readable(variable.name)
            described = list(_described(weighting, variable, places))
            gaps = [f"{described[0].missing.sum():,.0f}"] * has_gaps
            if has_heading := bool(described[0].level):
                cells = padded(*[""] * sample.n_arms, *gaps, p_value=p_value)
                lines.append(Line(name, cells, depth))
            for own in described:
                smds = [rounded(value, 0.1) for value in own.differences[: len(stages)]]
                if has_heading:
                    cells = padded(*_cells(own), *[""] * has_gaps, *smds)
                else:
                    cells = padded(*_cells(own), *gaps, *smds, p_value=p_value)
                lines.append(Line(own.level or name, cells, depth + has_heading))
                records[where, variable.name, own.level] = {
                    **_by_arm(run, n=own.counts, mean=own.means, sd=own.sds, missing=own.missing),
                    **dict(zip(("before", "after"), own.differences, strict=True)),
                    **({"p_value": p_value} if has_tests else {}),
                }
        if p_values is not None:
            lines.append(Line("All together", padded(p_value=p_values[-1]), depth))
            records[where, "All together", ""] = {"p_value": p_values[-1]}
    frame = pd.DataFrame.from_dict(records, "index").rename_axis(["group", "variable", "level"])
    notes = _notes(analysis, skipped, has_tests=has_tests, is_unweighted=is_unweighted)
    return PaperTable(
        f"Baseline characteristics, by {readable(sample.labels.exposure.name)}",
        header,
        tuple(lines),
        tuple(notes),
        frame if groups else frame.droplevel("group"),
    )


def _by_arm(run: Run, **columns: Array) -> dict[str, float]:
    return {
        f"{name}[{level}]": value
        for name, values in columns.items()
        for level, value in zip(run.sample.labels.exposure.levels, values, strict=True)
    }


def _described(
    weighting: Weighting, variable: Characteristic, places: Array
) -> Iterator[_Described]:
    sample, is_known, columns = weighting.sample, variable.is_known[places], variable.columns()
    values = np.array([np.ones(len(places)), *(own[places] for own in columns.values())])
    centres = np.append(0, values[1:, is_known.argmax()])
    named = tuple(Column("", "", centre) for centre in centres)
    found = balance_of(weighting, Design(named, (values - centres[:, None],)), is_known)
    largest = np.nan_to_num(np.abs(found.differences)).argmax(axis=1, keepdims=True)
    differences = np.take_along_axis(found.differences, largest, axis=1)[:, 0]
    for j, level in enumerate(columns, 1):
        counts = sample.arm_totals(values[j] if variable.levels else is_known)
        sds = np.full(sample.n_arms, np.nan) if variable.levels else found.sds[:, j]
        missing, means = sample.arm_totals(~is_known), found.means[0, :, j]
        yield _Described(variable, level, counts, means, sds, missing, differences[:, j])


def _cells(own: _Described) -> list[str]:
    if own.variable.levels:
        shares = (rounded(100 * share, 1) for share in own.means)
        return [f"{n:,.0f} ({p}%)" if p else "" for n, p in zip(own.counts, shares, strict=True)]
    scale = float(np.nan_to_num(own.sds).max()) / 5
    pairs = zip(own.means, own.sds, strict=True)
    return [f"{rounded(m, scale)} ({rounded(s, scale)})".removesuffix(" ()") for m, s in pairs]


def _p_values(run: Run, variables: Sequence[Characteristic], places: Array) -> list[float]:
    """For each variable, and then for all together."""
    by_variable = [[own[places] for own in v.columns().values()] for v in variables]
    known = [v.is_known[places] for v, own in zip(variables, by_variable, strict=True) for _ in own]
    found = permute_characteristics(run.sample, [c for own in by_variable for c in own], known)
    ends = np.cumsum([0, *map(len, by_variable)])
    return [
        *(found.p_value(slice(a, b)) for a, b in pairwise(ends)),
        found.p_value(),
    ]


def _notes(
    analysis: Analysis, skipped: Sequence[str], *, has_tests: bool, is_unweighted: bool
) -> Iterator[str]:
    labels = analysis.study.sample.labels
    yield "Mean (SD), or count (%)."
    if labels.weights is not None:
        yield f"All but the counts are weighted by {labels.weights}."
    which = (
        "the largest difference of any arm" if len(labels.exposure.levels) > 2 else "the difference"
    )
    weighted = "" if is_unweighted else ", before and after the analysis's weighting"
    yield f"Std. diff. is {which} from {arm_titles(labels)[0]}, in standard deviations{weighted}."
    if has_tests:
        yield "The p-values are from randomisation tests of the largest studentised difference."
    if skipped:
        yield f"Not shown, for having over {MOST_LEVELS} levels: {listed(skipped)}."
