"""The three sources of uncertainty: influence values, resamples, and imputed tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.inference.intervals import Inference, Pair, picked


@dataclass(frozen=True)
class FromInfluence(Inference):
    repeats: tuple[Estimate, ...]  # One for each split of the rows into folds.

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        return infer([_combined(estimate, matrix).named(names) for estimate in self.repeats])

    def restricted(self, matrix: Array, values: Array) -> tuple[Array, Array, Array]:
        chosen = picked(matrix)
        if (chosen < 0).any() or not self.follows(Rule.ANDERSON_RUBIN)[chosen].all():
            return super().restricted(matrix, values)
        pairs = [estimate[chosen].pair for estimate in self.repeats]
        net = infer([pair[0] - pair[1] * values for pair in pairs if pair is not None])
        return net.estimate, net.covariance, self.df[chosen]


def infer(repeats: Sequence[Estimate]) -> FromInfluence:
    """The inference for one estimate, or for the median of several over repeated cross-fits."""
    first, size = repeats[0], len(repeats[0])
    joint = [stack([replace(e, pair=None), *(e.pair or ())]) for e in repeats]
    value, covariance = _median(
        np.array([estimate.value for estimate in joint]),
        np.array([estimate.covariance() for estimate in joint]),
    )
    pair = None
    if len(value) > size:
        errors = np.sqrt(np.diag(covariance))[size:].reshape(2, size)
        pair = Pair(value[size:].reshape(2, size), errors, np.diag(covariance[size:, size:], size))
    rules = _possible_rules(first.rules, value[:size], pair)
    dfs = [_degrees_of_freedom(estimate, rules) for estimate in repeats]
    df = dfs[0] if len(dfs) == 1 else np.median(dfs, axis=0)
    return FromInfluence(
        first.names,
        value[:size],
        covariance[:size, :size],
        df,
        rules,
        pair,
        np.zeros(size),
        tuple(repeats),
    )


def _possible_rules(rules: Sequence[Rule], value: Array, pair: Pair | None) -> tuple[Rule, ...]:
    """A linear model's means can leave (0, 1). They then have no logit, and take Wald's rule."""
    has_logit: dict[Rule, Any] = {Rule.RISK: (value > 0) & (value < 1)}
    if pair is not None:
        has_logit[Rule.RISK_DIFFERENCE] = ((pair.values > 0) & (pair.values < 1)).all(axis=0)
    return tuple(
        Rule.WALD if rule in has_logit and not has_logit[rule][j] else rule
        for j, rule in enumerate(rules)
    )


def _degrees_of_freedom(estimate: Estimate, rules: Sequence[Rule]) -> Array:
    df = estimate.degrees_of_freedom()
    if estimate.pair is not None and Rule.ANDERSON_RUBIN in rules:
        # The test that a ratio is 0 is the test of its numerator.
        is_ratio = [rule is Rule.ANDERSON_RUBIN for rule in rules]
        df = np.where(is_ratio, estimate.pair[0].degrees_of_freedom(), df)
    return df


def _median(values: Array, covariances: Array) -> tuple[Array, Array]:
    """The median estimate, with the variance median(se^2 + (estimate - median)^2).

    A median of matrices need not be a covariance, so the correlations are those of the mean.
    """
    if len(values) == 1:
        return values[0], covariances[0]
    median = np.median(values, axis=0)
    gaps = values - median
    widened = covariances + gaps[:, :, None] * gaps[:, None, :]
    variances = np.diagonal(widened, axis1=1, axis2=2)
    scales = np.sqrt(np.nan_to_num(np.median(variances, axis=0) / variances.mean(axis=0)))
    return median, widened.mean(axis=0) * scales * scales[:, None]


def _combined(estimate: Estimate, matrix: Array) -> Estimate:
    """`matrix @ estimate`, in which a combination that picks one estimate keeps its rule."""
    chosen = picked(matrix)
    combined: Estimate = matrix @ estimate
    if Rule.LOG in estimate.rules:
        return combined.with_rule(Rule.LOG)
    if (chosen < 0).all():
        return combined
    rules = tuple(Rule.WALD if j < 0 else estimate.rules[j] for j in chosen)
    return replace(combined, rules=rules, pair=estimate[chosen].pair)


@dataclass(frozen=True)
class FromResamples(Inference):
    """The order statistics of the draws (resamples, estimates) are the limits."""

    draws: Array
    failed: int

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        draws = self.draws @ matrix.T
        return from_resamples(names, matrix @ self.estimate, self.is_log, draws, self.failed)

    def limits(self, alpha: float) -> Array:
        levels = [alpha / 2, 1 - alpha / 2]
        return np.asarray(np.quantile(self.draws, levels, axis=0, method="weibull"))

    def p_value(self) -> Array:
        """The alpha at which a limit is the null, and no less than the resamples can show."""
        levels = np.arange(1, len(self.draws) + 1) / (len(self.draws) + 1)
        centred = np.sort(self.draws - self.null, axis=0).T
        below = np.array([np.interp(0, draws, levels) for draws in centred])
        return np.asarray(2 * np.minimum(below, 1 - below))


def from_resamples(
    names: Sequence[str], estimate: Array, is_log: bool, draws: Array, failed: int
) -> FromResamples:
    size = len(names)
    return FromResamples(
        tuple(names),
        estimate,
        np.atleast_2d(np.cov(draws, rowvar=False)),
        np.full(size, np.inf),
        (Rule.LOG if is_log else Rule.WALD,) * size,
        None,
        np.zeros(size),
        draws,
        failed,
    )


@dataclass(frozen=True)
class FromImputations(Inference):
    members: tuple[Inference, ...]
    missing_information: Array  # The share of each variance that the gaps cause.

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        return from_imputations([member.combined(matrix, names) for member in self.members])


def from_imputations(members: Sequence[Inference]) -> FromImputations:
    """Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""
    first, count = members[0], len(members)
    estimates = np.array([member.estimate for member in members])
    inflation = 1 + 1 / count
    between = inflation * np.atleast_2d(np.cov(estimates, rowvar=False))
    total = np.mean([member.covariance for member in members], axis=0) + between
    # A rule is kept if every table has it. MOVER's is not: it is made for a single table's counts.
    rules = tuple(
        own[0] if len(set(own)) == 1 and own[0] is not Rule.RISK_DIFFERENCE else Rule.WALD
        for own in zip(*(member.rules for member in members), strict=True)
    )
    pair = None
    if Rule.ANDERSON_RUBIN in rules:
        pairs = [member.pair for member in members if member.pair is not None]
        values = np.array([own.values for own in pairs])
        gaps = (values - values.mean(axis=0)) * np.sqrt(inflation * count / (count - 1))
        pair = Pair(
            values.mean(axis=0),
            np.sqrt(np.mean(np.array([own.errors for own in pairs]) ** 2 + gaps**2, axis=0)),
            np.mean(np.array([own.covariance for own in pairs]) + gaps.prod(axis=1), axis=0),
        )
    share = np.diag(between) / np.where(np.diag(total) > 0, np.diag(total), 1)
    complete = np.mean([member.df for member in members], axis=0)
    with np.errstate(divide="ignore"):
        observed = (1 - 2 / (complete + 3)) * complete * (1 - share)
        df = 1 / (share**2 / (count - 1) + 1 / observed)
    return FromImputations(
        first.names,
        estimates.mean(axis=0),
        total,
        df,
        rules,
        pair,
        first.null,
        tuple(members),
        share,
    )
