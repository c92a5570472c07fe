"""What a study design is given, and what it must provide."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.joint import JointTest
from tmleformula.inference.sources import FromInfluence
from tmleformula.nuisance.fit import Fits, Learning, Nuisances
from tmleformula.nuisance.task import Task
from tmleformula.sample.record import Sample
from tmleformula.study.call import KeptCall
from tmleformula.study.estimands import Estimand, find_population
from tmleformula.study.projection import Terms
from tmleformula.targeting.clever import Weighting, weigh
from tmleformula.targeting.extrapolation import Extrapolation, Gaps

if TYPE_CHECKING:
    from tmleformula.study.analysis import Analysis

_Function = TypeVar("_Function")


@dataclass(frozen=True)
class Options:
    """A call's checked options, other than those that say what the sample is."""

    learning: Learning
    estimand: Estimand
    vcov: str = "hc3"
    population: object = None
    fluctuation: str | None = None  # None until a run has chosen one.
    trim: float | None = None
    propensity_bound: float | None = None
    outcome_bounds: tuple[float, float] | None = None
    times: tuple[float, ...] | None = None
    extrapolation: Extrapolation | None = None  # Where a run has found that overlap fails.
    call: tuple[tuple[str, str], ...] = ()  # Each option as it was given, for `pool` to compare.
    chosen_by: Weighting | None = None  # That which chose the fluctuation, while it can be reused.
    kept_call: KeptCall = field(default_factory=KeptCall)
    repeat: int = 0  # Which split into folds the fits at hand are from.

    def weighting(self, sample: Sample, fits: Fits) -> Weighting:
        """The clever covariate for the population that these options ask for."""
        known = self.chosen_by
        if known is not None and known.sample is sample and known.fits is fits:
            return known
        population = find_population(self.estimand, self.population, sample.labels)
        return weigh(sample, fits, population, self.propensity_bound)

    def refuse(self, *names: str, reason: str) -> None:
        """Raise if any of these options was given."""
        if given := [name for name in names if getattr(self, name) is not None]:
            raise TMLEError(f"{given[0]}= cannot apply: {reason}. Leave it out.")

    @property
    def unrepresented(self) -> Array | None:
        """The rows to allow for. Only "hc3" does, as the others are other programs' intervals."""
        return self.extrapolation.rows if self.extrapolation and self.vcov == "hc3" else None

    @property
    def comparator_vcov(self) -> str:
        """Only AIPW shares TMLE's efficient influence function, so the others need a sandwich."""
        return "hc0" if self.vcov == "eif" else self.vcov


def _no_more_fits(sample: Sample, nuisances: Nuisances, options: Options) -> Nuisances:
    return nuisances


def _missing_outcomes(sample: Sample, fits: Fits, options: Options) -> Gaps | None:
    if (known := sample.observed) is None:
        return None
    return Gaps(known, (sample.arm_totals(known) / sample.arm_totals())[sample.arm] - known)


@dataclass(frozen=True)
class Part:
    """What a design says in the summary. A fact is a label and a text."""

    estimand: str  # Its short name, such as "ATE".
    outcome: str
    treatment: str
    size: tuple[str, str]  # Beside the treatment, such as the number treated.
    effect: str  # Such as "average effect".
    population: str | None  # Whom it is for, or None for everyone.
    facts: tuple[tuple[str, str], ...]
    notes: tuple[str, ...] = ()
    compares_groups: bool = True  # Whether the summary tests that all subgroups' rows are equal.
    measure: str = ""  # What the effect is a change in, if not in the outcome's mean or chance.


@dataclass(frozen=True)
class Answer:
    """To a further question that is asked of a result."""

    analysis: Analysis  # With the rows that it rests on, and the estimand that its rows are.
    inference: FromInfluence
    part: Part
    places: tuple[float, ...] = ()  # For a curve: the doses, or the levels of the quantiles.
    warning: str | None = None  # Of poor overlap.
    outcome: str | None = None  # Its name, if it is not the call's.


@dataclass(frozen=True)
class Observed:
    """The outcome as the rows show it, at one horizon if it has several."""

    suffix: str  # Of its estimates' names.
    when: str  # Such as "Up to day 365", or empty.
    values: Array
    scores: Array  # What a randomisation test compares. They do not depend on the arms.


def _as_observed(sample: Sample, options: Options) -> list[Observed]:
    return [Observed("", "", sample.outcome, sample.outcome)]


Names: TypeAlias = Mapping[str, Any]  # The user's own, which a formula may call.
Statistic: TypeAlias = Callable[[Sample, Fits, Options], Estimate]
_NOT_OFFERED = "This design does not offer it."


@dataclass(frozen=True)
class StudyDesign:
    """A design's functions. Each is for one outcome, in one subgroup, from one set of fits.

    In place of a function that it lacks, it has the reason, which `offered` raises.
    """

    # Refuses what cannot apply, and fills in defaults. It sees the whole sample, then each part.
    prepare: Callable[[Sample, Options], Options]
    tasks: Callable[[Sample, Options], list[Task]]
    estimate: Statistic
    comparators: Callable[[Sample, Fits, Options], dict[str, Estimate]]
    predictions: Callable[[Sample, Fits, Options], dict[str, Array]]  # A value for each row.
    more_fits: Callable[[Sample, Nuisances, Options], Nuisances] = _no_more_fits  # Not `Task`s.
    gaps: Callable[[Sample, Fits, Options], Gaps | None] = _missing_outcomes
    describe: Callable[[Analysis, float], Part] | str = _NOT_OFFERED  # For a level alpha.
    projection: Projection | str = _NOT_OFFERED  # For `heterogeneity`.
    confounding: Statistic | str = _NOT_OFFERED  # The five quantities of `sensitivity`.
    residuals: Callable[[Sample, Fits], tuple[Array, Array]] | str = _NOT_OFFERED  # For a plot.
    strategies: Callable[[Analysis, Mapping[str, Any], Names], Answer] | str = _NOT_OFFERED
    dose_response: Callable[[Analysis, Array | None], Answer] | str = _NOT_OFFERED
    quantiles: Callable[[Analysis, Array], Answer] | str = _NOT_OFFERED
    mediation: Callable[[Analysis, str, Names], Answer] | str = _NOT_OFFERED
    observed: Callable[[Sample, Options], list[Observed]] = _as_observed
    stages: Stages | str = "That needs an instrument, as in y ~ [a ~ z] | x."
    has_arm_means: bool = False  # Whether it compares the treatment's arms by their mean outcomes.


@dataclass(frozen=True)
class Projection:
    """How a design fits its effect on some terms."""

    estimate: Callable[[Terms, Sample, Fits, Options], Estimate]
    # Each row's weight in the population, and by name those of the rows that must bear on a term.
    support: Callable[[Sample, Fits, Options], tuple[Array, dict[str, Array]]]


@dataclass(frozen=True)
class Stages:
    """What a design with instruments can show of them."""

    strengths: Callable[[Analysis], Array]  # The first stage's F, in each subgroup.
    first_stage: Callable[[Analysis], Answer]
    reduced_form: Callable[[Analysis], Answer]
    compliers: Callable[[Analysis, str, Names], Answer]
    overidentification: Callable[[Analysis], JointTest]


def offered(function: _Function | str) -> _Function:
    if isinstance(function, str):
        raise TMLEError(function)
    return function


def without_error(estimate: Estimate) -> Estimate:
    """The same numbers, with no standard error."""
    return estimate.mapped(estimate.value, np.nan).with_rule(estimate.rules[0].symmetric)


def undefined(names: Sequence[str], sample: Sample) -> Estimate:
    """What a comparator gives where it has no estimate."""
    influence = np.full((len(names), sample.n_rows), np.nan)
    return Estimate.of(names, np.full(len(names), np.nan), influence, sample.units)
