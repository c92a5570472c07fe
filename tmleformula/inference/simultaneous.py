"""Intervals and p-values that hold for all estimates at once.

Each estimate keeps its own rule and degrees of freedom. Its p-value is read as a normal score,
and the scores are jointly normal with the estimates' correlation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference import risks
from tmleformula.inference.estimate import Rule
from tmleformula.inference.intervals import Inference, critical_value

_DIRECTIONS = 20_000  # They give the critical value to about 0.01.
_BINS = 400
_BISECTIONS = 40


@dataclass(frozen=True)
class Simultaneous(Inference):
    pointwise: Inference

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        return self.pointwise.combined(matrix, names)

    def restricted(self, matrix: Array, values: Array) -> tuple[Array, Array, Array]:
        return self.pointwise.restricted(matrix, values)

    def pointwise_alpha(self, alpha: float) -> float:
        """The level for each interval at which all cover with probability 1 - alpha."""
        if not len(rows := self._uncertain_rows()):
            return alpha
        largest = _Largest.of(self._projections(rows).max(axis=0), len(rows))
        low, high = _sidak(alpha, 1 / len(rows)), alpha
        for _ in range(_BISECTIONS):
            middle = np.sqrt(low * high)
            low, high = (low, middle) if largest.exceeds(middle) > alpha else (middle, high)
        return float(low)

    def limits(self, alpha: float) -> Array:
        return self.pointwise.limits(self.pointwise_alpha(alpha))

    def p_value(self) -> Array:
        """Each estimate against the largest of those no more significant (Romano and Wolf)."""
        p_values, rows = self.pointwise.p_value().copy(), self._uncertain_rows()
        projections, alone = self._projections(rows), p_values[rows]
        order = np.argsort(-alone, kind="stable")
        adjusted = np.empty(len(order))
        running = np.zeros(_DIRECTIONS)
        for rivals, j in enumerate(order, 1):
            running = np.maximum(running, projections[j])
            chance = _Largest.of(running, len(rows)).exceeds(alone[j])
            adjusted[j] = np.clip(chance, alone[j], max(_sidak(alone[j], rivals), alone[j]))
        p_values[rows[order[::-1]]] = np.maximum.accumulate(adjusted[order[::-1]])
        return p_values

    def _uncertain_rows(self) -> Array:
        """Those whose interval has a width. The others cannot miss, so they cost nothing."""
        low, high = self.pointwise.limits(0.05)
        return np.flatnonzero(low < high)

    def _projections(self, rows: Array) -> Array:
        """These rows' |scores| along fixed random directions of unit length."""
        errors = np.where(self.std_error > 0, self.std_error, 1)[rows]
        correlation = self.covariance[np.ix_(rows, rows)] / errors / errors[:, None]
        np.fill_diagonal(correlation, 1)
        variances, axes = np.linalg.eigh(correlation)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        directions = np.random.default_rng(0).normal(size=(len(root), _DIRECTIONS))
        return np.asarray(np.abs(root @ directions) / np.linalg.norm(directions, axis=0))


def simultaneous(inference: Inference) -> Simultaneous:
    pointwise = inference.pointwise if isinstance(inference, Simultaneous) else inference
    shared = {field.name: getattr(pointwise, field.name) for field in fields(Inference)}
    return Simultaneous(**shared, pointwise=pointwise)


@dataclass(frozen=True)
class _Largest:
    """The largest |score| is a normal vector's length times its direction's largest projection.

    The length is chi-distributed, so only directions are drawn, and small chances stay smooth.
    """

    projections: Array
    shares: Array
    dimension: int

    @staticmethod
    def of(projections: Array, dimension: int) -> _Largest:
        bins = (projections * (_BINS / projections.max())).astype(np.intp)
        counts, sums = np.bincount(bins), np.bincount(bins, projections)
        used = counts > 0
        return _Largest(sums[used] / counts[used], counts[used] / len(bins), dimension)

    def exceeds(self, p_value: float) -> float:
        """The chance that it is above the normal score that has this two-sided p-value."""
        from scipy.special import chdtrc, ndtri

        lengths = ndtri(p_value / 2) / self.projections
        return float(chdtrc(self.dimension, lengths**2) @ self.shares)


def _sidak(p_value: float, count: float) -> float:
    """1 - (1 - p)^count, which independent scores attain, and no others exceed."""
    with np.errstate(divide="ignore"):
        return float(-np.expm1(count * np.log1p(-p_value)))


def band(curve: Inference, alpha: float) -> Array:
    """The limits that hold at all of a curve's times, even where a risk rests on a few events."""
    level = simultaneous(curve).pointwise_alpha(alpha)
    low, high = curve.limits(level)
    if (is_risk := curve.follows(Rule.RISK)).any():
        units = risks.unit_variance(curve.estimate, curve.std_error, curve.sizes)
        exact = risks.exact_lower(curve.estimate, units, critical_value(level, curve.df))
        low = np.where(is_risk, np.minimum(low, exact), low)
    return np.array([low, high])
