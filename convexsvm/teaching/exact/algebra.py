"""Arrays of fractions, and an exact test of a kernel matrix. FLINT is imported on first use."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.numerics.exact import independent_columns

Exact = NDArray[np.object_]
"""An array of Python integers, of Fractions, or of FLINT's fractions."""

# Tuning: the costs at which a rank and a characteristic polynomial take tens of seconds.
_MOST_FOR_RANK = 3 * 10**15
_MOST_FOR_POLYNOMIAL = 2 * 10**12


def over_one_denominator(values: Any) -> tuple[Exact, int]:
    """Write fractions over their least common denominator. Returns the numerators and that."""
    array = np.asarray(values, dtype=object)
    denominator = math.lcm(*{value.denominator for value in array.flat})
    numerators = [value.numerator * (denominator // value.denominator) for value in array.flat]
    return np.array(numerators, dtype=object).reshape(array.shape), denominator


def in_flint(values: Any) -> Exact:
    """Fractions as FLINT's own, whose arithmetic on long numbers is far faster."""
    from flint import fmpq

    return np.array([fmpq(value.numerator, value.denominator) for value in values], object)


def as_fractions(values: Any) -> tuple[Fraction, ...]:
    """The way back."""
    return tuple(Fraction(int(value.numerator), int(value.denominator)) for value in values)


def multiplier_by(integers: Exact, denominator: int) -> Callable[[Exact], Exact]:
    """The function that multiplies a vector of FLINT's fractions by integers/denominator."""
    from flint import fmpq_mat, fmpz_mat

    matrix = fmpz_mat(integers.tolist())

    def times(vector: Exact) -> Exact:
        numerators, unit = fmpq_mat(vector[:, None].tolist()).numer_denom()
        return np.array((fmpq_mat(matrix * numerators) / (unit * denominator)).entries(), object)

    return times


def solved(matrix: Exact, right: Exact) -> Exact:
    """The solution of a non-singular system, in FLINT's fractions."""
    from flint import fmpq_mat

    solution = fmpq_mat(matrix.tolist()).solve(fmpq_mat(right[:, None].tolist()))
    return np.array(solution.entries(), object)


def bit_length(integers: Exact) -> int:
    """The number of bits in the entry of the largest magnitude."""
    return int(np.abs(integers).max(initial=0)).bit_length()


def is_semidefinite(matrix: Exact) -> bool | None:
    """Whether a symmetric matrix is positive semidefinite. None if the proof would take minutes."""
    from flint import fmpz_mat

    # It is semidefinite exactly when its block on a basis of its columns is.
    basis = independent_columns(matrix)
    if len(basis) < len(matrix):
        if (len(matrix) * bit_length(matrix)) ** 2 * len(basis) ** 3 > _MOST_FOR_RANK:
            return None
        if fmpz_mat(matrix.tolist()).rank() == len(basis):
            matrix = matrix[np.ix_(basis, basis)]
    if not matrix.any():
        return True
    # With K's rounded eigenvectors as V, the matrix VᵀKV is nearly diagonal. If its diagonal
    # dominates then it is definite, by Gershgorin's theorem, and so is K.
    vectors = np.linalg.eigh((matrix / np.abs(matrix).max()).astype(float))[1]
    K, V = fmpz_mat(matrix.tolist()), fmpz_mat((vectors * 2**60).astype(np.int64).tolist())
    rows = (V.transpose() * K * V).tolist()
    if any(row[i] < 0 for i, row in enumerate(rows)):
        return False
    if all(2 * row[i] > sum(map(abs, row)) for i, row in enumerate(rows)):
        return True
    if len(matrix) ** 4 * bit_length(matrix) > _MOST_FOR_POLYNOMIAL:
        return None
    # det(tI + K) has the roots −λᵢ, so a coefficient is negative exactly when some λᵢ is.
    return all(coefficient >= 0 for coefficient in (-K).charpoly().coeffs())
