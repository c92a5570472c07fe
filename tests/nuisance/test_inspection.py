"""`outcome_fit()` and `treatment_fit()` are the models that were used."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

from tests.data import as_written, load, simulated
from tests.peers.stored import stored
from tmleformula import TMLEError, tmle
from tmleformula.nuisance import inspection

DATA = simulated(600)
FAMILIES, LINKS = sm.families, sm.families.links


def as_observed(result, data):
    return np.where(data.a, result.predictions["initial[1]"], result.predictions["initial[0]"])


def costs_and_risks(seed):
    data, rng = simulated(600, seed), np.random.default_rng([1, seed])
    data["cost"] = rng.gamma(2, np.exp(0.3 * data.a + 0.6 * data.x))
    data["risk"] = rng.binomial(1, np.clip(0.3 + 0.1 * data.a + 0.05 * data.x, 0, 1))
    return data


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("outcome", "family"),
    [
        ("cost", FAMILIES.Gamma()),
        ("cost", FAMILIES.InverseGaussian()),
        ("cost", FAMILIES.Gamma(LINKS.Identity())),
        ("risk", FAMILIES.Binomial(LINKS.Identity())),
        ("risk", FAMILIES.Binomial(LINKS.Log())),
    ],
)
def test_links_that_can_leave_the_domain(outcome, family, seed):
    data = costs_and_risks(seed)
    if (type(family), seed) == (FAMILIES.InverseGaussian, 2):  # 1 / mean^2 is negative in a row.
        with pytest.raises(TMLEError, match="link gives no mean for 1 row.*log link"):
            as_written("cost ~ a | x + z", data, family=family)
        family = FAMILIES.InverseGaussian(LINKS.Log())
    result = as_written(f"{outcome} ~ a | x + z", data, family=family)
    fit = result.outcome_fit()
    assert_allclose(fit.fittedvalues, as_observed(result, data), rtol=1e-6)
    assert type(fit.family.link) is type(family.link)


@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
@pytest.mark.parametrize("treatment", ["a", "arm"])
def test_each_subgroup_has_its_own_columns(treatment):
    result = as_written(f"y ~ {treatment} | x + z", DATA, by="g")
    outcome, propensity = result.outcome_fit(), result.treatment_fit()
    assert outcome.fittedvalues.index.equals(DATA.index)
    for name, rows in DATA.groupby("g"):
        expected = smf.ols(f"y ~ {treatment} + x + z", rows).fit()
        assert list(outcome.params.filter(like=name)) == approx(list(expected.params))
        expected = sm.MNLogit(rows[treatment], sm.add_constant(rows[["x", "z"]])).fit(disp=False)
        own = propensity.params.filter(like=name, axis=0)
        assert_allclose(np.ravel(own), np.ravel(expected.params), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_dose_has_two_regressions_on_the_covariates(weights):
    result = as_written("y ~ x | z + g", DATA, estimand="slope", weights=weights, cluster="site")
    for fit, name in ((result.outcome_fit(), "y"), (result.treatment_fit(), "x")):
        model = smf.wls(f"{name} ~ z + g", DATA, weights=DATA.w if weights else 1.0)
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": DATA.site})
        assert fit.model.endog_names == name
        assert fit.params.to_dict() == approx(expected.params.to_dict())
        assert fit.bse.to_dict() == approx(expected.bse.to_dict())
        assert "cluster" in str(fit.summary())


@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_a_separated_level_gives_no_warning_from_statsmodels():
    data = DATA.assign(
        arm=DATA.arm.mask(DATA.site == 3, "peer"), event=DATA.event * (DATA.site > 1)
    )
    result = as_written("event ~ arm | x + C(site)", data)
    expected = result.predictions.filter(like="propensity")
    assert_allclose(result.treatment_fit().predict(), expected, atol=1e-7)
    assert result.outcome_fit().fittedvalues[data.site <= 1].max() < 1e-7


def test_a_model_too_wide_for_a_dense_matrix_is_refused(monkeypatch):
    monkeypatch.setattr(inspection, "MAX_COLUMNS", 20)
    with pytest.raises(TMLEError, match="32 design columns.*predictions"):
        as_written("y ~ a | x + C(site)", DATA).outcome_fit()


NHANES, SVYGLM = load("nhanes"), stored("r_survey")["models"]
IN_DOMAIN = (NHANES.stratum < 78) | ((NHANES.stratum == 78) & (NHANES.psu == 1))


def surveyed(formula="high_cholesterol ~ female | age + race", data=NHANES, **options):
    survey = {"strata": "stratum", "cluster": "psu", "weights": "weight"}
    return tmle(formula, data, learner="glm", vcov="hc0", **(survey | options))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("outcome", {}),
        ("treatment", {}),
        ("without_clusters", {"cluster": None}),
        ("unweighted", {"weights": None}),
        ("lonely_cluster", {"data": NHANES.query("stratum != 80 or psu == 1")}),
        ("linear", {"family": "gaussian"}),
        ("probit", {"family": FAMILIES.Binomial(LINKS.Probit())}),
        ("domain", {"weights": NHANES.weight * IN_DOMAIN}),
    ],
)
def test_the_models_of_a_survey_are_svyglms(name, options):
    result = surveyed(**options)
    fit = result.treatment_fit() if name == "treatment" else result.outcome_fit()
    for statistic, expected in SVYGLM[name].items():
        assert list(getattr(fit, statistic)) == approx(expected, rel=1e-5)
    assert "survey" in str(fit.summary())


def test_a_subgroups_model_keeps_the_whole_survey():
    fit = surveyed("high_cholesterol ~ female | age", by="race").outcome_fit()
    assert list(fit.bse.filter(like="White")) == approx(SVYGLM["white"]["bse"], rel=1e-5)


def test_a_multinomial_model_of_a_survey():
    # Without covariates, each of its coefficients is that of a logit on two of the arms.
    fit = surveyed("weight ~ race", reference="Black").treatment_fit()
    slope, error = (SVYGLM["other_against_black"][key] for key in ("params", "bse"))
    expected = [slope, error, 2 * stats.t.sf(abs(slope / error), stored("r_survey")["df"])]
    assert [t.iloc[0, 1] for t in (fit.params, fit.bse, fit.pvalues)] == approx(expected, rel=1e-5)
    assert "survey" in str(fit.summary())
