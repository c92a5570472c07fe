"""float32 numbers, as the decimals that they stand for.

Stata stores 0.1 as a float32, which is 0.10000000149 in 64 bits, and so lies above 0.1. A column
of such decimals is read as them. One of computed values keeps every digit, as in R and Stata.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array, map_blocks

_GLANCE = 1000  # So many rows rule out nearly every column that is neither float32 nor decimals.
_FRACTION_BITS = 23


def _scales() -> Array:
    """For a float32's sign and exponent: 10 to the number of decimals that it always keeps."""
    spacing = 2.0 ** (np.arange(512) % 256 - 127 - _FRACTION_BITS)
    decimals = np.floor(-np.log10(spacing)).clip(0, 22)  # Higher powers of 10 are not exact.
    return np.array([float(10 ** int(count)) for count in decimals])


_SCALES = _scales()


def is_single(values: Array) -> bool:
    """Whether numbers are float32, or are fractions that were float32 before they were widened."""
    if values.dtype != np.float64:
        return values.dtype == np.float32
    some = _glance(values)
    some = some[np.abs(some) < 2**_FRACTION_BITS]  # Beyond that a float32 has no fraction.
    return bool((some.astype(np.float32) == some).all() and (some != np.rint(some)).any())


def as_decimals(values: Array) -> Array:
    """The decimals that a column stands for, if each of its values has one. Else the column."""

    def are_all_found(own: Array, decimals: Array) -> bool:
        return np.array_equal(np.isnan(own), np.isnan(decimals))

    if not are_all_found(_glance(values), _decimals(_glance(values))):
        return values
    if np.array_equal(values, np.rint(values)):
        return values
    decimals = np.empty(len(values))

    def convert(rows: slice) -> bool:
        decimals[rows] = _decimals(values[rows])
        return are_all_found(values[rows], decimals[rows])

    return decimals if all(map_blocks(convert, len(values))) else values


def as_stored(constant: Any, columns: Sequence[Array]) -> Any:
    """A constant, with each number that the columns hold in its other form put into that form.

    So 0.1 finds a float32's 0.1, and a float32 column's median finds the decimal that it is.
    """
    if isinstance(constant, float | np.float32):
        stored = _matched(np.array([constant], float), columns)[0]
        return constant if stored == float(constant) else float(stored)
    if type(constant) in (list, tuple):
        return type(constant)(as_stored(item, columns) for item in constant)
    if type(constant) is dict:
        return dict(as_stored(list(constant.items()), columns))
    is_vector = isinstance(constant, np.ndarray | pd.Series) and constant.ndim == 1
    if is_vector and constant.dtype in (np.float32, np.float64):
        values = _matched(np.asarray(constant, float), columns)
        return pd.Series(values, constant.index) if isinstance(constant, pd.Series) else values
    return constant


def _glance(values: Array) -> Array:
    return values[:: max(1, len(values) // _GLANCE)]


def _singles(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def _decimals(values: Array) -> Array:
    """For each float32, the decimal of about 7 digits that rounds to it. NaN where none does."""
    scale = _SCALES.take(_singles(values).view(np.uint32) >> _FRACTION_BITS)
    rounded = np.rint(values * scale) / scale
    return np.where(_singles(rounded) == values, rounded, np.nan)


def _matched(numbers: Array, columns: Sequence[Array]) -> Array:
    singles = _singles(numbers)
    others = np.where(_decimals(singles) == numbers, singles, _decimals(numbers))
    wanted = others[np.isfinite(others) & (others != numbers)]
    held = [value for column in columns for value in np.unique(column[np.isin(column, wanted)])]
    return np.where(np.isin(others, held), others, numbers)
