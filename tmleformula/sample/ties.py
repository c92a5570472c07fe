"""Times that differ only by rounding are one time, as 0.3, 3 * 0.1 and 2000.4 - 2000.1 are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tmleformula.arrays import Array

_DOUBLE = float(np.sqrt(np.finfo(float).eps))  # Of a typical time. R's survfit ties within it too.
_SINGLE = 2 * float(np.finfo(np.float32).eps)
_YEAR = 2000.0  # A short time may be the difference of two calendar years, and has their rounding.
_CLEARLY_APART = 100  # A true step between times is so many times longer than any rounding.


def tied_times(times: Array, horizons: Sequence[float], *, was_single: bool) -> Array:
    """Each run of times that are the same but for rounding becomes one.

    That is the horizon, or else the round number, which it is but for rounding. An event then
    counts by a horizon, and comes before censoring, exactly when it does on paper.
    """
    if np.array_equal(times, np.rint(times)) and all(h.is_integer() for h in map(float, horizons)):
        return times
    codes, values = pd.factorize(times, sort=True)
    gaps, sizes = np.diff(values), np.abs(values)
    tolerance = _DOUBLE * float(np.median(sizes))
    if was_single:
        tolerance = max(tolerance, _rounding_of_singles(gaps, float(sizes.max())))
    is_new = np.append(True, gaps > tolerance)
    run, tied = is_new.cumsum() - 1, values[is_new]
    midpoints = (values[1:] + values[:-1]) / 2
    for marks in (_round_numbers(sizes), sorted(horizons, reverse=True)):
        for mark, nearest in zip(marks, midpoints.searchsorted(marks), strict=True):
            if abs(values[nearest] - mark) <= max(tolerance, _SINGLE * mark):
                tied[run[nearest]] = mark
    return np.asarray(tied[run][codes])


def rounding_of_periods(periods: Array) -> float:
    """How far from one of some sorted periods a time may lie, and still be that period."""
    longest_step = float(np.diff(periods).max(initial=0))
    return min(_most_rounding(float(np.abs(periods).max())), longest_step / _CLEARLY_APART)


def tied_periods(values: Array, tolerance: float) -> Array:
    """Each run within the tolerance becomes its least value, and all of them round if they can."""
    order = values.argsort()
    is_new = np.append(True, np.diff(values[order]) > tolerance)
    tied = values[order][is_new][is_new.cumsum() - 1][order.argsort()]
    decimals = 0
    while 0 < 10 * tolerance < 10.0**-decimals:  # On a finer grid, any value is near a round one.
        if np.allclose(tied.round(decimals), tied, rtol=0, atol=tolerance):
            return np.asarray(tied.round(decimals) + 0.0)  # The sum turns -0.0 into 0.0.
        decimals += 1
    return np.asarray(tied)


def _most_rounding(longest: float) -> float:
    return _SINGLE * max(longest, _YEAR)


def _rounding_of_singles(gaps: Array, longest: float) -> float:
    """The widest gap that arithmetic on float32s could leave, if all wider ones are far wider."""
    gaps = np.sort(gaps)
    is_rounding = gaps[:-1] <= _most_rounding(longest)
    return float(gaps[:-1][is_rounding & (gaps[1:] > _CLEARLY_APART * gaps[:-1])].max(initial=0))


def _round_numbers(sizes: Array) -> list[float]:
    """Those of two digits, among which the default horizons are, with the roundest last."""
    top = int(np.log10(sizes.max() or 1))
    powers = range(top - 6, top + 1)
    return [*(float(f"{digits}e{power}") for power in powers for digits in range(1, 100)), 0.0]
