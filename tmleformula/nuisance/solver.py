"""Newton's method for a GLM, on sums over blocks of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.design_parts import Sparse
from tmleformula.errors import EstimationError
from tmleformula.nuisance.basis import Basis
from tmleformula.nuisance.bordered import Bordered, cross_products, information
from tmleformula.nuisance.families import Binomial, Family, Gaussian, Poisson
from tmleformula.nuisance.inverse import Inverse, invert

_MAX_STEPS = 200
_MAX_HALVINGS = 120
# A large fit starts from that of one row in so many. A prime does not fall in step with a panel.
_SUBSAMPLE_STRIDE = 17
_SUBSAMPLE_FROM = 40_000  # Rows. With fewer, the steps that it saves cost less than its own.
_SUBSAMPLE_ROWS_PER_COEFFICIENT = 50
_MAX_CHEAP_STEPS = 6
# A separated level's log odds grow by 1 a step until the loss is flat, at about 20. From here they
# get there within the steps that the other coefficients need anyway.
_SEPARATED_START = 16.0

# Tolerances for the Newton decrement, relative to the loss at the start.
_CONVERGED = 1e-14
_FLAT = 1e-11  # A coefficient that heads for infinity is followed this far.
_SLOW = 0.1  # A step that leaves more of the decrement than this.
_SAFE = 1e-9  # A step this small is taken on trust, as the loss cannot resolve it.


class Objective(Protocol):
    """What is to be maximised, over the coefficients of the `active` columns."""

    @property
    def active(self) -> Array: ...

    def sums(self, coefficients: Array) -> tuple[float, Array, Bordered]:
        """The loss, the score and the information."""


@dataclass(frozen=True)
class Likelihood:
    """A GLM's `Objective`."""

    design: Design
    active: Array
    family: Family
    response: Array
    weights: Array
    offset: Array | None = None
    penalty: Array | None = None  # For each column, lambda in lambda * coefficient^2 / 2.

    def sums(self, coefficients: Array) -> tuple[float, Array, Bordered]:
        # The links between large factors need every row's Hessian.
        n_kept = len(self.weights) * (len(self.design.level_columns) > 1)
        hessians = np.empty((len(coefficients), len(coefficients), n_kept))

        def of_block(rows: slice, block: Design) -> list[Array]:
            y, weights, predictor = self.response[rows], self.weights[rows], block.dot(coefficients)
            if self.offset is not None:
                predictor += self.offset[rows]
            mean = self.family.mean(predictor)
            residual, hessian = self.family.score(y, mean), self.family.hessian(y, mean, weights)
            loss = np.dot(self.family.loss(y, predictor, mean), weights)
            if n_kept:
                hessians[..., rows] = hessian
            return [loss, block.tdot(residual * weights), *cross_products(block, hessian)]

        loss, score, *products = self.design.sum_blocks(of_block, len(coefficients) ** 2)
        matrix = information(self.design, products, hessians)
        if self.penalty is not None and self.penalty.any():
            loss = loss + (self.penalty * coefficients**2).sum() / 2
            score = score - self.penalty * coefficients
            matrix = matrix.plus_diagonal(np.tile(self.penalty, len(coefficients)))
        return float(loss), score.ravel(), matrix

    def score(self, coefficients: Array) -> Array:
        """The score alone (predictors, columns), of a model without an offset."""

        def of_block(rows: slice, block: Design) -> list[Array]:
            mean = self.family.mean(block.dot(coefficients))
            return [block.tdot(self.family.score(self.response[rows], mean) * self.weights[rows])]

        (score,) = self.design.sum_blocks(of_block)
        return score if self.penalty is None else score - self.penalty * coefficients


@dataclass(frozen=True)
class Solution:
    """The coefficient and the variance of a column that is not active are 0."""

    coefficients: Array  # (predictors, columns)
    inverse: Inverse  # Of the information of the flattened coefficients.
    loss: float = np.nan  # Where Newton's method found it.
    is_finite: bool = True  # False if a coefficient heads for infinity, as under separation.


def solve(basis: Basis, family: Family, response: Array, weights: Array) -> Solution:
    """Fit a GLM on a basis that was found with the same weights."""
    design = basis.design
    start = np.zeros((family.width, design.width))
    start[:, 0] = family.intercepts(response, weights)
    if isinstance(family, Gaussian):
        (score,) = design.sum_blocks(
            lambda rows, block: [block.tdot((response[rows] - start[0, 0]) * weights[rows])]
        )
        return Solution(start + basis.inverse.solve(score), basis.inverse)
    norms = np.sqrt(basis.gram.diagonal() + basis.penalty)
    likelihood = Likelihood(design, basis.active, family, response, weights, None, basis.penalty)
    for factor, levels in zip(design.factors, design.level_columns, strict=True):
        start[:, levels] = _SEPARATED_START * _separated_levels(likelihood, factor, levels)
    enough = _SUBSAMPLE_ROWS_PER_COEFFICIENT * _SUBSAMPLE_STRIDE * start.size
    if design.n_rows >= max(_SUBSAMPLE_FROM, enough):
        few = slice(None, None, _SUBSAMPLE_STRIDE)
        some = replace(
            likelihood,
            design=design.take(few),
            response=response[few],
            weights=weights[few],
            penalty=basis.penalty / _SUBSAMPLE_STRIDE,
        )
        try:
            if (rough := newton(some, start, norms)).is_finite:
                return newton(likelihood, _refined(rough, some, likelihood, basis), norms)
        except EstimationError:
            pass  # The subsample is only a short cut.
    return newton(likelihood, start, norms)


def _refined(rough: Solution, some: Likelihood, whole: Likelihood, basis: Basis) -> Array:
    """Step on all rows' score without their information, for as long as that gains fast.

    The information H is most of a step's cost. The subsample's stands in, corrected by how the
    two Gram matrices G differ: H^-1 is about H_some^-1 G_some G^-1.
    """
    coefficients, decrements = rough.coefficients, list[float]()
    for _ in range(_MAX_CHEAP_STEPS):
        score = whole.score(coefficients)
        linear = basis.inverse.solve(score)
        on_some = some.design.tdot(some.weights * some.design.dot(linear)) + linear * some.penalty
        step = rough.inverse.solve(on_some.ravel())
        coefficients = coefficients + step.reshape(coefficients.shape)
        decrements.append(float(score.ravel() @ step))
        if len(decrements) > 1:
            rate = np.divide(decrements[-1], decrements[-2])
            if not 0 <= rate < 1:
                return rough.coefficients
            is_enough = rate * decrements[-1] < _CONVERGED * rough.loss * _SUBSAMPLE_STRIDE
            if is_enough or rate > _SLOW:
                break
    return coefficients


def _separated_levels(likelihood: Likelihood, factor: Sparse, levels: slice) -> Array | float:
    """1 or -1 for a level whose coefficient is plus or minus infinity, and 0 for any other.

    A multinomial level gets no such start: too far out, rounding swamps its leverages.
    """
    family, y = likelihood.family, likelihood.response
    if not isinstance(family, Binomial | Poisson):
        return 0.0
    if not ((factor.values == 0) | (factor.values == 1)).all():
        return 0.0
    weights = likelihood.weights * factor.values
    highest = 1 if isinstance(family, Binomial) else np.inf
    is_pulled_up, is_pulled_down = (
        np.sign(np.bincount(factor.codes, weights * rows, factor.width))
        for rows in (y > 0, y < highest)
    )
    is_free = likelihood.active[levels]
    if likelihood.penalty is not None:
        is_free = is_free & (likelihood.penalty[levels] == 0)
    return np.asarray((is_pulled_up - is_pulled_down) * is_free)


def newton(likelihood: Objective, start: Array, norms: Array) -> Solution:
    """Maximise from `start`. `norms` are the columns' sizes."""
    norms, active = np.tile(norms, len(start)), np.tile(likelihood.active, len(start))
    coefficients, previous = start, np.inf
    loss, score, matrix = likelihood.sums(coefficients)
    scale = abs(loss)
    for _ in range(_MAX_STEPS if np.isfinite(loss) else 0):
        # A step need not be more exact than the coefficients that it starts from.
        inverse = invert(matrix, active, norms, previous / (scale or 1))
        step = inverse.solve(score).reshape(start.shape)
        decrement = float(score @ step.ravel())
        is_slow = decrement > _SLOW * previous
        if decrement <= (_FLAT if is_slow else _CONVERGED) * scale:
            inverse = invert(matrix, active, norms) if inverse.is_rough else inverse
            # In a separated direction the score and the information are both rounding error. Their
            # ratio is bounded only at the same coefficients, so no further step is then taken.
            found = coefficients if is_slow else coefficients + step
            return Solution(found, inverse, loss, is_finite=not is_slow)
        for _ in range(_MAX_HALVINGS):
            trial, score, matrix = likelihood.sums(coefficients + step)
            if trial <= loss or (decrement < _SAFE * scale and trial - loss < _SAFE * scale):
                break
            step = step / 2
        else:
            break
        coefficients, loss, previous = coefficients + step, trial, decrement
    raise EstimationError("Newton's method did not converge.")
