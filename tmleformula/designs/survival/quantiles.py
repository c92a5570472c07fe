"""The time by which each arm's risk reaches a level, such as the median time to the event.

Its standard error is Woodruff's: the risk's, over the curve's slope between that risk's limits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from tmleformula.inference.sources import infer
from tmleformula.nuisance.fit import Fits
from tmleformula.report.describe import describe_derived
from tmleformula.results.estimates import Estimates
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis, joined_groups
from tmleformula.study.contract import Options
from tmleformula.study.estimands import ESTIMANDS
from tmleformula.study.run import Run

_ROUNDING = 1e-9  # Within this of a level, a curve is at it.


@dataclass(frozen=True)
class Steps:
    """One arm's risk at each time at which it rises."""

    times: Array
    risks: Array

    @staticmethod
    def of(repeats: Sequence[Jumps]) -> Steps:
        times = repeats[0].times[(repeats[0].causes == 1) & (repeats[0].rises > 0)]
        return Steps(times, np.median([own.at(Measure(times)) for own in repeats], axis=0))

    def place(self, levels: Array) -> Array:
        """Where the risk first reaches each level, or else the last place."""
        return self.risks.searchsorted(levels - _ROUNDING).clip(max=len(self.times) - 1)

    def quantiles(self, levels: Array) -> Array:
        """Where the curve is flat at a level, the middle of that stretch, as for a median."""
        first, last = (self.times[self.place(levels + own)] for own in (0, 2 * _ROUNDING))
        return np.asarray((first + last) / 2)

    def margins(self, levels: Array, reach: Array) -> Array:
        """How far the time moves while the risk moves by `reach`, and at least one step's length.

        Where the curve ends too soon, its slope so far goes on.
        """
        low, high = (levels - reach).clip(0), np.minimum(levels + reach, self.risks[-1])
        found = []
        for first, last, share in zip(
            self.place(low), self.place(high), reach / (high - low), strict=True
        ):
            own = self.times[first : last + 1]
            found.append(max(np.ptp(own) * share, np.diff(own).max(initial=0)))
        return np.array(found)


def quantiles(analysis: Analysis, levels: Array) -> Estimates:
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
    return Estimates(inference, describe_derived(analysis, part, inference, notes))


def _in_run(run: Run, levels: Array) -> tuple[list[Estimate], list[str]]:
    """For each repeat, each arm's quantiles. Also any notes."""
    curves, labels = [Steps.of(repeats) for repeats in jumps_of(run)], run.sample.labels
    end = written_time(end_of(run.sample))
    for arm, curve in enumerate(curves):
        if curve.risks[-1] < levels[-1] - _ROUNDING:
            raise DataError(
                f"The risk in the arm {labels.arm(arm)}{labels.within} reaches only "
                f"{curve.risks[-1]:.3f} by {end}, when some arm has nobody left. So it has no "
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
        if curve.risks[-1] < levels[-1] + reach[arm, -1]
    ]
    return by_repeat, notes
