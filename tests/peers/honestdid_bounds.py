"""honestdid's intervals, from our event studies: python -m tests.peers.honestdid_bounds

Its version 0.1.1 needs numpy below 2.3.
"""

from importlib.metadata import version

import numpy as np

from tests.data import load
from tests.peers.stored import store
from tmleformula import tmle_did

CASES = {  # The outcome, the window, the event time or None for all, and M.
    "a first effect": ("l_homicide", (-8, 1), 0, 0.5),
    "a large M": ("l_homicide", (-4, 1), 0, 2),
    "a later effect": ("l_motor", (-5, 2), 2, 1),
    "the overall effect": ("l_larceny", (-3, 2), None, 1),
    "a small M": ("l_police", (-4, 1), None, 0.2),
}


def fitted(outcome):
    formula = f"{outcome} ~ I(post > 0)"
    return tmle_did(formula, load("castle"), unit="sid", time="year", control="never", vcov="hc0")


def ours(outcome, window, event_time, m):
    bounds = fitted(outcome).sensitivity(m, event_time, window).bounds()
    return bounds[["conf_low", "conf_high"]].to_numpy()[0]


def theirs(outcome, window, event_time, m):
    from honestdid import createSensitivityResults_relativeMagnitudes as intervals

    study, before = fitted(outcome).event_study(window), -window[0] - 1
    weights = study.counts.treated.to_numpy(float)[before:]
    if event_time is not None:
        weights = np.eye(len(weights))[event_time]
    low, high = ours(outcome, window, event_time, m)  # Only to centre its grid.
    found = intervals(
        study.params.to_numpy(),
        study.cov_params().to_numpy(),
        before,
        len(weights),
        Mbarvec=[m],
        l_vec=weights / weights.sum(),
        gridPoints=200,
        grid_lb=low - (high - low) / 4,
        grid_ub=high + (high - low) / 4,
    )
    return [float(found[end].iloc[0]) for end in ("lb", "ub")]


if __name__ == "__main__":
    values = {name: theirs(*case) for name, case in CASES.items()}
    store("honestdid_bounds", {"version": version("honestdid"), **values})
