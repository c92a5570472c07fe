"""Who follows a strategy, with what weights, and whom those weights cannot stand for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array, own_arm
from tmleformula.designs.longitudinal.history import History
from tmleformula.designs.longitudinal.models import Chances, Models
from tmleformula.engine.rows import Operand, at_least, worked_out
from tmleformula.engine.sequence import most_weight, products
from tmleformula.sample.strategies import Strategy
from tmleformula.targeting.extrapolation import ALMOST_NO_CHANCE

_LEAST_CHANCE = 1e-6  # A forest can predict 0 for what happened.


@dataclass(frozen=True)
class Following:
    """One strategy's. A period has two stages: up to its outcome, and on to the next row."""

    history: History
    models: Models
    strategy: Strategy
    bound: float | None

    def _plans(self, period: int) -> Array:
        """For each level that a unit might take by itself, the one that it is given."""
        cohort = self.history.cohort
        plans = self.strategy.plans[:, cohort.rows_in(period)]
        return np.where(cohort.is_present[period], plans, self.models.treatment.happened[period])

    def _ratios(self, period: int) -> tuple[Operand, Operand]:
        treatment, plans = self.models.treatment, self._plans(period)
        leads_here = 1.0 * (plans == treatment.happened[period])
        g, levels = treatment.by_period[period], np.arange(len(treatment.values[0]))[:, None]
        is_own, total = 1.0 * (levels == treatment.happened[period]), np.ones((1, len(levels)))
        ratio: Operand = 1.0
        if len(plans) == 1 or (leads_here != is_own).any():
            above = leads_here if len(plans) == 1 else total @ (g * leads_here)
            ratio = above / at_least(total @ (g * is_own), _LEAST_CHANCE)
        return ratio * _inverse(self.models.seen, period), _inverse(self.models.staying, period)

    @cached_property
    def omegas(self) -> list[tuple[Operand, Operand]]:
        """For each period, the weights of its two stages."""
        cohort = self.history.cohort
        ratios = [ratio for period in range(cohort.n_periods) for ratio in self._ratios(period)]
        found = products(ratios, cohort.n_units)
        return list(zip(found[::2], found[1::2], strict=True))

    def _uncapped(self, period: int) -> Array:
        return np.asarray(worked_out(self.omegas[period][0], self.history.cohort.n_units)[0])

    def followers(self, period: int) -> Array:
        """Whether each unit has followed it to the end of a period, and was at risk in that."""
        return np.asarray(self.history.cohort.is_seen[period] & (self._uncapped(period) > 0))

    def cap(self, period: int) -> float:
        weights = self.history.cohort.weights
        if self.bound is not None:
            return 1 / self.bound if self.bound else np.inf
        share = np.average(self._uncapped(period) > 0, weights=weights)
        return most_weight(len(weights), share)

    def weights(self, period: int) -> Array:
        """A unit keeps its weight after its event."""
        return np.asarray(
            self.history.cohort.weights * np.minimum(self._uncapped(period), self.cap(period))
        )

    def effective_size(self, period: int) -> float:
        weights = self.weights(period)
        return float(np.nan_to_num(weights.sum() ** 2 / (weights @ weights)))

    def effective_followers(self, period: int) -> float:
        """Unlike `effective_size`, it leaves out the units whose event came earlier."""
        weights = self.weights(period)[self.followers(period)]
        return float(weights.sum() ** 2 / (weights @ weights))

    def unrepresented(self, last: int) -> Array:
        """The share of the population that the weights lose in each period, up to a last one.

        A unit with the weight m, and the chance g of what the strategy asks, hands on at most
        g times the cap.
        """
        if last not in self._lost:
            self._lost[last] = self._losses(last)
        return self._lost[last]

    @cached_property
    def _lost(self) -> dict[int, Array]:
        return {}

    def _losses(self, last: int) -> Array:
        cohort, cap = self.history.cohort, self.cap(last)
        cap = cap if self.bound is not None else max(cap, 1 / ALMOST_NO_CHANCE)
        lost, mass = np.zeros(last + 1), np.ones(cohort.n_units)
        for period in range(last + 1):
            for asked, chances, happened in self._choices(period, is_last=period == last):
                most = np.where(chances > 0, chances * cap, 0)
                lost[period] += np.maximum(mass * asked - most, 0).sum(axis=0) @ cohort.weights
                own = own_arm(asked, happened) / np.maximum(
                    own_arm(chances, happened), _LEAST_CHANCE
                )
                mass = np.minimum(mass * own, cap)
        return np.asarray(lost / cohort.n_units)

    def _choices(self, period: int, *, is_last: bool) -> Iterator[tuple[Array, Array, Array]]:
        """The chance of each class under the strategy and by nature, and the class that came."""
        treatment, plans = self.models.treatment, self._plans(period)
        g = treatment.values[period]
        is_given = plans == np.arange(len(g))[:, None, None]
        yield (is_given * g).sum(axis=1), g, treatment.happened[period]
        for own in (self.models.seen, self.models.staying)[: 2 - is_last]:
            if not own.happened[period].all():
                asked = np.broadcast_to([[0.0], [1.0]], own.values[period].shape)
                yield asked, own.values[period], own.happened[period]


def _inverse(chances: Chances, period: int) -> Operand:
    """1{class 1} over its chance."""
    if chances.happened[period].all():
        return 1.0
    own = np.array([[0.0, 1.0]]) @ chances.by_period[period]
    return 1.0 * chances.happened[period] / at_least(own, _LEAST_CHANCE)
