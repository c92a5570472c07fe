"""GLM families, as the few functions that Newton's method needs.

A family has `width` linear predictors per row, so means have the shape (width, rows).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tmleformula.arrays import Array, expit, logit


class Family(Protocol):
    @property
    def name(self) -> str:
        """The model's name in a summary."""

    @property
    def width(self) -> int: ...

    @property
    def is_positive(self) -> bool:
        """Whether the link keeps every mean above 0."""

    def intercepts(self, y: Array, weights: Array) -> Array:
        """The linear predictors of the model with no covariates."""

    def mean(self, predictor: Array) -> Array: ...

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        """Each row's half deviance, up to a constant."""

    def score(self, y: Array, mean: Array) -> Array:
        """Minus the loss's gradient in the predictors."""

    def hessian(self, y: Array, mean: Array, weights: Array) -> Array:
        """The weighted loss's Hessian in the predictors: (width, width, rows)."""

    def slope(self, mean: Array) -> Array:
        """The derivative of a mean in its own predictor."""


class _Canonical:
    """With its canonical link, a family's score is the residual, and its Hessian the slope."""

    width = 1

    def slope(self, mean: Array) -> Array:
        raise NotImplementedError

    def score(self, y: Array, mean: Array) -> Array:
        return np.asarray(y - mean)

    def hessian(self, y: Array, mean: Array, weights: Array) -> Array:
        return np.asarray(self.slope(mean)[None] * weights)


class Gaussian(_Canonical):
    name = "linear"
    is_positive = False

    def intercepts(self, y: Array, weights: Array) -> Array:
        return np.array([np.average(y, weights=weights)])

    def mean(self, predictor: Array) -> Array:
        return predictor

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        return np.asarray((y - mean[0]) ** 2 / 2)

    def slope(self, mean: Array) -> Array:
        return np.broadcast_to(1.0, mean.shape)


class Binomial(_Canonical):
    name = "logistic"
    is_positive = True

    def intercepts(self, y: Array, weights: Array) -> Array:
        return logit(np.clip([np.average(y, weights=weights)], 1e-12, 1 - 1e-12))

    def mean(self, predictor: Array) -> Array:
        return expit(predictor)

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        likelier = np.maximum(mean[0], 1 - mean[0])  # Its logarithm never overflows.
        return np.asarray(np.maximum(predictor[0], 0) - y * predictor[0] - np.log(likelier))

    def slope(self, mean: Array) -> Array:
        return np.asarray(mean * (1 - mean))


class Poisson(_Canonical):
    name = "Poisson"
    is_positive = True

    def intercepts(self, y: Array, weights: Array) -> Array:
        return np.log([np.average(y, weights=weights)])

    def mean(self, predictor: Array) -> Array:
        return np.asarray(np.exp(np.minimum(predictor, 600)))

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        return np.asarray(y * (np.log(np.where(y > 0, y, 1)) - predictor[0]) - y + mean[0])

    def slope(self, mean: Array) -> Array:
        return mean


@dataclass(frozen=True)
class Multinomial:
    """The response is a class from 0 to `width`, and the means are those of classes 1 and up."""

    width: int
    name = "multinomial logistic"
    is_positive = True

    def intercepts(self, y: Array, weights: Array) -> Array:
        totals = np.maximum(np.bincount(y, weights, self.width + 1), 1e-12)
        return np.asarray(np.log(totals[1:] / totals[0]))

    def mean(self, predictor: Array) -> Array:
        return np.asarray(np.exp(predictor - self._log_total(predictor)))

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        return np.asarray(self._log_total(predictor) - (self._indicators(y) * predictor).sum(0))

    def score(self, y: Array, mean: Array) -> Array:
        return np.asarray(self._indicators(y) - mean)

    def hessian(self, y: Array, mean: Array, weights: Array) -> Array:
        hessian = (-weights * mean)[:, None] * mean
        hessian[np.diag_indices(self.width)] = weights * self.slope(mean)
        return np.asarray(hessian)

    def slope(self, mean: Array) -> Array:
        return np.asarray(mean * (1 - mean))

    def _indicators(self, y: Array) -> Array:
        return np.asarray(y == np.arange(1, self.width + 1)[:, None])

    def _log_total(self, predictor: Array) -> Array:
        top = np.maximum(predictor.max(axis=0), 0)
        return np.asarray(top + np.log(np.exp(-top) + np.exp(predictor - top).sum(axis=0)))


@dataclass(frozen=True)
class FromStatsmodels:
    """Any other family and link. Its Hessian is the observed one, as the sandwich needs."""

    family: Any
    width = 1

    @property
    def name(self) -> str:
        return f"{type(self.family).__name__}, {type(self.family.link).__name__.lower()} link"

    @property
    def is_positive(self) -> bool:
        means = self.family.link.inverse(np.array([-3.0, 0.0, 3.0]))
        return bool((means > 0).all())

    def intercepts(self, y: Array, weights: Array) -> Array:
        return np.asarray(self.family.link(np.array([np.average(y, weights=weights)])))

    def mean(self, predictor: Array) -> Array:
        return np.asarray(self.family.link.inverse(predictor))

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        # statsmodels clips impossible means, so they are ruled out here.
        upper = 1 if type(self.family).__name__ == "Binomial" else np.inf
        lower = -np.inf if type(self.family).__name__ == "Gaussian" else 0
        deviance = self.family.resid_dev(y, mean[0]) ** 2
        return np.where((mean[0] >= lower) & (mean[0] <= upper), deviance / 2, np.inf)

    def score(self, y: Array, mean: Array) -> Array:
        mu = mean[0]
        return np.asarray((y - mean) / (self.family.variance(mu) * self.family.link.deriv(mu)))

    def hessian(self, y: Array, mean: Array, weights: Array) -> Array:
        link, variance, mu = self.family.link, self.family.variance, mean[0]
        curvature = variance.deriv(mu) / variance(mu) + link.deriv2(mu) / link.deriv(mu)
        observed = (1 + (y - mu) * curvature) / (variance(mu) * link.deriv(mu) ** 2)
        return np.asarray(observed * weights)[None, None]

    def slope(self, mean: Array) -> Array:
        return np.asarray(1 / self.family.link.deriv(mean))


NAMED: dict[str, Family] = {"gaussian": Gaussian(), "binomial": Binomial(), "poisson": Poisson()}


def from_statsmodels(family: Any) -> Family:
    """The built-in family that a statsmodels family is, or else a wrapper around it."""
    name, link = type(family).__name__.lower(), type(family.link).__name__.lower()
    canonical_links = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}
    return NAMED[name] if canonical_links.get(name) == link else FromStatsmodels(family)
