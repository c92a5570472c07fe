"""Intervals for risks, their differences and their ratios, with few events or none."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from tmleformula import DataError, tmle

N = 5000  # In each arm. So many that Student's t, and the leverages, are within the tolerance.


def trial(treated, controls):
    y = np.r_[np.arange(N) < controls, np.arange(N) < treated]
    return pd.DataFrame({"y": 1 * y, "a": np.repeat([0, 1], N)})


def limits(result):
    return result.conf_int().to_numpy()


@pytest.mark.parametrize("events", [(1, 50), (0, 12), (900, 1000), (N, N - 4)])
def test_means_are_wilsons_and_their_difference_is_newcombes(events):
    data = trial(*events)
    wilson = np.transpose(proportion_confint(events[::-1], N, method="wilson"))
    assert limits(tmle("y ~ a", data, estimand="means")) == approx(wilson, rel=2e-3, abs=1e-12)
    newcombe = confint_proportions_2indep(events[0], N, events[1], N, method="newcomb")
    assert limits(tmle("y ~ a", data))[0] == approx(newcombe, rel=5e-3)


@pytest.mark.parametrize(("estimand", "scale"), [("rr", np.log), ("or", stats.logistic.ppf)])
def test_a_ratio_joins_wilsons_limits_on_its_own_scale(estimand, scale):
    result = tmle("y ~ a", trial(1, 50), estimand=estimand)
    risks = scale(np.array([1, 50]) / N)
    low, high = scale(proportion_confint([1, 50], N, method="wilson"))
    margins = -np.hypot(*(risks - [low[0], high[1]])), np.hypot(*(risks - [high[0], low[1]]))
    assert limits(result)[0] == approx(np.exp(risks[0] - risks[1] + margins), rel=5e-3)
    assert result.pvalues.item() < 1e-6  # Fisher's is 4e-14.
    assert limits(result.t_test([1]))[0] == approx(limits(result)[0])
    assert result.conf_int(result.pvalues.item()).iloc[0, 1] == approx(1)


def test_an_arm_without_events_takes_kishs_size():
    data = trial(0, 40).assign(x=lambda d: np.random.default_rng(0).normal(0.5 * d.a))
    result = tmle("y ~ a | x", data, estimand="means")
    weights = result.predictions.weight[data.a == 1]
    size = weights.sum() ** 2 / (weights**2).sum()
    alpha = 2 * stats.norm.sf(stats.t.isf(0.025, result.df.iloc[1]))
    assert limits(result)[1] == approx(proportion_confint(0, size, alpha, "wilson"), abs=1e-9)


def test_a_ratio_without_events_is_refused_with_advice_that_works():
    with pytest.raises(DataError, match='no events.*estimand="rd"'):
        tmle("y ~ a", trial(0, 12), estimand="rr")
    assert tmle("y ~ a", trial(0, 12), estimand="rd").params.item() == approx(-12 / N)
