"""A public call, kept so that it can be made again with one thing changed."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.formula.expression import tidied
from tmleformula.sample import source
from tmleformula.sample.columns import read_column
from tmleformula.sample.counts import rows_of_counts

_BY_ROW = ("weights", "counts", "cluster", "strata")  # The options that may be arrays.


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    names: Mapping[str, Any]  # Those of the user's own that its formulas use.

    @staticmethod
    def of(
        function: Callable[..., Any], given: Mapping[str, Any], caller: Mapping[str, Any]
    ) -> Call:
        arguments = {**given, "data": source.as_it_stands(given["data"])}
        rules = given.get("strategies")
        texts = (*given.values(), *(rules.values() if isinstance(rules, Mapping) else ()))
        words = re.findall(r"\w+", " ".join(text for text in texts if isinstance(text, str)))
        return Call(function, arguments, {word: caller[word] for word in words if word in caller})

    def again(self, changes: Mapping[str, Any], without: Array | None = None) -> Any:
        """`without` are some rows' positions in the table."""
        arguments = {**self.arguments, **changes}
        if without is not None:
            arguments |= self._without(without)
        # A formula looks its names up where the call is made.
        return eval("_f(**_a)", dict(self.names), {"_f": self.function, "_a": arguments})

    def rows_at(self, positions: Array) -> Array:
        """The table's rows, from positions among them once `counts=` has repeated them."""
        if self.arguments.get("counts") is None:
            return positions
        return np.unique(rows_of_counts(self._column(self.arguments["counts"]), "")[positions])

    def counts_less_one(self, row: int) -> dict[str, Any]:
        """The change to a call with `counts=`, in which a row of the table stands for one fewer."""
        counts = self._column(self.arguments["counts"])
        return {"counts": (counts - (np.arange(len(counts)) == row)).array}

    def rows_where(self, column: str, values: Collection[Any]) -> Array:
        read = read_column(self._column(column), column)
        return np.flatnonzero(pd.Series(read.values).isin(values))

    def _column(self, given: Any) -> pd.Series[Any]:
        data = source.with_index_levels(self.arguments["data"], [given] * isinstance(given, str))
        names = source.column_names(data)
        name = (
            names[0] if not isinstance(given, str) else given if given in names else tidied(given)
        )
        series, index = source.select(data, names, [name])
        return series[name] if isinstance(given, str) else source.aligned(given, "", data, index)

    def _without(self, rows: Array) -> dict[str, Any]:
        data = self.arguments["data"]
        if not isinstance(data, pd.DataFrame):
            names = source.column_names(data)
            data = pd.DataFrame(source.select(data, names, names)[0])
        kept = np.delete(np.arange(len(data)), rows)
        changes: dict[str, Any] = {"data": data.iloc[kept]}
        for option in _BY_ROW:
            given: Any = self.arguments.get(option)
            is_array = np.shape(given) == (len(data),)
            if is_array or isinstance(given, pd.Series):
                own = self._column(given).iloc[kept]
                changes[option] = own if isinstance(given, pd.Series) else own.array
        return changes


class KeptCall:
    """It holds the user's table and learners, and so is not pickled."""

    def __init__(self, call: Call | None = None) -> None:
        self._call = call

    def __reduce__(self) -> tuple[type[KeptCall], tuple[()]]:
        return KeptCall, ()

    def opened(self) -> Call:
        if self._call is None:
            raise TMLEError(
                "robustness() makes the call again, and a pickled result lacks its table. Fit it "
                "again in this process."
            )
        return self._call
