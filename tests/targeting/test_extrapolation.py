"""The allowance for the part of a population that the weights cannot represent."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.data import as_written, did_as_written
from tests.studies import widths
from tmleformula import OverlapWarning, pool, tmle

DATA = widths.no_counterpart(np.random.default_rng(0))
quietly = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


def allowances(result):
    """How far the limits lie beyond Student's."""
    half_widths = result.conf_int().diff(axis=1)[1] / 2
    return (half_widths - stats.t.isf(0.025, result.df) * result.bse).to_numpy()


def test_each_limit_moves_by_the_unrepresented_share_times_the_residual_sd():
    with pytest.warns(OverlapWarning, match='allowance.*None is needed for estimand="att"'):
        result = as_written("y ~ a | .", DATA, propensity_bound=0.05)
    g, targeted = result.predictions.propensity, result.predictions.filter(like="targeted")
    share = sum((1 - chance / 0.05).clip(0).mean() for chance in (g, 1 - g))
    residuals = DATA.y - targeted.to_numpy()[DATA.index, DATA.a]
    expected = share * np.sqrt((residuals**2).mean())
    assert allowances(result) == approx([expected])
    assert f"each limit moves out by {expected:.3g}" in str(result)
    assert allowances(result.with_estimand("att")) == approx([0])


@quietly
def test_tests_agree_with_the_wider_interval():
    result = as_written("y ~ a | .", DATA)
    for limit in result.conf_int(0.1).iloc[0]:
        assert result.wald_test(([1], limit)).pvalue == approx(0.1)
    assert result.wald_test(([1], result.params.item() + allowances(result)[0] / 2)).pvalue == 1


@quietly
def test_it_carries_over_to_what_is_made_from_a_result():
    result = as_written("y ~ a | .", DATA)
    expected = allowances(result)
    assert result.compare().allowance.to_dict() == approx(
        dict.fromkeys(result.compare().index, 0) | {"TMLE": expected.item()}
    )
    assert allowances(result.t_test([-2])) == approx(2 * expected)
    assert allowances(result.heterogeneity()) == approx(expected)
    assert allowances(pool([result, as_written("y ~ a | .", DATA)])) == approx(expected)
    assert f"moves out by {expected[0]:.3g}" in str(result.bootstrap(19))
    assert "Allowance" not in str(as_written("y ~ a | .", DATA, vcov="hc0"))


@quietly
@pytest.mark.parametrize(
    "name", ["psid", "no_counterpart", "varying_levels", "unseen_levels", "censored_levels"]
)
def test_the_interval_holds_the_truth_where_the_model_must_extrapolate(name):
    study = widths.studies()[name]
    result = tmle(study.formula, study.simulate(np.random.default_rng(0)), **study.options)
    assert "Allowance" in str(result)
    assert result.conf_int().iloc[0, 0] < study.truth < result.conf_int().iloc[0, 1]


def test_a_coin_brings_no_warning_however_far_the_propensities_spread():
    tables = (widths.trial(100, 20)(np.random.default_rng(seed)) for seed in range(10))
    summaries = [str(tmle("y ~ a | .", data)) for data in tables]
    assert sum("floored" in summary for summary in summaries) > 5
    assert not any("Allowance" in summary for summary in summaries)


def test_a_difference_in_differences_allows_for_the_treated_without_a_control():
    rng = np.random.default_rng(0)
    units = pd.DataFrame({"unit": range(400), "treated": np.arange(400) < 200})
    units["far"], change = 1 * (units.unit < 50), rng.normal(size=400)
    data = pd.concat([units.assign(t=1, y=0.0), units.assign(t=2, y=change)])
    with pytest.warns(OverlapWarning, match=re.escape("25.0% of the treated")):
        result = did_as_written("y ~ treated | far", data, unit="unit", time="t")
    assert allowances(result) == approx([0.25 * change[200:].std()])
