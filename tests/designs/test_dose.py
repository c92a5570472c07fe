"""A numeric treatment, against statsmodels and DoubleML."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from tests.data import CARD, as_written, assert_same, load, numbers, simulated
from tests.peers.stored import stored
from tmleformula import DataError, EstimationError, TMLEError

DATA = simulated(600)
N = len(DATA)


@pytest.mark.parametrize("outcome", ["y", "event"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_with_default_models_the_slope_is_ols(outcome, weights):
    fit = smf.wls(
        f"{outcome} ~ age + x + g + C(site)", DATA, weights=DATA.w if weights else 1.0
    ).fit
    result = as_written(f"{outcome} ~ age | x + g + C(site)", DATA, weights=weights)
    expected = fit(cov_type="HC3")
    assert numbers(result) == approx([expected.params["age"], expected.bse["age"]], rel=1e-6)
    plain = as_written(f"{outcome} ~ age | x + g + C(site)", DATA, weights=weights, vcov="hc0")
    assert plain.bse["age"] == approx(fit(cov_type="HC0").bse["age"] * np.sqrt(N / (N - 1)))


def test_cards_return_to_schooling():
    result, ols = (
        as_written("lwage ~ educ | exper", load("card")),
        smf.ols("lwage ~ educ + exper", load("card")),
    )
    expected = ols.fit(cov_type="HC3")
    assert numbers(result) == approx([expected.params["educ"], expected.bse["educ"]], rel=1e-6)
    text = " ".join(str(result).split())
    assert "one more unit of educ" in text
    assert f"{1 - smf.ols('educ ~ exper', load('card')).fit().rsquared:.1%} of that of educ" in text


@pytest.mark.parametrize("terms", ["x + z", "x + C(site)"])
def test_the_cluster_jackknife_is_exact(terms):
    formula = f"y ~ age + {terms}"
    without = (DATA[DATA.site != site] for site in range(30))
    slopes = [smf.wls(formula, rows, weights=rows.w).fit().params["age"] for rows in without]
    result = as_written(f"y ~ age | {terms}", DATA, cluster="site", weights="w")
    assert result.bse.item() == approx(np.sqrt(29 * np.var(slopes)), rel=1e-5)
    assert result.df.item() == 29


def test_doubleml_given_our_predictions():
    result = as_written(f"lwage ~ educ | {CARD}", load("card"), folds=5, vcov="eif")
    estimate, error = stored("python_peers")["partially_linear"]
    assert numbers(result) == approx([estimate, error * np.sqrt(3010 / 3009)], rel=1e-7)


def curved(n):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, n)
    dose = x**2 + rng.normal(size=n)
    return pd.DataFrame({"x": x, "dose": dose, "y": dose + 2 * x**2 + rng.normal(size=n)})


@pytest.mark.parametrize(
    "options",
    [
        {"outcome_model": "dose + x + I(x**2)"},
        {"treatment_model": "x + I(x**2)"},
        {"learner": {"outcome": "super"}, "folds": 2},
    ],
)
def test_what_either_model_is_given_serves_both(options):
    result = as_written("y ~ dose | x", curved(2000), **options)
    assert abs(result.params.item() - 1) < 3 * result.bse.item() < 0.08
    assert result.compare().estimate["OLS"] > 2


def test_the_plot_of_residuals_bins_the_rows():
    dose, outcome = (smf.ols(f"{name} ~ x", DATA).fit().resid for name in ("z", "y"))
    bins = pd.qcut(dose, 20)
    points, line = as_written("y ~ z | x", DATA).plot_residuals().lines
    assert points.get_xdata() == approx(dose.groupby(bins, observed=True).mean().to_numpy())
    assert points.get_ydata() == approx(outcome.groupby(bins, observed=True).mean().to_numpy())
    slope = smf.ols("y ~ z + x", DATA).fit().params["z"]
    assert line.get_ydata() == approx(slope * line.get_xdata())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (DATA.a.mask(DATA.index == 5, 9), "0 or 1 in all but 1 row, where it is 9"),
        (DATA.a.mask(DATA.index < 6, np.arange(N) + 94), "0 or 1 in all but 6 rows"),
        (DATA.a.mask(DATA.index < 100, 9), r"3 values 0, 1, 9.*C\(d\)"),
        (DATA.site % 3 + 1, r"3 values 1, 2, 3.*C\(d\)"),
        (DATA.site % 5, "5 values"),
    ],
)
def test_codes_never_pass_as_a_dose(values, message):
    data = DATA.assign(d=values)
    for formula in ("y ~ d | x", "y ~ [d ~ offer] | x", "y ~ [took ~ d] | x"):
        with pytest.raises(
            DataError, match=message.partition(".*")[0] if "[" in formula else message
        ):
            as_written(formula, data)
    slope = as_written("y ~ d | x", data, estimand="slope").params.item()
    assert slope == approx(smf.ols("y ~ d + x", data).fit().params["d"])


def test_a_dose_that_is_mostly_zero():
    data = DATA.assign(d=DATA.w * (DATA.index < 20))
    assert as_written("y ~ d", data).params.item() == approx(
        smf.ols("y ~ d", data).fit().params["d"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimand": "att"}, "needs arms"),
        ({"population": "overlap"}, "needs arms"),
        ({"trim": 0.1}, "needs arms"),
        ({"fluctuation": "weighted"}, "needs arms"),
        ({"missing": "model"}, "needs arms"),
        ({"reference": 20}, "is a dose"),
        ({"family": "poisson"}, "linear models"),
        ({"outcome_model": "age * x"}, "heterogeneity"),
        ({"outcome_model": "age + I(age**2)"}, "one average slope"),
    ],
)
def test_what_needs_arms_says_so(options, message):
    with pytest.raises(TMLEError, match=message):
        as_written("y ~ age | x", DATA.assign(y=DATA.y.where(DATA.seen)), **options)


def test_diagnostics_that_need_arms_say_so():
    result = as_written("y ~ age | x", DATA)
    for diagnostic in (result.balance, result.plot_balance, result.plot_overlap):
        with pytest.raises(TMLEError, match="needs arms"):
            diagnostic()


def test_a_dose_that_the_covariates_determine():
    with pytest.raises(EstimationError, match="covariates determine d"):
        as_written("y ~ d | C(site)", DATA.assign(d=np.sqrt(DATA.site)))
    varies_in_one = DATA.assign(d=np.sqrt(DATA.site) + DATA.z * (DATA.site == 0))
    with pytest.raises(DataError, match="only one cluster"):
        as_written("y ~ d | C(site)", varies_in_one, cluster="site")


def test_only_the_clusters_with_a_dose_count():
    def fit(dosed):
        firm, year = np.divmod(np.arange(N), 15)
        data = DATA.assign(firm=firm, year=year, d=(firm < dosed) * np.maximum(year - 7, 0))
        return as_written("y ~ d | C(firm) + C(year)", data, cluster="firm", estimand="slope")

    with pytest.raises(DataError, match="only one cluster of 'firm'"):
        fit(1)
    assert [fit(dosed).df.item() for dosed in (2, 4, 20)] == approx([1, 4, 39], abs=0.3)


def test_heterogeneity_does_not_depend_on_the_doses_zero():
    first, shifted = (as_written("y ~ z | x", DATA.assign(z=DATA.z + shift)) for shift in (0, 100))
    assert_same(first.heterogeneity("I(x > 0)"), shifted.heterogeneity("I(x > 0)"))


def test_a_missing_outcome_gets_advice_that_suits_a_dose():
    (note,) = as_written("y ~ z | x", DATA.assign(y=DATA.y.where(DATA.seen))).notes
    assert "pool()" in note
    assert "missing=" not in note
