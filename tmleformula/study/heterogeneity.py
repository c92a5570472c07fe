"""From terms that a user asks for to estimates, in every subgroup of an analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.errors import DataError, TMLEError, listed
from tmleformula.formula.factors import as_numbers
from tmleformula.formula.shapes import natural_spline
from tmleformula.formula.table import Values
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.sources import FromInfluence
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.columns import level_name
from tmleformula.sample.covariates import covariate_values
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Options, offered
from tmleformula.study.projection import Terms, lacks_support
from tmleformula.study.run import Run

_MAX_COLUMNS = 60  # Each needs an influence value for every arm and row.
_MAX_POINTS = 6  # A number with more values than this gets a curve.
_GRID = 40
_TAIL = 0.025  # The share of the rows, at each end, over which no curve is drawn.
_OUTER_KNOT = 0.05  # The quantile beyond which a curve is straight, as Harrell advises.


@dataclass(frozen=True)
class Curve:
    """Where one subgroup's effects were evaluated: on a grid, or at each of a few levels."""

    grid: Array | None
    levels: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.levels if self.grid is None else self.grid)


def check_applies(analysis: Analysis) -> None:
    offered(analysis.design.projection)
    if analysis.options.estimand.is_ratio or analysis.options.estimand.is_fraction:
        raise TMLEError(
            "A ratio of means is not an average of the rows' own ratios, so it has no linear fit. "
            'Call with_estimand("ate") first, for the difference, or pass by= for ratios by group.'
        )


def on_design(analysis: Analysis, design: Design) -> tuple[FromInfluence, list[str]]:
    """The coefficients of a design on the rows used, and the columns that had to be dropped."""
    _check_width(design.width)
    by_group, dropped = [], []
    for run in analysis.runs:
        own = design.take(run.sample.units.places_in(analysis.units))
        aliased = find_basis(own, _support(run)[0]).aliased
        dropped += [own.columns[j].name + run.sample.labels.within for j in aliased]
        kept = [j for j in range(own.width) if j not in aliased]
        readout = np.eye(len(kept))
        readout[0] -= own.centres[kept]  # The columns are stored less their centres.
        suffixes = ["", *(f":{own.columns[j].name}" for j in kept[1:])]
        what = listed(dict.fromkeys(own.columns[j].term for j in kept[1:]))
        by_group.append(_terms(run, own.matrix()[kept], readout, suffixes, what))
    return _project(analysis, by_group), dropped


def along(analysis: Analysis, name: str, knots: int) -> tuple[FromInfluence, list[Curve]]:
    """Each effect along one covariate, in each subgroup, among the rows where it is known."""
    covariates = analysis.study.covariates
    covariate_values(covariates, name, np.zeros(0, int))  # It refuses any other name.
    has_value = covariates.columns[name].notna().to_numpy()
    by_group, curves = [], []
    for run in analysis.runs:
        positions = run.sample.units.positions
        is_known = has_value[positions]
        weights = _support(run)[0][is_known]
        if not weights.any():
            raise DataError(f"{name} is missing in the whole population{run.sample.labels.within}.")
        values = covariate_values(covariates, name, positions[is_known])
        curve, known_columns, readout = _curve(values, weights, knots)
        columns = np.zeros((len(known_columns), len(positions)))
        columns[:, is_known] = known_columns
        suffixes = [f":{place}" for place in range(len(curve))]
        by_group.append(_terms(run, columns, readout, suffixes, name))
        curves.append(curve)
    return _project(analysis, by_group), curves


def _curve(values: Values, weights: Array, n_knots: int) -> tuple[Curve, Array, Array]:
    """A curve's places, its columns on the rows, and what reads it off at those places."""
    codes, levels = pd.factorize(pd.Series(values), sort=True)
    if isinstance(values, pd.Categorical) or len(levels) <= _MAX_POINTS:
        present = np.unique(codes[weights > 0])
        _check_width(len(present))
        names = tuple(level_name(levels[code]) for code in present)
        return Curve(None, names), 1.0 * (codes == present[:, None]), np.eye(len(present))
    _check_width(n_knots)
    x = np.asarray(as_numbers(pd.Series(values)), float)
    order = x.argsort()
    shares = np.cumsum(weights[order]) / weights.sum()
    low, high, *knots = x[order][
        shares.searchsorted([_TAIL, 1 - _TAIL, *np.linspace(_OUTER_KNOT, 1 - _OUTER_KNOT, n_knots)])
    ]
    if low == high:  # Nearly all rows share one value.
        low, high = x.min(), x.max()
    distinct = np.unique(knots) if np.ptp(knots) > 0 else np.array([low, high])
    grid = places = np.linspace(low, high, _GRID)
    if values.dtype.kind == "M":
        dates = pd.DatetimeIndex(values).tz_localize(None)
        places = (dates[0] + pd.to_timedelta(grid - x[0], unit="D")).to_numpy()
    return Curve(places), natural_spline(x, distinct), natural_spline(grid, distinct).T


def _check_width(width: int) -> None:
    if width > _MAX_COLUMNS:
        raise TMLEError(
            f"The effect would be fitted on {width:,} columns, and the limit is {_MAX_COLUMNS}. "
            "Use fewer terms, levels or knots."
        )


def _support(run: Run) -> tuple[Array, dict[str, Array]]:
    projection = offered(run.design.projection)
    return projection.support(run.sample, run.nuisances.averaged(), run.options)


def _terms(run: Run, columns: Array, readout: Array, suffixes: Sequence[str], what: str) -> Terms:
    """Make the columns orthonormal, and refuse any that the rows cannot speak for."""
    sample, (weights, needed) = run.sample, _support(run)
    triangle = np.linalg.qr((columns * np.sqrt(weights / weights.sum())).T, mode="r")
    to_orthonormal = np.linalg.pinv(triangle / np.linalg.norm(triangle, axis=0))
    to_orthonormal /= np.linalg.norm(triangle, axis=0)[:, None]
    columns = to_orthonormal.T @ columns
    for where, own in needed.items():
        for clusters in sample.units.clusters or (sample.tiny_levels,):
            if lacks_support(columns, own, clusters):
                unit = "row" if clusters is None else "cluster or level"
                raise DataError(
                    f"For some values of {what}{sample.labels.within}, at most one {unit} has an "
                    f"outcome where {where}, so the effect there has no standard error. Merge "
                    "rare levels, or use fewer terms or knots."
                )
    return Terms(columns, sample.units, readout @ to_orthonormal, tuple(suffixes))


def _project(analysis: Analysis, by_group: Sequence[Terms]) -> FromInfluence:
    project = offered(analysis.design.projection).estimate

    def statistic(sample: Sample, fits: Fits, options: Options) -> Estimate:
        return project(by_group[sample.labels.group or 0], sample, fits, options)

    return analysis.apply(statistic)
