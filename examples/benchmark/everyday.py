"""Everyday work beside scikit-learn, at the same arguments: fit, predict, search and start.

Reading a file is timed beside pandas.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from everyday_fits import DIGITS, FIRST_TRIED, FITS, IRIS, PREDICTORS, SEARCHES, Data, Fit
from sklearn import svm
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import resample
from threadpoolctl import threadpool_limits
from timing import Clock, cpu_time, median_time

import convexsvm as cs

Row = dict[str, Any]
PARTS = ["everyday-fit", "everyday-predict", "everyday-search", "everyday-start", "everyday-read"]
_MANY_ROWS = 10_000
_SCRIPT = """
from sklearn.datasets import load_iris
from {module} import {estimator}
X, y = load_iris(return_X_y=True)
print({estimator}().fit(X, y).score(X, y))
"""


@dataclass(frozen=True)
class Task:
    """A row of a table. `measure` takes the data folder and the clock, and gives its figures."""

    part: str
    name: str
    measure: Callable[[Path | None, Clock], Row]
    file: str | None = None


def _race(ours: Callable[[], Any], peer: Callable[[], Any], clock: Clock) -> Row:
    """The median of up to 25 calls of each, or of as many as start within 0.2 seconds."""
    seconds, peer_seconds = (median_time(work, 25, 0.2, clock)[0] for work in (ours, peer))
    return {"seconds": seconds, "scikit-learn": peer_seconds, "speed-up": peer_seconds / seconds}


def _set_up(fit: Fit, folder: Path | None) -> tuple[Any, Any, Row]:
    """Our estimator, its namesake, and the arguments of their `fit`."""
    X, y = fit.data.load(folder)
    if fit.arguments.get("kernel") == "precomputed":
        X = rbf_kernel(X)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) if fit.weighted else None
    ours = getattr(cs, f"Convex{fit.estimator}")(**fit.arguments)
    peer = getattr(svm, fit.estimator)(**fit.arguments)
    return ours, peer, {"X": X, "y": y, "sample_weight": weights}


def _fit(fit: Fit, folder: Path | None, clock: Clock) -> Row:
    ours, peer, data = _set_up(fit, folder)
    ours.fit(**data)  # To compile.
    times = _race(partial(ours.fit, **data), partial(peer.fit, **data), clock)
    return {"status": ours.status_, **times, "tried first": fit in FIRST_TRIED}


def _predict(fit: Fit, n_rows: int, folder: Path | None, clock: Clock) -> Row:
    ours, peer, data = _set_up(fit, folder)
    rows = resample(data["X"], n_samples=n_rows, random_state=0)
    for model in (ours, peer):
        model.fit(**data).predict(rows)
    times = _race(partial(ours.predict, rows), partial(peer.predict, rows), clock)
    return {"status": ours.status_, **times}


def _search(data: Data, folder: Path | None, clock: Clock) -> Row:
    """Ten values of C, five of γ around "scale", and five folds, with the refit."""
    X, y = data.load(folder)
    Cs, gammas = np.geomspace(0.01, 1000, 10), np.geomspace(0.1, 10, 5) / (X.shape[1] * X.var())
    cs.ConvexSVCCV(Cs=Cs, gammas=gammas[[0, -1]], cv=2).fit(X, y)  # To compile.
    ours = cs.ConvexSVCCV(Cs=Cs, gammas=gammas, cv=5)
    peer = GridSearchCV(svm.SVC(), {"C": Cs, "gamma": gammas}, cv=5)
    times = _race(partial(ours.fit, X, y), partial(peer.fit, X, y), clock)
    return {
        "status": ours.status_,
        "all certified": str(ours.cv_results_["certified"].all()),
        **times,
        "difference in best score": ours.best_score_ - peer.best_score_,
    }


def _grid_search(name: str, data: Data, folder: Path | None, clock: Clock) -> Row:
    """A scaler and an SVM, with five folds and the refit. `GridSearchCV` has two processes."""
    X, y = data.load(folder)
    grid = {
        "svm__C": np.geomspace(0.1, 1000, 9),
        "svm__gamma": np.geomspace(0.1, 10, 3) / X.shape[1],
    }
    if name == "SVR":
        y = (y - y.mean()) / y.std()
        grid |= {"svm__C": np.geomspace(0.1, 100, 7), "svm__epsilon": [0.05, 0.1, 0.2]}
    models = getattr(cs, f"Convex{name}")(), getattr(svm, name)()
    first, second = (Pipeline([("scale", StandardScaler()), ("svm", each)]) for each in models)
    ours = cs.ConvexGridSearchCV(first, grid)
    peer = GridSearchCV(second, grid, n_jobs=2 if clock is time.perf_counter else 1)
    for search in ours, peer:  # To compile, and to start the processes.
        clone(search).set_params(cv=2).fit(*resample(X, y, n_samples=200, random_state=0))
    times = _race(partial(ours.fit, X, y), partial(peer.fit, X, y), clock)
    return {
        "status": ours.best_estimator_[-1].status_,
        "all certified": str(ours.cv_results_["certified"].all()),
        **times,
        "difference in best score": ours.best_score_ - peer.best_score_,
    }


def _read(n_numbers: int, with_text: bool, _: Path | None, clock: Clock) -> Row:
    """A million rows and their labels. Each reader's best of five, taken in turns."""
    rng, n = np.random.default_rng(0), 1_000_000
    frame = pd.DataFrame(rng.normal(size=(n, n_numbers)).round(4)).add_prefix("x")
    if with_text:
        frame["colour"] = rng.choice(["red", "green", "dark blue"], n)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        frame.assign(label=rng.choice(["yes", "no"], n)).to_csv(path, index=False)
        readers = partial(cs.read_data, path), partial(pd.read_csv, path)
        turns = [[median_time(read, 1, clock=clock)[0] for read in readers] for _turn in range(5)]
    seconds, peer_seconds = np.min(turns, axis=0).tolist()
    return {"seconds": seconds, "pandas": peer_seconds, "speed-up": peer_seconds / seconds}


def _python(*arguments: str, **environment: str) -> None:
    command = [sys.executable, *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)


def _script(module: str, estimator: str) -> list[str]:
    return ["-c", _SCRIPT.format(module=module, estimator=estimator)]


def _start(ours: list[str], peer: list[str], _: Path | None, clock: Clock) -> Row:
    """Seconds for a new process: with an empty cache of compiled code, and then with it filled."""
    compileall.compile_dir(cs.__path__[0], quiet=1)  # As pip has done for scikit-learn.
    with tempfile.TemporaryDirectory() as cache:
        run = partial(_python, *ours, NUMBA_CACHE_DIR=cache)
        first = median_time(run, repeats=1, clock=clock)[0]
        seconds = median_time(run, seconds=10, clock=clock)[0]
    peer_seconds = median_time(partial(_python, *peer), seconds=10, clock=clock)[0]
    times = {"seconds": seconds, "scikit-learn": peer_seconds, "speed-up": peer_seconds / seconds}
    return times | {"first run": first, "of which compiling": first - seconds}


def tasks() -> Iterator[Task]:
    for fit in FITS:
        yield Task("everyday-fit", str(fit), partial(_fit, fit), fit.data.file)
    for fit in PREDICTORS:
        for n_rows, words in [(1, "one row"), (_MANY_ROWS, f"{_MANY_ROWS} rows")]:
            measure = partial(_predict, fit, n_rows)
            yield Task("everyday-predict", f"{fit}: {words}", measure, fit.data.file)
    for data in (IRIS, DIGITS):
        yield Task("everyday-search", f"ConvexSVCCV on {data}", partial(_search, data))
    for name, data in SEARCHES:
        title = f"ConvexGridSearchCV of a scaler and {name} on {data}"
        yield Task("everyday-search", title, partial(_grid_search, name, data), data.file)
    command = "convexsvm fit iris --kernel rbf"
    measure = partial(_start, ["-m", *command.split()], _script("sklearn.svm", "SVC"))
    yield Task("everyday-start", command, measure)
    for name in ("SVC", "LinearSVC"):
        scripts = _script("convexsvm", f"Convex{name}"), _script("sklearn.svm", name)
        yield Task("everyday-start", f"a script that fits Convex{name}", partial(_start, *scripts))
    for n_numbers, with_text in (10, False), (4, True):
        name = f"a CSV of a million rows, {n_numbers} numbers{' and a text' * with_text} in each"
        yield Task("everyday-read", name, partial(_read, n_numbers, with_text))


def run(chosen: list[Task], folder: Path | None, one_thread: bool) -> dict[str, list[Row]]:
    """The rows of each part, in elapsed time or, with `one_thread`, in processor time."""
    clock = cpu_time if one_thread else time.perf_counter
    if one_thread:  # For the new processes.
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    results: dict[str, list[Row]] = {}
    with threadpool_limits(1 if one_thread else None), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # LIBLINEAR often stops at its iteration limit.
        for task in chosen:
            row = {"work": task.name} | task.measure(folder, clock)
            results.setdefault(task.part, []).append(row)
            print(f"{row['speed-up']:6.2f}  {task.name}", file=sys.stderr)
    return results
