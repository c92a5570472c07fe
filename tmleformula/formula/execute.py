"""Running an expression's Python code, so that operators act on columns as they do on paper."""

from __future__ import annotations

import ast
import builtins
import inspect
import operator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tmleformula.design_matrix import MAX_COLUMNS
from tmleformula.errors import FormulaError, listed
from tmleformula.formula.decimals import as_stored
from tmleformula.formula.expression import FUNCTIONS, called, column_of, columns_in
from tmleformula.formula.factors import as_numbers, categories
from tmleformula.formula.integers import cross_checked, exactly, is_integer, widened
from tmleformula.formula.table import Table, Values

# What each call in an expression learnt from the data, such as a centre or knots, by its code.
States: TypeAlias = dict[str, dict[str, Any]]


_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
}
_GROWING_METHODS = ("pow", "rpow", "mul", "rmul", "multiply", "cumprod", "dot", "pipe", "transform")
_BASES = ("bs", "cc", "cr", "cs", "poly", "hashed")


def execute(tree: ast.expr, table: Table, states: States) -> Any:
    """The value of an expression's tree, which is used up, with the rows in the table's order."""
    binder = _Binder(table, states, columns_in(tree))
    bound = ast.fix_missing_locations(ast.Expression(binder.visit(tree)))
    value = eval(compile(bound, "<formula>", "eval"), binder.names)
    if isinstance(value, pd.Series | pd.DataFrame) and len(value) == table.n_rows:
        return value.reindex(pd.RangeIndex(table.n_rows))
    return value


def _kind(values: Any) -> str:
    return str(getattr(getattr(values, "dtype", None), "kind", ""))


def _as_operand(values: Any) -> Any:
    """Integers and booleans as wide integers, and times as days."""
    return widened(values) if is_integer(values) or _kind(values) == "b" else as_numbers(values)


def _as_summand(values: Any) -> Any:
    return values if _kind(values) in ("M", "m") else _as_operand(values)


def _as_truth(values: Any) -> Any:
    """Zeros and ones as booleans. What a gap becomes does not matter: `gaps.py` tracks those."""
    if _kind(values) not in ("f", "i", "u"):
        return values
    return values == 1 if (np.isin(values, (0, 1)) | np.isnan(values)).all() else values


class _Binder(ast.NodeTransformer):
    """Binds each name to its value, and makes operators act on numbers as on paper."""

    def __init__(self, table: Table, states: States, columns: tuple[str, ...]) -> None:
        self.table = table
        self.floats = [np.asarray(v) for v in map(table.columns.get, columns) if _kind(v) == "f"]
        self.states = states
        self.names: dict[str, Any] = {"__builtins__": builtins}

    def bind(self, value: Any) -> ast.Name:
        name = f"_bound_{len(self.names)}"
        self.names[name] = value
        return ast.Name(name, ast.Load())

    def through(self, convert: Any, node: ast.expr) -> ast.expr:
        return ast.Call(self.bind(convert), [self.visit(node)], [])

    def visit_Name(self, node: ast.Name) -> ast.expr:
        scope = self.table.scope
        value = scope.caller.get(node.id, scope.function(node.id))
        if node.id in ("np", "pd", "contr") and not isinstance(value, type(np)):
            value = FUNCTIONS[node.id]
        is_array = isinstance(value, pd.Series | pd.DataFrame | list) or getattr(
            value, "shape", None
        )
        if is_array and hasattr(value, "__len__") and len(value) == self.table.n_source:
            raise FormulaError(
                f"{node.id} has a value for each row, but is not a column, so its rows cannot be "
                f"matched with the table's. Use columns alone: {listed(scope.columns)}."
            )
        self.names[node.id] = as_stored(value, self.floats)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Constant(as_stored(node.value, self.floats))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        convert = _as_summand if isinstance(node.op, ast.Add | ast.Sub) else _as_operand
        convert = _as_truth if isinstance(node.op, ast.BitAnd | ast.BitOr) else convert
        left, right = self.through(convert, node.left), self.through(convert, node.right)
        if (operation := _ARITHMETIC.get(type(node.op))) is not None:
            return ast.Call(self.bind(partial(exactly, operation)), [left, right], [])
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        convert = _as_truth if isinstance(node.op, ast.Invert) else _as_summand
        return ast.UnaryOp(node.op, self.through(convert, node.operand))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (column := column_of(node)) is not None:
            return self.bind(_as_series(self.table.columns[column]))
        name = called(node)
        if name is None:
            return self._dotted_call(node)
        function: Any = categories if name == "C" else self.table.scope.function(name)
        code = ast.unparse(node)
        arguments = [self.visit(argument) for argument in node.args[1:]]
        for first in node.args[:1]:
            if name == "C" and (column := column_of(first)) is not None:
                arguments.insert(0, self.bind(self.table.columns[column]))  # Labels as they are.
            elif function is FUNCTIONS.get(name) and name not in ("I", "hashed", "impute"):
                arguments.insert(0, self.through(as_numbers, first))
            else:
                arguments.insert(0, self.visit(first))
        if _is_stateful(function):
            function = partial(function, _state=self.states.setdefault(code, {}))
        elif self.table.scope.is_callers(name):
            function = partial(cross_checked, function)
        elif name == "pow":
            function = partial(exactly, function)
        if name in _BASES:
            function = partial(_bounded_basis, name, function)
        keywords = [self.visit(keyword) for keyword in node.keywords]
        return ast.Call(self.bind(function), arguments, keywords)

    def _dotted_call(self, node: ast.Call) -> ast.AST:
        """A method, or a module's function."""
        function = node.func
        root = ast.unparse(function).partition(".")[0]
        module = FUNCTIONS["np"] if root == "np" else self.table.scope.caller.get(root)
        self.generic_visit(node)
        if inspect.ismodule(module):
            guard = exactly if module in (np, pd) else cross_checked
            return ast.Call(self.bind(guard), [node.func, *node.args], node.keywords)
        if isinstance(function, ast.Attribute) and function.attr in _GROWING_METHODS:
            method = partial(cross_checked, partial(_call_method, function.attr))
            return ast.Call(self.bind(method), [function.value, *node.args], node.keywords)
        return node


def _call_method(name: str, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*arguments, **keywords)


def _is_stateful(function: Any) -> bool:
    """Whether it follows formulaic's protocol for transforms that remember, such as center()."""
    if not inspect.isfunction(function):
        return False
    return "_state" in inspect.signature(function, follow_wrapped=False).parameters


def _bounded_basis(name: str, basis: Any, values: Any, *arguments: Any, **keywords: Any) -> Any:
    """Refuse a basis that is too wide before it is allocated."""
    for size in (*arguments[:1], *map(keywords.get, ("df", "degree", "levels"))):
        if isinstance(size, int | float) and size > MAX_COLUMNS:
            raise FormulaError(
                f"{name}() is asked for {size:,} columns, over the limit of {MAX_COLUMNS:,} "
                "design columns."
            )
    return basis(values, *arguments, **keywords)


def _as_series(values: Values) -> pd.Series[Any]:
    """A copy that the user's code can do no harm to, with numbers of 64 bits."""
    series: pd.Series[Any] = pd.Series(values, copy=False)
    if isinstance(values, pd.Categorical) and not values.ordered:
        return series.astype(object)
    if is_integer(series):
        series = widened(series)
    return (series.astype(float) if series.dtype.kind == "f" else series).copy()
