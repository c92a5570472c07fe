"""A keyword that is no option gets an error, whose advice leads to the right result."""

import inspect
import pydoc
import re

import numpy as np
import pytest

import tmleformula
from tests.data import assert_same, load, simulated
from tmleformula import OverlapWarning, TMLEError, datasets, tmle, tmle_did
from tmleformula.results.outcomes import SeveralOutcomes

DATA = simulated(300)


def public_callables():
    for public in (*(getattr(tmleformula, name) for name in tmleformula.__all__), SeveralOutcomes):
        members = vars(public) if inspect.isclass(public) else {"": public}
        yield from (f for n, f in members.items() if inspect.isfunction(f) and n[:1] != "_")
    yield datasets.exercise_depression


def message(function, *arguments, **keywords):
    with pytest.raises(TMLEError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def advised(text):
    found = re.search(r"(?:here|spelling) is (\w+)=", text)
    return found and found[1]


@pytest.mark.parametrize("function", public_callables(), ids=lambda f: f.__qualname__)
def test_every_public_function_and_method(function):
    text = message(function, colour="red")
    assert text.startswith(f"{function.__name__}() has no option colour=.")
    parameters = inspect.signature(function).parameters
    assert all(name in text for name in parameters if name != "self")
    assert not any(own.kind is own.VAR_KEYWORD for own in parameters.values())


def test_help_shows_the_options():
    assert "propensity_bound: " in pydoc.render_doc(tmle)


@pytest.mark.parametrize(
    ("keyword", "option", "value"),
    [
        ("clusters", "cluster", "site"),
        ("id", "cluster", "site"),
        ("weight", "weights", "w"),
        ("obsWeights", "weights", "w"),
        ("Estimand", "estimand", "att"),
        ("n_folds", "folds", 2),
        ("cov_type", "vcov", "HC0"),
        ("gbound", "propensity_bound", 0.3),
        ("Qform", "outcome_model", "a * x"),
    ],
)
@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_the_advice_can_be_followed(keyword, option, value):
    assert advised(message(tmle, "y ~ a | x", DATA, **{keyword: value})) == option
    result, default = tmle("y ~ a | x", DATA, **{option: value}), tmle("y ~ a | x", DATA)
    assert result.bse.item() != default.bse.item()


def test_the_keywords_of_rs_did_lead_to_the_same_call():
    castle, keywords = load("castle"), {"idname": "sid", "tname": "year", "control_group": "never"}
    options = {advised(message(tmle_did, **{key: value})): value for key, value in keywords.items()}
    expected = tmle_did("l_homicide ~ post", castle, unit="sid", time="year", control="never")
    assert_same(tmle_did("l_homicide ~ post", castle, **options), expected)
    assert advised(message(tmle_did, id="sid")) == "unit"


def test_a_methods_advice_says_how_the_value_differs():
    result = tmle("y ~ a", DATA)
    assert "alpha=. It takes 1 less the confidence level" in message(result.conf_int, level=0.9)
    assert advised(message(result.bootstrap, n_boot=9)) == "reps"


@pytest.mark.parametrize("keyword", ["exposure", "offset", "var_weights", "time", "level"])
def test_a_keyword_without_a_counterpart_gets_no_guess(keyword):
    assert advised(message(tmle, "y ~ a", DATA, **{keyword: "w"})) is None


@pytest.mark.parametrize("keyword", ["freq_weights", "fweight", "aweight"])
def test_other_kinds_of_weight_are_not_taken_for_sampling_weights(keyword):
    assert advised(message(tmle, "y ~ a", DATA, **{keyword: "w"})) != "weights"


def test_the_caller_is_still_found():
    def doubled(values):
        return 2 * values

    result = tmle("y ~ a | doubled(x)", DATA)
    on_doubled, on_x = result.heterogeneity("doubled(x)"), result.heterogeneity("x")
    np.testing.assert_allclose(on_doubled.params * [1, 2], on_x.params)
    with pytest.warns(OverlapWarning) as caught:
        tmle("y ~ a | x", DATA, propensity_bound=0.4).with_estimand("means")
    assert [warning.filename for warning in caught] == [__file__] * 2
