"""The summary's four formats, and users' text in them."""

import html
import re

import numpy as np
import pytest
from pytest import approx

from tests.data import hand_table, simulated
from tests.longitudinal_data import long_table
from tests.peers.r_did import castle
from tmleformula import tmle, tmle_did, tmle_longitudinal

DATA = simulated()
LABEL = "50%_$x$ & <b>|[*"
HOSTILE = DATA.rename(columns={"y": "<i>_y", "arm": "$arm", "x": "x#~^"}).replace({"talk": LABEL})
HOSTILE.loc[0, "x#~^"] = np.nan


@pytest.fixture(scope="module")
def summary():
    return tmle("`<i>_y` ~ `$arm` | `x#~^`", HOSTILE, reference="peer").summary()


@pytest.mark.parametrize("factor", [3e-7, 0.01, 1, 1e3, 4e9, -1e150])
def test_text_fits_80_columns_and_keeps_its_digits(factor):
    name = "a_treatment_with_an_unreasonably_long_name_that_does_not_fit_its_column"
    data = DATA.assign(y=DATA.y * factor).rename(columns={"a": name})
    result = tmle(f"y ~ {name} | (x + z + age + b + g)^2", data, cluster="site")
    lines = str(result).splitlines()
    assert max(map(len, lines)) <= 80
    rule = max(index for index, line in enumerate(lines) if line.startswith("---"))
    estimate, error, _, _, low, high = map(float, lines[rule - 1].split())
    expected = result.summary_frame().iloc[0, [0, 1, 4, 5]]
    assert [estimate, error, low, high] == approx(list(expected), abs=0.01 * result.bse.item())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "average effect for everyone"),
        ({"estimand": "att"}, "average effect for the treated (a = 1)"),
        ({"estimand": "atc", "weights": "w"}, "the controls (a = 0), weighted by w"),
        ({"estimand": "rr"}, "Risk ratio"),
        ({"by": "g", "propensity_bound": 0.01}, "Equal effects: F(2, "),
        ({"trim": 0.3}, "rows left by trimming"),
        ({"cluster": "site"}, "30 of site"),
    ],
)
def test_the_summary_says_what_was_estimated(options, words):
    assert words in " ".join(str(tmle("event ~ a | x", DATA, **options)).split())


def test_alpha_sets_the_limits():
    result = tmle("y ~ a | x", DATA)
    assert re.search(
        rf"\[0.05 +0.95\].*{result.conf_int(0.1).iloc[0, 1]:.4f}", str(result.summary(0.1)), re.S
    )


def test_html(summary):
    text = summary.as_html()
    assert set(re.findall(r"<(\w+)", text)) <= {
        "div",
        "p",
        "strong",
        "small",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert f"$arm[T.{LABEL}]" in html.unescape(text)
    assert "mathjax_ignore" in text
    assert summary._repr_html_() == text


def test_markdown(summary):
    from markdown_it import MarkdownIt

    text = MarkdownIt("commonmark").enable("table").render(summary.as_markdown())
    assert set(re.findall(r"<(\w+)", text)) == {"p", "table", "thead", "tbody", "tr", "th", "td"}
    assert f">{html.escape(f'$arm[T.{LABEL}]')}</td>" in text
    assert "x#~^ (1)" in text
    assert not re.search(r"(?<!\\)\$", summary.as_markdown())


def test_latex(summary):
    text = summary.as_latex()
    assert r"\$arm{[}T.50\%\_\$x\$ \& \textless{}b\textgreater{}\textbar{}{[}{*}{]}" in text
    assert r"x\#\textasciitilde{}\textasciicircum{} (1)" in text
    assert re.findall(r"\\(\w+rule|hline)", text) == ["toprule", "toprule", "midrule", "bottomrule"]


def test_the_reference_mean_and_the_events_by_hand():
    """The controls have the risks 0.1 and 0.4, which average 0.25, or 0.34 over the treated."""
    result = tmle("y ~ a | w", hand_table(), propensity_bound=0)
    text = " ".join(str(result).split())
    assert "Reference mean: 0.1600 observed, 0.2500 adjusted (a = 0)" in text
    assert "Events: 8 of 50 (a = 0), 35 of 50 (a = 1)" in text
    assert "0.3400 adjusted" in str(result.with_estimand("att"))
    assert "0.1000 observed, 0.1000 adjusted (w = 0); 0.4000" in str(
        tmle("y ~ a", hand_table(), by="w")
    )
    assert "Reference mean" not in str(tmle("y ~ [took ~ offer] | x", DATA))


def test_the_reference_mean_has_the_weights_and_only_the_observed_rows():
    data = DATA.assign(event=DATA.event.where(DATA.seen))
    text, controls = (
        str(tmle("event ~ a | x", data, weights="w", missing="model")),
        data.query("a == 0 and seen"),
    )
    assert f"{np.average(controls.event, weights=controls.w):.4f} observed" in text
    assert f"{controls.event.sum():.0f} of {len(controls)} (a = 0)" in text


def test_the_result_comes_first_and_details_are_asked_for():
    res = tmle("event ~ a | x", simulated(), estimand="rr")
    text, whole = str(res), str(res.summary(details=True))
    assert (
        text.index("Estimated:")
        < text.index("Result:")
        < text.index("std err")
        < text.index("Outcome model:")
    )
    for label in ("Targeting:", "Interval:"):
        assert label in whole
        assert label not in text
    assert "t from p" in text
    assert "from p" not in str(tmle("y ~ a | x", simulated()))


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ a | x", {}, "a = 1, against 0, is estimated to change the mean of y"),
        ("y ~ a", {"reference": 1}, "a = 0, against 1, is estimated to change the mean of y"),
        ("event ~ a | x", {}, "a = 1, against 0, is estimated to change the chance of event"),
        ("event ~ a", {"estimand": "or"}, "is estimated to multiply the odds of event"),
        ("y ~ dose | x", {}, "one more unit of dose is estimated to change the mean of y"),
        ("y ~ [x ~ a]", {}, "one more unit of x is estimated to change the mean of y"),
        ("Surv(time, event) ~ a", {"times": 1}, "change the risk of event, up to time 1,"),
    ],
)
def test_one_estimate_is_put_into_words(formula, options, words):
    data = simulated().assign(time=lambda d: np.exp(d.x), dose=lambda d: d.x + d.index % 7)
    res = tmle(formula, data, **options)
    said = dict(res.summary(alpha=0.1).leads)["Result"]
    numbers = re.match(rf".*{words} by (\S+) \(90% interval: (\S+) to (\S+)\)", said).groups()
    assert said.startswith("for them") == (formula in ("y ~ dose | x", "y ~ [x ~ a]"))
    if formula.startswith(("event ~ a | x", "Surv")):
        assert said.endswith(f"or {100 * res.params.iloc[0]:.3g} percentage points")
    expected = [res.params.iloc[0], *res.conf_int(0.1).iloc[0]]
    assert list(map(float, numbers)) == pytest.approx(expected, abs=1e-4)


def test_other_numbers_from_the_same_fits_do_not_take_the_effects_words():
    res = tmle("event ~ a | x", simulated())
    others = [res.strategies("x > 0"), res.t_test("2 * a"), res.with_estimand("paf")]
    for other in (*others, tmle("y ~ [x ~ a]", simulated()).first_stage()):
        assert "Result:" not in str(other)


def test_other_designs_have_their_words_and_an_unbounded_set_has_no_size():
    panel = long_table()
    res = tmle_longitudinal("y ~ a | x", panel, unit="id", time="t")
    assert "Result: the strategy 'always', against 'never', is" in " ".join(str(res).split())
    res = tmle_did("l_homicide ~ post", castle(), unit="sid", time="year")
    assert f"change the mean of l_homicide by {res.params.item():.4f}" in " ".join(str(res).split())
    data = simulated().assign(coin=lambda d: d.index % 2)
    said = dict(tmle("event ~ [a ~ coin]", data).summary().leads)["Result"]
    assert said.startswith("the data cannot bound it")
