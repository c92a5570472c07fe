"""Workers, Dask, the progress bar and Ctrl-C."""

import io
import signal
import subprocess
import sys
import time

import joblib
import psutil
import pytest
from threadpoolctl import threadpool_info

from tests.data import assert_same, simulated
from tmleformula import parallel, tmle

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
    assert not any(isinstance(argument, parallel._Shared) for argument in arguments)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_each_job_has_one_thread(n_jobs):
    before = threadpool_info()

    def threads(data, job):
        return max(pool["num_threads"] for pool in threadpool_info())

    assert parallel.parallel_map(threads, None, range(4), n_jobs, "") == [1] * 4
    assert threadpool_info() == before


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
    monkeypatch.setattr(parallel, "_SECONDS_BEFORE_BAR", wait)
    monkeypatch.setattr(sys, "stderr", stream())
    resampled()
    assert ("Bootstrap" in sys.stderr.getvalue()) == is_shown
    assert is_shown or sys.stderr.getvalue() == ""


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
