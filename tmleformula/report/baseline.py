"""What an effect is measured against: the reference arm's mean, and each arm's events."""

from __future__ import annotations

from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis


def rows_used(analysis: Analysis) -> Sample:
    """All the subgroups' rows together, after any trimming."""
    sample = analysis.study.sample
    if analysis.units.n_rows == sample.n_rows:
        return sample
    return sample.take(analysis.units.places_in(sample.units))


def observed_mean(sample: Sample) -> float:
    """The reference arm's mean outcome, under any sampling weights."""
    weights = sample.observed_weights
    return float(sample.arm_totals(weights * sample.outcome)[0] / sample.arm_totals(weights)[0])


def events(sample: Sample) -> dict[str, str]:
    """For each arm of a binary outcome, such as "12 of 340". These counts have no weights."""
    is_known = sample.observed_weights > 0
    counts = sample.arm_totals(is_known * sample.outcome), sample.arm_totals(is_known)
    return {
        sample.labels.arm(arm): f"{happened:.0f} of {size:.0f}"
        for arm, (happened, size) in enumerate(zip(*counts, strict=True))
    }


def figure(value: float) -> str:
    """Four significant digits, and no exponent for an everyday amount."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"
