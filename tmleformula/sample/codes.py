"""Numbers that stand for "missing", such as -999, and slips that lie far from all other values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted
from tmleformula.formula.expression import quoted

# A value's distance from the others is counted in their own range, from least to greatest.
_CODE_DISTANCE = 2
_CODE_DISTANCE_FROM_FEW = 10
_SLIP_DISTANCE = 50
_SLIP_DISTANCE_IN_A_LONG_TAIL = 10_000  # The largest of some incomes can dwarf the second.
_LONG_TAIL = 10  # The range over the interquartile range. A million normal values reach 7.
_MIN_DISTINCT_FOR_SLIP = 10  # With fewer, the others' range says little about what is usual.
_MIN_CODE_STEP = 0.25  # As a share of its neighbour: after the years 87 and 88, 97 is no code.
_COMPANION_DISTANCE = 1  # Once one code is found, a second needs less to be taken for one.
_GLANCES = (12, 1200)  # So few rows clear nearly every column, without sorting it.

# Among 0 and 1, a negative is a code if it is this rare. In a change, -1 is about as common as 1.
_STRAY_SHARE_OF_RARER_ANSWER = 0.1
_STRAY_SHARE_OF_ROWS = 0.05

_NINES = [10**digits - 1 for digits in range(2, 13)]


def _patterns(last_digits: tuple[int, ...], repeated_digits: tuple[int, ...]) -> list[int]:
    """Of either sign: nines with another last digit, as 997, and one digit repeated, as 777."""
    sizes = [nines - 9 + digit for nines in _NINES for digit in last_digits]
    sizes += [nines // 9 * digit for nines in _NINES for digit in repeated_digits]
    return [sign * size for size in sizes for sign in (1, -1)]


_CODES = frozenset(
    [-9, *_patterns((7, 8, 9), (7, 8))]
    + [
        float(width(sign * (nines + decimals)))
        for nines in _NINES[:6]
        for decimals in (0.9, 0.99)
        for sign in (1, -1)
        for width in (np.float32, np.float64)
    ]
)
# Surveys use the others too, but only beside a code.
_POSSIBLE_CODES = _CODES.union((-8, -7), _patterns((5, 6), (5, 6)))
_OFTEN_TRUE = _patterns((5, 6), (5, 6, 7, 8))  # Measurements, if they lie near the others.
_ANSWERS = ([0, 1], [1, 2])  # How yes and no are stored.
_CODES_OF_ANSWERS = (-9, -8, -7, 7, 8, 9)
_NEGATIVES = tuple(range(-6, 0))


@dataclass(frozen=True)
class Suspect:
    """A value that is unlikely to be a measurement, and the range of those that are."""

    values: tuple[float, ...]
    is_code: bool
    low: float
    high: float


def find_suspect(values: Array, low: float, high: float) -> Suspect | None:
    """Look at the two ends of a column. `low` and `high` are its extremes, and NaN is ignored."""
    if low == high or _is_cleared(values, low, high):
        return None
    distinct = np.unique(values).astype(float)
    distinct = distinct[~np.isnan(distinct)]
    return _find_codes(distinct) or _find_slip(distinct, values)


def find_stray_answers(values: Array, low: float, high: float) -> Suspect | None:
    """Codes of one digit, such as 9 or -1, in what is otherwise a yes or a no."""
    if low < -9 or high > 9 or (low >= 0 and high < 7):
        return None
    most = 2 + len(_CODES_OF_ANSWERS + _NEGATIVES)
    if any(len(set(values[:size].tolist())) > most for size in (2 * most, _GLANCES[-1])):
        return None
    distinct, counts = np.unique(values.astype(float), return_counts=True)
    is_negative = np.isin(distinct, _NEGATIVES)
    is_stray = is_negative | np.isin(distinct, _CODES_OF_ANSWERS)
    if (answers := distinct[~is_stray].tolist()) not in _ANSWERS:
        return None
    few = min(
        _STRAY_SHARE_OF_RARER_ANSWER * counts[~is_stray].min(), _STRAY_SHARE_OF_ROWS * len(values)
    )
    if counts[is_negative].sum() > few:
        return None
    return Suspect(tuple(distinct[is_stray].tolist()), True, *answers)


def check_no_codes(values: Array, low: float, high: float, name: str) -> None:
    if suspect := find_suspect(values, low, high):
        _refuse(suspect, values, name)


def check_no_stray_answers(values: Array, low: float, high: float, name: str) -> None:
    if suspect := find_stray_answers(values, low, high):
        _refuse(suspect, values, name)


def _refuse(suspect: Suspect, values: Array, name: str) -> NoReturn:
    shown = [_shown(value) for value in suspect.values]
    count = int(np.isin(values, suspect.values).sum())
    cause = "a code for a missing value" if suspect.is_code else "a slip, or a missing-value code"
    column = f"data[{name!r}]"
    is_suspect = f"{column}.isin([{', '.join(shown)}])"
    if not all(value.is_integer() for value in suspect.values):  # It may be stored as a float32.
        is_suspect = " | ".join(f'{column}.astype("float32").eq({value})' for value in shown)
    raise DataError(
        f"The column {name!r} holds {' and '.join(shown)} in {counted(count, 'row')}, while its "
        f"other values lie between {suspect.low:.6g} and {suspect.high:.6g}. That looks like "
        f"{cause}. If so, write {column} = {column}.mask({is_suspect}). "
        f"If it is a true value, write I({quoted(name)}) in the formula."
    )


def _is_cleared(values: Array, low: float, high: float) -> bool:
    """Whether some ordinary values already span too much of the range for an end to be far."""
    if values.dtype.kind != "f" and high - low <= 2:
        return True
    has_code = low in _POSSIBLE_CODES or high in _POSSIBLE_CODES
    distance = _CODE_DISTANCE if has_code else _SLIP_DISTANCE
    for size in _GLANCES:
        some = values[:: max(1, len(values) // size)].tolist()
        some = [v for v in some if v not in _POSSIBLE_CODES] if has_code else some
        below, above = [v for v in some if v < high], [v for v in some if v > low]
        if below and above:
            spread = min(max(below) - min(below), max(above) - min(above))
            if high - low <= distance * spread:
                return True
    return not ((values > low) & (values < high)).any()


def _find_codes(distinct: Array) -> Suspect | None:
    """Codes are peeled off both ends, since a column may hold 77, 88 and 99, or -9 and 999."""
    ordinary = distinct[~np.isin(distinct, list(_POSSIBLE_CODES))]
    if len(ordinary) < 2:
        return None
    # What only looks like a code, as an age of 77 does, lies near the others and joins them.
    while True:
        low, high = ordinary[0], ordinary[-1]
        is_apart = _is_beyond(distinct, low, high, _COMPANION_DISTANCE)
        ordinary = np.union1d(ordinary, distinct[~is_apart & np.isin(distinct, _OFTEN_TRUE)])
        if (ordinary[0], ordinary[-1]) == (low, high):
            break
    # A few answers to a question, such as 1 and 2, have no other values. A few measurements may.
    is_sparse = len(ordinary) < 5 and high > 9
    is_far = _is_beyond(
        distinct, low, high, _CODE_DISTANCE_FROM_FEW if is_sparse else _CODE_DISTANCE
    )
    if _CODES.isdisjoint(distinct[is_far].tolist()):
        return None
    return Suspect(tuple(distinct[is_apart].tolist()), True, low, high)


def _is_beyond(values: Array, low: float, high: float, distance: float) -> Array:
    reach = distance * (high - low)
    is_below = values < low - max(reach, _MIN_CODE_STEP * abs(low))
    return is_below | (values > max(high + max(reach, _MIN_CODE_STEP * abs(high)), 0))


def _find_slip(distinct: Array, values: Array) -> Suspect | None:
    if len(distinct) < _MIN_DISTINCT_FOR_SLIP:
        return None
    for value, others in ((distinct[-1], distinct[:-1]), (distinct[0], distinct[1:])):
        low, lower_quartile, upper_quartile, high = np.quantile(others, [0, 0.25, 0.75, 1])
        has_long_tail = high - low > _LONG_TAIL * (upper_quartile - lower_quartile)
        may_be_true = has_long_tail and np.count_nonzero(values == value) == 1
        distance = _SLIP_DISTANCE_IN_A_LONG_TAIL if may_be_true else _SLIP_DISTANCE
        if max(value - high, low - value) > distance * (high - low):
            return Suspect((float(value),), False, low, high)
    return None


def _shown(value: float) -> str:
    """A value as Python code that matches it exactly."""
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else repr(value)
