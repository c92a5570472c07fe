"""Workers, Dask, the progress bar and Ctrl-C."""

import io
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tests.data import assert_same, numbers, simulated
from tmleformula import parallel, tmle
from tmleformula.arrays import BLOCK_ROWS, map_blocks

DATA = simulated()


@pytest.fixture(scope="module")
def dask_client():
    from dask.distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            host="127.0.0.1", processes=True, scheduler_kwargs=scheduler, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def learned(n_jobs=None):
    return tmle("y ~ a | x + z + g", DATA, learner="super", folds=3, seed=3, n_jobs=n_jobs)


def resampled(n_jobs=None):
    return tmle("y ~ a | x + z + g", DATA).bootstrap(reps=30, seed=3, n_jobs=n_jobs)


@pytest.mark.parametrize("run", [learned, resampled])
def test_the_same_seed_gives_the_same_numbers_everywhere(run, dask_client, monkeypatch):
    serial = run()
    assert_same(run(n_jobs=2), serial, rtol=1e-12)
    sent, submitted = [], []
    for method, calls in (("scatter", sent), ("submit", submitted)):
        real = getattr(dask_client, method)
        monkeypatch.setattr(
            dask_client, method, lambda *a, f=real, c=calls, **k: c.append(k) or f(*a, **k)
        )
    with joblib.parallel_config(backend="dask"):
        assert_same(run(), serial, rtol=1e-12)
    assert len(sent) == 1 < len(submitted)
    arguments = [
        argument for call in submitted for _, given, _ in call["tasks"] for argument in given
    ]
    assert not any(isinstance(argument, parallel.jobs._Shared) for argument in arguments)


def test_an_appendix_is_the_same_on_dask(dask_client):
    def twice(values):
        return 2 * values

    res = tmle("y ~ a | twice(x)", DATA[:200])
    with joblib.parallel_config(backend="dask"):
        found = res.robustness()
    assert str(found) == str(res.robustness())


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_each_job_has_one_thread(n_jobs):
    before = threadpool_info()

    def threads(data, job):
        return max(pool["num_threads"] for pool in threadpool_info())

    assert parallel.parallel_map(threads, None, range(4), n_jobs, "") == [1] * 4
    assert threadpool_info() == before


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_joblibs_other_backends(backend):
    with joblib.parallel_config(backend=backend):
        assert_same(resampled(n_jobs=2), resampled(), rtol=0)


def use_threads(monkeypatch, count):
    monkeypatch.setattr(parallel.threads._Call, "n_threads", count)
    monkeypatch.setattr(parallel.threads, "_PIECES_TO_START", 2)
    monkeypatch.setattr(parallel.threads, "_LEAST_CORES", 0)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ arm | x + z + C(site)", {"weights": "w"}),
        ("event ~ a | x + g + C(site)", {"cluster": "age", "estimand": "att"}),
    ],
)
def test_threads_change_no_bit(formula, options, monkeypatch):
    data, results = simulated(2 * BLOCK_ROWS + 5), []
    for count in (1, 3):
        use_threads(monkeypatch, count)
        results.append(tmle(formula, data, **options))
    assert_same(*results, rtol=0)
    assert results[0].influence.equals(results[1].influence)


def threads_used(n_blocks=50):
    def name(rows):
        time.sleep(0.001)
        return threading.current_thread().name

    with parallel.computing():
        return set(map_blocks(name, n_blocks * BLOCK_ROWS))


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 128)
    with threadpool_limits(8, "blas"):
        yield


def test_the_number_of_threads(many_cores, monkeypatch):
    assert 1 < len(threads_used()) <= 4
    assert threads_used(2) == {"MainThread"}
    with threadpool_limits(1):
        assert threads_used() == {"MainThread"}
    assert parallel.parallel_map(lambda *_: threads_used(), None, [0], 1, "") == [{"MainThread"}]
    (in_job,) = joblib.Parallel(2, backend="threading")([joblib.delayed(threads_used)()])
    assert len(in_job) == 1
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)  # As under a container's quota.
    assert threads_used() == {"MainThread"}


def test_threads_rest_while_they_get_no_second_core(many_cores):
    with parallel.computing():
        map_blocks(lambda _: time.sleep(0.2), 4 * BLOCK_ROWS)
        assert threads_used() == {"MainThread"}
    pace = parallel.threads._Pace()
    pace.record(seconds=10, cpu_seconds=18)
    assert not pace.is_resting


def test_workers_have_numpys_error_state_and_pass_errors_on(monkeypatch):
    def overflow(rows):
        return np.exp(np.full(1, 1000.0)).item()

    use_threads(monkeypatch, 2)
    with parallel.computing():
        assert map_blocks(overflow, 4 * BLOCK_ROWS) == [np.inf] * 4
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            map_blocks(overflow, 4 * BLOCK_ROWS)


def process_state():
    random = np.random.get_state()  # noqa: NPY002
    return (
        list(warnings.filters),
        warnings.showwarning,
        threadpool_info(),
        np.geterr(),
        (random[1].tolist(), random[2]),
        set(threading.enumerate()),
    )


def test_a_call_leaves_the_process_as_it_found_it(monkeypatch):
    def calls():
        learned()
        result = tmle("y ~ a | x", simulated(BLOCK_ROWS + 5), weights="w", cluster="site")
        result.outcome_fit(), result.compare()
        with pytest.raises(ValueError, match="reproduces"):
            tmle("y ~ a | I(2 * x)", DATA.assign(y=DATA.x))

    use_threads(monkeypatch, 2)
    calls()  # Libraries add filters of their own when they are first imported.
    with threadpool_limits(3):
        before = process_state()
        calls()
        assert process_state() == before


def test_calls_from_eight_threads():
    def call(k):
        options = [{}, {"folds": 3, "seed": k}, {"cluster": "site"}, {"learner": "super"}][k % 4]
        return numbers(tmle("y ~ a | x + z + g", simulated(seed=k), **options)).tolist()

    serial = [call(k) for k in range(8)]
    with pytest.warns(UserWarning, match="later"):  # noqa: PT031
        before = process_state()
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(call, range(8))) == serial
        assert process_state() == before
        warnings.warn("later", stacklevel=1)


def test_filters_survive_learners_that_swap_them_at_once():
    """The first fit's block ends first, and the second's then puts the first's filter back."""
    both_in, first_out = threading.Barrier(2, timeout=60), threading.Event()

    def fit(is_first):
        with parallel.process.keeping_warning_filters():
            if not is_first:
                both_in.wait()
            with warnings.catch_warnings(action="ignore"):
                if is_first:
                    both_in.wait()
                both_in.wait()
                assert is_first or first_out.wait(60)
            first_out.set()

    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, [True, False]))
    assert warnings.filters == before


def test_blas_stays_on_one_thread_until_the_last_call_ends():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    entered, may_leave = threading.Event(), threading.Event()

    def other_call():
        with parallel.computing():
            entered.set()
            may_leave.wait(60)
            return blas_threads()

    before = blas_threads()
    with ThreadPoolExecutor(1) as pool:
        with parallel.computing():
            other = pool.submit(other_call)
            entered.wait(60)
        may_leave.set()
        assert other.result() == {1}
        assert blas_threads() == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "wait", "is_shown"),
    [(Terminal, 0, True), (Notebook, 0, True), (io.StringIO, 0, False), (Terminal, 3600, False)],
)
def test_the_bar_shows_only_for_long_work_that_someone_watches(stream, wait, is_shown, monkeypatch):
    monkeypatch.setattr(parallel.progress, "_SECONDS_BEFORE_BAR", wait)
    monkeypatch.setattr(sys, "stderr", stream())
    resampled()
    assert ("Bootstrap" in sys.stderr.getvalue()) == is_shown
    assert is_shown or sys.stderr.getvalue() == ""


def test_a_long_plain_call_shows_progress_and_never_two_bars(monkeypatch):
    monkeypatch.setattr(parallel.progress, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    tmle("y ~ a | x", DATA)
    assert "Estimating" in sys.stderr.getvalue()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: tmle("y ~ a | x", DATA, folds=3, by="b"), range(3)))
    tmle("y ~ a | x", DATA, folds=3)
    shown = sys.stderr.getvalue()
    assert "Cross-fitting" in shown
    assert "\n" not in shown  # A second bar would be drawn on a second line.
    assert shown.endswith(" \r")  # The last one is wiped.


def test_survival_curves_show_progress(monkeypatch):
    timed = DATA.assign(time=np.exp(DATA.y / DATA.y.std()))
    result = tmle("Surv(time, b) ~ a | x", timed)
    monkeypatch.setattr(parallel.progress, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    result.curves()
    assert "Estimating" in sys.stderr.getvalue()


INTERRUPTED = """
import os, signal, sys, time
from pathlib import Path
from sklearn.base import BaseEstimator
from tmleformula import datasets, tmle

class Slow(BaseEstimator):
    def __init__(self, folder):
        self.folder = folder
    def fit(self, features, y):
        Path(self.folder, str(os.getpid())).touch()
        time.sleep(300)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    learner = {"outcome": Slow(sys.argv[1])}
    tmle("depression ~ exercise | .", datasets.exercise_depression(), learner=learner, n_jobs=2)
except KeyboardInterrupt:
    print("stopped", flush=True)
    sys.stdin.read()  # Stays alive, as a notebook's kernel does.
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_no_worker(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        while not list(tmp_path.iterdir()) and run.poll() is None:
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert run.stdout.readline() == "stopped\n"
        workers = [int(path.name) for path in tmp_path.iterdir()]
        assert workers
        assert not any(psutil.pid_exists(pid) for pid in workers)
