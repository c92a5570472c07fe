"""From text to a syntax tree, and from the tree to a list of terms, both through formulaic.

Its operators are applied one at a time, because it has no way to stop part-way, and
(x1 + ... + x40)**10 must be refused before its 10**16 products are formed.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.types import ASTNode, Factor, Operator, OrderedSet, Token
from formulaic.parser.types import Term as _FormulaicTerm

from tmleformula.design_matrix import MAX_COLUMNS
from tmleformula.errors import FormulaError, shortened
from tmleformula.formula.expression import STRING, Expression, Scope
from tmleformula.formula.python import read_python

MAX_CHARACTERS = 100_000
MAX_DEPTH = 50
_MAX_PRODUCTS = 40 * MAX_COLUMNS  # Most products repeat a term, and each takes some microseconds.

Node: TypeAlias = "ASTNode[_FormulaicTerm] | Token"
Term: TypeAlias = tuple[Expression, ...]
_TermSet: TypeAlias = OrderedSet[_FormulaicTerm]

_INTERCEPT = _FormulaicTerm([])


class _Operators(DefaultOperatorResolver):  # type: ignore[misc]
    """formulaic's operators, but with R's %in%: tighter than `*`, and with no main effect."""

    @property
    def operators(self) -> list[Operator]:
        def nested(inner: _TermSet, outer: _TermSet) -> _TermSet:
            joint = math.prod(outer, start=_INTERCEPT)
            return OrderedSet(term * joint for term in inner)

        within = Operator("in", arity=2, precedence=250, associativity="left", to_terms=nested)
        return [within, *(operator for operator in super().operators if operator.symbol != "in")]


_OPERATORS = _Operators(feature_flags=DefaultFormulaParser.FeatureFlags.ALL)
(_INTERACTION,) = (operator for operator in _OPERATORS.operators if operator.symbol == ":")
_HIDDEN = "()[]{}"
_STAND_INS = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5"  # Unicode keeps these out of all text.
_HIDING, _REVEALING = str.maketrans(_HIDDEN, _STAND_INS), str.maketrans(_STAND_INS, _HIDDEN)
_QUOTED = re.compile(rf"`[^`]*`|{STRING}")
_BRACKETS = re.compile(rf"{_QUOTED.pattern}|([(\[{{])|([)\]}}])")


def syntax_tree(text: object, expected: str) -> Node:
    """Parse text. Any error ends with `expected`, the shape that the text should have."""
    if not isinstance(text, str):
        raise FormulaError(f"Expected text, but got a {type(text).__name__}. {expected}")
    return _syntax_tree(text, expected)


@lru_cache(maxsize=16)  # For loops over samples or groups, where parsing is a tenth of a call.
def _syntax_tree(text: str, expected: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    steps = (bool(opens) - bool(closes) for opens, closes in _BRACKETS.findall(text))
    if max(accumulate(steps), default=0) > MAX_DEPTH:
        raise FormulaError(f"The formula is nested deeper than the limit of {MAX_DEPTH} levels.")
    try:
        tokens = list(tokenize(_with_brackets_hidden(unicodedata.normalize("NFC", text))))
        for token in tokens:
            token.token = token.token.translate(_REVEALING)
            if token.kind is Token.Kind.VALUE and token.token == ".":
                token.kind = Token.Kind.OPERATOR
        tree = tokens_to_ast(tokens, _OPERATORS)
    except (FormulaicError, AttributeError, IndexError) as error:
        # Mismatched brackets, as in "(x]", escape from formulaic as built-in errors.
        known = isinstance(error, FormulaicError)
        reason = str(error).partition("\n")[0] if known else "Its brackets do not match."
        raise FormulaError(f"Cannot read {shortened(text)!r}. {reason} {expected}") from None
    if tree is None:
        raise FormulaError(f"The formula is empty. {expected}")
    return tree


def _with_brackets_hidden(text: str) -> str:
    """formulaic would try to match the brackets in a label such as "(0, 10]"."""
    return _QUOTED.sub(lambda quoted: quoted[0].translate(_HIDING), text)


def operands(node: Node, symbol: str) -> list[Node]:
    """The arguments of a node if it is the given operator, else none."""
    return list(node.args) if isinstance(node, ASTNode) and node.operator.symbol == symbol else []


def read_factor(node: Node, scope: Scope) -> Expression | None:
    """The column or expression that a node is, or None for an operator or a number."""
    if isinstance(node, Token) and node.kind is Token.Kind.NAME:
        return Expression.of_column(scope.require(node.token))
    if isinstance(node, Token) and node.kind is Token.Kind.PYTHON:
        return read_python(node.token, scope)
    return None


def label(term: Term) -> str:
    return ":".join([factor.label for factor in term])


def columns_of(term: Term) -> tuple[str, ...]:
    if len(term) == 1:
        return term[0].columns
    return tuple(dict.fromkeys([name for factor in term for name in factor.columns]))


def ordered(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Distinct terms, with main effects before interactions."""
    distinct: dict[frozenset[Expression], Term] = {}
    for term in terms:
        distinct.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return tuple(sorted(distinct.values(), key=len))


def expand(node: Node, scope: Scope, dot: Sequence[str]) -> tuple[Term, ...]:
    """The terms of a right-hand side, without the intercept. `dot` is what "." means."""
    expansion = _Expansion(scope, dot)
    terms = map(expansion.own_term, expansion.terms(node))
    return tuple(sorted(filter(None, terms), key=len))


@dataclass(frozen=True)
class _Expansion:
    scope: Scope
    dot: Sequence[str]
    expressions: dict[str, Expression] = field(default_factory=dict)  # By their code.

    def own_term(self, term: _FormulaicTerm) -> Term:
        return tuple([self.expressions[factor.expr] for factor in term.factors])

    def terms(self, node: Node) -> _TermSet:
        # A long sum is a tree that is deep on the left, so that side is not recursed into.
        pending = []
        while isinstance(node, ASTNode) and node.operator.arity == 2:
            left, right = node.args
            pending.append((node.operator, right))
            node = left
        terms = list(self._operand(node))
        for operator, right in reversed(pending):
            if operator.symbol == "+":  # formulaic would copy the terms so far at each one.
                terms += self._operand(right) if isinstance(right, Token) else self.terms(right)
                terms = terms if len(terms) <= 2 * MAX_COLUMNS else list(_counted(terms))
            else:
                terms = list(self._apply(operator, _counted(terms), right))
        return _counted(terms)

    def _main_effects(self, factors: Iterable[Expression]) -> _TermSet:
        codes = [self.expressions.setdefault(factor.code, factor).code for factor in factors]
        return OrderedSet(map(_main_effect, codes))

    def _operand(self, node: Node) -> _TermSet:
        if isinstance(node, Token):
            if (factor := read_factor(node, self.scope)) is not None:
                return self._main_effects([factor])
            if node.token == "1":
                return OrderedSet([_INTERCEPT])
            if node.token == "0":
                raise _no_intercept()
            raise FormulaError(
                f"{shortened(node.token)} is not a term. Write arithmetic inside I(), as in "
                "I(2 * x), and put back-ticks around a column name that is a number."
            )
        if node.operator.symbol == ".":
            return self._main_effects(map(Expression.of_column, self.dot))
        (operand,) = node.args
        if node.operator.symbol == "~":
            raise FormulaError("A list of terms, such as x1 + x2, cannot hold '~'.")
        terms = self.terms(operand)
        if node.operator.symbol == "-" and _INTERCEPT in terms:
            raise _no_intercept()
        return _applied(node.operator, terms)

    def _apply(self, operator: Operator, left: _TermSet, node: Node) -> _TermSet:
        symbol = operator.symbol
        if symbol in ("**", "^"):
            return self._power(left, symbol, node)
        if symbol in ("~", "|"):
            raise FormulaError(f"A list of terms, such as x1 + x2, cannot hold {symbol!r}.")
        right = self.terms(node)
        if symbol == "-" and _INTERCEPT in right:
            raise _no_intercept()
        if symbol in ("*", ":") and len(left) == 1 and left == right:
            name = label(self.own_term(*left))
            raise FormulaError(f"{name}{symbol}{name} is just {name}. Write I({name}**2).")
        if symbol in ("*", ":"):
            _check_count(len(left) * len(right), _MAX_PRODUCTS)
        return _applied(operator, left, right) if left or symbol != "/" else right

    def _power(self, base: _TermSet, symbol: str, exponent: Node) -> _TermSet:
        text = exponent.token if isinstance(exponent, Token) else "..."
        if len(base) == 1:
            name = label(self.own_term(*base))
            raise FormulaError(
                f"In a formula, {name}{symbol}{text} asks for interactions, and is just {name}. "
                f"For the power, write I({name}**{text})."
            )
        if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
            raise FormulaError(f"The order after {symbol} must be a positive whole number.")
        terms, newest = base, base
        for _ in range(int(text) - 1):
            _check_count(len(newest) * len(base), _MAX_PRODUCTS)
            newest = OrderedSet(t for t in _applied(_INTERACTION, newest, base) if t not in terms)
            if not newest:
                break
            terms = _counted([*terms, *newest])
        return terms


@lru_cache(maxsize=256)
def _main_effect(code: str) -> _FormulaicTerm:
    return _FormulaicTerm([Factor(code)])


def _applied(operator: Operator, *operands: _TermSet) -> _TermSet:
    terms = operator.to_terms(*operands)
    assert isinstance(terms, OrderedSet)
    return _counted(terms)


def _counted(terms: Iterable[_FormulaicTerm]) -> _TermSet:
    distinct = OrderedSet(terms)
    _check_count(len(distinct), MAX_COLUMNS)
    return distinct


def _check_count(count: int, limit: int) -> None:
    if count > limit:
        raise FormulaError(
            f"The formula expands to more terms than the limit of {MAX_COLUMNS:,} design "
            "columns. Use fewer variables, or a lower order of interaction after ** or ^."
        )


def _no_intercept() -> FormulaError:
    return FormulaError("Every model has an intercept. Remove the '- 1' or '0' from the terms.")
