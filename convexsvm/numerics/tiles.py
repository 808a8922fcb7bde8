"""Loops over a tile of a kernel matrix: the distances behind it, and weighted sums along its rows.

A *tile* is a block that fits in the processor's cache. Distances are found in ways that lose no
digits far from the origin.

A sum's error bound is proportional to its *depth*: the most additions that one term passes through.
In an unknown order, k terms have the depth k. Dealt out among b partial sums, they have k/b + b.
The partial sums are independent of each other, so they fill the lanes of vector instructions.
"""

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
from convexsvm.numerics.exponential import exp
from convexsvm.numerics.jit import compiled, fused, vectorised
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
    """Each pair of rows' inner product or distance, as a high and a low float.

    `measure` is one of the three in compensated.py. The shape is (2, len(A), len(B)).
    """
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


# Weighted sums along a tile's rows

_LANES = 32  # Partial sums.
_RUN = 16  # So many terms go to each lane.
MOST_TERMS = _LANES * _RUN
"""The most columns that a tile may have."""
DEPTH = _LANES + _RUN
"""The greatest depth of one tile's sum."""


@vectorised
def _total(terms: Floats) -> float:
    total = 0.0
    for j in range(len(terms)):
        total += terms[j]
    return total


@compiled
def _shallow_total(terms: Floats, lanes: Floats) -> float:
    """The sum of exactly `MOST_TERMS` terms. Loops of a fixed length are unrolled."""
    for lane in range(_LANES):
        total = 0.0
        for k in range(_RUN):
            total += terms[k * _LANES + lane]
        lanes[lane] = total
    return _total(lanes)


@vectorised
def _products(values: Floats, weights: Floats, terms: Floats) -> tuple[float, float]:
    """Write each term. Returns their sum in any order, and the sum of their sizes."""
    total = size = 0.0
    for j in range(len(values)):
        terms[j] = term = values[j] * weights[j]
        total += term
        size += abs(term)
    return total, size


@compiled
def add_products(tile: Floats, weights: Floats, sums: Floats) -> None:
    """Add tile @ weights to sums[:, 0], and |tile| @ |weights| to sums[:, 1]."""
    assert len(weights) <= MOST_TERMS
    terms, lanes = np.zeros(MOST_TERMS), np.empty(_LANES)
    for i in range(len(tile)):
        total, size = _products(tile[i], weights, terms)
        sums[i, 0] += _shallow_total(terms, lanes) if len(weights) > DEPTH else total
        sums[i, 1] += size


@vectorised
def _exponential_products(
    values: Floats, row_term: float, column_terms: Floats, weights: Floats, terms: Floats | None
) -> tuple[float, float]:
    """`_products` for the entries exp(values + row_term + column_terms).

    To save time, it either writes the terms or sums them.
    """
    total = size = values.dtype.type(0)
    for j in range(len(values)):
        term = exp(values[j] + (row_term + column_terms[j])) * weights[j]
        size += abs(term)
        if terms is None:
            total += term
        else:
            terms[j] = term
    return total, size


@compiled
def add_exponentials(
    tile: Floats, row_terms: Floats, column_terms: Floats, weights: Floats, sums: Floats
) -> None:
    """`add_products` for the entries exp(tile[i, j] + row_terms[i] + column_terms[j])."""
    assert len(weights) <= MOST_TERMS
    terms, lanes = np.zeros(MOST_TERMS), np.empty(_LANES)
    any_order = len(weights) <= DEPTH or tile.itemsize == 4  # No certificate rests on float32.
    for i in range(len(tile)):
        if any_order:
            total, size = _exponential_products(tile[i], row_terms[i], column_terms, weights, None)
        else:
            size = _exponential_products(tile[i], row_terms[i], column_terms, weights, terms)[1]
            total = _shallow_total(terms, lanes)
        sums[i, 0] += total
        sums[i, 1] += size
