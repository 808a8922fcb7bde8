"""A problem's numbers as fractions, and exact algebra on them. FLINT is imported on first use.

The fractions are what the user wrote, and not what float64 made of it. A vector is a NumPy array of
Python objects, so that the usual operators work on it, and FLINT multiplies and inverts matrices.
"""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.kernels.functions import Linear, Polynomial, Precomputed, parameters_as_given
from convexsvm.numerics.arrays import to_dense
from convexsvm.numerics.exact import independent_columns
from convexsvm.problem.losses import Hinge
from convexsvm.problem.penalties import L2
from convexsvm.problem.svm import Problem, SoftSVM, margin_form_of

Exact = NDArray[np.object_]
"""An array of Python integers, of Fractions, or of FLINT's fractions."""

_MOST_ROWS, _MOST_FEATURES = 500, 100
_MOST_DIGITS_EACH = 1_000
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
    """FLINT's fractions as Python's."""
    return tuple(Fraction(int(value.numerator), int(value.denominator)) for value in values)


def multiplier_by(integers: Exact, denominator: int) -> Callable[[Exact], Exact]:
    """The function that multiplies a vector of FLINT's fractions by integers/denominator."""
    from flint import fmpq_mat

    matrix = fmpq_mat(integers.tolist()) / denominator
    return lambda vector: np.array((matrix * fmpq_mat(vector[:, None].tolist())).entries(), object)


def solved(matrix: Exact, right: Exact) -> Exact:
    """The solution of a non-singular system, in FLINT's fractions."""
    from flint import fmpq_mat

    solution = fmpq_mat(matrix.tolist()).solve(fmpq_mat(right[:, None].tolist()))
    return np.array(solution.entries(), object)


def _bits_in(integers: Exact) -> int:
    return int(np.abs(integers).max(initial=0)).bit_length()


def digits_in(integers: Exact) -> int:
    """About how many decimal digits the longest of the integers has."""
    return math.ceil(_bits_in(integers) * math.log10(2))


def as_fraction(value: Any) -> Fraction:
    """A float counts as the shortest decimal that rounds to it, so 0.1 is 1/10."""
    if isinstance(value, np.ndarray):
        value = value[()]
    if isinstance(value, numbers.Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if not isinstance(value, Decimal | str):
        value = np.format_float_scientific(
            value if isinstance(value, np.floating) else float(value)
        )
    decimal = Decimal(value)
    _limit_digits(abs(decimal.adjusted()) if decimal else 0)
    return Fraction(decimal)


@dataclass(frozen=True, eq=False)
class ExactData:
    """minimise scale·(½‖w‖² + Σ costs[i]·ξᵢ). A hard margin has no costs."""

    X: Exact
    """Fractions."""
    y: Exact
    K: Exact
    """Integers: the kernel matrix times `K_denominator`."""
    K_denominator: int
    costs: Exact | None
    weights: Exact
    scale: Fraction
    intercept: bool


def exact_data(problem: Problem) -> ExactData:
    """Convert a problem's data to fractions. One that `rational` cannot solve is refused."""
    _refuse_other_problems(problem)
    X = _fractions(problem._given.X, to_dense(problem.X))
    if isinstance(problem.kernel, Precomputed) and (X != X.T).any():
        X = (X + X.T) / 2
    y = problem.signs.astype(int).astype(object)
    weights = np.abs(y)
    costs = None
    scale = Fraction(2)
    if isinstance(problem, SoftSVM):
        given = problem._given
        weights = _fractions(given.sample_weight, problem.sample_weight)
        C = 1 / (2 * as_fraction(given.lam) * weights.sum()) if given.C is None else given.C
        costs = as_fraction(C) * weights
        scale = 1 / costs.sum()
        _limit_digits(digits_in(over_one_denominator(costs)[0]))
    K, denominator = _kernel_matrix(problem, X)
    if not problem.kernel.known_semidefinite:
        _refuse_indefinite(K[np.ix_(weights > 0, weights > 0)])
    return ExactData(X, y, K, denominator, costs, weights, scale, problem.intercept)


def _fractions(written: Any, floats: Any) -> Exact:
    """The numbers as the user wrote them, where the problem has kept those, or else its floats."""
    values = floats if written is None else written
    return np.array([as_fraction(value) for value in values.flat], object).reshape(values.shape)


def _kernel_matrix(problem: Problem, X: Exact) -> tuple[Exact, int]:
    """K, as integers and their common denominator."""
    from flint import fmpz_mat

    kernel = problem.kernel
    K, bottom = over_one_denominator(X)
    _limit_digits(digits_in(np.append(K, bottom)))
    if not isinstance(kernel, Precomputed):
        rows = fmpz_mat(K.tolist())
        products = [int(entry) for entry in (rows * rows.transpose()).entries()]
        K, bottom = np.array(products, object).reshape(len(K), -1), bottom**2
    degree = 1
    if isinstance(kernel, Polynomial):
        (gamma, coef0), unit = over_one_denominator(
            list(map(as_fraction, parameters_as_given(kernel)))
        )
        K = gamma * K + coef0 * bottom
        bottom = unit * bottom
        degree = kernel.degree
    _limit_digits(degree * math.log10(max(np.abs(K).max(), bottom)))
    return K**degree, bottom**degree


def _limit_digits(digits: float) -> None:
    if digits > _MOST_DIGITS_EACH:
        raise InputError(
            f"Over one denominator, this problem's numbers have about {digits:,.0f} digits, and "
            f"rational takes {_MOST_DIGITS_EACH:,}. Round the data, or lower the kernel's degree."
        )


def _refuse_other_problems(problem: Problem) -> None:
    form = margin_form_of(problem, "rational")
    kernel = problem.kernel
    if type(kernel) not in (Linear, Polynomial, Precomputed):
        raise InputError(
            "rational needs a linear, polynomial or precomputed kernel, whose values are "
            f"fractions, not {type(kernel).__name__}. To solve for this kernel's rounded values, "
            'give their matrix with kernel="precomputed".'
        )
    for what, other in [
        (f"the loss {form.loss}", type(form.loss) is not Hinge),
        (f"the penalty {problem.penalty}", type(problem.penalty) is not L2),
        ("constraints", form.constraints is not None),
    ]:
        if other:
            raise InputError(
                'rational takes the hinge or a hard margin, with penalty="l2" and no constraints, '
                f"but this problem has {what}. Use solve and its certificate."
            )
    wide = problem.n_features > _MOST_FEATURES and not isinstance(kernel, Precomputed)
    if problem.n_samples > _MOST_ROWS or wide:
        raise InputError(
            f"rational takes at most {_MOST_ROWS} rows and {_MOST_FEATURES} features, not "
            f"{problem.n_samples:,} × {problem.n_features:,}. Use a part of the data, or solve "
            "and its certificate."
        )


def _is_semidefinite(matrix: Exact) -> bool | None:
    """Whether a symmetric matrix is positive semidefinite. None if the proof would take minutes."""
    from flint import fmpz_mat

    # A matrix is semidefinite exactly when its block on a basis of its columns is.
    basis = independent_columns(matrix)
    if len(basis) < len(matrix):
        if (len(matrix) * _bits_in(matrix)) ** 2 * len(basis) ** 3 > _MOST_FOR_RANK:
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
    if len(matrix) ** 4 * _bits_in(matrix) > _MOST_FOR_POLYNOMIAL:
        return None
    # det(tI + K) has the roots −λᵢ, so a coefficient is negative exactly when some λᵢ is.
    return all(coefficient >= 0 for coefficient in (-K).charpoly().coeffs())


def _refuse_indefinite(K: Exact) -> None:
    semidefinite = _is_semidefinite(K)
    if semidefinite is None:
        raise InputError(
            "The kernel matrix is singular or nearly so, and too large to prove semidefinite. "
            "Use the linear or polynomial kernel itself, or fewer rows."
        )
    if not semidefinite:
        raise InputError(
            "Read exactly, the kernel matrix is not positive semidefinite, so the KKT conditions "
            "would prove nothing. Rounding does this to a matrix that is singular or nearly so. "
            "Use the linear or polynomial kernel itself, compute the matrix in Fractions, or add "
            "a little to its diagonal."
        )
