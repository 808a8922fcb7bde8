"""Sums of zzᵀ over some rows of a matrix, where z is the row with a 1 appended."""

from typing import Any

import numpy as np
from scipy.linalg import blas

from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, flat_rows, is_dense, slices
from convexsvm.numerics.jit import fused
from convexsvm.numerics.threads import parallel_map


@fused
def _gather_dense(X: Floats, kept: Indices, rows: Indices, factors: Floats, Z: Floats) -> None:
    for position in range(len(rows)):
        row, target, factor = X[rows[position]], Z[position], factors[position]
        if len(kept) == len(row):
            for j in range(len(row)):
                target[j] = factor * row[j]
        else:
            for j in range(len(kept)):
                target[j] = factor * row[kept[j]]
        target[len(kept)] = factor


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
    last = len(upper) - 1
    for position in range(len(rows)):
        stop = np.uint64(starts[rows[position] + 1])
        for k in range(np.uint64(starts[rows[position]]), stop):
            target, scaled = upper[places[columns[k]]], weights[position] * values[k]
            for other in range(k, stop):
                target[places[columns[other]]] += scaled * values[other]
            target[last] += scaled
        upper[last, last] += weights[position]


class Moments:
    """The upper triangle of Σ weight·zzᵀ, without the columns of X that are all 0."""

    def __init__(self, X: Matrix, used_columns: Mask) -> None:
        self._X, self.columns = X, used_columns.nonzero()[0]
        self._places = np.maximum(np.cumsum(used_columns) - 1, 0).astype(np.uint32)
        self._scatter = not is_dense(X) and X.nnz < 0.15 * X.shape[0] * len(self.columns)
        self.upper = np.zeros((len(self.columns) + 1,) * 2)

    def gather(self, rows: Indices, factors: Floats) -> Floats:
        """factors[k]·z for each of the rows."""
        Z = np.empty((len(rows), len(self.upper)))
        if is_dense(self._X):
            _gather_dense(self._X, self.columns, rows, factors, Z)
        else:
            _gather_dense(self._X[rows].toarray(), self.columns, np.arange(len(rows)), factors, Z)
        return Z

    def add(self, rows: Indices, weights: Floats) -> None:
        size = len(self.upper)
        if self._scatter:
            _add_sparse(*flat_rows(self._X), self._places, rows, weights, self.upper)
        elif len(rows) * size**2 < 300_000:
            Z = self.gather(rows, np.ones(len(rows)))
            self.upper += (Z.T * weights) @ Z
        else:
            self._add_squares(rows[weights > 0], weights[weights > 0], 1.0)
            self._add_squares(rows[weights < 0], -weights[weights < 0], -1.0)

    def _add_squares(self, rows: Indices, weights: Floats, sign: float) -> None:
        size, roots = len(self.upper), np.sqrt(weights)
        if len(rows) * size * (size + 60) < 1e7 or len(rows) < 400:
            if len(rows):
                blas.dsyrk(
                    sign, self.gather(rows, roots).T, 1.0, self.upper.T, lower=1, overwrite_c=1
                )
            return

        def square(piece: slice) -> Floats:
            Z = self.gather(rows[piece], roots[piece])
            return Z.T @ Z

        count = 2 * -(-len(rows) // (2 * max(1024, 2**17 // size)))
        pieces = list(slices(len(rows), -(-len(rows) // count)))
        for batch in slices(len(pieces), max(2, 2**20 // size**2)):
            for part in parallel_map(square, pieces[batch]):
                (np.add if sign > 0 else np.subtract)(self.upper, part, out=self.upper)
