"""What bounds a hidden confounder's bias at each horizon: see study/sensitivity.py.

The outcome is the one that would be seen without censoring, which the confounder does not drive.
"""

from __future__ import annotations

import numpy as np

from tmleformula.designs.arms.sensitivity import with_weights
from tmleformula.designs.survival.estimate import estimate, measure_of, targeted_curves
from tmleformula.designs.survival.risks import shape_of
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options


def quantities(sample: Sample, fits: Fits, options: Options) -> Estimate:
    """A censored row has no residual, so each row's is the variance that its own curve implies."""
    measure = measure_of(options)
    variances = np.empty((len(measure.times), sample.n_rows))
    for arm, curve in enumerate(targeted_curves(sample, fits, options)):
        shape = shape_of(curve)
        shares, squares = shape.shares(measure), shape.shares(measure, power=2)
        for rows, rises in curve.each_rises(sample.arm == arm):
            variances[:, rows] = squares @ rises - (shares @ rises) ** 2
    by_effect = (sample.weights * variances).repeat(sample.n_arms - 1, axis=0)
    return with_weights(estimate(sample, fits, options), by_effect, options.weighting(sample, fits))
