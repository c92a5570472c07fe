"""Random trials, beside ANCOVA and no adjustment: python -m tests.studies.trials [--first N]

Seeds below 1,000 are for development. `random_designs trials` gives the usual figures for them.
"""

import argparse
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from tests.studies.random_trials import World, least_squares_widths
from tmleformula import OverlapWarning, TMLEError, tmle


def measure(seed, runs):
    world, rows, rejections = World.draw(np.random.default_rng(seed)), [], []
    truth = world.truth()
    for run in range(runs):
        rng = np.random.default_rng([seed, run])
        with warnings.catch_warnings(action="ignore", category=OverlapWarning), suppress(TMLEError):
            data = world.simulate(rng)
            low, high = world.analyse(data).conf_int().to_numpy()[0]
            if world.traits["outcome"] == "survival":  # Its ANCOVA has no HC2.
                plain = tmle("Surv(t, y) ~ a", data, times=1, cluster=world.cluster).conf_int()
                rivals = [np.inf, np.ptp(plain.to_numpy())]
            else:
                rivals = least_squares_widths(world, data)
            rows.append([low <= truth <= high, high - low, *rivals])
            if run % 2:
                null = world.analyse(world.simulate(rng, has_effect=False), vcov="eif")
                rejections.append(null.randomization_test(199, seed=run).pvalue <= 0.05)
    widths = np.median(np.array(rows)[:, 1:], axis=0)
    return {
        "seed": seed,
        "coverage": np.mean(rows, axis=0)[0],
        "width over the narrower": widths[0] / widths[1:].min(),
        "size of the test": np.mean(rejections),
        "refused": 1 - len(rows) / runs,
        "design": ", ".join(f"{name}={value}" for name, value in world.traits.items() if value),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--designs", type=int, default=60)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--csv")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.designs)
    calls = Parallel(given.jobs, return_as="generator")(
        delayed(measure)(s, given.runs) for s in seeds
    )
    table = pd.DataFrame(list(tqdm(calls, total=len(seeds), disable=None))).set_index("seed")
    if given.csv:
        table.to_csv(given.csv)
    figures = table.drop(columns="design")
    summary = figures.quantile([0, 0.1, 0.5, 0.9, 1]).T.assign(mean=figures.mean())
    print(summary.to_markdown(floatfmt=".3f"))
    ends = table.nsmallest(4, "coverage"), table.nlargest(4, "width over the narrower")
    print(pd.concat(ends).to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
