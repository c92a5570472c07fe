"""The plots draw the result's own numbers, with users' text as text."""

import re
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from pytest import approx

from tests.data import LALONDE, load, simulated
from tmleformula import TMLEError, tmle
from tmleformula.report.plots.names import readable
from tmleformula.report.plots.shortening import distinct

DATA = simulated(500)
PLOTS = ["plot_overlap", "plot_balance", "plot_effects", "plot_comparison"]


@pytest.fixture(autouse=True)
def _close_figures(monkeypatch):
    monkeypatch.setattr(pyplot, "show", lambda: pytest.fail("A plot called show()."))
    pyplot.close("all")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + g", {"estimand": "att", "weights": "w"}),
        ("event ~ arm | x + g", {"estimand": "rr", "by": "b", "propensity_bound": 0.01}),
        ("y ~ [took ~ b] | x", {"folds": 2}),
        (r"`$\no$` ~ `$\bad$` | `_$\wrong$`", {"estimand": "means"}),
    ],
)
def test_every_plot_draws_on_the_given_axes(plot, formula, options):
    data = DATA.assign(**{r"$\no$": DATA.y, r"$\bad$": DATA.a, r"_$\wrong$": DATA.x})
    figure, ax = pyplot.subplots()
    assert getattr(tmle(formula, data, **options), plot)(ax=ax) is ax
    figure.canvas.draw()  # This fails if a name is read as mathematics.
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    assert len(pyplot.get_fignums()) == 1


def test_overlap_mirrors_the_arms_and_marks_the_floor():
    result = tmle("y ~ a | x", DATA, propensity_bound=0.02)
    ax = result.plot_overlap()
    for patch, arm, sign in zip(ax.patches, (1, 0), (1, -1), strict=True):
        counts = np.histogram(result.predictions.propensity[DATA.a == arm], 40, (0, 1))[0]
        assert patch.get_data().values == approx(sign * 100 * counts / counts.sum())
    assert [line[0, 0] for line in ax.collections[0].get_segments()] == approx([0.02, 0.98])


def test_the_forest_plots_draw_the_tables():
    result = tmle("y ~ a | x", DATA)
    for ax, table in (
        (result.plot_effects(), result.summary_frame()),
        (result.plot_comparison(), result.compare()),
    ):
        drawn = np.concatenate([line.get_xdata() for line in ax.lines[1:]])
        assert drawn == approx(table[["conf_low", "conf_high", "estimate"]].to_numpy().ravel())
        assert [label.get_text() for label in ax.get_yticklabels()] == list(table.index)


def test_sixty_covariates_have_labels_that_do_not_touch():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 60))).add_prefix("x")
    result = tmle("y ~ a | .", wide.assign(y=DATA.y, a=DATA.b))
    ax = result.plot_balance()
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(upper.overlaps(lower) for upper, lower in pairwise(boxes))
    assert ax.get_yticklabels()[0].get_fontsize() >= 8
    assert list(ax.lines[0].get_xdata()) == approx(sorted(result.balance().before.abs())[::-1])


def test_plots_that_cannot_be_drawn(monkeypatch):
    result = tmle("y ~ a", DATA)
    with pytest.raises(TMLEError, match="no covariates"):
        result.plot_balance()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="extra 'plot'"):
        result.plot_overlap()


def test_crowded_propensities_get_a_logit_axis():
    result = tmle(f"re78 ~ treat | {LALONDE}", load("lalonde"), estimand="att")
    ax, propensity = result.plot_overlap(), result.predictions.propensity.to_numpy()
    assert ax.get_xscale() == "logit"
    heights, edges, _ = ax.patches[1].get_data()
    controls = propensity[load("lalonde").treat == 0]
    assert -heights[1:] == approx(100 * np.histogram(controls, edges)[0][1:] / len(controls))
    assert heights.sum() == approx(-100)
    assert "the end bins hold all beyond" in ax.get_xlabel()
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))


def test_a_large_factor_gets_one_line_for_its_worst_level():
    result = tmle("y ~ a | I(x**2) + C(b) + C(site)", DATA)
    ax, table = result.plot_balance(), result.balance().abs()
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert sorted(labels) == ["b = 1", "site (worst of 30)", "x²"]
    drawn = [line.get_xdata()[labels.index("site (worst of 30)")] for line in ax.lines[:2]]
    assert drawn == approx(list(table[table.index.str.contains("site")].max()))


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("C(educ, Treatment(reference=2))[T.3]", "educ = 3"),
        ("np.log(inc)", "log(inc)"),
        ("I(x ** 2):z", "x² \N{MULTIPLICATION SIGN} z"),
        ("I(x ** 25)", "x ** 25"),
        ("arm[T.talk]:sex[F]", "arm = talk, sex = F"),
        ("a:band[(0, 10]]", "a, band = (0, 10]"),
        ("a:at[I(09:30)]", "a, at = I(09:30)"),
        ("a:sex[F] - a:sex[M]", "a, sex = F - a, sex = M"),
        ("impute(bmi)[missing]", "bmi (missing)"),
        ("bs(age, df=4)[2]", "spline of age (2)"),
        ("C(`home region`)[T.east]", "home region = east"),
    ],
)
def test_labels_have_no_formula_syntax(name, label):
    assert readable(name) == label


def row_labels(estimates):
    return [label.get_text() for label in estimates.plot_effects().get_yticklabels()]


def test_differences_subgroups_and_outcomes_are_told_apart():
    assert row_labels(tmle("y ~ a | x", DATA, by="b")) == ["a, b = 0", "a, b = 1"]
    fit = tmle("y ~ a | x + b", DATA).heterogeneity("C(b)")
    assert row_labels(fit) == ["a, intercept", "a, difference for b = 1"]
    assert "95% simultaneous intervals" in fit.simultaneous().plot_effects().get_xlabel()
    several = tmle("y + I(z > 0) ~ C(a) | x", DATA)
    assert row_labels(several.simultaneous()) == ["y: a = 1", "z > 0: a = 1"]
    assert row_labels(tmle("y + z ~ a", DATA).t_test("y:a - z:a")) == ["y: a - z: a"]


def test_x_labels_do_not_touch():
    data = simulated(2000).assign(state=[f"State of {j % 40}" for j in range(2000)])
    data["day"] = pd.Timestamp("2020") + pd.to_timedelta(20 * data.age, "D")
    result = tmle("y ~ a | x + state + day", data)
    weak = tmle("I(z - e * b) ~ b", data.assign(e=tmle("z ~ b", data).params.item() - 0.001))
    plots = [*map(result.plot_heterogeneity, ("state", "day")), weak.sensitivity().plot()]
    assert plots[-1].get_xlim() == (0, 0.02)
    for ax in plots:
        ax.figure.set_figwidth(5 if ax is plots[-1] else 6.4)
        ax.figure.canvas.draw()
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert not any(left.overlaps(right) for left, right in pairwise(boxes))


def texts(labels):
    return [label.get_text() for label in labels]


def test_names_that_start_with_an_underscore_are_in_the_legend():
    data = DATA.assign(_a=DATA.a, _b=DATA.b, _x=DATA.x, t=1 + DATA.age % 9)
    plots = [
        (tmle("Surv(t, event) ~ _a", data).plot_curves(), ["_a = 0", "_a = 1"]),
        (tmle("y ~ x | z", data, by="_b").plot_residuals(), ["_b = 0", "_b = 1"]),
        (tmle("y ~ _a | x", data, by="b").plot_heterogeneity("x"), ["_a, b = 0", "_a, b = 1"]),
        (tmle("y ~ a | _x + z", data).sensitivity(["_x", "z"]).plot(), ["_x", "z"]),
    ]
    for ax, names in plots:
        assert texts(ax.get_legend().get_texts())[-2:] == names


def test_a_legend_can_be_drawn_again_elsewhere():
    ax = tmle("y ~ x | z", DATA, by="b").plot_residuals()
    assert texts(ax.legend(loc="center").get_texts()) == ["b = 0", "b = 1"]


INCOME = "household_income_in_the_previous_tax_year_of_{}_in_thousands_of_dollars"
SCORE = "score_on_the_standardised_depression_inventory_at_follow_up"
WORDY = DATA.assign(
    t=1 + DATA.age % 9,
    arm="Randomised to the enhanced community programme of " + DATA.arm + ", with usual care",
    g="Metropolitan statistical area of the " + DATA.g + " coast, without the islands",
    **{INCOME.format("self"): DATA.x, INCOME.format("spouse"): DATA.z, SCORE: DATA.y},
)
INCOMES, REGIONS = [INCOME.format("self"), INCOME.format("spouse")], ["east", "north", "south"]
ARMS = ["drug", "peer", "talk"]


def wordy(treatment="arm", outcome=SCORE, **options):
    formula = f"{outcome} ~ {treatment} | {' + '.join(INCOMES)} + g"
    return tmle(formula, WORDY, learner="glm", **options)


@pytest.mark.parametrize(
    ("draw", "where", "words"),
    [
        (lambda: wordy().plot_effects(), "rows", ARMS[1:]),
        (lambda: wordy("a", by="g").plot_effects(), "rows", REGIONS),
        (lambda: wordy().plot_comparison(), "rows", ["peer.*OLS", "talk.*OLS", "talk.*TMLE"]),
        (lambda: wordy().plot_balance(), "rows", ["self", "spouse", *REGIONS]),
        (lambda: wordy().plot_overlap(), "texts", ARMS),
        (lambda: wordy().plot_heterogeneity("g"), "columns", REGIONS),
        (lambda: wordy().plot_heterogeneity("g"), "legend", ARMS[1:]),
        (lambda: wordy("age", by="g").plot_residuals(), "legend", REGIONS),
        (lambda: wordy(outcome="Surv(t, event)").plot_curves(), "legend", ARMS),
        (lambda: wordy(outcome="Surv(t, event)").plot_curves(), "texts", ARMS),
        (lambda: wordy("a").sensitivity(INCOMES).plot(), "legend", ["self", "spouse"]),
    ],
)
@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_long_labels_keep_what_tells_them_apart_and_stay_in_the_figure(draw, where, words):
    ax = draw()
    ax.figure.canvas.draw()
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    places = {"rows": ax.get_yticklabels(), "columns": ax.get_xticklabels(), "texts": ax.texts}
    labels = (places | {"legend": legend})[where]
    for word in words:
        assert sum(bool(re.search(word, text)) for text in texts(labels)) == 1
    for label in (*labels, *legend, ax.xaxis.label, ax.yaxis.label):
        corners = label.get_window_extent().corners()
        assert all(ax.figure.bbox.contains(*corner) for corner in corners), label


@pytest.mark.parametrize(
    "labels",
    [
        ["x" * 200, "x" * 212, "x" * 224],
        ["ab " * 40, "ab " * 41, "ab " * 40 + "c"],
        [f"{'word ' * 20}{i} {'word ' * 20}{j} {'word ' * 20}" for i in "ab" for j in "cd"],
        ["same", "same"],
    ],
)
def test_no_two_labels_read_alike(labels):
    short = distinct(labels, 25)
    assert len(set(short)) == len(labels)
    assert max(map(len, short)) <= 25 + len(" (1)")
