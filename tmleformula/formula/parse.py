"""Reads a call's formula and models into `Roles`, and refuses a variable with two roles."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from tmleformula.errors import FormulaError, shortened
from tmleformula.formula import habits
from tmleformula.formula.expression import Expression, Scope, quoted
from tmleformula.formula.outcomes import Outcome, read_outcomes
from tmleformula.formula.quoting import literal
from tmleformula.formula.roles import Roles, excluded, in_terms_of_arm
from tmleformula.formula.terms import (
    MAX_CHARACTERS,
    MAX_DEPTH,
    Node,
    Term,
    columns_of,
    expand,
    label,
    operands,
    ordered,
    read_factor,
    syntax_tree,
)

_UNNAMED = re.compile(r"Unnamed: \d+|")  # As pandas and polars name a column with no header.
_SHAPE = (
    "A formula has the shape 'outcome ~ treatment | covariates', such as 'y ~ a | x1 + x2', "
    "or 'y ~ [a ~ z] | x1 + x2' with an instrument z."
)


def parse(
    formula: str,
    outcome_model: str | None,
    treatment_model: str | None,
    missing_model: str | None,
    scope: Scope,
    reserved: Collection[str],
) -> list[Roles]:
    """The roles for each outcome. `reserved` are the columns that have a role elsewhere."""
    try:
        outcomes, treatment, instruments, covariates, dot = _read_formula(formula, scope, reserved)
    except FormulaError as error:
        raise _with_advice(error, formula, scope) from None
    # A covariate is its own instrument, so z * x adds only z and z:x.
    known = set(map(frozenset, covariates))
    instruments = tuple(t for t in instruments if frozenset(t) not in known) or instruments
    instrument = next(iter(excluded(instruments, covariates)), None)

    def model(text: str | None, option: str) -> tuple[Term, ...] | None:
        return None if text is None else read_terms(text, option, scope, dot)

    def with_arm(terms: tuple[Term, ...] | None) -> tuple[Term, ...] | None:
        exposure = instrument or treatment
        return terms and ordered(
            tuple(in_terms_of_arm(f, exposure) for f in term) for term in terms
        )

    missing_terms, is_by_arm = _read_missing(missing_model, instrument or treatment, scope, dot)
    models = (
        with_arm(model(outcome_model, "outcome_model")),
        model(treatment_model, "treatment_model"),
        missing_terms if is_by_arm else with_arm(missing_terms),
    )
    by_outcome = [
        Roles(
            outcome.value,
            treatment,
            instrument,
            covariates,
            *models,
            outcome.surv,
            is_by_arm,
            instruments,
        )
        for outcome in outcomes
    ]
    _check_unnamed(by_outcome[0], f"{formula} {outcome_model} {treatment_model} {missing_model}")
    for roles in by_outcome:
        _check_not_imputed(roles, scope)
        try:
            _check_separate(roles)
        except FormulaError as error:
            raise _with_advice(error, formula, scope) from None
    return by_outcome


def read_terms(text: str, option: str, scope: Scope, dot: Sequence[str]) -> tuple[Term, ...]:
    """The terms of an option that takes a right-hand side. `dot` is what "." means."""
    expected = f"{option} takes a right-hand side alone, such as 'x1 + x2'."
    with _limited_depth():
        tree = syntax_tree(text, expected)
        if operands(tree, "~") or operands(tree, "|"):
            raise FormulaError(f"{expected} It cannot hold '~' or '|'.")
        try:
            return expand(tree, scope, dot)
        except FormulaError:
            rewrite = habits.with_our_terms(habits.Rewrite(text), scope)
            if not rewrite.reasons:
                raise
        expand(syntax_tree(rewrite.formula, expected), scope, dot)  # Any other fault comes first.
        raise FormulaError(
            f"Cannot read {shortened(text)!r}. {' '.join(rewrite.reasons)} "
            f"Write {literal(rewrite.formula)}."
        )


def _read_missing(
    text: str | None, exposure: Expression, scope: Scope, dot: Sequence[str]
) -> tuple[tuple[Term, ...] | None, bool]:
    """The terms of missing_model, and whether each arm has its own model, as in "x | a"."""
    if text is None:
        return None, True
    with _limited_depth():
        sides = operands(syntax_tree(text, "missing_model takes a right-hand side."), "|")
        if len(sides) != 2:
            return read_terms(text, "missing_model", scope, dot), False
        if (by := read_factor(sides[1], scope)) is None or by.core() != exposure.core():
            raise FormulaError(
                f"In missing_model, only {exposure.label} can follow the bar, for one model in "
                "each of its arms."
            )
        return expand(sides[0], scope, dot), True


def _read_formula(
    formula: str, scope: Scope, reserved: Collection[str]
) -> tuple[list[Outcome], Expression, tuple[Term, ...], tuple[Term, ...], list[str]]:
    """The outcomes, the treatment, the instruments, the covariates, and what "." means."""
    with _limited_depth():
        outcomes, treatment, instruments, right = _split(formula, scope)
        variables = [
            *(v for outcome in outcomes for v in outcome.variables()),
            treatment,
            *chain.from_iterable(instruments),
        ]
        taken = {*reserved, *columns_of(tuple(filter(None, variables)))}
        dot = [name for name in scope.columns if name not in taken]
        covariates = () if right is None else expand(right, scope, dot)
    return outcomes, treatment, instruments, covariates, dot


def _with_advice(error: FormulaError, formula: object, scope: Scope) -> FormulaError:
    """The user's call rewritten, if the formula follows another package's habits."""
    if not isinstance(formula, str) or len(formula) > MAX_CHARACTERS:
        return error
    refusal = f"Cannot read {shortened(formula)!r}."
    if (advice := habits.interaction_advice(formula)) is not None:
        return FormulaError(f"{refusal} The treatment cannot be an interaction. {advice}")
    try:
        with _limited_depth():
            rewrite = habits.rewritten(formula, scope)
        if rewrite.reasons:
            columns = [*scope.columns, *rewrite.new_columns]
            _read_formula(rewrite.formula, Scope(columns, scope.caller), ())
            return FormulaError(f"{refusal} {rewrite.advice()}")
    except FormulaError:
        pass  # The rewrite is no better, and the user should hear of what they wrote.
    return error


@contextmanager
def _limited_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise FormulaError(
            f"The formula is nested deeper than the limit of {MAX_DEPTH} levels."
        ) from None


def _split(
    formula: str, scope: Scope
) -> tuple[list[Outcome], Expression, tuple[Term, ...], Node | None]:
    def refuse(reason: str) -> FormulaError:
        return FormulaError(f"Cannot read {shortened(formula)!r}. {reason} {_SHAPE}")

    def single(node: Node, reason: str) -> Expression:
        if (factor := read_factor(node, scope)) is None:
            raise refuse(reason)
        return factor

    sides = operands(syntax_tree(formula, _SHAPE), "~")
    if len(sides) != 2:
        raise refuse("It needs an outcome, then '~'.")
    if operands(sides[1], "~") and "[" not in formula:
        raise refuse("It has more than one '~'.")
    first, *rest = operands(sides[1], "|") or [sides[1]]
    if any(operands(part, "|") for part in (first, *rest)):
        raise refuse("It has more than one '|'. A fixed effect is a covariate: C(state).")
    outcomes = read_outcomes(sides[0], scope)
    stages = operands(first, "~") or [first]
    treatment = single(
        stages[0],
        "The treatment must be one term: put the covariates after the bar, and write "
        "arithmetic inside I(), as in I(dose > 0).",
    )
    instruments = expand(stages[1], scope, []) if stages[1:] else ()
    if stages[1:] and not instruments:
        raise refuse("The brackets name no instrument.")
    return outcomes, treatment, instruments, next(iter(rest), None)


def _check_unnamed(roles: Roles, written: str) -> None:
    for factor in roles.factors():
        is_written = bool(factor.label) and factor.label in written
        if _UNNAMED.fullmatch(factor.label) and not is_written:
            raise FormulaError(
                f"'.' would take in the column {factor.label!r}, which is probably a saved index "
                "or an empty column. Drop it, or pass index_col= to pd.read_csv."
            )


def _check_not_imputed(roles: Roles, scope: Scope) -> None:
    for role, expression in roles.variables().items():
        if expression.imputed_columns(scope):
            advice = "Remove it, and the rows that lack a value are dropped."
            if role == "outcome" and roles.surv is None:
                advice = 'Remove it, and pass missing="model" to keep the rows that lack a value.'
            raise FormulaError(
                f"impute() is for covariates: filling the {role}, as {expression.label} does, "
                f"would bias the effect. {advice}"
            )


def with_blocks(roles: Roles, names: Sequence[str]) -> Roles:
    """For a trial whose blocks are the combinations of some columns."""
    if not names:
        return roles
    for role, expression in roles.variables().items():
        if set(expression.columns) <= set(names):
            raise FormulaError(
                f"randomized= names the blocks, and {expression.label} is the {role}. If there "
                "were no blocks, pass randomized=True."
            )
    function = "C" if len(names) == 1 else "interaction"
    code = ", ".join(Expression.of_column(name).code for name in names)
    return roles.within(
        Expression(f"{function}({code})", f"{function}({', '.join(map(quoted, names))})")
    )


def check_not_grouped(roles: Roles, by: Collection[str]) -> None:
    for role, expression in roles.variables().items():
        if set(expression.columns) <= set(by):
            raise FormulaError(f"by= cannot be the {role}, {expression.label}.")


def _check_separate(roles: Roles) -> None:
    """Refuse a variable that has two roles.

    A role is taken in only when all its columns are, so I(post - pre) may adjust for pre.
    """
    named, in_outcome = roles.variables(), Outcome(roles.outcome, roles.surv).variables()
    terms = [(place, term, columns_of(term)) for place, term in roles.terms()]
    for role, expression in named.items():
        needed = set(expression.columns)
        for other_role, other in named.items():
            # An event may be a function of its time, as in Surv(days, days < 365).
            are_parts = all(any(e is part for part in in_outcome) for e in (expression, other))
            are_instruments = all(own.startswith("instrument") for own in (role, other_role))
            are_distinct = other_role != role and not (are_parts or are_instruments)
            if are_distinct and needed == set(other.columns):
                raise FormulaError(
                    f"The {role} {expression.label} and the {other_role} {other.label} "
                    "are made of the same columns."
                )
        seen: set[str] = set()
        for place, term, columns in terms:
            seen.update(columns)
            if needed <= seen:
                advice = "Remove that term."
                if place in ("outcome_model", "missing_model") and expression is roles.exposure:
                    advice = f"Write the {role} there exactly as in the formula."
                elif role in ("treatment", "instrument") and _is_a_cut(expression):
                    advice = discontinuity(expression.columns[0])
                raise FormulaError(
                    f"The term {label(term)} in {place} uses the {role.rstrip(' 0123456789')}, "
                    f"{expression.label}. {advice}"
                )


def _is_a_cut(expression: Expression) -> bool:
    """Whether it says on which side of a value one column lies."""
    orders = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
    is_ordered = any(isinstance(node, orders) for node in ast.walk(expression.tree()))
    return is_ordered and len(expression.columns) == 1


def discontinuity(running: str) -> str:
    return (
        f"A cut-off in {running} assigns it, so no two arms share a value of {running}. Leaving "
        f"{running} out would compare all rows above the cut-off with all below. The effect at "
        "the cut-off is a regression discontinuity, which the package rdrobust estimates."
    )
