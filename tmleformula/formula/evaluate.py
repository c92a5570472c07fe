"""The value of one expression on a table, checked, and the rows where it cannot be known."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, TMLEError, counted, shortened
from tmleformula.formula import gaps
from tmleformula.formula.execute import States
from tmleformula.formula.expression import FUNCTIONS, Expression
from tmleformula.formula.factors import (
    Categories,
    Numbers,
    UnlistedLevelsError,
    as_factor,
)
from tmleformula.formula.table import Table


class Evaluator:
    """Evaluates an expression. A later call reuses the first one's centres and knots."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.states: States = {}

    def unknown_rows(self, table: Table) -> Array:
        """The rows where a gap in the table leaves the expression's value unknown."""
        with self._explaining_errors(table):
            return gaps.unknown_rows(self.expression.tree(), table)

    def factor(self, table: Table) -> Numbers | Categories:
        """The expression's value as one complete, finite factor."""
        if self.expression.column is not None:
            return as_factor(table.columns[self.expression.column])
        with self._explaining_errors(table):
            factor = gaps.evaluate(self.expression.tree(), table, self.states)
        name = shortened(self.expression.label)
        arrays = [factor.codes] if isinstance(factor, Categories) else [*factor.columns.values()]
        if not arrays or any(array.shape != (table.n_rows,) for array in arrays):
            raise FormulaError(f"The term {name} must give one value for each row of the table.")
        undefined = factor.codes < 0 if isinstance(factor, Categories) else _not_finite(arrays)
        if undefined.any():
            raise DataError(
                f"The term {name} is infinite or undefined (NaN) in "
                f"{counted(int(undefined.sum()), 'row')}, as a logarithm is at 0."
            )
        return factor

    @contextmanager
    def _explaining_errors(self, table: Table) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):  # An undefined value gets an error of its own.
                yield
        except TMLEError:
            raise
        except UnlistedLevelsError as error:
            raise DataError(f"The term {shortened(self.expression.label)} {error}") from None
        except Exception as error:  # A formula is the user's code, and can raise anything.
            reason = shortened(str(error).partition("\n")[0], 300)
            if "truth value" in reason:
                reason = (
                    "and, or, in, if, min and max take one value, and not a column. Write such as "
                    "(x > 0) & (z > 0), x.isin([1, 2]), where(x > 0, 1, 0) or minimum(x, 20)."
                )
            shadowing = [
                f" Here {name}() is your own function, which comes before the formula's."
                for name in FUNCTIONS
                if f"{name}(" in self.expression.code and table.scope.is_callers(name)
            ]
            raise FormulaError(
                f"Cannot evaluate the term {shortened(self.expression.label)}: "
                f"{type(error).__name__}: {reason}{''.join(shadowing)}"
            ) from None


def _not_finite(arrays: list[Array]) -> Array:
    return np.asarray(np.logical_or.reduce([~np.isfinite(array) for array in arrays]))
