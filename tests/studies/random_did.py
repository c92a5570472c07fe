"""Random differences in differences, for python -m tests.studies.random_designs did"""

import numpy as np

from tests.studies.panels import Panels
from tests.studies.random_designs import RandomDesign


def draw(rng):
    clusters = int(np.exp(rng.uniform(np.log(30), np.log(1000))))
    cohorts, kind = (
        rng.integers(1, 4),
        rng.choice(["panel", "clusters", "sections"], p=[0.6, 0.2, 0.2]),
    )
    wrong, cluster_size = (
        str(rng.choice(["", "outcome", "treatment"])),
        1 + 3 * (kind == "clusters"),
    )
    traits = {
        "units": clusters * cluster_size,
        "shares": tuple(
            (rng.dirichlet(np.ones(cohorts)) * rng.uniform(0.15, 0.75)).round(3).tolist()
        ),
        "periods": int(cohorts + rng.integers(1, 3)),
        "selection": float(rng.choice([0, 0.4, 0.8])),
        "wrong": wrong,
        # A mix of cohorts as controls would make the logistic treatment model wrong as well.
        "control": "never" if wrong == "outcome" or rng.random() < 0.2 else "not_yet",
        "rho": round(rng.uniform(0, 0.9), 2),
        "growth": float(rng.choice([0, 0.3])),
        "heavy_tails": bool(rng.random() < 0.3),
        "weighted": bool(rng.random() < 0.3),
        "gaps": float(rng.choice([0, 0, 0.15])),
        "cluster_size": int(cluster_size),
        "rows_per_period": 3 if kind == "sections" else 1,
    }
    panels = Panels(**traits)

    def analyse(rng, **changes):
        return panels.analyse(panels.table(rng), **changes)

    return RandomDesign(traits, analyse, np.array([panels.overall]))
