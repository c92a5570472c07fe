"""Tests of linear restrictions on several estimates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.inference.intervals import Inference, critical_value
from tmleformula.inference.sources import FromResamples


@dataclass(frozen=True)
class JointTest:
    """Chi-squared with `df_num` degrees of freedom, or F if `df_denom` is finite."""

    statistic: float
    p_value: float
    df_num: int
    df_denom: float


def separate_tests(
    inference: Inference, matrix: Array, values: Array, names: Sequence[str]
) -> Inference:
    """Each combination `matrix @ params`, tested against its own one of `values`."""
    if inference.is_log:
        matrix, values = _on_log_scale(matrix, values)
    return replace(inference.combined(matrix, names), null=values)


def joint_test(inference: Inference, matrix: Array, values: Array) -> JointTest:
    """Test `matrix @ params = values`. One restriction gets the test that its interval inverts."""
    from scipy.special import chdtrc, fdtrc

    as_given = matrix, values = _normalised(matrix, values)
    if len(matrix) == 1:
        alone = separate_tests(inference, matrix, values, [""])
        p_value, root = alone.p_value(), alone.statistic()
        if isinstance(alone, FromResamples):
            root = critical_value(p_value, alone.df)
        return JointTest(root.item() ** 2, p_value.item(), 1, alone.df.item())
    if inference.is_log:
        matrix, values = _on_log_scale(matrix, values)
    distance, covariance, dfs = inference.restricted(matrix, values)
    errors = np.sqrt(np.diag(covariance))
    if 0 < (is_open := (errors > 0) | (distance != 0)).sum() < len(matrix):
        # The others hold in every sample, as where an outcome is 0 until the treatment.
        return joint_test(inference, *(given[is_open] for given in as_given))
    correlation = np.nan_to_num(covariance / errors / errors[:, None])
    rank = int(np.linalg.matrix_rank(correlation, tol=1e-10, hermitian=True))
    if rank < np.linalg.matrix_rank(np.column_stack([matrix, values])):
        raise TMLEError(
            "These restrictions cannot be tested together: they contradict each other, or "
            "there are more of them than clusters, or some rows follow from the others."
        )
    scaled = distance / errors
    precision = np.linalg.pinv(correlation, 1e-10, hermitian=True)
    if inference.allowance.any():
        scaled = _least_departure(scaled, precision, matrix * inference.allowance / errors[:, None])
    statistic = float(scaled @ precision @ scaled)
    # The statistic is the squared t of the combination that departs most, and has its df.
    direction = (precision @ scaled / errors) @ matrix
    df = float(inference.combined(direction[None], [""]).df[0] if statistic else dfs.min())
    if np.isinf(df):
        return JointTest(statistic, float(chdtrc(rank, statistic)), rank, df)
    return JointTest(statistic / rank, float(fdtrc(rank, df, statistic / rank)), rank, df)


def _least_departure(departure: Array, precision: Array, moves: Array) -> Array:
    """What is left of it, if each estimate's bias may be any part of its column of `moves`."""
    from scipy.optimize import lsq_linear

    sizes, axes = np.linalg.eigh(precision)
    root = (axes * np.sqrt(np.maximum(sizes, 0))).T
    return np.asarray(departure - moves @ lsq_linear(root @ moves, root @ departure, (-1, 1)).x)


def equal_groups(n_groups: int, n_estimates: int) -> Array:
    """The restrictions that every group's estimates equal the first group's."""
    differences = np.eye(n_groups)[1:] - np.eye(n_groups)[0]
    return np.kron(differences, np.eye(n_estimates // n_groups))


def _normalised(matrix: Array, values: Array) -> tuple[Array, Array]:
    """Write "2 a = 1" as "a = 0.5"."""
    scales = np.where(np.count_nonzero(matrix, axis=1) == 1, matrix.sum(axis=1), 1)
    return matrix / scales[:, None], values / scales


def _on_log_scale(matrix: Array, values: Array) -> tuple[Array, Array]:
    """Restate "this ratio is c" for logarithms. A value of 0 stays, and is the null."""
    matrix, values = _normalised(matrix, values)
    terms = np.count_nonzero(matrix, axis=1)
    is_equality = (values == 0) & (matrix.sum(axis=1) == 0) & (terms == 2)
    if not (is_equality | ((terms == 1) & (values >= 0))).all():
        raise TMLEError(
            "Ratios are tested on the log scale, so a restriction must set one ratio to a "
            "positive number, or two ratios equal."
        )
    return np.sign(matrix), np.log(np.where(values > 0, values, 1))
