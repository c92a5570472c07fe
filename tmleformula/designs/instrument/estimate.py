"""An instrument: its effect on the outcome, over its effect on the treatment."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms import ARMS
from tmleformula.designs.dose import DOSE
from tmleformula.errors import EstimationError, TMLEError
from tmleformula.inference.estimate import Estimate, Rule
from tmleformula.nuisance.fit import Fits
from tmleformula.nuisance.task import Task
from tmleformula.sample.record import Sample
from tmleformula.sample.small_levels import find_tiny_factors
from tmleformula.sample.without import design_without
from tmleformula.study.contract import Options, StudyDesign
from tmleformula.study.estimands import ESTIMANDS

_ROUNDING = 1e-9  # A first stage this small, in SDs of the two variables, is 0.


def base_of(sample: Sample) -> StudyDesign:
    """The design that gives the instrument's own effects."""
    return ARMS if sample.dose is None else DOSE


def prepare(sample: Sample, options: Options) -> Options:
    only_compliers = "an instrument identifies only the average effect among compliers (the LATE)"
    if options.estimand.name not in ("ate", "slope"):
        raise TMLEError(
            f'estimand="{options.estimand.name}" cannot apply: {only_compliers}. Leave it out.'
        )
    if str(options.population).lower() not in ("everyone", "overlap"):
        options.refuse("population", reason=only_compliers)
    return base_of(sample).prepare(sample, options)


def with_treatment_as_outcome(sample: Sample, options: Options) -> tuple[Sample, Options]:
    """The same rows with the treatment as the outcome."""
    assert sample.uptake is not None
    is_binary = bool(((sample.uptake == 0) | (sample.uptake == 1)).all())
    values = (0, 1) if is_binary else ()
    learning = replace(options.learning, family=None)
    return (
        replace(sample, outcome=sample.uptake, observed=None, outcome_values=values),
        replace(options, learning=learning, outcome_bounds=None, estimand=ESTIMANDS["ate"]),
    )


def by_stage(fits: Fits) -> tuple[Fits, Fits]:
    reduced_form = {name: fit for name, fit in fits.items() if name != "first stage"}
    return reduced_form, {"treatment": fits["treatment"], "outcome": fits["first stage"]}


def tasks(sample: Sample, options: Options) -> list[Task]:
    base = base_of(sample)
    first = next(
        t for t in base.tasks(*with_treatment_as_outcome(sample, options)) if t.name == "outcome"
    )
    # Under one-sided compliance an arm's uptake is a constant, and needs no model.
    varies = np.array([np.ptp(first.response[sample.arm == a]) > 0 for a in range(sample.n_arms)])
    first = replace(
        first,
        name="first stage",
        learner="treatment" if first.is_class or base is DOSE else "outcome",
        weights=first.weights if varies.all() else first.weights * varies[sample.arm],
        supplies=varies,
    )
    if sample.trial and (first.is_class or not varies.all()):
        # Its propensity is known, so it can do without blocks that are too small to learn.
        tiny = {factor.term for factor in find_tiny_factors(first.design)} & {sample.trial.term}
        first = replace(first, design=design_without(first.design, tiny)) if tiny else first
    return [*base.tasks(sample, options), first]


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    base, (first, first_options) = base_of(sample), with_treatment_as_outcome(sample, options)
    reduced_fits, first_fits = by_stage(fits)
    first_stage = base.estimate(first, first_fits, first_options)
    spread = (sample.arm if sample.dose is None else sample.dose).std()
    if not abs(first_stage.value.item()) * spread > _ROUNDING * first.outcome.std() > 0:
        labels = sample.labels
        raise EstimationError(
            f"The first stage is 0: {labels.exposure.name} does not change "
            f"{labels.treatment.name}{labels.within}, so the LATE is undefined."
        )
    return _ratio(base.estimate(sample, reduced_fits, options), first_stage)


def _ratio(reduced_form: Estimate, first_stage: Estimate) -> Estimate:
    pair = (reduced_form.with_rule(Rule.WALD), first_stage.with_rule(Rule.WALD))
    return (reduced_form / first_stage).with_rule(Rule.ANDERSON_RUBIN, pair)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    """Each estimator's own ratio. That of OLS is 2SLS, which keeps its symmetric interval."""
    base, (first, first_options) = base_of(sample), with_treatment_as_outcome(sample, options)
    reduced_fits, first_fits = by_stage(fits)
    reduced_forms = base.comparators(sample, reduced_fits, options)
    first_stages = base.comparators(first, first_fits, first_options)
    if sample.observed is not None:  # 2SLS takes both of its stages from the complete rows.
        complete = replace(first, observed=sample.observed)
        first_stages["OLS"] = base.comparators(complete, first_fits, first_options)["OLS"]
    found = {}
    for name, reduced_form in reduced_forms.items():
        if name == "OLS":
            found["2SLS"] = reduced_form / first_stages[name]
        else:
            found["Wald ratio" if name == "Unadjusted" else name] = _ratio(
                reduced_form, first_stages[name]
            )
    return {"OLS": least_squares(sample, options), **found}


def least_squares(sample: Sample, options: Options) -> Estimate:
    """Of the outcome on the treatment and the covariates, as if there were no instrument."""
    treatment = replace(sample.labels.treatment, levels=())
    own = replace(
        sample,
        labels=replace(sample.labels, treatment=treatment, instrument=None),
        arm=np.zeros_like(sample.arm),
        dose=sample.uptake,
        uptake=None,
        trial=None,
        additive_design=sample.additive_design.without_arms(),
    )
    if sample.observed is not None:
        own = own.take(np.flatnonzero(sample.observed))
    return DOSE.comparators(own, {}, replace(options, vcov=options.comparator_vcov))["OLS"]


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    columns = base_of(sample).predictions(sample, by_stage(fits)[0], options)
    if sample.dose is None:
        return columns
    return {
        "instrument": columns.pop("dose"),
        "dose": fits["first stage"].predictions[0],
        **columns,
    }
