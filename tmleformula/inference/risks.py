"""Limits for risks that hold with few events, or none. See docs/method/inference.md."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tmleformula.arrays import Array, logit
from tmleformula.inference.estimate import Rule

_FEW_EVENTS = 10  # With so many, a variance below the binomial one is half believed.
_LEAST_SPREAD = 1e-12  # So that a risk at 0 or 1 does not lose the error that it has.
# Each comparison's scale, and that scale's derivative.
_SCALES: dict[Rule, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    Rule.RISK_DIFFERENCE: (np.asarray, np.ones_like),
    Rule.RISK_RATIO: (np.log, np.reciprocal),
    Rule.ODDS_RATIO: (logit, lambda risk: 1 / (risk * (1 - risk))),
}


def unit_variance(risk: Array, std_error: Array, size: Array) -> Array:
    """The variance over risk (1 - risk), which is 1 / n for the share in n rows.

    A few events may all have small weights by chance. So the fewer they are, the nearer it is
    raised to 1 / size, for Kish's size of all the weights.
    """
    spread = risk * (1 - risk)
    found = std_error**2 / np.maximum(spread, _LEAST_SPREAD)
    doubt = _FEW_EVENTS / (_FEW_EVENTS + np.nan_to_num(size * np.minimum(risk, 1 - risk)))
    return np.asarray(found + doubt * np.maximum(1 / size - found, 0))


def statistic(risk: Array, std_error: Array, size: Array, null: Array) -> Array:
    """The score test that Wilson's limits invert."""
    variance = null * (1 - null) * unit_variance(risk, std_error, size)
    return np.asarray((risk - null) / np.sqrt(variance))


def wilson(risk: Array, units: Array, quantile: Array) -> Array:
    """The upper limit for a positive quantile, and else the lower, from the `unit_variance`."""
    pull = quantile**2 * units
    reach = np.sign(quantile) * np.sqrt(pull * (risk * (1 - risk) + pull / 4))
    return np.asarray((risk + pull / 2 + reach) / (1 + pull))


def exact_lower(risk: Array, units: Array, quantile: Array) -> Array:
    """Clopper and Pearson's lower limit, on the effective number of rows (Korn and Graubard).

    Far out in the tail, Wilson's is too high for a risk that rests on a few events.
    """
    from scipy.special import betaincinv, ndtr

    with np.errstate(divide="ignore", invalid="ignore"):
        limit = betaincinv(risk / units, (1 - risk) / units + 1, ndtr(-quantile))
    return np.asarray(np.where(np.isfinite(limit), limit, risk))


def mover_margin(
    risks: Array, errors: Array, sizes: Array, std_error: Array, rule: Rule
) -> Callable[[Array], Array]:
    """From a quantile to the distance of a comparison's limit, for two risks (2, estimates).

    What the two share, such as a centre's level, cancels in the comparison. So their errors are
    scaled until the squares add up to its variance, and with many events it has the plain limits.
    """
    scale, slope = _SCALES[rule]
    units = unit_variance(risks, errors * std_error / np.hypot(*errors * slope(risks)), sizes)

    def margin(quantile: Array) -> Array:
        limits = wilson(risks, units, np.array([quantile, -quantile]))
        return np.asarray(np.hypot(*(scale(limits) - scale(risks))))

    return margin
