"""What bounds a hidden confounder's bias: see study/sensitivity.py."""

from __future__ import annotations

from functools import partial

import numpy as np

from tmleformula.arrays import Array, own_arm
from tmleformula.designs.arms.estimate import estimate, targeting
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.sensitivity import mean_for
from tmleformula.targeting.clever import Weighting


def quantities(sample: Sample, fits: Fits, options: Options) -> Estimate:
    weighting = options.weighting(sample, fits)
    targeted = own_arm(targeting(sample, fits, options)(weighting).predictions, sample.arm)
    # A missing outcome counts as a residual of 0, so r_Y is a share among the observed.
    squares = sample.observed_weights * (sample.outcome - targeted) ** 2
    return with_weights(estimate(sample, fits, options), squares, weighting)


def with_weights(effect: Estimate, squared_residuals: Array, weighting: Weighting) -> Estimate:
    """The five quantities, for one or several rounds of each arm against the reference."""
    effect, sample = effect.with_rule(Rule.WALD), weighting.sample
    mean, others = (
        partial(mean_for, effect, sample),
        np.resize(range(1, sample.n_arms), len(effect)),
    )
    sigma2 = mean(squared_residuals)
    # For H = +-h in the two arms' own rows, over the mean of M: 2 M (h_1 + h_0) - H^2, and H^2.
    clever, size = weighting.clever, mean(weighting.members)
    squares = weighting.balancing_weights(slice(None)) * clever
    plain = squares[others] + squares[0]
    debiased = 2 * weighting.members * (clever[others] + clever[0]) - plain
    # An arm's weights add up to the population's, so their squares are least if all are equal.
    shares = weighting.own_weights(slice(None)).mean(axis=1)
    least = size.mapped(1 / shares[others] + 1 / shares[0], 0.0)
    return stack([effect, sigma2, mean(debiased) / size / size, mean(plain) / size / size, least])
