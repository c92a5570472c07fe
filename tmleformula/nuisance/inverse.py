"""The inverse of an information matrix, kept in factors. bordered.py has the notation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.errors import EstimationError
from tmleformula.nuisance.bordered import Bordered, for_each_predictor, times, with_places
from tmleformula.nuisance.links import EXACT_ENOUGH, ROUGH, Linked

_LEAST_RIDGE = 1e-14  # Just over the rounding error of a matrix with a unit diagonal.
_RIDGE_GROWTH = 30
# A share of the usual information that every level of linked factors gains. Levels that are
# separated together would otherwise take steps that are one rounding error over another.
_DAMPING = 1e-10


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
        most = (diagonal / squares).max()
        diagonal = np.maximum(diagonal, max(_LEAST_RIDGE * most, 1e-100) * squares)
        if matrix.links is not None:
            others, levels = matrix.split(_DAMPING * most * norms**2)
            matrix = matrix.plus_diagonal(matrix.join(0 * others, levels))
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
