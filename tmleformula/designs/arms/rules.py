"""The mean outcome when a rule gives each row its arm. See docs/method/questions.md."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, own_arm
from tmleformula.engine.equations import predicted
from tmleformula.engine.rows import Operand, at_least
from tmleformula.engine.sequence import Stage, in_arm, in_two_arms, sequence
from tmleformula.errors import DataError, TMLEError, listed
from tmleformula.inference.estimate import Estimate, Rule
from tmleformula.sample.cells import contrast_df
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.further import are_chances, mean_of
from tmleformula.targeting.clever import Population, Weighting


def mean_under(plans: Array, name: str, weighting: Weighting, options: Options) -> Estimate:
    """`plans` has each row's arm, for each arm that it might take by itself: (arms, rows)."""
    sample, fit = weighting.sample, weighting.fits["outcome"]
    plans = np.broadcast_to(plans, (sample.n_arms, sample.n_rows))
    planned, is_known = own_arm(plans, sample.arm), sample.observed_weights > 0
    stage = Stage(in_two_arms(fit, sample.arm, planned), is_known, _omega(plans, weighting))
    found = sequence(
        [stage],
        sample.outcome,
        sample.weights,
        is_risk=are_chances(sample, fit),
        members=weighting.members,
    )
    estimate = mean_of(found, name, sample, options.vcov)
    estimate = replace(
        estimate, df=np.minimum(estimate.df, contrast_df(sample, options.vcov).min())
    )
    if options.unrepresented is None:
        return estimate
    # A row that keeps its arm, and has an outcome, stands for itself.
    lost = own_arm(options.unrepresented, planned) * ((planned != sample.arm) | ~is_known)
    share = np.average(lost, weights=weighting.members)
    return estimate.allowing(share * np.sqrt(found.variances))


def observed_mean(weighting: Weighting, options: Options) -> Estimate:
    """The population's own mean, which with missing outcomes is doubly robust too."""
    return mean_under(np.arange(weighting.sample.n_arms)[:, None], "observed", weighting, options)


def _omega(plans: Array, weighting: Weighting) -> Operand:
    """A row stands for itself if it keeps its arm, and for its like whom the rule sends there."""
    sample, fits, population = weighting.sample, weighting.fits, weighting.population
    arms, floors = np.arange(sample.n_arms)[:, None], weighting.overlap.floors[:, None]
    leads_here = (plans == sample.arm) & (population.arm is None or arms == population.arm)
    stays, comes = 1.0 * own_arm(leads_here, sample.arm), 1.0 * (leads_here & (arms != sample.arm))
    g = predicted(fits["treatment"])
    omega: Operand = stays
    in_arm_and_seen = g
    if "missing" in fits:
        seen = predicted(fits["missing"])
        omega = stays / in_arm(at_least(seen, floors), sample.arm, sample.n_arms)
        in_arm_and_seen = g * seen
    if not comes.any():
        return omega
    chance = in_arm(at_least(in_arm_and_seen, floors), sample.arm, sample.n_arms)
    return omega + np.ones((1, sample.n_arms)) @ (g * comes) / chance


def check_has_people(population: Population, what: str) -> None:
    if population.is_overlap:
        raise TMLEError(
            f"{what} sets a population against itself as observed, and the overlap population is "
            'a weighting, with no observed mean of its own. Use population="everyone", or trim=.'
        )


def check_has_fraction(sample: Sample, population: Population) -> None:
    check_has_people(population, 'estimand="paf"')
    labels = sample.labels
    if not labels.exposure.reference_is_known:
        raise TMLEError(
            f'estimand="paf" must know who is unexposed, and {labels.exposure.name} has the labels '
            f"{listed(map(repr, labels.exposure.levels))}. Name that arm with reference=."
        )
    if population.arm == 0:
        raise TMLEError(
            f"Nothing is attributable among the rows with {labels.arm(0)}, which are unexposed. "
            'Use population="everyone" or "treated".'
        )
    if (low := sample.outcome.min()) < 0:
        raise DataError(
            f'estimand="paf" is a share of the total of {labels.outcome}, which has negative '
            f"values, down to {low:g}. For the difference, use strategies()."
        )


def attributable_fraction(unexposed: Estimate, weighting: Weighting, options: Options) -> Estimate:
    """From the population's mean outcome in the reference arm."""
    ratio = unexposed / observed_mean(weighting, options)
    names = options.estimand.names(weighting.sample.labels)
    return ratio.mapped(1 - ratio.value, -1.0).named(names).with_rule(Rule.FRACTION)
