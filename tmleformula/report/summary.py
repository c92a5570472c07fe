"""What a summary says. `layout` decides how it looks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tmleformula.errors import TMLEError
from tmleformula.estimation import inference as kinds
from tmleformula.estimation.joint import equal_groups, joint_test
from tmleformula.report import frames
from tmleformula.report.analysis import Analysis
from tmleformula.report.layout import Fact, Summary
from tmleformula.report.notes import notes

_MAX_TERMS = 40
_INTERVALS: dict[type, str] = {
    kinds.Risks: "made on the logit scale",
    kinds.RiskDifference: "from both arms' logit-scale limits (MOVER), as is the test",
    kinds.AndersonRubin: "Anderson-Rubin, valid under a weak instrument, as is the test",
}


def summarise(analysis: Analysis, alpha: float) -> Summary:
    inference = analysis.inference
    table = frames.estimates(inference, analysis.row_names, alpha)
    letter = "z" if np.isinf(inference.df).all() else "t"
    header = ["", "ratio" if inference.is_log else "coef", "std err", letter, f"P>|{letter}|"]
    rows = []
    for name, values in zip(analysis.row_names, table.to_numpy(), strict=True):
        estimate, error, statistic, p_value, low, high = values
        figures = _figures([estimate, error, low, high], error)
        test = [
            f"{statistic:.3f}" if abs(statistic) < 1e4 else f"{statistic:.2e}",
            f"{p_value:.3f}",
        ]
        rows.append((name, *figures[:2], *test, *figures[2:]))
    return Summary(
        title="Targeted Maximum Likelihood Estimation",
        heading=tuple(_heading(analysis)),
        facts=(*_model_facts(analysis), *_inference_facts(analysis)),
        header=(*header, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"),
        rows=tuple(rows),
        notes=notes(analysis, alpha),
    )


def _figures(values: Sequence[float], error: float) -> list[str]:
    """Numbers in one format, with at least three significant digits of their standard error."""
    largest = max(abs(value) for value in values if math.isfinite(value))
    decimals = max(2 - math.floor(math.log10(error)), 4 if error < 100 else 1)
    if largest < 1e7 and decimals <= 6:
        return [f"{value:.{decimals}f}" for value in values]
    digits = min(max(math.floor(math.log10(largest / error)) + 2, 3), 9)
    return [f"{value:.{3 if value == error else digits}e}" for value in values]


def _heading(analysis: Analysis) -> Iterator[tuple[Fact, Fact]]:
    sample, labels = analysis.sample, analysis.sample.labels
    reference, *others = labels.treatment.levels
    kind = "binary" if sample.is_binary else "continuous"
    yield ("Outcome", f"{labels.outcome} ({kind})"), ("No. observations", str(sample.n_rows))
    treated = np.count_nonzero(sample.arm if sample.uptake is None else sample.uptake)
    size = ("No. treated", str(treated)) if len(others) == 1 else ("No. arms", str(sample.n_arms))
    yield ("Treatment", f"{labels.treatment.name} ({', '.join(others)} vs {reference})"), size
    yield ("Estimand", analysis.title), ("Covariance type", analysis.cov_type)


def _population(analysis: Analysis) -> str:
    labels, among = analysis.sample.labels, analysis.estimand.among
    who = "everyone"
    if labels.instrument is not None:
        who = f"the compliers, whose {labels.treatment.name} follows {labels.instrument.name}"
    elif among is not None:
        who = f"the {'treated' if among else 'controls'} ({labels.arm(among)})"
    if analysis.sample.n_rows < analysis.procedure.sample.n_rows:
        who += ", among the rows left by trimming"
    who += "" if labels.by is None else f", within each level of {labels.by}"
    who += "" if labels.weights is None else f", weighted by {labels.weights}"
    return f"{analysis.estimand.description} for {who}"


def _terms(terms: Sequence[str]) -> str:
    more = [f"{len(terms) - _MAX_TERMS} more terms"] if len(terms) > _MAX_TERMS else []
    return " + ".join([*terms[:_MAX_TERMS], *more]) or "intercept only"


def _model_facts(analysis: Analysis) -> Iterator[Fact]:
    sample, labels, models = analysis.sample, analysis.sample.labels, analysis.nuisances.models
    yield "Population", _population(analysis)
    if labels.instrument is not None:
        yield (
            "Instrument",
            f"{labels.instrument.name} ({' vs '.join(labels.instrument.levels[::-1])})",
        )
    yield "Outcome model", f"{models['outcome']}: {_terms(labels.outcome_terms)}"
    role = "Treatment" if labels.instrument is None else "Instrument"
    yield f"{role} model", f"{models['treatment']}: {_terms(labels.treatment_terms)}"
    for name, title in (("missing", "Missingness model"), ("first stage", "First-stage model")):
        if name in models:
            yield title, f"{models[name]}: the outcome model's terms"
    learning = analysis.procedure.learning
    if learning.folds is not None:
        repeats = f", median of {learning.repeats} repeats" if learning.repeats > 1 else ""
        yield "Cross-fitting", f"{learning.folds} folds{repeats}, seed {learning.seed}"
    propensity = analysis.nuisances.predictions("treatment")[1 if sample.n_arms == 2 else 0 :]
    yield "Propensity range", f"{propensity.min():.3f} to {propensity.max():.3f}"
    counts = sample.cell_totals(sample.observed).sum(axis=0)
    sizes = zip(analysis.overlap.effective_sizes, counts, strict=True)
    described = (
        f"{size:.0f} of {n:.0f} ({labels.arm(arm)})" for arm, (size, n) in enumerate(sizes)
    )
    yield "Effective size", ", ".join(described)


def _inference_facts(analysis: Analysis) -> Iterator[Fact]:
    sample, labels, inference = analysis.sample, analysis.sample.labels, analysis.inference
    if sample.clusters is not None:
        dfs = " to ".join(f"{df:g}" for df in sorted({inference.df.min(), inference.df.max()}))
        quantiles = "" if np.isinf(inference.df).all() else f", t with {dfs} degrees of freedom"
        yield "Clusters", f"{sample.n_clusters} of {labels.cluster}{quantiles}"
    if isinstance(inference, kinds.Percentile):
        yield "Interval", f"percentile, from {len(inference.draws)} resamples, as is the p-value"
    elif inference.is_log:
        yield "Interval", "made on the log scale, as is the test of a ratio of 1"
    elif type(inference) in _INTERVALS:
        yield "Interval", _INTERVALS[type(inference)]
    if isinstance(stages := analysis.effects.inference, kinds.AndersonRubin):
        for row, group in enumerate(labels.groups or [""]):
            where = "" if labels.by is None else f", for {labels.by} = {group}"
            reduced, first = (
                f"{value:.4g} (std err {error:.3g})"
                for value, error in zip(
                    stages.pair[:, row], stages.pair_errors[:, row], strict=True
                )
            )
            yield "First stage", f"{first}, F = {stages.first_stage_f()[row]:.1f}{where}"
            yield "Reduced form", reduced + where
    if sample.n_groups > 1:
        yield (
            f"Equal {'effects' if analysis.estimand.is_contrast else 'means'}",
            _equality(analysis),
        )


def _equality(analysis: Analysis) -> str:
    inference = analysis.inference
    matrix = equal_groups(analysis.sample.n_groups, len(inference.estimate))
    try:
        test = joint_test(inference, matrix, np.zeros(len(matrix)))
    except TMLEError:
        return "too few clusters or resamples to test"
    is_f = math.isfinite(test.df_denom)
    name = f"F({test.df_num}, {test.df_denom:g})" if is_f else f"chi2({test.df_num})"
    return f"{name} = {test.statistic:.3f}, p = {test.p_value:.3f}"
