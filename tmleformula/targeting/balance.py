"""How alike the arms' covariates are, before and after weighting."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, sum_blocks
from tmleformula.design_matrix import Column, Design
from tmleformula.formula.gaps import MISSING_LEVEL, MISSING_SUFFIX
from tmleformula.sample.factors import find_factors, with_reference_levels
from tmleformula.sample.record import Sample
from tmleformula.targeting.clever import Weighting


@dataclass(frozen=True)
class Balance:
    """The means and the differences start with the axis (before weighting, after)."""

    columns: tuple[Column, ...]
    means: Array  # (2, arms, columns)
    sds: Array  # Before weighting: (arms, columns)
    differences: Array  # Of each other arm from the reference, in SDs: (2, arms - 1, columns)


def balance(weighting: Weighting, known: Mapping[str, Array] | None = None) -> Balance:
    """Of the covariates' columns, then any more that the treatment model has, unless constant.

    `known` has, for each term that impute() filled, the rows whose values are their own.
    """
    by_design = [
        _without_filled_values(weighting, design, known or {})
        for design in _covariate_designs(weighting.sample)
    ]
    columns = [column for part in by_design for column in part.columns]
    means = np.concatenate([part.means for part in by_design], axis=2)
    differences = np.concatenate([part.differences for part in by_design], axis=2)
    sds = np.concatenate([part.sds for part in by_design], axis=1)
    first_places: dict[str, int] = {}
    for place in np.flatnonzero(np.isfinite(differences).any(axis=(0, 1))):
        first_places.setdefault(columns[place].name, int(place))
    term_order = {term: rank for rank, term in enumerate(dict.fromkeys(c.term for c in columns))}
    kept = sorted(
        first_places.values(),
        key=lambda j: (term_order[columns[j].term], not columns[j].is_reference),
    )
    return Balance(
        tuple(columns[j] for j in kept), means[..., kept], sds[:, kept], differences[..., kept]
    )


def _covariate_designs(sample: Sample) -> list[Design]:
    designs = [sample.additive_design.without_arms()]
    if not sample.treatment_design.is_start_of(sample.additive_design):
        designs.append(sample.treatment_design)
    if sample.treatment_design.width == 1 and not sample.outcome_design.arms:
        designs.append(sample.outcome_design)  # A cell that is too small for a propensity.
    return [with_reference_levels(design, find_factors(design)) for design in designs]


def _without_filled_values(
    weighting: Weighting, design: Design, known: Mapping[str, Array]
) -> Balance:
    """A mean in each gap would draw the arms together. What marks the gaps keeps all rows."""
    found = balance_of(weighting, design, np.broadcast_to(True, design.n_rows))
    for term, rows in known.items():
        names = {j: c.name for j, c in enumerate(design.columns) if c.term == term}
        filled = [j for j, name in names.items() if MISSING_SUFFIX.rstrip("]") not in name]
        if filled and not any(MISSING_LEVEL in name for name in names.values()):
            own = balance_of(weighting, design, rows)
            found.means[..., filled] = own.means[..., filled]
            found.sds[:, filled] = own.sds[:, filled]
            found.differences[..., filled] = own.differences[..., filled]
    return found


def balance_of(weighting: Weighting, design: Design, counted: Array) -> Balance:
    """The SD is from before weighting: that of the population's arm, or else two arms' pooled."""
    sample, among = weighting.sample, weighting.population.arm
    arms = np.arange(sample.n_arms)[:, None]

    def moments(rows: slice) -> list[Array]:
        before = sample.weights[rows] * ((sample.arm[rows] == arms) & counted[rows])
        after, block = weighting.balancing_weights(rows) * counted[rows], design.take(rows)
        return [
            block.tdot(np.stack([before, after])),
            block.squared().tdot(before),
            (before**2).sum(axis=1, keepdims=True),
        ]

    sums, squares, squared_weights = sum_blocks(moments, sample.n_rows)
    totals, means = sums[0, :, :1], sums / sums[..., :1]
    variances = np.maximum(squares - totals * means[0] ** 2, 0) / (
        totals - squared_weights / totals
    )
    spread = pooled = (variances[1:] + variances[0]) / 2
    if among is not None:
        spread = np.where(variances[among] > 1e-12 * pooled, variances[among], pooled)
    is_constant = spread <= 1e-12 * (squares / totals).max(axis=0)
    differences = np.where(is_constant, np.nan, (means[:, 1:] - means[:, :1]) / np.sqrt(spread))
    return Balance(design.columns, means + design.centres, np.sqrt(variances), differences)
