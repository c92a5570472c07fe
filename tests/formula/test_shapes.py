"""The shapes that checked models add, against their definitions."""

import numpy as np
import pytest
from formulaic.transforms import natural_cubic_spline
from numpy.testing import assert_allclose
from scipy import stats

from tests.data import simulated
from tmleformula import FormulaError, tmle
from tmleformula.formula import shapes

X = np.random.default_rng(0).lognormal(size=400).round(1)  # With ties.
Z = np.random.default_rng(1).normal(size=400)


def test_square_rank_step_and_product():
    ranks = (stats.rankdata(X) - 0.5) / len(X)
    assert_allclose(shapes.square(X), stats.zscore(X) ** 2)
    assert_allclose(shapes.rank(X), ranks)
    assert_allclose(shapes.step(X, 0.3), np.interp(ranks, [0.25, 0.35], [0, 1]), atol=1e-12)
    x, z = (stats.zscore(v.clip(*np.quantile(v, [0.01, 0.99]))) for v in (X, Z))
    assert_allclose(shapes.product(X, Z), x * z)


def test_a_line_and_the_bends_span_the_natural_spline():
    knots = np.quantile(X, shapes.KNOTS)
    spline = natural_cubic_spline(
        X, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1], _state={}
    )
    theirs = np.column_stack(list(spline.values()))
    ours = np.column_stack([X**0, X, *(shapes.bend(X, which) for which in (1, 2, 3))])
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs, rcond=None)[0], theirs, atol=1e-8)


def test_among_takes_the_shape_of_some_rows():
    shaped = shapes.rank(X, among=Z > 0)
    assert_allclose(shaped[Z > 0], (stats.rankdata(X[Z > 0]) - 0.5) / (Z > 0).sum())
    assert not shaped[Z <= 0].any()


@pytest.mark.parametrize("term", ["bend(x, 4)", "step(x, 30)"])
def test_arguments_out_of_range(term):
    with pytest.raises(FormulaError, match="second argument"):
        tmle(f"y ~ a | {term}", simulated())
