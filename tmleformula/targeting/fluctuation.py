"""Step 3 of the recipe: the logistic fluctuation that sets the score to zero."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, expit, logit, map_blocks, own_arm
from tmleformula.design_matrix import Column, Design
from tmleformula.errors import DataError, EstimationError, counted
from tmleformula.nuisance.families import Binomial
from tmleformula.nuisance.fit import Fit
from tmleformula.nuisance.solver import Likelihood, newton
from tmleformula.sample.record import Sample
from tmleformula.targeting.clever import Overlap, Weighting
from tmleformula.targeting.estimator import Estimator, Slopes

FLUCTUATIONS = ("clever", "arms", "weighted")
_MAX_REACH = 1.2  # It is near 1 under overlap, and 5 to 20 where some rows have no counterpart.
_PADDING = 0.1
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
    return recipe if reach(overlap, recipe) <= _MAX_REACH else "weighted"


@dataclass(frozen=True)
class UnitScale:
    """Maps the outcome to (0, 1), where predictions stay `margin` away from both ends."""

    low: float
    span: float
    margin: float

    def to_unit(self, values: Array) -> Array:
        return np.asarray((values - self.low) / self.span)

    def clipped(self, predictions: Array) -> Array:
        return np.asarray(np.clip(self.to_unit(predictions), self.margin, 1 - self.margin))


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
    padding = _PADDING * (high - low)
    low = 0.0 if fit.family is not None and fit.family.is_positive else low - padding
    return UnitScale(low, high + padding - low, _NO_CLIP)


def target(weighting: Weighting, scale: UnitScale, fluctuation: str) -> Estimator:
    """Step 3: move the predictions until their residuals, weighted by h, sum to zero."""
    fit, n_arms = weighting.fits["outcome"], weighting.sample.n_arms
    constant = list(fit.constant_arms)
    directions = np.delete(np.eye(n_arms), constant, axis=1)
    if fluctuation == "clever" and not constant:
        directions = np.array([[-1.0], [1.0]])
    as_weight = fluctuation == "weighted"
    steps = (directions @ _fit_steps(weighting, scale, directions, as_weight=as_weight))[:, None]
    targeted = np.empty(fit.predictions.shape)

    def regressor(rows: slice) -> Array | float:
        return 1.0 if as_weight else weighting.clever[:, rows]

    def update(rows: slice) -> None:
        log_odds = logit(scale.clipped(fit.predictions[:, rows])) + steps * regressor(rows)
        targeted[:, rows] = scale.low + scale.span * expit(log_odds)

    def slopes(rows: slice) -> Slopes:
        initial, unit = scale.clipped(fit.predictions[:, rows]), scale.to_unit(targeted[:, rows])
        by_log_odds = scale.span * unit * (1 - unit)
        by_log_odds[constant] = 0
        by_outcome = by_log_odds / (scale.span * initial * (1 - initial))
        if scale.margin > _NO_CLIP:
            by_outcome *= (initial > scale.margin) & (initial < 1 - scale.margin)
        by_clever = 0.0 if as_weight else by_log_odds * steps
        return Slopes(by_log_odds * regressor(rows), by_outcome, by_clever)

    map_blocks(update, weighting.sample.n_rows)
    targeted[constant] = fit.predictions[constant]
    return Estimator(
        weighting, targeted, slopes, directions, at_least_efficient=fit.is_cross_fitted
    )


def _fit_steps(
    weighting: Weighting, scale: UnitScale, directions: Array, *, as_weight: bool
) -> Array:
    """Epsilon: regress the outcome on the clever covariate, with the initial fit as the offset."""
    sample, n_steps = weighting.sample, directions.shape[1]
    if n_steps == 0:
        return np.zeros(0)
    regressors = np.empty((n_steps, sample.n_rows))
    response, weights, offset = np.empty((3, sample.n_rows))

    def fill(rows: slice) -> None:
        arm = sample.arm[rows]
        clever = own_arm(weighting.clever[:, rows], arm)
        regressors[:, rows] = directions.T.take(arm, axis=1) * (1.0 if as_weight else clever)
        weights[rows] = weighting.residual_weights[rows] * (clever if as_weight else 1.0)
        response[rows] = scale.to_unit(sample.outcome[rows])
        initial = own_arm(weighting.fits["outcome"].predictions[:, rows], arm)
        offset[rows] = logit(scale.clipped(initial))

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
