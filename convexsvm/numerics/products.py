"""Products with a tall matrix X, dense or sparse, split over the threads when it is large.

They are Xv, Xᵀv, and the weighted sums of zzᵀ that make a Hessian, where z is a row and a 1.
The compiled loops count with `np.uint64`, which spares each access a test for a negative index.
"""

import functools
import math
import operator
from typing import Any

import numpy as np
from scipy.linalg import blas

from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    flat_rows,
    is_dense,
    slices,
    stored_entries,
)
from convexsvm.numerics.jit import compiled, fused
from convexsvm.numerics.threads import parallel_map

# Tuning: sizes of X, in entries.
_WORTH_SPLITTING = 1_000_000  # Waking a thread takes as long as reading half of these.
_WORTH_SKIPPING = 20_000  # Below it, reading every row is quicker than skipping those of weight 0.
_SKIPPING_COST = 60  # A row that is picked out costs so many entries more than it does in BLAS.


def _work(X: Matrix) -> int:
    """The cost of a pass over X, where a sparse entry counts double because of its index."""
    return stored_entries(X) * (1 if is_dense(X) else 2)


def _pieces(X: Matrix) -> list[slice]:
    """Ranges of rows for the threads. They are few, since each costs a turn at Python's lock."""
    count = 2 ** (1 + (stored_entries(X) // (3 * _WORTH_SPLITTING)).bit_length() // 2)
    return list(slices(X.shape[0], -(-X.shape[0] // count)))


@fused
def _sparse_product(values: Floats, columns: Any, starts: Any, vector: Floats, out: Floats) -> None:
    for row in range(len(out)):
        # Two sums hide the latency of addition. Vector gathers are slower than this.
        k, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        one = np.uint64(1)
        even = odd = 0.0
        while k + one < stop:
            even += values[k] * vector[columns[k]]
            odd += values[k + one] * vector[columns[k + one]]
            k += one + one
        out[row] = even + odd + (values[k] * vector[columns[k]] if k < stop else 0.0)


def product(X: Matrix, vector: Floats) -> Floats:
    """X @ vector."""
    if is_dense(X) and X.size < _WORTH_SPLITTING:
        return np.asarray(X @ vector)
    out = np.empty(X.shape[0])
    if _work(X) < _WORTH_SPLITTING:
        _sparse_product(*flat_rows(X), vector, out)
        return out

    def multiply(rows: slice) -> None:
        if is_dense(X):
            np.dot(X[rows], vector, out=out[rows])
        else:
            values, columns, starts = flat_rows(X)
            _sparse_product(values, columns, starts[rows.start :], vector, out[rows])

    parallel_map(multiply, _pieces(X))
    return out


@fused
def _add_rows(
    values: Floats, columns: Any, starts: Any, weights: Floats, first: int, out: Floats
) -> None:
    for row in range(len(weights)):
        weight = weights[row]
        if weight == 0.0:
            continue
        if columns is None:
            entries = values[(first + row) * len(out) :]
            for j in range(len(out)):
                out[j] += weight * entries[j]
        else:
            for k in range(np.uint64(starts[first + row]), np.uint64(starts[first + row + 1])):
                out[columns[k]] += weight * values[k]


def weighted_sum(X: Matrix, weights: Floats) -> Floats:
    """weights @ X. Rows of weight 0 are skipped, if that is quicker."""
    dense = is_dense(X)
    if dense and X.size < _WORTH_SKIPPING:
        return np.asarray(weights @ X)
    share = np.count_nonzero(weights != 0) / (len(weights) or 1)
    reads_all = dense and share * (X.shape[1] + _SKIPPING_COST) > X.shape[1]

    def add(rows: slice) -> Floats:
        if reads_all:
            return np.asarray(np.dot(weights[rows], X[rows]))
        total = np.zeros(X.shape[1])
        _add_rows(*flat_rows(X), weights[rows], rows.start, total)
        return total

    if _work(X) * (reads_all or share) <= _WORTH_SPLITTING:
        return add(slice(0, X.shape[0]))
    return functools.reduce(operator.iadd, parallel_map(add, _pieces(X)))


@fused
def _combine_dense_rows(
    values: Floats, columns: Any, starts: Any, rows: Indices, B: Floats, out: Floats
) -> None:
    for position, row in enumerate(rows):
        target, k, stop = out[position], starts[row], starts[row + 1]
        while k + 4 <= stop:  # Four at a time spares three quarters of the traffic on the target.
            a, b, c, d = values[k], values[k + 1], values[k + 2], values[k + 3]
            of_a, of_b = B[columns[k]], B[columns[k + 1]]
            of_c, of_d = B[columns[k + 2]], B[columns[k + 3]]
            for j in range(len(target)):
                target[j] += a * of_a[j] + b * of_b[j] + c * of_c[j] + d * of_d[j]
            k += 4
        for last in range(k, stop):
            a, of_a = values[last], B[columns[last]]
            for j in range(len(target)):
                target[j] += a * of_a[j]


@compiled
def _combine_sparse_rows(
    values: Floats, columns: Any, starts: Any, rows: Indices, B: Any, out: Floats
) -> None:
    values_of_B, columns_of_B, starts_of_B = B
    for position in range(len(rows)):
        target = out[position]
        for k in range(starts[rows[position]], starts[rows[position] + 1]):
            value, row = values[k], columns[k]
            for j in range(np.uint64(starts_of_B[row]), np.uint64(starts_of_B[row + 1])):
                target[columns_of_B[j]] += value * values_of_B[j]


def sparse_rows_times(A: Matrix, rows: Indices, B: Matrix) -> Floats:
    """A[rows] @ B for a sparse A, as a dense array. A dense B must be C-ordered."""
    out = np.zeros((len(rows), B.shape[1]), B.dtype)
    if is_dense(B):
        _combine_dense_rows(*flat_rows(A), rows, B, out)
    else:  # SciPy's product takes three times as long, since it makes a sparse result.
        _combine_sparse_rows(*flat_rows(A), rows, flat_rows(B), out)
    return out


def margins_at(X: Matrix, y: Floats, theta: Floats) -> Floats:
    """Each row's margin yᵢ(w·xᵢ + b), where θ is w with b appended.

    This is linear in θ, so for a direction it gives the margins' derivatives along it.
    """
    margins = product(X, theta[:-1])
    margins += theta[-1]
    margins *= y
    return margins


def sum_with_ones(X: Matrix, weights: Floats) -> Floats:
    """Σ weights[i]·(xᵢ, 1), which is `weighted_sum` with the sum of the weights appended."""
    total = np.empty(X.shape[1] + 1)
    total[:-1] = weighted_sum(X, weights)
    total[-1] = weights.sum()
    return total


def times_columns(X: Matrix, columns: Floats) -> Floats:
    """X @ columns."""
    if not is_dense(X) or X.size < _WORTH_SPLITTING:
        return np.asarray(X @ columns)
    return np.vstack(parallel_map(lambda rows: X[rows] @ columns, _pieces(X)))


def weighted_sums(X: Matrix, weights: Floats) -> Floats:
    """Xᵀ @ weights, which has a `weighted_sum` for each column of the weights."""
    if not is_dense(X) or X.size < _WORTH_SPLITTING or X.shape[0] < 4 * X.shape[1]:
        return np.asarray((weights.T @ X).T)
    return np.asarray(sum(parallel_map(lambda rows: weights[rows].T @ X[rows], _pieces(X)))).T


# Tuning: these choose how the same terms are added.
_SPARSE = 0.15  # The share of entries stored. Below it, products are added entry by entry.
_LEAST_PIECE_ROWS = 1024  # A thread gathers this many rows at once,
_PIECE_ENTRIES = 2**17  # or this many entries if that is more.
_BATCH_ENTRIES = 2**20  # Of the threads' partial sums that are held at once.


@fused
def _gather(
    values: Floats,
    columns: Any,
    starts: Any,
    places: Any,
    rows: Indices,
    factors: Floats,
    Z: Floats,
) -> None:
    """Write factors[k]·z into Z[k] for each of the rows. Column j of X is places[j] of Z."""
    last = Z.shape[1] - 1
    for position in range(len(rows)):
        target, factor = Z[position], factors[position]
        start = np.uint64(starts[rows[position]])
        count = np.uint64(starts[rows[position] + 1]) - start
        if columns is None and last == len(places):
            for j in range(count):
                target[j] = factor * values[start + j]
        else:
            target[:] = 0.0
            for k in range(count):
                column = k if columns is None else np.uint64(columns[start + k])
                target[places[column]] += factor * values[start + k]  # An unused column adds 0.
        target[last] = factor


@fused
def _add_sparse(
    values: Floats,
    columns: Any,
    starts: Any,
    places: Any,
    rows: Indices,
    weights: Floats,
    upper: Floats,
) -> None:
    """Add weight·zzᵀ for some rows of a CSR matrix, whose column j is places[j] of `upper`."""
    last = len(upper) - 1
    for position in range(len(rows)):
        stop = np.uint64(starts[rows[position] + 1])
        for k in range(np.uint64(starts[rows[position]]), stop):
            target = upper[places[columns[k]]]
            scaled = weights[position] * values[k]
            for other in range(k, stop):
                target[places[columns[other]]] += scaled * values[other]
            target[last] += scaled
        upper[last, last] += weights[position]


class Moments:
    """The upper triangle of Σ weight·zzᵀ, without the columns of X that are all 0.

    Attributes:
        columns: The columns of X that z has.
        upper: The sum so far. Its entries below the diagonal mean nothing.
        precision: That in which many rows are multiplied. float32 takes half the time.
    """

    def __init__(self, X: Matrix, used_columns: Mask) -> None:
        self._X = X
        self.precision: type = np.float64
        self.columns = used_columns.nonzero()[0]
        self._places = np.maximum(np.cumsum(used_columns) - 1, 0).astype(np.uint32)
        self._scatter = not is_dense(X) and X.nnz < _SPARSE * X.shape[0] * len(self.columns)
        self.upper = np.zeros((len(self.columns) + 1,) * 2)

    def gather(self, rows: Indices, factors: Floats, precision: type = np.float64) -> Floats:
        """The dense matrix whose row k is factors[k] times the z of rows[k]."""
        Z: Floats = np.empty((len(rows), len(self.upper)), precision)
        _gather(*flat_rows(self._X), self._places, rows, factors, Z)
        return Z

    def add(self, rows: Indices, weights: Floats) -> None:
        """Add weights[k]·zzᵀ for each of the rows. A weight may be negative."""
        if self._scatter:
            _add_sparse(*flat_rows(self._X), self._places, rows, weights, self.upper)
        elif weights.min(initial=0.0) == 0:
            self._add_squares(rows, np.sqrt(weights), 1.0)
        else:
            for sign in (1.0, -1.0):
                side = sign * weights > 0
                self._add_squares(rows[side], np.sqrt(sign * weights[side]), sign)

    def _add_squares(self, rows: Indices, roots: Floats, sign: float) -> None:
        """Add sign·ZᵀZ, where row k of Z is roots[k] times the z of rows[k]."""
        size = len(self.upper)
        piece_rows = max(_LEAST_PIECE_ROWS, _PIECE_ENTRIES // size)

        def square(piece: slice) -> Floats:
            Z = self.gather(rows[piece], roots[piece], self.precision)
            return Z.T @ Z

        if 2 * len(rows) > piece_rows:
            count = 2 * math.ceil(len(rows) / (2 * piece_rows))  # Even, to keep two threads busy.
            pieces = list(slices(len(rows), math.ceil(len(rows) / count)))
            for batch in slices(len(pieces), max(2, _BATCH_ENTRIES // size**2)):
                for part in parallel_map(square, pieces[batch]):
                    (np.add if sign > 0 else np.subtract)(self.upper, part, out=self.upper)
        elif len(rows):  # BLAS adds these in place, but holds Python's lock while it does.
            Z = self.gather(rows, roots)
            blas.dsyrk(sign, Z.T, 1.0, self.upper.T, lower=1, overwrite_c=1)
