"""Designs that a seed draws: python -m tests.studies.random_designs FAMILY [--first N]

A family is a module `random_<family>.py` whose `draw(rng)` gives a `RandomDesign`. Seeds below
1,000 are for development. The default ones are for reporting, and nothing is tuned on them.
"""

import argparse
import importlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from tmleformula import OverlapWarning, TMLEError

COLUMNS = ["estimate", "conf_low", "conf_high"]


@dataclass(frozen=True)
class RandomDesign:
    traits: dict  # What was drawn, for the report.
    analyse: Callable  # From a generator, and options to change, to the result on a new sample.
    truth: np.ndarray  # For each of the result's rows.
    rival: str = "AIPW"  # The row of `compare()` that it is judged beside.
    is_ratio: bool = False  # Errors and widths are then on the log scale.
    rival_of: Callable | None = None  # From a result to that row, where the others are slow.


@dataclass(frozen=True)
class Beside:
    """Estimates that have no `compare()`, with their rival's table."""

    found: object
    rival: pd.DataFrame

    def summary_frame(self):
        return self.found.summary_frame()


def beside(traits, analyse, truth, rival):
    """A design whose `analyse` gives a `Beside`."""
    return RandomDesign(traits, analyse, truth, rival, rival_of=lambda found: found.rival)


def wald(estimates, errors):
    limits = np.asarray(estimates)[:, None] + np.outer(errors, [0, -1.96, 1.96])
    return pd.DataFrame(limits, columns=COLUMNS)


def ols(data, response, terms, weights):
    """Coefficients, and each row's influence on them: (1 + terms, rows)."""
    x = np.column_stack([np.ones(len(data)), pd.get_dummies(data[terms], drop_first=True)])
    x, y = x.astype(float), data[response].to_numpy()
    loadings = np.linalg.pinv((x.T * weights) @ x) @ (x.T * weights)
    return loadings @ y, loadings * (y - x @ (loadings @ y))


def error_of(influence, clusters):
    return np.array([np.linalg.norm(np.bincount(clusters, own)) for own in influence])


def measure(family, seed, runs, learner=None):
    """One design's coverage, error and width, each as a mean over the result's rows.

    With `learner`, the rival is the same call with that learner, on the same samples.
    """
    module = importlib.import_module(f"tests.studies.random_{family}")
    design, tables = module.draw(np.random.default_rng(seed)), []
    rival = learner or design.rival

    def frames(run):
        result = design.analyse(np.random.default_rng([seed, run]))
        if learner is None and design.rival_of:
            return [result.summary_frame(), design.rival_of(result)]
        if learner is None:
            table = result.compare()
            return [table.loc[[name]] for name in ("TMLE", rival)]
        other = design.analyse(np.random.default_rng([seed, run]), learner=learner)
        return [result.summary_frame(), other.summary_frame()]

    for run in range(runs):
        with warnings.catch_warnings(action="ignore", category=OverlapWarning), suppress(TMLEError):
            tables.append([own[COLUMNS].to_numpy() for own in frames(run)])
    scale = np.log if design.is_ratio else np.asarray
    if not tables:
        return {"seed": seed, "refused": 1.0}
    with np.errstate(all="ignore"):
        errors, lows, highs = np.moveaxis(scale(tables), -1, 0) - scale(design.truth)
    if (varies := errors[:, 0].any(axis=0)).any():  # A quantile deep in a heap never errs.
        errors, lows, highs = (own[..., varies] for own in (errors, lows, highs))
    covers = ((lows <= 0) & (highs >= 0)).mean(axis=(0, 2))
    rmse = np.sqrt(np.nanmean(errors**2, axis=0))
    # The narrowest interval of fixed width that would have covered 95% of the time.
    ideal = 2 * np.quantile(np.abs(errors[:, 0]), 0.95, axis=0)
    widths = np.nanmedian(highs - lows, axis=0)
    ideal, rmse = (np.where(own > 0, own, np.nan) for own in (ideal, rmse))
    return {
        "seed": seed,
        "coverage": covers[0],
        f"{rival}'s coverage": covers[1],
        f"RMSE over {rival}'s": pd.Series(rmse[0] / rmse[1]).mean(),
        "bias over SD": np.abs(errors[:, 0].mean(axis=0) / errors[:, 0].std(axis=0)).max(),
        "width over ideal": pd.Series(widths[0] / ideal).mean(),
        "refused": 1 - len(tables) / runs,
        "design": ", ".join(f"{name}={value}" for name, value in design.traits.items() if value),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family")
    parser.add_argument("--first", type=int, default=1000, help="the first design's seed")
    parser.add_argument("--designs", type=int, default=100)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--beside", choices=["glm", "super"], help="a learner to compare with")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--csv", help="a file for every design's figures")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.designs)
    calls = (delayed(measure)(given.family, seed, given.runs, given.beside) for seed in seeds)
    outputs = Parallel(given.jobs, return_as="generator")(calls)
    table = pd.DataFrame(list(tqdm(outputs, total=len(seeds), disable=None))).set_index("seed")
    if given.csv:
        table.to_csv(given.csv)
    figures = table.drop(columns="design")
    summary = figures.quantile([0, 0.1, 0.5, 0.9, 1]).T
    summary.columns = ["Least", "10th percentile", "Median", "90th percentile", "Most"]
    print(summary.to_markdown(floatfmt=".3f"))
    print(f"\nOf all samples, {figures.refused.mean():.2%} were refused. The least covered:\n")
    print(table.nsmallest(5, "coverage")[["coverage", "design"]].to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
