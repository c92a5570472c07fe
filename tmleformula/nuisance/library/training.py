"""A learner's training rows, and the least-squares arithmetic that guides the library."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tmleformula.arrays import Array

Predictor: TypeAlias = Callable[[Array], Array]

_MAX_SELECTED = 40  # Forward selection is for sparse truths. The ridge serves the dense ones.
_ROWS_PER_SELECTED = 5  # With fewer, the residual variance that prices a column is too small.
_COLLINEAR = 1e-6  # A column is spent once the chosen ones leave only this share of it.
# Gains that agree to so many are tied, as a box's and its complement's are. The first is taken.
DECIMALS = 6


@dataclass(frozen=True)
class Training:
    features: Array
    response: Array  # Classes are numbered from 0, and all occur.
    weights: Array  # With mean 1.
    is_class: bool
    seed: int

    def take(self, rows: slice) -> Training:
        features, response, weights = self.features[rows], self.response[rows], self.weights[rows]
        return replace(self, features=features, response=response, weights=weights)

    def targets(self) -> Array:
        """The response as centred columns of unit variance, for least-squares guidance."""
        y = self.response[:, None]
        if self.is_class:
            y = y == (1 if y.max() == 1 else np.arange(y.max() + 1))
        centred = y - np.average(y, axis=0, weights=self.weights)
        return np.asarray(centred / np.sqrt(np.average(centred**2, axis=0, weights=self.weights)))


def fitted(
    estimator: Any, features: Array, training: Training, weight_keyword: str = "sample_weight"
) -> Predictor:
    """Fit a scikit-learn estimator on some version of the training rows' features."""
    weights = {weight_keyword: training.weights} if np.ptp(training.weights) > 0 else {}
    estimator.fit(features, training.response, **weights)
    predict: Predictor = estimator.predict_proba if training.is_class else estimator.predict
    return predict


def moments(features: Array, training: Training) -> tuple[Array, Array]:
    centred = features - np.average(features, axis=0, weights=training.weights)
    weighted = centred.T * training.weights
    return weighted @ centred, weighted @ training.targets()


def select_forward(features: Array, training: Training, n_tried: Array) -> Array:
    """Add columns by least squares while one gains more than luck would.

    Each column is the best of `n_tried` candidates, and the best of m useless ones gains about
    2 log(m) residual variances (Foster and George 1994). Akaike's 2 per coefficient is added.
    """
    gram, products = moments(features, training)
    n_rows, sizes = len(features), np.diag(gram).copy()
    prices = 2 * np.log(n_tried + 1) + 2 * products.shape[1]
    residual, chosen = float(n_rows), list[int]()
    while len(chosen) < max(min(_MAX_SELECTED, n_rows // _ROWS_PER_SELECTED), 1):
        left = np.diag(gram)
        is_new = left > _COLLINEAR * sizes + 1e-9
        gains = np.where(is_new, (products**2).sum(axis=1) / left, -np.inf)
        surplus = gains - prices * max(residual / n_rows, 1e-12)
        best = int(surplus.round(DECIMALS).argmax())
        if chosen and not surplus[best] > 0:
            break
        chosen.append(best)
        residual -= gains[best] / products.shape[1]
        swept = gram[best] / gram[best, best]
        products = products - np.outer(swept, products[best])
        gram = gram - np.outer(swept, gram[best])
    return np.array(chosen)
