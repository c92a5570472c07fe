"""The further questions' time and memory: python -m tests.studies.questions_benchmark"""

import timeit
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.peers.doubleml_quantiles import LEVELS, by_doubleml
from tmleformula import tmle

TERMS = [f"x{j}" for j in range(10)]
QUESTIONS = {  # The call's roles, and what is asked of its result.
    "Two rules for arms": ("y ~ a", lambda res: res.strategies([0, "x0 > 0"])),
    "Three quantiles": ("y ~ a", lambda res: res.quantiles(LEVELS)),
    "Mediation": ("y ~ a", lambda res: res.mediation("m")),
    "A shift": ("z ~ dose", lambda res: res.strategies("minimum(dose + 0.3, 3)")),
    "A dose's curve": ("z ~ dose", lambda res: res.dose_response()),
}


def table(n):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(n, len(TERMS))), columns=TERMS)
    index, noise = data.to_numpy() @ rng.normal(0, 0.15, len(TERMS)), rng.normal(size=(3, n))
    a, dose = rng.binomial(1, expit(index)), index + noise[0]
    m = 0.5 * a + index + noise[1]
    return data.assign(a=a, dose=dose, m=m, y=a + m + index + noise[2], z=np.tanh(dose) + m)


def fit(roles, data):
    return tmle(f"{roles} | {' + '.join(TERMS)}", data)


def seconds(work):
    return min(timeit.repeat(work, number=1, repeat=3))


def megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    rows, small, medium, large = {}, table(2000), table(100_000), table(1_000_000)
    for name, (roles, ask) in QUESTIONS.items():
        own = rows[name] = {}
        for data in (small, medium):
            call = partial(fit, roles, data)
            own[f"Time to the call's, {len(data):,} rows"] = seconds(
                partial(ask, call())
            ) / seconds(call)
        less, more = (megabytes(partial(ask, fit(roles, data))) for data in (medium, large))
        own |= {"MB, 1,000,000 rows": more, "To that at 100,000": more / less}
    print(pd.DataFrame(rows).T.to_markdown(floatfmt=".1f"))
    data = table(10_000)
    ours = seconds(lambda: fit("y ~ a", data).quantiles(LEVELS))
    theirs = timeit.timeit(partial(by_doubleml, data, "y", "a", TERMS), number=1)
    print(f"\nQuartiles of 10,000 rows, with the call: {ours:.3f} s. DoubleML: {theirs:.1f} s.")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
