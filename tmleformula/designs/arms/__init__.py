"""A treatment with two or more arms."""

from tmleformula.designs.arms import describe, estimate, heterogeneity, sensitivity
from tmleformula.study.contract import Projection, StudyDesign

ARMS = StudyDesign(
    estimate.prepare,
    estimate.tasks,
    estimate.estimate,
    estimate.comparators,
    estimate.predictions,
    describe=describe.describe,
    projection=Projection(heterogeneity.project, heterogeneity.support),
    confounding=sensitivity.quantities,
    has_arm_means=True,
)
