"""Forward selection by score tests. See docs/method/models.md.

Near its fit, a GLM is a least squares problem. With each row's score s and information H, a
column c that is net of the model's own has the score U = sum of c s and the information
V = sum of H c^2. Adding it moves each score by -H c U / V, so no step needs a new fit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, Selection, take_rows
from tmleformula.design_matrix import Design
from tmleformula.inference.intervals import critical_value
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.checks.candidates import Candidates
from tmleformula.nuisance.glm import GLM
from tmleformula.nuisance.inverse import Inverse
from tmleformula.sample.added import Extra

_SPANNED = 1e-7  # A column with less of its sum of squares left adds nothing.
_ROUGHLY = 0.5  # A product is scored exactly if its rough statistic is over this share of the cut.
_DIGITS = 8  # Statistics that agree to so many are equal, and the plainer term is taken.
_AT_ONCE = 8  # Columns whose robust variances are found together. The first mostly passes.


@dataclass(frozen=True)
class Demand:
    """What the data say of one missing term."""

    statistic: float
    # The share of the clusters' degrees of freedom that it would use: 1 / (clusters - 1) if it
    # is constant in each, and about 1 / rows if it varies freely within them.
    cost: float


@dataclass(frozen=True)
class _Regression:
    """One linear predictor of a fitted model, on the rows that are looked at."""

    design: Design
    inverse: Inverse
    score: Array
    information: Array
    df: int  # Its rows less its coefficients.
    n_fitted: int
    added: tuple[Array, ...] = ()  # The columns chosen so far: orthonormal, and net of the design.

    @property
    def dispersion(self) -> float:
        return float(self.score @ self.score / self.information.sum() * self.n_fitted / self.df)

    def net(self, columns: Array) -> Array:
        """What the model's columns, and the added ones, leave of these."""
        sums = self.design.tdot(columns * self.information)
        columns = columns - self.design.dot(self.inverse.solve(sums))
        for added in self.added:
            columns -= np.outer(columns @ (added * self.information), added)
        return np.asarray(columns)

    def plus(self, net_column: Array) -> _Regression:
        unit = net_column / np.sqrt(net_column**2 @ self.information)
        score = self.score - self.information * unit * (unit @ self.score)
        return replace(self, score=score, df=self.df - 1, added=(*self.added, unit))


def demanded(
    glm: GLM,
    rows: Selection,
    candidates: Candidates,
    clusters: Sequence[Array],
    alpha: float,
    most: int,
) -> dict[Extra, Demand]:
    """The terms that some rows show a model to lack.

    If it lacks none, the chance of finding any is under `alpha`.
    """
    task, found = glm.task, dict[Extra, Demand]()
    arm_terms, arm_columns = list[Extra](), candidates.lines[:0]
    if task.design.varying and task.supplies.all() and len(candidates.lines):
        arm_terms, arm_columns = candidates.with_arms(task.arm[rows], len(task.supplies))
    n_curves, n_tests = len(candidates.curves), len(arm_terms) + candidates.n_products
    n_tests = (n_curves + n_tests) * (task.family.width + (task.family.width > 1))
    for regression in _regressions(glm, rows) if n_tests else ():
        counts = [np.count_nonzero(np.bincount(c, regression.information)) for c in clusters]
        dfs = np.array([regression.df, *(max(count - 1, 1) for count in counts)], float)
        cuts = critical_value(alpha / n_tests, dfs) ** 2
        least = _ROUGHLY * cuts[0] * regression.dispersion
        products, product_columns = candidates.products(
            regression.score, regression.information, least
        )
        others, named = np.concatenate([arm_columns, product_columns]), arm_terms + products
        ways: Sequence[tuple[Array | None, float]] = [*zip(clusters, cuts[1:], strict=True)]
        ways = ways or [(None, cuts[0])]
        chosen = _forward(regression, candidates, others, cuts[0], ways, most)
        for number, statistic, column in chosen:
            extra = candidates.curve(number) if number < n_curves else named[number - n_curves]
            if extra not in found or statistic > found[extra].statistic:
                shares = [_between(column, regression.information, codes) for codes in clusters]
                found[extra] = Demand(statistic, float(np.max(shares / dfs[1:], initial=0)))
    return found


def _regressions(glm: GLM, rows: Selection) -> Iterator[_Regression]:
    """A multinomial model is checked as each class against the rest, its reference too."""
    scores = glm.scores(rows)
    if len(scores) == 1:
        pairs = [(scores[0], glm.hessians(rows)[0, 0])]
    else:
        chances = np.roll(take_rows(glm.predictions, rows), -1, axis=0)
        variances = glm.task.family.slope(chances) * glm.task.weights[rows]
        pairs = list(zip([*scores, -scores.sum(axis=0)], variances, strict=True))
    is_as_fitted = isinstance(rows, slice) and len(pairs) == 1 and glm.task.penalty is None
    n_fitted = int(np.count_nonzero(glm.task.weights[rows]))
    for score, information in pairs:
        basis, inverse = glm.basis, glm.solution.inverse
        if not is_as_fitted or information.min() < 0:  # As an observed information can be.
            information = np.maximum(information, 0)
            if not information.any():
                continue
            basis = find_basis(glm.task.design.take(rows), information)
            inverse = basis.inverse
            score = score - information * basis.design.dot(inverse.solve(basis.design.tdot(score)))
        if (df := n_fitted - int(basis.active.sum())) > 1 and score.any():
            yield _Regression(basis.design, inverse, score, information, df, n_fitted)


def _forward(
    regression: _Regression,
    candidates: Candidates,
    others: Array,
    cut: float,
    ways: Sequence[tuple[Array | None, float]],
    most: int,
) -> Iterator[tuple[int, float, Array]]:
    """Each chosen column's number, among the curves and then the others, statistic and values."""
    information, parts = regression.information, (candidates.curves, others)
    weighted = regression.design.times(information)
    sums = np.concatenate([weighted.tdot(part) for part in parts if len(part)] or [others[:, :1]])
    if not len(sums):
        return
    sizes = np.append(candidates.squared_curves @ information, others**2 @ information)
    left = sizes - np.einsum("mp,mp->m", regression.inverse.for_quadratics().solve(sums), sums)
    for _ in range(min(most, regression.df - 1)):
        scores = np.concatenate([part @ regression.score for part in parts])
        statistics = scores**2 / np.where(left > _SPANNED * sizes, left, np.inf)
        statistics = np.nan_to_num(statistics / regression.dispersion)
        passing = np.flatnonzero(statistics > cut)
        passing = passing[np.argsort(-np.log(statistics[passing]).round(_DIGITS), kind="stable")]
        if (chosen := _first_robust(regression, parts, passing, ways)) is None:
            return
        yield chosen[0], float(statistics[chosen[0]]), chosen[1]
        regression = regression.plus(chosen[1])
        left -= np.concatenate([part @ (information * regression.added[-1]) for part in parts]) ** 2


def _first_robust(
    regression: _Regression,
    parts: tuple[Array, Array],
    numbers: Array,
    ways: Sequence[tuple[Array | None, float]],
) -> tuple[int, Array] | None:
    """The first of these columns whose jackknife variance lets it pass too, and its net values.

    So neither one outlier, nor unequal noise, weights or clusters, can bring a term in.
    """
    first = len(parts[0])
    for start in range(0, len(numbers), _AT_ONCE):
        own = numbers[start : start + _AT_ONCE].tolist()
        columns = regression.net(
            np.array([parts[0][j] if j < first else parts[1][j - first] for j in own])
        )
        for number, column in zip(own, columns, strict=True):
            scores, shares = column * regression.score, regression.information * column**2
            total, shares = scores.sum(), shares / shares.sum()
            if all(total**2 > cut * _jackknife(scores, shares, codes) for codes, cut in ways):
                return number, column
    return None


def _between(column: Array, information: Array, clusters: Array) -> float:
    """The share of a column's sum of squares that lies between the clusters."""
    sums, sizes = np.bincount(clusters, column * information), np.bincount(clusters, information)
    return float(sums**2 @ (1 / np.where(sizes > 0, sizes, np.inf)) / (column**2 @ information))


def _jackknife(scores: Array, shares: Array, clusters: Array | None) -> float:
    """The variance of the scores' sum, from each row's or cluster's share of the information."""
    if clusters is not None:
        scores, shares = np.bincount(clusters, scores), np.bincount(clusters, shares)
    changes = (scores - shares * scores.sum()) / np.maximum(1 - shares, _SPANNED)
    return float(changes @ changes)
