"""The ridge GLM in which three of the library's learners end."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Binomial, Family, Gaussian, Multinomial
from tmleformula.nuisance.library.training import Predictor, Training
from tmleformula.nuisance.solver import solve


def ridge(features: Array, training: Training, penalty: float) -> Predictor:
    """`penalty` is that of least squares, on every column but the intercept."""
    response, weights = training.response, training.weights
    family: Family = Gaussian()
    if training.is_class:
        # The same prior belief, carried from the scale of probabilities to that of log odds.
        shares = np.bincount(response, weights) / len(features)
        penalty *= float(np.mean(shares * (1 - shares)))
        family = Binomial() if len(shares) == 2 else _EvenMultinomial(len(shares) - 1)
    centres = features.mean(axis=0)
    columns = np.vstack([np.ones(len(features)), (features - centres).T])
    design = Design((Column("feature", ""),) * len(columns), (np.ascontiguousarray(columns),))
    basis = find_basis(design, weights, np.r_[0.0, np.full(len(centres), penalty)])
    coefficients = solve(basis, family, response, weights).coefficients

    def predict(new: Array) -> Array:
        predictors = coefficients[:, :1] + coefficients[:, 1:] @ (new - centres).T
        if not training.is_class:
            return np.asarray(predictors[0])
        means = family.mean(predictors)
        return np.column_stack([np.maximum(1 - means.sum(axis=0), 0), *means])

    return predict


@dataclass(frozen=True)
class _EvenMultinomial(Multinomial):
    """Its predictors are orthonormal contrasts of the classes, so a ridge treats all alike."""

    @cached_property
    def to_log_odds(self) -> Array:
        contrasts = helmert(self.width + 1).T
        return np.asarray(contrasts[1:] - contrasts[0])

    def intercepts(self, y: Array, weights: Array) -> Array:
        return np.linalg.solve(self.to_log_odds, super().intercepts(y, weights))

    def mean(self, predictor: Array) -> Array:
        return super().mean(self.to_log_odds @ predictor)

    def loss(self, y: Array, predictor: Array, mean: Array) -> Array:
        return super().loss(y, self.to_log_odds @ predictor, mean)

    def score(self, y: Array, mean: Array) -> Array:
        return np.asarray(self.to_log_odds.T @ super().score(y, mean))

    def hessian(self, y: Array, mean: Array, weights: Array) -> Array:
        turn = self.to_log_odds.T
        return np.asarray(turn @ np.tensordot(turn, super().hessian(y, mean, weights), 1))
