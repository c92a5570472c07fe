"""`heterogeneity`: an effect's linear fit as `Estimates`, with what its summary says."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tmleformula.errors import TMLEError, counted, listed
from tmleformula.inference.joint import joint_test
from tmleformula.inference.sources import FromInfluence
from tmleformula.report import notes
from tmleformula.report.describe import describe
from tmleformula.report.layout import Fact
from tmleformula.report.summary import described_test
from tmleformula.results.estimates import Estimates
from tmleformula.sample.covariates import covariate_design
from tmleformula.study import heterogeneity as fit
from tmleformula.study.analysis import Analysis

# What the result says of its own rows, and is not true of these.
_OF_OTHER_ROWS = ("Equal effects", "Equal means", "Reference mean")


def heterogeneity(analysis: Analysis, terms: str, caller: Mapping[str, Any]) -> Estimates:
    fit.check_applies(analysis)
    design = covariate_design(analysis.study.covariates, terms, analysis.units.rows, caller)
    inference, dropped = fit.on_design(analysis, design)
    whole = describe(replace(analysis, resampled=None), 0.05)
    of_result = set(notes.inference_notes(analysis))
    own_notes = [note for note in whole.notes if note not in of_result]
    if dropped:
        count = counted(len(dropped), "column")
        own_notes.append(
            f"{count} left out of this fit as constant or collinear: {listed(dropped)}."
        )
    own_notes += notes.dominance_notes([inference.repeats], inference.names, analysis.study.index)
    if analysis.resampled:
        own_notes.append(f"These standard errors are {whole.cov_type}, and not the bootstrap's.")
    written = " + ".join(dict.fromkeys(column.term for column in design.columns[1:]))
    facts = (
        ("Linear fit on", written or "intercept only"),
        *(fact for fact in whole.facts if fact[0] not in _OF_OTHER_ROWS),
        *_test_of_slopes(inference, analysis),
    )
    caption = replace(
        whole,
        estimand=f"Linear fit to the {whole.estimand}",
        facts=facts,
        notes=tuple(own_notes),
        title="Best Linear Fit to the Effect"
        if whole.is_contrast
        else "Best Linear Fit to the Means",
    )
    return Estimates(inference, caption)


def _test_of_slopes(inference: FromInfluence, analysis: Analysis) -> Iterator[Fact]:
    """The intercepts have the names of the result's own rows."""
    is_slope = np.array([name not in analysis.analytic.names for name in inference.names])
    if is_slope.any():
        with suppress(TMLEError):  # With too few clusters there is no joint test.
            test = joint_test(inference, np.eye(len(is_slope))[is_slope], np.zeros(is_slope.sum()))
            yield "All slopes zero", described_test(test)
