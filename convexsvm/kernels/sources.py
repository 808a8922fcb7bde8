"""Where compiled code gets a kernel's values: from the points, or from a matrix computed before."""

from __future__ import annotations

import time

import numpy as np

from convexsvm.kernels import rows
from convexsvm.kernels.functions import RBF, Laplacian, Linear, Polynomial, Precomputed
from convexsvm.kernels.rows import KernelSource
from convexsvm.kernels.semidefinite import KernelDefects
from convexsvm.kernels.stored_gram import HeldRows, symmetric_block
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
from convexsvm.numerics.threads import parallel_map
from convexsvm.problem.points import Points

# Tuning: sparse rows are made dense if that takes no more than so many entries, and if they are
# narrow or if at least this share of the entries is stored.
_MOST_DENSE_ENTRIES = 8_000_000
_NARROW = 300
_WELL_FILLED = 0.02
_MOST_PRODUCTS = 7.5e9  # Tuning: in one member's matrix. Beyond that, BLAS is needed.
_ROWS_AT_ONCE = 64  # It must be even.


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
    K, features = aligned(n + n % 2, n + -n % 8), rows.room_for_features(source, n)
    rows.gather_features(source, distinct, features)

    def fill(part: slice) -> None:
        if time.time() > deadline:
            raise TimeoutError
        rows.fill_rows(
            source, distinct, features, np.arange(part.start, part.stop), K[part.start :]
        )

    parallel_map(fill, slices(n, _ROWS_AT_ONCE), serial=n <= 4 * _ROWS_AT_ONCE)
    return HeldRows(K[:n], place, None)


def _stored(K: Floats, lengths: Floats, relative: float, absolute: float) -> KernelSource:
    return KernelSource(rows.STORED, K, 0.0, 0.0, 1, lengths, relative, absolute)


def _from_points(points: Points) -> KernelSource | None:
    """The source that computes a built-in kernel from dense points, if they can be had."""
    kernel, X = points.kernel, points.X
    errors = _entry_errors(points, None, by_fours=True)
    if errors is None or not (is_dense(X) or _is_nearly_dense(X)):
        return None
    if isinstance(kernel, Polynomial):
        formula = rows.POLYNOMIAL, kernel.gamma, kernel.coef0, kernel.degree
    elif isinstance(kernel, RBF | Laplacian):
        formula = rows.RBF if isinstance(kernel, RBF) else rows.LAPLACIAN, kernel.gamma, 0.0, 1
    else:
        formula = rows.POLYNOMIAL, 1.0, 0.0, 1
    return KernelSource(formula[0], to_dense(X), *formula[1:], points.lengths, *errors)


def _is_narrow(points: Points) -> bool:
    """Whether rows.py computes a built-in kernel's whole matrix. On wide rows BLAS is faster."""
    X = points.X
    return bool(X.shape[1] <= _NARROW and (is_dense(X) or _is_nearly_dense(X)))


def _is_nearly_dense(X: Matrix) -> bool:
    n, d = X.shape
    filled = d <= _NARROW or stored_entries(X) >= _WELL_FILLED * n * d
    return bool(filled and n * d <= _MOST_DENSE_ENTRIES)


def _entry_errors(
    points: Points, expansion: Floats | None, *, by_fours: bool
) -> tuple[float, float] | None:
    """A built-in kernel's `relative_error` and `absolute_error`. See certificate/rounding.py.

    In exp(−t), the error of t is at most δ·(t + 2‖a‖²), where ‖a‖² is 0 unless the distance is
    expanded. And t·exp(−t) ≤ 2·exp(−t) + exp(−3), whatever t is. Each factor has room to spare.
    `by_fours` says that rows.py adds up the features, four at a time, which rounds less.
    """
    kernel, width = points.kernel, min(points.X.shape[1], 2 * longest_row(points.X))
    if by_fours:
        width = min(width, points.X.shape[1] // 4 + 4)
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
