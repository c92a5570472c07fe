"""What to tell a user whose arms are not alike: poor overlap, and imbalance."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

import numpy as np

from tmleformula.errors import listed
from tmleformula.inference.intervals import Inference, critical_value
from tmleformula.parallel import computing
from tmleformula.report.frames import balances
from tmleformula.study.analysis import Analysis
from tmleformula.study.run import Run
from tmleformula.targeting.clever import EVERYONE, Population, weigh
from tmleformula.targeting.extrapolation import CHANCE, Gaps, find_extrapolation

_MAX_IMBALANCE = 0.25


def overlap_notes(analysis: Analysis) -> Iterator[str]:
    if warning := overlap_warning(analysis):
        yield warning
    yield from _imbalance_notes(analysis)


def overlap_warning(analysis: Analysis) -> str | None:
    """The warning for a target population that the data do not cover."""
    found = [run.options.extrapolation for run in analysis.runs]
    if not any(shares := [own.share if own else 0.0 for own in found]):
        return None
    run = analysis.runs[int(np.argmax(shares))]
    with computing():
        advice = _advice(run)
    labels = run.sample.labels
    observed = "" if run.sample.missing_design is None else " with an observed outcome"
    return (
        f"Poor overlap: {max(shares):.1%} of the target population{labels.within} has almost no "
        f"chance of being in some arm of {labels.exposure.name}{observed}, so the estimate leans "
        f"on the outcome model's extrapolation. {allowing(run.options.vcov)} {advice}"
    )


def extrapolation_warning(inference: Inference, treatment: str) -> str | None:
    """For a further question's rows that have an allowance. `treatment` is such as "a dose"."""
    if not (names := list(compress(inference.names, inference.allowance > 0))):
        return None
    return (
        f"Poor overlap: for {listed(names)}, some rows are given {treatment} that rows like them "
        "almost never had, so the estimate leans on the outcome model's extrapolation. "
        + allowing("hc3")
    )


def allowing(vcov: str) -> str:
    if vcov == "hc3":
        return "The interval has an allowance for that."
    return 'Only under vcov="hc3" does the interval have an allowance for that.'


def _advice(run: Run) -> str:
    """A population for which no allowance is needed."""
    weighting, sample = run.weighting(), run.sample
    gaps = run.design.gaps(sample, weighting.fits, run.options)

    def is_covered(population: Population, gaps: Gaps | None) -> bool:
        fits = {n: fit for n, fit in weighting.fits.items() if n != "missing" or gaps}
        return find_extrapolation(weigh(sample, fits, population, weighting.bound), gaps) is None

    if gaps and is_covered(weighting.population, None):
        return "Keep to the kinds of row whose outcome is sometimes observed."
    usual = usual_trim(sample.n_arms)
    trim = f"trim={usual:g}" if (run.options.trim or 0) < usual else "a larger trim"
    if sample.n_arms > 2:
        return f"Use {trim} to keep to the rows that could be in any arm."
    advice = f'population="overlap", or {trim}, to keep to the rows that could be in either arm.'
    if run.options.estimand.population is not None:
        advice = f'estimand="ate" with {advice}'
    if weighting.population == EVERYONE and sample.uptake is None:
        for arm, (estimand, word) in ((1, ("att", "treated")), (0, ("atc", "controls"))):
            if is_covered(Population(arm), gaps):
                option = f'estimand="{estimand}"'
                if not sample.labels.exposure.reference_is_known:
                    option = f"population={sample.labels.exposure.levels[arm]!r}"
                elif run.options.estimand.name != "ate":
                    option = f'population="{word}"'
                return f"None is needed for {option}. Or use {advice}"
    return f"Use {advice}"


def _imbalance_notes(analysis: Analysis) -> Iterator[str]:
    worst: dict[str, tuple[float, str]] = {}  # For each term, its least balanced column.
    for run, found in zip(analysis.runs, balances(analysis), strict=True):
        if run.sample.trial and run.sample.observed is None:
            continue  # Any difference is chance, which the standard error counts.
        sizes = np.nan_to_num(np.abs(found.differences[1])).max(axis=0)
        assert run.overlap is not None
        noise = np.hypot(*np.sort(run.overlap.effective_sizes)[:2] ** -0.5)
        quantile = critical_value(CHANCE / max(found.differences[1].size, 1), np.array(np.inf))
        for j in np.flatnonzero(sizes > max(_MAX_IMBALANCE, quantile * noise)):
            column = found.columns[j]
            entry = (sizes[j], f"{column.name} ({sizes[j]:.2f} SD{run.sample.labels.within})")
            worst[column.term] = max(worst.get(column.term, entry), entry)
    if worst:
        described = listed((text for _, text in sorted(worst.values(), reverse=True)), 4)
        yield (
            f"After weighting, the arms still differ in {described}, so the estimate leans on "
            "the outcome model there. See balance()."
        )


def usual_trim(n_arms: int) -> float:
    """Crump, Hotz, Imbens and Mitnik's (2009) 0.1, or less where many arms share the chances."""
    return min(0.1, float(f"{0.3 / n_arms:.1g}"))
