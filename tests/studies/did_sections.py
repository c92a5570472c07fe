"""Cross-sections within states whose sizes change, with and without unit=.

python -m tests.studies.did_sections
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from tabulate import tabulate

from tests.studies.runner import repeat
from tmleformula import tmle_did


def sections(rng, treated=20, rise=0.0, shock=0.1, rows=30, periods=2):
    """40 states, treated in the last period with an effect of 1. x differs between them too."""
    level, mean_x = rng.normal(0, 3, 40), rng.normal(size=40)
    state, t = np.divmod(np.arange(40 * periods), periods)
    post = (state < treated) & (t == periods - 1)
    sizes = rng.integers(rows, rows * 3 // 2, len(t)) + rows * (post & (level[state] > 0))
    cells = {"state": state, "t": t, "post": post * 1, "y": shock * rng.normal(size=len(t))}
    table = pd.DataFrame({name: values.repeat(sizes) for name, values in cells.items()})
    table["x"] = mean_x[table.state] + rise * table.post + rng.normal(size=len(table))
    table["y"] += level[table.state] + table.x + table.post + rng.normal(size=len(table))
    return table


def with_a_state_rate(rng, noise=0.0, **design):
    """x is the same for a state's people, but for `noise`, and drifts up where they are treated."""
    table = sections(rng, **design)
    cell = table.state * 3 + table.t
    rate = rng.normal(0, 2, 40)[table.state] + rng.normal(0, 0.3, 120)[cell] + 0.5 * table.post
    rate += noise * rng.normal(size=len(table))
    return table.assign(y=table.y - table.x + 2 * rate, x=rate)


DESIGNS = {
    "high treated states grow": {},
    "and x rises in them": {"rise": 1.0},
    "the same, without state shocks": {"rise": 1.0, "shock": 0.0},
    "the same, clustered by household": {"rise": 1.0, "shock": 0.0, "cluster": "household"},
    "x is a state's rate": {"draw": with_a_state_rate},
    "6 treated states": {"treated": 6, "rise": 1.0},
    "1 treated state": {"treated": 1},
}


def trial(rng, cluster="state", draw=sections, **design):
    """The estimate, and whether it covers."""
    table = draw(rng, **design)
    table = table.assign(treated=table.groupby("state").post.transform("max"))
    table = table.assign(household=table.index // 3)
    row = tmle_did(
        "y ~ treated | x", table, unit="state", time="t", cluster=cluster
    ).summary_frame()
    return row.estimate.item(), row.conf_low.item() < 1 < row.conf_high.item()


def main(runs):
    rows = [
        [name, *repeat(name, partial(trial, **design), runs, -1)[0].mean(axis=0).ravel()]
        for name, design in DESIGNS.items()
    ]
    headers = ["Design", "Mean", "Coverage"]
    print(tabulate(rows, headers, "pipe", floatfmt=".3f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    main(parser.parse_args().runs)
