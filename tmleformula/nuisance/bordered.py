"""Information matrices from which large factors are eliminated.

No row lies in two levels of a factor. With its levels put first, the information is therefore

    [ D   B' ]     D is diagonal, or has one small block per level in a multinomial model,
    [ B   C  ]     and C belongs to the other columns.

Only the Schur complement S = C - B D^-1 B' has to be factorised, and it has the size of C. In a
linear model S is the Gram matrix of the other columns less their means in each level, and
G = B D^-1 holds those means. The inverse is

    [ D^-1 + G' S^-1 G    -G' S^-1 ]
    [ -S^-1 G              S^-1    ]

Coefficients are flattened from (predictors, columns). "Others" are those that are not levels. With
several large factors D has further entries, which links.py deals with.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.design_parts import Sparse
from tmleformula.nuisance.links import links_of


@dataclass(frozen=True)
class Bordered:
    """A symmetric matrix, without its zeros between two levels of one factor."""

    levels: tuple[slice, ...]  # The columns of each large factor, the largest first.
    corner: Array  # C: (others, others)
    border: Array  # B: (others, predictors, levels)
    blocks: Array  # D: (predictors, predictors, levels)
    links: Any = None  # The rest of D, with several factors.

    def split(self, values: Array) -> tuple[Array, Array]:
        """From (..., coefficients) to (..., others) and (..., predictors, levels)."""
        if not self.blocks.size:
            return values, np.empty((*values.shape[:-1], len(self.blocks), 0), values.dtype)
        by_predictor = values.reshape(*values.shape[:-1], len(self.blocks), -1)
        others, levels = (
            np.concatenate([by_predictor[..., span] for span in spans], axis=-1)
            for spans in (self._gaps, self.levels)
        )
        return others.reshape(*values.shape[:-1], -1), levels

    def join(self, others: Array, levels: Array) -> Array:
        """Undo `split`."""
        if not self.blocks.size:
            return others
        by_predictor = others.reshape(*levels.shape[:-1], -1)
        shape = (*levels.shape[:-1], by_predictor.shape[-1] + levels.shape[-1])
        joined = np.empty(shape, levels.dtype)
        for rest, spans in ((by_predictor, self._gaps), (levels, self.levels)):
            for target in (joined[..., span] for span in spans):
                target[:], rest = np.split(rest, [target.shape[-1]], axis=-1)
        return joined.reshape(*others.shape[:-1], -1)

    @property
    def _gaps(self) -> list[slice]:
        ends = [0, *sorted(end for span in self.levels for end in (span.start, span.stop)), None]
        return [slice(*pair) for pair in zip(ends[::2], ends[1::2], strict=True)]

    def diagonal(self) -> Array:
        return self.join(self.corner.diagonal(), self.blocks.diagonal().T)

    def plus_diagonal(self, values: Array) -> Bordered:
        if not values.any():
            return self
        others, levels = self.split(values)
        blocks = self.blocks + np.eye(len(levels))[:, :, None] * levels
        return replace(self, corner=self.corner + np.diag(others), blocks=blocks)

    def first_columns(self, width: int) -> Bordered:
        """Of a matrix for one predictor, the part for some first columns that hold the factor."""
        size = width - self.blocks.shape[2]
        return replace(self, corner=self.corner[:size, :size], border=self.border[:size])

    def other_rows(self, places: Array) -> Array:
        """The matrix's rows at some places among the others: (places, coefficients)."""
        return self.join(self.corner[places], self.border[places])

    def quadratic(self, design: Design) -> Array:
        """x' M x for each row x and pair of predictors, with at most one large factor."""
        others = design.without_factors()
        width, size = len(self.blocks), others.width
        corner = self.corner.reshape(width, size, width, size)
        border = self.border.reshape(width, size, width, -1)
        firsts, seconds, places = _pairs(width)
        forms = others.quadratic((corner[firsts, :, seconds] + corner[seconds, :, firsts]) / 2)
        for factor in design.factors:
            for form, j, k in zip(forms, firsts, seconds, strict=True):
                mixed = others.dot_by_level(border[j, :, k], factor)
                mixed += mixed if j == k else others.dot_by_level(border[k, :, j], factor)
                form += mixed + self.blocks[j, k].take(factor.codes) * factor.values**2
        return forms[places]


@cache
def _pairs(width: int) -> tuple[Array, Array, Array]:
    """The predictors j <= k of each pair, and the place among those of any pair (j, k)."""
    firsts, seconds = np.triu_indices(width)
    places = np.empty((width, width), int)
    places[firsts, seconds] = places[seconds, firsts] = np.arange(len(firsts))
    return firsts, seconds, places


def information(design: Design, products: list[Array], weights: Array) -> Bordered:
    """From the sums of `cross_products` over all rows, and their weights."""
    corner, border, blocks = products
    return Bordered(design.level_columns, corner, border, blocks, links_of(design, weights))


def cross_products(design: Design, weights: Array) -> list[Array]:
    """Some rows' parts in C, B and D, for weights (predictors, predictors, rows)."""
    others = design.without_factors()
    width, size, n_levels = len(weights), others.width, design.n_levels
    firsts, seconds, places = _pairs(width)
    corner = others.gram(weights[firsts, seconds])[places].swapaxes(1, 2)
    border, blocks = np.empty((width, size, width, n_levels)), np.empty((width, width, n_levels))
    for factor, own in with_places(design):
        for j, k in zip(firsts, seconds, strict=True):
            weighted = Sparse(factor.codes, factor.values * weights[j, k], factor.width)
            others.sum_by_level(weighted, out=border[j, :, k, own])
            sums = np.bincount(factor.codes, weighted.values * factor.values, factor.width)
            blocks[j, k, own] = blocks[k, j, own] = sums
            if j != k:
                border[k, :, j, own] = border[j, :, k, own]
    size *= width
    return [corner.reshape(size, size), border.reshape(size, width, n_levels), blocks]


def with_places(design: Design) -> list[tuple[Sparse, slice]]:
    """Each large factor, and its place among all their levels."""
    ends = pairwise(accumulate((factor.width for factor in design.factors), initial=0))
    return [(factor, slice(*own)) for factor, own in zip(design.factors, ends, strict=True)]


def for_each_predictor(matrix: Array, width: int) -> Array:
    """The derivative of each predictor in each coefficient: (coefficients, predictors, rows)."""
    if width == 1:
        return matrix[:, None]
    spread_out = np.eye(width)[:, None, :, None] * matrix[:, None]
    return np.asarray(spread_out.reshape(-1, width, matrix.shape[1]))


def times(blocks: Array, values: Array) -> Array:
    """Matrices (predictors, predictors, n) times vectors (..., predictors, n), one n at a time."""
    if len(blocks) == 1:
        return np.asarray(blocks[0] * values)
    return np.asarray(np.einsum("jkn,...kn->...jn", blocks, values))
