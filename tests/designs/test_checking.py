"""The default's checks: what they add, what they leave alone, and the formulas that they give."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from tests.data import as_written, assert_same, coin, did_as_written, load
from tests.studies.designs import table
from tmleformula import DataError, FormulaError, pool, tmle, tmle_did


def bent(n=1500, seed=0):
    """The square of x, and x times z, move every outcome, treatment and gap. Each effect is 1."""
    rng = np.random.default_rng(seed)
    x, z, u, noise = rng.normal(size=(4, n))
    hidden, g = 0.6 * (x**2 - 1) + 0.5 * x * z, rng.choice(["east", "north", "south"], n)
    a, dose = coin(rng, 0.7 * hidden + 0.3 * z), hidden + u
    took, rest = a * (rng.random(n) < 0.7), 1.5 * hidden + z + noise
    event, lost = rng.exponential([np.exp(-0.7 * hidden), 2 * np.exp(-0.5 * hidden)])
    data = pd.DataFrame({"x": x, "z": z, "g": g, "a": a, "dose": dose, "took": took})
    return data.assign(
        y=a + rest,
        y_dose=dose + rest,
        y_took=took + rest,
        binary=coin(rng, hidden),
        gappy=np.where(coin(rng, 1.2 - 0.5 * hidden * a), a + rest, np.nan),
        time=np.minimum(event, lost),
        died=event < lost,
        arm=np.where(a, np.where(u > 0, "drug", "talk"), "control"),
        b=rng.integers(2, size=n),
        site=rng.integers(40, size=n),
        pair=np.arange(n) // 4,
        w=rng.uniform(0.5, 2, n),
        holed=np.where(rng.random(n) < 0.05, np.nan, x),
    )


DATA = bent()
pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


def added(result, model="outcome_model"):
    return [term for term in result.formulas[model].split(" + ") if term.endswith(")")]


def one_line(result):
    return " ".join(str(result).split())


def errs_by(result, truth):
    return np.abs((result.params - truth) / result.bse).max()


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("y ~ a", {}),
        ("y ~ a", {"estimand": "att", "weights": "w", "cluster": "site"}),
        ("y ~ a", {"folds": 5}),
        ("y ~ arm", {"reference": "control"}),
        ("binary ~ a", {}),
        ("y_dose ~ dose", {}),
        ("y_took ~ [took ~ a]", {}),
        ("gappy ~ a", {"missing": "model"}),
        ("Surv(time, died) ~ a", {"times": 0.7}),
    ],
)
def test_it_finds_what_the_true_terms_give(left, options):
    data, formula = bent(6000), f"{left} | x + z"
    right = as_written(f"{formula} + I(x**2) + x:z", data, **options).params
    assert errs_by(tmle(formula, data, **options), right) < 1
    assert errs_by(as_written(formula, data, **options), right) > 4


def test_it_adds_the_true_terms_to_both_models_and_says_so():
    result = tmle("y ~ a | x + z + g", DATA)
    assert (
        added(result)[:2] == added(result, "treatment_model")[:2] == ["square(x)", "product(x, z)"]
    )
    assert "to the outcome and treatment models: the square of x, x times z" in one_line(result)
    assert "square(x)" in result.outcome_fit().params


def test_the_401k_call_agrees_with_a_flexible_analysis():
    """Chernozhukov and others (2018) find 7 to 9 with learners, and errors of 1.1 to 1.4."""
    result = tmle("nettfa ~ e401k | inc + age + marr + fsize", load("pension"))
    assert 7 < result.params.item() < 9
    assert 1.1 < result.bse.item() < 1.4
    assert result.notes == []


@pytest.mark.parametrize("design", ["plain", "noisy tails", "clusters", "weights"])
def test_right_models_seldom_get_a_term(design):
    """A check that took the rows as independent and equally noisy would fire in most of these."""

    def has_terms(rng, n=600):
        x, site, w = rng.normal(size=(3, n)), np.arange(n) % 30, rng.lognormal(0, 1.2, n)
        noise = rng.normal(size=n) * (0.2 + x[0] ** 2) ** (design == "noisy tails")
        if design == "clusters":
            x[0], noise = x[0, site], noise + noise[site]
        data = table(x, a=(a := coin(rng, 0.5 * x[1])), y=a + x[0] + noise)
        options = {"clusters": {"cluster": site}, "weights": {"weights": w}}.get(design, {})
        return bool(added(tmle("y ~ a | .", data, vcov="eif", **options)))

    assert sum(has_terms(np.random.default_rng(seed)) for seed in range(40)) <= 7  # 10% and 2 SDs.


def test_one_wild_row_brings_no_term():
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=(1, 500)), rng.integers(2, size=500)
    y = a + x[0] + rng.normal(size=500) + 40 * (x[0] == x.max())
    assert added(tmle("y ~ a | x0", table(x, a=a, y=y))) == []


def test_with_nothing_added_it_is_the_plain_result():
    data = DATA.assign(a=DATA.b, y=DATA.b + DATA.x + DATA.w)
    result = tmle("y ~ a | x + z", data)
    assert result.formulas == {"outcome_model": "a + x + z", "treatment_model": "x + z"}
    assert_same(result, as_written("y ~ a | x + z", data), rtol=0)
    assert "Added terms: none" in one_line(result)
    assert "Added terms" not in str(as_written("y ~ a | x + z", data)) + str(tmle("y ~ a", data))


def test_a_written_model_is_never_changed():
    result = tmle("y ~ a | x + z", DATA, outcome_model="a + x")
    assert result.formulas["outcome_model"] == "a + x"
    assert added(result, "treatment_model")
    result = tmle("y ~ a | x + z", DATA, treatment_model="z")
    assert result.formulas["treatment_model"] == "z"
    result = tmle("gappy ~ a | x + z", DATA, missing="model", missing_model="a + x")
    assert result.formulas["missing_model"] == "a + x"
    ols = smf.ols("y_dose ~ dose + x", DATA).fit().params.dose
    assert tmle("y_dose ~ dose | x", DATA, treatment_model="x").params.item() == approx(ols)


def test_an_effect_that_varies_gets_its_term_in_the_outcome_model_alone():
    result = tmle("y ~ b | x + z", DATA.assign(y=DATA.w + 2 * DATA.b * DATA.z))
    assert "to the outcome model: b times z" in one_line(result)
    assert result.formulas["treatment_model"] == "x + z"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + z + g", {}),
        ("y ~ a | x + z", {"by": ["b", "g"], "trim": 0.1}),
        ("y ~ a | x + z", {"folds": 3, "weights": "w", "cluster": "site"}),
        ("I(y + 3 * z * (arm == 'talk') + 3 * x * (g == 'east')) ~ arm | x + z + g", {}),
        ("I(y + 3 * a * z) ~ I(a > 0.5) | impute(holed) + z + C(site)", {}),
        ("I(y + 3 * a * x) ~ a | impute(holed) + log(w)", {}),
        ("binary ~ a | x + z + C(pair)", {}),
        ("y_dose ~ dose | x + z", {}),
        ("y_took ~ [took ~ a] | x + z", {}),
        ("gappy ~ a | x + z + g", {"missing": "model"}),
        ("gappy ~ a | x + z", {}),
        ("gappy ~ a", {"missing": "model"}),
        ("Surv(time, died) ~ a | x + z", {"times": 1, "by": "b"}),
    ],
)
def test_the_formulas_give_the_same_estimate(formula, options):
    result = tmle(formula, DATA, **options)
    assert bool(added(result)) == ("|" in formula)
    assert_same(as_written(formula, DATA, **options, **result.formulas), result, rtol=1e-6)


def test_names_that_need_quotes_survive_in_the_formulas():
    data = DATA.rename(columns={"x": "my x", "z": "class", "a": "got it?"})
    data["y"] += 3 * DATA.a * DATA.z
    result = tmle("y ~ `got it?` | `my x` + `class`", data)
    assert_same(tmle("y ~ `got it?`", data, **result.formulas), result)


def test_only_the_treatment_can_follow_the_bar_of_a_missing_model():
    with pytest.raises(FormulaError, match="only a can follow the bar"):
        tmle("gappy ~ a | x", DATA, missing="model", missing_model="x | z")


@pytest.mark.parametrize("n", [1500, 100_000])  # A large table's checks look at some of its rows.
def test_the_choice_ignores_the_order_of_rows_and_terms_and_the_units(n):
    data = bent(n)
    result = tmle("y ~ a | x + z + g", data, vcov="eif")
    changed = data.assign(x=7 - 1e4 * data.x, z=data.z / 1e3, g=data.g.replace("east", "west"))
    other = tmle("y ~ a | g + z + x + I(2 * z)", changed.sample(frac=1, random_state=0), vcov="eif")
    assert len(added(other)) == len(added(result)) + 1
    assert_same(other, result, rtol=1e-6)


def test_a_subgroup_has_the_terms_of_its_own_call():
    data = DATA.assign(
        y=DATA.y.where(DATA.b == 1, DATA.w), a=DATA.a.where(DATA.b == 1, DATA.site % 2)
    )
    result = tmle("y ~ a | x + z", data, by="b")
    alone = [tmle("y ~ a | x + z", own).params.item() for _, own in data.groupby("b")]
    assert list(result.params) == approx(alone)
    assert "in the group b = 1: the square of x" in one_line(result)
    assert "b = 0: the" not in one_line(result)


def test_a_small_sample_takes_few_terms():
    data = DATA[:400].assign(rare=lambda d: 1 * (d.y > d.y.nlargest(26).min()))
    assert len(added(tmle("rare ~ b | x + z", data))) <= 2  # One for each ten events.


def test_a_treatment_that_a_curve_determines_is_refused():
    with pytest.raises(DataError, match="demand more terms.* of x.*determine"):
        tmle("y ~ a | x + z", DATA.assign(a=1 * (DATA.x.abs() > 0.7)))


@pytest.mark.parametrize("unit", ["unit", None])
def test_a_difference_in_differences_finds_a_curved_trend(unit):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 3000)
    first = rng.choice([2, 3], len(x)) * (rng.random(len(x)) < 0.15 + 0.15 * x**2)
    units = pd.DataFrame({"unit": range(len(x)), "x": x, "first": first})
    data = units.merge(pd.DataFrame({"t": [1, 2, 3]}), "cross")
    data["y"] = data.eval("t * x**2 + (first > 0) * (t >= first) * 1.0") + rng.normal(size=9000)
    call = {"formula": "y ~ first | x", "data": data, "unit": unit, "time": "t"}
    result = tmle_did(**call)
    assert errs_by(result, 1) < 3 < errs_by(did_as_written(**call), 1)
    assert "the square of x" in one_line(result)
    assert_same(did_as_written(**call, **result.formulas), result)


@pytest.mark.parametrize(("n_clusters", "most"), [(10, 0), (20, 1)])
def test_terms_leave_the_clusters_their_degrees_of_freedom(n_clusters, most):
    """A few steps in a cluster's own covariate would fit every cluster's mean, and its noise."""
    for seed in range(15):
        rng = np.random.default_rng(seed)
        c = np.repeat(np.arange(n_clusters), 40)
        (v, shared), (x, noise) = (
            rng.normal(size=(2, n_clusters))[:, c],
            rng.normal(size=(2, len(c))),
        )
        y = c % 2 + x**2 + np.sin(3 * v) + 0.2 * shared + noise
        result = tmle(
            "y ~ a | x + v", pd.DataFrame({"y": y, "a": c % 2, "x": x, "v": v, "c": c}), cluster="c"
        )
        assert "square(x)" in added(result)
        assert sum("x" not in term for term in added(result)) <= most


def test_a_pooled_summary_says_that_the_tables_terms_differ():
    results = [tmle("y ~ a | x + z", data) for data in (DATA, DATA.assign(x=DATA.x.abs()))]
    assert "Added terms: not the same in each table" in one_line(pool(results))


def test_a_third_factor_is_not_taken_for_a_condition():
    with pytest.raises(FormulaError, match="takes 2 positional arguments"):
        tmle("y ~ a | product(x, z, w)", DATA)
