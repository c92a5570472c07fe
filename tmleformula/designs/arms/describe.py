"""The summary's part for a treatment, or an instrument, that has arms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms.estimate import targeting
from tmleformula.errors import counted, listed
from tmleformula.report import baseline
from tmleformula.report.layout import Detail, Fact
from tmleformula.report.overlap import overlap_notes
from tmleformula.report.phrases import added_facts, described_model, described_outcome
from tmleformula.sample.variables import Variable
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Part
from tmleformula.study.estimands import find_population
from tmleformula.study.run import Run
from tmleformula.targeting.means import average

_MAX_GROUPS = _MAX_ARMS = 6
_FEW_ROWS_PER_LEVEL = 20
_TARGETING = {
    "clever": "one step on the clever covariate",
    "arms": "one step per arm on the clever covariate",
    "weighted": "one step per arm, weighted by the clever covariate",
}


def describe(analysis: Analysis, alpha: float, role: str = "treatment") -> Part:
    """`role` is that of the variable that has the arms."""
    return replace(
        outline(analysis),
        facts=(
            *model_facts(analysis, role),
            (Detail("Targeting"), _targeting(analysis)),
            *weight_facts(analysis),
            *_baseline_facts(analysis),
        ),
        notes=(*model_notes(analysis), *overlap_notes(analysis)),
    )


def outline(analysis: Analysis) -> Part:
    """What was estimated, and for whom, without any facts or notes on how."""
    sample, estimand = analysis.study.sample, analysis.options.estimand
    labels = sample.labels
    population = find_population(estimand, analysis.options.population, labels)
    title = "Risk ratio" if estimand.name == "rr" and sample.is_binary else estimand.title
    who = None
    if population.is_overlap:
        who = "the overlap population, which weights each row by g (1 - g) for its propensity g"
        title = "ATO" if estimand.name == "ate" else title
    elif population.arm is not None and sample.n_arms == 2 and labels.exposure.reference_is_known:
        who = f"the {'treated' if population.arm else 'controls'} ({labels.arm(population.arm)})"
        title = ("ATC", "ATT")[population.arm] if estimand.name == "ate" else title
    elif population.arm is not None:
        who = f"the rows with {labels.arm(population.arm)}"
        title = "Average effect" if estimand.name == "ate" else title
    treated = sum(np.count_nonzero(run.sample.arm) for run in analysis.runs)
    return Part(
        estimand=title,
        outcome=described_outcome(analysis),
        treatment=described_arms(labels.exposure),
        size=("No. treated", str(treated))
        if sample.n_arms == 2
        else ("No. arms", str(sample.n_arms)),
        effect=f"share of the mean outcome that would go if all had {labels.arm(0)},"
        if estimand.is_fraction
        else estimand.description,
        population=who,
        facts=(),
    )


def described_arms(variable: Variable) -> str:
    reference, *others = variable.levels
    return f"{variable.name} ({', '.join(others)} vs {reference})"


def weight_facts(analysis: Analysis) -> Iterator[Fact]:
    sample, runs = analysis.study.sample, analysis.runs
    first_arm = 1 if sample.n_arms == 2 else 0
    chances = [run.nuisances.averaged()["treatment"].predictions[first_arm:] for run in runs]
    low, high = min(g.min() for g in chances), max(g.max() for g in chances)
    overlaps, floored = [run.overlap for run in runs if run.overlap], ""
    if count := sum(overlap.floored_rows for overlap in overlaps):
        floors = np.concatenate([overlap.floors for overlap in overlaps])
        floor = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (floors.min(), floors.max())))
        floored = f", floored at {floor} in {counted(count, 'row')}"
    yield "Propensity range", f"{low:.3f} to {high:.3f}{floored}"
    counts = np.sum([run.sample.arm_totals(run.sample.observed) for run in runs], axis=0)
    sizes = np.sum([overlap.effective_sizes for overlap in overlaps], axis=0)
    described = [
        f"{size:.0f} of {count:.0f} ({sample.labels.arm(arm)})"
        for arm, (size, count) in enumerate(zip(sizes, counts, strict=True))
    ]
    yield from _for_each_arm("Effective size", described, sizes)


def _for_each_arm(label: str, texts: Sequence[str], sizes: Array) -> Iterator[Fact]:
    """Of many arms, the summary has the least and the most, and its details have all."""
    if len(texts) <= _MAX_ARMS:
        yield label, ", ".join(texts)
    else:
        yield label, f"from {texts[int(sizes.argmin())]} to {texts[int(sizes.argmax())]}"
        yield Detail("In each arm"), ", ".join(texts)


def _baseline_facts(analysis: Analysis) -> Iterator[Fact]:
    if not analysis.design.has_arm_means:  # An instrument's arms are not the treatment's.
        return
    sample, groups = baseline.rows_used(analysis), analysis.study.groups
    if analysis.options.estimand.is_contrast:
        means = [
            f"{baseline.figure(baseline.observed_mean(run.sample))} observed, "
            f"{baseline.figure(_adjusted_mean(run))} adjusted "
            f"({sample.labels.arm(0) if groups is None else groups.described(group)})"
            for group, run in enumerate(analysis.runs[:_MAX_GROUPS])
        ]
        more = ["and more"] if len(analysis.runs) > _MAX_GROUPS else []
        yield "Reference mean", "; ".join(means + more)
    if sample.is_binary:
        events = [f"{n} ({arm})" for arm, n in baseline.events(sample).items()]
        yield from _for_each_arm(
            "Events", events, sample.arm_totals(sample.outcome * (sample.observed_weights > 0))
        )


def _adjusted_mean(run: Run) -> float:
    """The population's mean outcome, had it all been in the reference arm.

    A step that two arms share targets only their difference. Adding what it leaves of the arm's
    own score makes the mean doubly robust, and keeps that difference as it is.
    """
    means = []
    for fits in run.nuisances.repeats:
        targeted = targeting(run.sample, fits, run.options)(run.options.weighting(run.sample, fits))
        means.append(average(replace(targeted, adds_score=True))[0])
    return float(np.median(means))


def model_facts(analysis: Analysis, role: str = "treatment") -> Iterator[Fact]:
    sample, labels = analysis.study.sample, analysis.runs[0].sample.labels
    yield "Outcome model", described_model(analysis, "outcome", labels.outcome_terms)
    yield from assignment_facts(analysis, role)
    if sample.missing_design and any(run.sample.observed is not None for run in analysis.runs):
        per_arm = "" if sample.missing_design.arms else ", in each arm"
        yield (
            "Missingness model",
            described_model(analysis, "missing", labels.missing_terms) + per_arm,
        )
    yield from added_facts(analysis, treatment=role)


def assignment_facts(analysis: Analysis, role: str = "treatment") -> Iterator[Fact]:
    study, trial = analysis.study, analysis.study.sample.trial
    if trial is None:
        terms = analysis.runs[0].sample.labels.treatment_terms
        yield f"{role.title()} model", described_model(analysis, "treatment", terms)
        return
    who, where = "rows", "outright"
    if trial.is_by_cluster:
        who = f"clusters of {study.sample.units.design.clusters[0].name}"
    if blocks := study.roles.blocks:
        where = (
            f"within {counted(trial.shares.shape[1], 'block')} of {' and '.join(blocks.columns)}"
        )
    yield "Randomised", f"{who}, {where}. The propensity is each arm's share"
    fits = [fit for run in analysis.runs for fit in run.nuisances.repeats[0].values()]
    if any(glm.task.ridge for fit in fits for glm in fit.regressions):
        yield "Shrinkage", "of the covariates' slopes, by as much as they seem to be noise"


def _targeting(analysis: Analysis) -> str:
    used = [str(run.options.fluctuation) for run in analysis.runs]
    if analysis.options.fluctuation is not None or "weighted" not in used:
        return _TARGETING[used[0]]
    thin = f"{_TARGETING['weighted']}, as some rows have few counterparts"
    if (groups := analysis.study.groups) is None or len(set(used)) == 1:
        return thin
    where = listed(groups.described(g) for g, name in enumerate(used) if name == "weighted")
    recipe = next(name for name in used if name != "weighted")
    return f"{_TARGETING[recipe]}. For {where}: {thin}"


def model_notes(analysis: Analysis) -> Iterator[str]:
    sample = analysis.study.sample
    gaps = [run.sample.observed for run in analysis.runs if run.sample.observed is not None]
    if count := sum(int((~observed).sum()) for observed in gaps):
        censoring = " If follow-up ended early, write the outcome as Surv(time, event) instead."
        yield (
            f"{counted(count, 'row')} with a missing outcome kept, on the assumption that it is "
            f"missing at random given {sample.labels.exposure.name} and the covariates."
            f"{censoring * sample.is_binary}"
        )
    if analysis.options.learning.folds is not None and not sample.trial:
        small = [f.term for f in sample.factors if np.median(f.level_sizes()) < _FEW_ROWS_PER_LEVEL]
        as_means = analysis.runs[0].sample.labels.terms_as_means
        if small := [term for term in small if term not in as_means]:
            yield (
                f"A training fold has too few rows in each level of {listed(small)} to learn its "
                "propensity, so the estimate is right only if the outcome model holds that "
                "term, and is right. GLMs without folds= need only one right model."
            )
    if not (sample.outcome_design.varying or sample.trial):
        yield (
            f"outcome_model leaves out {sample.labels.exposure.name}, so the estimate rests on "
            "the treatment model alone. Add it there to be doubly robust."
        )
