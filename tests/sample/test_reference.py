"""Which level of a treatment is the reference, and when the user is told."""

import numpy as np
import pandas as pd
import pytest

from tests.data import assert_same, simulated
from tmleformula import TMLEError, tmle
from tmleformula.sample.settle import Request, settle
from tmleformula.sample.variables import read_arms

CLEAN = simulated()


def labelled(control, treated, order=None):
    labels = np.where(CLEAN.a, treated, control)
    return CLEAN.assign(a=labels if order is None else pd.Categorical(labels, order))


def variable(data, reference=None):
    (one,) = settle(Request("y ~ a"), data, {})
    return read_arms(one.roles.treatment, one.table, reference, "treatment")[1]


@pytest.mark.parametrize(("control", "treated"), [("old", "new"), ("sham", "placebo")])
def test_the_alphabets_order_declares_nothing(control, treated):
    data = labelled(control, treated).astype({"a": "category"})
    with pytest.raises(TMLEError, match="reference="):
        tmle("y ~ a | x", data, estimand="att")
    expected = tmle("y ~ a | x", CLEAN, estimand="att")
    assert_same(tmle("y ~ a | x", data, estimand="att", reference=control), expected)


@pytest.mark.parametrize(
    ("treatment", "data"),
    [
        ("a", labelled("No", "Yes", ["Yes", "No"])),
        ("a", labelled("old", "new", ["old", "new"])),
        ("a", labelled("control", "treated", ["control", "treated"])),
        ("a", labelled("non-smoker", "smoker")),
        ("C(a, levels=['one', 'two'])", labelled("one", "two")),
    ],
)
def test_a_reference_that_is_known(treatment, data):
    expected = tmle("y ~ a | x", CLEAN, estimand="att")
    assert_same(tmle(f"y ~ {treatment} | x", data, estimand="att"), expected)


@pytest.mark.parametrize(
    ("control", "treated", "order"),
    [
        ("untreated", "treated", None),
        ("Placebo", "Drug", None),
        ("not insured", "insured", None),
        ("control", "treated", ["treated", "control"]),
        ("Obs", "Lev", None),
        ("non-smoker", "current smoker", None),
        ("inactive", "active", None),
        ("standard", "intensive", None),
        ("2. Standard of care", "1. Drug", None),
        ("no control", "control", None),
    ],
)
def test_a_label_that_means_control_is_the_reference(control, treated, order):
    data = labelled(control, treated, order)
    difference = CLEAN.y[CLEAN.a == 1].mean() - CLEAN.y[CLEAN.a == 0].mean()
    result = tmle("y ~ a", data)
    assert result.params.to_dict() == pytest.approx({f"a[T.{treated}]": difference})
    assert result.notes == tmle("y ~ a", CLEAN).notes
    assert_same(tmle("y ~ a | x", data, estimand="att"), tmle("y ~ a | x", CLEAN, estimand="att"))
    assert tmle("y ~ a", data, reference=treated).params.item() == pytest.approx(-difference)
    in_order = tmle(f"y ~ C(a, levels={[treated, control]})", data)
    assert in_order.params.item() == pytest.approx(-difference)


def test_the_control_among_several_arms():
    arms = np.resize(["Lev", "Lev+5FU", "Obs"], len(CLEAN))
    assert variable(CLEAN.assign(a=arms)).levels == ("Obs", "Lev", "Lev+5FU")


def test_other_labels_get_no_note():
    assert variable(labelled("union", "north")).notes == ()


@pytest.mark.parametrize(
    ("control", "treated", "other"),
    [
        (0, 1, -99),
        (0, 1, -1),
        (1, 2, 9),
        ("0", "1", "-99"),
        ("No", "Yes", "Don't know"),
        ("control", "drug", "Refused"),
        ("married", "single", "Missing"),
    ],
)
def test_a_code_or_a_non_answer_is_noted_and_is_not_the_reference(control, treated, other):
    data = labelled(control, treated)
    data.loc[:7, "a"] = other
    result, means = tmle("y ~ C(a)", data), data.y.groupby(data.a).mean()
    assert result.params[f"C(a)[T.{treated}]"] == pytest.approx(means[treated] - means[control])
    assert any(f"has {other!r} as an arm" in note for note in result.notes)
    assert f"C(a)[T.{control}]" in tmle("y ~ C(a)", data, reference=other).params


@pytest.mark.parametrize(
    ("levels", "reference"), [(["Maybe", "No", "Yes"], "No"), ([-1, 0, 1], "-1"), ([0, 5, 10], "0")]
)
def test_three_true_arms_get_no_note(levels, reference):
    found = variable(CLEAN.assign(a=pd.Categorical(np.resize(levels, 300))))
    assert (found.levels[0], found.notes) == (reference, ())
