"""Cholesky factors of matrices that may be singular, and their updates."""

import math

import numpy as np
from scipy.linalg import lapack

from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.jit import vectorised


def factorise(matrix: Floats) -> tuple[Floats, float]:
    """The upper factor R of RᵀR = matrix + ridge·diag(matrix), and that ridge.

    The ridge starts at the level of rounding and grows until the factorisation succeeds. Entries
    below the diagonal of R are not cleared.
    """
    ridge = 4 * EPS * math.sqrt(len(matrix))
    diagonal = matrix.diagonal()
    floor = np.where(diagonal > 0, diagonal, diagonal.max(initial=0.0) or 1.0)
    while ridge < 1e6:
        work = matrix.copy()
        work.reshape(-1)[:: len(matrix) + 1] += ridge * floor
        lower, failed = lapack.dpotrf(work.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return lower.T, ridge
        ridge *= 30
    raise FloatingPointError("The matrix is far from positive semidefinite.")


@vectorised
def _forward(R: Floats, x: Floats) -> None:
    size = len(x)
    for i in range(size):
        x[i] = pivot = x[i] / R[i, i]
        row, rest = R[i, i + 1 : size], x[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= pivot * row[j]


@vectorised
def _backward(R: Floats, x: Floats) -> None:
    size = len(x)
    for i in range(size - 1, -1, -1):
        row, rest = R[i, i + 1 : size], x[i + 1 :]
        total = 0.0
        for j in range(len(rest)):
            total += row[j] * rest[j]
        x[i] = (x[i] - total) / R[i, i]


def solve(R: Floats, right_side: Floats) -> Floats:
    """Solve RᵀRx = right_side, with as much of R's top left corner as that takes."""
    x = right_side.copy()
    _forward(R, x)
    _backward(R, x)
    return x


@vectorised
def _delete(R: Floats, size: int, position: int) -> None:
    for i in range(position):
        for j in range(position, size - 1):
            R[i, j] = R[i, j + 1]
    # Rotations fold the deleted row into the rows below it, as each moves up and left by one.
    spill = R[position, position + 1 : size].copy()
    for i in range(position, size - 1):
        source, target, rest = R[i + 1, i + 1 : size], R[i, i : size - 1], spill[i - position :]
        length = math.hypot(source[0], rest[0])
        cosine, sine = source[0] / length, rest[0] / length
        for j in range(len(source)):
            target[j] = cosine * source[j] + sine * rest[j]
            rest[j] = cosine * rest[j] - sine * source[j]


class UpdatableCholesky:
    """The factor of a matrix that gains and loses rows, at quadratic cost for each."""

    def __init__(self, matrix: Floats) -> None:
        self._R, self._ridge = factorise(matrix)
        self._size = len(matrix)

    def solve(self, right_side: Floats) -> Floats:
        return solve(self._R, right_side)

    def append(self, column: Floats, diagonal: float) -> None:
        size = self._size
        if size == len(self._R):
            self._R = np.pad(self._R, (0, 16 + size // 8))
        column = column.copy()
        _forward(self._R, column)
        ridge = self._ridge * (diagonal or 1.0)
        self._R[:size, size] = column
        self._R[size, size] = math.sqrt(max(diagonal - float(column @ column), 0.0) + ridge)
        self._size += 1

    def delete(self, position: int) -> None:
        _delete(self._R, self._size, position)
        self._size -= 1
