"""Repeats a simulation in parallel, with a progress bar."""

import warnings
import zlib

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from tmleformula import OverlapWarning, TMLEError


def repeat(name, trial, runs, n_jobs):
    """`trial(rng)` for each run. A run that the package refuses is left out, and counted."""

    def one(run):
        with warnings.catch_warnings(action="ignore", category=OverlapWarning):
            try:
                return trial(np.random.default_rng([zlib.crc32(name.encode()), run]))
            except TMLEError:
                return None

    calls = Parallel(n_jobs, return_as="generator")(delayed(one)(run) for run in range(runs))
    outputs = [output for output in tqdm(calls, name, runs, leave=False) if output is not None]
    return np.array(outputs), runs - len(outputs)
