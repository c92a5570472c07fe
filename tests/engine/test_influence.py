"""Influence values against statsmodels and hand arithmetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx

from tests.data import as_written, simulated

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(240, seed=1)


@pytest.mark.parametrize("size", [2, 40])
def test_cluster_jackknife_is_exact_for_ols(size):
    data = simulated(240).assign(site=np.arange(240) // size)
    design = sm.add_constant(data[["a", "x", "z", "age"]])
    slopes = [
        sm.OLS(data.y[data.site != c], design[data.site != c]).fit().params.a
        for c in range(240 // size)
    ]
    table = as_written("y ~ a | x + z + age", data, cluster="site").compare()
    assert table.std_error["OLS"] == approx(np.sqrt((len(slopes) - 1) * np.var(slopes)), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"estimand": "rr"}])
def test_influence_gives_the_standard_error(options):
    result = as_written("y ~ a | x + z", DATA, **options)
    units = DATA.site if "cluster" in options else pd.Series(DATA.index)
    sums = (result.influence - result.influence.mean()).groupby(units).sum()
    expected = sums.T @ sums * len(sums) / (len(sums) - 1) / len(DATA) ** 2
    np.testing.assert_allclose(result.cov_params(), expected, rtol=1e-10)


def test_hc3_by_hand():
    """The steps of method/inference.md, for the weighted fluctuation, from statsmodels' fits."""
    options = {"fluctuation": "weighted", "propensity_bound": 0}
    result, n = as_written("event ~ a | x + z", DATA, estimand="means", **options), len(DATA)
    covariates, a, y = sm.add_constant(DATA[["x", "z"]]), DATA.a.to_numpy(), DATA.event.to_numpy()
    designs = [covariates.assign(a=values).to_numpy() for values in (a, 1)]
    x = covariates.to_numpy()
    outcome, treatment = (
        sm.Logit(*own).fit(tol=1e-12, disp=False) for own in ((y, designs[0]), (a, x))
    )
    g, q = treatment.predict(), result.predictions["targeted[1]"].to_numpy()
    slope, score = q * (1 - q), a / g * (y - q)
    information = a / g * slope
    multiplier = slope.sum() / information.sum()
    by_outcome, by_treatment = slope - multiplier * information, -multiplier * score * (1 - g)
    through_outcome = (y - outcome.predict()) * (
        designs[0] @ outcome.cov_params() @ designs[1].T @ by_outcome
    )
    moves = (a - g)[:, None] * (x @ treatment.cov_params() @ x.T) * by_treatment
    through_treatment = moves.sum(axis=1) - np.diag(moves) / 2
    controls = result.predictions["targeted[0]"].to_numpy()
    controls = (1 - a) / (1 - g) * controls * (1 - controls)
    step_leverage = information / information.sum() + controls / controls.sum()
    leverages = (1 - outcome.get_influence().hat_matrix_diag) * (1 - step_leverage)
    influence = (
        q
        + (multiplier * score + through_outcome) / np.sqrt(leverages)
        + through_treatment / np.sqrt(1 - treatment.get_influence().hat_matrix_diag)
    )
    assert result.bse["a[1]"] == approx(influence.std(ddof=1) / np.sqrt(n), rel=1e-6)
