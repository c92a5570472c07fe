"""The clever covariate: the weights that make each arm's observed rows resemble a population."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, Rows, sum_blocks
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample


@dataclass(frozen=True)
class Population:
    """Whom a mean is taken over: everyone, one arm's rows, or the overlap of two arms."""

    arm: int | None = None
    is_overlap: bool = False

    def numerators(self, n_arms: int) -> dict[int, int]:
        """For each arm whose clever covariate has a propensity above the line, whose that is."""
        if self.is_overlap:
            return {0: 1, 1: 0}
        if self.arm is None:
            return {}
        return {arm: self.arm for arm in range(n_arms) if arm != self.arm}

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
class Weighting:
    """A sample, its fits, and the clever covariate that they give for one population."""

    sample: Sample
    fits: Fits  # Any of "outcome", "treatment" and "missing".
    population: Population
    bound: float | None
    propensity: Array  # (arms, rows)
    members: Array  # Each row's weight in the population, w M.
    residual_weights: Array  # Its weight w, or 0 if it has no residual to learn from.
    clever: Array  # h = P(in the population | X) / P(in the arm, and observed | X): (arms, rows)
    is_floored: Array  # (arms, rows)
    overlap: Overlap

    def own_weights(self, rows: Rows) -> Array:
        """`residual_weights` in the row's own arm, and 0 in the others: (arms, rows)."""
        return _in_own_arm(self.residual_weights[rows], self.sample.arm[rows], self.sample.n_arms)

    def balancing_weights(self, rows: Rows) -> Array:
        """w h in the row's own arm, and 0 in the others: (arms, rows)."""
        return np.asarray(self.own_weights(rows) * self.clever[:, rows])

    def clever_slopes(self, nuisance: str, rows: Rows) -> Array:
        """The derivative of h in a nuisance's log odds: (arms, predictors, rows)."""
        clever, is_free = self.clever[:, rows], ~self.is_floored[:, rows]
        if nuisance == "missing":
            unobserved = 1 - self.fits["missing"].predictions[:, rows]
            return np.asarray(-clever * is_free * unobserved)[:, None]
        n_arms = self.sample.n_arms
        # The derivative of log g_a in the log odds of arm j is 1{a = j} - g_j.
        by_log_odds = np.eye(n_arms)[:, 1:, None] - self.propensity[1:, rows]
        slopes = (
            by_log_odds * -(clever * is_free * self.population.divides(n_arms)[:, None])[:, None]
        )
        for arm, above in self.population.numerators(n_arms).items():
            slopes[arm] += clever[arm] * by_log_odds[above]
        return np.asarray(slopes)

    def member_slopes(self, rows: Rows) -> Array:
        """The derivative of the overlap population's w (A - g)^2 in the treatment's log odds."""
        g, sample = self.propensity[1, rows], self.sample
        return np.asarray(-2 * sample.weights[rows] * (sample.arm[rows] - g) * g * (1 - g))

    def reweighted(self, factors: Array) -> Weighting:
        """With every row's weight times its factor, and every GLM fitted again."""
        sample = replace(self.sample, weights=self.sample.weights * factors)
        fits = {name: fit.reweighted(factors) for name, fit in self.fits.items()}
        return weigh(sample, fits, self.population, self.bound)


def weigh(sample: Sample, fits: Fits, population: Population, bound: float | None) -> Weighting:
    """Without a fit for the treatment or for missingness, that probability is 1."""
    n_arms, shape = sample.n_arms, (sample.n_arms, sample.n_rows)
    propensity = _propensity(sample, fits, population)
    divides, numerators = population.divides(n_arms), population.numerators(n_arms)
    floors = _floors(sample, divides) if bound is None else np.full(n_arms, bound)
    members = sample.weights
    if population.is_overlap:
        members = sample.weights * (sample.arm - propensity[1]) ** 2
    elif population.arm is not None:
        members = sample.weights * (sample.arm == population.arm)
    residual_weights = sample.observed_weights
    if "outcome" in fits and (in_sample := fits["outcome"].in_sample) is not None:
        residual_weights = residual_weights * ~in_sample
        if sample.tiny_levels is not None:
            # The effect in levels of one arm is taken from the others. A cross-fit's standard
            # error sees that only if the step, too, is fitted on the others and applied to all.
            residual_weights = residual_weights * sample.has_counterpart()
    clever, is_floored = np.empty(shape), np.empty(shape, bool)

    def fill(rows: slice) -> list[Array]:
        below = propensity[:, rows]
        if not divides.all():
            below = np.where(divides[:, None], below, 1.0)
        if "missing" in fits:
            below = below * fits["missing"].predictions[:, rows]
        is_floored[:, rows] = below < floors[:, None]
        h = np.divide(1, np.maximum(below, floors[:, None]), out=clever[:, rows])
        for arm, above in numerators.items():
            h[arm] *= propensity[above, rows]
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
        propensity,
        members,
        residual_weights,
        clever,
        is_floored,
        overlap,
    )


def _propensity(sample: Sample, fits: Fits, population: Population) -> Array:
    if "treatment" not in fits:
        return np.broadcast_to(1.0, (sample.n_arms, sample.n_rows))
    fit = fits["treatment"]
    if not (population.is_overlap and fit.is_cross_fitted):
        return fit.predictions
    # A level that holds one arm has no overlap, however a training fold shrank its propensity.
    certain = _in_own_arm(np.ones(sample.n_rows), sample.arm, sample.n_arms)
    return np.where(sample.has_counterpart(), fit.predictions, certain)


def _floors(sample: Sample, divides: Array) -> Array:
    """min(5 / (sqrt(n) ln n), s / 5), where s is the mean of the probability that is floored."""
    totals = sample.arm_totals(sample.weights)
    observed = totals if sample.observed is None else sample.arm_totals(sample.observed_weights)
    shares = observed / np.where(divides, totals.sum(), totals)
    return np.asarray(np.minimum(5 / (np.sqrt(sample.n_rows) * np.log(sample.n_rows)), shares / 5))


def _in_own_arm(values: Array, arm: Array, n_arms: int) -> Array:
    return np.asarray(values * (arm == np.arange(n_arms, dtype=np.int8)[:, None]))
