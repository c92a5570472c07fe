"""A well-conditioned set of columns with the same span as a design.

The Gram matrix squares the condition number, so it cannot tell a year's cube from a
column that is truly aliased. Columns that it leaves in doubt are orthogonalised on the
rows themselves, twice, which is as exact as a QR factorisation.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.errors import EstimationError
from tmleformula.nuisance.bordered import Bordered, cross_products, information
from tmleformula.nuisance.inverse import Inverse, invert
from tmleformula.nuisance.links import unidentified

_DOUBTFUL_PIVOT = 1e-6  # The share of a column's sum of squares that earlier ones leave.
_DOUBTFUL_RESIDUAL = 1e-12  # The same, as a share of the squares that cancel to leave it.
_ROUNDING = 2e-14  # What a column's own arithmetic may have added, relative to its size.
_BEYOND_ROUNDING = 1e5  # So many times a rounding error is none, however it was amplified.


@dataclass(frozen=True)
class Basis:
    """`design` is the original one, followed by any orthogonalised stand-ins."""

    design: Design
    active: Array  # Which columns are fitted.
    gram: Bordered  # Without the penalty.
    penalty: Array  # For each column. It is finite.
    aliased: tuple[int, ...]  # The original columns that add nothing.
    unidentified_rows: int  # Rows whose prediction, in some arm, depends on which were dropped.
    is_saturated: bool  # Whether it has a column for every row that is fitted.
    found_inverse: Inverse | None = None  # `inverse`, if the search for the basis ended on it.

    @cached_property
    def inverse(self) -> Inverse:
        """Of the Gram matrix with the penalty."""
        return self.found_inverse or invert(self.gram.plus_diagonal(self.penalty), self.active)

    @property
    def total_weight(self) -> float:
        return float(self.gram.corner[0, 0])

    def residuals(self, values: Array, weights: Array) -> Array:
        """What least squares on these columns leaves of each line of (lines, rows)."""
        return np.asarray(
            values - self.design.dot(self.inverse.solve(self.design.tdot(values * weights)))
        )

    def leverages(self, rows: Array) -> Array:
        """x' (X W X' + penalty)^-1 x for some rows x, which need not be among the fitted ones."""
        by_block = self.design.take(rows).map_blocks(lambda _, block: self.inverse.spread(block))
        return np.concatenate([forms[0, 0] for forms in by_block])


def find_basis(
    design: Design, weights: Array, penalty: Array | None = None, wider: Basis | None = None
) -> Basis:
    """Keep each column that the ones before it do not span, on the rows that have weight.

    A column with a penalty is always kept, and one with an infinite penalty never. `wider` is a
    basis with the same weights, whose design starts with this one.
    """
    width = design.width
    if wider is not None and wider.gram.levels == design.level_columns:
        gram = wider.gram.first_columns(width)
    else:
        gram = _gram(design, weights)
    penalty = np.zeros(width) if penalty is None else penalty
    norms = np.sqrt(gram.diagonal())
    if not np.isfinite(norms).all():
        name = design.columns[np.isfinite(norms).argmin()].name
        raise EstimationError(f"The squares of {name} overflow. Rescale it.")
    noise = _ROUNDING * (norms + np.abs(design.centres) * norms[0])
    source = np.arange(design.width)
    active, is_zero = (norms > noise) & (penalty == 0), (norms <= noise) & (penalty == 0)
    aliased = np.flatnonzero(is_zero).tolist()
    # One combination of all that vanishes on the fitted rows, each part on its own scale.
    null = np.zeros(design.width)
    null[is_zero] = _mixing(len(aliased)) / np.where(noise > 0, noise, _ROUNDING)[is_zero]
    for sets, signs in unidentified(design, weights, active):
        members = np.flatnonzero(sets >= 0)[::-1]
        _, lasts, own = np.unique(sets[members], return_index=True, return_inverse=True)
        null[members] += (
            signs[members] * (_mixing(len(lasts)) / np.bincount(own, noise[members]))[own]
        )
        active[members[lasts]] = False
        aliased += members[lasts].tolist()
    while len(doubtful := _doubtful(inverse := invert(gram, active), len(active))):
        active[doubtful] = False
        combinations, sizes = _residuals(design, weights, gram, active, doubtful)
        floors = np.abs(combinations) @ noise
        real = sizes > floors
        null += (_mixing(len(floors)) / floors)[~real] @ combinations[~real]
        spanned = doubtful[~real]
        dropped = _last_in_order(spanned, combinations[~real], floors[~real], gram)
        aliased += source[dropped].tolist()
        active[spanned], active[dropped] = True, False
        if not real.any():
            if np.array_equal(dropped, spanned):
                break
            continue
        columns = [replace(design.columns[index], centre=0.0) for index in doubtful[real]]
        design = design.with_combinations(combinations[real], columns)
        gram = _gram(design, weights)
        source, noise = np.append(source, source[doubtful[real]]), np.append(noise, floors[real])
        active, null = np.append(active, real[real]), np.pad(null, (0, len(columns)))
    n_moved = 0
    if aliased and design.arms:
        rounding = len(aliased) / norms[0]
        is_moved = np.abs(design.dot_arms(null)) > _BEYOND_ROUNDING * rounding
        n_moved = int(is_moved.any(axis=0).sum())
    is_saturated = bool(active.sum() >= np.count_nonzero(weights > 0))
    penalty = np.append(np.where(np.isinf(penalty), 0, penalty), np.zeros(design.width - width))
    active |= penalty > 0
    found = None if len(doubtful) or penalty.any() else inverse
    return Basis(
        design, active, gram, penalty, tuple(sorted(aliased)), n_moved, is_saturated, found
    )


def _mixing(count: int) -> Array:
    return np.asarray(1 + np.sin(np.arange(count) ** 2) / 2)  # Unrelated, so none cancel.


def _gram(design: Design, weights: Array) -> Bordered:
    sums = design.sum_blocks(lambda rows, block: cross_products(block, weights[None, None, rows]))
    return information(design, sums, weights[None, None])


def _other_columns(gram: Bordered, width: int) -> Array:
    return gram.split(np.arange(width))[0]


def _doubtful(inverse: Inverse, width: int) -> Array:
    """The columns that the large factors and the earlier ones nearly span."""
    fitted = _other_columns(inverse.matrix, width)[inverse.active]
    if not len(fitted):
        return fitted
    # Row j of the factor's inverse is the combination that gives column j's residual, of norm 1.
    squares = lapack.dtrtri(inverse.cholesky, lower=True)[0] ** 2
    is_small = squares.diagonal() * _DOUBTFUL_PIVOT > 1
    return np.asarray(fitted[is_small | (squares.sum(axis=1) * _DOUBTFUL_RESIDUAL > 1)])


def _residuals(
    design: Design, weights: Array, gram: Bordered, active: Array, doubtful: Array
) -> tuple[Array, Array]:
    """What the active columns leave of each doubtful one: as a combination, and its norm."""
    inverse = invert(gram, active)
    combinations = np.zeros((len(doubtful), design.width))
    combinations[np.arange(len(doubtful)), doubtful] = 1

    def sums(rows: slice, block: Design) -> list[Array]:
        residuals = block.dot(combinations)
        return [block.tdot(residuals * weights[rows]), residuals**2 @ weights[rows]]

    products = gram.other_rows(_other_columns(gram, design.width).searchsorted(doubtful))
    for _ in range(2):
        combinations -= inverse.solve(products)
        products, squares = design.sum_blocks(sums, values_per_row=len(doubtful))
    return combinations, np.sqrt(squares)


def _last_in_order(spanned: Array, combinations: Array, floors: Array, gram: Bordered) -> Array:
    """For each combination that vanishes, the column to drop: its last, in the design's order.

    A large factor is eliminated first, so it spans the intercept if its reference level is
    empty, and any covariate that is constant in each level. Those stay, and a level goes for
    each, because a penalty shrinks the levels and a learner can use the covariate.
    """
    earlier = np.flatnonzero(spanned < max((span.start for span in gram.levels), default=0))
    if not len(earlier):
        return spanned
    dropped, floors = spanned.copy(), floors[earlier]
    columns = np.sort(np.r_[gram.levels])
    parts = combinations[np.ix_(earlier, columns)] * np.sqrt(gram.diagonal()[columns])
    for step, (place, part) in enumerate(zip(earlier, parts, strict=True)):
        is_involved = np.abs(part) > _BEYOND_ROUNDING * floors[step]
        if len(levels := np.flatnonzero(is_involved & (columns > spanned[place]))):
            dropped[place] = columns[levels[-1]]
            # Gaussian elimination: the later combinations must do without that level.
            multiples = parts[step + 1 :, levels[-1]] / part[levels[-1]]
            changed = np.flatnonzero(multiples)
            parts[step + 1 + changed] -= multiples[changed, None] * part
            floors[step + 1 :] += np.abs(multiples) * floors[step]
    return dropped
