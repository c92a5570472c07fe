"""Each row's cohort, the period in which its unit is first treated, from what the user has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted, listed, shortened
from tmleformula.formula.expression import quoted
from tmleformula.formula.factors import Categories
from tmleformula.formula.quoting import as_code, literal
from tmleformula.inference.units import Grouping
from tmleformula.sample.columns import Read, level_name
from tmleformula.sample.periods import Periods, distinct, period_names
from tmleformula.sample.reference import choose_reference

UNKNOWN = -1  # The cohort of a row that lacks its treatment, its unit or its period.
_LARGEST_GROUP_CODE = 9  # Groups are coded by single digits.
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Cohorts:
    codes: Array  # For each row of the table: its first treated period, or `Layout.never`.
    reading: str  # How the treatment's column was understood.
    notes: tuple[str, ...] = ()
    late: Mapping[int, str] = field(default_factory=dict)  # Names of cohorts past the last period.


@dataclass(frozen=True)
class Layout:
    """Where each row of the user's table stands."""

    periods: Periods
    period: Array
    unit: Grouping | None
    anticipation: int

    @property
    def never(self) -> int:
        """The cohort of those first treated too late for any period of the table to show it."""
        return len(self.periods) + min(self.anticipation, len(self.periods))

    @property
    def is_placed(self) -> Array:
        """Whether each row has a period, and a unit if there are units."""
        return (self.period >= 0) & (self.unit is None or self.unit.codes >= 0)

    def who(self, code: int) -> str:
        assert self.unit is not None
        return shortened(f"{self.unit.name} = {level_name(self.unit.labels[code])}")


def read_cohorts(treatment: Read, name: str, layout: Layout) -> Cohorts:
    codes, values = distinct(treatment)
    is_placed = layout.is_placed
    is_known = is_placed & (codes >= 0)
    truths = _as_truths(values, layout.periods)
    if truths is None:
        codes, values = layout.periods.matched(codes, values)
    varying = None if layout.unit is None else varying_unit(codes, layout.unit.codes, is_known)
    if truths is None:
        _check_no_strays(codes, values, name, layout, varying)
        _check_one_value_per_unit(codes, values, name, layout, varying)
        _check_not_group_codes(values, name, layout.periods)
        _check_are_periods(values, name, layout.periods)
        by_value = _first_periods(values, name, layout)
        cohort = np.append(by_value.codes, layout.never)[codes]
        return replace(by_value, codes=np.where(is_placed, cohort, UNKNOWN))
    is_on = truths[codes] & is_known
    if varying is not None:
        cohort = _from_indicator(is_on, is_known, name, layout)
        return Cohorts(np.where(is_known, cohort, UNKNOWN), "1 once treated")
    _check_marks_a_group(is_on, name, layout)
    cohort = np.where(is_on, 1, layout.never)
    return Cohorts(np.where(is_known, cohort, UNKNOWN), "the treated group")


def varying_unit(values: Array, units: Array, counted: Array) -> int | None:
    """A unit whose `counted` rows do not all have one value, if there is any."""
    if not counted.all():
        values, units = values[counted], units[counted]
    example = np.zeros(units.max(initial=0) + 1, values.dtype)
    example[units] = values
    differs = values != example[units]
    return int(units[differs.argmax()]) if differs.any() else None


def _as_truths(values: pd.Index[Any], periods: Periods) -> Array | None:
    """Which of the treatment's values mean "treated", if they are 0 and 1 or words for those."""
    if len(values) != 2:
        return None
    if values.dtype.kind in "biuf":
        return np.asarray(values == 1) if set(values) == {0, 1} else None
    if values.dtype.kind in "mM" or set(values.astype(str)) & set(periods.names):
        return None
    for order in ([0, 1], [1, 0]):
        reference = choose_reference(Categories(np.arange(2), values[order], False), None, "")
        if reference.is_known:
            return np.asarray(np.arange(2) != order[reference.position])
    return None


def _from_indicator(is_on: Array, is_known: Array, name: str, layout: Layout) -> Array:
    assert layout.unit is not None
    units, names = layout.unit.codes, layout.periods.names
    first = np.full(len(layout.unit.labels), layout.never, np.int32)
    np.minimum.at(first, units[is_on], layout.period[is_on])
    cohort: Array = first[units]
    if (is_off := is_known & ~is_on & (layout.period >= cohort)).any():
        row = int(is_off.argmax())
        raise DataError(
            f"The treatment {name} turns off: for {layout.who(units[row])} it is on in "
            f"{names[cohort[row]]}, and off in {names[layout.period[row]]}. It must stay on, for "
            "all of a unit's rows. For the effect of ever having been treated, give each unit's "
            "first treated period. If the past explains who is treated in each period, use "
            "tmle_longitudinal."
        )
    return cohort


def _check_marks_a_group(is_on: Array, name: str, layout: Layout) -> None:
    periods, time = layout.periods, layout.periods.column
    if not is_on[layout.period == 0].any() and layout.unit is None:
        raise DataError(
            f"No row has {name} on in {time} = {periods.names[0]}. Without unit=, the treatment "
            "must mark the treated group before its treatment too, or hold each row's first "
            f"treated period. If {name} turns on within states or firms, pass those as unit=."
        )
    if len(periods) > 2:
        middle = periods.names[len(periods) // 2]
        advice = "Give a column that holds the first treated period, and is missing for the rest."
        if periods.are_numbers and layout.unit is not None:
            advice = (
                f"If that was {middle}, write I({as_code(name)} * ({quoted(time)} >= {middle}))."
            )
        elif periods.are_numbers and periods.values[0] > 0:
            advice = f"If that was {middle}, write I({as_code(name)} * {middle})."
        raise DataError(
            f"{name} marks a treated group, but does not say in which of the {len(periods)} "
            f"periods its treatment began. {advice}"
        )


def _check_not_group_codes(values: pd.Index[Any], name: str, periods: Periods) -> None:
    """Refuse codes such as 1 and 2, which may be first treated periods or may name groups."""
    if not periods.are_numbers or values.dtype.kind not in "iuf" or len(values) < 2:
        return
    found = sorted(values)
    is_like_codes = found == [1, 2] or (len(periods) == 2 and (len(found) == 2 or found[0] == 1))
    if is_like_codes and set(found) <= set(range(1, _LARGEST_GROUP_CODE + 1)):
        shown = list(map(level_name, found))
        choices = (f"I({as_code(name)} == {code}) if {code} is treated" for code in shown)
        raise DataError(
            f"The treatment {name} holds {listed(shown)}, which could be groups or first treated "
            f"periods. For groups, write {', or '.join(choices)}. For periods, add "
            f"{_LARGEST_GROUP_CODE + 1} both to it and to {periods.column}."
        )


def _check_no_strays(
    codes: Array, values: pd.Index[Any], name: str, layout: Layout, varying: int | None
) -> None:
    """Refuse a column that is 0 or 1 in all but a few rows."""
    if values.dtype.kind not in "iuf" or not {0, 1} < set(values):
        return
    is_other = np.append(~values.isin([0, 1]), False)
    is_stray = is_other[codes] & layout.is_placed
    may_be_cohorts = varying is None and values[is_other[:-1]].isin(layout.periods.values).all()
    if 0 < is_stray.mean() <= _STRAY_SHARE and not may_be_cohorts:
        row = int(is_stray.argmax())
        who = "" if layout.unit is None else f" for {layout.who(layout.unit.codes[row])}"
        raise DataError(
            f"The treatment {name} is 0 or 1 in all but {counted(is_stray.sum(), 'row')}. It is "
            f"{level_name(values[codes[row]])}{who} in {layout.periods.names[layout.period[row]]}. "
            "Correct such values, or set them to NaN."
        )


def _check_are_periods(values: pd.Index[Any], name: str, periods: Periods) -> None:
    """Refuse numbers that would be read as first treated periods, and may be codes or doses."""
    if not periods.are_numbers or values.dtype.kind not in "iuf":
        return
    found, first = np.sort(values[np.isfinite(values) & (values != 0)]), periods.values[0]
    reading = f"The treatment {name} is read as the first treated period"
    # Nobody is treated before year 0, or in the year 999.
    if len(early := found[(found < first / 2) & ((found < 0) | (first > 100))]) and first >= 0:
        column = f"data[{literal(name)}]"
        raise DataError(
            f"{reading}, and holds {listed(map(level_name, early))}, long before "
            f"{periods.column} = {periods.names[0]}. If that means never, write {column} = "
            f"{column}.mask({column} <= {level_name(early[-1])}). If it is a dose or a group, "
            "give the period in which the treatment began."
        )
    counts_from_one = 1 < len(found) != len(periods) and (found == np.arange(len(found)) + 1).all()
    are_fractions = 2 * (found % 1 > 0).sum() > len(found) and (periods.values % 1 == 0).all()
    if first in (0, 1) and (counts_from_one or are_fractions):
        raise DataError(
            f"{reading}, but its values {listed(map(level_name, found))} may be doses or groups. "
            f"For those, give the period in which the treatment began, or write "
            f"I(({as_code(name)} > 0) * g) if that was g for all. If they are periods, add "
            f"{_LARGEST_GROUP_CODE + 1} to {periods.column}, and to {name} where it is not 0."
        )


def _check_one_value_per_unit(
    codes: Array, values: pd.Index[Any], name: str, layout: Layout, varying: int | None
) -> None:
    if layout.unit is None:
        return
    is_placed = layout.is_placed
    unit = varying_unit(codes, layout.unit.codes, is_placed) if varying is None else varying
    if unit is not None:
        own = pd.unique(codes[is_placed & (layout.unit.codes == unit)])
        held = listed(level_name(values[code]) if code >= 0 else "a gap" for code in own)
        advice = _advice_on_varying(codes, values, name, layout, varying)
        raise DataError(
            f"The treatment {name} is neither 0/1 nor one first treated period for each unit: "
            f"{layout.who(unit)} has {held}. {advice}"
        )


def _advice_on_varying(
    codes: Array, values: pd.Index[Any], name: str, layout: Layout, varying: int | None
) -> str:
    """What such a column may be. `varying` is a unit with two values that are not gaps."""
    assert layout.unit is not None
    column, code = f"data[{literal(name)}]", as_code(name)
    if varying is None:
        by_unit = f"data.groupby({literal(layout.unit.name)})[{literal(name)}]"
        return (
            f"If it holds the first treated period, fill that in: {column} = "
            f'{by_unit}.transform("first"). If it only has a value once treated, make it 0/1: '
            f"{column} = {column}.notna()."
        )
    if len(values) == 2:
        own = np.flatnonzero(layout.is_placed & (codes >= 0) & (layout.unit.codes == varying))
        later = values[codes[own[layout.period[own].argmax()]]]
        shown = level_name(later) if values.dtype.kind in "iuf" else literal(str(later))
        if values.dtype.kind in "iufOU" and (codes[layout.is_placed] >= 0).all():
            return f"If {shown} means treated, write I({code} == {shown})."
    if values.dtype.kind not in "iuf":
        return "Give a column that is 1 from a unit's first treated period on, and else 0."
    return (
        f"If it counts periods, and is 0 in the first treated one, write I({code} >= 0). If it is "
        f"positive from that period on, and not before, write I({code} > 0). For either, first "
        "set it to -1 for the never treated, and where it is blank before the treatment."
    )


def _first_periods(values: pd.Index[Any], name: str, layout: Layout) -> Cohorts:
    """For each value, the first period at or after it."""
    periods, never, known = layout.periods, layout.never, layout.periods.values
    reading = "the first treated period"
    if known.dtype.kind in "OU" or values.dtype.kind in "OU":
        codes = pd.Index(periods.names).get_indexer(pd.Index(map(level_name, values)))
        if (is_other := (codes < 0) & (values.astype(str).str.lower() != "never")).any():
            raise DataError(
                f"The treatment {name} holds {listed(map(repr, values[is_other].tolist()))}, and "
                f"the periods are {listed(map(repr, periods.names))}. It must be 0/1, or the first "
                f"treated period, with a gap for never. For a label, write "
                f"I({as_code(name)} == {literal(str(values[-1]))})."
            )
        return Cohorts(np.where(codes < 0, never, codes), reading)
    is_alike = (
        periods.are_numbers
        if values.dtype.kind in "biuf"
        else values.dtype.kind == known.dtype.kind
    )
    if not is_alike or (getattr(values, "tz", None) is None) != (
        getattr(known, "tz", None) is None
    ):
        raise DataError(
            f"The treatment {name} is read as the first treated period, but it has the type "
            f"{values.dtype} and {periods.column} has {known.dtype}. Give both the same type."
        )
    codes = np.array([np.count_nonzero(known < value) for value in values], np.int32)
    is_past = codes == len(periods)
    steps = periods.steps_past_the_end(values[is_past])
    codes[is_past] = np.minimum(len(periods) - 1 + steps, never)
    if periods.are_numbers and (values == 0).any():
        if known[0] <= 0:
            raise DataError(
                f"The treatment {name} is read as the first treated period. Its 0 could mean "
                f"never, or period 0, as {periods.column} starts at {periods.names[0]}. Write "
                "never as NaN or inf, and number the periods from 1 if some start at 0."
            )
        codes[values == 0] = never
    is_late = is_past & (codes < never)
    late = dict(sorted(zip(codes[is_late].tolist(), period_names(values[is_late]), strict=True)))
    is_between = (codes > 0) & (codes < len(periods)) & ~values.isin(known)
    note = (
        f"{name} holds values between two periods ({listed(map(level_name, values[is_between]))}). "
        "Each counts from the next period. If the one before is partly treated, pass "
        "anticipation=1."
    )
    return Cohorts(codes, reading, (note,) if is_between.any() else (), late)
