"""From terms to design matrices, with each factor evaluated once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from tmleformula.arrays import Array, map_blocks
from tmleformula.design_matrix import MAX_COLUMNS, MAX_DENSE_LEVELS, Column, Design
from tmleformula.design_parts import Part, Sparse
from tmleformula.errors import FormulaError, TMLEError, shortened
from tmleformula.formula.coding import Coding, Product, coding, full_rank_products
from tmleformula.formula.contrasts import are_indicators
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories, Numbers
from tmleformula.formula.gaps import MISSING_LEVEL, MISSING_SUFFIX
from tmleformula.formula.limits import check_width
from tmleformula.formula.roles import ARM
from tmleformula.formula.table import Table, Values
from tmleformula.formula.terms import Term, columns_of, label
from tmleformula.formula.writing import is_level, operand


class DesignBuilder:
    """Builds the designs of one call, which share the columns of the terms they share."""

    def __init__(self, table: Table, arm: Array, n_arms: int, *, for_glm: bool) -> None:
        self.table = table
        self.arm = arm
        self.n_arms = n_arms
        self.for_glm = for_glm
        self.evaluators: dict[Expression, Evaluator] = {}
        self.factors: dict[tuple[Expression, int | None], Numbers | Categories] = {}
        self.built: dict[tuple[Term, ...], Design] = {}

    def design(self, terms: tuple[Term, ...], *, with_arms: bool = False) -> Design:
        """The design of a model, `with_arms` if it is to predict in every arm."""
        varying = tuple([term for term in terms if ARM in columns_of(term)])
        common = tuple([term for term in terms if ARM not in columns_of(term)])
        if common in self.built and not varying and not with_arms:
            return self.built[common]
        # The common terms come first, so that their columns are the same in every model.
        products = self._products((*common, *varying))
        if common not in self.built:
            intercept: dict[Term, list[Product]] = {(): [()]}
            shared = intercept | {term: products[term] for term in common}
            self.built[common] = Design(*self._encode(shared, None))
        design = self.built[common]
        if not with_arms:
            return design
        own = {term: products[term] for term in varying}
        columns, observed = self._encode(own, None)
        arms = tuple(self._encode(own, arm, columns)[1] for arm in range(self.n_arms))
        return Design(design.columns + columns, design.shared, observed, arms)

    def _factor(self, expression: Expression, arm: int | None) -> Numbers | Categories:
        """A factor as observed, or with every row set to an arm."""
        key = (expression, arm if ARM in expression.columns else None)
        if (factor := self.factors.get(key)) is None:
            evaluator = self.evaluators.setdefault(expression, Evaluator(expression))
            if key[1] is None:
                factor = evaluator.factor(self.table)
            else:
                factor = self._counterfactual(evaluator, key[1])
            self.factors[key] = factor
        return factor

    def _counterfactual(self, evaluator: Evaluator, arm: int) -> Numbers | Categories:
        observed = self._factor(evaluator.expression, None)
        own = self.arm == arm
        first = int(own.argmax())
        level: Values = self.table.columns[ARM][first : first + 1].repeat(self.table.n_rows)
        refusal = FormulaError(
            f"The term {shortened(evaluator.expression.label)} in outcome_model has no value for "
            "a row in another arm: it depends on other rows' treatment, or is undefined there. "
            "Write it with the row's own values, or with center() or scale()."
        )
        try:
            factor = evaluator.factor(self.table.with_column(ARM, level))
        except TMLEError:
            raise refusal from None
        if isinstance(factor, Categories) and isinstance(observed, Categories):
            codes = observed.levels.get_indexer(factor.levels)[factor.codes]
            if codes.min() >= 0 and not ((codes != observed.codes) & own).any():
                return replace(observed, codes=codes)
        elif isinstance(factor, Numbers) and isinstance(observed, Numbers):
            is_plain = evaluator.expression.column is not None
            if is_plain or _agree(factor, observed, own):
                return factor
        raise refusal

    def _products(self, terms: tuple[Term, ...]) -> dict[Term, list[Product]]:
        """Each term's products of factors, once their columns are known to be few enough."""
        factors = {factor: self._factor(factor, None) for term in terms for factor in term}
        sizes = {expression: _size(factor) for expression, factor in factors.items()}
        # One level is a constant, and is dropped as one.
        categorical = {e for e, f in factors.items() if isinstance(f, Categories) and sizes[e] > 1}
        for term in terms:
            # With the terms that it contains, an interaction has a column for each of its cells.
            if len(term) > 1 and (cells := math.prod(map(sizes.__getitem__, term))) > MAX_COLUMNS:
                check_width({term: cells}, (), self.table.n_rows, for_glm=self.for_glm)
        products = full_rank_products(terms, categorical)
        widths = {
            term: sum(math.prod(sizes[f] - reduced for f, reduced in one) for one in own)
            for term, own in products.items()
        }
        fixed_effects = [
            (expression,)
            for expression, factor in factors.items()
            if isinstance(factor, Categories)
            and (expression,) in widths
            and ARM not in expression.columns
            and are_indicators(factor.contrasts)
        ]
        check_width(widths, fixed_effects, self.table.n_rows, for_glm=self.for_glm)
        return products

    def _encode(
        self,
        products: Mapping[Term, list[Product]],
        arm: int | None,
        like: Sequence[Column] | None = None,
    ) -> tuple[tuple[Column, ...], tuple[Part, ...]]:
        """The columns of some of a model's terms, dense ones first, centred `like` others."""
        dense: list[tuple[Column, Array]] = []
        sparse: list[tuple[list[Column], Sparse]] = []
        indicators: list[Array] = []
        for term, factors in ((term, one) for term, own in products.items() for one in own):
            term_label = label(term)
            codings = [coding(f, self._factor(f, arm), reduced) for f, reduced in factors]
            for names, codes, values in _multiplied(codings, self.table.n_rows):
                if len(term) == 1 and names[0].endswith(MISSING_SUFFIX):
                    # impute(x) and I(impute(x)**2) need only one indicator between them.
                    if any(np.array_equal(values, earlier) for earlier in indicators):
                        continue
                    indicators.append(values)
                columns = [Column(name or "Intercept", term_label) for name in names]
                if len(codings) == 1 and codings[0].omitted:
                    columns[0] = replace(columns[0], omitted=codings[0].omitted)
                if len(term) == 1 and len(names) <= MAX_DENSE_LEVELS:
                    columns = _with_code(columns, term[0], codings[0])
                if codes is None:
                    dense.append((columns[0], values))
                elif len(names) <= MAX_DENSE_LEVELS:
                    dense += [(c, (codes == j) * values) for j, c in enumerate(columns)]
                else:
                    entries, is_factor = (codes >= 0) * 1.0 * values, values.dtype == bool
                    part = Sparse(np.maximum(codes, 0), entries, len(names), is_factor)
                    sparse.append((columns, part))
        columns = [replace(c, centre=_centre(v)) if c.term else c for c, v in dense]
        columns = columns if like is None else list(like[: len(dense)])
        parts = [_centred([values for _, values in dense], columns)] if dense else []
        return (
            (*columns, *(column for named, _ in sparse for column in named)),
            (*parts, *(part for _, part in sparse)),
        )


def _with_code(columns: list[Column], expression: Expression, coded: Coding) -> list[Column]:
    """The columns of a main effect, with the code for a plain number or for each level."""
    if coded.codes is None:
        is_plain = columns[0].name == expression.label
        return [replace(columns[0], code=operand(expression))] if is_plain else columns
    codes = [
        "" if level == MISSING_LEVEL else is_level(expression, level) for level in coded.levels
    ]
    columns = [replace(column, code=code) for column, code in zip(columns, codes, strict=False)]
    return [replace(columns[0], omitted_code=codes[-1] if coded.omitted else ""), *columns[1:]]


def _agree(factor: Numbers, observed: Numbers, rows: Array) -> bool:
    return factor.columns.keys() == observed.columns.keys() and all(
        np.allclose(new[rows], old[rows], rtol=0, atol=1e-10 * float(np.abs(old).max()))
        for new, old in zip(factor.columns.values(), observed.columns.values(), strict=True)
    )


def _size(factor: Numbers | Categories) -> int:
    return len(factor.columns if isinstance(factor, Numbers) else factor.levels)


def _multiplied(
    codings: Sequence[Coding], n_rows: int
) -> Iterator[tuple[list[str], Array | None, Array]]:
    """For each product of a term's numeric columns: its names, cells and values."""
    if len(codings) == 1 and codings[0].numbers:
        for name, values in zip(codings[0].names, codings[0].numbers, strict=True):
            yield [name], None, values
        return
    if len(codings) == 1:
        yield codings[0].names, codings[0].codes, np.broadcast_to(True, n_rows)
        return
    cells: Array | None = None
    for factor in codings:
        if factor.codes is not None and cells is not None:
            crossed = cells * len(factor.names) + factor.codes
            cells = np.where((cells < 0) | (factor.codes < 0), -1, crossed)
        elif factor.codes is not None:
            cells = factor.codes
    for choice in product(*(range(len(factor.numbers) or 1) for factor in codings)):
        chosen = list(zip(codings, choice, strict=True))
        names = product(*([c.names[j]] if c.numbers else c.names for c, j in chosen))
        numbers = [c.numbers[j] for c, j in chosen if c.numbers]
        values = reduce(
            lambda left, right: np.multiply(left, right, dtype=float),
            numbers or [np.broadcast_to(True, n_rows)],
        )
        yield [":".join(name) for name in names], cells, values


def _centre(values: Array) -> float:
    """A middling value. One from the data keeps whole numbers whole and a constant at 0."""
    some = values[:: max(1, len(values) // 100)].copy()
    some.sort()
    return float(some[len(some) // 2])


def _centred(arrays: Sequence[Array], columns: Sequence[Column]) -> Array:
    matrix = np.empty((len(arrays), len(arrays[0])))

    def fill(rows: slice) -> None:
        for target, values, column in zip(matrix, arrays, columns, strict=True):
            np.subtract(values[rows], column.centre, out=target[rows], dtype=float)

    # By blocks, because a table made from a 2-D array keeps each row's values together.
    map_blocks(fill, matrix.shape[1])
    return matrix
