"""The solver against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

from tests.data import simulated
from tmleformula import TMLEError, tmle
from tmleformula.design_matrix import Column, Design
from tmleformula.design_parts import Sparse
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Multinomial, from_statsmodels
from tmleformula.nuisance.glm import fit_glm, leverage
from tmleformula.nuisance.solver import Likelihood
from tmleformula.nuisance.task import Predicts, Task

DATA = simulated(600)
FAMILIES, LINKS = sm.families, sm.families.links


def fitted(parts, family, response, weights):
    width = sum(part.width if isinstance(part, Sparse) else len(part) for part in parts)
    design = Design(tuple(Column(str(j), str(j)) for j in range(width)), tuple(parts))
    predicts = Predicts.EACH_CLASS if isinstance(family, Multinomial) else Predicts.AS_OBSERVED
    supplies = np.ones(family.width + (predicts is Predicts.EACH_CLASS), bool)
    task = Task("", "", "", design, family, response, weights, response, predicts, supplies, False)
    return fit_glm(task, find_basis(design, weights))


def hat_values(glm):
    return leverage(glm.hessians(slice(None)), glm.spread(slice(None)))


@pytest.mark.parametrize("n", [600, 50_000])  # The larger one starts from a subsample.
@pytest.mark.parametrize(
    ("outcome", "family"),
    [
        ("y", FAMILIES.Gaussian()),
        ("event", FAMILIES.Binomial()),
        ("count", FAMILIES.Poisson()),
        ("event", FAMILIES.Binomial(LINKS.Probit())),
        ("y", FAMILIES.Gamma(LINKS.Log())),
        ("y", FAMILIES.Gaussian(LINKS.Log())),
        ("count", FAMILIES.NegativeBinomial(alpha=0.5)),
    ],
)
def test_coefficients_and_hat_values(outcome, family, n):
    data = simulated(n)
    dense, site = np.array([np.ones(n), data.x, data.z, data.age]), data.site.to_numpy()
    levels = Sparse(np.maximum(site - 1, 0), 1.0 * (site > 0), 29)
    exog = np.column_stack([dense.T, site[:, None] == np.arange(1, 30)])
    y, weights = data[outcome].to_numpy(float), data.w.to_numpy()
    expected = sm.GLM(y, exog, family, var_weights=weights).fit(tol=1e-13, scale=1.0)
    glm = fitted([dense, levels], from_statsmodels(family), y, weights)
    assert glm.solution.coefficients[0] == approx(expected.params, rel=1e-6, abs=1e-8)
    np.testing.assert_allclose(hat_values(glm), expected.get_hat_matrix_diag(), 1e-5)


@pytest.mark.parametrize("n_arms", [2, 3])
def test_a_large_fit_computes_its_information_once(n_arms, monkeypatch):
    n, rng = 120_000, np.random.default_rng(0)
    exog = np.vstack([np.ones(n), rng.normal(size=(8, n))])
    arm = (np.arange(n_arms)[:, None] * exog[1] / 3 + rng.gumbel(size=(n_arms, n))).argmax(axis=0)
    sizes, sums = [], Likelihood.sums
    monkeypatch.setattr(
        Likelihood, "sums", lambda self, at: sizes.append(len(self.response)) or sums(self, at)
    )
    glm = fitted([exog], Multinomial(n_arms - 1), arm, np.ones(n))
    expected = sm.MNLogit(arm, exog.T).fit(disp=False, tol=1e-12)
    np.testing.assert_allclose(glm.solution.coefficients, expected.params.T, atol=1e-10)
    assert hat_values(glm).sum() == approx(9, rel=1e-6)
    assert sizes.count(n) == 1


def test_multinomial():
    exog, arm = np.array([np.ones(600), DATA.x, DATA.age]), DATA.arm.factorize()[0]
    expected = sm.MNLogit(arm, exog.T).fit(disp=False, tol=1e-12)
    glm = fitted([exog], Multinomial(2), arm, np.ones(600))
    np.testing.assert_allclose(glm.solution.coefficients, expected.params.T, 1e-8)
    np.testing.assert_allclose(glm.solve(np.eye(6)), expected.cov_params(), 1e-6)
    np.testing.assert_allclose(glm.predictions, expected.predict().T, 1e-8)
    assert hat_values(glm).sum() == approx(3)  # The trace is the rank.


@pytest.mark.parametrize(("outcome", "family"), [("y", None), ("event", FAMILIES.Binomial())])
def test_inspectable_fits(outcome, family):
    terms = "g + age + I(age ** 2) + C(site) + a:x"
    result = tmle(f"{outcome} ~ a | g + age", DATA, outcome_model=f"a + {terms} + I(2 * age)")
    fit, expected = (
        result.outcome_fit(),
        smf.glm(f"{outcome} ~ a + {terms}", DATA, family=family).fit(),
    )
    assert isinstance(fit, type(expected))
    assert list(fit.params.index[:3]) == ["Intercept", "a", "g[T.north]"]
    assert fit.params.to_dict() == approx(expected.params.to_dict())
    assert fit.bse.to_dict() == approx(expected.bse.to_dict(), rel=1e-5)
    assert outcome in str(fit.summary())
    propensity = smf.logit("a ~ g + age", DATA).fit(disp=False)
    assert result.treatment_fit().params.to_dict() == approx(propensity.params.to_dict())
    np.testing.assert_allclose(result.predictions.propensity, propensity.predict())


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "cluster": "site"}])
@pytest.mark.parametrize("treatment", ["a", "arm"])
def test_inspectable_fits_are_the_ones_used(treatment, options):
    data = DATA.assign(y=DATA.y.where(DATA.seen))
    result = tmle(f"y ~ {treatment} | x + g", data, missing="model", **options)
    predictions, fit = result.predictions, result.treatment_fit()
    np.testing.assert_allclose(
        fit.predict().reshape(600, -1), predictions.filter(like="propensity"), 1e-6
    )
    own = [
        predictions.loc[row, f"initial[{arm}]"] for row, arm in data[treatment][data.seen].items()
    ]
    np.testing.assert_allclose(result.outcome_fit().fittedvalues, own)
    assert treatment == "a" or "talk" in str(fit.summary())


def test_a_cross_fit_has_no_single_glm():
    with pytest.raises(TMLEError, match="cross-fitted"):
        tmle("y ~ a | x", DATA, folds=3).outcome_fit()


@pytest.mark.parametrize("outlier", [1e3, 1e6, 1e9])
def test_outliers_that_are_fitted_perfectly_do_not_hide_a_slope(outlier):
    far = DATA.index[DATA.a == 1][:3]
    x = DATA.x.mask(DATA.index.isin(far), outlier)
    glm = fitted([np.array([np.ones(600), x])], Multinomial(1), DATA.a.to_numpy(), np.ones(600))
    expected = smf.logit("a ~ x", DATA.drop(far)).fit(disp=False).params
    assert list(glm.solution.coefficients[0]) == approx(list(expected), rel=1e-6)
