"""lag(x): a unit's value in an earlier period. It becomes a column of that name."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import FormulaError
from tmleformula.formula.expression import STRING, Scope

_LAG = re.compile(
    rf"{STRING}|`[^`]*`|(?<![\w.])(?P<call>lag\()"
    r"(?:\s*(?P<name>[\w.]+|`[^`]*`)\s*(?:,\s*(?P<back>[1-9]\d*)\s*)?\)"
    r"(?P<filled>\.fillna\([^()]*\))?)?"
)


@dataclass
class Lags:
    """Those that a call's texts hold: by its new name, each one's column and how far back it is."""

    scope: Scope
    found: dict[str, tuple[str, int]] = field(default_factory=dict)

    def as_columns(self, text: Any) -> Any:
        """A formula or a strategy, with a column's name in place of each lag."""

        def rewritten(match: re.Match[str]) -> str:
            if not match["call"]:
                return match[0]
            if not match["name"]:
                raise FormulaError(
                    "lag() takes one column, and a number of periods if that is not 1, as in "
                    "lag(x, 2). Put any function outside it, as in log(lag(x))."
                )
            column, back = self.scope.require(match["name"].strip("`")), int(match["back"] or 1)
            name = f"lag({column})" if back == 1 else f"lag({column}, {back})"
            self.found[name] = (column, back)
            return f"I(`{name}`{match['filled']})" if match["filled"] else f"`{name}`"

        return _LAG.sub(rewritten, text) if isinstance(text, str) else text


def lagged(column: pd.Series[Any], grid: Array, back: int) -> pd.Series[Any]:
    """For each cell of a grid (periods, units) that has a row, the value of an earlier one."""
    earlier = np.full(grid.shape, -1)
    earlier[back:] = grid[: max(len(grid) - back, 0)]
    own = column.astype("boolean") if column.dtype == bool else column
    return own.reset_index(drop=True).reindex(earlier[grid >= 0]).reset_index(drop=True)


def without_blank_periods(column: pd.Series[Any], periods: Array, count: int) -> pd.Series[Any]:
    """In each of the first periods, a column that nobody has gets one middling value.

    The rest of those rows can then serve as history.
    """
    is_known = column.notna().to_numpy()
    is_blank = (periods < count) & (np.bincount(periods, is_known) == 0)[periods]
    if not (is_blank.any() and is_known.any()):
        return column
    known = column[is_known]
    ordered = known.sort_values(
        key=None if known.dtype.kind in "biufmM" else lambda own: own.astype(str)
    )
    return column.mask(is_blank, ordered.iloc[len(ordered) // 2])
