"""The learners on public benchmark data: python -m tests.studies.acic

These are the ten data sets of the 2016 Atlantic Causal Inference Conference competition (Dorie,
Hill, Shalit, Scott and Cervone) that the package causallib ships. Their outcomes are simulated.
"""

import time
import warnings

import numpy as np
import pandas as pd
from causallib.datasets import load_acic16

from tmleformula import OverlapWarning, tmle


def measure(instance, learner):
    """Errors and widths are in SDs of the outcome."""
    covariates, outcomes = load_acic16(instance, raw=True)
    data = covariates.assign(a=outcomes.z, y=np.where(outcomes.z, outcomes.y1, outcomes.y0))
    start = time.process_time()
    result = tmle("y ~ a | .", data, learner=learner)
    seconds = time.process_time() - start
    truth, (low, high) = (outcomes.mu1 - outcomes.mu0).mean(), result.conf_int().iloc[0]
    squares = ((result.compare().estimate[["TMLE", "AIPW", "OLS"]] - truth) / data.y.std()) ** 2
    width = (high - low) / data.y.std()
    return {**squares, "Coverage": low < truth < high, "Width": width, "Seconds": seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore", OverlapWarning)
    table = pd.DataFrame(
        {
            learner: pd.DataFrame([measure(number, learner) for number in range(1, 11)]).mean()
            for learner in ("glm", "auto", "super")
        }
    ).T
    table[["TMLE", "AIPW", "OLS"]] **= 0.5
    print(table.to_markdown(floatfmt=".3f"))
