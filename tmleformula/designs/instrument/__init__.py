"""A treatment that an instrument moves, or several."""

from dataclasses import replace

from tmleformula.designs.dose import DOSE
from tmleformula.designs.instrument import compliers, describe, estimate, several, stages
from tmleformula.study.contract import Stages, StudyDesign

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
    stages=Stages(
        stages.strengths,
        describe.first_stage,
        describe.reduced_form,
        compliers.compliers,
        stages.overidentification,
    ),
    residuals=DOSE.residuals,
    strategies=_ONLY_COMPLIERS.format("what another strategy would do for everyone"),
    dose_response=_ONLY_COMPLIERS.format("the mean outcome at each dose"),
    quantiles=_ONLY_COMPLIERS.format("the population's quantiles in each arm"),
    mediation=_ONLY_COMPLIERS.format("its parts, for which a mediator needs an instrument too"),
)

INSTRUMENTS = replace(
    INSTRUMENT,
    prepare=several.prepare,
    tasks=several.tasks,
    more_fits=several.more_fits,
    estimate=several.estimate,
    comparators=several.comparators,
    predictions=several.predictions,
    residuals=several.residuals,
)
