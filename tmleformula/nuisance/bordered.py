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
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.linalg import lapack

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design, Sparse
from tmleformula.errors import EstimationError
from tmleformula.nuisance.links import EXACT_ENOUGH, ROUGH, Linked, links_of

_LEAST_RIDGE = 1e-14  # Just over the rounding error of a matrix with a unit diagonal.
_RIDGE_GROWTH = 30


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


@dataclass(frozen=True)
class Inverse:
    """The inverse of a matrix's active part, in factors. It is 0 for an inactive coefficient."""

    matrix: Bordered
    roots: Array  # R, for which R'R inverts each block of D: (predictors, predictors, levels)
    level_means: Array  # G: (others, predictors, levels)
    active: Array  # Which of the others are fitted.
    scales: Array  # For each of those.
    cholesky: Array  # The lower factor of S over those scales.
    linked: Linked | None

    def solve(self, gradients: Array) -> Array:
        """Gradients (..., coefficients) times the inverse."""
        flat = gradients.reshape(-1, gradients.shape[-1])
        if not self.roots.size:
            return self._solve_others(flat).reshape(gradients.shape)
        others, levels = self.matrix.split(flat)
        means = self.level_means.reshape(len(self.level_means), -1)
        others = self._solve_others(others - levels.reshape(len(levels), -1) @ means.T)
        levels = times(self.roots, levels)
        levels = levels if self.linked is None else self.linked.solve(levels)
        levels = times(self.roots.swapaxes(0, 1), levels)
        levels -= (others @ means).reshape(levels.shape)
        return self.matrix.join(others, levels).reshape(gradients.shape)

    @property
    def is_rough(self) -> bool:
        return self.linked is not None and self.linked.tolerance > EXACT_ENOUGH

    def for_quadratics(self) -> Inverse:
        """A faster one, for g' (this inverse) g. Its error is the square of the solution's."""
        if self.linked is None:
            return self
        return replace(self, linked=replace(self.linked, tolerance=ROUGH))

    def _solve_others(self, gradients: Array) -> Array:
        solved = np.zeros(gradients.shape)
        if len(self.scales):
            scaled = (gradients[:, self.active] / self.scales).T
            scaled = lapack.dpotrs(self.cholesky, scaled, lower=True)[0]
            solved[:, self.active] = scaled.T / self.scales
        return solved

    def centred(self, design: Design) -> Array:
        """Each row's other columns, less G for its levels: (others, predictors, rows)."""
        z = for_each_predictor(design.without_factors().matrix(), len(self.roots))
        for factor, own in with_places(design):
            z = z - self.level_means.take(factor.codes + own.start, axis=2) * factor.values
        return z

    def spread(self, design: Design, hessian: Array | None = None) -> Array:
        """x' (this inverse) x for each row x: (predictors, predictors, rows).

        With several large factors, each smaller one is taken as if it stood alone. Given the rows'
        Hessians, it then has its share of the leverage that the others leave, which stays below 1.
        """
        if self.linked is None:
            return self._entries.quadratic(design)
        z = self.centred(design)
        total = np.einsum("cjn,ckn->jkn", z, np.tensordot(self.corner, z, 1))
        for factor, own in with_places(design):
            alone = self._own_blocks.take(factor.codes + own.start, axis=2) * factor.values**2
            if own.start and hessian is not None:
                alone -= np.einsum("ijn,jkn,kln->iln", total, hessian, alone)
            total += alone
        return np.asarray(total)

    @cached_property
    def corner(self) -> Array:
        """S^-1"""
        corner = np.zeros(self.matrix.corner.shape)
        if len(self.scales):
            lower = lapack.dpotri(self.cholesky, lower=True)[0] / self.scales / self.scales[:, None]
            corner[np.outer(self.active, self.active)] = (lower + lower.T).ravel()
            corner.flat[:: len(corner) + 1] /= 2
        return corner

    @cached_property
    def _own_blocks(self) -> Array:
        return np.asarray(np.einsum("ijl,ikl->jkl", self.roots, self.roots))

    @cached_property
    def _entries(self) -> Bordered:
        """All that a single row can meet of the inverse."""
        if not self.roots.size:
            return replace(self.matrix, corner=self.corner)
        border = -np.tensordot(self.corner, self.level_means, 1)
        blocks = self._own_blocks - np.einsum("cjl,ckl->jkl", self.level_means, border)
        return Bordered(self.matrix.levels, self.corner, border, blocks)


def invert(
    matrix: Bordered, active: Array, norms: Array | None = None, tolerance: float = 0.0
) -> Inverse:
    """Factorise the active part, with the least ridge that it needs.

    Only a direction that has vanished, as under separation, feels that ridge. `norms` are the
    columns' sizes, if the matrix is not their Gram matrix. Only linked factors use `tolerance`.
    """
    scales, diagonal = np.ones(len(active)), np.abs(matrix.diagonal()[active])
    if norms is not None:
        # Each column is scaled by its own information, which may be far below its size when
        # its largest values are already fitted perfectly.
        squares = norms[active] ** 2
        floor = max(_LEAST_RIDGE * (diagonal / squares).max(), 1e-100)
        diagonal = np.maximum(diagonal, floor * squares)
    scales[active] = np.sqrt(diagonal)
    ridge = _LEAST_RIDGE
    while np.isfinite(ridge):
        try:
            return _factorise(matrix, active, scales, ridge, tolerance)
        except np.linalg.LinAlgError:
            ridge *= _RIDGE_GROWTH
    raise EstimationError("Its information matrix is not finite.")


def _factorise(
    matrix: Bordered, active: Array, scales: Array, ridge: float, tolerance: float
) -> Inverse:
    (active, active_levels), (scales, level_scales) = matrix.split(active), matrix.split(scales)
    schur, roots, means, linked = matrix.corner, matrix.blocks, matrix.border, None
    if matrix.blocks.size:
        roots = _inverse_roots(matrix.blocks, level_scales, ridge) * active_levels
        whitened = solved = times(roots, matrix.border)
        if matrix.links is not None:
            linked = Linked.of(matrix.links, roots, ridge, tolerance)
            solved = linked.solve(whitened)
        schur = schur - whitened.reshape(len(schur), -1) @ solved.reshape(len(schur), -1).T
        means = times(roots.swapaxes(0, 1), solved)
    if not np.isfinite(schur).all():
        raise EstimationError("Its information matrix is not finite.")
    scales = scales[active]
    scaled = (schur if active.all() else schur[np.ix_(active, active)]) / scales / scales[:, None]
    scaled.flat[:: len(scaled) + 1] += ridge
    cholesky, failed = lapack.dpotrf(scaled.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError
    return Inverse(matrix, roots, means, active, scales, cholesky, linked)


def _inverse_roots(blocks: Array, scales: Array, ridge: float) -> Array:
    """The inverse of each block's Cholesky factor."""
    scaled = blocks / scales / scales[:, None] + ridge * np.eye(len(blocks))[:, :, None]
    if len(blocks) > 1:
        lower = np.linalg.cholesky(scaled.transpose(2, 0, 1))
        return np.ascontiguousarray(np.linalg.inv(lower).transpose(1, 2, 0) / scales)
    if scaled.min() <= 0:
        raise np.linalg.LinAlgError
    return np.asarray(1 / (np.sqrt(scaled) * scales))
