"""Rows without variance, as where an outcome is 0 until the treatment, cost a band nothing."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.data import load
from tmleformula import pool, tmle_did

# A constant row's statistic is 0 / 0.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def fitted(noise=0.0):
    data = load("castle").eval(f"y = (l_homicide + {noise} * poverty) * post")
    return tmle_did("y ~ post", data, unit="sid", time="year")


@pytest.mark.parametrize("pooled", [False, True])
def test_the_band_is_that_of_the_rows_that_vary(pooled):
    results = [fitted(noise) for noise in (0, 0.01)]

    def band(window):
        tables = [result.event_study(window) for result in results]
        return (pool(tables) if pooled else tables[0]).simultaneous().summary_frame()

    whole = band((-3, 2))
    pd.testing.assert_frame_equal(whole[2:], band((0, 2)))
    assert (whole[:2][["estimate", "conf_low", "conf_high"]] == 0).all(axis=None)


def test_one_row_that_varies_keeps_its_own_interval():
    table = fitted().event_study((-3, 0))
    margin = stats.t.ppf(0.975, table.df.iloc[-1]) * table.bse.iloc[-1]
    limits = table.params.iloc[-1] + np.array([-margin, margin])
    assert list(table.simultaneous().conf_int().iloc[-1]) == approx(limits)


def test_no_row_varies():
    band = fitted().event_study((-4, -2)).simultaneous()
    assert band.conf_int().to_numpy().tolist() == [[0, 0]] * 3
    assert not (band.pvalues < 1).any()
