"""Which columns a model's terms have. formulaic decides, so that they are those of statsmodels.

It is asked on a stand-in table of two rows, and for each factor's contrasts, because its own
matrices take a dense column for every level of every factor.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms.contrasts import TreatmentContrasts

from tmleformula.arrays import Array
from tmleformula.errors import FormulaError, shortened
from tmleformula.formula.contrasts import explaining_errors, read_contrasts
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories, Numbers
from tmleformula.formula.terms import Term, label

# Factors to multiply, each with whether it leaves out a level that other columns make up for.
Product: TypeAlias = tuple[tuple[Expression, bool], ...]

_MAX_CROSSED = 8  # formulaic's work grows over fourfold with each categorical factor of a term.


@dataclass(frozen=True)
class Coding:
    """A factor's columns: indicators of `codes`, where -1 is the reference, or `numbers`."""

    names: list[str]
    codes: Array | None = None
    numbers: Sequence[Array] = ()
    omitted: str = ""  # The name that the reference level's column would have.
    levels: Sequence[object] = ()  # Each indicator's, and then any that is omitted.


def full_rank_products(
    terms: Sequence[Term], categorical: Collection[Expression]
) -> dict[Term, list[Product]]:
    """For each term, the products that add what the intercept and the earlier terms lack."""
    crossed = [term for term in terms if len(term) > 1 and any(f in categorical for f in term)]
    if not crossed:
        return {term: [tuple((f, f in categorical) for f in term)] for term in terms}
    for term in crossed:
        if sum(factor in categorical for factor in term) > _MAX_CROSSED:
            raise FormulaError(
                f"The term {shortened(label(term))} crosses more categorical factors than the "
                f"limit of {_MAX_CROSSED}. Combine some of them into one column."
            )
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    position = {factor: index for index, factor in enumerate(factors)}
    by_term = _ask_formulaic(
        tuple(tuple(position[factor] for factor in term) for term in terms),
        tuple(factor in categorical for factor in factors),
    )
    return {
        term: [tuple((factors[index], reduced) for index, reduced in one) for one in products]
        for term, products in zip(terms, by_term, strict=True)
    }


@lru_cache(maxsize=64)
def _ask_formulaic(
    terms: tuple[tuple[int, ...], ...], is_categorical: tuple[bool, ...]
) -> list[list[list[tuple[int, bool]]]]:
    """As `full_rank_products`, for factors that are known by their positions."""
    labels, numbers = pd.Categorical(["a", "b"]), np.ones(2)
    stand_in = {str(i): labels if flag else numbers for i, flag in enumerate(is_categorical)}
    intercept = FormulaicTerm([Factor("1", eval_method="literal")])
    named = [FormulaicTerm(Factor(f"f{index}") for index in term) for term in terms]
    formula = SimpleFormula([intercept, *named], _ordering="none")
    matrix = formula.get_model_matrix(pd.DataFrame(stand_in).add_prefix("f"), output="numpy")
    assert matrix.model_spec is not None
    return [
        [
            [(int(part.factor.expr[1:]), part.reduced) for part in product.factors]
            for product in encoded.scoped_terms
        ]
        for encoded in (matrix.model_spec.structure or ())[1:]
    ]


def coding(expression: Expression, factor: Numbers | Categories, reduced: bool) -> Coding:
    name = expression.label
    if isinstance(factor, Numbers):
        return Coding([name + key for key in factor.columns], None, [*factor.columns.values()])
    levels = factor.levels.tolist()
    with explaining_errors(name):
        contrasts = read_contrasts(factor.contrasts, levels)
        contrasts = contrasts if reduced else TreatmentContrasts()  # Then each level has a column.
        pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        before, after = (part.format(name=name) for part in pattern.split("{field}"))
        names = [f"{before}{field}{after}" for field in fields]
        if not reduced:
            return Coding(names, factor.codes, levels=levels)
        if not isinstance(contrasts, TreatmentContrasts):
            matrix = contrasts.get_coding_matrix(levels).to_numpy(float)
            return Coding(names, None, [column[factor.codes] for column in matrix.T])
    reference = levels.index(contrasts.get_drop_field(levels, reduced_rank=False))
    codes = np.insert(np.arange(len(names)), reference, -1)[factor.codes]
    omitted = levels.pop(reference)
    return Coding(names, codes, omitted=f"{name}[{omitted}]", levels=[*levels, omitted])
