"""What is refused as ambiguous in the kept rows, and what is noted as doubtful."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from tmleformula.errors import DataError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression, column_of, quoted
from tmleformula.formula.factors import Categories
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table, Values
from tmleformula.sample import text
from tmleformula.sample.codes import check_no_codes
from tmleformula.sample.columns import Read
from tmleformula.sample.rows import tally

_LOGARITHMS = ("log", "log2", "log10", "np.log", "np.log2", "np.log10")


def check_labels(
    roles: Roles,
    table: Table,
    outcome_table: Table,
    by: Sequence[str],
    extras: Mapping[str, tuple[str, Values]],
) -> None:
    """Refuse text that could be read in two ways. `extras` has each option's name and values."""
    factors, variables = roles.factors(), roles.variables()
    others = [variable for role, variable in variables.items() if role != "outcome"]
    text.check_covariate_ids(table, factors)
    text.check_text(outcome_table, [roles.outcome])
    text.check_text(table, [*others, *factors], also=by)
    for role, variable in variables.items():
        meant = [literal for _, literal in variable.comparisons()]
        for name in variable.columns:
            text.check_no_missing_text(table.columns[name], name, f"the {role}", meant)
    for name in by:
        text.check_no_missing_text(table.columns[name], name, "by=")
    for option, (name, values) in extras.items():
        if option != "weights":  # Which can be no text at all.
            text.check_no_missing_text(values, name, f"{option.split()[0]}=")


def check_measurements(
    expressions: Sequence[Expression], table: Table, reads: Mapping[str, Read]
) -> None:
    """Refuse a column that stands bare in a formula, if it may not be the numbers that it seems."""
    for name in dict.fromkeys(expression.bare_column() for expression in expressions):
        if name is None or name == ARM:
            continue
        values, read = table.columns[name], reads[name]
        if read.is_labelled_number:
            _refuse_labelled_number(pd.Categorical(values).categories.tolist(), name)
        if read.extremes is not None and isinstance(values, np.ndarray):
            low, high = read.extremes
            if table.n_rows < table.n_source:
                low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
            check_no_codes(values, low, high, name)


def check_no_log_of_zero(roles: Roles, table: Table, *, is_panel: bool) -> None:
    """Refuse log(y) where y can be 0. Dropping those rows would select on the outcome."""
    call = None if roles.outcome.column else roles.outcome.core().tree()
    if not (isinstance(call, ast.Call) and call.args and ast.unparse(call.func) in _LOGARITHMS):
        return
    name = column_of(call.args[0]) or ""
    values = table.columns.get(name)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
        return
    if np.nanmin(values) != 0:
        return
    message = (
        f"The outcome {roles.outcome.label} is undefined in "
        f"{counted(int(np.count_nonzero(values == 0)), 'row')}, where {name} is 0. Dropping those "
        "would bias the effect, and adding a constant would make it depend on the unit."
    )
    if not (is_panel or roles.instrument or roles.surv) and _has_arms(roles.treatment, table):
        message += (
            f" For a relative effect, write {quoted(name)} as the outcome, and pass "
            'estimand="rr": the ratio of its means.'
        )
    raise DataError(message)


def _has_arms(treatment: Expression, table: Table) -> bool:
    factor = Evaluator(treatment).factor(table)
    return isinstance(factor, Categories) or len(np.unique([*factor.columns.values()])) == 2


def covariate_notes(table: Table, factors: Sequence[Expression]) -> Iterator[str]:
    names = [name for factor in factors for name in factor.imputed_columns(table.scope)]
    masks = {name: np.asarray(pd.isna(table.columns[name])) for name in names if name != ARM}
    if gaps := {name: mask for name, mask in masks.items() if mask.any()}:
        yield f"Missing values were imputed, and are marked as such in the models: {tally(gaps)}."
    yield from text.single_row_notes(table, factors)
    yield from text.missing_text_notes(table, factors)


def check_not_rounded(ids: Values, name: str, *, was_single: bool) -> None:
    """Refuse floats so large that not every whole number has one."""
    if not isinstance(ids, np.ndarray) or ids.dtype.kind != "f":
        return
    if float(np.abs(ids).max()) > 2 ** (
        np.finfo(np.float32 if was_single else ids.dtype).nmant + 1
    ):
        raise DataError(
            f"The ids in {name!r} are too long for floats, which round them, so different ones "
            "may have merged. Read the column again as text, as with "
            f"pd.read_csv(path, dtype={{{name!r}: str}})."
        )


def _refuse_labelled_number(levels: list[object], name: str) -> None:
    labels = [repr(level) for level in levels if isinstance(level, str)]
    labelled = f", and the labels {listed(labels, 4)}" if labels else ""
    raise DataError(
        f"The column {name!r} is a Categorical of {len(levels) - len(labels):,} numbers{labelled}. "
        "pd.read_stata makes one of any column that has value labels: pass it "
        f"convert_categoricals=False to get the numbers. If they are categories, write "
        f"C({quoted(name)})."
    )
