"""Which level of a treatment the others are compared with."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.errors import TMLEError, listed
from tmleformula.formula.decimals import as_stored
from tmleformula.formula.expression import tidied
from tmleformula.formula.factors import Categories
from tmleformula.sample.codes import find_stray_answers, find_suspect
from tmleformula.sample.columns import TRUTH, level_name

_CONTROL = re.compile(
    r"(?:\w{1,2}[.:)] ?)?"  # As in "2. Placebo" or "B: Placebo".
    r"(?:controls?|ctrl?|ctl|placebo|pbo|sham|vehicle|comparison|untreated|unexposed|none|never"
    r"|baseline|obs|observation|wait(?:ing)?[- _]?list|no[- _](?:treatment|intervention)"
    r"|(?:usual|standard(?:[- _]of)?)[- _](?:care|therapy|treatment)|treatment[- _]as[- _]usual"
    r"|standard)"
    r"(?:[- _](?:group|arm))?"
)
_NON_ANSWER = re.compile(
    r"(?:don['\u2019]?t know|do not know|dk|not sure|unsure|unknown|not known|refused|refusal"
    r"|missing|no answer|no response|not (?:answered|applicable|ascertained|asked|reported|stated)"
    r"|prefer not to (?:say|answer))(?: ?/.*)?"
)
_NEGATION = re.compile(r"(?:un|in|non|not|no|never|without)[- _]?(.+)")


@dataclass(frozen=True)
class Reference:
    position: int
    is_known: bool  # False where only the alphabet chose it.
    notes: tuple[str, ...] = ()


def choose_reference(factor: Categories, given: object, name: str) -> Reference:
    """The level that was asked for, or else "no" or a control, or else the first but for codes."""
    levels = factor.levels.tolist()
    doubtful = _codes_and_non_answers(factor)
    if given is None:
        answers = [level for level in levels if level not in doubtful]
        default = _default(answers, factor.declared, name)
        chosen = replace(default, position=levels.index(answers[default.position]))
    else:
        chosen = Reference(_position(given, levels, name), True)
    notes = [
        f"{name} has {level!r} as an arm. If that stands for a missing value, set it to missing."
        for level in doubtful
    ]
    return replace(chosen, notes=tuple(notes))


def _codes_and_non_answers(factor: Categories) -> list[Any]:
    """The levels such as -99 or "Don't know", if two others are left to compare."""
    levels = factor.levels.tolist()
    if len(levels) <= 2:
        return []
    found = [level for level in levels if _NON_ANSWER.fullmatch(str(level).casefold())]
    numbers = np.asarray(pd.to_numeric(list(map(str, levels)), errors="coerce"), float)
    if np.isfinite(numbers).all():
        low, high = numbers.min(), numbers.max()
        codes = find_suspect(numbers, low, high)
        codes = codes or find_stray_answers(numbers[factor.codes], low, high)
        if codes is not None and codes.is_code:
            found = factor.levels[np.isin(numbers, codes.values)].tolist()
    return found if len(levels) - len(found) >= 2 else []


def _default(levels: list[Any], is_declared: bool, name: str) -> Reference:
    truths = [TRUTH.get(str(level).lower()) for level in levels]
    if False in truths and True in truths:
        return Reference(truths.index(False), True)
    if not all(isinstance(level, str) for level in levels):
        return Reference(0, is_declared)
    if controls := _controls(levels):
        return Reference(levels.index(controls[0]), len(controls) < len(levels))
    return Reference(0, is_declared and levels != sorted(levels))


def _controls(labels: list[str]) -> list[str]:
    """Such as "non-smoker" beside "smoker", or else such as "placebo"."""
    folded = {label.casefold(): label for label in labels}
    negated = (_NEGATION.fullmatch(text) for text in folded)
    stated = {text.removeprefix("current ") for text in folded}
    negations = [folded[match[0]] for match in negated if match and match[1] in stated]
    plain = [label for text, label in folded.items() if _CONTROL.fullmatch(text)]
    return negations if negations and (len(labels) == 2 or not plain) else plain


def _position(reference: Any, levels: list[Any], name: str) -> int:
    def spelling(level: object) -> object:
        text = tidied(level_name(level))
        return TRUTH.get(text.lower(), text)

    if np.ndim(reference) == 0 and not pd.isna(reference):
        stored = as_stored(reference, [np.array([x for x in levels if isinstance(x, float)])])
        for index, level in enumerate(levels):
            if level == stored or spelling(level) == spelling(reference):
                return index
    raise TMLEError(
        f"reference={reference!r} is not a level of {name}. "
        f"Its levels are {listed(map(repr, levels), 12)}."
    )
