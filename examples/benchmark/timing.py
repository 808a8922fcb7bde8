"""Timing one solver on one problem, in a process of its own so that it can be stopped."""

import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import solvers
from numba.core.event import install_recorder
from scipy import sparse
from suites import Case

Clock = Callable[[], float]
_REPEATS, _SECONDS_OF_REPEATS = 5, 2.0


def cpu_time() -> float:
    """Processor seconds used by this process, and by its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def median_time(
    work: Callable[[], Any],
    repeats: int = _REPEATS,
    seconds: float = _SECONDS_OF_REPEATS,
    clock: Clock = time.perf_counter,
) -> tuple[float, Any]:
    """The median time of `repeats` runs, or of as many as start within `seconds`.

    A first run that compiles is left out. That cost is paid once, and the part `latency` times it.
    """

    def timed() -> tuple[float, Any]:
        began = clock()
        result = work()
        return clock() - began, result

    with install_recorder("numba:compile") as compilations:
        first, result = timed()
    times = [] if compilations.buffer else [first]
    while len(times) < repeats and sum(times) < seconds:
        elapsed, result = timed()
        times.append(elapsed)
    return statistics.median(times), result


def _child(pipe: Any, name: str, X: Any, y: Any, case: Case) -> None:
    warnings.simplefilter("ignore")
    fit = solvers.SOLVERS[name]
    if name in solvers.DENSE_ONLY and sparse.issparse(X):
        X = X.toarray()
    if name == "LogisticRegression":
        fit = solvers.fastest_logistic_regression(X, y, case)
    step = max(1, len(y) // 2000)
    warm = fit(X[::step].copy(), y[::step].copy(), case)
    if warm.predict:
        warm.predict(X[:600])
    pipe.send("warm")
    seconds, model = median_time(lambda: fit(X, y, case))
    pipe.send("fitted")
    result = {"seconds": seconds, "status": model.status}
    if model.predict:
        result["predict_seconds"] = median_time(lambda: model.predict(X[:: 1 + len(y) // 10_000]))[
            0
        ]
    pipe.send(result | {"objective": solvers.objective(model, X, y, case)})


def measure(name: str, X: Any, y: Any, case: Case, cap: float) -> dict[str, Any]:
    # A fork server imports the libraries once, for all the processes.
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    pipe, far_end = context.Pipe()
    child = context.Process(target=_child, args=(far_end, name, X, y, case))
    child.start()
    far_end.close()
    try:
        pipe.recv()
        if not pipe.poll(cap + _SECONDS_OF_REPEATS):
            return {"seconds": cap, "status": "capped"}
        pipe.recv()
        return dict(pipe.recv())
    except EOFError:
        return {"status": "failed"}
    finally:
        child.kill()
        child.join()
