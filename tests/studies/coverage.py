"""The coverage of 95% intervals: python -m tests.studies.coverage [--only glm|super] [names]"""

import argparse
from functools import partial

import numpy as np
from tabulate import tabulate

from tests.studies.designs import GLM_STUDIES, LEARNER_STUDIES
from tests.studies.runner import repeat

DEFAULTS = ["Default's bias", "Its SD", "Its coverage"]


def measure(result, truth):
    """For each row of a result: its error, its standard error, and whether it covers."""
    low, high = result.conf_int().to_numpy().T
    covers = (low <= truth) & (truth <= high)
    if np.isinf(low).any():  # A weak instrument's exact set is the values that are not rejected.
        covers = [result.wald_test(([1], truth)).pvalue >= 0.05]
    return [result.params.to_numpy() - truth, result.bse.to_numpy(), covers]


def trial(study, rival, rng):
    data = study.simulate(rng)
    results = [
        study.analyse(study.formula, data, **(study.options | extra)) for extra in ({}, rival)
    ]
    rows = [np.array(measure(result, np.array(study.truth))) for result in results]
    size, rejects, covers_all = rows[0].shape[1], np.nan, np.nan
    if size > 1:
        covers_all = measure(results[0].simultaneous(), np.array(study.truth))[2].all()
    if "by" in study.options:
        rejects = results[0].wald_test(np.eye(size)[1:] - np.eye(size)[0]).pvalue < 0.05
    return np.vstack([*rows, np.full(size, rejects), np.full(size, covers_all)])


def report(studies, rival, runs, n_jobs):
    """Rows of bias, SD, mean SE and coverage, under the defaults and under `rival`."""
    rows, remarks = [], []
    for name, study in studies.items():
        outputs, refused = repeat(name, partial(trial, study, rival), runs, n_jobs)
        for row, values in enumerate(outputs.transpose(2, 1, 0)):
            label = name if outputs.shape[2] == 1 else f"{name}, row {row + 1}"
            ours, theirs = (
                [e.mean(), e.std(ddof=1), se.mean(), c.mean()]
                for e, se, c in (values[:3], values[3:6])
            )
            rows.append(
                [label, *ours, *(theirs[2:] if "vcov" in rival else theirs[:2] + theirs[3:])]
            )
        if refused:
            remarks.append(f"{name}: {refused} of {runs} samples were refused, and are left out.")
        if outputs.shape[2] > 1:
            remarks.append(f"{name}: simultaneous() covers all rows in {outputs[:, 7].mean():.3f}.")
        if "by" in study.options:
            remarks.append(
                f"{name}: the test of equal effects rejects in {outputs[:, 6, 0].mean():.3f}."
            )
    return rows, remarks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, every study")
    parser.add_argument("--only", choices=["glm", "super"])
    parser.add_argument("--runs", type=int, help="by default 2,000, or 500 for the super learner")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    parts = {
        "glm": (GLM_STUDIES, {"vcov": "eif"}, 2000, ["EIF SE", "EIF coverage"]),
        "super": (LEARNER_STUDIES, {"learner": "auto"}, 500, DEFAULTS),
    }
    for part, (studies, rival, runs, headers) in parts.items():
        chosen = {n: study for n, study in studies.items() if n in (arguments.names or studies)}
        if arguments.only in (None, part) and chosen:
            rows, remarks = report(chosen, rival, arguments.runs or runs, arguments.jobs)
            headers = ["Study", "Bias", "SD", "Mean SE", "Coverage", *headers]
            print(
                tabulate(rows, headers, "pipe", floatfmt=".3f"), "", *remarks, sep="\n", flush=True
            )


if __name__ == "__main__":
    main()
