"""A factor that is eliminated gives what its dummies give as dense columns."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx

from tests.data import as_written, assert_same, expit, simulated
from tmleformula import DataError
from tmleformula.design_matrix import Column, Design
from tmleformula.design_parts import Sparse
from tmleformula.formula import matrix
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Binomial, Gaussian, Multinomial
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.leave_out import leave_clusters_out
from tmleformula.nuisance.solver import Likelihood
from tmleformula.nuisance.task import Predicts, Task

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


def panel(n=2400):
    data, rng = simulated(n, seed=1), np.random.default_rng(2)
    firm = rng.integers(60, size=n)
    return data.assign(
        firm=firm,
        state=firm // 2,  # Firms are nested in it, and `site` crosses them.
        region=firm // 10,
        team=firm * 4 + rng.integers(4, size=n),
        size=rng.normal(size=60)[firm],
        year=1960.0 + firm,
        lost=data.y.where(data.seen),
        gone=data.y.where(data.seen & (firm != 0) & (firm != 7)),
        stuck=data.a.mask(firm % 9 == 0, 0).mask(firm % 9 == 4, 1),
        rare=data.event.mask(firm % 7 == 0, 0),
        few=data.arm.mask((firm % 9 == 0) & (data.arm == "drug"), "peer").mask(firm == 4, "talk"),
        dose=data.x + rng.normal(size=n),
    )


DATA = panel()


def both_ways(monkeypatch, formula, **options):
    eliminated = as_written(formula, DATA, **options)
    monkeypatch.setattr(matrix, "MAX_DENSE_LEVELS", 10**6)
    return eliminated, as_written(formula, DATA, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + C(firm)", {"weights": "w"}),
        ("y ~ a | x + C(firm)", {"cluster": "firm"}),
        ("event ~ a | x + C(firm)", {"cluster": "region", "estimand": "rr"}),
        ("count ~ a | x + C(firm)", {"cluster": "team", "family": "poisson", "weights": "w"}),
        ("y ~ arm | x + C(firm)", {}),
        ("y ~ arm | x + C(firm)", {"cluster": "site", "weights": "w"}),
        ("y ~ a | x + C(site) + C(firm)", {"cluster": "team"}),
        ("y ~ a | x + C(state) + C(firm)", {"cluster": "state"}),
        ("y ~ a | x + C(firm) + C(state)", {}),
        ("y ~ a | x + size + I(2 * x) + C(firm)", {"cluster": "firm"}),
        ("y ~ a | year + I(year**2) + C(firm)", {}),
        ("y ~ a | x + size + C(firm)", {"folds": 3}),
        ("event ~ arm | x + C(site) + C(firm)", {"folds": 3, "cluster": "firm"}),
        ("lost ~ a | x + C(firm)", {"missing": "model", "cluster": "site"}),
        ("gone ~ a | x + C(firm)", {"missing": "model"}),
        ("y ~ a | x + C(firm)", {"outcome_model": "a * (x + C(firm))", "cluster": "site"}),
        ("y ~ a | z + x:C(firm)", {"cluster": "site"}),
        ("y ~ a | x + C(firm)", {"by": "region"}),
        ("y ~ dose | x + C(firm)", {"cluster": "site", "estimand": "slope"}),
        ("y ~ [took ~ offer] | x + C(firm)", {"cluster": "firm"}),
    ],
)
def test_results_are_those_of_dense_dummies(formula, options, monkeypatch):
    eliminated, dense = both_ways(monkeypatch, formula, **options)
    assert_same(eliminated, dense, rtol=1e-7)
    assert eliminated.notes == dense.notes


@pytest.mark.parametrize("cluster", [None, "firm", "site"])
@pytest.mark.parametrize("model", ["y ~ stuck", "rare ~ a", "y ~ few"])
def test_separated_levels(model, cluster, monkeypatch):
    """Their coefficients are infinite, and each way stops where the likelihood is flat."""
    assert_same(*both_ways(monkeypatch, f"{model} | x + C(firm)", cluster=cluster), rtol=1e-5)


def test_separated_levels_cost_few_extra_steps(monkeypatch):
    steps, sums = [], Likelihood.sums
    monkeypatch.setattr(Likelihood, "sums", lambda *a: steps.append(a) or sums(*a))
    response = DATA.a.mask(DATA.firm == 3, 0).mask(DATA.firm == 5, 1).to_numpy()
    fitted = glm_on(DATA.firm.to_numpy(), Binomial(), response).predictions[0]
    assert_allclose(fitted[DATA.firm.isin([3, 5])], response[DATA.firm.isin([3, 5])], atol=1e-8)
    assert len(steps) < 10  # From 0 it takes about 20.


def test_diagnostics_are_those_of_dense_dummies(monkeypatch):
    eliminated, dense = both_ways(monkeypatch, "y ~ a | x + C(firm)", cluster="state")
    assert_allclose(eliminated.compare(), dense.compare(), rtol=1e-6, atol=1e-12)
    assert_allclose(eliminated.balance(), dense.balance(), atol=1e-9)


def test_a_treatment_that_is_constant_in_each_level_is_named():
    with pytest.raises(DataError, match="determine"):
        as_written("y ~ a | x + C(firm)", DATA.assign(a=DATA.firm % 2))


def glm_on(codes, family, response, penalty=None):
    n, n_levels = len(codes), codes.max()
    levels = Sparse(np.maximum(codes - 1, 0), 1.0 * (codes > 0), n_levels)
    parts = (np.array([np.ones(n), DATA.x]), levels, np.array([DATA.z]))
    design = Design(tuple(Column(str(j), str(j)) for j in range(n_levels + 3)), parts)
    predicts = Predicts.EACH_CLASS if family.width > 1 else Predicts.AS_OBSERVED
    supplies, weights = np.ones(family.width + 1, bool), DATA.w.to_numpy()
    task = Task("", "", "", design, family, response, weights, response, predicts, supplies, False)
    return fit_glm(task, find_basis(design, weights, penalty))


@pytest.mark.parametrize("strength", [0.0, 2.0])
@pytest.mark.parametrize(
    ("family", "response"),
    [(Gaussian(), DATA.y), (Binomial(), DATA.a), (Multinomial(2), DATA.arm.factorize()[0])],
)
def test_the_algebra_against_whole_matrices(family, response, strength):
    penalty = np.r_[0, 0, np.full(59, strength), 0]
    glm = glm_on(DATA.firm.to_numpy(), family, np.asarray(response), penalty)
    x, width = glm.design.matrix(), family.width
    residual, hessian = glm.scores(slice(None)), glm.hessians(slice(None))

    def information(rows):
        blocks = [[(x * h * rows) @ x.T for h in row] for row in hessian]
        return np.block(blocks) + np.diag(np.tile(penalty, width))

    assert_allclose(residual @ x.T, penalty * glm.solution.coefficients, atol=1e-8)
    inverse = np.linalg.inv(information(1.0))
    assert_allclose(glm.solve(np.eye(len(inverse))), inverse, atol=1e-9)
    by_pair = inverse.reshape(width, len(x), width, len(x)).swapaxes(1, 2)
    assert_allclose(glm.spread(slice(None)), ((by_pair @ x) * x).sum(axis=2), atol=1e-9)
    gram = (x * DATA.w.to_numpy()) @ x.T + np.diag(penalty)
    assert_allclose(glm.basis.leverages(np.arange(50)), (np.linalg.solve(gram, x) * x).sum(0)[:50])
    for clusters in (DATA.site.to_numpy(), np.arange(len(DATA)) // 2):
        inside = clusters == 3
        step = -np.linalg.solve(information(~inside), ((residual * inside) @ x.T).ravel())
        shift = leave_clusters_out(glm, clusters).shift[0]
        assert_allclose(shift[:, inside], step.reshape(width, -1) @ x[:, inside], atol=1e-6)


def test_a_reference_level_of_almost_no_weight():
    """The levels then all but span the intercept."""
    data = DATA.assign(w=DATA.w.mask(DATA.firm == 0, 1e-6))
    result = as_written("y ~ a | x + C(firm)", data, weights="w")
    expected = smf.wls("y ~ a + x + C(firm)", data, weights=data.w).fit()
    assert_allclose(result.predictions["initial[1]"], expected.predict(data.assign(a=1)), 1e-8)
    assert not any("dropped" in note for note in result.notes)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"cluster": "half"}, {"folds": 2}])
def test_memory_is_not_quadratic_in_the_levels(options):
    n_levels, rng = 4000, np.random.default_rng(0)
    firm = np.arange(6 * n_levels) % n_levels
    x, effect = rng.normal(size=len(firm)), rng.normal(size=n_levels)[firm]
    a = rng.binomial(1, expit(0.3 * x))
    y = a + x + effect + rng.normal(size=len(firm))
    data = pd.DataFrame({"y": y, "a": a, "x": x, "firm": firm, "half": firm % 10})
    tracemalloc.start()
    try:
        result = as_written("y ~ a | x + C(firm)", data, **options)
        ols, _, _ = result.compare().loc["OLS"], result.balance(), str(result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n_levels**2 / 3
    within = (data - data.groupby("firm").transform("mean"))[["y", "a", "x"]].to_numpy()
    assert ols.iloc[0] == approx(np.linalg.lstsq(within[:, 1:3], within[:, 0], rcond=None)[0][0])
