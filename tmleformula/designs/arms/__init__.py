"""A treatment with two or more arms."""

from tmleformula.designs.arms import (
    describe,
    estimate,
    heterogeneity,
    mediation,
    quantiles,
    sensitivity,
    strategies,
)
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
    strategies=strategies.strategies,
    dose_response=(
        'The treatment was read as arms, and with_estimand("means") has the mean under each. To '
        'read a number with few values as a dose, pass estimand="slope".'
    ),
    quantiles=quantiles.quantiles,
    mediation=mediation.mediation,
    has_arm_means=True,
)
