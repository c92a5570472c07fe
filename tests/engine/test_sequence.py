"""The sequence of regressions, against statsmodels and a known truth."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

from tests.strategies import PERIODS, always_treated, over_time
from tmleformula import EstimationError

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


@pytest.mark.parametrize("outcome", ["y", "ended2"])
def test_it_is_the_three_steps_by_statsmodels(outcome):
    data, is_risk = over_time(800), outcome != "y"
    family = sm.families.Binomial() if is_risk else sm.families.Gaussian()
    ratios = [
        data[f"a{t}"] / smf.logit(f"a{t} ~ x{t}", data).fit(disp=0).predict() for t in PERIODS
    ]
    omegas, z = np.minimum(np.cumprod(ratios, axis=0), 6), data[outcome]
    for t in reversed(PERIODS):
        is_followed = data[f"ended{t - 1}"] == 0 if is_risk and t else data.y.notna()
        rows = data.assign(z=z, omega=omegas[t])[is_followed]
        q = smf.glm(f"z ~ x{t} + a{t}", rows, family=family).fit(tol=1e-12)
        offset = family.link(q.predict())
        step = smf.glm("z ~ 1", rows, family=family, offset=offset, var_weights=rows.omega)
        planned = family.link(q.predict(data.assign(**{f"a{t}": 1})))
        z = np.where(is_followed, family.link.inverse(planned + step.fit().params.item()), 1)
    assert always_treated(data, outcome, cap=6).estimate.item() == approx(z.mean(), rel=1e-7)


@pytest.mark.parametrize("outcome", ["y", "ended2"])
def test_right_propensities_make_up_for_wrong_regressions(outcome):
    truth, data = over_time(400_000, 1, always=True)[outcome].mean(), over_time(40_000)
    found = always_treated(data, outcome)
    assert found.estimate.item() == approx(truth, abs=3 * found.std_error.item())
    assert found.std_error.item() < 0.02 * data[outcome].std()


def test_a_strategy_that_nobody_follows_is_refused():
    with pytest.raises(EstimationError, match="Nobody follows"):
        always_treated(over_time(300).assign(a2=lambda d: 1 - d.a1), "y")


def test_with_right_propensities_the_efficient_error_is_near_the_sandwich():
    eif, hc0 = (always_treated(over_time(5000), "ended2", v).std_error for v in ("eif", "hc0"))
    assert eif == approx(hc0, rel=0.05)
