"""Ctrl-C stops every thread, arrives as KeyboardInterrupt, and leaves the package as it was."""

import _thread
import gc
import itertools
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import blobs
from threadpoolctl import threadpool_info

import convexsvm as cs
from convexsvm.engines.base import Run
from convexsvm.numerics.jit import compiled
from convexsvm.numerics.parallel import run_tasks
from convexsvm.numerics.threads import interrupt, parallel_map, thread_count, using_threads


def engine_loop(run):
    while not run.exhausted():
        time.sleep(0.001)


def loop_over_pieces(run):
    while run.seconds_left > 0:
        parallel_map(time.sleep, [0.001])


def nested_team(run):
    with using_threads(2):
        parallel_map(engine_loop, [run, run])


@pytest.mark.parametrize("loop", [engine_loop, loop_over_pieces, nested_team])
@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("press", [_thread.interrupt_main, interrupt], ids=["python", "library"])
def test_every_task_stops(loop, n_jobs, press):
    together = threading.Barrier(2, timeout=30)
    stopped = threading.Semaphore(0)

    def task(number):
        assert number < 2, "A task began after Ctrl-C."
        try:
            if together.wait() == 0:
                press()
            loop(Run(deadline=time.perf_counter() + 30))
        except KeyboardInterrupt:
            stopped.release()
            raise

    with pytest.raises(KeyboardInterrupt), using_threads(2):
        run_tasks(task, range(4), n_jobs=n_jobs)
    assert stopped.acquire(timeout=10)
    assert stopped.acquire(timeout=10)


def test_an_ordinary_error_is_not_taken_for_ctrl_c():
    def fail(_):
        raise SystemError("Not from a signal.")

    def recover(number):
        with pytest.raises(SystemError, match="Not from"), using_threads(2):
            parallel_map(fail, range(2))
        return number, Run().exhausted()

    with using_threads(2):
        assert parallel_map(recover, range(3)) == [(0, False), (1, False), (2, False)]


def test_ctrl_c_does_not_wait_for_a_linear_program(monkeypatch):
    released, ended = threading.Event(), threading.Event()

    def slow_linprog(*arguments, **options):
        _thread.interrupt_main()
        try:
            released.wait(30)
        finally:
            ended.set()

    solution = cs.solve(cs.SoftSVM([0, 1, 2, 3], [-1, 1, -1, 1], C=1))
    monkeypatch.setattr("scipy.optimize.linprog", slow_linprog)
    with pytest.raises(KeyboardInterrupt):
        _ = cs.sensitivity(solution).C_range
    assert not ended.is_set()
    released.set()


def ctrl_c_at_call(count, work, chosen):
    """Raise as a signal's handler would, on entering the count-th chosen function, if any."""
    calls = itertools.count()

    def profile(frame, event, _):
        if event == "call" and chosen(frame.f_code) and next(calls) == count:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(calls) <= count, "Ctrl-C was swallowed."
    return False


@compiled
def both_signs(K):
    return K.copy(), -K


def test_ctrl_c_while_compiled_code_returns():
    """The kernel makes sure that the fit has a call of the kind in which numba mislays Ctrl-C."""

    def fit():
        cs.ConvexSVC(kernel=lambda A, B: both_signs(A @ B.T)[0]).fit(*blobs(40, 3))

    def returns_an_array(code):
        return code.co_name == "_numba_unpickle"

    fit()
    count = 0
    while ctrl_c_at_call(count, fit, returns_an_array):
        count += 1
    assert count > 0


def test_ctrl_c_anywhere_in_the_plumbing_leaves_nothing_behind():
    def work():
        with using_threads(3), using_threads(2):
            return parallel_map(abs, [-1, -2])

    def is_plumbing(code):
        return Path(code.co_filename).stem in ("threads", "interrupts", "contextlib")

    work()
    before, count = threadpool_info(), 0
    while ctrl_c_at_call(count, work, is_plumbing):
        count += 1
        gc.collect(0)
        assert work() == [1, 2]
        assert thread_count() == 1
    assert count > 10
    assert threadpool_info() == before


CHILD = """
import signal, sys, threading, time, traceback, warnings, numpy as np, convexsvm as cs

def data(n, d, classes=2):
    generator, y = np.random.default_rng(0), np.arange(n // smaller) % classes
    return generator.normal(size=(len(y), d)) + 0.4 * generator.normal(size=(classes, d))[y], y

def working():
    others = [top for key, top in sys._current_frames().items() if key != threading.get_ident()]
    frames = [frame for top in others for frame, _ in traceback.walk_stack(top)]
    return any(frame.f_globals["__name__"].startswith("convexsvm") for frame in frames)

warnings.simplefilter("ignore")
signal.signal(signal.SIGINT, signal.default_int_handler)
call = eval("lambda: " + sys.argv[1])
smaller = 200
call()  # This compiles the loops.
smaller = 1
try:
    print("started", flush=True)
    call()
except KeyboardInterrupt:
    while working():
        time.sleep(0.01)
    print("stopped")
"""

LINEAR = 'cs.ConvexSVC(kernel="linear", C=100, form="slack", solver="{}", n_jobs=2)'
LONG_CALLS = {
    "pairs": "cs.ConvexSVC(C=1000).fit(*data(60_000, 10, 4))",
    "pairs-n_jobs": "cs.ConvexSVC(C=1000, n_jobs=2).fit(*data(60_000, 10, 4))",
    "search": "cs.ConvexSVCCV().fit(*data(30_000, 10))",
    "path": "cs.path(cs.SoftSVM(*data(30_000, 10), C=1, kernel=cs.RBF(0.1)), "
    "Cs=[100, 1e3, 1e4], n_jobs=2)",
    "highs-qp": 'cs.solve(cs.SoftSVM(*data(4000, 500), C=1), form="slack", solver="highs")',
    "highs-lp": 'cs.solve(cs.SoftSVM(*data(40_000, 30), C=1, penalty="l1"), solver="highs")',
    "clarabel": LINEAR.format("clarabel") + ".fit(*data(60_000, 30, 8))",
    "osqp": LINEAR.format("osqp") + ".fit(*data(20_000, 10, 8))",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent to one child.")
@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_signal_stops_a_long_call(name):
    command = [sys.executable, "-c", CHILD, LONG_CALLS[name]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(3)
            child.send_signal(signal.SIGINT)
            output, _ = child.communicate(timeout=20)  # Only a guard against hanging.
        finally:
            child.kill()
    assert (output.split()[-1:], child.returncode) == (["stopped"], 0)
