"""The appendix for a result of `tmle`: an observational study, a trial, or an instrument."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tmleformula.errors import TMLEError
from tmleformula.report.overlap import usual_trim
from tmleformula.results.robustness import refits
from tmleformula.results.robustness.refits import Change, Refitter, attempt
from tmleformula.results.robustness.table import Check, Robustness, tabulated
from tmleformula.study.analysis import Analysis


def robustness(result: Any, analysis: Analysis, alpha: float, n_jobs: int | None) -> Robustness:
    study, options, call = analysis.study, analysis.options, analysis.options.kept_call.opened()
    asked = {"estimand": options.estimand.name, "population": options.population}
    if options.times is not None:
        asked["times"] = list(options.times)
    call = replace(call, arguments={**call.arguments, **asked})
    refitter = Refitter(call, study.sample.labels.outcome, alpha, n_jobs)
    checks = [
        *refits.estimators(result.compare(alpha), result),
        *refits.models(refitter, study.roles),
        *refits.without_each_cluster(refitter, result, analysis.analytic, None, study.index),
        *refits.without_each_covariate(refitter, study.roles, result),
    ]
    if study.sample.uptake is not None:
        checks += _stages(result, alpha)
    if study.sample.trial is not None:
        checks += _of_a_trial(result, analysis, alpha)
    elif study.sample.uptake is None:
        checks += _other_populations(result, refitter, analysis)
        checks += _confounding(result, analysis, alpha)
    return tabulated(result, checks, alpha)


def _stages(result: Any, alpha: float) -> Iterator[Check]:
    """Each of their rows goes under the result's row for its subgroup."""
    section, terms = "The instrument's own effects", list(result.params.index)
    for label, stage in (
        ("First stage", result.first_stage),
        ("Reduced form", result.reduced_form),
    ):
        check = replace(attempt(section, label, stage, alpha), is_comparable=False)
        if check.numbers.empty or len(check.numbers) > 10 * len(terms):
            yield replace(check, numbers=check.numbers[:0], note=check.note or "Too many to list.")
            continue
        for name in check.numbers.index:
            term = next((t for t in terms if name.endswith(t[len(_stem(terms)) :])), terms[0])
            own = check.numbers.loc[[name]].set_axis([term])
            yield replace(check, label=f"{label}: {name}", numbers=own, term=term)


def _stem(terms: list[str]) -> str:
    """The treatment's name, without a subgroup's suffix."""
    return terms[0].partition(":")[0] if len(terms) > 1 else terms[0]


def _of_a_trial(result: Any, analysis: Analysis, alpha: float) -> Iterator[Check]:
    section, terms, estimand = "By the design alone", result.params.index, analysis.options.estimand
    try:
        p_values = result.randomization_test().pvalues
        if len(p_values) != len(terms) or not estimand.is_contrast:
            raise TMLEError("It tests a contrast of two arms, and these rows are not contrasts.")
        numbers = result.params.to_frame("estimate").assign(p_value=p_values.to_numpy())
        yield Check(section, "Randomisation test", numbers, result.nobs)
    except TMLEError as error:
        yield Check(section, "Randomisation test", note=str(error))
    try:
        bounds = result.attrition_bounds(alpha)
        if len(bounds) != len(terms) or not estimand.is_contrast:
            raise TMLEError("They bound a contrast of two arms, and these rows are not contrasts.")
    except TMLEError as error:
        yield Check(section, "Attrition bounds", note=str(error))
        return
    note = "" if estimand.is_difference else "It is for the difference in means."
    for end in ("lower", "upper"):
        numbers = bounds.rename(columns={end: "estimate"}).set_axis(terms)
        label = f"Attrition, {end} bound{' (difference)' * bool(note)}"
        yield Check(section, label, numbers, note=note, is_comparable=estimand.is_difference)


def _other_populations(result: Any, refitter: Refitter, analysis: Analysis) -> list[Check]:
    section = "Other populations"
    if analysis.study.sample.dose is not None:
        note = "A dose has no propensity, and its slope is weighted by overlap already."
        return [Check(section, "Trimmed, and overlap", note=note)]
    trim = usual_trim(analysis.study.sample.n_arms)
    return [
        *refitter.checks(section, [Change(f"Trimmed at {trim}", {"trim": trim})]),
        attempt(
            section, "Overlap", lambda: result.with_estimand(population="overlap"), refitter.alpha
        ),
    ]


def _confounding(result: Any, analysis: Analysis, alpha: float) -> Iterator[Check]:
    """The bound under two confounders: one brings its limit to 0, and one the bound itself."""
    section, is_ratio = "A hidden confounder", analysis.options.estimand.is_ratio
    try:
        found = result.sensitivity(alpha=alpha)
    except TMLEError as error:
        yield Check(section, "That explains it away", note=str(error))
        return
    note = (
        "The bound nearer to 0, for a confounder that explains this share of what is left of both "
        "the outcome and the treatment."
    )
    shares = {"The limit": found.robustness_value_ci, "The estimate": found.robustness_value}
    for row, term in enumerate(result.params.index):
        for what, values in shares.items():
            share = float(values.iloc[row])
            bounds = found.bounds(share, share).iloc[[row]].set_axis([term])
            numbers = bounds.assign(estimate=bounds.lower.where(bounds.estimate > 0, bounds.upper))
            label = f"{what} at 0: {share:.1%}{' (difference)' * is_ratio}"
            yield Check(section, label, numbers, result.nobs, note, not is_ratio, term, share)
