"""What bounds a hidden confounder's bias: see study/sensitivity.py."""

from __future__ import annotations

from functools import partial

from tmleformula.arrays import own_arm
from tmleformula.designs.arms.estimate import estimate, targeting
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.sensitivity import mean_for


def quantities(sample: Sample, fits: Fits, options: Options) -> Estimate:
    effect = estimate(sample, fits, options).with_rule(Rule.WALD)
    mean = partial(mean_for, effect, sample)
    weighting = options.weighting(sample, fits)
    targeted = own_arm(targeting(sample, fits, options)(weighting).predictions, sample.arm)
    # A missing outcome counts as a residual of 0, so r_Y is a share among the observed.
    sigma2 = mean(sample.observed_weights * (sample.outcome - targeted) ** 2)
    # For H = +-h in the two arms' own rows, over the mean of M: 2 M (h_1 + h_0) - H^2, and H^2.
    clever, size = weighting.clever, mean(weighting.members)
    squares = weighting.balancing_weights(slice(None)) * clever
    plain = squares[1:] + squares[0]
    debiased = 2 * weighting.members * (clever[1:] + clever[0]) - plain
    # An arm's weights add up to the population's, so their squares are least if all are equal.
    shares = weighting.own_weights(slice(None)).mean(axis=1)
    least = size.mapped(1 / shares[1:] + 1 / shares[0], 0.0)
    return stack([effect, sigma2, mean(debiased) / size / size, mean(plain) / size / size, least])
