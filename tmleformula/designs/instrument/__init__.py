"""A treatment that an instrument moves."""

from tmleformula.designs.dose import DOSE
from tmleformula.designs.instrument import describe, estimate
from tmleformula.study.contract import StudyDesign

_ONLY_COMPLIERS = "An instrument identifies an effect among compliers, and not {}."

INSTRUMENT = StudyDesign(
    estimate.prepare,
    estimate.tasks,
    estimate.estimate,
    estimate.comparators,
    estimate.predictions,
    describe=describe.describe,
    projection=(
        "With an instrument, the effect in each kind of row is a ratio, for its own compliers, "
        "so no score has it as a mean to regress. Pass by= for the effect in each group."
    ),
    confounding=(
        "An instrument allows for hidden confounders of the treatment. One of the instrument "
        "explains the estimate away exactly if it explains away the instrument's own effect, "
        "so fit that, with the instrument as the treatment, and call its sensitivity()."
    ),
    residuals=DOSE.residuals,
    strategies=_ONLY_COMPLIERS.format("what another strategy would do for everyone"),
    dose_response=_ONLY_COMPLIERS.format("the mean outcome at each dose"),
    quantiles=_ONLY_COMPLIERS.format("the population's quantiles in each arm"),
    mediation=_ONLY_COMPLIERS.format("its parts, for which a mediator needs an instrument too"),
)
