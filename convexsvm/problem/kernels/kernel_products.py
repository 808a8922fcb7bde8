"""Two ways to multiply many vectors by one kernel matrix: exactly, and by a low-rank stand-in."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from convexsvm.numerics.arrays import Floats, Indices, slices, squared_row_norms
from convexsvm.numerics.cholesky import woodbury_solver
from convexsvm.numerics.jit import vectorised
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.numerics.threads import parallel_map
from convexsvm.problem.kernels.gram import Gram

_BAND = 256  # Tuning: the rows that are computed and kept together.
_BANDS_AT_ONCE = 32  # Tuning: it bounds the partial sums that are held.
_INDEPENDENT = (
    1e-9  # Tuning: a landmark must add this share of the largest Kᵢᵢ to the others' span.
)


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
    """Exact products, from the upper triangle of K. It keeps as much of that as `memory` allows."""

    def __init__(self, gram: Gram, n: int, memory: float) -> None:
        self._gram = gram
        self._all = np.arange(n)
        self._bands = list(slices(n, _BAND))
        sizes = [8.0 * (band.stop - band.start) * (n - band.start) for band in self._bands]
        self._n_kept = int(np.count_nonzero(np.cumsum(sizes) <= memory))
        self._kept: dict[int, Floats] = {}

    def band(self, index: int) -> Floats:
        """Some rows of K, from the diagonal on."""
        rows = self._bands[index]
        band = self._kept.get(index)
        if band is None:
            band = self._gram.block(self._all[rows], self._all[rows.start :])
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
    """Nyström's approximation K ≈ UUᵀ + diag(e).

    Row i of U is the projection of φ(xᵢ) on the span of some *landmark* points, and eᵢ is the
    squared length of what that leaves.
    """

    def __init__(self, gram: Gram, diagonal: Floats, landmarks: Indices) -> None:
        corner = gram.block(landmarks, landmarks)
        R, order, rank, _ = lapack.dpstrf(corner, tol=_INDEPENDENT * corner.diagonal().max())
        across = gram.block(np.arange(len(diagonal)), landmarks[order[:rank] - 1])
        self._U = across @ solve_triangular(R[:rank, :rank], np.eye(rank))
        self._rest = np.maximum(diagonal - squared_row_norms(self._U), 0.0)

    def times(self, vector: Floats) -> Floats:
        """The approximation of K @ vector."""
        return np.asarray(product(self._U, weighted_sum(self._U, vector)) + self._rest * vector)

    def solver(self, roots: Floats) -> Callable[[Floats], Floats]:
        """A function that solves with I + S(UUᵀ + diag(e))S, for S = diag(roots)."""
        return woodbury_solver(1 + roots**2 * self._rest, self._U, roots)
