"""A table of counts, in which each row stands for several."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted, listed
from tmleformula.formula.table import Values
from tmleformula.sample.columns import read_column

MAX_ROWS = 20_000_000
_NAME_OF_COUNTS = re.compile(r"(?i)n|n_?(obs|cases|rows)|counts?|freq|frequency|f_?w(ei)?(gh)?t")
_FEW_VALUES = 20  # In a column that a table is crossed by.


def rows_of_counts(counts: pd.Series[Any], name: str) -> Array:
    """Each row's position, as many times as its count."""
    read = read_column(counts, name)
    values, rule = read.values, f"The counts {name!r} must be whole numbers of 0 or more"
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise DataError(f"{rule}, but hold {listed(counts.iloc[:3])}.")
    is_wrong = ~np.isfinite(values) | (values < 0) | (values != np.round(values * 1.0))
    if (is_wrong := is_wrong if read.missing is None else is_wrong | read.missing).any():
        raise DataError(
            f"{rule}, and are not in {counted(int(is_wrong.sum()), 'row')}, such as "
            f"{counts[is_wrong].iloc[0]}. Sampling weights go in weights=."
        )
    if not 0 < (total := values.sum(dtype=float)) <= MAX_ROWS:
        raise DataError(
            f"The counts {name!r} add up to {total:,.0f}. The limits are 1 and {MAX_ROWS:,}."
        )
    return np.repeat(np.arange(len(values)), values.astype(np.intp))


def check_not_a_panel(unit: pd.Series[Any], time: pd.Series[Any], counts: str) -> None:
    """Repeated, a panel's rows would be read as cross-sections of the same few units."""
    if not pd.MultiIndex.from_arrays([unit, time]).has_duplicates:
        raise DataError(
            f"The table has one row for each unit and period, so the counts {counts!r} could mean "
            f"two things. If a row is a mean over so many people, pass weights={counts!r} instead. "
            "If it stands for so many separate units, give each of them its own rows and label."
        )


def notes_on_weights(name: str, weights: Values, columns: Mapping[str, Values]) -> Iterator[str]:
    """Whole numbers look like counts by their name, or if the table has one row for each cell."""
    if (np.asarray(weights) % 1).any() or np.max(weights) == 1:
        return
    if _NAME_OF_COUNTS.fullmatch(name) or _has_a_row_for_each_cell(columns):
        yield (
            f"The weights {name} look like counts, and were taken as sampling weights. If each "
            "row stands for that many, pass counts= in place of weights=, for their standard error."
        )


def _has_a_row_for_each_cell(columns: Mapping[str, Values]) -> bool:
    if any(pd.Series(values, copy=False).nunique() > _FEW_VALUES for values in columns.values()):
        return False
    return not pd.DataFrame(columns).duplicated().any()
