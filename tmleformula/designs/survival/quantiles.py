"""The time by which each arm's risk reaches a level, such as the median time to the event.

Its standard error is Woodruff's: the risk's, over the curve's slope between that risk's limits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.curves import Jumps, jumps_of
from tmleformula.designs.survival.describe import describe
from tmleformula.designs.survival.estimate import by_tmle
from tmleformula.designs.survival.reading.horizons import written_time
from tmleformula.designs.survival.reading.risk_sets import end_of
from tmleformula.designs.survival.shape import Measure
from tmleformula.errors import DataError
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.intervals import critical_value
from tmleformula.inference.quantiles import Steps
from tmleformula.inference.sources import infer
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis, joined_groups
from tmleformula.study.contract import Answer, Options
from tmleformula.study.estimands import ESTIMANDS
from tmleformula.study.run import Run


def _steps(repeats: Sequence[Jumps]) -> Steps:
    """One arm's risk at each time at which it rises."""
    times = repeats[0].times[(repeats[0].causes == 1) & (repeats[0].rises > 0)]
    return Steps(times, np.median([own.at(Measure(times)) for own in repeats], axis=0))


def quantiles(analysis: Analysis, levels: Array) -> Answer:
    asked = analysis.options.estimand
    estimand = ESTIMANDS["ate" if asked.is_contrast else "means"]
    by_group, notes = [], []
    for run in analysis.runs:
        by_arm, own = _in_run(run, levels)
        suffixes = [f":quantile[{level:g}]" for level in levels]
        compared = [
            estimand.of(e, run.sample, run.options.vcov, are_risks=False, suffixes=suffixes)
            for e in by_arm
        ]
        by_group.append(compared)
        notes += own
    inference = infer(joined_groups(by_group, analysis.study.groups))
    what = "median" if levels.tolist() == [0.5] else "quantile"
    title = f"Difference in {what}s" if asked.is_contrast else f"{what.capitalize()}s"
    effect = "time by which the risk reaches each level,"
    part = replace(
        describe(analysis, 0.05),
        estimand=title,
        effect=f"difference in the {effect}" if asked.is_contrast else effect,
    )
    part = replace(part, notes=(*part.notes, *notes))
    return Answer(analysis, inference, part, tuple(levels))


def _in_run(run: Run, levels: Array) -> tuple[list[Estimate], list[str]]:
    """For each repeat, each arm's quantiles. Also any notes."""
    curves, labels = [_steps(repeats) for repeats in jumps_of(run)], run.sample.labels
    end = written_time(end_of(run.sample))
    for arm, curve in enumerate(curves):
        if not curve.reaches(levels[-1]):
            raise DataError(
                f"The risk in the arm {labels.arm(arm)}{labels.within} reaches only "
                f"{curve.shares[-1]:.3f} by {end}, when some arm has nobody left. So it has no "
                f'quantile {levels[-1]:g}. Ask for a lower one, or use with_estimand("rmst").'
            )
    times = [curve.quantiles(levels) for curve in curves]

    def risks_then(sample: Sample, fits: Fits, options: Options) -> Estimate:
        return by_tmle(sample, fits, options, [Measure(own) for own in times])

    risks = infer(run.apply(risks_then))
    reach = (critical_value(0.05, risks.df) * risks.std_error).reshape(len(curves), -1)
    slopes = np.ravel([c.margins(levels, own) / own for c, own in zip(curves, reach, strict=True)])
    by_repeat = [
        own.mapped(np.ravel(times) - slopes * (own.value - risks.estimate), -slopes)
        for own in risks.repeats
    ]
    notes = [
        f"The curve of the arm {labels.arm(arm)}{labels.within} ends before the upper limit of its "
        f"quantile {levels[-1]:g}. The interval takes it to rise on as it did before."
        for arm, curve in enumerate(curves)
        if curve.shares[-1] < levels[-1] + reach[arm, -1]
    ]
    return by_repeat, notes
