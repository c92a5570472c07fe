"""How often clean, well-specified data get any note: python -m tests.studies.notes [names]"""

import argparse
import re
from collections import Counter
from functools import partial

import numpy as np
from tabulate import tabulate

from tests.data import coin
from tests.studies.designs import table
from tests.studies.panels import Panels
from tests.studies.runner import repeat
from tmleformula import tmle


def clean(rng, n, covariates=3, confounding=0.6, clusters=0, assigned=False):
    x, site = rng.normal(size=(covariates, n)), rng.integers(clusters or n, size=n)
    index, noise = x.sum(axis=0) / np.sqrt(covariates), rng.normal(size=(2, n))
    noise[0] += 0.3 * rng.normal(size=n)[site]
    a = site % 2 if assigned else coin(rng, confounding * index)
    took, dose = coin(rng, 3 * a - 1.5), confounding * index + noise[1]
    event, lost = rng.exponential([np.exp(0.5 * (a - index)), np.full(n, 3)])
    return table(x, a=a, took=took, dose=dose, site=site, stratum=site // 2).assign(
        y=a + index + noise[0],
        y_took=took + index + noise[0],
        y_dose=dose + index + noise[0],
        binary=coin(rng, 0.5 * a + index - 1),
        arm=rng.choice(list("abc"), n),
        group=rng.choice(list("fm"), n),
        time=np.minimum(event, lost),
        died=event < lost,
        w=rng.lognormal(0, 0.5, n),
    )


def case(left, n, options=None, **design):
    def analyse(rng):
        data = clean(rng, n, **design)
        return tmle(f"{left} | " + " + ".join(data.filter(regex=r"^x\d")), data, **options or {})

    return analyse


def panel(*arguments, **design):
    panels = Panels(*arguments, **design)
    return lambda rng: panels.analyse(panels.table(rng))


BY_SITE = {"cluster": "site"}
CASES = {
    "100 rows": case("y ~ a", 100),
    "300 rows, 10 covariates": case("y ~ a", 300, covariates=10),
    "2,000 rows, stronger confounding": case("y ~ a", 2000, confounding=1),
    "A trial of 100 rows, 20 covariates": case("y ~ a", 100, covariates=20, confounding=0),
    "8 clusters": case("y ~ a", 400, BY_SITE, clusters=8),
    "12 clusters": case("y ~ a", 400, BY_SITE, clusters=12),
    "20 clusters": case("y ~ a", 400, BY_SITE, clusters=20),
    "A trial of 4 + 4 clusters": case("y ~ a", 240, BY_SITE, clusters=8, assigned=True),
    "A survey": case("y ~ a", 600, BY_SITE | {"strata": "stratum", "weights": "w"}, clusters=16),
    "A risk ratio": case("binary ~ a", 300, {"estimand": "rr"}),
    "Three arms": case("y ~ arm", 300),
    "Subgroups": case("y ~ a", 400, {"by": "group"}),
    "Folds": case("y ~ a", 300, {"folds": 5}),
    "An instrument": case("y_took ~ [took ~ a]", 300),
    "A dose": case("y_dose ~ dose", 100),
    "A dose in 12 clusters": case("y_dose ~ dose", 300, BY_SITE, clusters=12),
    "Survival": case("Surv(time, died) ~ a", 300),
    "A panel of 200 units": panel(200, (0.2, 0.2), 4),
    "A panel of 40 units, no covariates": panel(40, (0.25, 0.25), 4, selection=0),
}


def kinds(analyse, rng):
    """Each note's first words, without its numbers."""
    return [{" ".join(re.findall("[A-Za-z]+", note)[:5]) for note in analyse(rng).notes}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, every case")
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--jobs", type=int, default=-1)
    given, rows = parser.parse_args(), []
    for name in given.names or CASES:
        found, refused = repeat(name, partial(kinds, CASES[name]), given.runs, given.jobs)
        commonest = Counter(kind for own in found[:, 0] for kind in own).most_common(1)
        kind, count = commonest[0] if commonest else ("", 0)
        rows.append([name, found.astype(bool).mean(), kind, count / len(found), refused])
    print(tabulate(rows, ["Case", "Any", "Commonest", "Its share", "Refused"], "pipe", ".3f"))


if __name__ == "__main__":
    main()
