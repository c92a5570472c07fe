"""Intervals and tests of single estimates. Under every rule the two agree."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.inference import risks
from tmleformula.inference.estimate import Rule

_SIDES = np.array([[-1], [1]])
_BISECTIONS = 60
_FURTHEST = 64  # How many times the plain statistic a search for MOVER's goes.


def check_alpha(alpha: float) -> None:
    if not (isinstance(alpha, int | float | np.floating) and 0 < alpha < 1):
        raise TMLEError(f"alpha must be between 0 and 1, such as 0.05, but it is {alpha!r}.")


def critical_value(alpha: Array | float, df: Array) -> Array:
    """The two-sided quantile of Student's t, or of the normal where `df` is infinite."""
    from scipy.special import ndtri, stdtrit

    return np.asarray(-np.where(np.isinf(df), ndtri(alpha / 2), stdtrit(df, alpha / 2)))


def two_sided_p(statistic: Array, df: Array) -> Array:
    from scipy.special import ndtr, stdtr

    tail = -np.abs(statistic)
    return np.asarray(2 * np.where(np.isinf(df), ndtr(tail), stdtr(df, tail)))


def imbens_manski(width: float, df: Array, alpha: float) -> Array:
    """The quantile whose limits cover an effect at either end of bounds so many errors apart."""
    low, high = critical_value(min(2 * alpha, 1), df), critical_value(alpha, df)
    for _ in range(_BISECTIONS // 2):
        middle = (low + high) / 2
        is_short = two_sided_p(middle, df) + two_sided_p(middle + width, df) > 2 * alpha
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return np.asarray(high)


@dataclass(frozen=True)
class Pair:
    """The two estimates that each one is a difference or a ratio of."""

    values: Array  # (2, estimates)
    errors: Array  # (2, estimates)
    covariance: Array  # Between the two, for each estimate.
    sizes: Array  # (2, estimates): for a risk, the effective number of rows that it rests on.


@dataclass(frozen=True)
class Inference(ABC):
    """Estimates and their uncertainty, on the scale of their tests: a ratio as its logarithm.

    A subclass says where the uncertainty came from, and so how it carries over to combinations.
    """

    names: tuple[str, ...]
    estimate: Array
    covariance: Array
    df: Array  # Infinite for the normal distribution.
    rules: tuple[Rule, ...]
    pair: Pair | None
    null: Array  # The values that the tests are of.
    allowance: Array  # For extrapolation. Each limit moves out by so much.
    sizes: Array  # As in `Pair`.

    @abstractmethod
    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        """The same for `matrix @ estimate`, with nulls of 0."""

    def restricted(self, matrix: Array, values: Array) -> tuple[Array, Array, Array]:
        """How far the estimates are from `matrix @ estimate = values`, its covariance and df."""
        combined = self.combined(matrix, [""] * len(matrix))
        return combined.estimate - values, combined.covariance, combined.df

    def follows(self, rule: Rule) -> Array:
        return np.array([own is rule for own in self.rules])

    @property
    def is_log(self) -> bool:
        return any(rule.is_log for rule in self.rules)

    @property
    def std_error(self) -> Array:
        return np.asarray(np.sqrt(np.diag(self.covariance)))

    def natural(self, values: Array) -> Array:
        return np.asarray(np.exp(values)) if self.is_log else values

    def natural_slope(self) -> Array:
        """The derivative of each reported estimate in the held one."""
        return self.natural(self.estimate) if self.is_log else np.ones(len(self.estimate))

    @property
    def nearest_null(self) -> Array:
        """Of the values within the allowance of the null, that nearest to the estimate."""
        return np.asarray(
            self.null + np.clip(self.estimate - self.null, -self.allowance, self.allowance)
        )

    def statistic(self) -> Array:
        """The quantile at which each interval just reaches its null."""
        null = self.nearest_null
        with np.errstate(all="ignore"):
            statistic = np.where(self.estimate == null, 0, (self.estimate - null) / self.std_error)
            if (chosen := self.follows(Rule.RISK)).any():
                score = risks.statistic(self.estimate, self.std_error, self.sizes, null)
                statistic = np.where(chosen & np.isfinite(score), score, statistic)
            if (chosen := self._compares_risks).any():
                statistic = np.where(chosen, self._mover_statistic(statistic), statistic)
            if (chosen := self.follows(Rule.FRACTION)).any():
                logs = np.log((1 - null) / (1 - self.estimate))
                statistic = np.where(chosen, logs * (1 - self.estimate) / self.std_error, statistic)
            if (chosen := self.follows(Rule.ANDERSON_RUBIN)).any():
                statistic = np.where(chosen, self._anderson_rubin_statistic(), statistic)
        return np.asarray(statistic * np.where(np.isnan(self.std_error), np.nan, 1))

    def p_value(self) -> Array:
        return two_sided_p(self.statistic(), self.df)

    def limits(self, alpha: float) -> Array:
        """The lower and the upper confidence limits: (2, estimates)."""
        limits = self._sampling_limits(alpha) + _SIDES * self.allowance
        limits = np.where(self.follows(Rule.RISK), limits.clip(0, 1), limits)
        return np.asarray(np.where(self.follows(Rule.RISK_DIFFERENCE), limits.clip(-1, 1), limits))

    def _sampling_limits(self, alpha: float) -> Array:
        quantiles = _SIDES * critical_value(alpha, self.df)
        limits = self.estimate + quantiles * self.std_error
        with np.errstate(all="ignore"):
            if (chosen := self.follows(Rule.RISK)).any():
                units = risks.unit_variance(self.estimate, self.std_error, self.sizes)
                limits = np.where(chosen, risks.wilson(self.estimate, units, quantiles), limits)
            if (chosen := self._compares_risks).any():
                margins = np.array([self._mover_margin()(quantile) for quantile in quantiles])
                limits = np.where(chosen, self.estimate + _SIDES * margins, limits)
            if (chosen := self.follows(Rule.FRACTION)).any():
                ratio = 1 - self.estimate
                ratios = ratio * np.exp(-quantiles * self.std_error / ratio)
                limits = np.where(chosen, 1 - ratios, limits)
            if (chosen := self.follows(Rule.ANDERSON_RUBIN)).any():
                roots, is_bounded = self.anderson_rubin_set(alpha)
                limits = np.where(chosen, np.where(is_bounded, roots, quantiles * np.inf), limits)
        return np.asarray(limits)

    @property
    def _compares_risks(self) -> Array:
        return np.array([rule.compares_risks for rule in self.rules])

    def _mover_margin(self) -> Callable[[Array], Array]:
        assert self.pair is not None
        pair, rule = self.pair, next(rule for rule in self.rules if rule.compares_risks)
        return risks.mover_margin(pair.values, pair.errors, pair.sizes, self.std_error, rule)

    def _mover_statistic(self, plain: Array) -> Array:
        distance, margin = np.abs(self.estimate - self.nearest_null), self._mover_margin()
        low, high = np.zeros(len(plain)), _FURTHEST * plain
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_past = margin(-middle) >= distance
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        return high

    def _anderson_rubin_statistic(self) -> Array:
        """Of numerator - null * denominator, which is 0 if the ratio is the null."""
        assert self.pair is not None
        (top, bottom), variances, null = self.pair.values, self.pair.errors**2, self.nearest_null
        variance = variances[0] - 2 * null * self.pair.covariance + null**2 * variances[1]
        return np.asarray((top - null * bottom) / np.sqrt(variance) * np.sign(bottom))

    def anderson_rubin_set(self, alpha: float) -> tuple[Array, Array]:
        """The ends of the accepted set (NaN for the whole line), and whether it lies between."""
        assert self.pair is not None
        (top, bottom), variances = self.pair.values, self.pair.errors**2
        squared = critical_value(alpha, self.df) ** 2
        a = bottom**2 - squared * variances[1]
        b = top * bottom - squared * self.pair.covariance
        c = top**2 - squared * variances[0]
        with np.errstate(invalid="ignore", divide="ignore"):
            roots = [(b + sign * np.sqrt(b**2 - a * c)) / a for sign in (-1, 1)]
        return np.sort(roots, axis=0), ~(a <= 0)  # Without a standard error, the ends are NaN.


def picked(matrix: Array) -> Array:
    """For each linear combination, the one estimate that it simply picks, or else -1."""
    is_pick = (np.count_nonzero(matrix, axis=1) == 1) & (matrix.sum(axis=1) == 1)
    return np.where(is_pick, matrix.argmax(axis=1), -1)
