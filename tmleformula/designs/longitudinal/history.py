"""What each model sees of a unit's past. See docs/method/sequences.md."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array, Selection, take_rows
from tmleformula.design_matrix import Column, Design
from tmleformula.design_parts import Part, Sparse
from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.sample.strategies import Strategy


def with_history(cohort: Cohort, depth: int) -> Cohort:
    """Each model that the user did not write gains the past of the covariates and the outcome."""
    rows, (columns, values) = cohort.rows, _varying(cohort)
    if not columns:
        return cohort
    past = summaries(values, depth).reshape(-1, cohort.is_present.size)
    past = (
        past
        if rows.n_rows == cohort.is_present.size
        else past.compress(cohort.is_present.ravel(), axis=1)
    )
    named = [
        *(_earlier(c, back) for back in range(1, depth + 1) for c in columns),
        *(_earlier(c, None) for c in columns),
    ]

    def widened(design: Design, model: str) -> Design:
        is_default = model in ("additive", *rows.labels.wording.defaults)
        return design.with_shared(past, named) if is_default else design

    models = ("outcome", "treatment", "missing", "additive")
    designs = {
        f"{model}_design": widened(getattr(rows, f"{model}_design"), model) for model in models
    }
    return replace(cohort, rows=replace(rows, **designs))  # type: ignore[arg-type]


def _varying(cohort: Cohort) -> tuple[list[Column], Array]:
    """The columns that change within a unit, and the outcome: (columns, periods, units)."""
    found = [
        (column, on_grid - own.mean())  # So that 0, where there is no past, is a typical value.
        for column, own in cohort.rows.additive_design.dense_covariates()
        if not column.sources and ((on_grid := cohort.on_grid(own)) != on_grid[0]).any()
    ]
    if not cohort.is_survival and cohort.is_measured[:-1].any():
        name = cohort.rows.labels.outcome
        found.append((Column(name, name, code=name), cohort.centred_outcome))
    return [column for column, _ in found], np.array([own for _, own in found])


def _earlier(column: Column, back: int | None) -> Column:
    """Only a value of one period can have a curve or a product."""
    if back is None:
        return Column(f"earlier {column.name}", f"earlier {column.term}")
    name, term = (f"lag({own}{f', {back}' * (back > 1)})" for own in (column.name, column.term))
    return Column(name, term, code=column.code and name)


def summaries(values: Array, depth: int) -> Array:
    """From (columns, periods, units), the last few periods' values and the mean of all before.

    They are 0 where there are none.
    """
    found, size = np.zeros((depth + 1, *values.shape)), values.shape[1]
    for back in range(1, min(depth + 1, size)):
        found[back - 1, :, back:] = values[:, :-back]
    total = np.zeros(values[:, 0].shape)
    for count, period in enumerate(range(depth + 1, size), 1):
        total += values[:, count - 1]
        np.divide(total, count, out=found[depth, :, period])
    return found.reshape(-1, *values.shape[1:])


@dataclass(frozen=True)
class History:
    """A cohort whose designs have the past that `with_history` adds, unless `depth` is None.

    The earlier treatments are added here, since a strategy may set them. With no depth, so is all
    of each period's past.
    """

    whole: Cohort  # With any periods that serve only as history.
    cohort: Cohort  # From the first in which the strategies act.
    depth: int | None

    def is_default(self, model: str) -> bool:
        return model in self.cohort.rows.labels.wording.defaults

    def _dummies(self, arm: Array) -> Array:
        """With those of the periods that serve only as history."""
        arm = np.vstack([self.whole.arm[: self.cohort.first], arm])
        return np.asarray(arm == np.arange(1, self.cohort.rows.n_arms)[:, None, None])

    def earlier_treatments(self, arm: Array) -> Array:
        """(columns, periods, units)"""
        assert self.depth is not None
        return np.ascontiguousarray(
            summaries(self._dummies(arm), self.depth)[:, self.cohort.first :]
        )

    @property
    def previous(self) -> Array:
        """Each unit's level in the period before, or -1 where none is known: (periods, units)."""
        before = self.whole.arm[self.cohort.first - 1]
        is_known = self.cohort.first and np.ptp(before) > 0
        return np.vstack([before if is_known else np.full_like(before, -1), self.cohort.arm[:-1]])

    @cached_property
    def treatments(self) -> Array:
        return self.earlier_treatments(self.cohort.arm)

    def _treatments_before(self, period: int, arm: Array | None = None) -> Array:
        if self.depth is None:
            own = self._dummies((self.cohort.arm if arm is None else arm)[:period])
            return own.reshape(-1, self.cohort.n_units).astype(float)
        return (self.treatments if arm is None else self.earlier_treatments(arm))[:, period]

    def _whole_past(self, design: Design, period: int, rows: Selection) -> Design:
        (columns, values), now = _varying(self.whole), self.cohort.first + period
        found = [
            (_earlier(column, now - then), own[then])
            for then in range(now)
            for column, own in zip(columns, values, strict=True)
        ]
        if not found:
            return design
        return design.with_shared(
            take_rows(np.array([own for _, own in found]), rows), [c for c, _ in found]
        )

    def weights_design(self, model: str, periods: Array, units: Array, *, after: bool) -> Design:
        """For some cells of the grid. A model of what comes `after` the outcome sees that too."""
        cohort = self.cohort
        design: Design = getattr(cohort.rows, f"{model}_design").take(cohort.latest[periods, units])
        design = Design(design.columns, design.parts)  # It predicts only as observed.
        if self.is_default(model):
            if self.depth is None:
                design = self._whole_past(design, int(periods[0]), units)
                past = self._treatments_before(periods[0])[:, units]
            else:
                past = self.treatments.reshape(len(self.treatments), -1).take(
                    periods * cohort.n_units + units, axis=1
                )
            if after and not cohort.is_survival:
                past = np.vstack([past, cohort.centred_outcome[periods, units]])
            if len(past := past[np.ptp(past, axis=1) > 0]):
                design = design.with_shared(past, _numbered(len(past)))
        present = np.flatnonzero(is_used := np.bincount(periods) > 0)
        codes = (is_used.cumsum() - 1)[periods]
        if len(present) == 1:
            return design
        columns = [Column(cohort.when(t), cohort.periods.column) for t in present[1:]]
        return design.with_shared(
            Sparse(np.maximum(codes - 1, 0), 1.0 * (codes > 0), len(columns)), columns
        )

    @cached_property
    def _rows_by_period(self) -> dict[int, Design]:
        return {}

    def _rows_in(self, period: int) -> Design:
        """Every unit's, with an arm for each level. All strategies and horizons share them."""
        if period not in self._rows_by_period:
            design = self.cohort.rows.outcome_design.take(self.cohort.rows_in(period))
            if self.depth is None and self.is_default("outcome"):
                design = self._whole_past(design, period, slice(None))
            self._rows_by_period[period] = design
        return self._rows_by_period[period]

    def planned(self, strategy: Strategy, period: int | slice) -> Array:
        """The level that a strategy gives each unit, whose own is as observed."""
        rows = self.cohort.latest[period]
        if len(strategy.plans) == 1:
            return np.asarray(strategy.plans[0][rows])
        return np.asarray(strategy.plans[self.cohort.arm[period], rows])

    def outcome_design(
        self, period: int, strategy: Strategy | None, *, sets_past: bool = False
    ) -> Design:
        """With two arms: as observed, and as a strategy would treat this period, or all so far."""
        design, observed = self._rows_in(period), self.cohort.arm[period]
        levels = observed if strategy is None else self.planned(strategy, period)
        parts = tuple(_chosen(versions, levels) for versions in zip(*design.arms, strict=True))
        if not self.is_default("outcome"):
            return replace(design, arms=(design.varying, parts))
        past = planned_past = self._treatments_before(period)
        if strategy is not None and sets_past:
            planned_past = self._treatments_before(period, self.planned(strategy, slice(None)))
            design = _without_copies(
                design, past[:, self.cohort.is_present[period]], self.cohort.is_present[period]
            )
        varying = (*design.varying, past) if len(past) else design.varying
        planned = (*parts, planned_past) if len(past) else parts
        return Design(
            (*design.columns, *_numbered(len(past))), design.shared, varying, (varying, planned)
        )

    def dropout_design(self, period: int) -> Design:
        """As the period ends, when its outcome is known."""
        design, cohort = self.outcome_design(period, None), self.cohort
        if cohort.is_survival or not cohort.is_measured[period] or not self.is_default("outcome"):
            return design
        name = cohort.rows.labels.outcome
        return design.with_shared(cohort.centred_outcome[period][None], [Column(name, name)])


def _numbered(count: int) -> list[Column]:
    return [Column(name, name) for name in (f"history {j}" for j in range(1, count + 1))]


def _chosen(versions: tuple[Part, ...], levels: Array) -> Part:
    """From a part's version for each level, each row's own."""
    first = versions[0]
    if isinstance(first, Sparse):
        codes, values = (
            np.array([getattr(own, name) for own in versions]) for name in ("codes", "values")
        )
        places = (levels, np.arange(len(levels)))
        return Sparse(codes[places], values[places], first.width, first.is_factor)
    if levels.min() == levels.max():
        return versions[int(levels[0])]
    return np.asarray(
        np.take_along_axis(np.array(versions), levels[None, None].astype(np.intp), 0)[0]
    )


def _without_copies(design: Design, treatments: Array, rows: Array) -> Design:
    """A covariate that repeats an earlier treatment, which a strategy sets, becomes 0."""

    def kept(part: Part) -> Part:
        if isinstance(part, Sparse):
            return part
        is_copy = [
            np.ptp(own[rows]) > 0 and (np.ptp(treatments - own[rows], axis=1) < 1e-9).any()
            for own in part
        ]
        return np.asarray(part * ~np.array(is_copy)[:, None]) if any(is_copy) else part

    return replace(design, shared=tuple(map(kept, design.shared)))
