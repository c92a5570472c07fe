"""The level of each unit in repeated cross-sections, such as a state's among its people.

It comes off the outcome, so that a unit whose share of the rows grows does not move the effect.
As a term of the models it would give away the cohort.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from tmleformula.arrays import Array
from tmleformula.designs.did.fixed_effects import explained, within
from tmleformula.designs.did.two_by_two import SIGNS
from tmleformula.designs.run import Run
from tmleformula.inference.estimate import Estimate
from tmleformula.sample.panel.record import Panel
from tmleformula.sample.record import Sample


def less_unit_levels(cell: Sample, panel: Panel) -> Sample:
    """A level is the unit's mean outcome in the base period, net of the covariates."""
    units, base = _units_and_base_rows(cell, panel)
    weights, net = cell.weights[base], _net_of_covariates(cell, units, base)
    levels = np.bincount(units[base], weights * net) / np.bincount(units[base], weights)
    return replace(cell, outcome=cell.outcome - levels[units])


def with_noise_of_levels(
    estimates: tuple[Estimate, ...], run: Run, panel: Panel
) -> tuple[Estimate, ...]:
    """Add each base row's influence through its unit's level.

    A level moves the effect by minus the net weight of its unit's rows. These terms sum to 0 in
    each unit, and so they count only where the clusters split units.
    """
    if not panel.within_units:
        return estimates
    cell, balancing = run.sample, run.weighting().balancing_weights(slice(None))
    units, base = _units_and_base_rows(cell, panel)
    net_weights = np.bincount(units, (SIGNS[cell.n_arms] / balancing.sum(axis=1)) @ balancing)
    own, weights = units[base], cell.weights[base]
    residuals = within(_net_of_covariates(cell, units, base)[None], own, weights)[0]
    noise = np.zeros(cell.n_rows)
    noise[base] = (
        -cell.n_rows * (net_weights / np.bincount(own, weights))[own] * weights * residuals
    )
    return tuple(replace(e, influence=tuple(v + noise for v in e.influence)) for e in estimates)


def _units_and_base_rows(cell: Sample, panel: Panel) -> tuple[Array, Array]:
    assert panel.unit is not None
    units = panel.unit.codes[panel.rows_of(cell.units, 0)]
    return np.unique(units, return_inverse=True)[1], np.flatnonzero(cell.arm % 2 == 0)


def _net_of_covariates(cell: Sample, units: Array, base: Array) -> Array:
    """The base rows' outcomes, less the covariates' part by least squares within units.

    The outcome models allow for a change in the covariates. A plain mean would take away their
    part between units, flatten the models' slopes, and so leave some of that change in the effect.
    """
    outcome = cell.outcome[base]
    if cell.outcome_design.width == 1:
        return outcome
    covariates = sparse.csr_array(cell.outcome_design.take(base).matrix()[1:])
    fitted = explained(outcome[None], covariates, units[base], cell.weights[base])
    return np.asarray(outcome - fitted[0])
