"""`dose_response`: the mean outcome, had everyone had each of some doses."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.dose.describe import describe_moves
from tmleformula.designs.dose.moving import Flow, Move, checked_spread, means_after
from tmleformula.designs.dose.spread import Spread
from tmleformula.errors import DataError, listed
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits
from tmleformula.report.overlap import extrapolation_warning
from tmleformula.sample.columns import level_name
from tmleformula.sample.record import Labels, Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Answer, Options
from tmleformula.study.further import as_estimand, check_can_fit_more


def dose_response(analysis: Analysis, at: Array | None) -> Answer:
    check_can_fit_more(analysis, "dose_response()")
    spreads = [checked_spread(run) for run in analysis.runs]
    whole = spreads[0] if len(spreads) == 1 else _spread(analysis.study.sample)
    if at is None:
        points = whole.points()
        if (
            is_shared := ~np.any(
                [own.lacks(points) | own.has_few_beyond(points) for own in spreads], axis=0
            )
        ).any():
            points = points[is_shared]
    else:
        points = whole.snapped(at)
    for run, spread in zip(analysis.runs, spreads, strict=True):
        _check_has(spread, points, run.sample.labels)

    def statistic(sample: Sample, fits: Fits, options: Options) -> Estimate:
        assert sample.dose is not None
        spread, everyone = spreads[sample.labels.group or 0], np.ones(sample.n_rows, bool)
        moves = [
            Move(
                f"{sample.labels.exposure.name}[{level_name(point)}]",
                np.array([point]),
                (Flow(everyone, spread.near(point, sample.dose), is_to_one_dose=True),),
            )
            for point in points
        ]
        means = stack(list(means_after(moves, spread, sample, fits, options)))
        return means.with_rule(Rule.RISK) if sample.is_binary and options.vcov == "hc3" else means

    inference = analysis.apply(statistic)
    part = replace(
        describe_moves(analysis, spreads, "tells the rows near each dose from the others"),
        estimand="Dose response",
        effect="mean outcome under each dose",
    )
    warning = extrapolation_warning(inference, "a dose")
    return Answer(as_estimand(analysis, "means"), inference, part, tuple(points), warning)


def _spread(sample: Sample) -> Spread:
    assert sample.dose is not None
    return Spread.of(sample.dose)


def _check_has(spread: Spread, points: Array, labels: Labels) -> None:
    if not (is_lacking := spread.lacks(points) | spread.has_few_beyond(points)).any():
        return
    others = np.setdiff1d(spread.values, spread.masses)
    others = others[~spread.has_few_beyond(others)]
    had = list(map(level_name, others))
    if not spread.has_few and len(others):
        had = [f"{others[0]:.6g} to {others[-1]:.6g}", *map(level_name, spread.masses)]
    raise DataError(
        f"Too few rows{labels.within} say what happens at {labels.exposure.name} = "
        f"{listed(map(level_name, points[is_lacking]))}. Enough do at {listed(had) or 'none'}."
    )
