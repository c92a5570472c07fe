"""A curve's targeting, against a longhand version."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, logit

from tests.data import as_written
from tests.survival_data import censored

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

FORMULA = "Surv(time, died) ~ a | x + z"


def longhand(data, n_periods):
    """The recipe on a table with a row for each person and period, by statsmodels."""
    long = data.merge(pd.DataFrame({"k": range(1, n_periods + 1)}), how="cross")
    long["y"] = 1.0 * ((long.time == long.k) & (long.died == 1))
    long["lost"] = 1.0 * ((long.time == long.k) & (long.died == 0))
    at_risk = long[long.k <= long.time]
    event = smf.logit("y ~ C(k) * a + x + z", at_risk).fit(disp=0)
    staying = at_risk[(at_risk.y == 0) & (at_risk.k < n_periods)]
    censoring = smf.logit("lost ~ C(k) * a + x", staying).fit(disp=0)
    propensity, risks = smf.logit("a ~ x + z", data).fit(disp=0).predict(), []
    for arm in (0, 1):

        def by_period(model, table, arm=arm):
            return model.predict(table.assign(a=arm)).to_numpy().reshape(len(data), -1)

        initial = by_period(event, long)
        uncensored = np.cumprod(1 - by_period(censoring, long[long.k < n_periods]), axis=1)
        weights = 1 / np.c_[np.ones(len(data)), uncensored].T / np.abs(1 - arm - propensity)
        is_at_risk, hazard = ((long.a == arm) & (long.k <= long.time)).to_numpy(), initial.copy()
        for last in range(n_periods):

            def score(epsilon, last=last, hazard=hazard, parts=(initial, weights.T, is_at_risk)):
                """The efficient score of the risk by the end of the last period."""
                hazard[:, last] = expit(logit(parts[0][:, last]) + epsilon)
                survival = np.cumprod(1 - hazard, axis=1)
                residuals = (parts[2] * (long.y - hazard.ravel())).to_numpy().reshape(hazard.shape)
                return (parts[1] * residuals * survival[:, [last]] / survival)[:, : last + 1].sum()

            score(brentq(score, -3, 3))
        risks.append(1 - np.cumprod(1 - hazard, axis=1).mean(axis=0))
    return np.array(risks)


def test_the_curves_are_the_recipe_on_person_periods():
    data = censored(600).assign(time=lambda d: np.ceil(2 * d.time))
    data = data.assign(died=data.died * (data.time <= 4))
    formula, options = "Surv(time, died) ~ a | x + z", {"times": 4, "propensity_bound": 0}
    res = as_written(formula, data, missing_model="a + x", **options)
    assert_allclose(res.curves(until=4).risk, longhand(data, 4).ravel(), atol=1e-7)


def test_the_default_floor_falls_with_the_share_that_is_still_followed():
    # 99% are lost at random, so g G is near 0.005, under a floor that ignores censoring.
    data = censored(6000).assign(time=lambda d: np.ceil(d.time) + 1)
    is_lost = data.index % 100 > 0
    data = data.assign(time=data.time.mask(is_lost, 1), died=data.died.mask(is_lost, 0))
    options = {"times": 2, "outcome_model": "a", "missing_model": "a", "treatment_model": "b"}
    found, unfloored = (as_written(FORMULA, data, propensity_bound=b, **options) for b in (None, 0))
    assert_allclose(found.params, unfloored.params)
