"""The `Estimate`: named numbers with influence values. Arithmetic on it is the delta method."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from tmleformula.arrays import Array
from tmleformula.inference.factored import Factored, stacked
from tmleformula.inference.units import Influence, Units

_LEAST_DF = 2  # Where one row carries the weight, its leverage has widened the interval already.
_SPARSE_BELOW = 0.25  # The share of the rows that a joined estimate rests on, on average.


class Rule(Enum):
    """How an estimate's interval and test are made. See docs/method/inference.md."""

    WALD = auto()
    LOG = auto()  # The value is the logarithm of a ratio, and the ratio is reported.
    RISK = auto()  # A probability, with Wilson's limits.
    RISK_DIFFERENCE = auto()  # The first of `pair` less the second, from those limits (MOVER).
    RISK_RATIO = auto()  # The same for their logarithms.
    ODDS_RATIO = auto()  # The same for their log odds.
    FRACTION = auto()  # One less a ratio, with the limits of that ratio's logarithm.
    ANDERSON_RUBIN = auto()  # The first of `pair` over the second, tested without dividing.

    @property
    def is_log(self) -> bool:
        return self in (Rule.LOG, Rule.RISK_RATIO, Rule.ODDS_RATIO)

    @property
    def compares_risks(self) -> bool:
        return self in (Rule.RISK_DIFFERENCE, Rule.RISK_RATIO, Rule.ODDS_RATIO)

    @property
    def symmetric(self) -> Rule:
        """The plain rule on the same scale."""
        return Rule.LOG if self.is_log else Rule.WALD


@dataclass(frozen=True)
class Estimate:
    """To first order, the error of `value` is the mean of its influence values over the rows.

    A jackknife's influence values depend on what is left out, so there is one set for each of
    `units.partitions`. The result of arithmetic has the names of its left side, and Wald's rule.
    """

    names: tuple[str, ...]
    value: Array
    influence: tuple[Influence, ...]
    units: Units
    df: Array  # For each estimate, the most degrees of freedom that its design allows.
    # The influence values if all residuals were of one size. They cut `df` further, to the rows
    # that carry the weight. None makes no cut.
    evened: Influence | None
    allowance: Array  # How far extrapolation may have moved each estimate.
    sizes: Array  # For a risk, the effective number of rows that it rests on.
    rules: tuple[Rule, ...]
    pair: tuple[Estimate, Estimate] | None = None  # For the rules that need one.

    __array_ufunc__ = None  # So that `matrix @ estimate` comes here, and not to numpy.

    @staticmethod
    def of(
        names: Sequence[str],
        value: Array,
        influence: Array | Callable[[Array | None], Array],
        units: Units,
        *,
        df: Array | float = np.inf,
        evened: Callable[[], Array] | None = None,
        sizes: Array | float = np.inf,
    ) -> Estimate:
        """`influence` is (estimates, rows), or gives that for each row's cluster, or for None.

        It is centred in place. `evened` is not called if there are clusters.
        """
        by_partition = [
            influence(c) if callable(influence) else influence for c in units.partitions
        ]
        for values in by_partition:
            values -= values.mean(axis=1, keepdims=True)
        return Estimate(
            tuple(names),
            value,
            tuple(by_partition),
            units,
            np.minimum(np.broadcast_to(df, len(value)), units.df),
            None if evened is None or units.is_clustered else evened(),
            np.zeros(len(value)),
            np.broadcast_to(sizes, len(value)),
            (Rule.WALD,) * len(value),
        )

    def __len__(self) -> int:
        return len(self.names)

    def named(self, names: Sequence[str]) -> Estimate:
        return replace(self, names=tuple(names))

    def with_rule(self, rule: Rule, pair: tuple[Estimate, Estimate] | None = None) -> Estimate:
        return replace(self, rules=(rule,) * len(self), pair=pair)

    def allowing(self, allowance: Array) -> Estimate:
        return replace(self, allowance=allowance)

    def __getitem__(self, key: slice | Sequence[int] | Array) -> Estimate:
        chosen = np.arange(len(self))[key]
        is_run = len(chosen) > 0 and (np.diff(chosen) == 1).all()
        rows = slice(chosen[0], chosen[-1] + 1) if is_run else chosen  # A slice makes no copy.
        return replace(
            self,
            names=tuple(self.names[j] for j in chosen),
            value=self.value[chosen],
            influence=tuple(values[rows] for values in self.influence),
            df=self.df[chosen],
            evened=None if self.evened is None else self.evened[rows],
            allowance=self.allowance[chosen],
            sizes=self.sizes[chosen],
            rules=tuple(self.rules[j] for j in chosen),
            pair=None if self.pair is None else (self.pair[0][key], self.pair[1][key]),
        )

    def __add__(self, other: Estimate) -> Estimate:
        return self._with(other, self.value + other.value, 1.0, 1.0)

    def __sub__(self, other: Estimate) -> Estimate:
        return self._with(other, self.value - other.value, 1.0, -1.0)

    def __mul__(self, other: Estimate | Array | float) -> Estimate:
        if not isinstance(other, Estimate):
            return self.mapped(self.value * other, other)
        return self._with(other, self.value * other.value, other.value, self.value)

    def __truediv__(self, other: Estimate) -> Estimate:
        ratio = self.value / other.value
        return self._with(other, ratio, 1 / other.value, -ratio / other.value)

    def __rmatmul__(self, matrix: Array) -> Estimate:
        """Linear combinations, named by their numbers."""

        def combined(values: Influence) -> Influence:
            if isinstance(values, Factored):
                return values.combined(matrix)
            return (sparse.csr_array(matrix) if sparse.issparse(values) else matrix) @ values

        return Estimate(
            tuple(map(str, range(len(matrix)))),
            matrix @ self.value,
            tuple(map(combined, self.influence)),
            self.units,
            np.where(matrix != 0, self.df, np.inf).min(axis=1),
            None if self.evened is None else combined(self.evened),
            np.abs(matrix) @ self.allowance,
            np.where(matrix != 0, self.sizes, np.inf).min(axis=1),
            (Rule.WALD,) * len(matrix),
        )

    def mapped(self, value: Array, slope: Array | float) -> Estimate:
        """A function of each estimate, given its value and its derivative."""
        return replace(
            self.with_rule(Rule.WALD),
            value=value,
            influence=tuple(_scaled(values, slope) for values in self.influence),
            evened=None if self.evened is None else _scaled(self.evened, slope),
            allowance=np.abs(slope) * self.allowance,
        )

    def log(self) -> Estimate:
        return self.mapped(np.log(self.value), 1 / self.value)

    def logit(self) -> Estimate:
        odds = self.value / (1 - self.value)
        return self.mapped(np.log(odds), 1 / (self.value * (1 - self.value)))

    def _with(
        self, other: Estimate, value: Array, slope: Array | float, other_slope: Array | float
    ) -> Estimate:
        """A function of two estimates of one length, given its value and its two derivatives."""
        units = Units.union([self.units, other.units])
        left, right = (
            self.on(units).mapped(value, slope),
            other.on(units).mapped(value, other_slope),
        )
        evened = [side.evened for side in (left, right) if side.evened is not None]
        return replace(
            left,
            influence=tuple(map(add, left.influence, right.influence)),
            df=np.minimum(self.df, other.df),
            evened=reduce(add, evened) if evened else None,
            allowance=left.allowance + right.allowance,
        )

    def on(self, units: Units) -> Estimate:
        """The same estimate among more rows, which have no influence on it."""
        if units.n_rows == self.units.n_rows:
            return self
        return stack([self], units)

    def covariance(self) -> Array:
        return self.units.covariance(self.influence)

    def row_influence(self) -> Array:
        """The influence values (estimates, rows) in the first partition, as a plain array."""
        return _dense(self.influence[0])

    def each_influence(self) -> Iterator[Array]:
        """The same for one estimate at a time."""
        values = self.influence[0]
        return iter(values if isinstance(values, Factored) else _dense(values))

    def degrees_of_freedom(self) -> Array:
        if (values := self.evened) is None:
            return self.df
        if sparse.issparse(values):
            values = np.split(values.data, values.indptr[1:-1])
        return np.minimum(self.df, [_effective_df(row) for row in values])


def stack(
    estimates: Sequence[Estimate], units: Units | None = None, *, as_alone: bool = False
) -> Estimate:
    """Join estimates on any rows of one table, on `units` or else on all their rows.

    A variance has the factor n / (n - 1). With `as_alone` each estimate keeps that of its own n,
    and so exactly the standard error that it had.
    """
    units = units or Units.union([estimate.units for estimate in estimates])
    if len(estimates) == 1 and estimates[0].units.n_rows == units.n_rows:
        return estimates[0]
    pair = None
    if any(estimate.pair for estimate in estimates):
        sides = zip(*(e.pair or (e.with_rule(Rule.WALD),) * 2 for e in estimates), strict=True)
        first, second = (stack(side, units, as_alone=as_alone) for side in sides)
        pair = (first, second)
    evened, ways = None, range(len(units.partitions))
    if any(estimate.evened is not None for estimate in estimates):
        parts = [_scaled(e.influence[0], 0.0) if e.evened is None else e.evened for e in estimates]
        evened = _joined(estimates, parts, units, 0, as_alone)
    return Estimate(
        tuple(name for estimate in estimates for name in estimate.names),
        np.concatenate([estimate.value for estimate in estimates]),
        tuple(
            _joined(estimates, [e.influence[way] for e in estimates], units, way, as_alone)
            for way in ways
        ),
        units,
        np.concatenate([estimate.df for estimate in estimates]),
        evened,
        np.concatenate([estimate.allowance for estimate in estimates]),
        np.concatenate([estimate.sizes for estimate in estimates]),
        tuple(rule for estimate in estimates for rule in estimate.rules),
        pair,
    )


def _joined(
    estimates: Sequence[Estimate],
    parts: Sequence[Influence],
    units: Units,
    way: int,
    as_alone: bool,
) -> Influence:
    """Each estimate's part, which is for one partition, with a column for each of `units`."""
    count, n_estimates = units.counts[way], sum(map(len, estimates))
    is_factored = any(isinstance(values, Factored) for values in parts)
    is_sparse = (
        is_factored or sum(v.size for v in parts) < _SPARSE_BELOW * n_estimates * units.n_rows
    )
    joined, pieces, start = np.zeros((0 if is_sparse else n_estimates, units.n_rows)), [], 0
    for estimate, values in zip(estimates, parts, strict=True):
        own, scale = estimate.units, units.n_rows / estimate.units.n_rows
        if as_alone and units.design.strata is None:
            scale *= np.sqrt((1 - 1 / count) / (1 - 1 / own.counts[way]))
        places = own.places_in(units)
        if is_factored:
            pieces.append(_scaled(Factored.of(values), scale).placed(places, units.n_rows))
        elif is_sparse:
            values = sparse.csr_array(values)
            entries = (values.data * scale, places[values.indices], values.indptr)
            pieces.append(sparse.csr_array(entries, shape=(len(estimate), units.n_rows)))
        else:
            columns = slice(None) if own.n_rows == units.n_rows else places
            joined[start : start + len(estimate), columns] = _dense(values) * scale
        start += len(estimate)
    if is_factored:
        return stacked(pieces)
    return sparse.csr_array(sparse.vstack(pieces)) if is_sparse else joined


def _dense(influence: Influence) -> Array:
    return influence if isinstance(influence, np.ndarray) else influence.toarray()


def _scaled(influence: Influence, slope: Array | float) -> Influence:
    slopes = np.broadcast_to(np.asarray(slope, float), influence.shape[0])
    if isinstance(influence, Factored):
        return influence.combined(sparse.diags_array(slopes))
    if sparse.issparse(influence):
        return sparse.csr_array(sparse.diags_array(slopes) @ influence)
    return influence * slopes[:, None]


def _effective_df(evened: Array) -> float:
    """One less than the rows that carry a variance, after Bell and McCaffrey (2002)."""
    largest = np.abs(evened).max(initial=0)
    if not largest > 0:
        return np.inf
    squares = (evened / largest) ** 2
    return float(max(squares.sum() ** 2 / (squares @ squares) - 1, _LEAST_DF))
