"""The design matrix, and the few products that are ever taken with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import cast

import numpy as np

from tmleformula.arrays import (
    Array,
    Output,
    Selection,
    map_blocks,
    rows_in_cache,
    sum_blocks,
)
from tmleformula.design_parts import (
    MIN_BLOCK_ROWS,
    Part,
    Sparse,
    as_dense,
    bilinear,
    cross,
    dot,
    rows_of,
    shared_products,
    spans_of,
    tdot,
)

MAX_COLUMNS = 5000
MAX_DENSE_LEVELS = 24  # With more, a factor's indicators are faster as one code per row.
_MOST_BESIDE_A_FACTOR = 200  # Columns of other factors. With more, fits eliminate those too.

_MAX_BLOCK_VALUES = 2**21  # In a block's dense columns: 16 MB.
_BLOCK_ROWS_PER_LEVEL = 2  # Likewise for the sums in each level of a factor.


@dataclass(frozen=True)
class Column:
    """What a design column is. It is stored less `centre`, to keep its precision."""

    name: str
    term: str
    centre: float = 0.0
    is_reference: bool = False  # Whether it is the level of a factor that a model leaves out.
    omitted: str = ""  # In a factor's first column, the name of the level that has none.
    sources: tuple[str, ...] = ()  # The terms that it was made from, if the user did not write it.
    code: str = ""  # Python for its values, if it is one covariate or one level of a factor.
    omitted_code: str = ""  # Likewise for the level that is `omitted`.


@dataclass(frozen=True)
class Design:
    """A matrix held as parts that other designs can share. Column 0 is the intercept.

    `varying` holds the columns that involve the treatment, as observed, and
    `arms[a]` the same columns with every row set to arm `a`.
    """

    columns: tuple[Column, ...]
    shared: tuple[Part, ...]
    varying: tuple[Part, ...] = ()
    arms: tuple[tuple[Part, ...], ...] = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.shared + self.varying

    @property
    def n_rows(self) -> int:
        first = self.shared[0]
        return len(first.codes) if isinstance(first, Sparse) else first.shape[1]

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def centres(self) -> Array:
        return np.array([column.centre for column in self.columns])

    def has_term(self, term: str) -> bool:
        return any(column.term == term for column in self.columns[1:])

    def is_start_of(self, other: Design) -> bool:
        """Whether these columns are the very ones that the other design starts with."""
        return list(map(id, self.parts)) == list(map(id, other.parts[: len(self.parts)]))

    def equals(self, other: Design) -> bool:
        """Whether the two hold the same values, as observed."""

        def arrays(design: Design) -> list[Array]:
            by_part = ([p.codes, p.values] if isinstance(p, Sparse) else [p] for p in design.parts)
            return [array for own in by_part for array in own]

        mine, theirs = arrays(self), arrays(other)
        return len(mine) == len(theirs) and all(map(np.array_equal, mine, theirs))

    def take(self, rows: Selection) -> Design:
        if isinstance(rows, slice) and rows == slice(0, self.n_rows):
            return self  # As a small sample's only block is.

        def taken(parts: Sequence[Part]) -> tuple[Part, ...]:
            return tuple([rows_of(part, rows) for part in parts])

        arms = tuple([taken(parts) for parts in self.arms])
        return Design(self.columns, taken(self.shared), taken(self.varying), arms)

    @cached_property
    def level_columns(self) -> tuple[slice, ...]:
        """Those of each sparse part that fits eliminate, the widest first."""
        return tuple(spans_of(self.shared)[place] for place in self._eliminated)

    @property
    def factors(self) -> list[Sparse]:
        """Those parts."""
        return [cast(Sparse, self.shared[place]) for place in self._eliminated]

    @cached_property
    def n_levels(self) -> int:
        return sum(factor.width for factor in self.factors)

    def without_factors(self) -> Design:
        columns, shared = self.columns, self.shared
        for place in sorted(self._eliminated, reverse=True):
            span = spans_of(self.shared)[place]
            columns = columns[: span.start] + columns[span.stop :]
            shared = shared[:place] + shared[place + 1 :]
        return Design(columns, shared, self.varying, self.arms) if self._eliminated else self

    @cached_property
    def _eliminated(self) -> list[int]:
        sparse = {j: part for j, part in enumerate(self.shared) if isinstance(part, Sparse)}
        places = sorted(sparse, key=lambda j: -sparse[j].width)
        factors = [j for j in places if sparse[j].is_factor]
        return factors if are_all_eliminated([sparse[j].width for j in factors]) else places[:1]

    def block_rows(self, values_per_row: int = 1) -> int:
        """How many rows to work on at once: few for the cache, but many for each sum they give."""
        sparse = [part.width for part in self.parts if isinstance(part, Sparse)]
        levels, dense = self.n_levels or max(sparse, default=0), self.width - sum(sparse)
        crossed = levels * (sum(sparse) - levels)
        fitting = max(MIN_BLOCK_ROWS, _MAX_BLOCK_VALUES // dense)
        for_crossed = min(crossed, _MAX_BLOCK_VALUES // max(dense, values_per_row))
        for_sums = max(for_crossed, _BLOCK_ROWS_PER_LEVEL * levels)
        return max(min(fitting, rows_in_cache(values_per_row)), for_sums)

    def map_blocks(self, work: Callable[[slice, Design], Output]) -> list[Output]:
        """`arrays.map_blocks`, for work on a slice of rows and its part of the design."""
        return map_blocks(lambda rows: work(rows, self.take(rows)), self.n_rows, self.block_rows())

    def sum_blocks(
        self, work: Callable[[slice, Design], list[Array]], values_per_row: int = 1
    ) -> list[Array]:
        """`arrays.sum_blocks`, likewise. Work that makes many values per row gets fewer rows."""
        size = self.block_rows(values_per_row)
        return sum_blocks(lambda rows: work(rows, self.take(rows)), self.n_rows, size)

    def in_arm(self, arm: int) -> Design:
        """The design with every row set to one arm."""
        return Design(self.columns, self.shared, self.arms[arm] if self.arms else ())

    def without_arms(self) -> Design:
        """Only the columns that do not involve the treatment."""
        return Design(self.columns[: spans_of(self.shared)[-1].stop], self.shared)

    def matrix(self) -> Array:
        """All columns as one dense array, still less their centres."""
        return np.concatenate([as_dense(part) for part in self.parts])

    def dense_covariates(self) -> Iterator[tuple[Column, Array]]:
        """Each dense column that is the same in every arm, other than the intercept."""
        for part, span in zip(self.shared, spans_of(self.shared), strict=True):
            if not isinstance(part, Sparse):
                yield from ((c, v) for c, v in zip(self.columns[span], part, strict=True) if c.term)

    def varying_matrix(self) -> Array:
        """As `matrix`, for the last columns: those that involve the treatment."""
        return np.concatenate([as_dense(part) for part in self.varying])

    def dot(self, coefficients: Array) -> Array:
        """Map coefficients (..., columns) to linear predictors (..., rows)."""
        return dot(self.parts, coefficients)

    def dot_arms(self, coefficients: Array) -> Array:
        """The linear predictor of one vector of coefficients in each arm."""
        split = spans_of(self.shared)[-1].stop
        common = dot(self.shared, coefficients[:split])
        return np.stack([common + dot(parts, coefficients[split:]) for parts in self.arms])

    def tdot(self, values: Array) -> Array:
        """Map row values (..., rows) to their sums against each column (..., columns)."""
        return np.concatenate([tdot(part, values) for part in self.parts], axis=-1)

    def tdot_arms(self, values: Array) -> Array:
        """As `tdot` for values (..., arms, rows), each arm against its own design, summed."""
        in_all = values.sum(axis=-2)
        sums = [tdot(part, in_all) for part in self.shared]
        for versions in zip(*self.arms, strict=True):
            by_arm = [tdot(part, values[..., arm, :]) for arm, part in enumerate(versions)]
            sums.append(np.sum(by_arm, axis=0))
        return np.concatenate(sums, axis=-1)

    def gram(self, weights: Array) -> Array:
        """X W X' for each diagonal W in (lines, rows): (lines, columns, columns)."""
        gram = np.empty((len(weights), self.width, self.width))
        for (left, i), (right, j) in self._pairs():
            if (products := shared_products(left, right, len(weights))) is not None:
                gram[:, i, j] = np.dot(weights, products.T).reshape(gram[:, i, j].shape)
            else:
                gram[:, i, j] = [cross(left, right, own) for own in weights]
            if i != j:
                gram[:, j, i] = gram[:, i, j].swapaxes(1, 2)
        return gram

    def quadratic(self, symmetric: Array) -> Array:
        """x' S x for each S in (lines, columns, columns) and each row x: (lines, rows)."""
        total = np.zeros((len(symmetric), self.n_rows))
        for (left, i), (right, j) in self._pairs():
            middles = symmetric[:, i, j] * (1 if i == j else 2)
            if (products := shared_products(left, right, len(middles))) is not None:
                total += np.dot(middles.reshape(len(middles), -1), products)
            else:
                for form, middle in zip(total, middles, strict=True):
                    form += bilinear(left, middle, right)
        return total

    def sum_by_level(self, factor: Sparse, out: Array) -> None:
        """Write each column's products with the factor's columns into `out` (columns, levels)."""
        for part, span in zip(self.parts, spans_of(self.parts), strict=True):
            if isinstance(part, Sparse):
                out[span] = cross(part, factor, np.ones(1))
            else:
                for sums, column in zip(out[span], part, strict=True):
                    sums[:] = np.bincount(factor.codes, column * factor.values, factor.width)

    def dot_by_level(self, coefficients: Array, factor: Sparse) -> Array:
        """x' M f for each row x, its row f of the factor, and M (columns, levels)."""
        pairs = zip(self.parts, spans_of(self.parts), strict=True)
        return np.asarray(sum(bilinear(part, coefficients[span], factor) for part, span in pairs))

    def variances(self) -> Array:
        """Each column's variance over the rows."""

        def moments(_: slice, block: Design) -> list[Array]:
            ones = np.ones(block.n_rows)
            return [block.tdot(ones), block.squared().tdot(ones)]

        sums, squares = self.sum_blocks(moments)
        return np.maximum(squares / self.n_rows - (sums / self.n_rows) ** 2, 0)

    def squared(self) -> Design:
        """The square of each entry as observed, still less its column's centre."""
        parts = (
            replace(p, values=p.values**2) if isinstance(p, Sparse) else p**2 for p in self.parts
        )
        return Design(self.columns, tuple(parts))

    def times(self, values: Array) -> Design:
        """Each row as observed, still less the centres, times its own value."""
        parts = (
            replace(p, values=p.values * values) if isinstance(p, Sparse) else p * values
            for p in self.parts
        )
        return Design(self.columns, tuple(parts))

    def with_shared(self, part: Part, columns: Sequence[Column]) -> Design:
        """Add columns, after the last that does not involve the treatment."""
        split = spans_of(self.shared)[-1].stop
        named = (*self.columns[:split], *columns, *self.columns[split:])
        return Design(named, (*self.shared, part), self.varying, self.arms)

    def with_combinations(self, combinations: Array, columns: Sequence[Column]) -> Design:
        """Append columns that are linear combinations of the present ones."""
        arms = tuple(
            (*parts, self.in_arm(arm).dot(combinations)) for arm, parts in enumerate(self.arms)
        )
        named, new = (*self.columns, *columns), self.dot(combinations)
        if self.varying or arms:
            return Design(named, self.shared, (*self.varying, new), arms)
        return Design(named, (*self.shared, new))

    def _pairs(self) -> Iterator[tuple[tuple[Part, slice], tuple[Part, slice]]]:
        return combinations_with_replacement(zip(self.parts, spans_of(self.parts), strict=True), 2)


def are_all_eliminated(widths: Sequence[int]) -> bool:
    """Whether fits eliminate each of these sparse factors, and not only the widest."""
    return sum(widths) - max(widths, default=0) > _MOST_BESIDE_A_FACTOR
