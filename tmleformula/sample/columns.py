"""Each column's type, settled once: numbers, booleans, times or labels, and what is missing."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue  # type: ignore[attr-defined]

from tmleformula.arrays import Array, blocks
from tmleformula.design_matrix import MAX_COLUMNS
from tmleformula.errors import DataError
from tmleformula.formula.decimals import as_decimals, is_single
from tmleformula.formula.expression import tidied
from tmleformula.formula.table import Values

TRUTH = {"no": False, "yes": True, "false": False, "true": True}

# Or a blank. A leading zero, or more digits than a float holds, marks an id.
_PLAIN_NUMBER = re.compile(
    r"\s*(?:-?(?=\.?\d)(?:0|[1-9]\d{0,14})?(?:\.\d+)?(?:[eE][-+]?\d+)?\s*)?", re.A
)
ID_SHARE = 0.75  # With more labels than this share of the rows, most labels have one row.
_CACHED_ROWS = 2**16  # A second pass over so many rows finds them in the CPU's cache.
_MAX_UNLABELLED_LEVELS = 12  # Months, or a scale from 0 to 10, are plausible as categories.


@dataclass(frozen=True)
class Read:
    """A column's values, of no meaning where `missing`, which is None if none is."""

    values: Values
    missing: Array | None = None
    extremes: tuple[float, float] | None = None  # Of numbers: the least and the greatest.
    # A Categorical whose levels are mostly numbers that read_stata may have made categories.
    is_labelled_number: bool = False
    was_single: bool = False  # Whether the numbers were stored as float32.

    @property
    def may_be_infinite(self) -> bool:
        return self.extremes is not None and any(map(math.isinf, self.extremes))

    def on_rows(self, rows: Array | None) -> Values:
        """The values at some positions, or at all. A gap is NaN, NaT or a missing label."""
        values = self.values if rows is None else self.values[rows]
        if self.missing is None or values.dtype.kind not in "biu":
            return values
        missing = self.missing if rows is None else self.missing[rows]
        return np.where(missing, np.nan, values) if missing.any() else values


def gappy_integers(reads: Mapping[str, Read]) -> frozenset[str]:
    """The integer columns that have gaps, and so become floats in a `Table`."""
    gappy = (name for name, read in reads.items() if read.missing is not None)
    return frozenset(name for name in gappy if reads[name].values.dtype.kind in "iu")


def level_name(level: object) -> str:
    """A level as people write it: 1, and not 1.0."""
    return str(level).removesuffix(".0") if isinstance(level, float | np.floating) else str(level)


def read_column(series: pd.Series[Any], name: str, *, is_compared: bool = True) -> Read:
    """Numbers that are only summed, and never compared or named, keep their digits as stored."""
    read = _read(series, name)
    if not (is_compared and isinstance(read.values, np.ndarray) and is_single(read.values)):
        return read
    return replace(_numbers(as_decimals(read.values)), was_single=True)


def _read(series: pd.Series[Any], name: str) -> Read:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _numbers(series.to_numpy())
    if dtype.kind == "c":
        raise DataError(f"The column {name!r} holds complex numbers.")
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        if levels.dtype.kind == "f":
            levels = pd.Index(read_column(pd.Series(levels), name).values)
        read = _labels(series.cat.codes.to_numpy(), levels, declared=True)
        return replace(read, is_labelled_number=_is_labelled_number(dtype))
    if isinstance(dtype, pd.PeriodDtype):
        return _times(series.dt.to_timestamp())
    if dtype.kind in "mM":
        return _times(series)
    if dtype.kind in "biu":
        plain = getattr(dtype, "numpy_dtype", np.dtype(dtype.type))
        values, missing = series.to_numpy(plain, na_value=plain.type(0)), series.isna().to_numpy()
        return Read(values, _any(missing), _numbers(values[~missing]).extremes)
    if dtype.kind == "f":
        return _numbers(series.to_numpy(getattr(dtype, "numpy_dtype", float), na_value=np.nan))
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):
        is_stata_gap = np.array([isinstance(value, StataMissingValue) for value in series])
        if is_stata_gap.any():
            return _read(series.mask(is_stata_gap), name)
        raise DataError(f"The column {name!r} holds lists or other such objects.") from None
    return _labels(codes, distinct, declared=False)


def _any(missing: Array) -> Array | None:
    return missing if missing.any() else None


def _numbers(values: Array) -> Read:
    if values.dtype.kind == "b" or not len(values):
        return Read(values)
    low, high = _extremes(values)
    if not math.isnan(low):
        return Read(values, None, (low, high))
    extremes = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return Read(values, np.isnan(values), extremes)


def _extremes(values: Array) -> tuple[float, float]:
    """The least and the greatest value, which are NaN if any value is."""
    if len(values) <= _CACHED_ROWS:
        return float(np.minimum.reduce(values)), float(np.maximum.reduce(values))
    ends = [
        _extremes(np.ascontiguousarray(values[rows])) for rows in blocks(len(values), _CACHED_ROWS)
    ]
    return float(np.min(ends)), float(np.max(ends))


def _is_labelled_number(dtype: pd.CategoricalDtype) -> bool:
    """read_stata makes an ordered Categorical of a measurement if one of its values has a label."""
    levels = dtype.categories
    if levels.dtype.kind in "iuf":
        return bool(dtype.ordered) and len(levels) > _MAX_UNLABELLED_LEVELS
    n_numbers = sum(isinstance(level, Real) for level in levels) if levels.dtype == object else 0
    return n_numbers > _MAX_UNLABELLED_LEVELS and (bool(dtype.ordered) or n_numbers < len(levels))


def _times(series: pd.Series[Any]) -> Read:
    values = series.array if isinstance(series.dtype, pd.DatetimeTZDtype) else series.to_numpy()
    return Read(values, _any(series.isna().to_numpy()))


def _labels(codes: Array, distinct: pd.Index[Any], *, declared: bool) -> Read:
    """Tidy each distinct value once, and let the rows follow through their codes."""
    raw = distinct.tolist()
    tidy = [(tidied(value) or None) if isinstance(value, str) else value for value in raw]
    kinds = set(map(type, tidy)) - {type(None)}
    if not declared and kinds == {str} and _are_numbers_with_blanks(raw):
        return _numbers(np.array([float(text or "nan") for text in [*tidy, None]])[codes])
    if not declared and kinds != {str}:
        if (typed := _typed([*tidy, None], kinds)) is not None:
            return _read(typed.take(codes), "")
        tidy = [value if value is None else str(value) for value in tidy]
    tidy = _one_spelling(tidy)
    levels = distinct
    if tidy != raw:
        merged, levels = pd.factorize(pd.Index(tidy, dtype=object))
        codes = np.append(merged, -1)[codes]
    # Text is sorted so that the rows' order chooses no reference level. An ID is never a term.
    if not declared and (len(levels) <= MAX_COLUMNS or len(levels) <= ID_SHARE * len(codes)):
        levels = pd.Index(levels.tolist(), dtype=object)
        order = levels.argsort()
        codes, levels = np.append(order.argsort(), -1)[codes], levels[order]
    values = pd.Categorical.from_codes(codes, levels, ordered=declared)
    return Read(values, _any(codes < 0))


def _are_numbers_with_blanks(texts: list[Any]) -> bool:
    """SPSS writes a gap as a space, and that alone keeps pandas from reading the numbers."""
    is_plain = (isinstance(text, str) and _PLAIN_NUMBER.fullmatch(text) for text in texts)
    return all(is_plain) and any(text.isspace() for text in texts)


def _typed(values: list[Any], kinds: set[type]) -> pd.Series[Any] | None:
    """Python objects in the type that they all are, or None if they are labels."""
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return pd.Series(values, dtype="boolean")
    if all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
        return _real_numbers(values)
    inferred = pd.api.types.infer_dtype(values)
    if inferred in ("date", "datetime"):
        zones = {getattr(value, "tzinfo", None) for value in values if value is not None}
        in_utc = pd.to_datetime(values, utc=True)
        return pd.Series(in_utc.tz_convert(zones.pop() if len(zones) == 1 else "UTC"))
    return pd.Series(pd.to_timedelta(values)) if inferred == "timedelta" else None


def _real_numbers(values: list[Any]) -> pd.Series[Any] | None:
    """Integers if all are, or else floats. Ids so long that floats would merge them are labels."""
    known = [value for value in values if value is not None]

    def is_integer(value: Any) -> bool:
        is_whole_decimal = isinstance(value, Decimal) and value.as_tuple().exponent == 0
        return is_whole_decimal or isinstance(value, int | np.integer)

    if all(map(is_integer, known)):
        if all(abs(int(value)) < 2**63 for value in known):
            return pd.Series([v if v is None else int(v) for v in values], dtype="Int64")
        if len(set(map(float, known))) < len(known):
            return None
    return pd.Series([np.nan if value is None else float(value) for value in values])


def _one_spelling(labels: list[Any]) -> list[Any]:
    """Merge "Yes", "yes" and "TRUE", in a column that holds only such words."""
    if not all(label is None or str(label).lower() in TRUTH for label in labels):
        return labels
    words = {str(label) for label in labels if label is not None}
    if len(words) == len({TRUTH[word.lower()] for word in words}):
        return labels
    is_yes_no = any(word.lower() in ("yes", "no") for word in words)
    spelling = ("no", "yes") if is_yes_no else ("false", "true")
    return [label if label is None else spelling[TRUTH[str(label).lower()]] for label in labels]
