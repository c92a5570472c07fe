"""The left of a formula: one outcome or a sum of several, each a term or Surv(time, event)."""

from __future__ import annotations

import ast
from typing import NamedTuple

from formulaic.parser.types import Token

from tmleformula.errors import FormulaError, shortened
from tmleformula.formula.expression import Expression, Scope, called, column_of
from tmleformula.formula.python import python_tree, resolved, written
from tmleformula.formula.terms import Node, operands, read_factor


class Outcome(NamedTuple):
    value: Expression  # In Surv(time, event), the event.
    time: Expression | None = None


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
        if ast.unparse(keyword) != "type='right'"
    }
    if "time2" in given or len(call.args) + len(given.keys() & {"time", "event"}) > 2:
        raise FormulaError(
            f"{shortened(text)} has a start and a stop, but neither delayed entry nor a "
            "treatment that changes over time is supported. Only if each person has one row, "
            "which starts when the treatment does, write Surv(stop - start, event)."
        )
    unnamed = [name for name in ("time", "event") if name not in given]
    given.update(zip(unnamed, call.args, strict=False))
    if given.keys() == {"time"}:
        time = written(given["time"], text)
        raise FormulaError(
            f"{shortened(text)} has no event. Write Surv({time}, event), where the event is 0 in "
            f"a censored row. If no row is censored, write Surv({time}, {time} >= 0)."
        )
    if given.keys() != {"time", "event"}:
        raise FormulaError(
            f"Cannot read {shortened(text)}. Write Surv(time, event): only right censoring is "
            "supported."
        )

    def argument(tree: ast.expr) -> Expression:
        return resolved(tree, column_of(tree) or written(tree, text), scope)

    return Outcome(argument(given["event"]), argument(given["time"]))
