"""Our designs against formulaic's own matrices, and our terms against R's."""

import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf
from formulaic import model_matrix
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.data import assert_same, simulated
from tmleformula import FormulaError, tmle
from tmleformula.design_parts import Sparse
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.terms import label
from tmleformula.sample.settle import Request, settle

CLEAN = simulated()
SITES = "C(site)"  # Its 30 levels are held as codes, and not as dense columns.
FACTORS = ["x", "z", "age", "g", "C(b)", "C(took)", "C(arm, contr.sum)", "poly(w, 2)", SITES]
FACTORS += ["C(count > 1, contr.SAS)", "bs(y, df=3)"]


def design_of(terms, data=CLEAN):
    (one,) = settle(Request(f"event ~ a | {terms}"), data, {})
    return DesignBuilder(one.table, CLEAN.a.to_numpy(), 2, for_glm=False).design(
        one.roles.covariates
    )


@st.composite
def right_sides(draw):
    """Terms of up to three factors, joined by every operator that formulaic and R agree on."""

    def piece():
        first, second, third = draw(st.permutations(FACTORS))[:3]
        one, other = draw(st.tuples(*[st.sampled_from([" + ", ":", " * ", " / "])] * 2))
        shapes = [
            first,
            f"{first}{one}{second}",
            f"{first}{one}{second}{other}{third}",
            f"{first}{one}({second}{other}{third})",
            f"({first} + {second} + {third})**2",
            f"({first} * {second} - {first})",
        ]
        return draw(st.sampled_from(shapes))

    return " + ".join(piece() for _ in range(draw(st.integers(1, 3))))


@given(right_sides())
def test_drawn_formulas_give_formulaics_columns(terms):
    design, expected = design_of(terms), model_matrix(terms, CLEAN)
    names = [column.name for column in design.columns]
    assert sorted(names) == sorted(expected.columns)
    matrix = design.matrix().T + design.centres
    np.testing.assert_allclose(matrix, expected[names].to_numpy(float), rtol=1e-12, atol=1e-10)


def test_a_large_factor_is_one_code_for_each_row():
    parts = design_of(f"x + {SITES} + {SITES}:x").parts
    assert [part.width for part in parts if isinstance(part, Sparse)] == [29, 29]


@pytest.mark.parametrize(
    ("written", "in_r"),  # From attr(terms(y ~ ...), "term.labels").
    [
        ("x*z %in% g", ["x", "z:g", "x:z:g"]),
        ("(x + z) %in% g", ["x:g", "z:g"]),
        ("x %in% (g + arm)", ["x:g:arm"]),
        ("x:z %in% g + b", ["b", "x:z:g"]),
        ("(g + arm)/x", ["g", "arm", "g:arm:x"]),
        ("g/x/z", ["g", "g:x", "g:x:z"]),
        ("-x + z", ["z"]),
    ],
)
def test_terms_as_in_r(written, in_r):
    (one,) = settle(Request(f"y ~ a | {written}"), CLEAN, {})
    assert [label(term) for term in one.roles.covariates] == in_r


def test_an_interaction_of_factors_alone_drops_no_column():
    result = tmle("y ~ a | g:C(b)", CLEAN)
    assert result.notes == []
    assert_same(result, tmle("y ~ a | cell", CLEAN.assign(cell=CLEAN.g + CLEAN.b.map(str))))


def test_imputed_terms_share_an_indicator():
    data = CLEAN.assign(x=CLEAN.x.mask(CLEAN.b == 1), z=CLEAN.z.mask(CLEAN.b == 1))
    design = design_of("impute(x) + I(impute(x)**2) + impute(z)", data)
    names = [column.name for column in design.columns]
    assert names[1:] == ["impute(x)", "impute(x)[missing]", "I(impute(x) ** 2)", "impute(z)"]


@pytest.mark.parametrize(
    ("treatment", "reference"),
    [
        ("C(arm, contr.SAS)", "talk"),
        ("C(arm, contr.treatment('peer'))", "peer"),
        ("C(arm, Treatment)", "drug"),
        ("C(arm, Treatment(1))", "peer"),
        ("C(arm, levels=['talk', 'peer', 'drug'])", "talk"),
    ],
)
def test_a_reference_in_the_formula(treatment, reference):
    means = CLEAN.groupby("arm").y.mean()
    result = tmle(f"y ~ {treatment}", CLEAN)
    expected = {f"{treatment}[T.{arm}]": means[arm] - means[reference] for arm in means.index}
    del expected[f"{treatment}[T.{reference}]"]
    assert result.params.to_dict() == approx(expected)


def test_patsys_contrasts_among_the_callers_names():
    Treatment, Sum, last = patsy.Treatment, patsy.Sum, patsy.Treatment(-1)  # noqa: F841
    for treatment in ("C(arm, Treatment('peer'))", "C(arm, Treatment)", "C(arm, last)"):
        ols = smf.ols(f"y ~ {treatment}", CLEAN).fit().params.drop("Intercept")
        assert tmle(f"y ~ {treatment}", CLEAN).params.to_dict() == approx(ols.to_dict())
    assert_same(tmle("y ~ a | C(g, Sum) * x", CLEAN), tmle("y ~ a | g * x", CLEAN))


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ C(arm, Treatment('nil'))", "'nil' is not among its levels, 'drug', 'peer', 'talk'"),
        ("y ~ a | C(g, Treatment('west'))", "'west' is not among its levels"),
        ("y ~ C(arm, Sum)", "use reference="),
        ("y ~ a | lag(x)", "from one unit to the next"),
        ("y ~ a | tanh(x)", r"np\.tanh"),
        ("y ~ a | " + ":".join(f"C(x > {k / 9})" for k in range(9)), "limit of 8"),
    ],
)
def test_true_reasons(formula, words):
    with pytest.raises(FormulaError, match=words):
        tmle(formula, CLEAN)


def test_a_function_that_hides_ours_is_named():
    logit = smf.logit  # noqa: F841
    with pytest.raises(FormulaError, match=r"logit\(\) is your own function"):
        tmle("y ~ a | logit(w / 3)", CLEAN)
