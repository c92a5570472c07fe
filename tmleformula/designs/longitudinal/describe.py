"""The summary of a treatment over time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tmleformula.designs.longitudinal.analysis import Analysis
from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.models import Chances
from tmleformula.designs.survival.reading.risk_sets import ENOUGH_AT_RISK
from tmleformula.errors import counted, listed
from tmleformula.inference.sources import FromInfluence
from tmleformula.report.added import described_additions
from tmleformula.report.caption import Caption, Origin, Reading
from tmleformula.report.describe import (
    cov_type,
    cross_fitting_facts,
    equality_facts,
    sampling_facts,
)
from tmleformula.report.layout import Fact, Lead
from tmleformula.report.notes import dominance_notes
from tmleformula.report.origin import counted_clusters, fixed_effects, recorded_call
from tmleformula.report.overlap import allowing
from tmleformula.report.phrases import measure_of, reading
from tmleformula.targeting.extrapolation import MAX_SHARE

_TITLES = {
    "ate": "Difference",
    "rd": "Risk difference",
    "rr": "Ratio",
    "or": "Odds ratio",
    "means": "Means",
}


def short_caption(analysis: Analysis) -> Caption:
    cohort, options = analysis.reading.cohort, analysis.options
    labels, name, title = cohort.rows.labels, options.estimand.name, _TITLES[options.estimand.name]
    if cohort.rows.is_binary:
        title = {"ate": "Risk difference", "rr": "Risk ratio", "means": "Risks"}.get(name, title)
    call = recorded_call(options, labels) | {"strategies": _strategies(cohort)}
    return Caption(
        labels.outcome,
        cohort.n_units,
        cov_type(options.vcov, cohort.units),
        title,
        is_contrast=options.estimand.is_contrast,
        origin=Origin(call, fixed_effects(cohort.rows), counted_clusters(cohort.units)),
    )


def _reading(analysis: Analysis) -> Reading | None:
    cohort, estimand = analysis.reading.cohort, analysis.options.estimand
    first, last = cohort.strategies[0].name, cohort.strategies[-1].name
    when = "up to" if cohort.rows.labels.surv else "in"
    measure = f"{measure_of(cohort.rows, estimand)}, {when} the period below,"
    return reading(f"the strategy '{last}', against '{first}',", measure, estimand, is_for_all=True)


def _strategies(cohort: Cohort) -> str:
    return "; ".join(f"{own.name}: {own.written}" for own in cohort.strategies)


def describe(analysis: Analysis, inference: FromInfluence) -> Caption:
    cohort, short, groups = (
        analysis.reading.cohort,
        short_caption(analysis),
        analysis.reading.groups,
    )
    labels, surv, is_contrast = cohort.rows.labels, cohort.rows.labels.surv, short.is_contrast
    kind = "time to it" if surv else "binary" if cohort.rows.is_binary else "continuous"
    outcome = f"{labels.outcome} ({kind})"
    what = "risk by" if surv else "mean outcome in"
    who = f"all units{f', within each level of {listed(groups.columns)}' if groups else ''}"
    who += f", weighted by {labels.weights}" if labels.weights else ""
    what += f" each period{f', against {cohort.strategies[0].name}' * is_contrast}"
    since = f" from {cohort.when(0)} on" if cohort.first else ""
    facts = (
        (
            Lead("Estimated"),
            f"{what}, had {who} followed each strategy{since}",
        ),
        ("Strategies", _strategies(cohort)),
        *_reading_facts(cohort),
        *_model_facts(analysis),
        *_support_facts(analysis),
        *cross_fitting_facts(analysis.options.learning),
        *sampling_facts(cohort.units),
        *equality_facts(inference, len(analysis.parts), "effects" if is_contrast else "means"),
    )
    failures = (
        note
        for part in analysis.parts
        for own in part.models.pieces()
        for note in own.nuisances.notes
    )
    dominant = dominance_notes(
        [inference.repeats], inference.names, cohort.unit.labels, f"The unit {cohort.unit.name} ="
    )
    return replace(
        short,
        heading=(
            (("Outcome", outcome), ("No. units", str(cohort.n_units))),
            (
                ("Treatment", f"{labels.treatment.name}, over time"),
                ("No. rows", str(cohort.rows.n_rows)),
            ),
            (("Estimand", short.estimand), ("Covariance type", short.cov_type)),
        ),
        facts=facts,
        reading=_reading(analysis),
        notes=(
            *analysis.reading.notes,
            *dict.fromkeys(failures),
            *_few_left(analysis),
            *filter(None, [overlap_warning(analysis)]),
            *dominant,
        ),
    )


def _reading_facts(cohort: Cohort) -> Iterator[Fact]:
    surv, last = cohort.rows.labels.surv, cohort.n_periods - 1
    periods = f"{cohort.n_periods}, from {cohort.when(0)} to {cohort.name(last)}"
    if cohort.every is not None:
        periods = f"{cohort.n_periods} of length {cohort.every:g}, each named by its end"
        periods += ", with the values in force at its start"
    if cohort.first:
        periods += f", with {listed(cohort.periods.names[: cohort.first])} only as history"
    yield "Periods", periods
    order = "the covariates, then the treatment, then the outcome"
    if cohort.is_final:
        order += ". That is the same in all of a unit's rows, and is read as the last period's"
    yield "Order in a row", order
    if surv is not None and surv.competing:
        causes = " and ".join(own.label for own in surv.competing)
        yield "Competing", f"{causes}. The risk is the chance that the event comes first"


def _model_facts(analysis: Analysis) -> Iterator[Fact]:
    parts, learning = analysis.parts, analysis.options.learning
    history, labels = parts[0].history, analysis.reading.cohort.rows.labels
    depth = history.depth

    def terms(model: str) -> str:
        own = " + ".join(getattr(labels, f"{model}_terms")) or "intercept"
        learners = ", ".join(learner.name for learner in learning.learners[model])
        return (
            own
            + " + history" * history.is_default(model)
            + f", by {learners}" * (not learning.is_glm)
        )

    def pooling(state: str) -> str:
        return "in each period" if depth is None else f"pooled over periods{state}"

    yield "Outcome models", f"in each period: {terms('outcome')}"
    yield "Treatment model", f"{pooling(', for each previous level')}: {terms('treatment')}"
    lost: list[Chances] = [own for part in parts for own in (part.models.seen, part.models.staying)]
    if count := sum(int(np.count_nonzero(own.happened == 0)) for own in lost):
        by_level = ", for each level" if labels.wording.missing_by else ""
        yield (
            "Dropout model",
            f"for {counted(count, 'unit')}, {pooling(by_level)}: {terms('missing')}",
        )
    else:
        yield "Dropout model", "none, as no unit drops out"
    if labels.wording.defaults:
        which = "treatment, outcome" if not history.cohort.is_survival else "treatment"
        last = "previous value" if depth == 1 else f"last {depth} values"
        seen = (
            "every earlier value" if depth is None else f"the {last}, and the mean of all before,"
        )
        yield "History", f"{seen} of the {which} and each covariate that changes"
    if learning.checked_in(history.cohort.rows):
        yield from described_additions(
            [part.cohort.rows.labels for part in parts], {"missing": "dropout" * bool(count)}
        )


def _support_facts(analysis: Analysis) -> Iterator[Fact]:
    cohort, last = analysis.reading.cohort, analysis.horizons[-1]
    by_strategy = zip(*(part.followings(analysis.options) for part in analysis.parts), strict=True)
    counts, sizes = [], []
    for own in by_strategy:
        name = own[0].strategy.name
        counts.append(f"{sum(one.followers(last).sum() for one in own)} ({name})")
        sizes.append(f"{sum(one.effective_followers(last) for one in own):.0f} ({name})")
    yield "Followers", f"{', '.join(counts)}, at {cohort.when(last)}"
    yield "Effective size", ", ".join(sizes)


def _few_left(analysis: Analysis) -> Iterator[str]:
    last = analysis.horizons[-1]
    followings = [own for part in analysis.parts for own in part.followings(analysis.options)]
    fewest = min(followings, key=lambda own: own.followers(last).sum())
    if (count := int(fewest.followers(last).sum())) < ENOUGH_AT_RISK:
        cohort = fewest.history.cohort
        yield (
            f"The strategy {fewest.strategy.name!r} has {counted(count, 'follower')}"
            f"{cohort.rows.labels.within} at {cohort.when(last)}, so the interval there is rough. "
            "Earlier times= are safer."
        )


def overlap_warning(analysis: Analysis) -> str | None:
    shares = np.array([part.unrepresented for part in analysis.parts])
    if shares.max() <= MAX_SHARE:
        return None
    group, strategy = divmod(int(shares.argmax()), shares.shape[1])
    cohort = analysis.parts[group].cohort
    return (
        f"Poor support: {shares.max():.1%} of the population{cohort.rows.labels.within} has almost "
        f"no chance of following {cohort.strategies[strategy].name!r} up to "
        f"{cohort.when(analysis.horizons[-1])}, so the estimate leans on the outcome models' "
        f"extrapolation. {allowing(analysis.options.vcov)} See support()."
    )
