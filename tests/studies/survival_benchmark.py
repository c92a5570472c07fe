"""A censored time beside lifelines' Cox model: python -m tests.studies.survival_benchmark"""

import io
import warnings
from functools import partial

import numpy as np
from tabulate import tabulate

from tests.studies.benchmark import COVARIATES, peak_bytes, seconds, table
from tmleformula import tmle

ROWS = 100_000
TERMS = COVARIATES[:10]


def with_times(n):
    """Untied times, of which about a third are censored, by the covariates too."""
    data, rng = table(n), np.random.default_rng(1)
    event = rng.exponential(np.exp(0.4 * data.a - 0.5 * data.x0 - 0.3 * data.x1))
    lost = rng.exponential(2 * np.exp(-0.3 * data.x0 + 0.2 * data.x2))
    cause = (event <= lost) * rng.integers(1, 3, n)
    return data[["a", *TERMS]].assign(time=np.minimum(event, lost), died=cause > 0, cause=cause)


def ours(data, outcome="Surv(time, died)", **options):
    return tmle(f"{outcome} ~ a | {' + '.join(TERMS)}", data, **options)


def with_curves(data):
    from matplotlib import pyplot

    result = ours(data)
    result.curves()
    result.plot_curves().figure.savefig(io.BytesIO())
    pyplot.close()


def two_causes(data):
    return ours(data, "Surv(time, cause == 1, competing=cause == 2)")


def horizons(count, data):
    return ours(data, times=np.linspace(0.05, 2, count))


def cox(data):
    from lifelines import CoxPHFitter

    return CoxPHFitter().fit(data.drop(columns="cause"), "time", "died").standard_errors_


def main():
    warnings.simplefilter("ignore")
    methods = {
        "lifelines' Cox model": cox,
        "The estimate": ours,
        "With curves() and a plot": with_curves,
        "Two causes": two_causes,
        "10 horizons": partial(horizons, 10),
        "365 horizons": partial(horizons, 365),
    }
    data = with_times(ROWS)
    times = seconds(*(partial(method, data) for method in methods.values()), rounds=3)
    sizes = [peak_bytes(method, ROWS, with_times) / 1e6 for method in methods.values()]
    rows = zip(methods, times, sizes, strict=True)
    print(tabulate(rows, ["Method", "Seconds", "MB"], "pipe", floatfmt=("", ".2f", ".0f")))


if __name__ == "__main__":
    main()
