"""A call's threads, which work on blocks of rows."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from tmleformula.arrays import MAPPER, Output, Piece
from tmleformula.parallel.process import limit_this_thread, native_on_one_thread
from tmleformula.parallel.progress import Progress

_MAX_THREADS = 4  # Each needs Python's lock between two numpy calls, so more would queue for it.
_PIECES_TO_START = 4  # Fewer are done before threads would have started.
_TRIAL_SECONDS = 0.08  # Many of the scheduler's time slices.
_LEAST_CORES = 1.15  # Threads add about so much to the work.
_REST_PER_TRIAL = 8  # So trials that fail take a small share of a call.


class _Pace:
    """Rests the threads while they get no more than one core between them.

    On a busy machine a thread loses its core while it holds Python's lock, and stalls the others.
    """

    def __init__(self) -> None:
        self._seconds = self._cpu_seconds = self._rest_until = 0.0

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._rest_until

    def record(self, seconds: float, cpu_seconds: float) -> None:
        self._seconds += seconds
        self._cpu_seconds += cpu_seconds
        if self._seconds >= _TRIAL_SECONDS:
            if self._cpu_seconds < _LEAST_CORES * self._seconds:
                self._rest_until = time.monotonic() + _REST_PER_TRIAL * self._seconds
            self._seconds = self._cpu_seconds = 0.0


class _Call:
    """The threads and the bar of one public call. Neither exists before it is needed."""

    def __init__(self, allowed_threads: int) -> None:
        self._allowed = allowed_threads
        self.progress = Progress()
        self._pool: ThreadPoolExecutor | None = None
        self._pace = _Pace()
        self._pieces_done = 0

    @cached_property
    def n_threads(self) -> int:
        if self._allowed == 1:
            return 1
        import joblib

        if joblib.parallel.get_active_backend()[0].nesting_level:
            return 1  # The call is itself one of the user's jobs.
        # joblib's count knows a container's quota, which BLAS does not.
        return int(min(_MAX_THREADS, joblib.cpu_count(), self._allowed))

    def map(self, work: Callable[[Piece], Output], pieces: Sequence[Piece]) -> Iterator[Output]:
        fewest = _PIECES_TO_START if self._pool is None else 2
        is_serial = len(pieces) < fewest or self.n_threads == 1 or self._pace.is_resting
        for output in map(work, pieces) if is_serial else self._map_in_pool(work, pieces):
            self.count_piece()
            yield output

    def count_piece(self) -> None:
        # How many passes over the rows a fit will take is not known, so there is no total.
        self._pieces_done += 1
        self.progress.show("Estimating", self._pieces_done, None, " blocks")

    def _map_in_pool(
        self, work: Callable[[Piece], Output], pieces: Sequence[Piece]
    ) -> Iterator[Output]:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.n_threads, "tmleformula", limit_this_thread)
        errors: Any = np.geterr()
        start, cpu_start = time.monotonic(), time.process_time()

        def in_worker(piece: Piece) -> Output:
            with np.errstate(**errors), _setting(MAPPER, map):
                return work(piece)

        # Only a few outputs wait to be used, as each may be as large as a Gram matrix.
        waiting: deque[Future[Output]] = deque()
        for piece in pieces:
            waiting.append(self._pool.submit(in_worker, piece))
            if len(waiting) > 2 * self.n_threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
        self._pace.record(time.monotonic() - start, time.process_time() - cpu_start)

    def close(self) -> None:
        self.progress.close()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)
_IS_IN_JOB = ContextVar("is_in_job", default=False)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def computing() -> Iterator[None]:
    """Work on blocks of rows in threads, with a progress bar, and leave the process as it was.

    BLAS and OpenMP are held to one thread. Theirs gain little on cache-sized blocks, stall when
    another core is busy, and change the order of sums, so that results would depend on their
    number. Overflow is expected on the way, so numpy is silent, and results are checked after.
    """
    if _CALL.get() is not None:  # One public call within another.
        yield
        return
    with ExitStack() as stack:
        allowed_threads = stack.enter_context(native_on_one_thread())
        stack.enter_context(np.errstate(all="ignore"))
        if not _IS_IN_JOB.get():
            call = stack.enter_context(closing(_Call(allowed_threads)))
            stack.enter_context(_setting(_CALL, call))
            stack.enter_context(_setting(MAPPER, call.map))
        yield


@contextmanager
def computing_as_job() -> Iterator[None]:
    """As `computing`, on one thread and without a bar."""
    with _setting(_IS_IN_JOB, True), _setting(_CALL, None), _setting(MAPPER, map), computing():
        yield


def with_progress(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Count the pieces of a plain loop on the call's bar."""
    call = _CALL.get()
    for piece in pieces:
        yield piece
        if call is not None:
            call.count_piece()


def current_progress() -> Progress | None:
    call = _CALL.get()
    return None if call is None else call.progress
