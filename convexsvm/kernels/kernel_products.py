"""Two ways to multiply many vectors by one kernel matrix: by its entries, or by a factor of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from convexsvm.kernels.gram import Gram
from convexsvm.numerics.arrays import EPS, Floats, Indices, slices
from convexsvm.numerics.cholesky import woodbury_solver
from convexsvm.numerics.jit import vectorised
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.numerics.threads import parallel_map, stop_if_interrupted

_BAND = 256  # Tuning: the rows that are computed and kept together.
_BANDS_AT_ONCE = 32  # Tuning: it bounds the partial sums that are held.

# Tuning: the pivoted Cholesky factor.
_CANDIDATES = 96  # For the pivots of one block.
_SMALLEST_PIVOT = 1e-2  # Beside the largest that is on offer. A smaller one would magnify rounding.
_NEGLIGIBLE = 1e-13  # Beside the largest Kᵢᵢ, a remainder that is little more than rounding.


@vectorised
def _add_band(band: Floats, vector: Floats, out: Floats) -> None:
    """Add the products with a band that starts on the diagonal, and with its mirror image."""
    for i in range(len(band)):
        row, right, target = band[i, i + 1 :], vector[i + 1 :], out[i + 1 :]
        own = vector[i]
        total = band[i, i] * own
        for j in range(len(row)):
            total += row[j] * right[j]
            target[j] += row[j] * own
        out[i] += total


class UpperTriangle:
    """Products with K[rows][:, rows], from its upper triangle. It keeps what `memory` allows.

    The entries are rounded to `dtype`, and the sums are in float64.
    """

    def __init__(self, gram: Gram, rows: Indices, memory: float, dtype: Any = np.float64) -> None:
        self._gram, self._rows, self._dtype = gram, rows, dtype
        self._bands = list(slices(len(rows), _BAND))
        sizes = [(band.stop - band.start) * (len(rows) - band.start) for band in self._bands]
        self._n_kept = int(np.count_nonzero(np.cumsum(sizes) * np.dtype(dtype).itemsize <= memory))
        self._kept: dict[int, Floats] = {}

    def band(self, index: int) -> Floats:
        """Some rows of K, from the diagonal on."""
        band = self._kept.get(index)
        if band is None:
            rows, columns = self._rows[self._bands[index]], self._rows[self._bands[index].start :]
            band = np.empty((len(rows), len(columns)), self._dtype)
            self._gram.write_block(rows, columns, band)
        if index < self._n_kept:
            self._kept[index] = band
        return band

    def times(self, vector: Floats) -> Floats:
        """K @ vector."""

        def part(index: int) -> Floats:
            start = self._bands[index].start
            out = np.zeros(len(vector))
            _add_band(self.band(index), vector[start:], out[start:])
            return out

        total = np.zeros(len(vector))
        serial = not self._gram.thread_safe and len(self._kept) < len(self._bands)
        for batch in slices(len(self._bands) * bool(vector.any()), _BANDS_AT_ONCE):
            total += sum(parallel_map(part, range(batch.start, batch.stop), serial=serial))
        return total


class LowRank:
    """K[rows][:, rows] ≈ LLᵀ + diag(rest), by Cholesky's method with pivoting, stopped early.

    Row i of L is the projection of φ(xᵢ) on the span of the pivots' points, and restᵢ is the
    squared length of what that leaves. Candidates for a block of pivots are drawn with chances in
    proportion to `rest`, and LAPACK chooses among them.

    Attributes:
        columns: Lᵀ, with at most `most_rank` rows.
        complete: Whether the rest is negligible, so that LLᵀ can take the place of K.
    """

    def __init__(self, gram: Gram, rows: Indices, diagonal: Floats, most_rank: int) -> None:
        columns, rank = np.empty((min(most_rank, len(rows)), len(rows))), 0
        rest, random = diagonal.copy(), np.random.default_rng(0)
        reach = 0.0 if gram.expansion is None else float(gram.expansion[:, 0].max())
        negligible = max(_NEGLIGIBLE, 8 * EPS * reach) * float(diagonal.max())
        while rest.max() > negligible and rank < len(columns):
            stop_if_interrupted()
            chances = rest / random.exponential(size=len(rest))
            chances[rest.argmax()] = np.inf
            drawn = np.argpartition(-chances, min(_CANDIDATES, len(rest) - 1))[:_CANDIDATES]
            earlier = columns[:rank, drawn]
            corner = gram.block(rows[drawn], rows[drawn]) - earlier.T @ earlier
            least = max(_SMALLEST_PIVOT * rest.max(), negligible / 2)
            R, order, count, _ = lapack.dpstrf(corner, tol=least)
            order = order[: min(count, len(columns) - rank)] - 1
            if len(order) == 0:  # The diagonal is not that of a semidefinite matrix.
                break
            new = gram.block(rows[drawn[order]], rows) - earlier[:, order].T @ columns[:rank]
            new = blas.dtrsm(1.0, R[: len(order), : len(order)], new.T, side=1, overwrite_b=1).T
            columns[rank : rank + len(order)] = new
            rank += len(order)
            rest = np.maximum(rest - np.einsum("ij,ij->j", new, new), 0.0)
        self.columns, self._rest = columns[:rank], rest
        self.complete = bool(rest.max() <= negligible)

    def times(self, vector: Floats) -> Floats:
        """The approximation of K @ vector."""
        on_span = weighted_sum(self.columns, product(self.columns, vector))
        return np.asarray(on_span + self._rest * vector)

    def solver(self, roots: Floats) -> Callable[[Floats], Floats]:
        """A function that solves with I + S(LLᵀ + diag(rest))S, for S = diag(roots)."""
        return woodbury_solver(1 + roots**2 * self._rest, self.columns.T.copy(), roots)
