"""A result's options carry over to each further question."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from tests.data import as_written, assert_same, simulated
from tmleformula import pool, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(500).assign(
    m=lambda d: d.a + d.z, stratum=lambda d: d.site % 4, psu=lambda d: d.site % 12
)
QUESTIONS = {
    "rules": ("y ~ a | x", lambda result: result.strategies([0, "x > 0"])),
    "quantiles": ("y ~ a | x", lambda result: result.quantiles([0.3, 0.5])),
    "mediation": ("y ~ a | x", lambda result: result.mediation("m")),
    "shifts": ("y ~ age | x", lambda result: result.strategies("minimum(age + 3, 69)")),
    "curve": ("y ~ age | x", lambda result: result.dose_response([30, 50])),
}
each_question = pytest.mark.parametrize(("formula", "ask"), QUESTIONS.values(), ids=QUESTIONS)


@each_question
def test_a_subgroup_is_analysed_by_itself(formula, ask):
    found = ask(as_written(formula, DATA, by="b", weights="w"))
    alone = [ask(as_written(formula, own, weights="w")) for _, own in DATA.groupby("b")]
    expected = np.concatenate([own.summary_frame() for own in alone])
    assert_allclose(found.summary_frame(), expected, rtol=1e-6, atol=1e-9)


@each_question
def test_counts_are_repeated_rows(formula, ask):
    repeated = DATA.loc[DATA.index.repeat(DATA["count"])]
    assert_same(ask(tmle(formula, DATA, counts="count")), ask(tmle(formula, repeated)))


@each_question
def test_the_order_and_the_units_do_not_matter(formula, ask):
    changed = DATA.sample(frac=1, random_state=0).assign(x=1000 * DATA.x, m=DATA.m / 7 + 3)
    assert_same(ask(tmle(formula, changed)), ask(tmle(formula, DATA)), 1e-6)


@each_question
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "site"},
        {"cluster": ["site", "age"]},
        {"strata": "stratum", "cluster": "psu", "weights": "w"},
        {"folds": 3, "repeats": 2},
        {"learner": "super", "folds": 2},
        {"vcov": "eif"},
    ],
    ids=str,
)
def test_other_variances_and_learners_give_much_the_same(formula, ask, options):
    """The rows are independent, and GLMs are about right."""
    found, plain = (ask(tmle(formula, DATA, **own)) for own in (options, {}))
    assert_allclose((found.params - plain.params) / plain.bse, 0, atol=2)
    assert_allclose(np.log(found.bse / plain.bse), 0, atol=0.8)
    assert found.cov_type == tmle(formula, DATA, **options).cov_type
    assert "nan" not in str(pool([found, found]).simultaneous()).split()


def test_the_plots_draw_the_estimates():
    dose, arms = tmle("y ~ age | x", DATA, by="b"), tmle("y ~ arm | x", DATA)
    curve, quartiles = dose.dose_response().params, arms.quantiles([0.25, 0.75]).params
    ax = dose.plot_dose_response()
    assert_allclose(np.ravel([line.get_ydata() for line in ax.lines]), curve)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["b = 0", "b = 1"]
    lines = arms.plot_quantiles(q=[0.25, 0.75]).lines
    assert_allclose(lines[1].get_ydata(), quartiles.filter(like="talk"))
    pyplot.close("all")
