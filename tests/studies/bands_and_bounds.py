"""Coverage of the heterogeneity band, and of the limits of the sensitivity bounds.

python -m tests.studies.bands_and_bounds
"""

import argparse
from functools import partial

import numpy as np

from tests.data import coin
from tests.studies.runner import repeat
from tmleformula import tmle
from tmleformula.inference.simultaneous import simultaneous
from tmleformula.study.heterogeneity import along

N = 800


def band_covers(rng, folds):
    """Whether the band holds the whole of a linear effect, under a wrong outcome model."""
    x, z = rng.normal(size=(2, N))
    a = coin(rng, 0.5 * x - 0.4 * z)
    y = a * (1 + 0.5 * x) + x + 0.5 * z**2 + rng.normal(size=N)
    result = tmle("y ~ a | x + z", {"y": y, "a": a, "x": x, "z": z}, folds=folds)
    fitted, (curve,) = along(result._analysis, "x", knots=4)
    truth = 1 + 0.5 * curve.grid
    ends = (inference.limits(0.05) for inference in (simultaneous(fitted), fitted))
    return [((low <= truth) & (truth <= high)).all() for low, high in ends]


def limits_cover(rng, folds):
    """Whether each limit holds its true bound. The effect and the residual SD are 1."""
    x = rng.normal(size=N)
    a = coin(rng, 0.8 * x)
    y = a + x + rng.normal(size=N)
    found = tmle("y ~ a | x", {"y": y, "a": a, "x": x}, folds=folds).sensitivity().bounds(0.2, 0.2)
    nu2 = 2 + 2 * np.exp(0.8**2 / 2)  # The mean of 1 / g + 1 / (1 - g), by the normal's moments.
    bias = np.sqrt(0.2 * 0.2 / 0.8 * nu2)
    return [found.conf_low.item() <= 1 - bias, found.conf_high.item() >= 1 + bias]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=-1)
    given = parser.parse_args()
    for trial, text in (
        (band_covers, "The band covers {:.3f}, and pointwise intervals together {:.3f}"),
        (limits_cover, "The lower and upper limits cover {:.3f} and {:.3f}, for a nominal 0.975"),
    ):
        for folds in (None, 5):
            found = repeat(trial.__name__, partial(trial, folds=folds), given.runs, given.jobs)[0]
            print(f"folds={folds}:", text.format(*found.mean(axis=0)))


if __name__ == "__main__":
    main()
