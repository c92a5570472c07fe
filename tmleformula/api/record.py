"""The record of a call's options, by which `pool` knows its like, and `robustness` repeats it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tmleformula.nuisance.estimators import last_step
from tmleformula.sample.settle import Request
from tmleformula.study.call import Call, KeptCall
from tmleformula.study.contract import Options

# A result gives these itself: the formula as it was read, and the question as it now stands.
_OF_THE_RESULT = ("formula", "reference", "estimand", "population", "kept_call")


def with_record(asked: Options, request: Request, call: Call, **others: Any) -> Options:
    """Record `others` and every field of the two, so that a new option needs no line here.

    The seed and the workers are left out, as they may differ between imputed tables.
    """
    fields = {**vars(request), **vars(asked)}
    learning, extras = fields.pop("learning"), fields.pop("extras")
    settings = {
        **others,
        **{option: _column(given) for option, given in extras.items()},
        **{option: value for option, value in fields.items() if option not in _OF_THE_RESULT},
        "family": learning.family and learning.family.name,
        "folds": learning.folds,
        "repeats": learning.repeats,
    }
    written = tuple((name, _written(value)) for name, value in settings.items())
    return replace(asked, call=written, kept_call=KeptCall(call))


def _column(given: Any) -> str | None:
    """By its name alone, since its values may be imputed."""
    if given is None or isinstance(given, str):
        return given
    return str(getattr(given, "name", None) or "an array")


def _written(value: Any) -> str:
    """An estimator is known by its class, since it may be seeded or tuned for each table."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {_written(value[key])}" for key in sorted(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_written, value))}]"
    return type(last_step(value)).__name__ if hasattr(value, "get_params") else str(value)
