"""Runs independent jobs through joblib, on one thread each, with a progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np

Data = TypeVar("Data")
Job = TypeVar("Job")
Output = TypeVar("Output")

_SECONDS_BEFORE_BAR = 2


@cache
def _thread_pools(_with_scikit_learn: bool) -> Any:
    # Finding the pools takes a millisecond. scikit-learn brings one more, for OpenMP.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def computing() -> Iterator[None]:
    """Hold BLAS and OpenMP to one thread, and let numpy overflow in silence.

    Their threads gain little on cache-sized blocks, stall when another core is
    busy, and change the order of sums, so that results would depend on `n_jobs`.
    Overflow is expected on the way, and results are checked after.
    """
    with _thread_pools("sklearn" in sys.modules).limit(limits=1), np.errstate(all="ignore"):
        yield


class _Shared(Generic[Data]):
    """joblib's Dask backend sends an argument once only if it reports a size over 1 kB."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def __sizeof__(self) -> int:
        return 2**20


def _run(function: Callable[[Data, Job], Output], shared: _Shared[Data], job: Job) -> Output:
    with computing():
        return function(shared.data, job)


def parallel_map(
    function: Callable[[Data, Job], Output],
    data: Data,
    jobs: Sequence[Job],
    n_jobs: int | None,
    description: str,
) -> list[Output]:
    """`[function(data, job) for job in jobs]`, on whichever backend joblib is set to."""
    from joblib import Parallel, delayed

    shared = _Shared(data)
    calls = (delayed(_run)(function, shared, job) for job in jobs)
    outputs = []
    # Closing the generator is what stops the workers when Ctrl-C arrives between two results.
    with (
        _progress_bar(len(jobs), description) as bar,
        closing(Parallel(n_jobs, return_as="generator")(calls)) as results,
    ):
        for output in results:
            outputs.append(output)
            bar.update()
    return outputs


def _progress_bar(total: int, description: str) -> Any:
    from tqdm import tqdm

    # A notebook's stderr is no terminal, but it redraws a line as one does.
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return tqdm(
        total=total,
        desc=description,
        delay=_SECONDS_BEFORE_BAR,
        leave=False,
        disable=False if in_notebook else None,
    )
