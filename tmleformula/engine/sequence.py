"""One sequence of regressions. See "A sequence of regressions" in docs/method.md.

It estimates the mean outcome under a strategy that acts in the stages t = 1, ..., T.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.engine.equations import Average, Regression, Step, Unknown
from tmleformula.engine.estimates import mean
from tmleformula.engine.rows import Operand, between, tilted, where, worked_out
from tmleformula.errors import EstimationError
from tmleformula.nuisance.families import Binomial, Gaussian
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Predicts, Task

_AS_OBSERVED, _UNDER_STRATEGY = np.eye(2)[:, None]
_MOST_LOG_ODDS = 30.0  # That a step may add or take away.
_MARGIN = 1e-12  # It keeps a chance's log odds finite.


@dataclass(frozen=True)
class Stage:
    """Each array has a value for every row, whether it is still followed or not."""

    history: Design  # Its two "arms" are the rows as observed, and under the strategy.
    is_followed: Array  # Whether the row is fitted: it is seen to the end of this stage.
    ratio: Operand  # r_t, such as 1{follows the strategy} / g. It may be made of fitted models.
    settled: Array | None = None  # Z where that is known as the stage starts, and else NaN.


def sequence(
    stages: Sequence[Stage], outcome: Array, weights: Array, *, is_risk: bool, cap: float = np.inf
) -> Average:
    """`cap` is the most that a product of ratios may be."""
    omegas = [between(own, 0, cap) for own in accumulate((s.ratio for s in stages), mul)]
    z: Operand = outcome
    steps = []
    for stage, omega in zip(reversed(stages), reversed(omegas), strict=True):
        fitted = weights * stage.is_followed
        # 1. Regress Z on the history, on the rows still followed.
        q = _regression(z, stage.history, fitted, is_risk)
        # 2. Fit one intercept, with that prediction as the offset, and the weight omega.
        epsilon = _intercept(z, _AS_OBSERVED @ q, fitted * omega, len(weights), is_risk)
        targeted = _moved(q, epsilon.values, is_risk)
        steps.append(Step(epsilon, fitted * omega * (z - _AS_OBSERVED @ targeted), refines=q))
        # 3. The new Z is the updated prediction under the strategy, where it is not settled.
        z = _UNDER_STRATEGY @ targeted
        if stage.settled is not None:
            z = where(np.isnan(stage.settled), z, stage.settled)
    return mean(z, weights, len(weights), steps)


def _regression(z: Operand, history: Design, weights: Array, is_risk: bool) -> Operand:
    """Its predictions as observed, and under the strategy."""
    task = Task(
        name="outcome",
        model="outcome",
        learner="outcome",
        design=history,
        family=Binomial() if is_risk else Gaussian(),
        response=worked_out(z, len(weights))[0],
        weights=weights,
        arm=np.zeros(len(weights), np.int8),
        predicts=Predicts.EACH_ARM,
        supplies=np.ones(2, bool),
        is_class=False,
    )
    return Regression(fit_glm(task), response=z).predictions


def _moved(predictions: Operand, epsilon: Operand, is_risk: bool) -> Operand:
    if is_risk:
        return tilted(between(predictions, _MARGIN, 1 - _MARGIN), epsilon)
    return predictions + epsilon


def _intercept(z: Operand, q: Operand, weights: Operand, n_rows: int, is_risk: bool) -> Unknown:
    from scipy.optimize import brentq

    response, offset, own = (worked_out(given, n_rows)[0] for given in (z, q, weights))

    def score(epsilon: float) -> float:
        return float(own @ (response - _moved(offset, epsilon, is_risk)))

    if not own.any():
        raise EstimationError("Nobody follows the strategy to its end.")
    if not is_risk:
        return Unknown(np.array([score(0) / own.sum()]))
    if score(-_MOST_LOG_ODDS) * score(_MOST_LOG_ODDS) >= 0:
        raise EstimationError("All who follow the strategy have the same outcome.")
    return Unknown(np.array([brentq(score, -_MOST_LOG_ODDS, _MOST_LOG_ODDS, xtol=1e-14)]))
