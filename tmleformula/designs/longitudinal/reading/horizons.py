"""The periods that `times` names."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tmleformula.errors import DataError, TMLEError, listed
from tmleformula.sample.columns import level_name
from tmleformula.sample.periods import Periods

_MOST_SHOWN = 8


def named_periods(periods: Periods, times: Any) -> list[int]:
    """In order. There are none if `times` is None."""
    given = list(times) if pd.api.types.is_list_like(times) else [times] * (times is not None)
    if times is not None and not given:
        raise TMLEError("times must name at least one period.")
    return sorted({_period(periods, time) for time in given})


def _period(periods: Periods, time: Any) -> int:
    if periods.are_numbers and isinstance(time, pd.Timedelta | np.timedelta64):
        time = pd.Timedelta(time) / pd.Timedelta(days=1)
    is_named = np.array(periods.names) == level_name(time)
    if periods.are_numbers and isinstance(time, float | np.floating):
        is_named = np.isclose(periods.values.to_numpy(float), time, rtol=1e-6, atol=0)
    elif isinstance(time, pd.Timestamp | np.datetime64):
        is_named = np.asarray(periods.values == time)
    if not is_named.any():
        raise not_a_horizon(level_name(time), periods.column, list(periods.names))
    return int(is_named.argmax())


def not_a_horizon(time: str, column: str, names: list[str]) -> DataError:
    shown = names if len(names) <= _MOST_SHOWN else [*names[:4], "...", names[-1]]
    return DataError(
        f"times holds {time}, which is no period with an outcome under the strategies. Those are "
        f"among {column} = {listed(shown, _MOST_SHOWN)}."
    )
