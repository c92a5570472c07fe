"""Each arm's quantiles in the result's population. See docs/method/questions.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, expit, logit
from tmleformula.design_matrix import Design
from tmleformula.designs.arms.describe import model_facts, model_notes, outline
from tmleformula.engine.sequence import Sequenced, Stage, in_arm, sequence
from tmleformula.errors import DataError, counted
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.inference.intervals import critical_value
from tmleformula.inference.quantiles import Compared, FromQuantiles, Quantile, Steps
from tmleformula.inference.sources import infer
from tmleformula.nuisance.fit import Fit, Fits
from tmleformula.nuisance.task import Task
from tmleformula.report.baseline import figure
from tmleformula.report.overlap import overlap_notes
from tmleformula.sample.cells import cluster_df
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis, joined_groups
from tmleformula.study.contract import Answer, Options
from tmleformula.study.further import as_estimand, check_can_fit_more, fit_more, mean_of
from tmleformula.study.run import Run
from tmleformula.targeting.clever import Weighting

_FEWEST_BEYOND = 4  # Effective rows on each side. With fewer, one 95% limit is past them all.
_MOST_FITS = 5


@dataclass(frozen=True)
class _Search:
    """Where the search for one arm's quantile has ended."""

    arm: int
    level: float
    steps: Steps  # The arm's outcomes under its weights.
    place: int  # Of the value at which the share was last targeted.
    found: Sequenced
    slope: float = (
        1.0  # Of the targeted share's log odds in the weighted one's: 1 if those are right.
    )

    def quantile(self, share: float, std_error: float = 0.0) -> Quantile:
        """Where the weighted curve has it, given the targeted share at `place`."""
        weighted, wanted, found = logit(
            np.array([self.steps.shares[self.place], self.level, share])
        )
        level = float(expit(weighted + (wanted - found) / self.slope))
        error = std_error / np.sqrt(share * (1 - share) * self.level * (1 - self.level))
        return Quantile(self.steps, level, error * level * (1 - level) / self.slope)


def quantiles(analysis: Analysis, levels: Array) -> Answer:
    sample, is_contrast = analysis.study.sample, analysis.options.estimand.is_contrast
    if sample.outcome_values:
        raise DataError(
            f"{sample.labels.outcome} has only two values, so its mean says all that its "
            "quantiles could."
        )
    check_can_fit_more(analysis, "quantiles()")
    analysis = as_estimand(analysis, "ate" if is_contrast else "means")
    estimand, suffixes = analysis.options.estimand, [f":quantile[{level:g}]" for level in levels]
    by_group, rows, references = [], [], []
    for run in analysis.runs:
        by_repeat, own, correlations = _in_run(run, levels)
        vcov = run.options.vcov
        by_group.append(
            [
                estimand.of(e, run.sample, vcov, are_risks=False, suffixes=suffixes)
                for e in by_repeat
            ]
        )
        for reference, *others in np.arange(len(own)).reshape(-1, len(levels)).T:
            if is_contrast:
                rows += [
                    Compared(own[j], own[reference], correlations[j, reference]) for j in others
                ]
            else:
                rows += [Compared(own[j]) for j in (reference, *others)]
        references.append(", ".join(figure(quantile.value) for quantile in own[: len(levels)]))
    inference = infer(joined_groups(by_group, analysis.study.groups))
    what = "medians" if levels.tolist() == [0.5] else "quantiles"
    part = replace(
        outline(analysis),
        estimand=f"Difference in {what}" if is_contrast else what.capitalize(),
        effect=f"{'difference between ' * is_contrast}the arms' {what} of the outcome,",
        facts=tuple(_facts(analysis, references if is_contrast else [])),
        notes=(*model_notes(analysis), *overlap_notes(analysis)),
    )
    return Answer(analysis, FromQuantiles(**vars(inference), rows=tuple(rows)), part, tuple(levels))


def _facts(analysis: Analysis, references: list[str]) -> Iterator[tuple[str, str]]:
    for label, text in model_facts(analysis):
        if label == "Outcome model":
            text = "of being at or below the quantile, in each arm, on the result's covariates"
        yield label, text
    for run, values in zip(analysis.runs, references, strict=False):
        yield "Reference values", f"{values} ({run.sample.labels.arm(0)}{run.sample.labels.within})"
    yield "Interval", "from each arm's limits, which are values of the outcome, as is the test"


def _in_run(run: Run, levels: Array) -> tuple[list[Estimate], list[Quantile], Array]:
    """Each arm's quantiles: for each repeat, as read off their curves, and their correlations."""
    weighting = run.options.weighting(run.sample, run.nuisances.repeats[0])
    _check_enough(weighting, levels)
    searches = [
        search
        for arm in range(run.sample.n_arms)
        for search in _search(weighting, run.options, arm, levels)
    ]

    def statistic(sample: Sample, fits: Fits, options: Options) -> Estimate:
        is_first = sample is weighting.sample and fits is weighting.fits
        own = weighting if is_first else options.weighting(sample, fits)
        found = [
            s.found if is_first else _share(own, options, s.arm, s.steps.values[s.place])
            for s in searches
        ]
        pairs = zip(found, searches, strict=True)
        return stack([_as_estimate(share, search.arm, own, options) for share, search in pairs])

    shares = infer(run.apply(statistic))
    own = [*map(_Search.quantile, searches, shares.estimate, shares.std_error)]
    critical = critical_value(0.05, shares.df)
    margins = [
        q.steps.margins(np.array([q.level]), z * np.array([q.error]))
        for q, z in zip(own, critical, strict=True)
    ]
    slopes, values = np.ravel(margins) / critical / shares.std_error, [q.value for q in own]
    by_repeat = [
        e.mapped(values - slopes * (e.value - shares.estimate), -slopes) for e in shares.repeats
    ]
    return by_repeat, own, shares.covariance / shares.std_error / shares.std_error[:, None]


def _search(weighting: Weighting, options: Options, arm: int, levels: Array) -> Iterator[_Search]:
    """From the weighted quantile, move the level by what the targeted share lacks of it."""
    sample, size = weighting.sample, weighting.overlap.effective_sizes[arm]
    weights = sample.observed_weights * weighting.clever[arm] * (sample.arm == arm)
    steps = Steps.of(sample.outcome[weights > 0], weights[weights > 0])
    if len(steps.values) == 1:
        raise DataError(
            f"The arm {sample.labels.arm(arm)}{sample.labels.within} has {sample.labels.outcome} = "
            f"{steps.values[0]:g} in every row."
        )
    for level in levels.tolist():
        place, tried = _nearest(steps, level), []
        for _ in range(_MOST_FITS):
            found = _share(weighting, options, arm, steps.values[place])
            tried.append([steps.shares[place], share := found.average.value.item()])
            run, rise = logit(np.array(tried[-1])) - logit(np.array(tried[0]))
            search = _Search(
                arm, level, steps, place, found, np.clip(rise / run, 0.5, 2) if run else 1
            )
            place = _nearest(steps, moved := search.quantile(share).level)
            # What is left after a move within one standard error is of the second order.
            if (steps.shares[place] - steps.shares[search.place]) ** 2 < moved * (1 - moved) / size:
                break
        yield search


def _check_enough(weighting: Weighting, levels: Array) -> None:
    sizes, labels = weighting.overlap.effective_sizes, weighting.sample.labels
    if (is_far := np.minimum(levels, 1 - levels) * sizes.min() < _FEWEST_BEYOND - 1e-9).any():
        least = np.ceil(1000 * _FEWEST_BEYOND / sizes.min()) / 1000
        advice = f" Ask for levels from {least:g} to {1 - least:g}." if least <= 0.5 else ""
        raise DataError(
            f"The arm {labels.arm(int(sizes.argmin()))}{labels.within} has an effective size of "
            f"{counted(round(sizes.min()), 'row')}, and the quantile {levels[is_far][0]:g} needs "
            f"{_FEWEST_BEYOND} on each side.{advice}"
        )


def _nearest(steps: Steps, level: float) -> int:
    """The place whose share is nearest, other than the last. A heap has one on each side."""
    places = (steps.place(level) + np.array([0, -1])).clip(0, len(steps.values) - 2)
    return int(places[np.abs(steps.shares[places] - level).round(9).argmin()])


def _share(weighting: Weighting, options: Options, arm: int, value: float) -> Sequenced:
    """Of the population, that whose outcome in this arm would be at or below a value."""
    sample, covariates = weighting.sample, weighting.sample.outcome_design.without_arms()
    history: Design | None = replace(covariates, arms=((), ()))
    if covariates.width == 1 or (weighting.population.arm == arm and sample.observed is None):
        history = None  # The step alone gives the same.

    def fit(task: Task) -> Fit:
        return fit_more(replace(task, is_class=True, shrinks=True), sample, options)

    is_fitted = (sample.arm == arm) & (sample.observed_weights > 0)
    omega = in_arm(weighting.formulas.clever, arm, sample.n_arms)
    return sequence(
        [Stage(history, is_fitted, omega, name="distribution")],
        1.0 * (sample.outcome <= value),
        sample.weights,
        is_risk=True,
        fit=fit,
        members=weighting.formulas.members,
    )


def _as_estimate(found: Sequenced, arm: int, weighting: Weighting, options: Options) -> Estimate:
    estimate = mean_of(found, "share", weighting.sample, options.vcov)
    df = np.minimum(estimate.df, cluster_df(weighting.sample, options.vcov)[arm])
    if options.unrepresented is None:
        return replace(estimate, df=df)
    lost = np.average(options.unrepresented[arm], weights=weighting.members)
    return replace(estimate, df=df).allowing(lost * np.sqrt(found.variances))
