"""Terms and levels as text that a formula can read again."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

import numpy as np

from tmleformula.formula.expression import STRING, Expression, called, quoted
from tmleformula.formula.roles import ARM
from tmleformula.formula.terms import Term

_COLUMN = re.compile(rf"{STRING}|\bQ\((?P<name>{STRING})\)")


def operand(expression: Expression) -> str:
    """Python that can stand beside any operator."""
    if expression.column is not None and "`" not in expression.column:
        return quoted(expression.column)

    def as_name(match: re.Match[str]) -> str:
        name = match["name"] and ast.literal_eval(match["name"])
        return quoted(name) if name and "`" not in name else match[0]

    code = _COLUMN.sub(as_name, expression.code)
    return code if called(expression.tree()) else f"I({code})"


def written_terms(terms: Iterable[Term], exposure: Expression) -> tuple[str, ...]:
    """`exposure` is the variable for which the column `ARM` stands."""
    arm, core = Expression.of_column(ARM), exposure.core()
    return tuple(
        [":".join([operand(factor.substituted(arm, core)) for factor in term]) for term in terms]
    )


def is_level(expression: Expression, level: object) -> str:
    """Python for whether a row has one level of a categorical expression."""
    if expression.column is None:
        tree = expression.tree()
        while isinstance(tree, ast.Call) and called(tree) in ("C", "I") and tree.args:
            tree = tree.args[0]
        expression = Expression.of_tree(tree, expression.label)
    level = level.item() if isinstance(level, np.number | np.bool_ | np.str_) else level
    if isinstance(level, str | int | float):
        return f"{operand(expression)} == {level!r}"
    return f"{operand(expression)}.map(str) == {str(level)!r}"
