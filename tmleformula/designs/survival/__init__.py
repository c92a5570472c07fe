"""A censored time to an event."""

from tmleformula.designs.survival import describe, estimate
from tmleformula.study.contract import StudyDesign

SURVIVAL = StudyDesign(
    estimate.prepare,
    estimate.tasks,
    estimate.estimate,
    estimate.comparators,
    estimate.predictions,
    describe=describe.describe,
    more_fits=estimate.fit_hazards,
    gaps=estimate.censored,
    projection=(
        "heterogeneity regresses a score with one outcome for each row, and a Surv() outcome "
        "has a censored curve. Pass by= for the effect in each group."
    ),
    confounding=(
        "The bounds need each row's residual, and a censored row of a Surv() outcome has "
        "none. If no row is censored before some horizon, fit the event by then as a binary "
        "outcome, and call its sensitivity()."
    ),
)
