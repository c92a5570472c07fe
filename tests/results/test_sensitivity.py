"""Sensitivity to a hidden confounder: against DoubleML, OLS, hand arithmetic and known truths."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from pytest import approx
from scipy.special import stdtrit

from tests.data import as_written, coin, expit, hand_table, load, simulated
from tests.peers.stored import stored
from tmleformula import FormulaError, TMLEError

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(500)
DATA = DATA.assign(gappy=DATA.y.where(DATA.seen), few=DATA.site % 9, stratum=DATA.site % 3)


def one_line(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize(
    ("case", "treatment", "options"),
    [
        ("ate", "a", {"propensity_bound": 0}),
        ("att", "a", {"propensity_bound": 0, "estimand": "att"}),
        ("dose", "count", {}),
    ],
)
def test_doubleml_agrees_given_our_predictions(case, treatment, options):
    result = as_written(
        f"y ~ {treatment} | x + z", simulated(2000, 3), folds=5, vcov="eif", **options
    )
    found, peer = result.sensitivity("x"), stored("doubleml_sensitivity")[case]
    bounds = found.bounds(0.04, 0.1, rho=0.8).iloc[0]
    assert [bounds.lower, bounds.upper] == approx(peer["bounds"], rel=1e-7)
    assert found.robustness_value.item() == approx(peer["robustness"], abs=1e-5)
    assert list(found.benchmarks.iloc[0, :4]) == approx(peer["benchmark"], rel=1e-6)
    if case != "att":  # There DoubleML takes the treated share as known.
        # DoubleML 0.11 gives each bound the other's standard error: see the next test for ours.
        margins = np.array([bounds.conf_high - bounds.upper, bounds.lower - bounds.conf_low])
        expected = np.abs(np.subtract(peer["limits"], peer["bounds"]))
        assert margins * np.sqrt(1999 / 2000) == approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ age | x", {}),
        ("count ~ a | b", {"estimand": "att", "outcome_model": "a * b", "propensity_bound": 0}),
    ],
)
def test_each_bounds_standard_error_is_from_its_own_derivative(formula, options):
    data, step = DATA[:120].assign(unit=np.arange(120) % 12), 1e-5

    def bounds(weights):
        result = as_written(formula, data, weights=weights, cluster="unit", vcov="hc0", **options)
        return result.sensitivity().bounds(0.5, 0.5).to_numpy()[0], result.df.item()

    whole, df = bounds(data.w)
    moved = np.array([bounds(data.w * (1 + step * (data.unit == j)))[0] for j in range(12)])
    errors = np.sqrt((((moved - whole) / step) ** 2).sum(axis=0) * 12 / 11)
    assert np.abs(whole[3:] - whole[1:3]) == approx(stdtrit(df, 0.975) * errors[1:3], rel=1e-4)
    assert errors[1] != approx(errors[2], rel=0.01)


def test_a_dose_has_cinelli_and_hazletts_robustness_value():
    ols = smf.wls("y ~ age + x + g", DATA, weights=DATA.w).fit()
    f = ols.tvalues["age"] / np.sqrt(ols.df_resid)
    found = as_written("y ~ age | x + g", DATA, weights="w").sensitivity()
    assert found.robustness_value.item() == approx((np.sqrt(f**4 + 4 * f**2) - f**2) / 2)


def test_for_a_dose_the_bound_is_the_regression_with_the_confounder():
    def partial_r2(fit):
        return fit.tvalues["x"] ** 2 / (fit.tvalues["x"] ** 2 + fit.df_resid)

    long, dose = smf.ols("y ~ count + z + x", DATA).fit(), smf.ols("count ~ z + x", DATA).fit()
    bounds = (
        as_written("y ~ count | z", DATA).sensitivity().bounds(partial_r2(long), partial_r2(dose))
    )
    assert bounds.lower.item() == approx(long.params["count"])


def test_by_hand():
    """Both strata have g = 0.2 or 0.8, so nu^2 = 1 / 0.2 + 1 / 0.8."""
    found = as_written(
        "y ~ a | w", hand_table(), outcome_model="a * w", propensity_bound=0
    ).sensitivity()
    sigma2 = (40 * 0.1 * 0.9 + 10 * 0.3 * 0.7 + 10 * 0.4 * 0.6 + 40 * 0.8 * 0.2) / 100
    bias = 0.5 * np.sqrt(0.1 * 0.2 / 0.8 * sigma2 * 6.25)
    assert list(found.bounds(0.1, 0.2, -0.5).iloc[0, :3]) == approx([0.3, 0.3 - bias, 0.3 + bias])
    ratio = 0.55 / 0.25
    assert found.e_value.item() == approx(ratio + np.sqrt(ratio * (ratio - 1)))


@pytest.mark.parametrize("case", ["ate", "att", "overlap", "missing"])
def test_the_bound_is_attained_by_a_confounder_that_follows_the_weights(case):
    """The true effect is 0, and the outcome is a multiple of the error in the clever covariate."""
    rng = np.random.default_rng(0)
    u, x = rng.integers(2, size=(2, 100_000))
    g = expit(-1 + x + u)
    a = coin(rng, -1 + x + u)
    seen = np.where(u, 0.9, 0.5) if case == "missing" else np.ones(len(a))
    is_seen = rng.random(len(a)) < seen
    short = pd.Series(g).groupby(x).transform("mean").to_numpy()
    tilt = {"att": g, "overlap": short * (1 - short)}.get(case, np.ones(len(a)))
    clever = is_seen / seen * tilt / tilt.mean() * (a / g - (1 - a) / (1 - g))
    error = clever - pd.Series(clever).groupby([x, a, is_seen]).transform("mean").to_numpy()
    noise = rng.normal(size=len(a))
    data = {"y": np.where(is_seen, error + noise, np.nan), "a": a, "x": x}
    options = {"missing": "model"} if case == "missing" else {}
    population = {"att": "treated", "overlap": "overlap"}.get(case)
    result = as_written("y ~ a | x", data, population=population, **options)
    gain = np.mean(error**2)
    bounds = result.sensitivity().bounds(gain / (gain + is_seen.mean()), gain / np.mean(clever**2))
    assert (bounds.upper - bounds.estimate).item() == approx(gain, rel=0.02)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ a", {"weights": "w"}),
        ("y ~ arm", {"by": "b", "population": "talk"}),
        ("gappy ~ a", {"missing": "model", "cluster": ["site", "age"]}),
        ("event ~ a", {"cluster": "few", "strata": "stratum"}),
        ("y ~ a", {"folds": 2, "repeats": 3, "trim": 0.2}),
        ("I(-y) ~ age", {"cluster": "site"}),
    ],
)
def test_the_bounds_start_at_the_result_and_reach_0_at_the_robustness_values(formula, options):
    result = as_written(f"{formula} | x + z", DATA, **options)
    found = pickle.loads(pickle.dumps(result.sensitivity("x", alpha=0.1)))
    start = found.bounds(0, 0.5)
    assert start[["conf_low", "conf_high"]].to_numpy() == approx(result.conf_int(0.1).to_numpy())
    for term, estimate in result.params.items():
        bound, limit = ("lower", "conf_low") if estimate > 0 else ("upper", "conf_high")
        share, share_ci = found.robustness_value[term], found.robustness_value_ci[term]
        assert found.bounds(share, share)[bound][term] == approx(0, abs=1e-8)
        assert (share_ci > 0) == (result.pvalues[term] < 0.1)
        assert share_ci == 0 or found.bounds(share_ci, share_ci)[limit][term] == approx(0, abs=1e-8)
        assert f"effect of {term} (" in one_line(found)


def test_weights_count_as_copies_and_subgroups_as_their_own_calls():
    def figures(result):
        found = result.sensitivity("x")
        return np.array([*found.robustness_value[-1:], *found.benchmarks.iloc[-1, :6]])

    copies, rows = 1 + DATA.site % 3, DATA[DATA.b == 1]
    repeated = DATA.loc[rows.index.repeat(copies[rows.index])]
    weighted = as_written("y ~ a | x + z", DATA, weights=copies, by="b", propensity_bound=0)
    assert figures(weighted) == approx(
        figures(as_written("y ~ a | x + z", repeated, propensity_bound=0))
    )


def test_a_benchmark_drops_every_term_of_its_columns():
    result = as_written(
        "y ~ a | x + I(x**2) + z + C(site)", DATA, outcome_model="a * (x + z) + C(site)"
    )
    table = result.sensitivity({"x": "x", "both": ["z", "site"]}).benchmarks
    without = {
        "x": as_written("y ~ a | z + C(site)", DATA, outcome_model="a * z + C(site)"),
        "both": as_written("y ~ a | x + I(x**2)", DATA, outcome_model="a * x"),
    }
    changes = {name: (short.params - result.params).item() for name, short in without.items()}
    assert table.change.to_dict() == approx(changes)


def test_a_benchmark_keeps_the_folds():
    """Folds are dealt within a factor's levels. Here two other terms say all that it does."""
    data = DATA.assign(code=pd.factorize(DATA.g)[0])
    result = as_written("y ~ a | x + code + I(code**2) + g", data, folds=3)
    assert result.sensitivity("g").benchmarks.change.item() == approx(0, abs=1e-3)


def test_the_super_learner_is_fitted_again_and_a_users_estimator_cannot_be():
    from sklearn.linear_model import Ridge

    options = {"learner": {"outcome": "super"}, "folds": 2}
    result, short = (
        as_written("y ~ a", DATA, outcome_model=f"a + {terms}", treatment_model=terms, **options)
        for terms in ("x + z", "z")
    )
    change = (short.params - result.params).item()
    assert result.sensitivity("x").benchmarks.change.item() == approx(change)
    own = as_written("y ~ a | x + z", DATA, learner={"outcome": Ridge()})
    with pytest.raises(TMLEError, match="does not keep your Ridge"):
        own.sensitivity("x")
    assert own.sensitivity().bounds(0.01, 0.01).lower.item() > 0


@pytest.mark.parametrize("estimand", ["att", "or"])
def test_e_values_are_of_the_populations_risk_ratio(estimand):
    data = DATA.assign(event=1 - DATA.event)
    result = as_written("event ~ a | x", data, estimand=estimand, population="treated")
    ratio = as_written("event ~ a | x", data, estimand="rr", population="treated").summary_frame()
    inverses = 1 / ratio[["estimate", "conf_high"]].to_numpy()[0]
    found = result.sensitivity()
    expected = inverses + np.sqrt(inverses * (inverses - 1))
    assert [found.e_value.item(), found.e_value_ci.item()] == approx(expected)
    assert ("difference of the arms' means" in one_line(found)) == (estimand == "or")
    assert found.bounds(0, 0).estimate.item() == approx(result.with_estimand("att").params.item())
    assert as_written("event ~ b | x", data).sensitivity().e_value_ci.item() == 1
    assert as_written("y ~ a | x", data).sensitivity().e_value.isna().all()


def test_a_propensity_that_is_far_off_does_not_make_the_effect_look_robust():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 40))).add_prefix("x")
    result = as_written("y ~ a | .", wide.assign(y=DATA.y, a=DATA.a), folds=2)
    found, p = result.sensitivity(), result.predictions
    sigma2 = ((DATA.y - p["targeted[1]"].where(DATA.a == 1, p["targeted[0]"])) ** 2).mean()
    bias = (found.bounds(1, 0.5).upper - result.params).item()
    assert bias == approx(np.sqrt(sigma2 * (p.weight**2).mean()))
    assert "impossibly small" in one_line(found)


def test_the_report_and_the_plot_show_the_numbers():
    found = as_written("y ~ a | x + `$z$`", DATA.rename(columns={"z": "$z$"})).sensitivity(
        ["x", "$z$"]
    )
    share, row = found.robustness_value.item(), found.benchmarks.loc["x"]
    assert f"explain {share:.1%} of the residual variance of y" in one_line(found)
    assert f"as strong as x ({row.outcome_r2:.1%} and {row.treatment_r2:.1%})" in one_line(found)
    ax = found.plot()
    ax.figure.canvas.draw()
    for line, column in zip(ax.lines, ("lower", "conf_low"), strict=False):
        treatment_r2, outcome_r2 = line.get_xydata()[150]
        assert found.bounds(outcome_r2, treatment_r2)[column].item() == approx(0, abs=1e-7)
    assert ax.lines[2].get_xydata()[0] == approx([row.treatment_r2, row.outcome_r2])
    contours = ax.collections[0]
    level, path = next(
        (v, p) for v, p in zip(contours.levels, contours.get_paths(), strict=True) if len(p) > 10
    )
    assert found.bounds(*path.vertices[5][::-1]).lower.item() == approx(level, abs=0.01)
    pyplot.close("all")


def test_a_benchmark_beyond_any_confounder_gives_its_change_and_no_bound():
    data = DATA.assign(y=3 * DATA.a + 4 * DATA.x + DATA.z)
    result = as_written("y ~ a | x + g", data)
    found, change = (
        result.sensitivity("x"),
        (as_written("y ~ a | g", data).params - result.params).item(),
    )
    assert found.benchmarks.loc["x", "lower":].isna().all()
    assert "explain over 100% of the residual variance of y" in one_line(found)
    assert f"Leaving it out moves the estimate by {change:.3f}" in one_line(found)
    assert "would leave the effect" not in one_line(found)
    ax = found.plot()
    assert ax.get_legend().get_texts()[-1].get_text() == "x: no bound"
    assert len(ax.lines[-1].get_xdata()) == 0
    pyplot.close("all")


def test_a_share_that_is_cut_to_0_gives_no_bound():
    terms = "sex + race + education + smokeyrs + wt71 + age + I(age**2)"
    found = as_written(f"wt82_71 ~ exercise | {terms}", load("nhefs_complete")).sensitivity("age")
    table = found.benchmarks
    assert (table.treatment_r2 == 0).any()
    assert table.lower.isna().equals(table.treatment_r2 == 0)
    assert "true weights for exercise is too small to measure" in one_line(found)


def test_a_change_beyond_the_benchmarks_bound_is_reported():
    result = as_written("event ~ a | x + z + age + w + g + b", DATA)
    change = (as_written("event ~ a | x + z + age + w + g", DATA).params - result.params).item()
    found = result.sensitivity(["b", "x"])
    assert result.params.item() + change < found.benchmarks.lower["b"]
    assert f"Yet leaving out b moves the estimate by {change:.4g}" in one_line(found)
    assert "Yet leaving out x" not in one_line(found)


def test_what_is_refused_or_noted():
    with pytest.raises(TMLEError, match="with the instrument as the treatment"):
        as_written("y ~ [took ~ offer] | x", DATA).sensitivity()
    assert as_written("y ~ offer | x", DATA).sensitivity().robustness_value.item() > 0
    means = as_written("y ~ arm | x + z", DATA, estimand="means")
    with pytest.raises(TMLEError, match=r'with_estimand\("ate"\)'):
        means.sensitivity()
    result = means.with_estimand("ate")
    for benchmark in ("x + z", "y", [[]], 3):
        with pytest.raises(FormulaError, match="Those are x, z"):
            result.sensitivity(benchmark)
    found = result.bootstrap(20).sensitivity([["x", "z"]])
    assert list(found.benchmarks.index) == [("x + z", term) for term in result.params.index]
    assert "not from the bootstrap" in one_line(found)
    with pytest.raises(TMLEError, match=r"term must name the row to draw: 'arm\[T.peer\]'"):
        found.plot()
    with pytest.raises(TMLEError, match="outcome_r2 must be one number from 0 to 1"):
        found.bounds(5, 5)
    assert np.isinf(found.bounds(0.1, 1).to_numpy()[:, 1:]).all()
    assert "Overlap is poor" in str(
        as_written("y ~ a | x", DATA, propensity_bound=0.3).sensitivity()
    )
