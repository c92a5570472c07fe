"""The clever covariate: the weights that make each arm's observed rows resemble a population."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, Selection, sum_blocks
from tmleformula.engine.equations import predicted
from tmleformula.engine.rows import Block, Operand, at_least, estimated, where, worked_out
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample


@dataclass(frozen=True)
class Population:
    """Whom a mean is taken over: everyone, one arm's rows, or the overlap of two arms."""

    arm: int | None = None
    is_overlap: bool = False

    def divides(self, n_arms: int) -> Array:
        """Whether each arm's own propensity stays below the line. If not, it cancels."""
        return np.array([not self.is_overlap and arm != self.arm for arm in range(n_arms)])


EVERYONE = Population()


@dataclass(frozen=True)
class Overlap:
    """What the clever covariate says of the data."""

    floors: Array  # For each arm.
    floored_rows: int
    floored_share: float  # Of the population.
    effective_sizes: Array  # Of each arm, by Kish's formula.
    applied: Array  # For each arm, the sum of w M h over the population: where a step is applied.
    fitted: Array  # The sum of w h^2 over the arm's rows: where that step is fitted.


@dataclass(frozen=True)
class Formulas:
    """How a weighting follows from the fitted models, for the engine."""

    members: Operand  # w M
    above: Operand  # P(in the population | X), less what cancels: (arms, rows)
    below: Operand  # P(in the arm, and observed | X), likewise.
    clever: Operand


@dataclass(frozen=True)
class Weighting:
    """A sample, its fits, and the clever covariate that they give for one population."""

    sample: Sample
    fits: Fits  # Any of "outcome", "treatment" and "missing".
    population: Population
    bound: float | None
    members: Array  # Each row's weight in the population, w M.
    formulas: Formulas
    residual_weights: Array  # Its weight w, or 0 if it has no residual to learn from.
    clever: Array  # h = P(in the population | X) / P(in the arm, and observed | X): (arms, rows)
    is_floored: Array  # (arms, rows)
    overlap: Overlap

    def own_weights(self, rows: Selection) -> Array:
        """`residual_weights` in the row's own arm, and 0 in the others: (arms, rows)."""
        return _in_own_arm(self.residual_weights[rows], self.sample.arm[rows], self.sample.n_arms)

    def balancing_weights(self, rows: Selection) -> Array:
        """w h in the row's own arm, and 0 in the others: (arms, rows)."""
        return np.asarray(self.own_weights(rows) * self.clever[:, rows])

    def scores(self, predictions: Operand) -> Operand:
        """w h (Y - predictions) in the row's own arm, and 0 in the others: (arms, rows)."""
        own_weights = estimated(self.own_weights, self.sample.n_arms)
        return own_weights * self.formulas.clever * (self.sample.outcome - predictions)

    def without(self, nuisance: str) -> Weighting:
        """As if that model's probability were 1."""
        fits = {name: fit for name, fit in self.fits.items() if name != nuisance}
        return weigh(self.sample, fits, self.population, self.bound)

    def reweighted(self, factors: Array) -> Weighting:
        """With every row's weight times its factor, and every GLM fitted again."""
        sample = replace(self.sample, weights=self.sample.weights * factors)
        fits = {name: fit.reweighted(factors) for name, fit in self.fits.items()}
        return weigh(sample, fits, self.population, self.bound)


def weigh(sample: Sample, fits: Fits, population: Population, bound: float | None) -> Weighting:
    """Without a fit for the treatment or for missingness, that probability is 1."""
    n_arms, shape = sample.n_arms, (sample.n_arms, sample.n_rows)
    floors = (
        default_floors(sample, population.divides(n_arms))
        if bound is None
        else np.full(n_arms, bound)
    )
    propensity = _propensity(sample, fits, population)
    formulas = _formulas(sample, fits, propensity, population, floors)
    members = worked_out(formulas.members, sample.n_rows)[0]
    residual_weights = sample.observed_weights
    if "outcome" in fits and (in_sample := fits["outcome"].in_sample) is not None:
        residual_weights = residual_weights * ~in_sample
        if sample.tiny_levels is not None:
            # The effect in levels of one arm is taken from the others. A cross-fit's standard
            # error sees that only if the step, too, is fitted on the others and applied to all.
            residual_weights = residual_weights * sample.has_counterpart()
    clever, is_floored = np.empty(shape), np.empty(shape, bool)

    def fill(rows: slice) -> list[Array]:
        block = Block(rows)
        clever[:, rows] = block[formulas.clever].value
        is_floored[:, rows], h = block[formulas.below].value < floors[:, None], clever[:, rows]
        weights = _in_own_arm(residual_weights[rows], sample.arm[rows], n_arms) * h
        own, floored = np.ascontiguousarray(members[rows]), is_floored[:, rows].any(axis=0)
        return [
            np.array([np.count_nonzero(floored), own @ floored, own.sum()]),
            weights.sum(axis=1),
            np.einsum("an,an->a", weights, weights),
            h @ own,
            np.einsum("an,an->a", weights, h),
        ]

    (n_floored, floored, size), sums, squares, applied, fitted = sum_blocks(fill, sample.n_rows)
    overlap = Overlap(floors, int(n_floored), floored / size, sums**2 / squares, applied, fitted)
    return Weighting(
        sample,
        fits,
        population,
        bound,
        members,
        formulas,
        residual_weights,
        clever,
        is_floored,
        overlap,
    )


def _formulas(
    sample: Sample, fits: Fits, g: Operand, population: Population, floors: Array
) -> Formulas:
    arms, divides = np.eye(sample.n_arms), population.divides(sample.n_arms)[:, None]
    members, above, below = sample.weights, 1.0, where(divides, g, 1.0)
    if population.is_overlap:
        residual = sample.arm - arms[1:] @ g
        members, above = sample.weights * residual * residual, arms[::-1] @ g
    elif population.arm is not None:
        members = sample.weights * (sample.arm == population.arm)
        above = where(divides, arms[[population.arm]] @ g, 1.0)
    if "missing" in fits:
        below = below * predicted(fits["missing"])
    return Formulas(members, above, below, above / at_least(below, floors[:, None]))


def _propensity(sample: Sample, fits: Fits, population: Population) -> Operand:
    if "treatment" not in fits:
        return np.ones((sample.n_arms, 1))
    fit = fits["treatment"]
    if not (population.is_overlap and fit.is_cross_fitted):
        return predicted(fit)
    # A level that holds one arm has no overlap, however a training fold shrank its propensity.
    certain = _in_own_arm(np.ones(sample.n_rows), sample.arm, sample.n_arms)
    return where(sample.has_counterpart(), predicted(fit), certain)


def default_floors(sample: Sample, divides: Array) -> Array:
    """min(5 / (sqrt(n) ln n), s / 5), where s is the mean of the probability that is floored."""
    totals = sample.arm_totals(sample.weights)
    observed = totals if sample.observed is None else sample.arm_totals(sample.observed_weights)
    shares = observed / np.where(divides, totals.sum(), totals)
    if sample.trial is not None:  # A block's share is known, and so is never floored.
        shares = observed / totals * np.where(divides, sample.trial.shares.min(axis=1), 1)
    return np.asarray(np.minimum(5 / (np.sqrt(sample.n_rows) * np.log(sample.n_rows)), shares / 5))


def _in_own_arm(values: Array, arm: Array, n_arms: int) -> Array:
    return np.asarray(values * (arm == np.arange(n_arms, dtype=np.int8)[:, None]))
