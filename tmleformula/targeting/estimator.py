"""An estimator of arm means, and its estimating equations.

TMLE, G-computation, IPW and AIPW all average some prediction Q* over the population. Each arm
has two sums over rows, as in "Standard errors" in docs/method.md:

    the plug-in term   p = w M (Q* - mean)
    the score          s = w 1{A = arm} h (Y - Q*)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, sum_blocks
from tmleformula.nuisance.glm import GLM
from tmleformula.targeting.clever import Weighting


@dataclass(frozen=True)
class Slopes:
    """The derivatives of Q* (arms, rows) in its arm's step, its initial prediction, and h."""

    by_step: Array | float = 0.0
    by_outcome: Array | float = 0.0
    by_clever: Array | float = 0.0


@dataclass(frozen=True)
class Estimator:
    weighting: Weighting
    predictions: Array  # Q*: (arms, rows)
    slopes: Callable[[slice], Slopes]
    directions: Array  # (arms, steps): +1 or -1 where a fitted step moves an arm, else 0.
    adds_score: bool = False  # Whether the score is added to the plug-in term, as in AIPW.
    at_least_efficient: bool = False  # Whether the score counts no less than it does in the EIF.

    @property
    def glms(self) -> list[GLM]:
        return [glm for fit in self.weighting.fits.values() for glm in fit.glms + fit.stand_ins]

    def step_information(self, score_by_step: Array) -> Array:
        """From each arm's derivative of its score, that of all the arms that share its step."""
        return np.asarray(score_by_step @ np.abs(self.directions @ self.directions.T))

    def multipliers(self, by_step: Array, whole: Array) -> Array:
        """Lambda: how much each arm's score counts towards each arm's mean, (cases, arms, arms).

        `by_step` (cases, 2, arms) holds the derivatives of p and s in the step, summed over the
        rows of each case, and `whole` (2, arms) those of all rows.
        """
        n_arms = len(self.directions)
        if self.adds_score:
            return np.broadcast_to(np.eye(n_arms), (len(by_step), n_arms, n_arms))
        sizes = -by_step[:, 0] * inverse(self.step_information(by_step[:, 1]))
        if self.at_least_efficient:
            plug_in, score = self.step_information(whole)
            sizes *= np.maximum(-score * inverse(plug_in), 1)
        return np.asarray(sizes[:, :, None] * (self.directions @ self.directions.T))


def average(estimator: Estimator) -> Array:
    """Step 4: each arm's mean prediction over the population."""
    weighting = estimator.weighting

    def totals(rows: slice) -> list[Array]:
        members, predicted = (
            np.ascontiguousarray(weighting.members[rows]),
            estimator.predictions[:, rows],
        )
        total = predicted @ members
        if estimator.adds_score:
            residuals = weighting.sample.outcome[rows] - predicted
            total += (weighting.balancing_weights(rows) * residuals).sum(axis=1)
        return [total, members.sum()]

    total, size = sum_blocks(totals, weighting.sample.n_rows)
    return np.asarray(total / size)


@dataclass(frozen=True)
class RowTerms:
    """Some rows' parts in the two sums, and their derivatives. Each starts with the axis (p, s)."""

    values: Array  # (2, arms, rows)
    by_step: Array  # (2, arms, rows)
    by_predictors: list[Array]  # For each GLM: (2, arms, its linear predictors, rows)


def row_terms(estimator: Estimator, means: Array, glms: list[GLM], rows: slice) -> RowTerms:
    weighting, slopes = estimator.weighting, estimator.slopes(rows)
    predicted, clever = estimator.predictions[:, rows], weighting.clever[:, rows]
    members, own_weights = weighting.members[rows], weighting.own_weights(rows)
    centred = predicted - means[:, None]
    residuals = own_weights * (weighting.sample.outcome[rows] - predicted)
    values, by_prediction = np.empty((2, 2, *predicted.shape))
    values[0], values[1] = members * centred, residuals * clever
    by_prediction[0], by_prediction[1] = members, -own_weights * clever
    by_clever = by_prediction * slopes.by_clever
    by_clever[1] += residuals

    def by_predictors(glm: GLM) -> Array:
        task = glm.task
        if not task.is_inverted:
            return np.asarray((by_prediction * slopes.by_outcome)[:, :, None] * glm.jacobian(rows))
        total = by_clever[:, :, None] * weighting.clever_slopes(task.name, rows)
        if task.name == "treatment" and weighting.population.is_overlap:
            total[0, :, 0] += centred * weighting.member_slopes(rows)
        return np.asarray(total if task.supplies.all() else total * task.supplies[:, None, None])

    return RowTerms(values, by_prediction * slopes.by_step, [by_predictors(glm) for glm in glms])


def inverse(values: Array) -> Array:
    """1 / x, and 0 for an arm that takes no step."""
    return np.asarray(np.divide(1, values, out=np.zeros(values.shape), where=values != 0))
