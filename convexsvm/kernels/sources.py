"""Whole rows of a kernel matrix, for small problems and for many solves on the same points.

Compiled code reads a `KernelSource` through `fill_rows`, which computes a built-in kernel's values
from the points, or looks them up in a stored matrix. `kernel_source` chooses between the two, and
bounds the values' rounding errors for the certificate. `sharing_kernel` stores the matrix once for
a series of solves.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from convexsvm.kernels.functions import RBF, Laplacian, Linear, Polynomial, Precomputed
from convexsvm.kernels.gram import HeldRows, symmetric_block
from convexsvm.kernels.semidefinite import KernelDefects
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    aligned,
    groups,
    is_dense,
    longest_row,
    slices,
    stored_entries,
    to_dense,
)
from convexsvm.numerics.compensated import two_sum
from convexsvm.numerics.exponential import exp
from convexsvm.numerics.jit import fused
from convexsvm.numerics.threads import parallel_map, using_threads
from convexsvm.problem import checks
from convexsvm.problem.points import Points
from convexsvm.problem.svm import AnyProblem, on_points

_STORED, _POLYNOMIAL, _RBF, _LAPLACIAN = range(4)

# Tuning: sparse rows are made dense if that takes no more than so many entries, and if they are
# narrow or if at least this share of the entries is stored.
_MOST_DENSE_ENTRIES = 8_000_000
_NARROW = 300
_WELL_FILLED = 0.02
_MOST_PRODUCTS = 7.5e9  # Tuning: in one member's matrix. Beyond that, BLAS is needed.
_ROWS_AT_ONCE = 64  # It must be even.

# Tuning: features. `_entry_errors` allows for both numbers.
_MOST_AT_ONCE = 256  # More are added up in stages,
_STAGE = 32  # of so many each.


class KernelSource(NamedTuple):
    """Where kernel values come from, and how accurate they are.

    Attributes:
        kind: One of the four above. The linear kernel is a polynomial.
        table: The points, one in each row. If the kind is _STORED, their kernel matrix.
        gamma, coef0, degree: The kernel's parameters.
        lengths: For each point a number Lᵢ such that |Kᵢⱼ| ≤ LᵢLⱼ. As a rule it is ‖φᵢ‖.
        relative_error, absolute_error: A value as given here is within
            relative_error·|Kᵢⱼ| + absolute_error·LᵢLⱼ of the true one.
    """

    kind: int
    table: Floats
    gamma: float
    coef0: float
    degree: int
    lengths: Floats
    relative_error: float
    absolute_error: float


def room_for_features(source: KernelSource, n_points: int) -> Floats:
    """An array for `gather_features`. Its shape is padded, so that no loop has a remainder."""
    d = 0 if source.kind == _STORED else source.table.shape[1]
    return aligned(d + -d % 4, n_points + -n_points % 8)


@fused
def gather_features(source: KernelSource, points: Indices, features: Floats) -> None:
    """Write the points as columns, with 0 for the padding."""
    X, n = source.table, len(points)
    d = min(X.shape[1], len(features))
    for j in range(n + -n % 8):
        point, known = np.uint64(points[min(j, n - 1)]), d if j < n else 0
        for k in range(known):
            features[k, j] = X[point, k]
        for k in range(known, len(features)):
            features[k, j] = 0.0


@fused
def fill_rows(
    source: KernelSource, points: Indices, features: Floats, wanted: Indices, out: Floats
) -> None:
    """Write k(points[wanted[i]], points[j]) to out[i, j], once `gather_features` has run.

    `out` must have room for an even number of rows, and for a multiple of eight columns.
    """
    n, kind = len(points), source.kind
    if kind == _STORED:
        for i in range(len(wanted)):
            stored = source.table[points[wanted[i]]]
            for j in range(n):
                out[i, j] = stored[np.uint64(points[j])]
        return
    n += -n % 8
    for i in range(len(wanted) + len(wanted) % 2):
        for j in range(n):
            out[i, j] = 0.0
    if len(features) > _MOST_AT_ONCE:
        _add_in_stages(kind, features, wanted, n, out)
    else:
        _add_features(kind, features, wanted, n, out)
    gamma, coef0, degree = source.gamma, source.coef0, source.degree
    for i in range(len(wanted)):
        if kind != _POLYNOMIAL:
            for j in range(n):
                out[i, j] = exp(-gamma * out[i, j])
        elif degree <= 3:  # The usual powers need no inner loop, so they vectorise.
            for j in range(n):
                base = gamma * out[i, j] + coef0
                out[i, j] = base * (base if degree > 1 else 1.0) * (base if degree > 2 else 1.0)
        else:
            for j in range(n):
                out[i, j] = base = gamma * out[i, j] + coef0
                for _ in range(degree - 1):
                    out[i, j] *= base


@fused
def _add_features(kind: int, features: Floats, wanted: Indices, n: int, out: Floats) -> None:
    """Add these features' share of each inner product or distance to the first n columns."""
    # Two rows and four features at a time keep the arithmetic ahead of the memory.
    for k in range(0, len(features), 4):
        for i in range(0, len(wanted), 2):
            first, second = wanted[i], wanted[min(i + 1, len(wanted) - 1)]
            a0, a1 = features[k, first], features[k + 1, first]
            a2, a3 = features[k + 2, first], features[k + 3, first]
            b0, b1 = features[k, second], features[k + 1, second]
            b2, b3 = features[k + 2, second], features[k + 3, second]
            for j in range(n):
                x = features[k, j], features[k + 1, j], features[k + 2, j], features[k + 3, j]
                out[i, j] += _four_features(kind, (a0, a1, a2, a3), x)
                out[i + 1, j] += _four_features(kind, (b0, b1, b2, b3), x)


@fused
def _add_in_stages(kind: int, features: Floats, wanted: Indices, n: int, out: Floats) -> None:
    """`_add_features`, with an error that does not grow with their number.

    What is lost when a stage joins the total is carried into the next stage, as in Kahan's sum.
    """
    stage = np.empty((_ROWS_AT_ONCE, n))
    for first in range(0, len(wanted), _ROWS_AT_ONCE):
        some = wanted[first : first + _ROWS_AT_ONCE]
        for i in range(len(some) + len(some) % 2):
            for j in range(n):
                stage[i, j] = 0.0
        for k in range(0, len(features), _STAGE):
            _add_features(kind, features[k : k + _STAGE], some, n, stage)
            for i in range(len(some)):
                total, part = out[first + i], stage[i]
                for j in range(n):
                    total[j], part[j] = two_sum(total[j], part[j])


@fused
def _four_features(kind: int, a: tuple[float, ...], x: tuple[float, ...]) -> float:
    """Four features' share of an inner product, a squared distance or a Manhattan distance."""
    if kind == _POLYNOMIAL:
        return a[0] * x[0] + a[1] * x[1] + a[2] * x[2] + a[3] * x[3]
    d0, d1, d2, d3 = a[0] - x[0], a[1] - x[1], a[2] - x[2], a[3] - x[3]
    if kind == _RBF:
        return d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
    return abs(d0) + abs(d1) + abs(d2) + abs(d3)


def kernel_source(
    points: Points, defects: KernelDefects, widths: list[int], memory: float, seconds: float
) -> tuple[KernelSource | None, Indices]:
    """The source for members with so many points each, and each point's number in it.

    Copies of a point get one number. There is no source if a matrix would have to be computed that
    takes over half of the memory or of the seconds, or of which the members need only a little.
    """
    kernel, originals = points.kernel, points.originals
    stored = points.stored_gram
    if isinstance(kernel, Precomputed):
        return _stored(points.X, points.lengths, 0.0, 0.0), points.landmarks[originals]
    if stored is None and (source := _from_points(points)):
        if max(widths) ** 2 * points.X.shape[1] <= _MOST_PRODUCTS:
            return source, originals
        if not points.linear:  # On so wide rows, the error bars of BLAS's values are too long.
            return None, originals
    if stored is None:
        n = int(originals.max()) + 1
        if 16.0 * n * n > memory or 8 * int(np.dot(widths, widths)) < n * n:
            return None, originals
        try:
            stored = whole_matrix(points, time.time() + seconds / 2)
        except TimeoutError:
            return None, originals
    assert isinstance(stored, HeldRows)
    lengths = np.empty(len(stored.K))
    lengths[stored.place] = points.lengths
    errors = _entry_errors(points, stored.expansion, by_fours=_is_narrow(points))
    if errors is None:  # A user's function is exact, but for being made symmetric.
        errors = EPS, defects.asymmetry
    return _stored(stored.K, lengths, *errors), stored.place


def whole_matrix(
    points: Points, deadline: float = np.inf, classes: Indices | None = None
) -> HeldRows:
    """All of the kernel matrix. Raises TimeoutError at the deadline, which is by `time.time`.

    If the rows have `classes`, each is stored together, so that a pair reads little of a row.
    """
    distinct, place = groups(points.originals)
    if classes is not None:
        order = classes[distinct].argsort(kind="stable")
        distinct, place = distinct[order], order.argsort()[place]
    source = _from_points(points) if _is_narrow(points) else None
    if source is None:
        gram = points.gram()
        return HeldRows(symmetric_block(gram, distinct, deadline), place, gram.expansion)
    n = len(distinct)
    K, features = aligned(n + n % 2, n + -n % 8), room_for_features(source, n)
    gather_features(source, distinct, features)

    def fill(part: slice) -> None:
        if time.time() > deadline:
            raise TimeoutError
        fill_rows(source, distinct, features, np.arange(part.start, part.stop), K[part.start :])

    parallel_map(fill, slices(n, _ROWS_AT_ONCE), serial=n <= 4 * _ROWS_AT_ONCE)
    return HeldRows(K[:n], place, None)


def _stored(K: Floats, lengths: Floats, relative: float, absolute: float) -> KernelSource:
    return KernelSource(_STORED, K, 0.0, 0.0, 1, lengths, relative, absolute)


def _from_points(points: Points) -> KernelSource | None:
    """The source that computes a built-in kernel from dense points, if they can be had."""
    kernel, X = points.kernel, points.X
    errors = _entry_errors(points, None, by_fours=True)
    if errors is None or not _can_be_dense(X):
        return None
    if isinstance(kernel, Polynomial):
        formula = _POLYNOMIAL, kernel.gamma, kernel.coef0, kernel.degree
    elif isinstance(kernel, RBF | Laplacian):
        formula = _RBF if isinstance(kernel, RBF) else _LAPLACIAN, kernel.gamma, 0.0, 1
    else:
        formula = _POLYNOMIAL, 1.0, 0.0, 1
    return KernelSource(formula[0], to_dense(X), *formula[1:], points.lengths, *errors)


def _is_narrow(points: Points) -> bool:
    """Whether `fill_rows` is the quickest way to a whole matrix. On wide rows BLAS is."""
    return bool(points.X.shape[1] <= _NARROW and _can_be_dense(points.X))


def _can_be_dense(X: Matrix) -> bool:
    n, d = X.shape
    filled = d <= _NARROW or stored_entries(X) >= _WELL_FILLED * n * d
    return is_dense(X) or bool(filled and n * d <= _MOST_DENSE_ENTRIES)


def _entry_errors(
    points: Points, expansion: Floats | None, *, by_fours: bool
) -> tuple[float, float] | None:
    """A built-in kernel's `relative_error` and `absolute_error`. See certificate/rounding.py.

    In exp(−t), the error of t is at most δ·(t + 2‖a‖²), where ‖a‖² is 0 unless the distance is
    expanded. And t·exp(−t) ≤ 2·exp(−t) + exp(−3), whatever t is. Each factor has room to spare.
    `by_fours` says that `fill_rows` adds up the features, four at a time, which rounds less.
    """
    kernel, width = points.kernel, min(points.X.shape[1], 2 * longest_row(points.X))
    if by_fours:  # Joining the stages counts as two more additions.
        d = points.X.shape[1]
        width = min(width + 2, _STAGE // 4 + 6) if d > _MOST_AT_ONCE else min(width, d // 4 + 4)
    if isinstance(kernel, Polynomial | Linear):
        degree = kernel.degree if isinstance(kernel, Polynomial) else 1
        return 0.0, 0.51 * EPS * degree * (width + 3)
    if not isinstance(kernel, RBF | Laplacian):
        return None
    if expansion is None:
        delta, square = 0.51 * EPS * (width + 3), 0.0
    else:
        delta, square = EPS * (width + 9), float(expansion[:, 0].max())
    return 8 * EPS + delta * (3 + 2 * square), 0.05 * delta


@contextmanager
def sharing_kernel(
    problem: AnyProblem,
    memory_mb: float,
    deadline: float = math.inf,
    classes: Indices | None = None,
) -> Iterator[AnyProblem]:
    """Yield a copy of the problem. Until the block ends, it and its restatements share K.

    Nothing is stored for the linear kernel, or where K would take over half of the memory, or
    of the time until the deadline, which is by `time.time`. `classes` are as in `whole_matrix`.
    """
    memory = 1e6 * checks.number("memory_mb", memory_mb)
    form = problem._form
    if form.linear or form.points.stored_gram:
        yield problem
        return
    with using_threads():
        n_distinct = np.count_nonzero(np.bincount(form.originals))
        points = copy.copy(form.points)
        if 8.0 * n_distinct**2 <= memory / 2:
            with suppress(TimeoutError):
                halfway = (time.time() + deadline) / 2
                points.stored_gram = whole_matrix(form.points, halfway, classes)
    try:
        yield on_points(problem, points)
    finally:
        points.stored_gram = None
