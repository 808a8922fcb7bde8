"""Cholesky factors A = UᵀU: making one, solving with it, and adding or deleting a row.

The compiled functions come first. Each works on the leading `size` × `size` corner of U, and on its
upper triangle alone. Their unsigned indices spare each access a test for negative ones, which lets
the loops vectorise. The functions for Python follow, and accept a matrix that is singular.
"""

import math
from collections.abc import Callable

import llvmlite.binding
import numba
import numpy as np
from scipy.linalg import blas, lapack

from convexsvm.numerics.arrays import EPS, Floats, Matrix, slices
from convexsvm.numerics.jit import compiled, vectorised
from convexsvm.numerics.products import Moments, product, weighted_sum
from convexsvm.numerics.threads import even_parts, parallel_map

# LAPACK's routine is called by name, since compiled code that held its address could not be cached.
llvmlite.binding.add_symbol(
    "convexsvm_dpotrf",
    numba.extending.get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf"),
)
_dpotrf = numba.types.ExternalFunction("convexsvm_dpotrf", numba.void(*[numba.types.voidptr] * 5))
_LOWER = ord("L") * 0x01010101  # In every byte. Fortran's lower triangle is the upper one here.


@compiled
def factorise_in_place(U: Floats, size: int) -> bool:
    """Replace the A in U by its factor. Returns False if A is not positive definite."""
    numbers = np.empty(4, np.int32)
    numbers[0], numbers[1], numbers[2] = _LOWER, size, U.shape[1]
    _dpotrf(numbers.ctypes, numbers[1:].ctypes, U.ctypes, numbers[2:].ctypes, numbers[3:].ctypes)
    return bool(numbers[3] == 0)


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
def append(U: Floats, size: int, column: Floats, diagonal: float, ridge: float) -> None:
    """Make U the factor of A with one more row and column. `column` is overwritten.

    The new pivot is raised by a relative `ridge`, so that a singular matrix has a factor too.
    """
    solve_lower(U, size, column)
    pivot = diagonal
    for i in range(size):
        U[i, size] = column[i]
        pivot -= column[i] * column[i]
    U[size, size] = math.sqrt(max(pivot, 0.0) + ridge * (diagonal or 1.0))


@vectorised
def delete(U: Floats, size: int, position: int, carried: Floats) -> None:
    """Make U the factor of A without one row and column.

    Without that column U has a subdiagonal from `position` on, which Givens rotations remove.
    `carried` is workspace, for the row that each rotation passes on to the next.
    """
    for i in range(position):
        for k in range(position, size - 1):
            U[i, k] = U[i, k + 1]
    for k in range(position, size - 1):
        carried[k] = U[position, k + 1]
    for i in range(position, size - 1):
        below = U[i + 1, 1:]
        length = math.sqrt(carried[i] * carried[i] + below[i] * below[i])
        cosine, sine = carried[i] / length, below[i] / length
        for k in range(np.uint64(i), np.uint64(size - 1)):
            U[i, k] = cosine * carried[k] + sine * below[k]
            carried[k] = cosine * below[k] - sine * carried[k]


# Tuning: in rows or columns.
_MOST_AT_ONCE = 1024
_PANEL = 96  # A larger matrix is factorised this many at a time.
_WIDEST_PIECE = 768  # Of a panel, for one thread.

# Correctness: the ridge, relative to the diagonal.
_RIDGE_GROWTH = 30  # After each failure.
_LARGEST_RIDGE = 1e6  # A matrix that needs more is refused.


def factorise(matrix: Floats, extra_diagonal: Floats | float = 0.0) -> tuple[Floats, float]:
    """The upper factor R of a matrix whose diagonal is raised by a relative ridge, and that ridge.

    The ridge starts at the level of rounding and grows until the factorisation succeeds. Entries
    below the diagonal are neither read nor cleared.
    """
    ridge = 4 * EPS * math.sqrt(len(matrix))
    diagonal = floor = matrix.diagonal() + extra_diagonal
    if not diagonal.min(initial=1.0) > 0:
        floor = np.where(diagonal > 0, diagonal, np.abs(diagonal).max() or 1.0)
    while ridge < _LARGEST_RIDGE:
        R = factor_with(matrix, diagonal + ridge * floor)
        if R is not None:
            return R, ridge
        ridge *= _RIDGE_GROWTH
    raise FloatingPointError("The matrix is far from positive semidefinite.")


def factor_with(matrix: Floats, diagonal: Floats) -> Floats | None:
    """R for the matrix with this diagonal, or None if that is not positive definite."""
    return (_at_once if len(matrix) <= _MOST_AT_ONCE else _by_panels)(matrix, diagonal)


def _at_once(matrix: Floats, diagonal: Floats) -> Floats | None:
    R = matrix.copy()
    R.reshape(-1)[:: len(R) + 1] = diagonal
    return None if lapack.dpotrf(R.T, lower=True, clean=False, overwrite_a=True)[1] else R


def _by_panels(matrix: Floats, diagonal: Floats) -> Floats | None:
    """R, a panel of rows at a time, which uses every thread and lets Ctrl-C through.

    Take from the panel what R's earlier rows explain of it. The square corner of the remainder has
    a factor U, and R's new rows are U⁻ᵀ times the remainder.
    """
    R = np.zeros(matrix.shape)
    for panel in slices(len(R), _PANEL):
        earlier = R[: panel.start, panel.start :]
        remainder = _less_products(matrix[panel, panel.start :], earlier)
        height = len(remainder)
        explained = np.einsum("ij,ij->j", earlier[:, :height], earlier[:, :height])
        U = _at_once(remainder[:, :height], diagonal[panel] - explained)
        if U is None:
            return None
        solved = blas.dtrsm(1.0, U.T, remainder.T, side=1, lower=1, trans_a=1, overwrite_b=True)
        R[panel, panel.start :] = solved.T
        R[panel, panel] = U
    return R


def _less_products(rows: Floats, earlier: Floats) -> Floats:
    """`rows` less the first rows of earlierᵀ·earlier."""
    remainder, left = np.empty(rows.shape), earlier[:, : len(rows)].T
    parallel_map(
        lambda part: np.subtract(rows[:, part], left @ earlier[:, part], out=remainder[:, part]),
        even_parts(rows.shape[1], _WIDEST_PIECE),
    )
    return remainder


def solve(R: Floats, right_side: Floats) -> Floats:
    """Solve RᵀRx = right_side. A vector takes as much of R's top left corner as it needs."""
    if right_side.ndim == 2:
        return np.asarray(lapack.dpotrs(R.T, right_side, lower=True)[0])
    x = right_side.copy()
    solve_lower(R, len(x), x)
    solve_upper(R, len(x), x)
    return x


def woodbury_solver(
    diagonal: Floats, U: Matrix, scales: Floats | float = 1.0
) -> Callable[[Floats], Floats]:
    """A function that solves with diag(diagonal) + SUUᵀS, where S = diag(scales).

    It uses Woodbury's identity, (E + UUᵀ)⁻¹ = E⁻¹ − E⁻¹U(I + UᵀE⁻¹U)⁻¹UᵀE⁻¹.
    """
    if U.shape[1] == 0:
        return lambda right_side: right_side / diagonal
    weights = scales / diagonal
    moments = Moments(U, np.ones(U.shape[1], bool))
    moments.add(np.arange(len(diagonal)), scales * weights)
    factor = factorise(moments.upper[:-1, :-1], 1.0)[0]

    def by_woodbury(right_side: Floats) -> Floats:
        inner = solve(factor, weighted_sum(U, weights * right_side))
        return np.asarray(right_side / diagonal - weights * product(U, inner))

    return by_woodbury
