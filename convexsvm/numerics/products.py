"""Products with a tall matrix, dense or sparse, split over the threads when it is large."""

from typing import Any

import numpy as np

from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    flat_rows,
    is_dense,
    slices,
    stored_entries,
)
from convexsvm.numerics.jit import vectorised
from convexsvm.numerics.threads import parallel_map

_ENTRIES_PER_PIECE = 2**19


def _pieces(X: Matrix, row_count: int) -> list[slice]:
    count = max(1, row_count * stored_entries(X) // (max(X.shape[0], 1) * _ENTRIES_PER_PIECE))
    count += count % 2 if count > 1 else 0
    return list(slices(row_count, max(1, -(-row_count // count))))


@vectorised
def _sparse_product(values: Floats, columns: Any, starts: Any, vector: Floats, out: Floats) -> None:
    for row in range(len(out)):
        total = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[k] * vector[columns[k]]
        out[row] = total


def product(X: Matrix, vector: Floats) -> Floats:
    """X @ vector."""
    if is_dense(X) and X.size < 2 * _ENTRIES_PER_PIECE:
        return np.asarray(X @ vector)
    out = np.empty(X.shape[0])

    def multiply(rows: slice) -> None:
        if is_dense(X):
            np.dot(X[rows], vector, out=out[rows])
        else:
            values, columns, starts = flat_rows(X)
            _sparse_product(values, columns, starts[rows.start :], vector, out[rows])

    parallel_map(multiply, _pieces(X, X.shape[0]))
    return out


@vectorised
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
    """weights @ X. Rows of weight 0 are not read."""
    arrays = (X.reshape(-1), None, None) if is_dense(X) else flat_rows(X)

    def add(rows: slice) -> Floats:
        total = np.zeros(X.shape[1])
        _add_rows(*arrays, weights[rows], rows.start, total)
        return total

    if stored_entries(X) < 2 * _ENTRIES_PER_PIECE:
        return add(slice(0, X.shape[0]))
    return np.asarray(np.sum(parallel_map(add, _pieces(X, X.shape[0])), axis=0))


@vectorised
def _add_sparse_moments(
    values: Floats, columns: Any, starts: Any, rows: Indices, weights: Floats, upper: Floats
) -> None:
    last = len(upper) - 1
    for position in range(len(rows)):
        stop = np.uint64(starts[rows[position] + 1])
        for k in range(np.uint64(starts[rows[position]]), stop):
            target, scaled = upper[columns[k]], weights[position] * values[k]
            for other in range(k, stop):
                target[columns[other]] += scaled * values[other]
            target[last] += scaled
        upper[last, last] += weights[position]


def second_moments(X: Matrix, rows: Indices, weights: Floats | None = None) -> Floats:
    """Σ weight·zzᵀ over the given rows, where z is the row with a 1 appended. Weights are ≥ 0."""
    size = X.shape[1] + 1
    if not is_dense(X) and X.nnz < 0.12 * X.shape[0] * X.shape[1]:
        upper = np.zeros((size, size))
        factors = np.ones(len(rows)) if weights is None else weights
        _add_sparse_moments(*flat_rows(X), rows, factors, upper)
        return upper + np.triu(upper, 1).T

    def moments(piece: slice) -> Floats:
        Z = np.empty((piece.stop - piece.start, size))
        Z[:, :-1] = X[rows[piece]] if is_dense(X) else X[rows[piece]].toarray()
        Z[:, -1] = 1.0
        if weights is not None:
            Z *= np.sqrt(weights[piece])[:, None]
        return Z.T @ Z

    pieces = list(slices(len(rows), max(512, 2**17 // size)))
    if len(pieces) == 1:
        return moments(pieces[0])
    total = np.zeros((size, size))
    for batch in slices(len(pieces), max(2, 2**22 // size**2)):
        for part in parallel_map(moments, pieces[batch]):
            total += part
    return total
