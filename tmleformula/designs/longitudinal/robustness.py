"""The robustness appendix for a treatment over time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tmleformula.designs.longitudinal.analysis import Analysis
from tmleformula.results.robustness import refits
from tmleformula.results.robustness.refits import Change, Refitter
from tmleformula.results.robustness.table import Robustness, tabulated


def robustness(result: Any, analysis: Analysis, alpha: float, n_jobs: int | None) -> Robustness:
    cohort, roles = analysis.reading.cohort, analysis.reading.roles
    call = analysis.options.kept_call.opened()
    call = replace(call, arguments={**call.arguments, "estimand": analysis.options.estimand.name})
    refitter = Refitter(call, cohort.rows.labels.outcome, alpha, n_jobs)
    depth = call.arguments["history"]
    depth = 1 if isinstance(depth, str) else depth + 1
    unit = (cohort.unit.name, cohort.unit.labels)
    checks = [
        *refits.estimators(result.compare(alpha), result),
        *refits.models(refitter, roles),
        *refitter.checks("Models", [Change(f"A history of {depth}", {"history": depth})]),
        *refits.without_each_cluster(refitter, result, result._inference, unit, unit[1]),
        *refits.without_each_covariate(refitter, roles, result),
    ]
    return tabulated(result, checks, alpha)
