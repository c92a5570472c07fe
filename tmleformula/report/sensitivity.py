"""A sensitivity analysis in sentences that could go in a paper."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import listed
from tmleformula.report.baseline import figure
from tmleformula.report.layout import WIDTH
from tmleformula.report.overlap import overlap_warning
from tmleformula.sample.record import Labels
from tmleformula.study.analysis import Analysis
from tmleformula.study.sensitivity import Confounding, equal_shares


@dataclass(frozen=True)
class Findings:
    labels: Labels
    strengths: Array  # That bring each bound, and its confidence limit, to 0: (2, effects).
    e_values: Array  # Of each risk ratio, and of its confidence limit: (2, effects).
    benchmarks: pd.DataFrame  # By benchmark and term.
    notes: tuple[str, ...]

    @property
    def treatment_variance(self) -> str:
        """What `treatment_r2` is a share of."""
        name = self.labels.treatment.name
        if self.labels.treatment.levels:
            return f"variance of the true weights for {name}"
        return f"residual variance of {name}"

    def benchmarks_of(self, term: str) -> pd.DataFrame:
        table = self.benchmarks
        return table[table.index.get_level_values("term") == term].droplevel("term")


def notes(analysis: Analysis, confounding: Confounding) -> Iterator[str]:
    if analysis.options.estimand.is_ratio:
        yield (
            "The estimate and bounds here are for the difference of the arms' means, which is 0 "
            "exactly where their ratio is 1."
        )
    if analysis.resampled:
        yield "The confidence limits here come from influence values, and not from the bootstrap."
    if analysis.study.sample.observed is not None:
        yield "The weights include those for missing outcomes, which the confounder may also drive."
    if overlap_warning(analysis):
        yield (
            "Overlap is poor. The floor on the propensity hides how large the true weights are, so "
            "a weaker confounder than this may be enough."
        )
    if (is_plain := confounding.uses_plain_nu2).any():
        yield (
            f"For {listed(np.array(confounding.names)[is_plain])}, the debiased variance of the "
            "weights was impossibly small, so their plain variance was used. That suggests a poor "
            "treatment model: see balance()."
        )


def as_text(confounding: Confounding, findings: Findings) -> str:
    paragraphs = [
        " ".join(_sentences(confounding, findings, row)) for row in range(len(confounding.names))
    ]
    paragraphs += [f"Note: {note}" for note in findings.notes]
    return "\n\n".join(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in paragraphs)


def _sentences(confounding: Confounding, findings: Findings, row: int) -> Iterator[str]:
    term, outcome = confounding.names[row], findings.labels.outcome
    interval = f"{100 * (1 - confounding.alpha):g}% confidence interval"
    point, limit = equal_shares(findings.strengths[:, row])
    yield (
        f"To bring the estimated effect of {term} ({figure(confounding.estimates[row])}) to 0, a "
        f"hidden confounder would have to explain {_percent(point)} of the residual "
        f"variance of {outcome} and {_percent(point)} of the {findings.treatment_variance}, or "
        "more of one and less of the other."
    )
    if limit > 0:
        yield f"At {_percent(limit)} of each, the {interval} would reach 0."
    else:
        yield f"The {interval} includes 0 without any."
    for name, found in findings.benchmarks_of(term).iterrows():
        yield from _benchmark_sentences(str(name), found, findings, interval)
    of_ratio, of_limit = findings.e_values[:, row]
    if np.isfinite(of_ratio):
        yield f"The risk ratio's E-value is {of_ratio:.2f}, and {of_limit:.2f} for its interval."


def _benchmark_sentences(
    name: str, found: pd.Series[float], findings: Findings, interval: str
) -> Iterator[str]:
    moves = f"moves the estimate by {figure(found.change)}"
    if np.isnan(found.lower):
        yield f"The benchmark {name} gives no bound: {_why_cut(found, findings)}."
        yield f"Leaving it out {moves}."
        return
    yield (
        f"A confounder as strong as {name} ({_percent(found.outcome_r2)} and "
        f"{_percent(found.treatment_r2)}) would leave the effect between {figure(found.lower)} and "
        f"{figure(found.upper)} ({interval} {figure(found.conf_low)} to {figure(found.conf_high)})."
    )
    if abs(found.change) > (found.upper - found.lower) / 2:
        yield f"Yet leaving out {name} {moves}, so those shares understate it."


def _why_cut(found: pd.Series[float], findings: Findings) -> str:
    shares = {
        f"residual variance of {findings.labels.outcome}": found.outcome_r2,
        findings.treatment_variance: found.treatment_r2,
    }
    if too_large := [variance for variance, share in shares.items() if share == 1]:
        return f"a confounder as strong would have to explain over 100% of the {too_large[0]}"
    too_small = [variance for variance, share in shares.items() if share == 0]
    return f"its share of the {too_small[0]} is too small to measure, and came out at 0 or less"


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"
