"""A Cholesky factor A = UᵀU that compiled code can make, use, and shrink by a row.

Each function works on the leading `size` × `size` corner of U, and on its upper triangle alone.
Unsigned indices spare each access a test for negative ones, which lets the loops vectorise.
"""

import math

import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.jit import vectorised

_LEAST_PIVOT = 1e-15  # Beside its diagonal entry. Rounding can make a smaller one negative.


@vectorised
def factorise(U: Floats, size: int) -> None:
    """Replace the semidefinite A in U by its factor. A pivot that is only rounding is raised."""
    row = np.empty(size)
    for i in range(size):
        for k in range(np.uint64(i), np.uint64(size)):
            row[k] = U[i, k]
        for j in range(0, i - 3, 4):  # Four rows at once quarter the traffic on `row`.
            f0, f1, f2, f3 = U[j, i], U[j + 1, i], U[j + 2, i], U[j + 3, i]
            for k in range(np.uint64(i), np.uint64(size)):
                row[k] -= f0 * U[j, k] + f1 * U[j + 1, k] + f2 * U[j + 2, k] + f3 * U[j + 3, k]
        for j in range(i - i % 4, i):
            f0 = U[j, i]
            for k in range(np.uint64(i), np.uint64(size)):
                row[k] -= f0 * U[j, k]
        row[i] = max(row[i], _LEAST_PIVOT * U[i, i])
        scale = 1 / math.sqrt(row[i])
        for k in range(np.uint64(i), np.uint64(size)):
            U[i, k] = scale * row[k]


@vectorised
def solve_lower(U: Floats, size: int, x: Floats) -> None:
    """Replace x by U⁻ᵀx."""
    for i in range(size):
        value = x[i] / U[i, i]
        x[i] = value
        for k in range(np.uint64(i + 1), np.uint64(size)):
            x[k] -= value * U[i, k]


@vectorised
def solve_upper(U: Floats, size: int, x: Floats) -> None:
    """Replace x by U⁻¹x."""
    for i in range(size - 1, -1, -1):
        total = x[i]
        for k in range(np.uint64(i + 1), np.uint64(size)):
            total -= U[i, k] * x[k]
        x[i] = total / U[i, i]


@vectorised
def delete(U: Floats, size: int, position: int) -> None:
    """Make U the factor of A without one row and column.

    Without that column U has a subdiagonal from `position` on, which Givens rotations remove.
    """
    for i in range(position):
        for k in range(position, size - 1):
            U[i, k] = U[i, k + 1]
    carried = np.empty(size)  # The row that each rotation passes on to the next.
    for k in range(position, size - 1):
        carried[k] = U[position, k + 1]
    for i in range(position, size - 1):
        below = U[i + 1, 1:]
        length = math.sqrt(carried[i] ** 2 + below[i] ** 2)
        cosine, sine = carried[i] / length, below[i] / length
        for k in range(np.uint64(i), np.uint64(size - 1)):
            U[i, k] = cosine * carried[k] + sine * below[k]
            carried[k] = cosine * below[k] - sine * carried[k]
