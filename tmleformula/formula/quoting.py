"""The user's own terms, written so that the formula in a message can be run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tmleformula.formula.expression import Expression, quoted
from tmleformula.formula.terms import Term


def literal(text: str) -> str:
    """Text as Python code, in double quotes where it can be."""
    return repr(text) if '"' in text or "\\" in text or "\n" in text else f'"{text}"'


def code_of(expression: Expression) -> str:
    return expression.label if expression.column != expression.label else quoted(expression.label)


def code_of_term(term: Term) -> str:
    return ":".join(map(code_of, term))


def formula_of(outcome: str, treatment: str, covariates: Sequence[str]) -> str:
    return f"{outcome} ~ {treatment}" + (f" | {' + '.join(covariates)}" if covariates else "")


def as_code(name: str) -> str:
    """A column's name or an expression, as it would stand inside I()."""
    return re.sub(r"^I\(", "(", name) if name.endswith(")") else quoted(name)
