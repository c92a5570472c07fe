"""How wide a design may be. It is refused before any of its columns is made."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tmleformula.design_matrix import MAX_COLUMNS, MAX_DENSE_LEVELS, are_all_eliminated
from tmleformula.errors import DataError, shortened
from tmleformula.formula.terms import Term, label

# GLMs eliminate large factors from the solver, so those do not count against MAX_COLUMNS.
MAX_LEVELS = 1_000_000
_MAX_LEVELS_TIMES_COLUMNS = 50_000_000  # Fits hold a few arrays of this size: 400 MB each.


def check_width(
    widths: Mapping[Term, int], fixed_effects: Collection[Term], n_rows: int, *, for_glm: bool
) -> None:
    """`fixed_effects` are the terms that are one factor, which a GLM could eliminate."""
    total = 1 + sum(widths.values())
    sizes = [widths[term] for term in fixed_effects if for_glm and widths[term] < MAX_LEVELS]
    sparse = [size for size in sizes if size > MAX_DENSE_LEVELS]
    eliminated = sum(sparse) if are_all_eliminated(sparse) else max(sizes, default=0)
    others = total - eliminated
    if for_glm and total >= n_rows and (others <= MAX_COLUMNS or eliminated > MAX_COLUMNS):
        limit = f"a GLM needs fewer columns than the {n_rows:,} rows"
    elif others > MAX_COLUMNS:
        limit = f"the limit is {MAX_COLUMNS:,}"
        if for_glm:
            limit += f", besides factors of up to {MAX_LEVELS:,} levels"
    elif eliminated * others > _MAX_LEVELS_TIMES_COLUMNS:
        most = _MAX_LEVELS_TIMES_COLUMNS // eliminated
        limit = f"beside so large a factor the limit is {most:,} others"
    else:
        return
    widest = max(widths, key=widths.__getitem__, default=())
    advice = "Use fewer terms."
    if widths.get(widest, 0) > 1:
        advice = (
            f"Its widest term, {shortened(label(widest))}, has {widths[widest]:,}. "
            "Use fewer terms or levels."
        )
    raise DataError(f"The model has {total:,} design columns, and {limit}. {advice}")
