"""A Cholesky factor A = UᵀU that compiled code can make, use, and shrink by a row.

Each function works on the leading `size` × `size` corner of U, and on its upper triangle alone.
Unsigned indices spare each access a test for negative ones, which lets the loops vectorise.
"""

import math

import llvmlite.binding
import numba
import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.jit import borrowing, compiled, vectorised

# LAPACK's routine is called by name, since compiled code that held its address could not be cached.
llvmlite.binding.add_symbol(
    "convexsvm_dpotrf",
    numba.extending.get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf"),
)
_dpotrf = numba.types.ExternalFunction("convexsvm_dpotrf", numba.void(*[numba.types.voidptr] * 5))
_LOWER = ord("L") * 0x01010101  # In every byte. Fortran's lower triangle is the upper one here.


@compiled
def factorise(U: Floats, size: int) -> bool:
    """Replace the A in U by its factor. Returns False if A is not positive definite."""
    numbers = np.empty(4, np.int32)
    numbers[0], numbers[1], numbers[2] = _LOWER, size, U.shape[1]
    _dpotrf(numbers.ctypes, numbers[1:].ctypes, U.ctypes, numbers[2:].ctypes, numbers[3:].ctypes)
    return bool(numbers[3] == 0)


@vectorised
@borrowing
def solve_lower(U: Floats, size: int, x: Floats) -> None:
    """Replace x by U⁻ᵀx."""
    for i in range(size):
        value = x[i] / U[i, i]
        x[i] = value
        for k in range(np.uint64(i + 1), np.uint64(size)):
            x[k] -= value * U[i, k]


@vectorised
@borrowing
def solve_upper(U: Floats, size: int, x: Floats) -> None:
    """Replace x by U⁻¹x."""
    for i in range(size - 1, -1, -1):
        total = x[i]
        for k in range(np.uint64(i + 1), np.uint64(size)):
            total -= U[i, k] * x[k]
        x[i] = total / U[i, i]


@vectorised
@borrowing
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
