"""Values from R, from a longhand implementation, from a textbook and from hand arithmetic."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import LALONDE, NHEFS, PENSION, as_written, hand_table, load
from tests.peers.stored import stored
from tmleformula import OverlapWarning

WEIGHT = ("nhefs_complete", f"wt82_71 ~ qsmk | {NHEFS}")
DEATH = ("nhefs_complete", f"death ~ qsmk | {NHEFS}")
WEALTH = ("pension", f"nettfa ~ e401k | {PENSION}")
EARNINGS = ("lalonde", f"re78 ~ treat | {LALONDE}")
TESTED = ("thornton_hiv", "got ~ any | distvct + age")


def fit(analysis, **options):
    return as_written(analysis[1], load(analysis[0]), **options)


# R's tmle, with main-terms formulas, cvQinit = FALSE and gbound = 0.025.
@pytest.mark.parametrize(
    ("name", "analysis", "options"),
    [
        ("weight", WEIGHT, {}),
        ("weight_weighted", WEIGHT, {"fluctuation": "weighted"}),
        (
            "weight_with_gaps",
            ("nhefs", WEIGHT[1]),
            {"missing": "model", "missing_model": f"qsmk + {NHEFS}"},
        ),
        ("death", DEATH, {}),
        ("death_rr", DEATH, {"estimand": "rr"}),
        ("death_or", DEATH, {"estimand": "or"}),
        ("wealth", WEALTH, {}),
        ("wealth_weighted", WEALTH, {"fluctuation": "weighted"}),
    ],
)
def test_r(name, analysis, options):
    estimate, error = stored("r_tmle")[name]
    y = load(analysis[0])[analysis[1].split()[0]]
    bounds = None if analysis is DEATH else (y.min(), y.max())
    as_r = {"fluctuation": "arms", "outcome_bounds": bounds, "propensity_bound": 0.025}
    result = fit(analysis, vcov="eif", **(as_r | options))
    assert result.params.item() == approx(estimate, rel=1e-6)
    assert result.bse.item() == approx(error, rel=1e-6)


# From a separate longhand implementation of the method: the estimate, then "eif" and "hc0".
@pytest.mark.parametrize(
    ("analysis", "options", "values"),
    [
        (WEIGHT, {}, (3.327599874, 0.484485886, 0.481533998)),
        (WEIGHT, {"estimand": "att"}, (3.307185656, 0.466041362, 0.471980445)),
        (WEIGHT, {"estimand": "atc"}, (3.334577934, 0.508975760)),
        (DEATH, {}, (0.007992460, 0.020573619, 0.020085893)),
        (WEALTH, {}, (8.825594751, 1.369787053, 1.377074871)),
        (WEALTH, {"estimand": "att"}, (11.061319886, 1.812623216, 1.788469203)),
        (WEALTH, {"weights": "fsize"}, (8.490623494, 1.462789474, 1.472212586)),
        (EARNINGS, {"estimand": "att"}, (1304.121635, 702.618340, 699.898120)),
        (TESTED, {"cluster": "villnum"}, (0.448932089, 0.021321454, 0.021243267)),
    ],
)
def test_defaults(analysis, options, values):
    for vcov, error in zip(["eif", "hc0"], values[1:], strict=False):
        result = fit(analysis, vcov=vcov, **options)
        assert result.params.item() == approx(values[0], rel=1e-6)
        assert result.bse.item() == approx(error, rel=1e-6)


def test_lalonde_ate_warns_and_admits_its_uncertainty():
    with pytest.warns(OverlapWarning, match='estimand="att"') as caught:
        default, recipe = fit(EARNINGS), fit(EARNINGS, vcov="eif", fluctuation="clever")
    assert caught[0].filename == __file__
    assert recipe.params.item() == approx(-735.7, abs=0.05)
    assert recipe.bse.item() == approx(685, abs=0.5)
    assert "weighted by the clever covariate" in str(default.summary(details=True))
    low, high = default.conf_int().iloc[0]
    assert low < 1794 < high  # The experiment's estimate, of Dehejia and Wahba.


def test_difference_in_differences():
    formula = "I(re78 - re75) ~ treat | age + educ + black + hisp + marr + nodegree + re74"
    result = as_written(formula, load("lalonde"), estimand="att")
    assert result.params.item() == approx(1865.4142, rel=1e-6)


def test_late():
    result = as_written(f"nettfa ~ [p401k ~ e401k] | {PENSION}", load("pension"), vcov="eif")
    assert (result.params.item(), result.bse.item()) == approx((12.94, 2.00), abs=0.005)
    assert "First stage:       0.682" in str(result)
    wald = as_written("nettfa ~ [p401k ~ e401k]", load("pension"))
    assert wald.params.item() == approx(26.771160, rel=1e-6)


def test_hernan_and_robins():
    terms = f"{NHEFS} + I(smokeintensity**2) + I(smokeyrs**2) + I(wt71**2)"
    outcome_model = f"qsmk + {terms} + qsmk:smokeintensity"
    result = as_written(
        f"wt82_71 ~ qsmk | {terms}", load("nhefs_complete"), outcome_model=outcome_model
    )
    expected = {
        "Unadjusted": 2.540581,
        "IPW": 3.440535,
        "G-computation": 3.517374,
        "AIPW": 3.457284,
        "TMLE": 3.456743,
    }
    assert result.compare().estimate[list(expected)].to_dict() == approx(expected, rel=1e-6)


def test_statsmodels_treatment_effect():
    table = fit(WEALTH, outcome_model=f"e401k * ({PENSION})", vcov="hc0").compare()
    rows = table.loc[["IPW", "G-computation", "AIPW"]]
    assert list(rows.estimate) == approx([9.039722, 8.768622, 8.679273], rel=1e-6)
    assert list(rows.std_error) == approx([1.37932, 1.42206, 1.32708], rel=1e-3)


@pytest.mark.parametrize(
    ("outcome", "options", "estimates", "error"),
    [
        ("y", {}, [0.30], 0.114206),
        ("y", {"estimand": "att"}, [0.36], 0.138455),
        ("y", {"estimand": "atc"}, [0.24], None),
        ("y", {"estimand": "rr"}, [2.2], 0.356573 * 2.2),
        ("y", {"estimand": "or"}, [(0.55 / 0.45) / (0.25 / 0.75)], None),
        ("y", {"estimand": "means"}, [0.25, 0.55], None),
        ("I(20 + 30 * y)", {}, [9], 3.426169),
        ("y", {"weights": 1 + 2 * hand_table().w}, [0.35], 0.132037),
        ("y", {"by": "w"}, [0.2, 0.4], None),
    ],
)
def test_by_hand(outcome, options, estimates, error):
    result = as_written(
        f"{outcome} ~ a | w", hand_table(), outcome_model="a * w", vcov="eif", **options
    )
    assert list(result.params) == approx(estimates, rel=1e-9)
    assert error is None or result.bse.item() == approx(error, rel=5e-6)  # Given to 6 decimals.


def test_by_hand_with_every_row_twice():
    twice = pd.concat([hand_table()] * 2)
    result = as_written(
        "y ~ a | w", twice, outcome_model="a * w", vcov="eif", cluster=np.r_[:100, :100]
    )
    assert (result.params.item(), result.bse.item()) == approx((0.30, 0.114206), abs=5e-7)
