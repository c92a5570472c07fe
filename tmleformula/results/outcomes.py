"""The result of a formula with several outcomes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from tmleformula.errors import TMLEError, listed, naming
from tmleformula.inference.intervals import check_alpha
from tmleformula.inference.joining import side_by_side
from tmleformula.inference.units import Units
from tmleformula.parallel import computing
from tmleformula.report.caption import Caption, joined_caption, joined_origin
from tmleformula.report.columns import TableColumn
from tmleformula.report.paper.effects import effect_table
from tmleformula.report.paper.table import PaperTable
from tmleformula.results.analysed import Analysed
from tmleformula.results.estimates import Estimates, warn_of_poor_overlap
from tmleformula.sample.settle import Settled


@dataclass(frozen=True, repr=False, eq=False)
class SeveralOutcomes(Estimates):
    """The effects on several outcomes, jointly. `res["name"]` is one outcome's own result.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression + therapy ~ exercise | sex", datasets.exercise_depression())
    >>> list(res.params.index), list(res["therapy"].params.index)
    (['depression:exercise', 'therapy:exercise'], ['exercise'])
    """

    _results: Mapping[str, Any]

    def __getitem__(self, outcome: str) -> Any:
        if outcome not in self._results:
            raise KeyError(f"{outcome!r} is not an outcome. They are {listed(self._results, 12)}.")
        return self._results[outcome]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    if not TYPE_CHECKING:  # So that a type checker still refuses names that do not exist.

        def __getattr__(self, name):
            for outcome in () if name.startswith("_") else self:
                if hasattr(type(self[outcome]), name):
                    example = f"res[{outcome!r}].{name}"
                    raise AttributeError(f"{name} is for one outcome at a time, as in {example}.")
                if name in getattr(self[outcome], "_not_offered", ()):
                    getattr(self[outcome], name)  # Which raises, with the reason.
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def with_estimand(self, name: str | None = None, population: object = None) -> SeveralOutcomes:
        """As `TMLEResult.with_estimand`, for every outcome."""
        results = []
        for outcome, result in self._results.items():
            with naming(where := f"For the outcome {outcome}:", where):
                results.append(result._retargeted(name, population))
        warn_of_poor_overlap(*results)
        with computing():
            return several_outcomes(results)

    def compare(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each outcome's `compare()`, under the index level `outcome`."""
        tables = {name: result.compare(alpha) for name, result in self._results.items()}
        if len(self.params) > len(tables):  # Some outcome has several terms, so all name theirs.
            for name, table in tables.items():
                if len(terms := self[name].params.index) == 1:
                    tables[name] = table.assign(term=terms[0]).set_index("term", append=True)
        return pd.DataFrame(pd.concat(tables, names=["outcome"]))

    def effect_table(self, alpha: float = 0.05) -> PaperTable:
        """Each outcome's `effect_table()`, as a section of one table."""
        if not all(isinstance(result, Analysed) for result in self._results.values()):
            raise TMLEError("effect_table() gives each arm's mean, and so is for tmle's results.")
        check_alpha(alpha)
        with computing():
            return effect_table([result._analysis for result in self._results.values()], alpha)

    def to_list(self) -> list[TableColumn]:
        """For maketables: a column for each outcome, with its own N."""
        return [column for result in self._results.values() for column in result.to_list()]

    def _full_caption(self, alpha: float = 0.05) -> Caption:
        captions = {name: result._full_caption(alpha) for name, result in self._results.items()}
        return joined_caption(captions, self.nobs)


def naming_outcome(settled: Settled, outcomes: Sequence[Settled]) -> AbstractContextManager[None]:
    where = f"For the outcome {settled.roles.outcome.label}:" if len(outcomes) > 1 else ""
    return naming(where, where)


def several_outcomes(results: Sequence[Any]) -> SeveralOutcomes:
    """Of results that have `_rows`, `_retargeted` and `compare`."""
    by_name = {result.model.endog_names: result for result in results}
    names = [f"{outcome}:{name}" for outcome, r in by_name.items() for name in r._inference.names]
    caption = replace(
        results[0]._caption,
        outcome=", ".join(by_name),
        nobs=Units.union([result._rows for result in results]).n_rows,
        origin=joined_origin([result._caption.origin for result in results]),
    )
    return SeveralOutcomes(side_by_side([r._inference for r in results], names), caption, by_name)
