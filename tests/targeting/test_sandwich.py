"""Influence values against numerical derivatives, and the cluster jackknife against refits."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx

from tests.data import as_written, load, simulated
from tests.studies.designs import clustered

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(240, seed=1)
# The influence function holds bounds and floors fixed, so the derivative must too.
BOUNDS = {"y": (-5, 30), "count": (0, 40), "event": None}


def derivative_and_influence(formula, *, weighted=False, read=lambda r: r.params, **options):
    """The estimate's derivative as all weights move along a random direction."""
    outcome, data = formula.split()[0], DATA.copy()
    if options.get("missing") == "model":
        data[outcome] = data[outcome].where(data.seen)
    options = {"outcome_bounds": BOUNDS[outcome], "propensity_bound": 0.001} | options
    weights = data.w.to_numpy() if weighted else np.ones(len(data))
    direction, step = np.random.default_rng(0).normal(size=len(data)), 1e-5

    def fit(size):
        return as_written(
            formula, data, weights=weights * (1 + size * direction), vcov="hc0", **options
        )

    derivative = (read(fit(step)) - read(fit(-step))).to_numpy() / (2 * step)
    return derivative, direction @ fit(0).influence.to_numpy() / len(data), fit(0)


def assert_exact(formula, **options):
    derivative, influence, result = derivative_and_influence(formula, **options)
    np.testing.assert_allclose(influence, derivative, atol=1e-6 * result.bse.min(), rtol=0)
    return result


CASES = [
    case
    for case in product(
        ["ate", "att", "atc", "rr", "or", "means"],
        ["clever", "arms", "weighted"],
        [("y", None), ("event", None), ("count", "poisson")],
        [False, True],
        ["drop", "model"],
    )
    if (case[1] != "clever" or case[0].startswith("at")) and (case[0] != "or" or "event" in case[2])
]


@pytest.mark.parametrize(("estimand", "fluctuation", "outcome", "weighted", "missing"), CASES)
def test_hc0_is_the_derivative(estimand, fluctuation, outcome, weighted, missing):
    options = {"estimand": estimand, "fluctuation": fluctuation, "missing": missing}
    assert_exact(f"{outcome[0]} ~ a | x + z", family=outcome[1], weighted=weighted, **options)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "rr"])
@pytest.mark.parametrize("missing", ["drop", "model"])
def test_with_an_active_floor(estimand, missing):
    result = assert_exact("y ~ a | x + z", estimand=estimand, missing=missing, propensity_bound=0.3)
    assert "floored" in str(result)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing", ["drop", "model"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ [took ~ offer] | x + z", {}),
        ("y ~ [I(took * offer > 0.5) ~ offer] | x + z", {}),
        ("event ~ [took ~ offer] | x", {"by": "b"}),
        ("y ~ arm | x + z", {}),
        ("event ~ arm | x + z", {"estimand": "or", "fluctuation": "weighted"}),
        ("y ~ arm | x", {"by": "b", "estimand": "means"}),
        ("y ~ a | x + z", {"by": "g"}),
        ("y ~ a | x + z", {"population": "overlap"}),
        (
            "event ~ a | x + g",
            {"population": "overlap", "estimand": "rr", "fluctuation": "weighted"},
        ),
        ("y ~ [took ~ offer] | x", {"population": "overlap"}),
        ("y ~ arm | x + z", {"population": "peer"}),
        (
            "event ~ arm | x + z",
            {"population": "drug", "estimand": "means", "propensity_bound": 0.2},
        ),
        ("y ~ [age ~ offer] | x + z", {}),
        ("event ~ a | x + z", {"by": "b", "estimand": "att"}),
        ("y ~ a | x + z", {"outcome_model": "a * bs(x, df=4) + center(a):z"}),
        ("y ~ a | x + C(site)", {"outcome_model": "a + x + C(site) + a:z:C(site % 26)"}),
        ("y ~ a | x + I(age + 2000) + I((age + 2000)**2) + I((age + 2000)**3)", {}),
        ("event ~ a | x + I(x**3)", {"family": "gaussian"}),
        ("event ~ a | x", {"family": sm.families.Binomial(sm.families.links.Probit())}),
        ("y ~ a | x + z", {"family": sm.families.Gamma(sm.families.links.Log())}),
    ],
)
def test_in_other_designs(formula, options, weighted, missing):
    assert_exact(formula, weighted=weighted, missing=missing, **options)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "formula", ["y ~ age | x + g", "event ~ [age ~ z] | x", "y ~ [took ~ z] | x"]
)
def test_with_a_dose(formula, weighted):
    assert_exact(formula, weighted=weighted, outcome_bounds=None, propensity_bound=None)


def test_with_a_missing_model_of_ones_own():
    assert_exact("y ~ a | x + z", missing="model", missing_model="a * x + g", weighted=True)


@pytest.mark.parametrize("missing", ["drop", "model"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + z", {}),
        ("y ~ a | x + z", {"population": "overlap"}),
        ("y ~ a | x + z", {"estimand": "att"}),
        ("event ~ a | x", {"estimand": "rr"}),
        ("y ~ arm | x", {}),
        ("y ~ [took ~ offer] | x", {}),
    ],
)
def test_comparators_hc0_is_the_derivative(formula, options, missing):
    """Their influence values are not public, so each row's weight is moved in turn."""
    outcome, data = formula.split()[0], simulated(90, seed=2)
    if missing == "model":
        data[outcome] = data[outcome].where(data.seen)
    options = options | {"outcome_bounds": BOUNDS[outcome], "propensity_bound": 0.001}

    def table(weights):
        return as_written(
            formula, data, weights=weights, vcov="hc0", missing=missing, **options
        ).compare()

    weights, step, n = data.w.to_numpy(), 1e-6, len(data)
    base = table(weights)
    moved = [table(weights * (1 + step * row)).estimate for row in np.eye(n)]
    influence = n * (np.array(moved) - base.estimate.to_numpy()) / step
    assert list(base.std_error) == approx(influence.std(axis=0, ddof=1) / np.sqrt(n), rel=1e-5)


def brute_force_jackknife(formula, data, cluster, **options):
    fits = [
        as_written(formula, data[data[cluster] != c], vcov="eif", **options)
        for c in data[cluster].unique()
    ]
    return np.sqrt((len(fits) - 1) * np.var([fit.params for fit in fits], axis=0))


def test_cluster_jackknife_on_thornton():
    data = load("thornton_hiv").dropna(subset=["got", "any", "distvct", "age", "villnum"])
    formula = "got ~ any | distvct + age"
    expected = brute_force_jackknife(formula, data, "villnum")
    assert as_written(formula, data, cluster="villnum").bse.to_numpy() == approx(expected, rel=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_cluster_jackknife_on_unequal_clusters(seed):
    data = clustered(30)(np.random.default_rng(seed))
    expected = brute_force_jackknife("y ~ a | x0 + x1", data, "site")
    assert as_written("y ~ a | x0 + x1", data, cluster="site").bse.to_numpy() == approx(
        expected, rel=0.05
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + C(site)", {}),
        ("y ~ a | x + z", {"estimand": "att", "weights": "w", "by": "b"}),
        ("event ~ arm | x + z", {"estimand": "means"}),
        ("lost ~ [took ~ offer] | x + z", {"missing": "model"}),
    ],
)
def test_cluster_jackknife_with_other_options(formula, options):
    data = simulated(1500).assign(lost=lambda d: d.y.where(d.seen))
    expected = brute_force_jackknife(formula, data, "site", **options)
    assert as_written(formula, data, cluster="site", **options).bse.to_numpy() == approx(
        expected, rel=0.05
    )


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
    """The steps of docs/method.md, for the weighted fluctuation, from statsmodels' fits."""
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
