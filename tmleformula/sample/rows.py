"""Which rows a call uses. One set serves every model, and is fixed before any design is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression, Scope, quoted
from tmleformula.formula.table import Table, Values
from tmleformula.sample.columns import Read, gappy_integers

Gaps: TypeAlias = Mapping[str, Array]  # By column, the rows where it is missing and is needed.

KEEP_OUTCOMES = 'Pass missing="model"'
_SHARE_WORTH_IMPUTING = 0.1


@dataclass(frozen=True)
class Kept:
    """The rows that stay (None for all), those among them with an outcome, and why others went."""

    rows: Array | None
    observed: Array | None
    notes: tuple[str, ...]
    causes: tuple[tuple[str, Array], ...] = ()  # Each, and the rows that went first for it.


def find_gaps(expressions: Iterable[Expression], columns: Mapping[str, Read], scope: Scope) -> Gaps:
    """The missing values that leave one of the expressions unknown."""
    missing = {name: read.missing for name, read in columns.items() if read.missing is not None}
    if not missing:
        return {}
    gaps: dict[str, Array] = {}
    for expression in expressions:
        names = [name for name in expression.columns if name in missing]
        if not names:
            continue
        unknown = missing[names[0]]
        if expression.column is None:
            values = {name: columns[name].on_rows(None) for name in expression.columns}
            table = Table(values, len(unknown), len(unknown), scope, gappy_integers(columns))
            unknown = Evaluator(expression).unknown_rows(table)
        gaps = _joined(gaps, {name: missing[name] & unknown for name in names})
    return {name: rows for name, rows in gaps.items() if rows.any()}


def choose_rows(
    in_outcome: Gaps,
    in_covariates: Gaps,
    elsewhere: Gaps,
    zero_weight: tuple[str, Array] | None,
    missing: str,
    n_rows: int,
) -> Kept:
    """Apply `missing` to the gaps. `zero_weight` has the weights' name, and where they are 0."""
    if n_rows == 0:
        raise DataError("The table has no rows.")
    gaps = _joined(in_outcome, elsewhere, in_covariates)
    if gaps and missing == "raise":
        raise DataError(
            f'Values are missing, and missing="raise": {tally(gaps)}. '
            'Pass missing="drop" to leave those rows out.'
        )
    if not gaps and zero_weight is None:
        return Kept(None, None, ())

    def any_of(*gaps: Gaps) -> Array:
        masks = [rows for by_column in gaps for rows in by_column.values()]
        return np.asarray(np.logical_or.reduce([np.zeros(n_rows, bool), *masks]))

    no_outcome = any_of(in_outcome)
    causes = _joined(elsewhere, in_covariates) if missing == "model" else gaps
    dropped = any_of(causes)
    notes = []
    if count := int(dropped.sum()):
        note = f"{counted(count, 'row')} dropped for missing values: {tally(causes)}."
        if only_outcome := int((dropped & ~any_of(elsewhere, in_covariates)).sum()):
            note += f" {KEEP_OUTCOMES} to keep the {only_outcome:,} with only the outcome missing."
        needed = any_of(elsewhere) if missing == "model" else any_of(elsewhere, in_outcome)
        if (only_covariates := int((dropped & ~needed).sum())) > _SHARE_WORTH_IMPUTING * n_rows:
            worst = max(in_covariates, key=lambda name: int(in_covariates[name].sum()))
            note += (
                f" To keep the {only_covariates:,} that lack only covariates, put those inside "
                f"impute(), as in impute({quoted(worst)})."
            )
        notes.append(note)
    if zero_weight is not None:
        name, is_zero = zero_weight
        if count := int((is_zero & ~dropped).sum()):
            if count + dropped.sum() == n_rows:
                raise DataError(f"The weights {name!r} are all zero.")
            notes.append(f"{counted(count, 'row')} dropped for a weight of zero in {name}.")
        dropped |= is_zero
    if (dropped | no_outcome).all():
        raise DataError(f"No rows are left of {n_rows:,}. Values are missing in {tally(gaps)}.")
    observed = ~no_outcome[~dropped]
    by_cause = [(f"Missing {name}", rows) for name, rows in elsewhere.items()]
    if missing != "model":
        by_cause.append(("Missing outcome", no_outcome))
    by_cause.append((f"Missing covariates: {listed(in_covariates, 3)}", any_of(in_covariates)))
    by_cause.append(("A weight of zero", dropped))
    first = np.argmax([rows[dropped] for _, rows in by_cause], axis=0)
    gone = np.flatnonzero(dropped)
    return Kept(
        np.flatnonzero(~dropped) if dropped.any() else None,
        None if observed.all() else observed,
        tuple(notes),
        tuple((by_cause[cause][0], gone[first == cause]) for cause in np.unique(first)),
    )


def check_finite(values: Values, name: str) -> None:
    if count := int(np.isinf(values).sum()):
        raise DataError(
            f"The column {name!r} is infinite in {counted(count, 'row')}. "
            "Correct those values, or set them to NaN to drop the rows."
        )


def tally(gaps: Gaps) -> str:
    """Write "x (28), g (18)", with the worst column first."""
    counts = sorted(((int(mask.sum()), name) for name, mask in gaps.items()), key=lambda c: -c[0])
    return listed((f"{name} ({count:,})" for count, name in counts), 10)


def _joined(*gaps: Gaps) -> dict[str, Array]:
    joined: dict[str, Array] = {}
    for by_column in gaps:
        for name, rows in by_column.items():
            joined[name] = joined[name] | rows if name in joined else rows
    return joined
