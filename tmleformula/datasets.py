"""Simulated data with a known effect, for examples and tests."""

import numpy as np
import pandas as pd

from tmleformula.keywords import checking_keywords

__all__ = ["exercise_depression"]


@checking_keywords
def exercise_depression(n: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Simulate a study of exercise and depression, with a true ATE of -3.375.

    These are not real people. The design is that of Schuler and Rose (2017),
    American Journal of Epidemiology 185(1). Three covariates raise the chance
    of exercise and also change the outcome, so the crude difference is biased.

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
        The seed of the random numbers.

    Returns
    -------
    pandas.DataFrame
        The score `depression`, and the 0/1 columns `exercise`, `sex`, `therapy`
        and `antidepressant`.

    Examples
    --------
    >>> from tmleformula import datasets
    >>> datasets.exercise_depression(n=500).shape
    (500, 5)
    """
    rng = np.random.default_rng(seed)
    sex, therapy, antidepressant = (rng.binomial(1, share, n) for share in (0.55, 0.30, 0.25))
    log_odds = -0.5 + 0.75 * sex + therapy + 1.5 * antidepressant
    exercise = rng.binomial(1, 1 / (1 + np.exp(-log_odds)))
    untreated = 24 + 3 * sex - 4 * therapy - 6 * antidepressant + rng.normal(0, 4.5, n)
    return pd.DataFrame(
        {
            "depression": untreated - exercise * (3 + 1.5 * antidepressant),
            "exercise": exercise,
            "sex": sex,
            "therapy": therapy,
            "antidepressant": antidepressant,
        }
    )
