"""The propensity in each arm, as mirrored histograms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tmleformula.arrays import Array, expit, logit
from tmleformula.report import frames
from tmleformula.report.plots.canvas import (
    BLUE,
    GREY,
    LEGEND_ABOVE,
    ORANGE,
    axes,
    label_axes,
    plain,
    round_steps,
)
from tmleformula.report.plots.names import readable
from tmleformula.report.plots.shortening import distinct
from tmleformula.study.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 40
# Propensities are crowded if a bin within 0.1 of an end holds over this percent of an arm.
_CROWDED = 25
_NEAR_END = _BINS // 10
_LEAST_SHOWN = 1e-5  # On the logit axis, smaller probabilities join the first bin.


def plot_overlap(analysis: Analysis, ax: Axes | None) -> Axes:
    frames.require_arms(analysis, "The overlap plot")
    sample, labels, runs = analysis.study.sample, analysis.study.sample.labels, analysis.runs
    ax = axes(ax, 3.8 + 1.4 * (sample.n_arms - 2))
    propensity = np.hstack([run.nuisances.averaged()["treatment"].predictions for run in runs])
    arms = np.concatenate([run.sample.arm for run in runs])
    weights = np.concatenate(
        [sample.weights[run.sample.units.places_in(sample.units)] for run in runs]
    )
    floors = np.max([run.overlap.floors for run in runs if run.overlap], axis=0)
    divides = runs[0].weighting().population.divides(sample.n_arms)

    # One mirrored pair for each arm's probability: the arm's rows above, all others below.
    shown = [1] if sample.n_arms == 2 else list(range(sample.n_arms))
    edges = np.linspace(0, 1, _BINS + 1)
    pairs = _mirrored(propensity, arms, weights, shown, edges)
    is_crowded = max(pairs[..., :_NEAR_END].max(), pairs[..., -_NEAR_END:].max()) > _CROWDED
    if is_crowded:
        edges = _logit_edges(propensity[shown])
        pairs = _mirrored(propensity, arms, weights, shown, edges)
        _use_logit_axis(ax, edges)
    reach = 1.25 * float(np.max(pairs))
    steps = round_steps(4 if len(shown) == 1 else 2).tick_values(0, reach)
    ticks: dict[float, str] = {}
    shows_floor = False
    arm_names = distinct([readable(labels.arm(arm)) for arm in range(sample.n_arms)], 70)
    for place, (arm, pair) in enumerate(zip(shown, pairs, strict=True)):
        base = -2.4 * reach * place
        names = [arm_names[arm], arm_names[0] if sample.n_arms == 2 else "other arms"]
        for sign, heights, colour, name in zip((1, -1), pair, (BLUE, ORANGE), names, strict=True):
            ax.stairs(base + sign * heights, edges, baseline=base, fill=True, color=colour)
            style: dict[str, Any] = {"ha": "center", "va": "center", "size": 9}
            height = base + sign * 0.9 * reach
            ax.text(0.5, height, plain(name), transform=ax.get_yaxis_transform(), **style)
            ticks |= {base + sign * step: f"{step:g}" for step in steps if step < 0.9 * reach}
        ax.axhline(base, color="black", linewidth=0.6)
        marks = [floors[arm]]
        if sample.n_arms == 2:  # An arm that is the population is not in a denominator.
            ends = ((1, floors[1]), (0, 1 - floors[0]))
            marks = [mark for own, mark in ends if divides[own]]
        lines = ax.vlines(marks, base - reach, base + reach, GREY, "dashed", linewidth=1)
        shows_floor |= any(edges[0] <= mark <= edges[-1] for mark in marks)
    if shows_floor:
        ax.legend([lines], ["Floor"], **LEGEND_ABOVE)
    ax.set_yticks(list(ticks), list(ticks.values()))
    of = arm_names[1] if sample.n_arms == 2 else "the arm above the line"
    ax.set_xlim((edges[0], edges[-1]) if is_crowded else (-0.01, 1.01))
    ax.set(ylim=(base - reach, reach), ylabel="Percent of the arm's rows")
    scale = ""
    if is_crowded:
        is_cut = propensity[shown].min() < edges[0] or propensity[shown].max() > edges[-1]
        scale = "\n(logit scale; the end bins hold all beyond)" if is_cut else " (logit scale)"
    label_axes(ax, x=f"Estimated probability of {of}{scale}")
    return ax


def _mirrored(
    propensity: Array, arms: Array, weights: Array, shown: list[int], edges: Array
) -> Array:
    """The percent in each bin: (arms shown, the arm's rows and all others, bins)."""

    def percentages(arm: int, rows: Array) -> Array:
        inside = propensity[arm, rows].clip(edges[0], edges[-1])
        counts = np.histogram(inside, edges, weights=weights[rows])[0]
        return np.asarray(100 * counts / counts.sum())

    return np.array([[percentages(a, arms == a), percentages(a, arms != a)] for a in shown])


def _logit_edges(propensity: Array) -> Array:
    ends = logit(np.clip([propensity.min(), propensity.max()], _LEAST_SHOWN, 1 - _LEAST_SHOWN))
    return expit(np.linspace(ends[0] - 0.5, ends[1] + 0.5, _BINS + 1))


def _use_logit_axis(ax: Axes, edges: Array) -> None:
    """With plain decimals for ticks, and more of them where the range is short."""
    decades = np.ptp(logit(edges)) / np.log(10)
    powers = 10.0 ** np.arange(-5, 0) if decades < 7 else np.array([1e-4, 1e-2])
    small = np.outer(powers, (1, 2, 5) if decades < 2.5 else (1,)).ravel()
    ticks = np.unique([*small, 0.5, *(1 - small)])
    ax.set_xscale("logit")
    ax.set_xticks(ticks, [f"{tick:.5f}".rstrip("0") for tick in ticks])
    ax.minorticks_off()
