"""How the package behaves in a process: imports, threads and BLAS settings."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import pytest
from helpers import blobs
from threadpoolctl import threadpool_info

import convexsvm as cs
from convexsvm.numerics import threads


@pytest.fixture(scope="module")
def problems():
    """A linear and an RBF problem, each large enough to use several threads."""
    return [
        cs.SoftSVM(*blobs(30_000, 20), C=1),
        cs.SoftSVM(*blobs(2500, 8), C=3, kernel=cs.RBF(0.2)),
    ]


def fingerprint(solution):
    return solution.alpha.tobytes(), solution.margins.tobytes()


def test_a_solve_loads_no_heavy_library():
    code = (
        "import sys, convexsvm as cs; cs.solve(cs.SoftSVM([0, 1], [0, 1], C=1)); "
        "print({'cvxpy', 'sklearn', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_explorers_board_loads_no_matplotlib():
    code = "import sys, convexsvm.teaching.explorer; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_every_export_exists():
    assert [getattr(cs, name).__name__ for name in cs.__all__] == cs.__all__


@pytest.mark.parametrize("index", [0, 1], ids=["linear", "rbf"])
def test_results_repeat_exactly_on_any_number_of_threads(problems, index):
    problem = problems[index]
    assert len({fingerprint(cs.solve(problem, threads=count)) for count in (1, 2, 2, 3)}) == 1


def test_one_thread_means_one_thread(problems, monkeypatch, as_if_large):
    submitted = []
    submit = threads._process.pool.submit
    monkeypatch.setattr(
        threads._process.pool, "submit", lambda *work: submitted.append(1) or submit(*work)
    )
    cs.solve(problems[1], threads=1)
    assert not submitted
    cs.solve(problems[1], threads=2)
    assert submitted


def test_concurrent_solves_agree_and_leave_blas_as_it_was(problems):
    before, alone = threadpool_info(), [fingerprint(cs.solve(problem)) for problem in problems]
    with ThreadPoolExecutor(4) as pool:
        assert list(map(fingerprint, pool.map(cs.solve, problems * 3))) == alone * 3
    assert threadpool_info() == before


@pytest.mark.slow
def test_solves_under_joblib(problems):
    solutions = joblib.Parallel(2)(joblib.delayed(cs.solve)(problem) for problem in problems)
    assert [each.objective for each in solutions] == [cs.solve(each).objective for each in problems]


class MockBlas:
    """A library at four threads, whose limit is kept in `store`."""

    def __init__(self, store):
        self.store = store

    @property
    def num_threads(self):
        return getattr(self.store, "count", 4)

    def set_num_threads(self, count):
        self.store.count = count


@pytest.fixture
def with_libraries(monkeypatch):
    def install(*libraries):
        monkeypatch.setattr(threads, "_libraries", lambda: libraries)
        monkeypatch.setattr(threads, "_process", threads._Process())

    yield install
    threads._process.pool.shutdown()


@pytest.mark.parametrize("store", [SimpleNamespace, threading.local], ids=["process", "thread"])
def test_the_pools_helpers_keep_to_the_limit(with_libraries, store):
    with_libraries(blas := MockBlas(store()))
    together = threading.Barrier(2, timeout=60)

    def limits(_):
        together.wait()
        before = blas.num_threads
        with threads.using_threads():
            return before, threads.thread_count()

    with threads.using_threads():
        assert threads.thread_count() == 4
        assert threads.parallel_map(limits, range(2)) == [(1, 1)] * 2
    assert blas.num_threads == 4


def test_overlapping_solves_each_hold_blas_and_put_it_back(with_libraries):
    with_libraries(blas := MockBlas(SimpleNamespace()))
    with ThreadPoolExecutor(1) as other:
        second = threads.using_threads()
        with threads.using_threads():
            other.submit(second.__enter__).result()
        assert other.submit(lambda: (blas.num_threads, threads.thread_count())).result() == (1, 4)
        other.submit(second.__exit__, None, None, None).result()
        assert other.submit(lambda: blas.num_threads).result() == blas.num_threads == 4


@pytest.mark.parametrize(("limit", "expected"), [("3", 3), ("", 8), ("0", 8), ("many", 8)])
def test_joblibs_limit_holds_with_accelerate(with_libraries, monkeypatch, limit, expected):
    with_libraries()
    monkeypatch.setattr(threads.os, "cpu_count", lambda: 8)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    with threads.using_threads():
        assert threads.thread_count() == expected


FORKING = """
import os, signal, numpy as np, convexsvm as cs

X = np.random.default_rng(0).normal(size=(2500, 8))
y = X[:, 0] * X[:, 1] > 0

def solve_all():
    large, small = (cs.SoftSVM(X[:n], y[:n], C=1, kernel=cs.RBF(0.2)) for n in (2500, 400))
    solutions = [cs.solve(large, threads=2), cs.solve(small, form="dual", threads=2)]
    solutions.append(cs.solve(cs.SoftSVM(X[:50], y[:50], C=1), form="slack", solver="highs"))
    print(*(solution.status for solution in solutions), flush=True)

solve_all()
if os.fork() == 0:
    signal.alarm(60)  # A child that hangs ends itself.
    solve_all()
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
def test_a_forked_child_solves_what_its_parent_has():
    output = subprocess.check_output([sys.executable, "-c", FORKING], text=True)
    assert output.split() == ["optimal"] * 6
