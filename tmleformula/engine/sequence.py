"""One sequence of regressions. See docs/method/sequences.md.

It estimates the mean outcome under a strategy that acts in the stages t = 1, ..., T.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmleformula.arrays import Array, Selection
from tmleformula.design_matrix import Design
from tmleformula.engine.derivatives import sources_of
from tmleformula.engine.equations import Average, Model, Step, Unknown, predicted
from tmleformula.engine.estimates import mean
from tmleformula.engine.rows import Operand, Rows, between, estimated, tilted, where, worked_out
from tmleformula.errors import EstimationError
from tmleformula.nuisance.families import Binomial, Gaussian
from tmleformula.nuisance.fit import Fit
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.leave_out import LeftOut
from tmleformula.nuisance.task import Predicts, Task

_AS_OBSERVED, _UNDER_STRATEGY = np.eye(2)[:, None]
_MARGIN = 1e-12  # It keeps a chance's log odds finite.
_MOST_LOG_ODDS = 64.0  # That a step may add or take away.


@dataclass(frozen=True)
class Stage:
    """Each array has a value for every row, whether it is still followed or not."""

    # Its two "arms" are the rows as observed, and under the strategy. None has no regression. The
    # last stage may have the predictions of one that is fitted already, from `in_two_arms`.
    history: Design | Rows | None
    is_followed: Array  # Whether the row is fitted: it is seen to the end of this stage.
    omega: Operand  # The product of the ratios so far, from `products`. None has no targeting.
    settled: Array | None = None  # Z where that is known as the stage starts, and else NaN.
    name: str = "outcome"  # Of its regression, in messages.


@dataclass(frozen=True)
class Sequenced:
    average: Average
    variances: Array  # For each stage, the mean squared residual of the rows that it fitted.
    loadings: Array  # Each row's weight in the last stage's step,
    residuals: Array  # and its residual before that step.

    def under(self, vcov: str) -> Average:
        """Where the steps count as fixed, their scores take their place."""
        steps = self.average.steps
        if vcov != "eif" or not steps:
            return self.average
        return replace(self.average, correction=_total([step.scores for step in steps]))


def by_glm(task: Task) -> Fit:
    glm = fit_glm(task)
    return Fit(glm.predictions, (glm,))


def sequence(
    stages: Sequence[Stage],
    outcome: Array,
    weights: Array,
    *,
    is_risk: bool,
    cap: float = np.inf,
    fit: Callable[[Task], Fit] = by_glm,
    members: Operand = None,
) -> Sequenced:
    """`cap` is the most that a product of ratios may be.

    `members` has each row's weight in the population, if that is not everyone.
    """
    z: Operand = outcome
    n_rows, steps, variances = len(weights), [], np.zeros(len(stages))
    loadings, residuals = weights, np.zeros(n_rows)
    for place, stage in reversed(list(enumerate(stages))):
        fitted, response = weights * stage.is_followed, worked_out(z, n_rows)[0]
        omega = None if stage.omega is None else fitted * between(stage.omega, 0, cap)
        counted = fitted if omega is None else worked_out(omega, n_rows)[0]
        if not counted.any():
            raise EstimationError("Nobody follows the strategy to its end.")
        if np.ptp(own := response[counted > 0]) == 0 and (own[0] in (0, 1) or not sources_of(z)):
            z = np.full(n_rows, own[0])  # As when no follower has an event from here on.
        else:
            # 1. Regress Z on the history, on the rows still followed.
            q: Operand = np.full((2, 1), np.average(response, weights=counted))
            if isinstance(stage.history, Design):
                q = predicted(fit(_task(stage, response, fitted, is_risk)), response=z)
            elif stage.history is not None:
                q = stage.history
            offset = worked_out(_AS_OBSERVED @ q, n_rows)[0]
            variances[place] = np.average((response - offset) ** 2, weights=fitted)
            if place == len(stages) - 1:
                loadings, residuals = counted, response - offset
            # 2. Fit one intercept, with that prediction as the offset, and the weight omega.
            if omega is not None:
                epsilon = _intercept(response, offset, counted, is_risk)
                targeted = _moved(q, epsilon.values, is_risk)
                steps.append(Step(epsilon, omega * (z - _AS_OBSERVED @ targeted), refines=q))
                q = targeted
            # 3. The new Z is the updated prediction under the strategy, where it is not settled.
            z = _UNDER_STRATEGY @ q
        if stage.settled is not None:
            z = where(np.isnan(stage.settled), z, stage.settled)
    average = mean(z, weights if members is None else members, n_rows, steps)
    return Sequenced(average, variances, loadings, residuals)


def most_weight(n_rows: int, share: float) -> float:
    """The cap on omega, max(sqrt(n) ln n / 5, 5 / s), where the share s of the rows has any."""
    return float(max(np.sqrt(n_rows) * np.log(n_rows) / 5, 5 / share))


def in_arm(by_arm: Rows, arm: Array | int, n_arms: int) -> Operand:
    """From a line for each arm, each row's value in one arm, or in an arm of its own."""
    if isinstance(arm, int):
        return np.eye(n_arms)[[arm]] @ by_arm
    return np.ones((1, n_arms)) @ (by_arm * (1.0 * (arm == np.arange(n_arms)[:, None])))


def in_two_arms(fit: Fit, observed: Array | int, planned: Array | int) -> Operand:
    """A fit's predictions as a stage has them: as observed, and under the strategy."""
    by_arm, n_arms = predicted(fit), len(fit.predictions)
    return _AS_OBSERVED.T @ in_arm(by_arm, observed, n_arms) + _UNDER_STRATEGY.T @ in_arm(
        by_arm, planned, n_arms
    )


def _task(stage: Stage, response: Array, weights: Array, is_risk: bool) -> Task:
    """It predicts as observed, and under the strategy."""
    assert isinstance(stage.history, Design)
    return Task(
        name=stage.name,
        model="outcome",
        learner="outcome",
        design=stage.history,
        family=Binomial() if is_risk else Gaussian(),
        response=response,
        weights=weights,
        arm=np.zeros(len(weights), np.int8),
        predicts=Predicts.EACH_ARM,
        supplies=np.ones(2, bool),
        is_class=False,
    )


def _moved(predictions: Operand, epsilon: Operand, is_risk: bool) -> Operand:
    if is_risk:
        return tilted(between(predictions, _MARGIN, 1 - _MARGIN), epsilon)
    return predictions + epsilon


def _intercept(response: Array, offset: Array, weights: Array, is_risk: bool) -> Unknown:
    from scipy.optimize import brentq

    if not is_risk:
        return Unknown(np.array([np.average(response - offset, weights=weights)]))
    response, offset, weights = (own[weights > 0] for own in (response, offset, weights))

    def score(epsilon: float) -> float:
        return float(weights @ (response - _moved(offset, epsilon, is_risk)))

    reach = 1.0 if score(-1) * score(1) < 0 else _MOST_LOG_ODDS
    if score(-reach) * score(reach) > 0:
        raise EstimationError("The targeting step did not converge.")
    return Unknown(np.array([brentq(score, -reach, reach, xtol=1e-14)]))


def _total(terms: Sequence[Operand]) -> Operand:
    """By halves, so that a long sum is not a deep expression."""
    half = len(terms) // 2
    return _total(terms[:half]) + _total(terms[half:]) if half else terms[0]


def products(ratios: Sequence[Operand], n_rows: int) -> list[Operand]:
    """Omega for each stage, from each one's ratio r_t, such as 1{follows the strategy} / g."""
    found: list[Operand] = []
    for ratio in ratios:
        if found and isinstance(ratio, float) and ratio == 1:
            found.append(found[-1])
            continue
        product = found[-1] * ratio if found else ratio
        values = worked_out(product, n_rows)
        sources = [_Kept(product, n_rows)] if sources_of(product) else []
        found.append(estimated(lambda rows, own=values: own[:, rows], 1, *sources))  # type: ignore[misc]
    return found


class _Kept(Model):
    """An expression's values, as a fit with one coefficient for each row, and no error of its own.

    Derivatives go back through it once, however many later stages use it.
    """

    is_stand_in, width = True, 1

    def __init__(self, expression: Operand, n_rows: int) -> None:
        super().__init__(is_weight=True, own_share=0.0, response=expression)
        self.n_rows = n_rows

    def pull(self, rows: Selection, adjoint: Array, shift: Array | None) -> tuple[Array, Any]:
        gradient = np.zeros((len(adjoint), self.n_rows))
        gradient[:, rows] = adjoint[:, 0]
        return gradient, None

    def left_out(self, clusters: Array | None, response_moves: Array | None) -> LeftOut:
        return LeftOut(np.zeros(0), np.zeros(0))

    def add_influence(
        self, total: Array, gradients: Array, left: LeftOut | None, factors: Array | None
    ) -> None:
        pass

    def by_response(self, gradients: Array) -> Array:
        return gradients
