"""A paper's table of results: each arm, and then the contrasts between them."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.formula.expression import column_of
from tmleformula.report import frames
from tmleformula.report.describe import analysis_cov_type
from tmleformula.report.overlap import overlap_warning
from tmleformula.report.paper.table import (
    Line,
    PaperTable,
    estimate_cells,
    interval_title,
    rounded,
)
from tmleformula.report.phrases import arm_titles
from tmleformula.report.plots.names import readable
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis, retargeted
from tmleformula.study.contract import offered
from tmleformula.study.further import as_estimand


@dataclass(frozen=True)
class _Kind:
    """What an outcome's measures are called, and by what its means are multiplied to be read."""

    mean: str
    difference: str
    ratio: str | None
    factor: float = 1.0
    person_time: str | None = None  # Its column, for a rate.
    units: tuple[str, str] = ("", "")  # Of the printed means, and of their difference.

    @property
    def is_risk(self) -> bool:
        return self.ratio == "Risk ratio"


@dataclass(frozen=True)
class _Row:
    keys: tuple[str, str, str]  # The section, the measure and the arm.
    observed: dict[str, float]
    numbers: pd.Series[float]
    cells: tuple[str, ...]
    remark: str = ""  # After its label.
    unit: str = ""  # After its measure's name.


def effect_table(analyses: Sequence[Analysis], alpha: float) -> PaperTable:
    """Of one outcome, or of several."""
    rows, notes = list[_Row](), dict[str, None]()
    for analysis in analyses:
        sample = analysis.study.sample
        if sample.dose is not None or sample.uptake is not None:
            raise TMLEError(
                "effect_table() gives each arm's mean, and a dose or an instrument identifies only "
                "an effect. The summary exports that, and so does maketables' ETable."
            )
        name = readable(sample.labels.outcome) if len(analyses) > 1 else ""
        rows += _rows(analysis, name, alpha, notes)
    lines, last = [], ("", "")
    for row in rows:
        section, measure, arm = row.keys
        lines += [Line(section)] * (section != last[0])
        depth = int(bool(section))
        lines += [Line(measure + row.unit, ("",) * 4, depth)] * (
            bool(arm) and (section, measure) != last
        )
        lines.append(Line((arm or measure + row.unit) + row.remark, row.cells, depth + bool(arm)))
        last = section, measure
    index = pd.MultiIndex.from_tuples(
        [row.keys for row in rows], names=["section", "measure", "arm"]
    )
    frame = pd.DataFrame([row.observed | dict[Any, float](row.numbers) for row in rows], index)
    labels = analyses[0].study.sample.labels
    outcomes = ", ".join(readable(own.study.sample.labels.outcome) for own in analyses)
    return PaperTable(
        f"Effect of {readable(labels.treatment.name)} on {outcomes}",
        ("Observed", "Estimate", interval_title(alpha), "p"),
        tuple(lines),
        (*notes, *_method(analyses[0], alpha)),
        frame if any(row.keys[0] for row in rows) else frame.droplevel("section"),
    )


def _rows(analysis: Analysis, outcome: str, alpha: float, notes: dict[str, None]) -> Iterator[_Row]:
    sample, groups, kind = analysis.study.sample, analysis.study.groups, _kind(analysis)
    titles, own = arm_titles(sample.labels), analysis.options.estimand
    against = [f"{title} vs {titles[0]}" for title in titles[1:]] if len(titles) > 2 else [""]
    measures = {kind.difference: "ate", **({kind.ratio: "rr"} if kind.ratio else {})}
    if own.name in ("or", "rmst"):
        measures[offered(analysis.design.describe)(analysis, alpha).estimand] = own.name
    means = _estimates(analysis, "means", alpha, notes).iterrows()
    contrasts = {
        title: _estimates(analysis, name, alpha, notes).iterrows()
        for title, name in measures.items()
    }
    for group, run in enumerate(analysis.runs):
        for seen in analysis.design.observed(run.sample, run.options):
            where = groups.described(group) if groups else ""
            section = ". ".join(filter(None, (outcome, where, seen.when)))
            tallies = _tallies(run.sample, seen.values, kind, analysis, notes)
            for title, (text, observed) in zip(titles, tallies, strict=True):
                numbers = next(means)[1].drop(["statistic", "p_value"]).reindex(_COLUMNS)
                if kind.person_time:  # Its limits are made on the log scale.
                    ends, rate = ["conf_low", "conf_high"], numbers["estimate"]
                    numbers[ends] = rate * np.exp(numbers[ends] / rate - 1)
                cells = (text, *estimate_cells(numbers, kind.factor))
                yield _Row((section, kind.mean, title), observed, numbers, cells, "", kind.units[0])
            differences = []
            for title, arm in product(measures, against):
                numbers = next(contrasts[title])[1]
                differences += [numbers] * (title == kind.difference)
                factor, unit = (kind.factor, kind.units[1]) if title == kind.difference else (1, "")
                cells = ("", *estimate_cells(numbers, factor))
                yield _Row((section, title, arm), {}, numbers, cells, "", unit)
            for arm, difference in zip(against, differences, strict=True) if kind.is_risk else ():
                yield _needed_to_treat((section, "Number needed to treat", arm), difference, notes)


_COLUMNS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]


def _estimates(analysis: Analysis, name: str, alpha: float, notes: dict[str, None]) -> pd.DataFrame:
    """The result's own rows if it is this estimand. Blank ones if the data do not define it."""
    own = analysis.options.estimand
    if own.name == name or (name == "ate" and own.name in ("att", "atc", "rd")):
        return frames.estimates(analysis.inference, alpha)
    options = as_estimand(analysis, name).options
    if options.fluctuation == "clever":
        options = replace(options, fluctuation=None)
    try:
        return frames.estimates(retargeted(analysis, options).inference, alpha)
    except TMLEError:
        if name != "rr":
            raise
    notes["A ratio is blank if some arm has no event."] = None
    n_rows = len(analysis.runs) * len(options.times or [0]) * analysis.study.sample.n_arms
    return pd.DataFrame(np.nan, range(n_rows), _COLUMNS)


def _kind(analysis: Analysis) -> _Kind:
    sample = analysis.study.sample
    if sample.is_binary:
        return _Kind("Risk", "Risk difference", "Risk ratio", 100, units=(", %", ", % points"))
    quotient = analysis.study.roles.outcome.core().tree()
    is_quotient = isinstance(quotient, ast.BinOp) and isinstance(quotient.op, ast.Div)
    time = column_of(quotient.right) if is_quotient and isinstance(quotient, ast.BinOp) else None
    if sample.outcome.min() < 0 or sample.outcome_values:
        return _Kind("Mean", "Difference", None)
    if time is None or time != sample.labels.weights:
        return _Kind("Mean", "Difference", "Ratio of means")
    rate = np.average(sample.outcome, weights=sample.observed_weights)
    factor = 10 ** int(np.clip(np.ceil(-np.log10(rate)), 0, 9))
    per = f"per {factor:,} {time}" if factor > 1 else f"per unit of {time}"
    return _Kind("Rate", "Rate difference", "Rate ratio", factor, time, (f" {per}", f" {per}"))


def _tallies(
    sample: Sample, values: Array, kind: _Kind, analysis: Analysis, notes: dict[str, None]
) -> Iterator[tuple[str, dict[str, float]]]:
    """For each arm, what was observed: as a cell, and as numbers."""
    for arm in range(sample.n_arms):
        rows = (sample.arm == arm) & (sample.observed_weights > 0)
        own, size = values[rows], float(np.count_nonzero(rows))
        if kind.is_risk:
            notes["A risk is beside its events / N."] = None
            yield f"{own.sum():,.0f} / {size:,.0f}", {"n": size, "events": own.sum()}
        elif kind.person_time:
            notes[f"A rate is beside its events / total {kind.person_time} (N)."] = None
            whole = analysis.study.sample
            times = whole.weights[sample.units.places_in(whole.units)][rows]
            times = times * analysis.study.mean_weight
            observed = {"n": size, "events": own @ times, "person_time": times.sum()}
            total = rounded(times.sum(), times.sum(), 4)
            yield f"{own @ times:,.0f} / {total} ({size:,.0f})", observed
        else:
            notes["A mean is beside the observed one (N)."] = None
            mean = float(np.average(own, weights=sample.weights[rows]))
            yield f"{rounded(mean, values.std() / 5)} ({size:,.0f})", {"n": size, "mean": mean}


def _needed_to_treat(
    keys: tuple[str, str, str], difference: pd.Series[float], notes: dict[str, None]
) -> _Row:
    """One over the difference and its limits (Altman 1998)."""
    sign = 1 if difference["estimate"] > 0 else -1
    ends = sign * difference[["conf_low", "conf_high"]].to_numpy()
    with np.errstate(divide="ignore"):
        value, low, high = 1 / np.array(
            [abs(difference["estimate"]), ends.max(), max(ends.min(), 0)]
        )
    numbers = pd.Series({"estimate": value, "conf_low": low, "conf_high": high}).reindex(_COLUMNS)
    estimate, first, last = (rounded(own, min(own, 10)) for own in (value, low, high))
    notes["The number needed to treat is for one event more, or one fewer."] = None
    if np.isinf(high):
        notes["Where its interval has no end, the effect may have the other sign."] = None
    cells = ("", estimate, f"({first}, {last})", "")
    return _Row(keys, {}, numbers, cells, ", one more" if sign > 0 else ", one fewer")


def _method(analysis: Analysis, alpha: float) -> Iterator[str]:
    who = offered(analysis.design.describe)(analysis, alpha).population
    weights = analysis.study.sample.labels.weights
    errors = analysis_cov_type(replace(analysis, resampled=None))
    yield (
        f"Estimates are by targeted maximum likelihood{f', for {who}' if who else ''}"
        f"{f', weighted by {weights}' if weights else ''}, with {errors} standard errors."
    )
    if analysis.resampled:
        yield "For the result's own estimand they are the bootstrap's."
    if overlap_warning(analysis) and analysis.options.vcov == "hc3":
        yield "Overlap is poor, and the intervals have an allowance for extrapolation."
