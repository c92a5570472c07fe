"""How far a hidden confounder could move an effect (Chernozhukov et al., "Long Story Short").

One that explains a share r_Y of the outcome's residual variance, and r_A of the variance of the
true clever covariate, moves a difference by at most

    strength * sigma * nu,   where strength = |rho| sqrt(r_Y r_A / (1 - r_A)),

sigma^2 is the mean squared residual, and nu^2 the mean square of the clever covariate.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.engine.equations import Average
from tmleformula.engine.estimates import influence
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.sources import infer
from tmleformula.nuisance.fitting import fit_nuisances
from tmleformula.nuisance.library.members import LIBRARY
from tmleformula.sample.record import Sample
from tmleformula.sample.without import without_terms
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import offered
from tmleformula.study.run import Run

# The debiased nu^2 falls short by the clever covariate's mean squared error. It is not used if it
# is under this share of the least that any propensity gives, since noise does not explain that.
_PLAUSIBLE_SHARE = 0.9
# The order of a subgroup's quantities, each of which has one estimate for each effect.
_EFFECT, _SIGMA2, _NU2, _PLAIN_NU2, _LEAST_NU2 = range(5)


@dataclass(frozen=True)
class Confounding:
    """The effects, and the scale sigma nu of their bias. There is one of each per repeat."""

    effects: tuple[Estimate, ...]
    scales: tuple[Estimate, ...]
    quantities: Array  # (repeats, the five quantities, effects)
    margins: Array  # The result's own interval over the symmetric one: (lower and upper, effects).
    alpha: float

    @property
    def names(self) -> tuple[str, ...]:
        return self.effects[0].names

    @property
    def estimates(self) -> Array:
        return np.asarray(np.median(self.quantities[:, _EFFECT], axis=0))

    @property
    def uses_plain_nu2(self) -> Array:
        return _is_implausible(self.quantities)

    def only(self, effect: int) -> Confounding:
        own = slice(effect, effect + 1)
        effects, scales = (tuple(e[own] for e in side) for side in (self.effects, self.scales))
        return Confounding(
            effects, scales, self.quantities[..., own], self.margins[:, own], self.alpha
        )

    def bound(self, strengths: Array, side: int) -> Array:
        """The lower (side 0) or upper bound, for strengths (..., effects)."""
        moved = [
            effect.value + (2 * side - 1) * strengths * scale.value
            for effect, scale in zip(self.effects, self.scales, strict=True)
        ]
        return np.asarray(np.median(moved, axis=0))

    def limit(self, strengths: Array, side: int) -> Array:
        """That bound's confidence limit. With no confounding it is the result's own."""
        is_finite = np.isfinite(strengths)
        shift = (2 * side - 1) * np.where(is_finite, strengths, 0)
        bound = infer([e + s * shift for e, s in zip(self.effects, self.scales, strict=True)])
        margin = (bound.limits(self.alpha)[side] - bound.estimate) * self.margins[side]
        return np.where(is_finite, bound.estimate + margin, (2 * side - 1) * np.inf)


def strength(outcome_r2: Array | float, treatment_r2: Array | float, rho: float = 1.0) -> Array:
    explained = np.asarray(rho**2 * outcome_r2 * treatment_r2)
    return np.asarray(
        np.sqrt(np.where(explained > 0, explained / (1 - np.asarray(treatment_r2)), 0))
    )


def equal_shares(strengths: Array) -> Array:
    """The r_Y = r_A that has this strength: the root of r^2 / (1 - r) = strength^2."""
    return np.asarray(2 * strengths / (strengths + np.sqrt(strengths**2 + 4)))


def strengths_to_zero(confounding: Confounding) -> Array:
    """The strengths that bring each bound, and its confidence limit, to 0: (2, effects)."""
    return np.transpose([_to_zero(confounding.only(j)) for j in range(len(confounding.names))])


def _to_zero(confounding: Confounding) -> list[float]:
    from scipy.optimize import brentq

    is_negative = bool(confounding.estimates[0] < 0)
    ratios = (
        e.value / s.value for e, s in zip(confounding.effects, confounding.scales, strict=True)
    )
    enough = 2 * max(abs(ratio.item()) for ratio in ratios)
    found = []
    for end in (confounding.bound, confounding.limit):

        def distance(size: float, end: Callable[[Array, int], Array] = end) -> float:
            return float(
                end(np.array([size]), int(is_negative)).item() * (-1 if is_negative else 1)
            )

        found.append(brentq(distance, 0, enough, rtol=1e-10) if distance(0) > 0 else 0.0)
    return found


def confounding_of(analysis: Analysis, alpha: float) -> Confounding:
    """For an analysis of a difference or a slope."""
    repeats, names = (
        analysis.apply(offered(analysis.design.confounding)).repeats,
        analysis.analytic.names,
    )
    places = _by_quantity(np.arange(len(repeats[0])), len(analysis.runs))
    quantities = np.array([estimate.value[places] for estimate in repeats])
    nu2 = np.where(_is_implausible(quantities), places[_PLAIN_NU2], places[_NU2])
    effects = tuple(estimate[places[_EFFECT]].named(names) for estimate in repeats)
    squares = [estimate[places[_SIGMA2]] * estimate[nu2] for estimate in repeats]
    scales = tuple(s.mapped(np.sqrt(s.value), 0.5 / np.sqrt(s.value)) for s in squares)
    symmetric, own = infer(effects), analysis.analytic
    margins = (own.limits(alpha) - own.estimate) / (symmetric.limits(alpha) - symmetric.estimate)
    return Confounding(effects, scales, quantities, margins, alpha)


def _by_quantity(values: Array, n_groups: int) -> Array:
    """From the subgroups' quantities end to end, to (the five quantities, all the effects)."""
    return np.asarray(values.reshape(n_groups, 5, -1).swapaxes(0, 1).reshape(5, -1))


def _is_implausible(quantities: Array) -> Array:
    return np.asarray((quantities[:, _NU2] < _PLAUSIBLE_SHARE * quantities[:, _LEAST_NU2]).any(0))


def mean_for(effect: Estimate, sample: Sample, weighted: Array) -> Estimate:
    """For each effect, the sum of these values over that of the sampling weights.

    Errors in the fits move sigma^2 and nu^2 only at second order, so the fits count as fixed.
    """
    values = np.broadcast_to(weighted, (len(effect), sample.n_rows))
    means = values.mean(axis=1, keepdims=True)
    average = Average(means, values - means * sample.weights, sample.weights)
    return Estimate.of(effect.names, means[:, 0], influence(average, sample, "eif"), sample.units)


def benchmark(
    analysis: Analysis, confounding: Confounding, terms: Collection[str]
) -> dict[str, Array]:
    """How strong some observed terms are as a confounder, from a fit without them."""
    whole = confounding.quantities
    by_group = np.concatenate([_without(run, terms) for run in analysis.runs], axis=1)
    short = np.array([_by_quantity(values, len(analysis.runs)) for values in by_group])
    is_plain = _is_implausible(whole) | _is_implausible(short)
    nu2, short_nu2 = (np.where(is_plain, q[:, _PLAIN_NU2], q[:, _NU2]) for q in (whole, short))
    outcome_gain, treatment_gain = short[:, _SIGMA2] - whole[:, _SIGMA2], nu2 - short_nu2
    change = short[:, _EFFECT] - whole[:, _EFFECT]
    has_gains = (outcome_gain > 0) & (treatment_gain > 0)
    by_repeat = {
        "outcome_r2": np.clip(outcome_gain / whole[:, _SIGMA2], 0, 1),
        "treatment_r2": np.clip(treatment_gain / short_nu2, 0, 1),
        "rho": np.where(
            has_gains, np.clip(change / np.sqrt(outcome_gain * treatment_gain), -1, 1), np.nan
        ),
        "change": change,
    }
    return {name: np.median(values, axis=0) for name, values in by_repeat.items()}


def _without(run: Run, terms: Collection[str]) -> Array:
    """Each repeat's quantities without the terms, on the same rows and in the same folds."""
    options = replace(run.options, vcov="eif")
    for learners in options.learning.learners.values():
        for learner in learners:
            if learner.name not in ("glm", *LIBRARY):
                raise TMLEError(
                    f"A benchmark fits the models again, and a result does not keep your "
                    f'{learner.name}. Use learner="super", or leave out benchmark= and give '
                    "bounds() the strengths that you find plausible."
                )
    short = without_terms(run.sample, terms)
    same_folds = replace(run.sample, tiny_levels=short.tiny_levels)
    fitted = fit_nuisances(run.design.tasks(short, options), same_folds, options.learning)
    repeats = run.design.more_fits(short, fitted, options).repeats
    quantities = offered(run.design.confounding)
    return np.array([quantities(short, fits, options).value for fits in repeats])
