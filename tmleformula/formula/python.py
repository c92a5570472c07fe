"""Reads a term's Python code, and decides which of its names are columns."""

from __future__ import annotations

import ast
import re
import unicodedata

import numpy as np

from tmleformula.errors import FormulaError, shortened
from tmleformula.formula.expression import STRING, Expression, Scope, called, column_of, is_impute
from tmleformula.formula.precedence import check_bracketed

_NOT_OFFERED = {
    "baseline": "It is for the panels of tmle_did.",
    "lag": (
        "A lag depends on the order of the rows, and must not cross from one unit to the next. "
        'Sort the table by time, and add a column such as data.groupby("id")["x"].shift(). '
        "Only tmle_longitudinal reads lag() itself."
    ),
    "offset": "For a rate, divide the outcome by the exposure, and pass that as weights=.",
    "Surv": "Surv(time, event) can only be a whole outcome.",
    "c": "Write a list in square brackets, as in [1, 2, 3].",
    "ifelse": "Write np.where() in its place.",
}
_R_TRUTHS = {"TRUE": True, "FALSE": False}
_R_SHORT_TRUTHS = {"T": True, "F": False}  # Only as in raw=T: elsewhere they may be typing slips.
_NOT_PYTHON = re.compile(rf"{STRING}|`(?P<name>[^`]*)`|(?P<caret>\^)")


def read_python(text: str, scope: Scope) -> Expression:
    """Read a call or a braced expression."""
    tree = python_tree(text)
    return resolved(tree, text if "`" in text else written(tree, text), scope)


def python_tree(text: str) -> ast.expr:
    """Parse Python that may have back-ticked names, and R's ^ for a power."""

    def as_python(match: re.Match[str]) -> str:
        if match["name"] is not None:
            return f"Q({match['name']!r})"
        return "**" if match["caret"] else match[0]

    text = text.strip()
    try:
        tree = ast.parse(_NOT_PYTHON.sub(as_python, text), mode="eval").body
        if "&" in text or "|" in text:
            check_bracketed(text, _outline(text))
        return tree
    except FormulaError:
        raise
    except (SyntaxError, ValueError, MemoryError) as error:
        reason = getattr(error, "msg", error)
        raise FormulaError(f"The term {shortened(text)} is not valid Python: {reason}.") from None


def _outline(text: str) -> str:
    """Python of the same shape and length, in which no name or label can pass for an operator."""

    def blanked(match: re.Match[str]) -> str:
        inside = "_" * (len(match[0]) - 2)
        if match["name"] is not None:
            return f"_{inside}_"
        return "*" if match["caret"] else f'"{inside}"'

    return re.sub(r"[^ -~]", "_", re.sub(r"\s", " ", _NOT_PYTHON.sub(blanked, text)))


def written(tree: ast.expr, text: str) -> str:
    """A part of `text` as OLS names it: with Python's spacing, but with the user's own quotes."""
    code = ast.unparse(tree)
    return code if "'" in text else code.replace("'", '"')


def resolved(tree: ast.expr, label: str, scope: Scope) -> Expression:
    """The expression of a tree, once each name is known to be a column or not."""
    expression = Expression.of_tree(_Resolver(scope, tree).visit(tree), label)
    if not expression.columns:
        raise FormulaError(f"The term {shortened(label)} uses no column of the table.")
    return expression


class _Resolver(ast.NodeTransformer):
    """Decides for each name whether it is a column, so that C(C) and log(log) work."""

    def __init__(self, scope: Scope, tree: ast.expr) -> None:
        self.scope = scope
        self.bound = {
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.arg)
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        }

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.bound:
            return node
        if (name := self._column(node.id)) is not None:
            return Expression.of_column(name).tree()
        if node.id not in self.scope.caller and self.scope.function(node.id) is None:
            if node.id in _R_TRUTHS:
                return ast.Constant(_R_TRUTHS[node.id])
            self.scope.require(node.id)
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        name = node.value.id if isinstance(node.value, ast.Name) else ""
        is_taken = name in self.bound or name in self.scope.columns or name in self.scope.caller
        if name in _R_SHORT_TRUTHS and not is_taken:
            return ast.keyword(node.arg, ast.Constant(_R_SHORT_TRUTHS[name]))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (dotted := ast.unparse(node)) in self.scope.columns:
            return Expression.of_column(dotted).tree()
        base = node.value
        is_module = isinstance(base, ast.Name) and base.id in ("np", "pd", "contr")
        return node if is_module else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = called(node)
        if len(node.args) == 2 and ast.unparse(node.func) == "np.log":
            raise FormulaError("np.log() takes no base. Write log() in its place, as in log(x, 2).")
        if name is None or name in self.bound:
            return self.generic_visit(node)
        if name == "Q":
            if (column := column_of(node)) is None:
                raise FormulaError("Q() takes one column name, in quotes.")
            return Expression.of_column(self.scope.require(column)).tree()
        if not callable(self.scope.function(name)):
            if name != "factor":
                advice = "Define it before the call."
                if callable(getattr(np, name, None)):
                    advice = f"For numpy's, write np.{name}()."
                raise FormulaError(
                    f"The formula calls {name}(), which is not a known function. "
                    + _NOT_OFFERED.get(name, advice)
                )
            node.func = ast.Name("C", ast.Load())
        if is_impute(node, self.scope) and (len(node.args) != 1 or node.keywords):
            raise FormulaError("impute() takes one term, as in impute(x) + impute(log(z)).")
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(argument) for argument in node.keywords]
        return node

    def _column(self, name: str) -> str | None:
        if name in self.scope.columns:
            return name
        # Python's parser normalises identifiers: it turns the micro sign into a Greek mu.
        unusual = (column for column in self.scope.columns if not column.isascii())
        return next((c for c in unusual if unicodedata.normalize("NFKC", c) == name), None)
