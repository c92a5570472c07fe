"""The super learner's library. To add a learner, add a function to `LIBRARY`.

A learner takes standardised features (rows, columns), a response, weights and a seed,
and gives a function that predicts: the mean of an amount, or each class's probability.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from tmleformula.design import Array

Predictor: TypeAlias = Callable[[Array], Array]

_MAX_CURVED = 10  # Only this many columns get splines and products.
_KNOTS = 6
_MAX_SELECTED = 40


@dataclass(frozen=True)
class Training:
    features: Array
    response: Array  # Classes are numbered from 0, and all occur.
    weights: Array  # With mean 1.
    is_class: bool
    seed: int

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


def splines(training: Training) -> Predictor:
    """A ridge GLM on splines and products, with its penalty by generalised cross-validation."""
    expand = _expansion(training)
    features = expand(training.features)
    gram, products = _moments(features, training)
    eigenvalues, vectors = np.linalg.eigh(gram)
    n_rows, eigenvalues = len(features), np.maximum(eigenvalues, 0)
    penalties = np.geomspace(1e-5, 10, 37) * n_rows
    inverse = 1 / (eigenvalues + penalties[:, None])
    explained = (inverse * (2 - inverse * eigenvalues)) @ ((vectors.T @ products) ** 2).mean(axis=1)
    # Counting each degree of freedom 1.4 times curbs GCV's undersmoothing (Kim and Gu 2004).
    spare = np.maximum(n_rows - 1 - 1.4 * (inverse @ eigenvalues), 1e-9)
    penalty = penalties[np.argmin((n_rows - explained) / spare**2)]
    predict = _ridge(features, training, penalty)
    return lambda new: predict(expand(new))


def selection(training: Training) -> Predictor:
    """A GLM on the few columns, splines and products that forward selection keeps."""
    expand = _expansion(training)
    features = expand(training.features)
    gram, products = _moments(features, training)
    n_rows, sizes = len(features), np.diag(gram).copy()
    price = 2 * np.log(len(gram) + 1) + 2  # About what the best of so many useless columns gains.
    residual, chosen = float(n_rows), list[int]()
    while len(chosen) < min(_MAX_SELECTED, n_rows // 5):
        left = np.diag(gram)
        gains = np.where(left > 1e-6 * sizes, (products**2).mean(axis=1) / left, 0)
        best = int(gains.argmax())
        if chosen and gains[best] * products.shape[1] <= price * residual / n_rows:
            break
        chosen.append(best)
        residual -= gains[best]
        swept = gram[best] / gram[best, best]
        products = products - np.outer(swept, products[best])
        gram = gram - np.outer(swept, gram[best])
    scales = np.sqrt(sizes[chosen] / n_rows)
    predict = _ridge(features[:, chosen] / scales, training, 1.0)
    return lambda new: predict(expand(new)[:, chosen] / scales)


def boosting(training: Training) -> Predictor:
    """Histogram gradient boosting with small trees, stopped early on held-out rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    response = training.response
    can_hold_out = (np.bincount(response).min() if training.is_class else len(response)) >= 20
    kind = HistGradientBoostingClassifier if training.is_class else HistGradientBoostingRegressor
    model = kind(
        learning_rate=0.15 if training.is_class else 0.2,
        max_iter=200 if can_hold_out else 20,
        max_leaf_nodes=6 if training.is_class else 8,
        max_bins=127,
        l2_regularization=1.0,
        early_stopping=bool(can_hold_out),
        validation_fraction=0.15,
        n_iter_no_change=8,
        tol=1e-4,
        random_state=training.seed,
    )
    return fitted(model, training.features, training)


LIBRARY: dict[str, Callable[[Training], Predictor]] = {
    "splines": splines,
    "selection": selection,
    "boosting": boosting,
}


def _ridge(features: Array, training: Training, penalty: float) -> Predictor:
    from sklearn.linear_model import LogisticRegression, Ridge

    if not training.is_class:
        return fitted(Ridge(alpha=penalty), features, training)
    # The same prior belief, carried from the scale of probabilities to that of log odds.
    shares = np.bincount(training.response, training.weights) / len(features)
    strength = 1 / (penalty * np.mean(shares * (1 - shares)))
    solver = "newton-cholesky" if len(shares) == 2 else "newton-cg"
    return fitted(LogisticRegression(C=strength, solver=solver), features, training)


def _moments(features: Array, training: Training) -> tuple[Array, Array]:
    centred = features - np.average(features, axis=0, weights=training.weights)
    weighted = centred.T * training.weights
    return weighted @ centred, weighted @ training.targets()


def _expansion(training: Training) -> Callable[[Array], Array]:
    """Every column, with splines and pairwise products of the ones that matter most.

    The scales act as a prior: a ridge shrinks a wiggle more than a bend, and both
    more than a straight line.
    """
    curved = _strongest(training)
    curves = [(j, curve) for j in curved if (curve := _spline(training.features[:, j])) is not None]
    pairs = np.array(list(combinations(curved, 2)), np.intp).reshape(-1, 2)
    line_scale = np.where(np.isin(np.arange(training.features.shape[1]), curved), 1.0, 0.3)

    def expand(features: Array) -> Array:
        tame = np.clip(features, -4, 4)  # A product of two outliers would extrapolate wildly.
        products = 0.3 * tame[:, pairs[:, 0]] * tame[:, pairs[:, 1]]
        bends = [curve(features[:, j]) for j, curve in curves]
        return np.hstack([features * line_scale, products, *bends])

    return expand


def _strongest(training: Training) -> Array:
    """The columns most related to the response: alone, squared, or in a product."""
    features = training.features
    if features.shape[1] <= _MAX_CURVED:
        return np.arange(features.shape[1])
    gram, products = _moments(features, training)
    inverse = np.linalg.inv(gram + 0.05 * len(features) * np.eye(len(gram)))
    slopes = inverse @ products
    residuals = training.targets() - features @ slopes
    residuals -= np.average(residuals, axis=0, weights=training.weights)
    strength = (slopes**2).max(axis=1) / np.diag(inverse) / residuals.var()
    tame = np.clip(features, -4, 4)
    for residual in residuals.T * training.weights:
        scores = ((tame.T * residual) @ tame) ** 2 / ((tame.T * residual) ** 2 @ tame**2 + 1e-12)
        # The best of a column's many products is large by chance alone.
        strength = np.maximum(strength, scores.max(axis=1) - 2 * np.log(len(gram)))
    return np.sort(np.argsort(-strength, kind="stable")[:_MAX_CURVED])


def _spline(values: Array) -> Predictor | None:
    """A cubic spline basis without its line, from smoothest to roughest, flat outside the data."""
    from scipy.interpolate import BSpline

    knots = np.unique(np.quantile(values, np.linspace(0.005, 0.995, _KNOTS), method="nearest"))
    if len(knots) < 3:
        return None
    differences = np.diff(np.eye(len(knots) + 2), 2, axis=0)
    roughness, shapes = np.linalg.eigh(differences.T @ differences)
    coefficients = 2 * shapes[:, 2:] * np.sqrt(roughness[2] / roughness[2:]) ** 0.75
    spline = BSpline(np.pad(knots, 3, mode="edge"), coefficients, 3)
    return lambda new: np.asarray(spline(np.clip(new, knots[0], knots[-1])))
