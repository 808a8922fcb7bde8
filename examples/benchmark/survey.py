"""A search for ordinary problems that are slow or undecided, beside scikit-learn's namesakes.

python examples/benchmark/run.py --quick --parts survey --first-seed 1000 --count 500
python examples/benchmark/run.py --quick --parts survey --only LinearSV "kernel='linear'"

Times are processor time on one thread. A fit that passes its cap is ended by a Unix signal.
"""

import math
import multiprocessing
import resource
import signal
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import combinations
from typing import Any

import numpy as np
from numba.core import event
from scipy import linalg, optimize
from scipy.spatial import distance
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.class_weight import compute_sample_weight
from survey_problems import Drawn
from threadpoolctl import threadpool_limits

import convexsvm as cs

Row = dict[str, Any]
CAP = 5.0
DECIDED = ("optimal", "rightly refused")
_QUICK, _TOLERABLE, _MOST_TIMES_SLOWER = 0.02, 0.2, 5
_MEMORY_MB = 2000  # The default of `solve`, which holds where no kernel values are stored.
_MOST_MONOMIALS = 2000
_UNRESOLVED = 1e-6  # A margin is of the order of its square, which float64 cannot tell from 0.
_LISTED = 25


class _Cap(event.Listener):
    """Ends this process after some processor time. Compiling stops the clock."""

    def __init__(self, seconds: float) -> None:
        self.left, self.depth = seconds, 0

    def on_start(self, _: Any = None) -> None:
        if not self.depth:
            self.left = signal.setitimer(signal.ITIMER_PROF, 0)[0]
        self.depth += 1

    def on_end(self, _: Any = None) -> None:
        self.depth -= 1
        if not self.depth:
            signal.setitimer(signal.ITIMER_PROF, self.left)


def _cpu_time() -> float:
    """Processor seconds. While a timer runs, `time.process_time` moves only in coarse ticks."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def _fit(model: Any, data: tuple[Any, Any, Any], cap: float) -> tuple[float, str]:
    """The seconds that a fit takes, and how it ends."""
    signal.setitimer(signal.ITIMER_PROF, cap)
    began = _cpu_time()
    try:
        with event.install_listener("numba:compiler_lock", _Cap(cap)):
            status = getattr(model.fit(*data), "status_", "")
    except cs.InputError:
        status = "refused"
    except Exception as error:
        status = type(error).__name__
    signal.setitimer(signal.ITIMER_PROF, 0)
    return _cpu_time() - began, status


def _least_time(make: Callable[[], Any], data: tuple[Any, Any, Any], cap: float) -> Row:
    """The best of three fits, or one long one. A fit that loads or compiles code does not count."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < _TOLERABLE:
        modules = len(sys.modules)
        with event.install_recorder("numba:compiler_lock") as compiled:
            seconds, status = _fit(make(), data, cap)
        if not compiled.buffer and len(sys.modules) == modules:
            times.append(seconds)
    return {"status": status, "seconds": min(times)}


def _ours(problem: Drawn, cap: float) -> Row:
    data = problem.data()
    row = _least_time(problem.ours, data, cap)
    if row["status"] == "refused" and _has_no_model(problem, *data):
        row["status"] = "rightly refused"
    if row["seconds"] > _QUICK:  # A quicker fit has no time to fill the memory.
        tracemalloc.start()
        _fit(problem.ours(), data, 10 * cap)
        model = problem.ours()
        linear = getattr(model, "kernel", "linear") == "linear"
        allowed = (_MEMORY_MB if linear else model.cache_size) * 2**20 + data[0].nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row |= {"MB": peak / 2**20, "share of memory": peak / allowed}
    return row


def _namesake(problem: Drawn, cap: float) -> Row:
    return _least_time(problem.namesake, problem.data(), cap)


def _has_no_model(problem: Drawn, X: Any, y: Any, weights: Any) -> bool:
    """Whether ν is too large for some pair of classes, or so small that its optimum is w = 0."""
    nu, kernel = problem.arguments.get("nu", 0.5), problem.arguments.get("kernel", "rbf")
    weights = np.ones(len(X)) if weights is None else weights
    if problem.estimator == "OneClassSVM":
        return kernel != "rbf" and nu <= _cancelling_share(X, None, weights, kernel) + 1e-7
    if problem.estimator != "NuSVC":
        return False
    if "class_weight" in problem.arguments:
        weights = weights * compute_sample_weight("balanced", y)
    for pair in combinations(np.unique(y), 2):
        rows = np.isin(y, pair)
        signs, shares = np.where(y[rows] == pair[0], -1, 1), weights[rows] / weights[rows].sum()
        if nu > 1 - abs(signs @ shares):
            return True
        if nu <= _cancelling_share(X[rows], signs, shares, kernel) + 1e-7:
            return True
        gamma = problem.arguments.get("gamma", "scale")
        gamma = 1 / (X.shape[1] * X.var()) if gamma == "scale" else gamma
        if kernel == "rbf":
            K = np.exp(-gamma * distance.cdist(X[rows], X[rows], "sqeuclidean"))
        elif kernel == "poly" and math.comb(X.shape[1] + 2, 3) > _MOST_MONOMIALS:
            K = (gamma * X[rows] @ X[rows].T) ** 3
        else:
            continue
        if _nearly_cancels(K / K.diagonal().min(), signs, shares, nu):
            return True
    return False


def _nearly_cancels(K: Any, signs: Any, shares: Any, nu: float) -> bool:
    """Whether Clarabel finds a ν-SVM's ‖w‖ to be under 2·10⁻⁶·ν, on a factor of K."""
    import cvxpy as cp

    R, order, rank, _ = linalg.lapack.dpstrf(K.T, tol=_UNRESOLVED**2, overwrite_a=True)
    signs, n = signs[order - 1], len(K)
    a = cp.Variable(n, nonneg=True)  # In units of ν/n.
    square = cp.sum_squares((np.triu(R[:rank]) * signs) @ a)
    limits = [a <= shares[order - 1] * n / nu, signs @ a == 0, cp.sum(a) == n]
    return bool(
        cp.Problem(cp.Minimize(square), limits).solve("CLARABEL") < (2 * _UNRESOLVED * n) ** 2
    )


def _cancelling_share(X: Any, signs: Any, weights: Any, kernel: str) -> float:
    """The largest Σaᵢ with 0 ≤ a ≤ the weights' shares, Σaᵢyᵢφ(xᵢ) = 0 and, given signs, Σaᵢyᵢ = 0.

    It uses none of convexsvm's code. It is 0 if the kernel has too many monomials to tell.
    """
    if kernel == "rbf":  # Only copies of a row can cancel.
        copies = np.unique(X, axis=0, return_inverse=True)[1]
        by_sign = [np.bincount(copies, weights * (signs == sign)) for sign in (1, -1)]
        return float(2 * np.minimum(*by_sign).sum() / weights.sum())
    if kernel == "poly":
        if math.comb(X.shape[1] + 2, 3) > _MOST_MONOMIALS:
            return 0.0
        X = PolynomialFeatures((3, 3), include_bias=False).fit_transform(X)
    if signs is not None:
        X = signs[:, None] * np.column_stack([X - X.mean(axis=0), np.ones(len(X))])
    basis = linalg.orth(X / np.maximum(np.abs(X).max(axis=0), 1e-300)).T
    bounds = np.column_stack([np.zeros(len(X)), weights / weights.mean()])
    best = optimize.linprog(-np.ones(len(X)), A_eq=basis, b_eq=0 * basis[:, 0], bounds=bounds)
    return float(-best.fun / len(X)) if best.success else 0.0


def _prepare() -> None:
    warnings.simplefilter("ignore")
    threadpool_limits(1)


class _Worker:
    """A process that fits, and is replaced when a cap has ended it."""

    def __init__(self) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["sklearn.svm", "numba", "convexsvm.estimators.base"])
        self._start()

    def _start(self) -> None:
        self.pool = ProcessPoolExecutor(1, self._context, _prepare)

    def run(self, work: Callable[[Drawn, float], Row], problem: Drawn, cap: float) -> Row:
        try:
            return self.pool.submit(work, problem, cap).result()
        except BrokenProcessPool:
            self._start()
            return {"status": "capped", "seconds": cap}


def run(problems: Iterable[Drawn], cap: float = CAP) -> list[Row]:
    """A row for each problem. The namesake runs only while it might still be the faster."""
    ours, namesake = _Worker(), _Worker()
    rows = []
    for problem in problems:
        row = {"seed": problem.seed, "problem": str(problem), "plain": problem.is_plain}
        row |= ours.run(_ours, problem, cap)
        if row["seconds"] > _QUICK:
            theirs = namesake.run(_namesake, problem, row["seconds"])
            if theirs["status"] != "capped" and theirs["seconds"] < row["seconds"]:
                row["scikit-learn"] = theirs["seconds"]
                row["times slower"] = row["seconds"] / theirs["seconds"]
        if _badness(row):
            print(*(_short(value) for value in row.values()), sep="  ", file=sys.stderr)
        rows.append(row)
    for worker in (ours, namesake):
        worker.pool.shutdown()
    return rows


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _is_far_slower(row: Row) -> bool:
    return row["seconds"] > _TOLERABLE and row.get("times slower", 0) > _MOST_TIMES_SLOWER


def _badness(row: Row) -> float:
    """0 for a problem that meets every aim. Otherwise the seconds lost, and more if undecided."""
    lost = row["seconds"] - row.get("scikit-learn", row["seconds"])
    return float(lost + 100 * (row["status"] not in DECIDED) + (row.get("share of memory", 0) > 1))


def figures(rows: list[Row]) -> list[Row]:
    """How many of the problems meet each aim."""
    plain = [row for row in rows if row["plain"]]
    aims: list[tuple[str, list[Row], Callable[[Row], bool]]] = [
        ("optimal or rightly refused", rows, lambda row: row["status"] in DECIDED),
        (
            "the same, at the defaults on scaled columns",
            plain,
            lambda row: row["status"] in DECIDED,
        ),
        ("within the namesake's time or 20 ms", rows, lambda row: "times slower" not in row),
        ("within five times that time or 0.2 s", rows, lambda row: not _is_far_slower(row)),
        ("within the memory allowed", rows, lambda row: row.get("share of memory", 0) <= 1),
    ]
    return [
        {"aim": aim, "problems": len(among), "met by": met, "%": 100 * met / max(len(among), 1)}
        for aim, among, meets in aims
        for met in [sum(map(meets, among))]
    ]


def worst(rows: list[Row]) -> list[Row]:
    """The problems that miss an aim by most."""
    missing = sorted(filter(_badness, rows), key=_badness, reverse=True)
    shown = ["seed", "problem", "status", "seconds", "scikit-learn", "times slower", "MB"]
    return [{key: row.get(key, "") for key in shown} for row in missing[:_LISTED]]
