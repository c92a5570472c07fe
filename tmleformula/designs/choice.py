"""Which design an outcome of `tmle` calls for."""

from __future__ import annotations

from dataclasses import replace

from tmleformula.designs.arms import ARMS
from tmleformula.designs.dose import DOSE
from tmleformula.designs.instrument import INSTRUMENT, INSTRUMENTS
from tmleformula.designs.survival import SURVIVAL
from tmleformula.designs.survival.estimate import with_horizons
from tmleformula.designs.survival.reading.outcome import read_study
from tmleformula.designs.survival.result import SurvivalResult
from tmleformula.results.tmle import TMLEResult
from tmleformula.sample.build import build_study
from tmleformula.sample.settle import Request, Settled
from tmleformula.study.analysis import Analysis, analyse
from tmleformula.study.contract import Options


def result_for(
    request: Request, settled: Settled, options: Options, twin: Analysis | None, *, is_mixed: bool
) -> TMLEResult:
    """`twin` is another outcome's analysis. `is_mixed` says that some outcome takes `times`."""
    for_glm, as_dose = options.learning.is_glm, options.estimand.name == "slope"
    if settled.roles.surv is not None:
        study = read_study(request, settled, for_glm=for_glm)
        return SurvivalResult._of(analyse(SURVIVAL, study, with_horizons(study, options), twin))
    study = build_study(request, settled, for_glm=for_glm, as_dose=as_dose)
    design = INSTRUMENT if settled.roles.instrument else ARMS if study.sample.dose is None else DOSE
    design = design if study.sample.instruments is None else INSTRUMENTS
    own = replace(options, times=None) if is_mixed else options
    return TMLEResult._of(analyse(design, study, own, twin))
