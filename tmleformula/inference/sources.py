"""The three sources of uncertainty: influence values, resamples, and imputed tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.inference.intervals import Inference, Pair, picked


@dataclass(frozen=True)
class FromInfluence(Inference):
    repeats: tuple[Estimate, ...]  # One for each split of the rows into folds.

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        parts = matrix**2 * self.std_error**2
        return infer([_combined(e, matrix, parts).named(names) for e in self.repeats])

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
    by_repeat = [(estimate, *(estimate.pair or ())) for estimate in repeats]
    joint = [stack([replace(e, pair=None, evened=None) for e in own]) for own in by_repeat]
    value, covariance = _median(
        np.array([estimate.value for estimate in joint]),
        np.array([estimate.covariance() for estimate in joint]),
    )
    pair = None
    if len(value) > size:
        errors = np.sqrt(np.diag(covariance))[size:].reshape(2, size)
        shared, sizes = np.diag(covariance[size:, size:], size), joint[0].sizes[size:]
        pair = Pair(value[size:].reshape(2, size), errors, shared, sizes.reshape(2, size))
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
        np.mean([estimate.allowance for estimate in repeats], axis=0),
        first.sizes,
        tuple(repeats),
    )


def _possible_rules(rules: Sequence[Rule], value: Array, pair: Pair | None) -> tuple[Rule, ...]:
    """A linear model's means can leave [0, 1]. They are then no risks, and take the plain rule."""

    def is_possible(rule: Rule, j: int) -> bool:
        if rule.compares_risks and pair is not None:
            return bool(((pair.values[:, j] >= 0) & (pair.values[:, j] <= 1)).all())
        return rule is not Rule.RISK or bool(0 <= value[j] <= 1)

    return tuple(rule if is_possible(rule, j) else rule.symmetric for j, rule in enumerate(rules))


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


def _combined(estimate: Estimate, matrix: Array, parts: Array) -> Estimate:
    """`matrix @ estimate`, in which a combination that picks one estimate keeps its rule.

    Each estimate's degrees of freedom count by its part in the combination's variance.
    """
    chosen, plain = picked(matrix), estimate.rules[0].symmetric
    combined: Estimate = matrix @ estimate
    with np.errstate(all="ignore"):
        df = np.round(parts.sum(axis=1) / (parts @ (1 / estimate.df)), 9)
    return replace(
        combined,
        df=np.where(chosen < 0, np.fmax(df, combined.df), combined.df),
        rules=tuple(plain if j < 0 else estimate.rules[j] for j in chosen),
        pair=None if (chosen < 0).all() else estimate[chosen].pair,
    )


@dataclass(frozen=True)
class FromResamples(Inference):
    """The order statistics of the draws (resamples, estimates) are the limits."""

    draws: Array
    failed: int

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        centre = replace(
            self,
            names=tuple(names),
            estimate=matrix @ self.estimate,
            allowance=np.abs(matrix) @ self.allowance,
        )
        return from_resamples(centre, self.draws @ matrix.T, self.failed)

    def _sampling_limits(self, alpha: float) -> Array:
        levels = [alpha / 2, 1 - alpha / 2]
        return np.asarray(np.quantile(self.draws, levels, axis=0, method="weibull"))

    def p_value(self) -> Array:
        """The alpha at which a limit is the null, and no less than the resamples can show."""
        levels = np.arange(1, len(self.draws) + 1) / (len(self.draws) + 1)
        centred = np.sort(self.draws - self.nearest_null, axis=0).T
        below = np.array([np.interp(0, draws, levels) for draws in centred])
        return np.asarray(2 * np.minimum(below, 1 - below))


def from_resamples(centre: Inference, draws: Array, failed: int) -> FromResamples:
    """`centre` gives the estimates, their names and scale, and their allowance."""
    size = len(centre.names)
    return FromResamples(
        centre.names,
        centre.estimate,
        np.atleast_2d(np.cov(draws, rowvar=False)),
        np.full(size, np.inf),
        (centre.rules[0].symmetric,) * size,
        None,
        np.zeros(size),
        centre.allowance,
        np.full(size, np.inf),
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
        own[0] if len(set(own)) == 1 and not own[0].compares_risks else own[0].symmetric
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
            pairs[0].sizes,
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
        np.mean([member.allowance for member in members], axis=0),
        np.mean([member.sizes for member in members], axis=0),
        tuple(members),
        share,
    )
