"""Refuses a keyword that a public function does not have, and names the option that was meant."""

from __future__ import annotations

import difflib
import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from tmleformula.errors import TMLEError, shortened

_Arguments = ParamSpec("_Arguments")
_Output = TypeVar("_Output")
_Class = TypeVar("_Class", bound=type)

# Each option, and what statsmodels, scikit-learn, DoubleML, Stata, or R's tmle, did and survey
# call it. A keyword under two options means the first that the function has.
_COUNTERPARTS = {
    "data": "df",
    "unit": "id idname ivar",
    "time": "tname tvar",
    "control": "control_group",
    "cluster": "id ids psu clusters clustervars cluster_cols cov_kwds",
    "weights": "pweight pweights pw sample_weight obsweights weightsname",
    "counts": "fweight fweights fw freq_weights",
    "vcov": "cov_type vce",
    "outcome_model": "qform",
    "treatment_model": "gform",
    "missing_model": "g_deltaform",
    "propensity_bound": "gbound trimming_threshold",
    "learner": "ml_g ml_m ml_l q_sl_library g_sl_library",
    "folds": "cv n_folds n_splits",
    "repeats": "n_rep",
    "seed": "random_state",
    "reps": "b r biters n_boot n_resamples n_rep_boot",
    "alpha": "alp level conf_level",
    "formula": "outcome treatment covariates instrument yname gname gvar xformla"
    " entry competing start",
}
# Where the other package's value would not do as it is.
_HOW = {
    "cluster": " It takes the clusters' column.",
    "vcov": ' It takes "hc3", "hc0" or "eif". Clusters go in cluster=.',
    "alpha": " It takes 1 less the confidence level, such as 0.05.",
    "formula": ' It names the variables: "outcome ~ treatment | covariates", where a time to an '
    "event is Surv(entry, exit, event, competing=..., start=...) or a part of that.",
}
# They are spelt like an option, and mean something else.
_FALSE_FRIENDS = ("aweight", "aweights", "iweight", "iweights", "var_weights", "time")


class UnknownKeywordError(TMLEError, TypeError):
    """A bad option, and also what Python raises for a keyword that a function does not have."""


def checking_keywords(function: Callable[_Arguments, _Output]) -> Callable[_Arguments, _Output]:
    """The same function, with its own signature. Its caller is one frame further away."""

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Output:
        check_keywords(function, kwargs)
        return function(*args, **kwargs)

    return checked


def callers_names() -> Mapping[str, Any]:
    """Those of whoever called the checked function that calls this. A formula may use them."""
    caller = sys._getframe(3)
    return ChainMap(dict(caller.f_locals), caller.f_globals)


def checking_methods(cls: _Class) -> _Class:
    """Check the keywords of every public method that a class defines."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, checking_keywords(method))
    return cls


def check_keywords(function: Callable[..., Any], keywords: Iterable[str]) -> None:
    options = _options(function)
    for keyword in keywords:
        if keyword not in options:
            known = f"Its options are {', '.join(options)}." if options else "It takes none."
            raise UnknownKeywordError(
                f"{function.__name__}() has no option {shortened(keyword)}=."
                f"{_nearest(keyword, options)} {known}"
            )


@functools.cache
def _options(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(name for name in inspect.signature(function).parameters if name != "self")


def _nearest(keyword: str, options: Collection[str]) -> str:
    """By meaning if the keyword is another package's, and only otherwise by spelling."""
    word = keyword.lower().replace(".", "_")
    meanings = [option for option, others in _COUNTERPARTS.items() if word in others.split()]
    if own := [option for option in meanings if option in options]:
        return f" Its counterpart here is {own[0]}=.{_HOW.get(own[0], '')}"
    if meanings or (word in _FALSE_FRIENDS and word not in options):
        return ""
    close = difflib.get_close_matches(word, options, 1, 0.75)
    return f" The nearest in spelling is {close[0]}=." if close else ""
