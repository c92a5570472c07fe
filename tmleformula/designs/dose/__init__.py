"""A numeric treatment."""

from tmleformula.designs.dose import (
    curve,
    describe,
    estimate,
    heterogeneity,
    sensitivity,
    strategies,
)
from tmleformula.study.contract import Projection, StudyDesign

_NEEDS_ARMS = "{} compares arms, and the treatment is a dose. For two, write I(dose > c)."

DOSE = StudyDesign(
    estimate.prepare,
    estimate.tasks,
    estimate.estimate,
    estimate.comparators,
    estimate.predictions,
    describe=describe.describe,
    projection=Projection(heterogeneity.project, heterogeneity.support),
    confounding=sensitivity.quantities,
    residuals=estimate.residuals,
    strategies=strategies.strategies,
    dose_response=curve.dose_response,
    quantiles=_NEEDS_ARMS.format("quantiles()"),
    mediation=_NEEDS_ARMS.format("mediation()"),
)
