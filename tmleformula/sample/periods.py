"""The periods of a long table, in order, and where other values fall among them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, listed
from tmleformula.formula.quoting import literal
from tmleformula.sample.columns import Read, level_name
from tmleformula.sample.ties import rounding_of_periods, tied_periods

# Cohorts, and the points of a curve, make the work grow as the square of this.
MAX_PERIODS = 1000
_CENTURY_JUMP = 50  # A step this long may be from FY01 to FY98, which came first.
_STEP_SLACK = 0.1  # Months differ in length by about this share.
_NUMBER = re.compile(r"\d+")
_YEAR = re.compile(r"(?:1[6-9]|20)\d\d")


@dataclass(frozen=True)
class Periods:
    """Periods are counted as they occur, so a gap in the calendar is no period."""

    column: str
    values: pd.Index[Any]  # In order: numbers, times or labels.
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def are_numbers(self) -> bool:
        return self.values.dtype.kind in "iuf"

    def listed(self, codes: Array) -> str:
        return listed(self.names[code] for code in codes)

    def matched(self, codes: Array, values: pd.Index[Any]) -> tuple[Array, pd.Index[Any]]:
        """A column's codes and values, where those that are a period but for rounding are it."""
        if not self.are_numbers or values.dtype.kind != "f" or not len(values):
            return codes, values
        if _are_whole(self.values.append(values)):
            return codes, values
        known, given = self.values.to_numpy(float), values.to_numpy(float)
        nearest = known[((known[1:] + known[:-1]) / 2).searchsorted(given)]
        tolerance = min(rounding_of_periods(known), np.diff(known).min() / 4)
        is_period = np.abs(given - nearest) <= tolerance
        return _recoded(codes, np.where(is_period, nearest, tied_periods(given, tolerance)))

    def steps_past_the_end(self, values: pd.Index[Any]) -> Array:
        """In which period after the last each later value falls, counting from 1.

        Where the steps are uneven the longest is taken, so that no value seems later than it is.
        """
        step = (self.values[1:] - self.values[:-1]).max()
        values = values.astype(float) if self.are_numbers else values  # A byte would overflow.
        steps = np.asarray((values - self.values[-1]) / step, float)
        return np.asarray(np.maximum(np.ceil(steps - _STEP_SLACK), 1))


def read_periods(read: Read, column: str, dtype: Any) -> tuple[Periods, Array]:
    """The periods, and each row's, which is -1 for a gap. `dtype` is that of the user's column."""
    codes, values = distinct(read)
    is_text = values.dtype.kind in "OU"
    if not (is_text and getattr(dtype, "ordered", False)):
        if is_text:
            values = values.astype(str)
            _check_sorts_rightly(values.tolist(), column)
        order = values.argsort()
        codes, values = np.append(order.argsort(), -1).astype(np.int32)[codes], values[order]
    if values.dtype.kind == "f" and not _are_whole(values):
        numbers = values.to_numpy(float)
        codes, values = _recoded(codes, tied_periods(numbers, rounding_of_periods(numbers)))
    if not 2 <= len(values) <= MAX_PERIODS:
        raise DataError(
            f"time={literal(column)} needs from 2 to {MAX_PERIODS:,} periods, and has "
            f"{len(values):,}: {listed(map(level_name, values))}."
        )
    shown: Any = values
    if isinstance(dtype, pd.PeriodDtype):
        shown = shown.to_period(dtype.freq)
    return Periods(column, values, period_names(shown)), codes


def period_names(values: pd.Index[Any]) -> tuple[str, ...]:
    return tuple(values.astype(str) if values.dtype.kind in "mM" else map(level_name, values))


def _are_whole(numbers: pd.Index[Any]) -> bool:
    return bool(np.array_equal(numbers, np.round(numbers.to_numpy(float))))


def _recoded(codes: Array, values: Array) -> tuple[Array, pd.Index[Any]]:
    """The codes and the values, once some values have become equal."""
    merged, found = pd.factorize(values)
    return np.append(merged, -1).astype(np.int32)[codes], pd.Index(found)


def distinct(read: Read) -> tuple[Array, pd.Index[Any]]:
    """Each row's code, which is -1 for a gap, and the values. Labels keep their declared order."""
    values: Any = read.on_rows(None)
    codes, found = pd.factorize(values, sort=isinstance(values, pd.Categorical))
    if isinstance(found, pd.Categorical):
        return codes, found.categories[found.codes]
    return codes, pd.Index(found.astype(int) if found.dtype.kind == "b" else found)


def _check_sorts_rightly(labels: list[str], column: str) -> None:
    """Text is in order if it has one shape, and one number counts up or the year comes first."""
    shapes = {re.sub(r"\d", "0", label) for label in labels}
    fields = list(zip(*map(_NUMBER.findall, labels), strict=False))
    varying = [field for field in fields if len(set(field)) > 1]
    if len(shapes) == 1 and varying:
        starts_with_year = all(_YEAR.match(number) for number in varying[0])
        counts = sorted(map(int, varying[0]))
        is_count = len(varying) == 1 and counts[-1] < 1000 and np.diff(counts).max() < _CENTURY_JUMP
        if starts_with_year or is_count:
            return
    if len(labels) > 1:
        name = literal(column)
        raise DataError(
            f"The order of the periods in {column} is unclear: as text they sort as "
            f"{listed(map(repr, sorted(labels)))}. Give numbers or dates, or list them in order: "
            f"data[{name}] = pd.Categorical(data[{name}], [...], ordered=True)."
        )
