"""A paper's table shows the fixed effects, the clusters, and what a weak instrument leaves open."""

from functools import cache

import numpy as np
import pytest
import statsmodels.formula.api as smf
from maketables import ETable
from pytest import approx
from statsmodels.iolib.summary2 import summary_col

from tests.data import CARD, load, simulated
from tmleformula import pool, tmle, tmle_did

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(400)
TIMES = "\N{MULTIPLICATION SIGN}"


def lines(results, part, **options):
    table = ETable(results, **options).df
    return {name: list(row) for (own, name), row in table.iterrows() if own == part}


def foot(results, **options):
    table = summary_col(results, stars=True, **options).tables[0]
    return {name: list(row) for name, row in table.iterrows()}


@cache
def wages():
    return tmle("lwage ~ union | C(nr) + C(year)", load("wagepan"), cluster="nr", learner="glm")


def castle(formula="l_homicide ~ post", **options):
    data = load("castle").assign(region=lambda d: d.sid % 8, half=lambda d: d.sid % 2)
    return tmle_did(formula, data, time="year", learner="glm", **options)


@cache
def card(instrument):
    formula = f"lwage ~ [educ ~ {instrument}] | {CARD}"
    return tmle(formula, load("card"), learner="glm", vcov="hc0")


def test_fixed_effects_and_clusters():
    results = [wages(), castle(unit="sid"), tmle("y ~ a | x", DATA)]
    assert lines(results, "fe") == {
        "nr": ["x", "-", "-"],
        "sid": ["-", "x", "-"],
        "year": ["x", "x", "-"],
    }
    assert lines(results, "stats") == {
        "Observations": ["4,360", "550", "400"],
        "Clusters": ["545", "50", "-"],
    }
    kinds = lines(results, "stats", model_stats=["se_type"])["S.E. type"]
    assert kinds == ["cluster HC3, by: nr", "cluster HC3, by: sid", "HC3"]
    shown = foot(results)
    assert shown["Clusters"] == ["545 of nr", "50 of sid", ""]
    assert (shown["nr FE"], shown["year FE"]) == (["Yes", "", ""], ["Yes", "Yes", ""])


@pytest.mark.parametrize(
    ("covariates", "expected"),
    [
        ("x + b + seen + bs(age, df=4) + impute(z) + x:g", []),
        ("g + C(b, Sum)", ["b", "g"]),
        ("g * C(b) + bs(age, df=4):C(b)", ["b", "g", f"g {TIMES} b"]),
        ("C(b + offer)", ["C(b plus offer)"]),
    ],
)
def test_only_categorical_terms_are_fixed_effects(covariates, expected):
    result = tmle(f"y ~ arm | {covariates}", DATA.assign(z=DATA.z.mask(DATA.index < 30)))
    assert lines([result], "fe") == {name: ["x"] for name in expected}


def test_the_effects_that_a_difference_in_differences_removes():
    by_half = castle("l_homicide ~ post | C(half)", unit="sid", cluster="region")
    assert list(lines([by_half], "fe")) == [f"half {TIMES} year", "sid", "year"]
    assert foot([by_half])["Clusters"] == ["8 of region"]
    table = DATA.assign(year=DATA.b)
    sections = tmle_did("y ~ a", table, time="year")
    assert list(lines([sections], "fe")) == ["cohort", "year"]
    assert "Clusters" not in foot([sections])


def test_what_is_made_from_a_result_keeps_its_foot():
    result = tmle("y ~ a | x + g", DATA, cluster=["site", "age"])
    several = tmle("y + z ~ a | x + g", DATA, cluster=["site", "age"])
    made = [result.heterogeneity("x"), result.t_test([1]), pool([result, result]), several]
    made.append(several.simultaneous())
    assert lines(made, "fe") == {"g": ["x"] * 6}
    assert lines(made, "stats")["Clusters"] == [f"30 and {DATA.age.nunique()}"] * 6
    assert foot([castle(unit="sid").event_study()])["Clusters"] == ["50 of sid"]


def test_a_weak_instrument():
    results = weak, strong = card("nearc2"), card("nearc4")
    stages = [
        tmle(f"educ ~ {instrument} | {CARD}", load("card"), learner="glm", vcov="hc0")
        for instrument in ("nearc2", "nearc4")
    ]
    low, high = strong.conf_int().iloc[0]
    for shown in (lines(results, "stats"), foot(list(results))):
        strengths = list(map(float, shown["First-stage F"]))
        assert strengths == approx([stage.tvalues.item() ** 2 for stage in stages], abs=0.05)
        sets = ["unbounded, of either sign", f"[{low:.4g}, {high:.4g}]"]
        assert shown["Confidence set (0.95)"] == sets
    assert weak.pvalues.item() < 0.05
    assert ["*" in cell for cell in lines(results, "coef")["educ"]] == [False, True]
    assert "%" not in ETable(results).make(type="tex")


def test_the_first_stage_of_a_bootstrap_a_pool_and_subgroups():
    result = tmle("y ~ [took ~ offer] | x", DATA)
    shown = foot([result, result.bootstrap(9), pool([result, result])])["First-stage F"]
    assert shown == shown[:1] * 3 != [""] * 3
    alone = [tmle("y ~ [took ~ offer] | x", rows) for _, rows in DATA.groupby("b")]
    both = foot([tmle("y ~ [took ~ offer] | x", DATA, by="b")])["First-stage F"]
    assert both == ["; ".join(foot(alone)["First-stage F"])]


def test_stars_that_are_not_for_zero_say_so():
    result = tmle("event ~ a | x", DATA)
    results = [result, result.with_estimand("rr"), result.t_test("a = 0.25")]
    assert lines(results, "stats")["Stars test against"] == ["-", "1", "0.25"]


def test_every_token_of_a_cell():
    result = tmle("event ~ a | x", DATA, estimand="rr")
    (cell,) = lines(result, "coef", coef_fmt="b:.9f se:.9f t:.9f p:.9f ci95l:.9f ci90u:.9f")["a"]
    expected = [*result.summary_frame().iloc[0, :5], result.conf_int(0.1).iloc[0, 1]]
    assert np.array(cell.split(), float) == approx(expected, abs=1e-9)


def test_the_foot_joins_an_info_dict_beside_statsmodels():
    ols = smf.ols("lwage ~ union", load("wagepan")).fit()
    infos = {"N": lambda fit: f"n = {fit.nobs:.0f}", **wages().default_model_infos}
    shown = foot([ols, wages()], info_dict=infos)
    assert (shown["N"], shown["Clusters"]) == (["n = 4360"] * 2, ["", "545 of nr"])
