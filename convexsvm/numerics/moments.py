"""Sums of zzᵀ over some rows of a matrix, where z is the row with a 1 appended."""

import math
from typing import Any

import numpy as np
from scipy.linalg import blas

from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, flat_rows, is_dense, slices
from convexsvm.numerics.jit import fused
from convexsvm.numerics.threads import parallel_map

# Tuning: these choose among four ways to add the same terms.
_SPARSE = 0.15  # The share of entries stored. Below it, products are added entry by entry.
_WORTH_SYMMETRY = 300_000  # Multiplications. Below it, a plain matrix product is quickest.
_WORTH_THREADS = 1e7  # Multiplications.
_LEAST_ROWS_FOR_THREADS = 400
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
        precision: That in which large products are formed. float32 takes half the time.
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
        size = len(self.upper)
        if self._scatter:
            _add_sparse(*flat_rows(self._X), self._places, rows, weights, self.upper)
        elif len(rows) * size**2 < _WORTH_SYMMETRY:
            Z = self.gather(rows, np.ones(len(rows)))
            self.upper += (Z.T * weights) @ Z
        elif weights.min() >= 0:
            self._add_squares(rows, weights, 1.0)
        else:
            self._add_squares(rows[weights > 0], weights[weights > 0], 1.0)
            self._add_squares(rows[weights < 0], -weights[weights < 0], -1.0)

    def _add_squares(self, rows: Indices, weights: Floats, sign: float) -> None:
        """Add sign·ZᵀZ, where Z holds √weight·z. The weights are positive."""
        size = len(self.upper)
        roots = np.sqrt(weights)
        if len(rows) * size * (size + 60) < _WORTH_THREADS or len(rows) < _LEAST_ROWS_FOR_THREADS:
            if len(rows):
                blas.dsyrk(
                    sign, self.gather(rows, roots).T, 1.0, self.upper.T, lower=1, overwrite_c=1
                )
            return

        def square(piece: slice) -> Floats:
            Z = self.gather(rows[piece], roots[piece], self.precision)
            return Z.T @ Z

        piece_rows = max(_LEAST_PIECE_ROWS, _PIECE_ENTRIES // size)
        count = 2 * math.ceil(len(rows) / (2 * piece_rows))  # Even, to keep two threads busy.
        pieces = list(slices(len(rows), math.ceil(len(rows) / count)))
        for batch in slices(len(pieces), max(2, _BATCH_ENTRIES // size**2)):
            for part in parallel_map(square, pieces[batch]):
                (np.add if sign > 0 else np.subtract)(self.upper, part, out=self.upper)
