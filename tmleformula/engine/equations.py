"""What an estimator is made of: models, targeting steps, and a last average.

Each is the solution of equations that say that a sum over rows is 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from tmleformula.arrays import Array, Selection, take_rows
from tmleformula.design_matrix import Design
from tmleformula.engine.adjoints import Adjoint, Triangle, as_array, over_lines, over_rows
from tmleformula.engine.rows import Operand, Rows, Source, estimated
from tmleformula.nuisance.fit import Fit
from tmleformula.nuisance.glm import GLM
from tmleformula.nuisance.leave_out import LeftOut, leave_clusters_out, leave_rows_out
from tmleformula.nuisance.task import Predicts

_numbers = count()


class Model(Source):
    """A regression, with one or a few linear predictors for each row.

    `own_share` says how much of its change without a row or cluster counts in that one's own
    terms. For weights it is 0: there it cancels against the product of two models' changes.
    """

    def __init__(self, *, is_weight: bool, own_share: float, response: Operand = None) -> None:
        self.number, self.is_weight, self.own_share = next(_numbers), is_weight, own_share
        self.response = response  # If that is made from earlier fits.

    is_stand_in = False
    is_held = False  # Whether it counts as fixed, but for its change in a row's own terms.

    def has_term(self, term: str) -> bool:
        return False

    def leverages(self) -> tuple[Array, Array | None]:
        """Each row's hat value, and for weights how far its own score has moved its predictors."""
        raise NotImplementedError

    def left_out(self, clusters: Array | None, response_moves: Array | None) -> LeftOut:
        """Without each cluster, or each row."""
        raise NotImplementedError

    def add_influence(
        self, total: Array, gradients: Array, left: LeftOut | None, factors: Array | None
    ) -> None:
        """Add how each row moves some sums through this fit, times its factor, to (sums, rows)."""
        raise NotImplementedError

    def by_response(self, gradients: Array) -> Array:
        """Those sums' derivatives in each row's response: (sums, rows)."""
        raise NotImplementedError


class Regression(Model):
    """A fitted GLM."""

    def __init__(
        self,
        glm: GLM,
        response: Operand = None,
        *,
        own_share: float | None = None,
        is_held: bool = False,
    ) -> None:
        task, self.is_held = glm.task, is_held
        if own_share is None:  # All the change of a lightly penalised level is its cluster's own.
            own_share = float(not task.is_inverted or bool(task.unshrunk))
        super().__init__(is_weight=task.is_inverted, own_share=own_share, response=response)
        self.glm, self.width, self.is_stand_in = glm, len(task.supplies), glm.is_stand_in
        self.fewest_rows = 2 * glm.design.n_levels

    @property
    def predictions(self) -> Rows:
        return _predictions(self.glm.predictions, [self])

    def pull(self, rows: Selection, adjoint: Adjoint, shift: Array | None) -> tuple[Array, Any]:
        task, design = self.glm.task, self.glm.design.take(rows)
        means = take_rows(self.glm.predictions, rows)
        shift = None if shift is None else take_rows(shift, rows)
        if isinstance(adjoint, Triangle) and not (adjoint.factors or self.is_held):
            if task.predicts is Predicts.EACH_CLASS:
                return _pull_own_classes(design, adjoint.diagonal * means, means, shift)
            if task.predicts is Predicts.EACH_ARM:
                by_arm = adjoint.diagonal * task.supplies[:, None] * task.family.slope(means)
                gradient = np.array([design.in_arm(a).tdot(own) for a, own in enumerate(by_arm)])
                return gradient, None if shift is None else by_arm * shift[:, 0]
        if task.predicts is not Predicts.AS_OBSERVED:
            adjoint = as_array(adjoint)
        if task.predicts is Predicts.EACH_CLASS:
            mean_adjoint = (adjoint * means).sum(axis=1, keepdims=True)
            by_predictors = ((adjoint[:, 1:] - mean_adjoint) * means[1:])[:, None]
        elif task.predicts is Predicts.EACH_ARM:
            supplied = adjoint if task.supplies.all() else adjoint * task.supplies[:, None]
            by_predictors = (supplied * task.family.slope(means))[:, :, None]
        else:
            supplied = over_lines(adjoint, task.supplies)[:, None]
            by_predictors = (supplied * task.family.slope(means))[:, None]
        if self.is_held:
            gradient = np.zeros((len(by_predictors), 0))
        elif task.predicts is Predicts.EACH_ARM:
            gradient = design.tdot_arms(by_predictors[:, :, 0])
        else:
            gradient = design.tdot(by_predictors).reshape(len(by_predictors), -1)
        if shift is None:
            return gradient, None
        return gradient, np.einsum("sdpn,dpn->sn", by_predictors, shift)

    def has_term(self, term: str) -> bool:
        return self.glm.design.has_term(term)

    def leverages(self) -> tuple[Array, Array | None]:
        glm, n_rows = self.glm, len(self.glm.task.arm)
        hats = np.empty(n_rows)
        moves = np.empty((1, glm.task.family.width, n_rows)) if self.is_weight else None

        def fill(rows: slice) -> None:
            residual, hessian, spread = glm.scores(rows), glm.hessians(rows), glm.spread(rows)
            hats[rows] = glm.lost_noise(rows, hessian, spread)
            if moves is not None:
                moves[0, :, rows] = np.einsum("jkn,kn->jn", spread, residual)

        glm.map_blocks(fill)
        return hats, moves

    def left_out(self, clusters: Array | None, response_moves: Array | None) -> LeftOut:
        glm, task = self.glm, self.glm.task
        if response_moves is not None:
            glm = replace(glm, task=replace(task, response=task.response + response_moves))
        return leave_rows_out(glm) if clusters is None else leave_clusters_out(glm, clusters)

    def add_influence(
        self, total: Array, gradients: Array, left: LeftOut | None, factors: Array | None
    ) -> None:
        glm, directions = self.glm, self.glm.solve(gradients)

        def add(rows: slice) -> None:
            residual = glm.scores(rows) if left is None else left.residual[:, rows]
            influence = glm.influence(rows, residual, directions)
            total[:, rows] += influence if factors is None else influence * factors[rows]

        glm.map_blocks(add)

    def by_response(self, gradients: Array) -> Array:
        """For a canonical link, whose score is the weighted residual."""
        return np.asarray(self.glm.design.dot(self.glm.solve(gradients)) * self.glm.task.weights)


def _pull_own_classes(
    design: Design, by_logs: Array, chances: Array, shift: Array | None
) -> tuple[Array, Any]:
    """`pull` for sums that each hold one class's chance, from their derivatives in its logarithm.

    That logarithm moves as its own predictor does, less the mean move of all the predictors.
    """
    gradient = -np.array([design.times(own).tdot(chances[1:]) for own in by_logs])
    others = np.arange(len(chances) - 1)
    gradient[others + 1, others] += design.tdot(by_logs[1:])
    gradient = gradient.reshape(len(chances), -1)
    if shift is None:
        return gradient, None
    moves = np.pad(shift[0], ((1, 0), (0, 0)))
    return gradient, by_logs * (moves - np.einsum("an,an->n", chances, moves))


def predicted(fit: Fit, response: Operand = None) -> Rows:
    """A nuisance's predictions (arms, rows). Without a GLM behind them, they are constants."""
    models = [Regression(glm, response) for glm in fit.glms + fit.stand_ins]
    return _predictions(fit.predictions, models)


def _predictions(values: Array, models: Sequence[Model]) -> Rows:
    return estimated(lambda rows: take_rows(values, rows), len(values), *models)


class Unknown(Source):
    """A few numbers that a `Step` has solved for. `values` is them as a column."""

    def __init__(self, solution: Array) -> None:
        self.number, self.solution, self.width = next(_numbers), solution, len(solution)

    @property
    def values(self) -> Rows:
        return estimated(lambda _: self.solution[:, None], self.width, self)

    def pull(self, rows: Selection, adjoint: Adjoint, shift: Array | None) -> tuple[Array, Any]:
        moves = None if shift is None else over_lines(adjoint * take_rows(shift, rows))
        return over_rows(adjoint), moves


@dataclass(frozen=True)
class Step:
    """A targeting step: the `unknown` at which each line of `scores` sums to 0."""

    unknown: Unknown
    scores: Rows
    refines: Operand = None  # The predictions that it moves. It shares their residuals.
    rows: Array | None = None  # Outside these its scores are 0.
    is_held: bool = False  # Whether it counts as fixed, but for its leverage.


@dataclass(frozen=True)
class Average:
    """Coefficients b at which, in each line, the sum of z (errors + correction) is 0.

    The errors fall by `sizes` times z'b. So a mean m of x has the errors w (x - m), the sizes w,
    and z = 1.
    """

    value: Array  # (lines, columns)
    errors: Operand
    sizes: Operand
    correction: Operand = None  # A part that is made of the outcome's residuals.
    columns: Array | None = None  # z, if it is not 1: (columns, rows)
    information: Array | None = None  # Minus the sums' derivative in b, if not sum(sizes z z').
    rows: Array | None = None  # Outside these the errors and the correction are 0.
    steps: Sequence[Step] = ()  # Any that are not listed count as fixed.
    has_leverage: bool = False  # Whether the errors hold outcomes, and not only predictions.
