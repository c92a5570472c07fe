"""The `Sample`: everything that the later layers know about the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tmleformula.arrays import BLOCK_ROWS, Array, sum_blocks
from tmleformula.design_matrix import Design
from tmleformula.formula.roles import Surv
from tmleformula.inference.units import Units
from tmleformula.sample.factors import Factor, find_factors
from tmleformula.sample.variables import Variable


@dataclass(frozen=True)
class Wording:
    """The call in the formula's language, by model: "outcome", "treatment" and "missing"."""

    terms: Mapping[str, tuple[str, ...]]
    defaults: frozenset[str]  # The models that the user did not write.
    arms: tuple[str, ...] = ()  # For each arm, whether a row is in it.
    arm_values: Any = field(default=None, compare=False)  # The column's value in each arm.
    missing_by: str = ""  # The treatment, if each of its arms has a missing model of its own.
    among: str = ""  # Whether a row is in this subgroup.


@dataclass(frozen=True)
class Added:
    """A term that the checks added to a model."""

    code: str
    words: str
    sources: tuple[str, ...]  # The terms that it is made from.


@dataclass(frozen=True)
class Labels:
    """The names that messages and reports use."""

    outcome: str
    treatment: Variable
    instrument: Variable | None
    outcome_terms: tuple[str, ...]
    treatment_terms: tuple[str, ...]
    missing_terms: tuple[str, ...]
    weights: str | None
    surv: Surv | None = None
    wording: Wording = field(default_factory=lambda: Wording({}, frozenset()))
    added: Mapping[str, tuple[Added, ...]] = field(default_factory=dict)  # By checked model.
    terms_as_means: tuple[str, ...] = ()  # Factors whose dummies gave way to their levels' means.
    group: int | None = None  # The subgroup's number.
    within: str = ""  # Such as " in the group sex = F", where the sample is part of a larger one.

    @property
    def exposure(self) -> Variable:
        """The variable whose propensity is modelled: the instrument if there is one."""
        return self.instrument or self.treatment

    def arm(self, arm: int) -> str:
        return f"{self.exposure.name} = {self.exposure.levels[arm]}"


@dataclass(frozen=True)
class FollowUp:
    """A row is at risk after its entry, and up to its exit."""

    exit: Array
    cause: Array  # Of the exit: 0 for censoring, 1 for the event, and from 2 on the competing ones.
    entry: Array | None  # It is minus infinity for a row that is there from the start.
    start: float  # The time from which risks count.

    def take(self, rows: Array) -> FollowUp:
        entry = None if self.entry is None else self.entry[rows]
        return FollowUp(self.exit[rows], self.cause[rows], entry, self.start)


@dataclass(frozen=True)
class Trial:
    """How the arms were assigned at random."""

    term: str  # That of the blocks among the covariates, or empty without any.
    blocks: Array  # Each row's.
    shares: Array  # Of each arm in each block: (arms, blocks)
    is_by_cluster: bool  # Whether each cluster was assigned whole.

    @property
    def chances(self) -> Array:
        """The propensity: (arms, rows)."""
        return self.shares.take(self.blocks, axis=1)


@dataclass(frozen=True)
class Sample:
    """Complete rows, as arrays. With an instrument, the arms or the doses are the instrument's."""

    labels: Labels
    units: Units
    weights: Array  # With mean 1.
    outcome: Array  # Where it is not observed, an observed value stands in, with no weight.
    outcome_values: tuple[float, ...]  # Its two values if it has only two, else empty.
    arm: Array  # All 0 where there is a dose.
    outcome_design: Design
    treatment_design: Design
    additive_design: Design  # Treatment + covariates, whatever the models hold.
    observed: Array | None = None  # Whether a row has an outcome. None when every row has.
    missing_design: Design | None = None  # It lacks arms if each has a model of its own.
    uptake: Array | None = None  # The treatment's values, when there is an instrument.
    dose: Array | None = None  # A numeric treatment or instrument.
    follow_up: FollowUp | None = None  # The outcome is then whether it ended in the event.
    tiny_levels: Array | None = None  # Each row's, if the outcome model has such a factor.
    unshrunk_terms: tuple[str, ...] = ()  # Factors of the default `missing_design`.
    trial: Trial | None = None
    instruments: Design | None = None  # If there are several. `dose` is then the treatment.

    @property
    def n_rows(self) -> int:
        return len(self.arm)

    @property
    def n_arms(self) -> int:
        return max(len(self.labels.exposure.levels), 1)

    @property
    def is_binary(self) -> bool:
        return self.outcome_values == (0, 1)

    @property
    def observed_weights(self) -> Array:
        return self.weights if self.observed is None else self.weights * self.observed

    def arm_totals(self, values: Array | None = None) -> Array:
        """Each arm's sum of values, or count of rows."""

        if self.n_rows <= BLOCK_ROWS:
            return np.bincount(self.arm, values, self.n_arms)

        def totals(rows: slice) -> list[Array]:  # By blocks, as bincount copies to wider types.
            own = None if values is None else values[rows]
            return [np.bincount(self.arm[rows], own, self.n_arms)]

        return sum_blocks(totals, self.n_rows)[0]

    @cached_property
    def factors(self) -> list[Factor]:
        """The categorical covariates of the outcome's and the treatment's models."""
        factors = find_factors(self.outcome_design)
        if self.treatment_design.is_start_of(self.outcome_design):
            return factors
        terms = {factor.term for factor in factors}
        return factors + [f for f in find_factors(self.treatment_design) if f.term not in terms]

    def has_counterpart(self) -> Array:
        """Whether each of a row's levels, of the categorical covariates, holds another arm too."""
        found = np.ones(self.n_rows, bool)
        for factor in self.factors if self.n_arms > 1 else []:
            found &= ~factor.is_uniform(self.arm, self.observed)
        return found

    def take(self, rows: Array, factors: Array | float = 1.0) -> Sample:
        """The rows at the given positions, with their weights times `factors`."""

        def taken(values: Array | None) -> Array | None:
            return None if values is None else values[rows]

        observed, outcome = taken(self.observed), self.outcome[rows]
        if observed is not None and len(rows):
            outcome = np.where(observed, outcome, outcome[observed.argmax()])
        weights = self.weights[rows] * factors
        outcome_design = self.outcome_design.take(rows)

        def design(whole: Design) -> Design:
            """Designs that share their columns still do, so those are copied only once."""
            if whole is self.outcome_design:
                return outcome_design
            is_shared = whole.shared is self.outcome_design.shared and not whole.arms
            return outcome_design.without_arms() if is_shared else whole.take(rows)

        return replace(
            self,
            units=self.units.take(rows),
            weights=weights * (len(rows) / weights.sum()) if len(rows) else weights,
            outcome=outcome,
            arm=self.arm[rows],
            outcome_design=outcome_design,
            treatment_design=design(self.treatment_design),
            additive_design=design(self.additive_design),
            observed=None if observed is None or observed.all() else observed,
            missing_design=None if self.missing_design is None else design(self.missing_design),
            uptake=taken(self.uptake),
            dose=taken(self.dose),
            tiny_levels=taken(self.tiny_levels),
            follow_up=self.follow_up and self.follow_up.take(rows),
            instruments=self.instruments and self.instruments.take(rows),
            trial=self.trial and replace(self.trial, blocks=self.trial.blocks[rows]),
        )
