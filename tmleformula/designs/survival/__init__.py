"""A censored time to an event."""

from tmleformula.designs.survival import (
    describe,
    estimate,
    extrapolation,
    heterogeneity,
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
)
