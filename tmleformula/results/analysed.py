"""Estimates that hold the analysis behind them, and the answers that are made from it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

from tmleformula.errors import OverlapWarning
from tmleformula.parallel import computing
from tmleformula.report import notes
from tmleformula.report.describe import describe_derived
from tmleformula.results.estimates import Estimates
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Answer


@dataclass(frozen=True, repr=False, eq=False)
class Analysed(Estimates):
    _analysis: Analysis


def answered(answer: Answer) -> Estimates:
    warn_of(answer, depth=1)
    analysis, inference = answer.analysis, answer.inference
    with computing():
        own = notes.dominance_notes([inference.repeats], inference.names, analysis.study.index)
        own = [answer.warning, *own] if answer.warning else own
        caption = describe_derived(analysis, answer.part, inference, own)
    return Estimates(inference, replace(caption, outcome=answer.outcome or caption.outcome))


def warn_of(answer: Answer, depth: int = 0) -> None:
    if answer.warning:
        warnings.warn(answer.warning, OverlapWarning, stacklevel=4 + depth)
