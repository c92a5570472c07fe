"""The regressions with fixed effects that `compare` shows, each with its usual standard error.

They are those that a user would run, on all complete rows. Without units, cohorts stand in for
them. A triple difference also has each period's effects of eligibility and of the cohort. In a
panel, a covariate in `baseline()` has its first value, with a slope in each period. In the two
newer regressions so has one that is constant within units, which the units' effects would absorb.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.design_matrix import Column, Design
from tmleformula.design_parts import Sparse
from tmleformula.designs.did.panel.cohorts import UNKNOWN
from tmleformula.designs.did.panel.record import Panel, is_frozen
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.units import Units
from tmleformula.nuisance.basis import find_basis
from tmleformula.sample.without import with_columns

_ROUNDING = 1e-6


@dataclass(frozen=True)
class _Rows:
    panel: Panel
    design: Design  # The covariates and the fixed effects.
    cells: Array  # Each row's cohort and period, as one number.
    is_reached: Array  # Whether it is eligible, and in a cohort.

    @property
    def event_time(self) -> Array:
        return np.asarray(self.panel.period - self.panel.cohort)

    @property
    def is_treated(self) -> Array:
        return np.asarray(self.is_reached & (self.event_time >= 0))


def two_way(panel: Panel, name: str) -> Estimate:
    rows = _rows(panel, panel.cohort != UNKNOWN, has_trends=False)
    return _estimate(name, rows, *_two_way(rows))


def regressions(panel: Panel, name: str, anticipation: int) -> dict[str, Estimate]:
    # The two newer ones need a base period for each cohort, and a control in each period.
    is_usable = (panel.cohort > anticipation) & (panel.period < panel.cohort.max() - anticipation)
    bases = panel.cohort[panel.period == panel.cohort - 1 - anticipation]
    is_usable &= np.isin(panel.cohort, [*np.unique(bases), panel.cohort.max()])
    usable = _rows(panel, is_usable, has_trends=True)
    return {
        "TWFE": two_way(panel, name),
        "Imputation": _estimate(name, usable, *_imputation(usable, anticipation)),
        "Sun-Abraham": _estimate(name, usable, *_sun_abraham(usable, anticipation)),
    }


def _rows(whole: Panel, is_kept: Array, *, has_trends: bool) -> _Rows:
    panel = whole if is_kept.all() else whole.take(np.flatnonzero(is_kept))
    cells = panel.cohort.astype(np.intp) * len(panel.periods) + panel.period
    factors = [panel.cohort if panel.unit is None else panel.unit.codes, panel.period]
    is_reached = panel.cohort < panel.cohort.max()
    if panel.eligible is not None:
        factors = [*(2 * codes.astype(np.intp) + panel.eligible for codes in factors), cells]
        is_reached = is_reached & panel.eligible
    design = panel.rows.additive_design if panel.grid is None else _over_time(panel, has_trends)
    return _Rows(panel, _with_dummies(design, *factors), cells, is_reached)


def _over_time(panel: Panel, has_trends: bool) -> Design:
    """The covariates, with a slope in each period for those that stand still."""
    assert panel.unit is not None
    design, periods = panel.rows.additive_design, level_dummies(panel.period)
    still = {
        column: values
        for column, values in design.dense_covariates()
        if is_frozen(column.term) or (has_trends and not panel.varies(values))
    }
    if not still:
        return design
    order = panel.period.argsort(kind="stable")
    _, firsts, units = np.unique(panel.unit.codes[order], return_index=True, return_inverse=True)
    first = order[firsts][units][order.argsort()]
    design = with_columns(design, np.array([column not in still for column in design.columns]))
    for column, values in still.items():
        slopes = replace(periods, values=periods.values * values[first])
        design = design.with_shared(slopes, [replace(column, centre=0.0)] * periods.width)
    return design


def _with_dummies(design: Design, *factors: Array) -> Design:
    dummies = [level_dummies(codes) for codes in factors]
    columns = design.columns + (Column("level", "level"),) * sum(d.width for d in dummies)
    return Design(columns, (*design.parts, *dummies))


def _two_way(rows: _Rows) -> tuple[Array, Array]:
    """Each row's loading on the estimate, and its residual. So too for the others."""
    panel, weights = rows.panel, rows.panel.rows.weights
    is_on = (rows.event_time >= 0) & (True if panel.eligible is None else panel.eligible)
    values = np.array([is_on, panel.rows.outcome])
    treatment, outcome = find_basis(rows.design, weights).residuals(values, weights)
    loadings = weights * treatment / (weights @ treatment**2)
    return loadings, outcome - (loadings @ outcome) * treatment


def _imputation(rows: _Rows, anticipation: int) -> tuple[Array, Array]:
    """The treated, less what the untreated rows predict (Borusyak, Jaravel and Spiess 2024)."""
    panel, weights = rows.panel, rows.panel.rows.weights
    fitted = weights * ~(rows.is_reached & (rows.event_time >= -anticipation))
    shares = weights * rows.is_treated
    if panel.unit is not None:  # A unit without an untreated row has no prediction.
        shares = shares * (np.bincount(panel.unit.codes, fitted) > 0)[panel.unit.codes]
    shares = shares / shares.sum()
    through_fit, residuals = _projected(rows.design, fitted, shares, panel.rows.outcome)
    # Effects may vary freely, so a treated row's residual is from its own cell's mean.
    means = np.bincount(rows.cells, shares**2 * residuals) / np.bincount(rows.cells, shares**2)
    return shares - through_fit, residuals - np.where(shares > 0, means[rows.cells], 0)


def _sun_abraham(rows: _Rows, anticipation: int) -> tuple[Array, Array]:
    """A dummy for each cohort and period but its base, averaged over the treated rows."""
    has_own = rows.is_reached & (rows.event_time != -1 - anticipation)
    design = _with_dummies(rows.design, np.where(has_own, rows.cells, -1))
    weights, dummies = rows.panel.rows.weights, design.parts[-1]
    assert isinstance(dummies, Sparse)
    shares = weights * rows.is_treated / (weights @ rows.is_treated)
    gradient = np.zeros(design.width)
    gradient[-dummies.width :] = design.tdot(shares)[-dummies.width :]
    return _projected(design, weights, gradient, rows.panel.rows.outcome, is_gradient=True)


def _projected(
    design: Design, weights: Array, wanted: Array, outcome: Array, *, is_gradient: bool = False
) -> tuple[Array, Array]:
    """For a combination of a regression's coefficients, or of its predictions."""
    basis = find_basis(design, weights)
    extra = basis.design.width - design.width
    gradient = np.pad(wanted, (0, extra)) if is_gradient else basis.design.tdot(wanted)
    loadings = weights * basis.design.dot(basis.inverse.solve(gradient))
    sizes = np.sqrt(design.variances()) + _ROUNDING
    if (np.abs(design.tdot(loadings) - gradient[: design.width]) > _ROUNDING * (1 + sizes)).any():
        loadings = loadings * np.nan  # The rows that were fitted do not identify it.
    return loadings, basis.residuals(outcome[None], weights)[0]


def _estimate(name: str, rows: _Rows, loadings: Array, residuals: Array) -> Estimate:
    panel = rows.panel
    positions, places = np.unique(panel.drawn, return_inverse=True)
    units = Units(panel.design, positions)
    influence = units.n_rows * sum_by((loadings * residuals)[None], places, units.n_rows)
    df = units.n_rows - 1 if panel.grid is not None else np.inf
    centred = panel.rows.outcome - panel.rows.outcome.mean()
    return Estimate.of([name], np.array([loadings @ centred]), influence, units, df=df)


def level_dummies(codes: Array) -> Sparse:
    """For every level but the first."""
    levels = np.unique(codes, return_inverse=True)[1]
    return Sparse(np.maximum(levels - 1, 0), 1.0 * (levels > 0), max(int(levels.max()), 1))
