"""What bounds a hidden confounder's bias: see study/sensitivity.py."""

from __future__ import annotations

from functools import partial

from tmleformula.designs.dose.estimate import estimate, residuals
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.sensitivity import mean_for


def quantities(sample: Sample, fits: Fits, options: Options) -> Estimate:
    effect = estimate(sample, fits, options).with_rule(Rule.WALD)
    mean = partial(mean_for, effect, sample)
    dose, outcome = residuals(sample, fits)
    variance = mean(sample.weights * dose**2)
    nu2 = variance.mapped(1 / variance.value, -1 / variance.value**2)
    sigma2 = mean(sample.weights * (outcome - effect.value * dose) ** 2)
    return stack([effect, sigma2, nu2, nu2, nu2])
