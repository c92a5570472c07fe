"""Coverage with two large factors: python -m tests.studies.linked_factors [--runs N]

Workers and firms both confound. A share of the rows lies in each worker's own firm.
The effect is 1.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

from tests.nuisance.test_links import workers
from tmleformula import tmle

DESIGNS = [(0, None), (0, "worker"), (0.85, "worker"), (0.85, "firm")]


def measure(stay, cluster, runs):
    tables = (workers(8000, 400, 230, stay, seed) for seed in range(1000, 1000 + runs))
    fits = (tmle("y ~ a | x + C(worker) + C(firm)", data, cluster=cluster) for data in tables)
    rows = pd.concat(fit.summary_frame() for fit in fits)
    half = (rows.conf_high - rows.conf_low) / 2
    return {
        "in own firm": stay,
        "cluster": cluster,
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
