"""Step 3 of the recipe: the logistic fluctuation that sets the score to zero."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, logit, map_blocks, own_arm
from tmleformula.design_matrix import Column, Design
from tmleformula.engine.equations import Step, Unknown, predicted
from tmleformula.engine.rows import Operand, between, tilted, where
from tmleformula.errors import DataError, EstimationError, counted
from tmleformula.nuisance.families import Binomial
from tmleformula.nuisance.fit import Fit
from tmleformula.nuisance.solver import Likelihood, newton
from tmleformula.sample.record import Sample
from tmleformula.targeting.clever import Overlap, Weighting
from tmleformula.targeting.means import Estimator

FLUCTUATIONS = ("clever", "arms", "weighted")
MAX_REACH = 1.2  # It is near 1 under overlap, and 5 to 20 where some rows have no counterpart.
PADDING = 0.1
_CLIP = 0.0005
_NO_CLIP = 1e-15  # Only keeps a logit finite.


def reach(overlap: Overlap, fluctuation: str) -> float:
    """How many times AIPW's correction a step on the clever covariate moves the estimate."""
    if fluctuation == "clever":
        return float(overlap.applied.sum() / overlap.fitted.sum())
    return float((overlap.applied / overlap.fitted).max())


def choose_fluctuation(overlap: Overlap, *, is_one_difference: bool) -> str:
    """The recipe, unless its step would be fitted at small h and applied at large h."""
    recipe = "clever" if is_one_difference else "arms"
    return recipe if reach(overlap, recipe) <= MAX_REACH else "weighted"


@dataclass(frozen=True)
class UnitScale:
    """Maps the outcome to (0, 1), where predictions stay `margin` away from both ends."""

    low: float
    span: float
    margin: float

    def to_unit(self, values: Array) -> Array:
        return (values - self.low) * (1 / self.span)

    def log_odds(self, predictions: Array) -> Array:
        return logit(self.to_unit(predictions).clip(self.margin, 1 - self.margin))

    def moved(self, fit: Fit, predictions: Operand, moves: Operand) -> Operand:
        """A fit's predictions, once their log odds have moved."""
        low, high = self.low + self.span * self.margin, self.low + self.span * (1 - self.margin)
        if fit.predictions.min() < low or fit.predictions.max() > high:
            predictions = between(predictions, low, high)
        return tilted(predictions, moves, self.low, self.span)


def unit_scale(sample: Sample, fit: Fit, bounds: tuple[float, float] | None) -> UnitScale:
    outcome = sample.outcome
    if bounds is not None:
        is_outside = (outcome < bounds[0]) | (outcome > bounds[1])
        if outside := np.count_nonzero(is_outside & (sample.observed_weights > 0)):
            raise DataError(
                f"{sample.labels.outcome} is outside outcome_bounds={bounds} in "
                f"{counted(int(outside), 'row')}: it runs from {outcome.min():g} "
                f"to {outcome.max():g}."
            )
        return UnitScale(bounds[0], bounds[1] - bounds[0], _CLIP)
    if sample.is_binary and isinstance(fit.family, Binomial):
        return UnitScale(0.0, 1.0, _NO_CLIP)
    if sample.is_binary and sample.tiny_levels is None:  # Clipping their effects would bias them.
        return UnitScale(0.0, 1.0, _CLIP)
    low = float(min(outcome.min(), fit.predictions.min()))
    high = float(max(outcome.max(), fit.predictions.max()))
    padding = PADDING * (high - low)
    low = 0.0 if fit.family is not None and fit.family.is_positive else low - padding
    return UnitScale(low, high + padding - low, _NO_CLIP)


def target(weighting: Weighting, scale: UnitScale, fluctuation: str) -> Estimator:
    """Step 3: move the predictions until their residuals, weighted by h, sum to zero."""
    fit, arms = weighting.fits["outcome"], range(weighting.sample.n_arms)
    is_constant = np.array([arm in fit.constant_arms for arm in arms])
    as_weight = fluctuation == "weighted"
    directions = np.eye(len(arms))[:, ~is_constant]  # +1 or -1 where a step moves an arm.
    if fluctuation == "clever" and not is_constant.any():
        directions = np.array([[-1.0], [1.0]])
    initial = predicted(fit)
    if not directions.size:
        return Estimator.of(weighting, initial)
    epsilon = Unknown(_fit_steps(weighting, scale, directions, as_weight=as_weight))
    moves = directions @ epsilon.values * (1.0 if as_weight else weighting.formulas.clever)
    targeted = where(is_constant[:, None], initial, scale.moved(fit, initial, moves))
    step = Step(epsilon, directions.T @ weighting.scores(targeted), refines=initial)
    estimator = Estimator.of(weighting, targeted, step)
    if fit.is_cross_fitted and _falls_short(estimator, scale, directions, as_weight=as_weight):
        return replace(estimator, steps=(replace(step, is_held=True),))
    return estimator


def _falls_short(
    estimator: Estimator, scale: UnitScale, directions: Array, *, as_weight: bool
) -> bool:
    """Whether a step moves the means by less than AIPW's correction, as when one row absorbs it.

    A cross-fit's residuals would then count for less than they do in the efficient variance.
    """
    weighting, unit = estimator.weighting, scale.to_unit(estimator.predictions)
    moves = unit * (1 - unit) * (1.0 if as_weight else weighting.clever)
    excess = (moves * (weighting.members - weighting.balancing_weights(slice(None)))).sum(axis=1)
    return bool((excess @ np.abs(directions) < 0).all())


def _fit_steps(
    weighting: Weighting, scale: UnitScale, directions: Array, *, as_weight: bool
) -> Array:
    """Epsilon: regress the outcome on the clever covariate, with the initial fit as the offset."""
    sample, n_steps = weighting.sample, directions.shape[1]
    regressors = np.empty((n_steps, sample.n_rows))
    response, weights, offset = np.empty((3, sample.n_rows))

    def fill(rows: slice) -> None:
        arm = sample.arm[rows]
        clever = own_arm(weighting.clever[:, rows], arm)
        regressors[:, rows] = directions.T.take(arm, axis=1) * (1.0 if as_weight else clever)
        weights[rows] = weighting.residual_weights[rows] * (clever if as_weight else 1.0)
        response[rows] = scale.to_unit(sample.outcome[rows])
        initial = own_arm(weighting.fits["outcome"].predictions[:, rows], arm)
        offset[rows] = scale.log_odds(initial)

    map_blocks(fill, sample.n_rows)
    design = Design((Column("step", ""),) * n_steps, (regressors,))
    likelihood = Likelihood(design, np.ones(n_steps, bool), Binomial(), response, weights, offset)
    norms = np.sqrt(np.einsum("ij,ij->i", regressors, regressors))
    try:
        return np.asarray(newton(likelihood, np.zeros((1, n_steps)), norms).coefficients[0])
    except EstimationError:
        raise EstimationError(
            "The targeting step did not converge. Some rows have extreme weights or predictions."
        ) from None
