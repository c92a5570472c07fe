"""A censored time to an event."""

from tmleformula.designs.survival import (
    describe,
    estimate,
    extrapolation,
    heterogeneity,
    observed,
    quantiles,
    sensitivity,
)
from tmleformula.study.contract import Projection, StudyDesign

SURVIVAL = StudyDesign(
    estimate.prepare,
    estimate.tasks,
    estimate.estimate,
    estimate.comparators,
    estimate.predictions,
    describe=describe.describe,
    more_fits=estimate.more_fits,
    gaps=extrapolation.censored,
    projection=Projection(heterogeneity.project, heterogeneity.support),
    confounding=sensitivity.quantities,
    strategies=estimate.NO_STRATEGIES,
    dose_response="Surv() compares arms, and has no dose. See curves().",
    quantiles=quantiles.quantiles,
    observed=observed.by_horizon,
    mediation=(
        "A mediator of a time to an event is measured only in those who live to it, which "
        "mediation() does not allow for."
    ),
)
