"""Arithmetic on rows that knows its own derivatives.

`Rows` is an expression in arrays and fitted models. It is worked out for one block of rows at a
time, where its value has the shape (width, rows) or broadcasts to that. The width may count arms,
intervals or equations. Each function here also takes plain arrays, and then gives one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tmleformula import arrays
from tmleformula.arrays import Array, Selection, take_rows
from tmleformula.engine.adjoints import Adjoint, Triangle, before_running, over_lines, running

Operand: TypeAlias = Any  # `Rows`, an array or a number.


@dataclass(slots=True)
class Local:
    """An expression on one block: its value, and its slope in each thing that it depends on."""

    value: Any
    slopes: Mapping[Source | _Link, Any]
    factor: Any = 1.0  # Of all the slopes. It is kept apart for as long as they share it.

    def whole_slopes(self) -> Mapping[Source | _Link, Any]:
        if not _is(self.factor, 1):
            self.slopes = {key: _times(own, self.factor) for key, own in self.slopes.items()}
            self.factor = 1.0
        return self.slopes


class Rows:
    __array_ufunc__ = None  # So that `array * rows` comes here, and not to numpy.

    def __init__(self, rule: Callable[..., Local], *inputs: Operand, width: int = 1) -> None:
        """`rule` takes a `Block`, and each input's `Local` there."""
        self.rule, self.inputs, self.widest = rule, inputs, width
        self.sources: dict[Source, None] = {}
        self.is_running = False  # Whether a line depends on those before it.
        self.is_mixed = False  # Whether a matrix has combined some lines.
        for given in inputs:
            if isinstance(given, Rows):
                self.sources |= given.sources
                self.widest = max(self.widest, given.widest)
                self.is_running |= given.is_running
                self.is_mixed |= given.is_mixed

    def __add__(self, other: Operand) -> Rows:
        return self if _is(other, 0) else Rows(_sum, self, other)

    def __sub__(self, other: Operand) -> Rows:
        return self if _is(other, 0) else Rows(_difference, self, other)

    def __rsub__(self, other: Operand) -> Rows:
        return Rows(_difference, other, self)

    def __mul__(self, other: Operand) -> Rows:
        return self if _is(other, 1) else Rows(_product, self, other)

    def __truediv__(self, other: Operand) -> Rows:
        return Rows(_quotient, self, other)

    def __rtruediv__(self, other: Operand) -> Rows:
        return Rows(_quotient, other, self)

    def __rmatmul__(self, matrix: Array) -> Rows:
        """Linear combinations along the width."""
        if len(matrix) > 2 and np.array_equal(matrix, np.eye(len(matrix))):
            return self
        combined = Rows(partial(_combined, matrix), self, width=len(matrix))
        combined.is_mixed = True
        return combined

    __radd__, __rmul__ = __add__, __mul__


class Source:
    """Something that was estimated from all rows, and so has an error that counts."""

    width: int
    fewest_rows = 1  # In a block, since its sums cost as much as so many.

    @property
    def owner(self) -> Source:
        """Whose coefficients it has. Each period of a pooled model has that model's."""
        return self

    def pull(self, rows: Selection, adjoint: Adjoint, shift: Array | None) -> tuple[Array, Any]:
        """Take some sums' derivatives (sums, width, rows) in its values.

        Gives those in its coefficients, and how far `shift` moves each row's part in each sum.
        """
        raise NotImplementedError


def estimated(values: Callable[[Selection], Array], width: int, *sources: Source) -> Rows:
    """The values that some sources gave. With none, they are constants made block by block."""

    def rule(block: Block) -> Local:
        return Local(values(block.rows), {own: 1.0 for own in sources if own.owner in block.varied})

    rows = Rows(rule, width=width)
    rows.sources = dict.fromkeys(own.owner for own in sources)
    return rows


@dataclass(eq=False)
class _Link:
    """A linear map along the width. Derivatives go back through it, and not forwards."""

    width: int
    # From some sums' derivatives in what it gives, each of its inputs and those in that.
    transpose: Callable[[Adjoint], Iterable[tuple[Local, Adjoint]]]


class Block:
    """Some rows, on which each expression is worked out once, with slopes in what is `varied`."""

    def __init__(self, rows: Selection, varied: Collection[Source] = ()) -> None:
        self.rows, self.varied = rows, varied
        self.known: dict[Rows, Local] = {}
        self._links: list[_Link] = []

    def __getitem__(self, given: Operand) -> Local:
        if not isinstance(given, Rows):
            is_by_row = isinstance(given, np.ndarray) and given.ndim and given.shape[-1] > 1
            return Local(take_rows(given, self.rows) if is_by_row else given, {})
        if (local := self.known.get(given)) is None:
            local = self.known[given] = given.rule(self, *map(self.__getitem__, given.inputs))
        return local

    def linked(
        self, value: Array, transpose: Callable[[Adjoint], Iterable[tuple[Local, Adjoint]]]
    ) -> Local:
        self._links.append(_Link(len(value), transpose))
        return Local(value, {self._links[-1]: 1.0})

    def pull_back(self, given: Operand, adjoint: Adjoint) -> dict[Source, Adjoint]:
        """From derivatives (sums, width, rows) in an expression, those in its sources."""
        found: dict[Any, Adjoint] = {}

        def spread(local: Local, adjoint: Adjoint) -> None:
            for anchor, slope in local.whole_slopes().items():
                if anchor.width == adjoint.shape[1]:
                    part = _times(adjoint, slope)
                elif isinstance(adjoint, Triangle):
                    part = over_lines(_times(adjoint, slope))[:, None]
                else:
                    part = np.einsum("swn,wn->sn", *_of_one_width(adjoint, slope))[:, None]
                found[anchor] = found[anchor] + part if anchor in found else part

        spread(self[given], adjoint)
        for link in reversed(self._links):
            for inner in link.transpose(found.pop(link)) if link in found else ():
                spread(*inner)
        return found


def worked_out(given: Operand, n_rows: int) -> Array:
    """An expression's value on all rows: (width, rows)."""
    if not isinstance(given, Rows):
        return np.broadcast_to(given, (*np.shape(np.atleast_2d(given))[:-1], n_rows))
    if n_rows <= arrays.BLOCK_ROWS:
        return worked_out(Block(slice(0, n_rows))[given].value, n_rows)
    whole = np.empty((len(np.atleast_2d(Block(slice(0, 2))[given].value)), n_rows))
    arrays.map_blocks(lambda rows: np.copyto(whole[:, rows], Block(rows)[given].value), n_rows)
    return whole


def expit(log_odds: Operand) -> Operand:
    return _mapped(log_odds, arrays.expit, lambda _, chance: chance * (1 - chance))


def tilted(values: Operand, move: Operand, low: float = 0.0, span: float = 1.0) -> Operand:
    """Values between low and low + span, once their log odds in that range have moved."""

    def rule(_: Block, x: Local, m: Local) -> Local:
        above, below = x.value - low, (low + span) - x.value
        chance = above / (above + below * np.exp(-m.value))
        if not (x.slopes or m.slopes):
            return Local(low + span * chance, {})
        by_log_odds = _chain(None, (x, lambda: span / (above * below)), (m, lambda: 1.0))
        share = span * chance
        return _chain(low + share, (by_log_odds, lambda: share * (1 - chance)))

    return _applied(rule, values, move)


def at_least(values: Operand, floor: Array | float) -> Operand:
    """The floor is the same for every row."""
    return _mapped(values, partial(np.maximum, floor), np.equal)


def between(values: Operand, low: float, high: float) -> Operand:
    return _mapped(values, lambda x: x.clip(low, high), np.equal)


def where(condition: Array, first: Operand, second: Operand) -> Operand:
    if not condition.any() or condition.all():
        return first if condition.any() else second

    def rule(_: Block, test: Local, x: Local, y: Local) -> Local:
        value = np.where(test.value, x.value, y.value)
        return _chain(value, (x, lambda: 1.0 * test.value), (y, lambda: 1.0 - test.value))

    return _applied(rule, condition, first, second)


def joined(given: Operand) -> Operand:
    """The same values. What is made from them then has one slope to carry, and not several."""

    def rule(block: Block, x: Local) -> Local:
        return block.linked(x.value, lambda adjoint: [(x, adjoint)]) if x.slopes else x

    return _applied(rule, given)


def carried(kept: Operand, added: Operand = None, start: float = 0.0) -> Operand:
    """From `start`, each line has the one before it times `kept`, plus `added`."""

    def rule(block: Block, keep: Local, add: Local) -> Local:
        values = running(keep.value, add.value, start)
        if not (keep.slopes or add.slopes):
            return Local(values[1:], {})

        def transpose(adjoint: Adjoint) -> list[tuple[Local, Adjoint]]:
            total = before_running(adjoint, keep.value)
            return [(add, total), (keep, total * values[:-1])]

        return block.linked(values[1:], transpose)

    found = _applied(rule, kept, added)
    if isinstance(found, Rows):
        found.is_running = True
    return found


def _applied(rule: Callable[..., Local], *inputs: Operand) -> Operand:
    if any(isinstance(given, Rows) for given in inputs):
        return Rows(rule, *inputs)
    return rule(None, *(Local(given, {}) for given in inputs)).value


def _mapped(
    given: Operand, function: Callable[[Array], Array], slope: Callable[[Array, Array], Array]
) -> Operand:
    """`slope` takes the function's argument and its value."""
    if not isinstance(given, Rows):
        return function(given)

    def rule(_: Block, x: Local) -> Local:
        value = function(x.value)
        return _chain(value, (x, lambda: slope(x.value, value)))

    return Rows(rule, given)


def _sum(_: Block, x: Local, y: Local) -> Local:
    return _chain(x.value + y.value, (x, lambda: 1.0), (y, lambda: 1.0))


def _difference(_: Block, x: Local, y: Local) -> Local:
    return _chain(x.value - y.value, (x, lambda: 1.0), (y, lambda: -1.0))


def _product(_: Block, x: Local, y: Local) -> Local:
    return _chain(x.value * y.value, (x, lambda: y.value), (y, lambda: x.value))


def _quotient(_: Block, x: Local, y: Local) -> Local:
    value = x.value / y.value
    return _chain(value, (x, lambda: 1 / y.value), (y, lambda: value / -y.value))


def _combined(matrix: Array, block: Block, x: Local) -> Local:
    if not x.slopes:
        return Local(matrix @ x.value, {})
    return block.linked(matrix @ x.value, lambda adjoint: [(x, matrix.T @ adjoint)])


def _chain(value: Any, *parts: tuple[Local, Callable[[], Any]]) -> Local:
    """The chain rule, from each input and the function's partial derivative in it."""
    varying = [(x.slopes, _times(x.factor, derivative())) for x, derivative in parts if x.slopes]
    if len(varying) == 1:
        return Local(value, *varying[0])
    slopes: dict[Any, Any] = {}
    for own, factor in varying:
        for anchor, slope in own.items():
            term = _times(slope, factor)
            slopes[anchor] = slopes[anchor] + term if anchor in slopes else term
    return Local(value, slopes)


def _of_one_width(adjoint: Array, slope: Any) -> tuple[Array, Array]:
    return adjoint, np.broadcast_to(slope, np.broadcast_shapes(np.shape(slope), adjoint.shape[1:]))


def _times(left: Any, right: Any) -> Any:
    """A product that makes no copy where one side is a plain 1."""
    if type(right) is float and right == 1:
        return left
    return right if type(left) is float and left == 1 else left * right


def _is(given: Operand, number: float) -> bool:
    return isinstance(given, float) and given == number
