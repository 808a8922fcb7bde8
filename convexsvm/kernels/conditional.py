"""From a kernel matrix that is semidefinite only where Σα = 0, to one that is so everywhere.

Such a matrix fixes the distances between its points, dᵢⱼ² = Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ, but no origin. With
the origin at a height h above the point r, their inner products are

    Kᵢⱼ − Kᵢᵣ − Kᵣⱼ + Kᵣᵣ + h²,   which is   Kᵢⱼ − uᵢ − uⱼ   for the *shifts* u.

That matrix is semidefinite. Where Σβ = 0 it gives w the same length as K does, and every score less
by β·u, which a free intercept makes up. So the two matrices pose one problem.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexsvm.common.display import sample
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices

_ROWS_TRIED = 128  # Tuning: any r and h > 0 are right, and central ones lose the fewest digits.
_ROUNDING = 1e-12  # Tuning: a Σβ this small, beside its terms, is not worth a new support vector.


class Origin(NamedTuple):
    """The row r, the squared height h², and the shifts u."""

    row: int
    squared_height: float
    shifts: Floats

    @classmethod
    def among(cls, entries: Callable[[Indices, Indices], Floats], rows: Indices, n: int) -> Origin:
        """An origin above the middle of these rows, for a matrix with n rows in all."""
        rows = sample(rows, _ROWS_TRIED)
        K = entries(rows, rows)
        distances = (K.diagonal()[:, None] + K.diagonal() - 2 * K).mean(axis=1)
        middle = np.argmin(distances)
        squared_height = abs(float(distances[middle])) or 1.0
        to_middle = entries(rows[[middle]], np.arange(n))[0]
        shifts = to_middle - (K[middle, middle] + squared_height) / 2
        return cls(int(rows[middle]), squared_height, shifts)

    def restore(self, beta: Floats, offset: float) -> tuple[Floats, float]:
        """A model of the shifted matrix, as one of K with the same scores and Σβ = 0."""
        excess, sizes = math.fsum(beta), np.abs(beta)
        beta = beta.copy()
        if abs(excess) <= _ROUNDING * sizes.sum():
            beta[np.argmax(sizes)] -= excess
        else:  # The point r has the same inner product with all, so it acts as an intercept.
            beta[self.row] -= excess
            offset += excess * self.squared_height
        return beta, compensated.dot(-self.shifts, beta, offset)
