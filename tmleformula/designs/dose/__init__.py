"""A numeric treatment."""

from tmleformula.designs.dose import describe, estimate, heterogeneity, sensitivity
from tmleformula.study.contract import Projection, StudyDesign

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
)
