"""The effect that runs through some mediators, and the rest. See docs/method/questions.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.designs.arms.describe import model_facts, model_notes, outline
from tmleformula.engine.equations import predicted
from tmleformula.engine.rows import Operand, at_least, worked_out
from tmleformula.engine.sequence import Sequenced, Stage, in_arm, in_two_arms, sequence
from tmleformula.errors import DataError, listed, naming
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.inference.sources import infer
from tmleformula.nuisance.fit import Fits, Nuisances
from tmleformula.report.added import described_additions
from tmleformula.report.layout import Fact
from tmleformula.report.overlap import allowing, overlap_notes
from tmleformula.sample.cells import check_events
from tmleformula.sample.mediators import Mediators, read_mediators, with_mediators
from tmleformula.sample.record import Sample
from tmleformula.sample.small_levels import find_tiny_factors
from tmleformula.sample.without import design_without
from tmleformula.study.analysis import Analysis, analyse, joined_groups, naming_group, retargeted
from tmleformula.study.contract import Answer, Names, Options
from tmleformula.study.further import (
    LEAST_CHANCE,
    are_chances,
    as_estimand,
    check_can_fit_more,
    fit_more,
    lost_beyond,
    mean_of,
)
from tmleformula.study.run import Run, fit_sharing, with_checked_models
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.extrapolation import ALMOST_NO_CHANCE, MAX_SHARE

_ROWS = ("total", "direct", "indirect", "share")


@dataclass(frozen=True)
class Mediated:
    """The call's models, and the same with the mediators among their covariates."""

    weighting: Weighting
    wider: Sample
    fits: Fits  # Of `wider`.
    terms: tuple[str, ...]

    @property
    def cap(self) -> float:
        floor = self.weighting.overlap.floors.min()
        return float(1 / floor if floor else np.inf)

    def clever(self, arm: int) -> Operand:
        """It makes one arm's covariates those of the population, whoever has an outcome."""
        weighting = self.weighting
        if "missing" in weighting.fits:
            weighting = weighting.without("missing")
        return in_arm(weighting.formulas.clever, arm, self.wider.n_arms)

    def omega(self, arm: int, giver: int) -> Operand:
        """It gives one arm's rows with an outcome those covariates, and the giver's mediators."""
        omega, n_arms = self.clever(giver), self.wider.n_arms
        if arm != giver:
            e = at_least(predicted(self.fits["treatment"]), LEAST_CHANCE)
            omega = omega * in_arm(e, giver, n_arms) / in_arm(e, arm, n_arms)
        if "missing" in self.fits:
            seen = at_least(predicted(self.fits["missing"]), LEAST_CHANCE)
            omega = omega / in_arm(seen, arm, n_arms)
        return omega

    def mean(self, arm: int, giver: int, options: Options) -> Sequenced:
        """Of the outcome in one arm, with the mediators that the giver's arm would bring."""
        sample, fit = self.weighting.sample, self.fits["outcome"]
        plain = design_without(self.wider.outcome_design, self.terms)
        history = replace(plain, arms=(plain.varying, plain.arms[giver]))
        everyone, is_known = np.ones(sample.n_rows, bool), sample.observed_weights > 0
        stages = [
            Stage(history, everyone, self.clever(giver) * (sample.arm == giver), name="mediated"),
            Stage(
                in_two_arms(fit, sample.arm, arm),
                is_known,
                self.omega(arm, giver) * (sample.arm == arm),
            ),
        ]
        return sequence(
            stages,
            sample.outcome,
            sample.weights,
            is_risk=are_chances(sample, fit),
            cap=self.cap,
            fit=lambda task: fit_more(task, sample, options),
            members=self.weighting.formulas.members,
        )

    def lost(self, arm: int) -> float:
        """The share of the population whose mediators without treatment this arm hardly has."""
        sample = self.weighting.sample
        clever, omega = (
            worked_out(own, sample.n_rows)[0] for own in (self.clever(0), self.omega(arm, 0))
        )
        masses = sample.weights * clever * (sample.arm == 0)
        share = lost_beyond(max(self.cap, 1 / ALMOST_NO_CHANCE), omega, masses / masses.sum())
        return share if share > MAX_SHARE else 0.0


def mediation(analysis: Analysis, right_side: str, caller: Names) -> Answer:
    check_can_fit_more(analysis, "mediation()")
    mediators = read_mediators(analysis.study, right_side, caller)
    asked = as_estimand(analysis, "ate").options
    if mediators.study.sample is not analysis.study.sample:
        analysis = analyse(analysis.design, mediators.study, asked)
    elif not analysis.options.estimand.is_difference:
        analysis = retargeted(analysis, asked)
    analysis = replace(analysis, study=mediators.study)
    by_group, widened, lost = [], [], 0.0
    for run in analysis.runs:
        with naming_group(run.sample):
            wider, nuisances = _fit(run, mediators)
            by_group.append(_decomposed(run, wider, nuisances, mediators.terms))
        widened.append(wider)
        given = Mediated(run.weighting(), wider, nuisances.averaged(), mediators.terms)
        lost = max(lost, *map(given.lost, range(1, wider.n_arms)))
    part = outline(analysis)
    part = replace(
        part,
        estimand=f"{part.estimand}, decomposed",
        effect="average effect, and its part that runs through the mediators,",
        facts=tuple(_facts(analysis, mediators, widened)),
        notes=(_assumption(analysis, mediators), *model_notes(analysis), *overlap_notes(analysis)),
        compares_groups=False,
    )
    inference = infer(joined_groups(by_group, analysis.study.groups))
    return Answer(analysis, inference, part, warning=_warning(analysis, lost))


def _fit(run: Run, mediators: Mediators) -> tuple[Sample, Nuisances]:
    sample = run.sample
    check_events(sample, "the effect cannot be decomposed.")
    own = mediators.design.take(sample.units.places_in(mediators.study.sample.units))
    if not (own.variances() > 0).any():
        raise DataError(
            f"{listed(mediators.terms)} is the same in every row{sample.labels.within}."
        )
    if tiny := find_tiny_factors(own):
        raise DataError(
            f"Most levels of the mediator {tiny[0].term}{sample.labels.within} have too few rows "
            "to learn how often each arm has them. Merge levels."
        )
    fits, indices = run.nuisances.averaged(), {}
    if sample.additive_design.without_arms().width > 1:
        named = {"the expected outcome": "outcome", "the propensity": "treatment"}
        indices = {words: fits[name].predictions[0] for words, name in named.items()}
    with naming("mediators", "With the mediators among the covariates:"):
        wider = with_mediators(sample, own, indices)
        wider, fitted = with_checked_models(run.design, wider, run.options, None)
        return wider, fitted or fit_sharing(run.design, wider, run.options)


def _decomposed(
    run: Run, wider: Sample, nuisances: Nuisances, terms: tuple[str, ...]
) -> list[Estimate]:
    """For each repeat. The total is the result's own estimate."""
    arms = range(1, wider.n_arms)

    def indirect(sample: Sample, fits: Fits, options: Options) -> Estimate:
        own, own_fits = wider, nuisances.repeats[options.repeat]
        if sample is not run.sample:  # A replicate of the stratified jackknife.
            own = replace(wider.take(sample.units.places_in(wider.units)), weights=sample.weights)
            own_fits = fit_sharing(run.design, own, options).repeats[0]
        given = Mediated(options.weighting(sample, fits), own, own_fits, terms)
        return stack([_indirect(given, arm, options) for arm in arms])

    levels = wider.labels.exposure.levels
    names = [row + f"[T.{levels[arm]}]" * (len(arms) > 1) for row in _ROWS for arm in arms]
    order = np.arange(len(names)).reshape(len(_ROWS), -1).T.ravel()
    by_repeat = []
    for total, through in zip(run.estimates, run.apply(indirect), strict=True):
        through = replace(through, df=np.minimum(through.df, total.df))
        share = (through / total).with_rule(
            Rule.ANDERSON_RUBIN, (through, total.with_rule(Rule.WALD))
        )
        by_repeat.append(stack([total, total - through, through, share]).named(names)[order])
    return by_repeat


def _indirect(given: Mediated, arm: int, options: Options) -> Estimate:
    """Y(a, M(a)) - Y(a, M(0))."""
    sample, members = given.weighting.sample, given.weighting.members
    own, crossed = given.mean(arm, arm, options), given.mean(arm, 0, options)
    first, second = (mean_of(found, "indirect", sample, options.vcov) for found in (own, crossed))
    if options.vcov != "hc3":
        return first - second
    lacking = 0.0 if options.unrepresented is None else options.unrepresented[[0, arm]].sum(axis=0)
    shares = [np.sum(lacking * members) / members.sum(), given.lost(arm)]
    return (first - second).allowing(np.array([shares @ np.sqrt(crossed.variances)]))


def _facts(analysis: Analysis, mediators: Mediators, widened: list[Sample]) -> Iterator[Fact]:
    labels = analysis.study.sample.labels
    treated = labels.arm(1) if len(labels.exposure.levels) == 2 else "that arm"
    yield "Mediators", " + ".join(mediators.terms)
    yield (
        "Indirect",
        f"under {treated}, the change as they move from their values under {labels.arm(0)}",
    )
    yield "Direct", f"the effect with them held at their values under {labels.arm(0)}"
    yield from model_facts(analysis)
    yield "With mediators", "the same models, where the outcome's has a slope on each in each arm"
    if any(own for sample in widened for own in sample.labels.added.values()):
        for _, text in described_additions([sample.labels for sample in widened], {}):
            yield "With mediators", f"added {text}"


def _assumption(analysis: Analysis, mediators: Mediators) -> str:
    labels = analysis.study.sample.labels
    return (
        f"As causes, the parts need more than the total does: that given {labels.exposure.name} "
        f"and the covariates, nothing else moves both {labels.outcome} and the mediators "
        f"({listed(mediators.terms)}), whether it came before {labels.exposure.name} or after. "
        "Randomising the treatment does not ensure that. Without it, indirect is only the part "
        "of the gap that the mediators account for."
    )


def _warning(analysis: Analysis, lost: float) -> str | None:
    if not lost:
        return None
    return (
        f"Poor overlap: under {analysis.study.sample.labels.arm(0)}, {lost:.1%} of the population "
        "has mediators that treated rows like them almost never have, so the two parts lean on "
        f"the outcome model's extrapolation. {allowing(analysis.options.vcov)}"
    )
