"""Code inside a term that R and Python read differently."""

import re

import numpy as np
import pytest

from tests.data import assert_same, simulated
from tmleformula import DataError, FormulaError, tmle

DATA = simulated().assign(k=np.arange(300) % 5 + 1)
DATA = DATA.assign(**{"größe | cm": DATA.x})
K, B, X = DATA.k, DATA.b == 1, DATA.x


def assert_means(term, values):
    assert_same(tmle(f"y ~ a | {term}", DATA), tmle("y ~ a | v", DATA.assign(v=values)))


@pytest.mark.parametrize(
    ("term", "bracketed", "values"),
    [
        ("I(k==1 | b)", "I((k==1) | b)", (K == 1) | B),
        ("I(k>1 & k<4)", "I((k>1) & (k<4))", K.isin([2, 3])),
        ("I((k > 2) & b == 1)", "I((k > 2) & (b == 1))", (K > 2) & B),
        (
            "I(b | (k + 1) > 4 & x^2 < 1)",
            "I(b | ((k + 1) > 4) & (x^2 < 1))",
            B | (K > 3) & (X**2 < 1),
        ),
        ("I(`größe | cm` > 0 &\n g != 'a|(b)')", "I((`größe | cm` > 0) &\n (g != 'a|(b)'))", X > 0),
        (
            "np.where(b & (k < 2 | k > 4), x, 0)",
            "np.where(b & ((k < 2) | (k > 4)), x, 0)",
            X * (B & K.isin([1, 5])),
        ),
    ],
)
def test_an_unbracketed_mix_is_shown_with_rs_brackets(term, bracketed, values):
    with pytest.raises(FormulaError, match=re.escape(f"For R's meaning, write {bracketed}.")):
        tmle(f"y ~ a | {term}", DATA)
    assert_means(bracketed, values)


@pytest.mark.parametrize(
    "formula",
    ["I(k==1 | b) ~ a", "y ~ I(k==1 | b)", "Surv(age, k==1 | b) ~ a", "y ~ a | {k==1 | b}"],
)
def test_it_is_refused_in_every_role(formula):
    with pytest.raises(FormulaError, match=re.escape("(k==1) | b")):
        tmle(formula, DATA)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I((k & 1) == 1)", K % 2),
        ("I(3 == (k | 1))", K.isin([2, 3])),
        ("I((b == TRUE) & (x > 0))", B & (X > 0)),
        ("poly(x, 1, raw=TRUE)", X),
        ("poly(x, 1, raw=T)", X),
    ],
)
def test_what_can_be_read_in_one_way(term, values):
    assert_means(term, values)


@pytest.mark.parametrize("term", ["log(age, 2)", "log(age, base=2)"])
def test_a_logarithm_takes_a_base(term):
    assert_same(tmle(f"{term} ~ a", DATA), tmle("np.log2(age) ~ a", DATA))
    with pytest.raises(FormulaError, match=r"as in log\(x, 2\)"):
        tmle("np.log(age, 2) ~ a", DATA)


def test_a_column_comes_before_rs_constants():
    assert_same(tmle("y ~ a | I(TRUE)", DATA.assign(TRUE=X)), tmle("y ~ a | x", DATA))


@pytest.mark.parametrize("formula", ["y ~ a | {}", "y ~ {}", "y ~ a | impute({})"])
def test_unlisted_levels_are_named(formula):
    with pytest.raises(DataError, match="does not list 4, 5, found in 120 rows"):
        tmle(formula.format("C(k, levels=[1, 2, 3])"), DATA)


@pytest.mark.parametrize(
    ("term", "advice", "ours", "values"),
    [
        ("C(b, levels=c(1, 0))", "square brackets", "C(b, levels=[1, 0])", B),
        ("ifelse(b, x, 0)", "np.where", "np.where(b, x, 0)", B * X),
    ],
)
def test_rs_functions_get_ours(term, advice, ours, values):
    with pytest.raises(FormulaError, match=advice):
        tmle(f"y ~ a | {term}", DATA)
    assert_means(ours, values)


@pytest.mark.parametrize("label", ["(0, 2]", "[0, 2)", "2) low", "{2"])
@pytest.mark.parametrize("term", ['I(band == "{}")', "C(band, Treatment('{}'))"])
def test_a_label_may_hold_brackets_that_do_not_match(term, label):
    data = DATA.assign(band=np.where(K <= 2, label, "high"), low=K <= 2)
    assert_same(tmle(f"y ~ a | {term.format(label)}", data), tmle("y ~ a | low", data))
