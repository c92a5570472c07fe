"""The left of a formula: one outcome or a sum of several, each a term or Surv(time, event)."""

from __future__ import annotations

import ast
import math
from datetime import timedelta
from numbers import Real
from typing import NamedTuple

from formulaic.parser.types import Token

from tmleformula.errors import FormulaError, shortened
from tmleformula.formula.expression import Expression, Scope, called, column_of
from tmleformula.formula.python import python_tree, resolved, written
from tmleformula.formula.roles import Surv
from tmleformula.formula.terms import Node, operands, read_factor


class Outcome(NamedTuple):
    value: Expression  # In Surv(time, event), the event.
    surv: Surv | None = None

    def variables(self) -> list[Expression | None]:
        return [self.value, *(self.surv.variables().values() if self.surv else ())]


def read_outcomes(node: Node, scope: Scope) -> list[Outcome]:
    outcomes = [_read_outcome(summand, scope) for summand in _summands(node)]
    for position, outcome in enumerate(outcomes):
        if outcome in outcomes[:position]:
            raise FormulaError(f"The outcome {outcome.value.label} is given twice. Remove one.")
    return outcomes


def _summands(node: Node) -> list[Node]:
    parts = operands(node, "+")
    return [summand for part in parts for summand in _summands(part)] or [node]


def _read_outcome(node: Node, scope: Scope) -> Outcome:
    if isinstance(node, Token) and node.kind is Token.Kind.PYTHON:
        tree = python_tree(node.token)
        if isinstance(tree, ast.Call) and called(tree) == "Surv" and not scope.is_callers("Surv"):
            return _read_survival(tree, node.token, scope)
    if (factor := read_factor(node, scope)) is None:
        raise FormulaError(
            "An outcome must be one term: write arithmetic inside I(), as in I(post - pre). "
            "Several outcomes are joined with '+'."
        )
    return Outcome(factor)


def _read_survival(call: ast.Call, text: str, scope: Scope) -> Outcome:
    # As in R, keywords are matched first, and the other arguments fill what is left.
    given = {
        str(keyword.arg): keyword.value
        for keyword in call.keywords
        if ast.unparse(keyword) not in ("type='right'", "type='counting'")
    }
    competing, start = given.pop("competing", None), given.pop("start", None)
    has_entry = "time2" in given or len(call.args) + len(given) > 2
    names = ("time", "time2", "event") if has_entry else ("time", "event")
    count = len(given) + len(call.args)
    given.update(zip([name for name in names if name not in given], call.args, strict=False))
    if given.keys() == {"time"}:
        time = written(given["time"], text)
        raise FormulaError(
            f"{shortened(text)} has no event. Write Surv({time}, event), where the event is 0 in "
            f"a censored row. If no row is censored, write Surv({time}, {time} >= 0)."
        )
    if given.keys() != set(names) or count > len(names):
        raise FormulaError(
            f"Cannot read {shortened(text)}. Write Surv(time, event), or Surv(entry, exit, event) "
            "for delayed entry. Either may add competing= and start=. Times that are known only "
            "to lie before another, or between two, are not supported."
        )

    def argument(tree: ast.expr) -> Expression:
        return resolved(tree, column_of(tree) or written(tree, text), scope)

    *entry, time_given, event = (argument(given[name]) for name in names)
    surv = Surv(
        time_given,
        next(iter(entry), None),
        None if competing is None else tuple(map(argument, _causes(competing))),
        None if start is None else _read_start(start, scope),
    )
    return Outcome(event, surv)


def _causes(competing: ast.expr) -> list[ast.expr]:
    if (code := ast.unparse(competing)) in ("False", "FALSE"):
        return []
    if isinstance(competing, ast.Constant):
        raise FormulaError(
            f"competing={code} does not say which rows had a competing event. Give a condition, "
            "as in competing=status == 2, or False if all other rows are censored."
        )
    return competing.elts if isinstance(competing, ast.List | ast.Tuple) else [competing]


def _read_start(start: ast.expr, scope: Scope) -> float:
    value = start.value if isinstance(start, ast.Constant) else None
    if isinstance(start, ast.Name) and start.id not in scope.columns:
        value = scope.caller.get(start.id)
    if isinstance(value, timedelta):  # A duration column is read in days.
        value = value / timedelta(days=1)
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise FormulaError(
            f"start= takes one number, the time from which risks count, and not "
            f"{shortened(ast.unparse(start))}. Each row's own entry comes first, as in "
            "Surv(entry, exit, event)."
        )
    return float(value)
