"""Each strategy's mean outcome at a horizon: by TMLE, and by the familiar estimators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.models import Fitter
from tmleformula.designs.longitudinal.support import Following
from tmleformula.engine.estimates import influence
from tmleformula.engine.rows import worked_out
from tmleformula.engine.sequence import Sequenced, Stage, sequence
from tmleformula.errors import DataError, counted
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.families import Binomial
from tmleformula.sample.cells import MIN_ARM_ROWS
from tmleformula.study.contract import Options
from tmleformula.targeting.extrapolation import MAX_SHARE


@dataclass(frozen=True)
class Scale:
    """The outcome is `low + span` times what the sequence sees."""

    is_logistic: bool
    low: float = 0.0
    span: float = 1.0

    @staticmethod
    def of(cohort: Cohort, options: Options, horizon: int) -> Scale:
        family, bounds = options.learning.family, options.outcome_bounds
        if cohort.rows.is_binary or not (bounds or isinstance(family, Binomial)):
            return Scale(cohort.rows.is_binary and (family is None or isinstance(family, Binomial)))
        own = cohort.outcome[horizon, cohort.has_outcome[horizon]]
        low, high = bounds or (own.min(), own.max())
        if own.min() < low or own.max() > high:
            raise DataError(
                f"{cohort.rows.labels.outcome} is outside outcome_bounds={bounds}: it runs from "
                f"{own.min():g} to {own.max():g}."
            )
        return Scale(True, low, high - low)


def check_followed(following: Following, horizon: int) -> None:
    """Refuse a strategy that almost nobody follows to a horizon, or to an earlier event."""
    cohort, name = following.history.cohort, following.strategy.name
    if _is_followed(following, horizon):
        return
    advice = "It has too few from the first period on."
    if enough := [period for period in range(horizon) if _is_followed(following, period)]:
        advice = f"times= can go as far as {cohort.name(enough[-1])}."
    count = counted(int(following.followers(horizon).sum()), "unit")
    needed = f"{MIN_ARM_ROWS} followers{', in 2 clusters' * cohort.units.is_clustered}"
    raise DataError(
        f"The strategy {name!r} is followed up to {cohort.when(horizon)} by {count}"
        f"{cohort.rows.labels.within}. A standard error needs {needed}. {advice}"
    )


def _is_followed(following: Following, period: int) -> bool:
    if not following.followers(period).any():
        return False
    return (
        int(np.count_nonzero(following.weights(period))) >= MIN_ARM_ROWS
        and _df(following, period) > 0
    )


def _df(following: Following, period: int) -> float:
    """One less than the clusters that hold a follower."""
    counts = following.weights(period) > 0
    return min(
        (len(np.unique(c[counts])) - 1.0 for c in following.history.cohort.units.clusters),
        default=np.inf,
    )


def stages_to(following: Following, horizon: int) -> Iterator[tuple[int, Stage]]:
    """Each stage, with its period."""
    history, strategy = following.history, following.strategy
    cohort, sets_past = history.cohort, history.depth is None and len(strategy.plans) == 1
    settled = None
    for period in range(horizon + 1):
        treated, stayed = following.omegas[period]
        design, name = (
            history.outcome_design(period, strategy, sets_past=sets_past),
            f"outcome ({cohort.when(period)})",
        )
        yield period, Stage(design, cohort.is_seen[period], treated, settled, name)
        if cohort.is_survival:
            settled = np.where(cohort.ended[period] > 0, cohort.ended[period] == 1, np.nan)
        if period < horizon and (cohort.goes_on[period] > cohort.is_present[period + 1]).any():
            yield (
                period,
                Stage(
                    history.dropout_design(period),
                    cohort.is_present[period + 1],
                    stayed,
                    settled,
                    name,
                ),
            )


def _outcome(cohort: Cohort, horizon: int, scale: Scale) -> Array:
    values = 1.0 * (cohort.ended[horizon] == 1) if cohort.is_survival else cohort.outcome[horizon]
    return np.where(cohort.has_outcome[horizon], (values - scale.low) / scale.span, 0)


def by_sequence(
    following: Following, horizon: int, options: Options, method: str = "TMLE"
) -> Estimate:
    """The g-formula has no targeting, and IPW no regressions. "Unadjusted" has equal weights."""
    cohort = following.history.cohort
    scale, (periods, stages) = (
        Scale.of(cohort, options, horizon),
        zip(*stages_to(following, horizon), strict=True),
    )
    changed = {
        "TMLE": lambda stage: stage,
        "G-formula": lambda stage: replace(stage, omega=None),
        "IPW": lambda stage: replace(stage, history=None),
        "Unadjusted": lambda stage: replace(
            stage, history=None, omega=1.0 * (worked_out(stage.omega, cohort.n_units) > 0)
        ),
    }[method]
    found = sequence(
        [*map(changed, stages)],
        _outcome(cohort, horizon, scale),
        cohort.weights,
        is_risk=scale.is_logistic,
        cap=following.cap(horizon),
        fit=Fitter(cohort, options.learning),
    )
    estimate = _estimate(found, following, horizon, options.vcov)
    if (
        method == "TMLE"
        and options.vcov == "hc3"
        and (lost := following.unrepresented(horizon)).sum() > MAX_SHARE
    ):
        # Those who are lost in a period have only the regressions from there on to go by.
        spreads = np.sqrt(np.bincount(periods, found.variances)[::-1].cumsum()[::-1])
        estimate = estimate.allowing(np.array([lost @ spreads]))
    return estimate.mapped(scale.low + scale.span * estimate.value, scale.span)


def _estimate(found: Sequenced, following: Following, horizon: int, vcov: str) -> Estimate:
    cohort, weights = following.history.cohort, following.weights(horizon)
    estimate = Estimate.of(
        [following.strategy.name],
        found.average.value[0],
        influence(found.under(vcov), cohort, vcov),
        cohort.units,
        df=_df(following, horizon),
        sizes=following.effective_size(horizon),
    )
    if vcov != "hc3" or cohort.units.is_clustered:
        return estimate
    size = np.linalg.norm(values := estimate.row_influence()) / np.linalg.norm(weights)
    return replace(estimate, evened=np.where(values < 0, -size, size) * weights)


def by_regression(following: Following, horizon: int, options: Options) -> Estimate:
    """One regression on all treatments and covariates so far, which holds those covariates fixed.

    For an event it gives each period's mean hazard, among those who are at risk.
    """
    history, cohort = following.history, following.history.cohort
    scale, fitter = (
        Scale.of(cohort, options, horizon),
        Fitter(cohort, options.learning.on_all_rows()),
    )

    def averaged(period: int, outcome: Array) -> Estimate:
        design, weights = (
            history.outcome_design(period, following.strategy, sets_past=True),
            cohort.weights * cohort.is_present[period],
        )
        stage = Stage(design, cohort.is_seen[period], None, name=f"outcome ({cohort.when(period)})")
        found = sequence([stage], outcome, weights, is_risk=scale.is_logistic, fit=fitter)
        return _estimate(found, following, period, options.vcov)

    if not cohort.is_survival:
        found = averaged(horizon, _outcome(cohort, horizon, scale))
        return found.mapped(scale.low + scale.span * found.value, scale.span)
    risk, has_competing = None, (cohort.outcome > 1).any()
    for period in reversed(range(horizon + 1)):
        hazard = leaving = averaged(period, 1.0 * (cohort.outcome[period] == 1))
        if has_competing:
            leaving = averaged(period, 1.0 * (cohort.outcome[period] > 0))
        risk = hazard if risk is None else hazard + risk - leaving * risk
    assert risk is not None
    return risk
