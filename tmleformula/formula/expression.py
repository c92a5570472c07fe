"""One factor of a formula: a column, or Python code whose names have been resolved."""

from __future__ import annotations

import ast
import builtins
import difflib
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from tmleformula.arrays import logit
from tmleformula.errors import FormulaError, listed, shortened
from tmleformula.formula import shapes
from tmleformula.formula.factors import as_numbers, interaction


def _log(values: Any, base: Any = None) -> Any:
    """As in R. numpy would take a second argument for the place to write to."""
    return np.log(values) if base is None else np.log(values) / np.log(as_numbers(base))


FUNCTIONS: dict[str, Any] = {
    **{name: function for name, function in TRANSFORMS.items() if name != "lag"},
    "exp10": lambda x: 10.0**x,  # formulaic 1.2 computes x**10.
    "log": _log,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "logit": logit,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "where": np.where,
    "interaction": interaction,
    "impute": lambda values: values,  # Where there are gaps, `gaps.py` takes the call over.
    **{name: getattr(shapes, name) for name in ("square", "rank", "bend", "step", "product")},
    "pd": pd,
}
_RESERVED = ("C", "I", "Q")
STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""


@dataclass(frozen=True)
class Scope:
    """The names that a formula can use: the table's columns, then the caller's."""

    columns: Collection[str]
    caller: Mapping[str, Any]

    def is_callers(self, name: str) -> bool:
        """Whether the caller has a function of this name, which then comes before ours."""
        return name not in _RESERVED and callable(self.caller.get(name))

    def function(self, name: str) -> Any:
        """What a name means when it is called or has an attribute taken, or None."""
        own = self.caller.get(name)
        if self.is_callers(name):
            return own
        return FUNCTIONS.get(name, getattr(builtins, name, None) if own is None else own)

    def require(self, name: str) -> str:
        """Return the name of a column, or explain that there is none such."""
        if not isinstance(name, str):
            raise FormulaError(f"Expected the name of one column, but got {shortened(repr(name))}.")
        if name in self.columns:
            return name
        if tidied(name) not in self.columns:
            raise FormulaError(f"There is no column {shortened(name)!r}. {self._advice(name)}")
        return tidied(name)

    def _advice(self, name: str) -> str:
        def folded(text: str) -> str:
            return unicodedata.normalize("NFKC", text).strip().casefold()

        columns = list(self.columns)
        unsplit = any(re.search(r"[;\t]", column) for column in columns[:1])
        if unsplit or (len(columns) == 1 and name in columns[0]):
            return (
                f"The table has the column {shortened(columns[0])!r}, so the file was probably "
                "read with the wrong separator: pass sep= to pd.read_csv."
            )
        known = {folded(column): column for column in columns}
        nearest = difflib.get_close_matches(folded(name), known, n=1)
        advice = f"The columns are {listed(map(repr, columns), 12)}."
        if nearest:
            advice = f"Did you mean {known[nearest[0]]!r}?"
        unnamed = sum(bool(re.fullmatch(r"Unnamed: \d+|[-\d.]+", column)) for column in columns)
        if len(columns) == 1 or (unnamed and (not nearest or 2 * unnamed >= len(columns))):
            advice += (
                " The file was probably read with the wrong header row or separator: "
                "pass header=, skiprows= or sep= to pd.read_csv."
            )
        elif name in self.caller:
            advice += " To use a variable of your own, add it to the table as a column."
        return advice


@dataclass(frozen=True)
class Expression:
    """Python code in which every column is written Q('name'), and the user's name for it."""

    code: str
    label: str = field(compare=False)
    column: str | None = field(default=None, compare=False)  # Set if it is just a column.

    def __hash__(self) -> int:
        return hash(self.code)

    @staticmethod
    def of_column(name: str) -> Expression:
        return Expression(f"Q({name!r})", name, name)

    @staticmethod
    def of_tree(tree: ast.expr, label: str) -> Expression:
        return Expression(ast.unparse(tree), label, column_of(tree))

    def tree(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns_in_code if self.column is None else (self.column,)

    @cached_property
    def _columns_in_code(self) -> tuple[str, ...]:
        return columns_in(self.tree())

    def imputed_columns(self, scope: Scope) -> tuple[str, ...]:
        """The columns inside any impute()."""
        if "impute" not in self.code:
            return ()
        calls = [node for node in ast.walk(self.tree()) if is_impute(node, scope)]
        return tuple(dict.fromkeys(name for call in calls for name in columns_in(call)))

    def bare_column(self) -> str | None:
        """The column that it is, inside impute() or not, with nothing to say how to read it."""
        if self.column is not None:
            return self.column
        tree = self.tree()
        is_imputed = isinstance(tree, ast.Call) and called(tree) == "impute" and tree.args
        return column_of(tree.args[0]) if isinstance(tree, ast.Call) and is_imputed else None

    def core(self) -> Expression:
        """The expression inside any I(), C() and impute()."""
        if self.column is not None:
            return self
        tree = self.tree()
        while isinstance(tree, ast.Call) and called(tree) in ("I", "C", "impute") and tree.args:
            tree = tree.args[0]
        return Expression.of_tree(tree, self.label)

    def substituted(self, old: Expression, new: Expression) -> Expression:
        """Write `new` wherever `old` occurs."""
        if old.code not in self.code:
            return self
        if old.code == self.code:
            return replace(new, label=self.label)

        class Substitute(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                found = isinstance(node, ast.expr) and ast.unparse(node) == old.code
                return new.tree() if found else self.generic_visit(node)

        tree = Substitute().visit(self.tree())
        assert isinstance(tree, ast.expr)
        return Expression.of_tree(tree, self.label)

    def unmarked_columns(self) -> set[str]:
        """The columns that are used with nothing to say that they may be labels."""
        if self.column is not None:
            return {self.column}
        return {
            name
            for parent in ast.walk(self.tree())
            if not _takes_labels(parent)
            for child in ast.iter_child_nodes(parent)
            if (name := column_of(child)) is not None
        }

    def comparisons(self) -> Iterator[tuple[str, object]]:
        """Each column that is tested for equality with a literal, and that literal."""
        for node in ast.walk(self.tree()) if self.column is None else ():
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
                name, other = column_of(node.left), node.comparators[0]
                if name is not None and isinstance(other, ast.Constant):
                    yield name, other.value


def tidied(text: str) -> str:
    """A name or a label without the spaces around it, and with each accent stored in one way."""
    return unicodedata.normalize("NFC", text.strip())


def quoted(name: str) -> str:
    """A column's name as a formula must write it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def called(node: ast.AST) -> str | None:
    """The plain name of the function that a node calls."""
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return node.func.id if is_call else None  # type: ignore[attr-defined]


def column_of(node: ast.AST) -> str | None:
    """The column that a node Q('name') stands for."""
    if isinstance(node, ast.Call) and called(node) == "Q" and len(node.args) == 1:
        name = node.args[0]
        if isinstance(name, ast.Constant) and isinstance(name.value, str):
            return name.value
    return None


def columns_in(tree: ast.AST) -> tuple[str, ...]:
    names = (column_of(node) for node in ast.walk(tree))
    return tuple(dict.fromkeys(name for name in names if name is not None))


def is_impute(node: ast.AST, scope: Scope) -> bool:
    return called(node) == "impute" and not scope.is_callers("impute")


def _takes_labels(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        constants = (child for child in node.comparators if isinstance(child, ast.Constant))
        return any(isinstance(constant.value, str) for constant in constants)
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).partition(".")[0]
        return name in ("C", "pd", "hashed", "interaction") or name not in FUNCTIONS
    return isinstance(node, ast.Attribute)
