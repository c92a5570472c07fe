"""The arms' quantiles, and their limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.data import as_written, coin, expit, load, simulated
from tests.peers.doubleml_quantiles import COVARIATES, LEVELS
from tests.peers.stored import stored
from tmleformula import TMLEError, tmle
from tmleformula.inference.quantiles import Steps

DATA = simulated(401)


@pytest.mark.parametrize("outcome", ["y", "count", "age"])
def test_without_covariates_they_are_the_samples(outcome):
    levels = [0.1, 0.25, 0.5, 0.9]
    found = tmle(f"{outcome} ~ arm", DATA, estimand="means").quantiles(levels)
    by_arm = [
        np.quantile(own, levels, method="averaged_inverted_cdf")
        for _, own in DATA.groupby("arm")[outcome]
    ]
    assert_allclose(found.params, np.ravel(by_arm, "F"))


def test_limits_are_the_order_statistics_of_the_sign_test():
    found = tmle("y ~ a", DATA, estimand="means", vcov="hc0").quantiles(0.5)
    for limits, (_, own) in zip(found.conf_int().to_numpy(), DATA.groupby("a").y, strict=True):
        reach = stats.norm.ppf(0.975) * np.sqrt(len(own) / 4 * 401 / 400)
        places = np.ceil(len(own) / 2 + np.array([-reach, reach])).astype(int) - 1
        assert_allclose(limits, np.sort(own)[places])


def test_the_pension_quartiles_beside_firpo_and_doubleml():
    data, theirs = load("pension"), stored("doubleml_quantiles")
    result = as_written(f"nettfa ~ e401k | {' + '.join(COVARIATES)}", data)
    weighted = [
        Steps.of(own.nettfa, own.weight).quantiles(np.array(LEVELS))
        for _, own in data.join(result.predictions).groupby("e401k")
    ]
    assert_allclose(weighted[1] - weighted[0], [1.000, 4.949, 14.325], atol=0.001)
    gaps = (result.quantiles(LEVELS).params - theirs["estimate"]) / theirs["error"]
    assert_allclose(gaps, 0, atol=0.1)


@pytest.mark.parametrize("wrong", [{"treatment_model": "1"}, {"outcome_model": "a"}])
@pytest.mark.parametrize("population", ["everyone", "treated"])
def test_one_right_model_is_enough(wrong, population):
    rng = np.random.default_rng(0)
    x, error = rng.normal(size=30_000), rng.logistic(size=30_000)
    a = coin(rng, x)
    data = pd.DataFrame({"x": x, "a": a, "y": 2 * x + error * (1 + a)})
    found = as_written("y ~ a | x", data, population=population, **wrong).quantiles([0.2, 0.8])
    x, error = rng.normal(size=10**6), rng.logistic(size=10**6)
    is_in = rng.random(10**6) < (expit(x) if population == "treated" else 1)
    low, high = (np.quantile((2 * x + k * error)[is_in], [0.2, 0.8]) for k in (1, 2))
    assert found.bse.max() < 0.12
    assert_allclose((found.params - (high - low)) / found.bse, 0, atol=3)


def test_a_mass_at_zero():
    data = load("nsw_mixtape")
    result = tmle("re78 ~ treat | age + re75", data)
    own = result.with_estimand("means").quantiles([0.1, 0.25, 0.4]).conf_int().to_numpy()
    assert np.isclose(own.reshape(-1, 1), data.re78.to_numpy()).any(axis=1).all()
    assert own[:3].tolist() == [[0, 0]] * 3
    assert own[3, 0] == 0 < own[3, 1]
    found = result.quantiles([0.1, 0.25])
    assert_allclose(found.conf_int(), own[[1, 3]])
    assert found.pvalues.iloc[0] == 1


@pytest.mark.parametrize("alpha", [0.001, 0.01, 0.05, 0.3])
def test_tests_agree_with_intervals(alpha):
    found = tmle("y ~ arm | x + z", DATA).quantiles([0.1, 0.3, 0.5, 0.7, 0.9])
    low, high = found.conf_int(alpha).to_numpy().T
    assert list(found.pvalues < alpha) == list((low > 0) | (high < 0))
    assert_allclose(found.t_test(np.eye(10)[3]).conf_int(alpha), [[low[3], high[3]]])


def test_they_follow_a_monotone_change_of_the_outcome():
    plain, changed = (
        as_written(f"{y} ~ a | x + z", DATA, estimand="means").quantiles([0.3, 0.6])
        for y in ("y", "exp(y)")
    )
    assert_allclose(np.log(changed.conf_int()), plain.conf_int())


def test_refusals():
    with pytest.raises(TMLEError, match="two values"):
        tmle("event ~ a", DATA).quantiles()
    result = tmle("y ~ a", DATA[:100])
    with pytest.raises(TMLEError, match=r"Ask for levels from") as caught:
        result.quantiles(0.01)
    least = float(str(caught.value).split("levels from ")[1].split()[0])
    assert len(result.quantiles([least, 1 - least]).params) == 2
