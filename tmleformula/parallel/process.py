"""What belongs to the whole process, and is as it was when the last of several calls ends."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1)
def _native_pools(_n_modules: int) -> tuple[Any, Any]:
    """The libraries with one limit for the whole process, and those with one for each thread.

    Finding them takes milliseconds, and only an import can bring a new one.
    """
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    paths: dict[bool, list[str]] = {False: [], True: []}
    for pool in pools.info():
        is_by_thread = {pool["internal_api"], pool.get("threading_layer")} & {"openmp", "mkl"}
        paths[bool(is_by_thread)].append(pool["filepath"])
    return pools.select(filepath=paths[False]), pools.select(filepath=paths[True])


def limit_this_thread() -> None:
    """For a thread of our own, whose limits end with it."""
    own = _native_pools(len(sys.modules))[1]
    _set_limits(own, [1] * len(own.lib_controllers))


def _set_limits(pools: Any, limits: Sequence[int]) -> None:
    if not limits:
        return
    for pool, limit in zip(pools.lib_controllers, limits, strict=True):
        pool.set_num_threads(limit)
    # threadpoolctl now ignores every other thread, until this one leaves a block of its own.
    with pools.limit():
        pass


class _NativeLimits:
    """Of calls that overlap, the first sets the process's limits, and the last resets them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers: list[int] = []
        self._found: tuple[Any, list[int]] = (None, [])

    @contextmanager
    def on_one_thread(self) -> Iterator[int]:
        """Yield this call's share of the threads that the user allowed those libraries."""
        shared, own = _native_pools(len(sys.modules))
        own_limits = [pool.num_threads for pool in own.lib_controllers]
        with self._lock:
            if not self._callers:
                self._found = (shared, [pool.num_threads for pool in shared.lib_controllers])
                _set_limits(shared, [1] * len(shared.lib_controllers))
            self._callers.append(threading.get_ident())
            limits = self._found[1] or own_limits
            share = min(limits, default=sys.maxsize) // len(set(self._callers))
        try:
            _set_limits(own, [1] * len(own_limits))
            yield max(share, 1)
        finally:
            _set_limits(own, own_limits)
            with self._lock:
                self._callers.remove(threading.get_ident())
                if not self._callers:
                    _set_limits(*self._found)


class _WarningFilters:
    """scikit-learn swaps the process's filters in every fit, so fits that overlap garble them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_fits = 0
        self._found: list[Any] = []
        self._have_overlapped = False

    @contextmanager
    def kept(self) -> Iterator[None]:
        with self._lock:
            self._have_overlapped = self._n_fits > 0
            if not self._have_overlapped:
                self._found = list(warnings.filters)
            self._n_fits += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_fits -= 1
                if self._n_fits == 0 and self._have_overlapped:
                    warnings.filters = self._found


native_on_one_thread = _NativeLimits().on_one_thread
keeping_warning_filters = _WarningFilters().kept
