"""Coverage with two large factors: python -m tests.studies.linked_factors [--runs N]

Workers and firms both confound. A share of the rows lies in each worker's own firm.
The effect is 1.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

from tests.nuisance.test_links import short_panel, workers
from tmleformula import tmle

LONG, FEW_MOVE = (partial(workers, 8000, 400, 230, stay) for stay in (0, 0.85))
SHORT = partial(short_panel, n_workers=750, n_firms=150)
DESIGNS = [
    ("all move", LONG, None, None),
    ("all move", LONG, "worker", None),
    ("few move", FEW_MOVE, "worker", None),
    ("few move", FEW_MOVE, "firm", None),
    *(("4 rows each", SHORT, c, p) for c in ("worker", "firm") for p in ("overlap", None)),
]


def measure(name, table, cluster, population, runs):
    options = {"cluster": cluster, "population": population}
    tables = map(table, range(1000, 1000 + runs))
    fits = (tmle("y ~ a | x + C(worker) + C(firm)", data, **options) for data in tables)
    rows = pd.concat(fit.summary_frame() for fit in fits)
    half = (rows.conf_high - rows.conf_low) / 2
    return {
        "design": name,
        **options,
        "largest SE over SD": rows.std_error.max() / rows.estimate.std(),
        "coverage": ((rows.conf_low <= 1) & (rows.conf_high >= 1)).mean(),
        "width over ideal": half.median() / np.quantile((rows.estimate - 1).abs(), 0.95),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore")
    table = pd.DataFrame(measure(*design, runs) for design in DESIGNS)
    print(table.to_markdown(index=False, floatfmt=".3f"))
