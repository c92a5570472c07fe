"""A finished call: each subgroup's fitted weights, and each strategy's means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tmleformula.designs.longitudinal.checking import with_checked_models
from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.estimate import by_regression, by_sequence, check_followed
from tmleformula.designs.longitudinal.history import History, with_history
from tmleformula.designs.longitudinal.models import Models
from tmleformula.designs.longitudinal.reading.table import Reading
from tmleformula.designs.longitudinal.support import Following
from tmleformula.errors import EstimationError, TMLEError
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.inference.sources import FromInfluence, infer
from tmleformula.sample.variables import Variable
from tmleformula.study.analysis import joined_groups, naming_group
from tmleformula.study.contract import Options, without_error
from tmleformula.study.estimands import check_suits_outcome

Method = Callable[[Following, int], Estimate]


@dataclass(frozen=True)
class Part:
    """One subgroup's."""

    history: History
    models: Models
    means: Estimate  # For each strategy, each horizon.
    unrepresented: tuple[float, ...]  # For each strategy, its share at the last horizon.

    @property
    def cohort(self) -> Cohort:
        return self.history.cohort

    def followings(self, options: Options) -> list[Following]:
        return _followings(self.history, self.models, options)


@dataclass(frozen=True)
class Analysis:
    reading: Reading
    options: Options
    parts: tuple[Part, ...]

    @property
    def horizons(self) -> tuple[int, ...]:
        return self.reading.horizons

    def inference(self, by_group: Sequence[Estimate] | None = None) -> FromInfluence:
        """The estimand, from each subgroup's means."""
        cohort, estimand, found = self.reading.cohort, self.options.estimand, []
        name, levels = (
            cohort.rows.labels.treatment.name,
            tuple(own.name for own in cohort.strategies),
        )
        strategies = Variable(name, levels, tuple(f"{name}[T.{own}]" for own in levels[1:]), True)
        suffixes = [f":time[{cohort.name(period)}]" for period in self.horizons]
        as_risks = cohort.rows.is_binary and self.options.vcov == "hc3"
        for means in by_group or [part.means for part in self.parts]:
            found.append([estimand.of_levels(means, strategies, suffixes, as_risks=as_risks)])
        return infer(joined_groups(found, self.reading.groups))


def analyse(reading: Reading, options: Options, depth: int | None) -> Analysis:
    whole, groups = reading.whole, reading.groups
    horizons, parts = reading.horizons, []
    check_estimand(whole, options)
    for group, units in enumerate([None] if groups is None else groups.rows()):
        cohort = whole
        if groups is not None and units is not None:
            cohort = whole.take(units)
            cohort = replace(
                cohort, rows=replace(cohort.rows, labels=groups.labels(whole.rows.labels, group))
            )
        with naming_group(cohort.rows):
            cohort = cohort if depth is None else with_history(cohort, depth)
            history, models = with_checked_models(
                History(cohort, cohort.since(reading.first), depth), options.learning
            )
            followings = _followings(history, models, options)
            for following in followings:
                check_followed(following, horizons[-1])
            means = means_by(partial(by_sequence, options=options), followings, horizons)
            shares = tuple(float(own.unrepresented(horizons[-1]).sum()) for own in followings)
            parts.append(Part(history, models, means, shares))
    return Analysis(reading, options, tuple(parts))


def _followings(history: History, models: Models, options: Options) -> list[Following]:
    return [
        Following(history, models, own, options.propensity_bound)
        for own in history.cohort.strategies
    ]


def means_by(method: Method, followings: Sequence[Following], horizons: Sequence[int]) -> Estimate:
    return stack([method(following, horizon) for following in followings for horizon in horizons])


def check_estimand(cohort: Cohort, options: Options) -> None:
    estimand = options.estimand
    if estimand.name not in ("ate", "rd", "rr", "or", "means"):
        raise TMLEError(
            f'estimand="{estimand.name}" cannot apply: strategies are compared for everyone, by '
            '"ate", "rd", "rr", "or" or "means".'
        )
    if estimand.is_contrast and len(cohort.strategies) < 2:
        raise TMLEError(
            'One strategy has nothing to be compared with. Add another, or pass estimand="means".'
        )
    check_suits_outcome(estimand, cohort.rows)


def checked_inference(analysis: Analysis) -> FromInfluence:
    cohort = analysis.reading.cohort
    for part in analysis.parts if analysis.options.estimand.is_ratio else ():
        if (values := part.means.value).min() <= 0:
            raise EstimationError(
                f"A ratio needs positive means, and that of the strategy "
                f'{part.means.names[values.argmin()]!r} is {values.min():.4g}. Use estimand="ate".'
            )
    inference = analysis.inference()
    if not (is_known := (inference.std_error > 0) | inference.follows(Rule.RISK)).all():
        raise EstimationError(
            f"{inference.names[is_known.argmin()]} has no standard error: up to then the "
            f"strategies are the same, or {cohort.rows.labels.outcome} is for all who follow them."
        )
    return inference


def compare(analysis: Analysis) -> dict[str, FromInfluence]:
    """The familiar estimators, on the same units, fits and sandwich. Then TMLE."""
    options = replace(analysis.options, vcov=analysis.options.comparator_vcov)
    methods: dict[str, Method] = {
        "Unadjusted": partial(by_sequence, options=options, method="Unadjusted"),
        "Regression": partial(by_regression, options=options),
        **{
            name: partial(by_sequence, options=options, method=name)
            for name in ("G-formula", "IPW")
        },
    }
    by_group, found = [part.followings(options) for part in analysis.parts], {}
    for name, method in methods.items():
        means = [means_by(method, followings, analysis.horizons) for followings in by_group]
        if options.learning.folds is not None and name in ("G-formula", "IPW"):
            means = [*map(without_error, means)]  # No theory says how large a learner's error is.
        found[name] = analysis.inference(means)
    return {**found, "TMLE": analysis.inference()}
