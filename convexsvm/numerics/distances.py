"""Distances and inner products between rows, by ways that lose no digits far from the origin."""

from typing import Any

import numpy as np

from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    Floats,
    Matrix,
    dense_on_used_columns,
    flat_rows,
    is_dense,
    power_of_two,
    slices,
    squared_row_norms,
    to_dense,
)
from convexsvm.numerics.jit import fused
from convexsvm.numerics.products import sparse_rows_times

# Correctness: rows of whole numbers that are no longer than this have exact squared distances.
_LONGEST_EXACT = 2.0**25
_MOST_MADE_DENSE = 2**20  # Tuning: entries.
_MOST_MERGED = 16  # Tuning: more sparse rows than these repay making the others dense.


@fused
def _add_distances(A: Floats, B_transposed: Floats, squared: bool, out: Floats) -> None:
    for i in range(A.shape[0]):
        total = out[i]
        for k in range(A.shape[1]):
            value, others = A[i, k], B_transposed[k]
            for j in range(len(others)):
                difference = abs(value - others[j])
                total[j] += difference * difference if squared else difference


@fused
def _merge_distances(A: tuple[Any, ...], B: tuple[Any, ...], squared: bool, out: Floats) -> None:
    """Walk along two sparse rows together. A and B are as from `flat_rows`."""
    (a_values, a_columns, a_starts), (b_values, b_columns, b_starts) = A, B
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            p, p_end = np.uint64(a_starts[i]), np.uint64(a_starts[i + 1])
            q, q_end = np.uint64(b_starts[j]), np.uint64(b_starts[j + 1])
            total = 0.0
            while p < p_end and q < q_end:
                in_a, in_b = a_columns[p] <= b_columns[q], b_columns[q] <= a_columns[p]
                difference = abs(a_values[p] * in_a - b_values[q] * in_b)
                total += difference * difference if squared else difference
                p += np.uint64(in_a)
                q += np.uint64(in_b)
            for k in range(p, p_end):
                total += a_values[k] * a_values[k] if squared else abs(a_values[k])
            for k in range(q, q_end):
                total += b_values[k] * b_values[k] if squared else abs(b_values[k])
            out[i, j] = total


def distances(A: Matrix, B: Matrix, *, squared: bool) -> Floats:
    """Squared Euclidean distances, or else Manhattan distances."""
    out = np.zeros((A.shape[0], B.shape[0]))
    if len(out) <= _MOST_MERGED and not (is_dense(A) or is_dense(B)):
        _merge_distances(flat_rows(A), flat_rows(B), squared, out)
        return out
    A = to_dense(A) if len(out) <= _MOST_MERGED else A
    # A few columns at a time stay in cache, and keep a wide sparse matrix from filling memory.
    for columns in slices(A.shape[1], 64 if is_dense(A) and is_dense(B) else 4096):
        left, right = dense_on_used_columns(A[:, columns], B[:, columns])
        _add_distances(
            np.array(left, order="C"), np.require(right.T, None, ["C", "W"]), squared, out
        )
    return out


def precise_measure(A: Matrix, B: Matrix, measure: int) -> Floats:
    """One of `compensated`'s measures for each pair of rows, with shape (2, len(A), len(B))."""
    sparse = not (is_dense(A) or is_dense(B))
    if not sparse:
        A, B = to_dense(A), to_dense(B)
    fits = not sparse or B.shape[0] * B.shape[1] <= _MOST_MADE_DENSE
    if fits and measure != compensated.MANHATTAN_DISTANCE:
        exact = _with_no_rounding(A, B, measure)
        if exact is not None:
            return exact
    if sparse:
        return compensated.sparse_pairwise(A, B, measure)
    return compensated.pairwise(np.ascontiguousarray(A), np.ascontiguousarray(B.T), measure)


def _with_no_rounding(A: Matrix, B: Matrix, measure: int) -> Floats | None:
    """`precise_measure` from a plain matrix product, or None if that might round.

    Counts, pixels and one-hot columns are small multiples of one power of two. Their products and
    all the partial sums are then whole multiples of its square, under 2⁵³ of it, and so exact.
    """
    of_A, of_B = squared_row_norms(A), squared_row_norms(B)
    longest = np.sqrt(max(of_A.max(initial=0.0), of_B.max(initial=0.0)))
    if not 1e-100 < longest < 1e100:
        return None
    unit = power_of_two(longest) / _LONGEST_EXACT
    for X in A, B:
        values = flat_rows(X)[0]
        if (np.rint(values / unit) * unit != values).any():
            return None
    out = np.zeros((2, len(of_A), len(of_B)))
    if is_dense(A):
        out[0] = A @ B.T
    else:
        out[0] = sparse_rows_times(A, np.arange(len(of_A)), B.T.toarray(order="C"))
    if measure == compensated.SQUARED_DISTANCE:
        out[0] *= -2
        out[0] += of_A[:, None]
        out[0] += of_B
    return out
