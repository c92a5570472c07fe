"""The part of a population that the weights cannot represent, where the outcome model is alone.

See docs/method.md.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, own_arm
from tmleformula.design_matrix import Design
from tmleformula.engine.rows import worked_out
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.solver import solve
from tmleformula.targeting.clever import Weighting

MAX_SHARE = 0.01  # Of the population. Overlap fails for more.
ALMOST_NO_CHANCE = 0.025  # A small sample's floor is up to 0.2, and reaching that is no alarm.
CHANCE = 0.01  # What has a larger p-value may be chance alone, and is no cause for alarm.


@dataclass(frozen=True)
class Extrapolation:
    rows: Array  # How much of each row an arm's weights leave out, from 0 to 1: (arms, rows)
    share: float  # The population's mean of `rows`, in each row's worst arm.
    totals: Array  # For each arm, the population's mean of `rows`.


@dataclass(frozen=True)
class Gaps:
    """Which rows have an outcome, where not all do."""

    known: Array
    excess: Array  # Whether a row lacks one, less the chance of that for any row of its arm.


def find_extrapolation(weighting: Weighting, gaps: Gaps | None) -> Extrapolation | None:
    """None unless overlap fails."""
    is_plain = gaps is None and not weighting.fits["treatment"].is_cross_fitted
    if is_plain and weighting.overlap.floored_share <= MAX_SHARE:
        return None  # A level that lacks an arm would have had its probability floored.
    in_arms = weighting.sample.arm == np.arange(weighting.sample.n_arms)[:, None]
    found = unrepresented(weighting, in_arms & (not gaps or gaps.known))
    if found.share <= MAX_SHARE:
        return None
    is_real = any(_p_value(*test) < CHANCE for test in _tests_of_chance(weighting, gaps))
    return found if is_real else None


def unrepresented(weighting: Weighting, examples: Array) -> Extrapolation:
    """What a probability lacks of its floor, or all of a row whose level has nothing to go by.

    `examples` (arms, rows) says which rows each arm can go by.
    """
    sample, members, floors = weighting.sample, weighting.members, weighting.overlap.floors
    if weighting.bound is None:
        floors = np.minimum(floors, ALMOST_NO_CHANCE)
    chances = worked_out(weighting.formulas.below, sample.n_rows)
    rows = np.where(chances < floors[:, None], 1 - chances / floors[:, None], 0)
    for own, is_example in zip(rows, examples, strict=True):
        for factor in sample.factors:
            own[np.bincount(factor.codes, is_example)[factor.codes] == 0] = 1
    shares = members / members.sum()
    return Extrapolation(rows, float(shares @ rows.max(axis=0)), rows @ shares)


def residual_sd(weighting: Weighting, predictions: Array, arms: slice = slice(None)) -> float:
    """Of the outcome about predictions (arms, rows), in the rows of some arms."""
    sample = weighting.sample
    squares = (sample.outcome - own_arm(predictions, sample.arm)) ** 2
    weights = sample.observed_weights
    totals = sample.arm_totals(weights * squares)[arms], sample.arm_totals(weights)[arms]
    return float(np.sqrt(totals[0].sum() / totals[1].sum()))


def _tests_of_chance(
    weighting: Weighting, gaps: Gaps | None
) -> Iterator[tuple[Design, Array, Array]]:
    """Regressions that would show the covariates to tell the arms apart, or the gaps.

    If a coin chose, a small sample still has extreme propensities, but nothing is confounded.
    """
    sample, fit = weighting.sample, weighting.fits["treatment"]
    ones, in_arms = np.ones(sample.n_rows), [1.0 * (sample.arm == a) for a in range(sample.n_arms)]
    for arm in () if sample.trial else range(sample.n_arms) if sample.n_arms > 2 else [1]:
        yield sample.treatment_design, in_arms[arm], ones
        if fit.family is None:  # Learners find what no line does, and held-out rows show it.
            columns = sample.treatment_design.columns[:1] * 2
            yield Design(columns, (np.array([ones, fit.predictions[arm]]),)), in_arms[arm], ones
    if gaps is not None and sample.missing_design is not None:
        for design in (sample.additive_design, sample.missing_design):
            yield from ((design.without_arms(), gaps.excess, rows) for rows in (ones, *in_arms))


def _p_value(design: Design, response: Array, counted: Array) -> float:
    """Of the F test that a design's columns do not predict a response, in the counted rows."""
    from scipy.special import fdtrc

    basis, rows = find_basis(design, counted), counted > 0
    slopes = int(basis.active.sum()) - 1
    if min(slopes, left := int(rows.sum()) - slopes - 1) < 1:
        return 1.0
    fitted = basis.design.dot(solve(basis, Gaussian(), response, counted).coefficients[0])[rows]
    statistic = (fitted.var() / slopes) / ((response[rows] - fitted).var() / left)
    return float(fdtrc(slopes, left, statistic))
