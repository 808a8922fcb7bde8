"""Kernels: their values, quickly for solvers and to 32 digits for the certificate."""

from __future__ import annotations

import copy
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from convexsvm.errors import InputError
from convexsvm.kernels.gram import ExpandedRBFGram, FunctionGram, Gram, StoredGram
from convexsvm.kernels.monomials import monomial_factors, orderings
from convexsvm.numerics import compensated, exponential
from convexsvm.numerics.arrays import (
    Floats,
    Matrix,
    gains_as_sparse,
    is_dense,
    slices,
    squared_row_norms,
    to_dense,
    to_sparse,
)
from convexsvm.numerics.products import sparse_rows_times, weighted_sum
from convexsvm.numerics.tiles import distances, precise_measure
from convexsvm.problem import checks

_LONGEST_UNCENTRED_REACH = 20.0  # Beyond it, centring is worth more than the zeros that it fills.
_LONGEST_REACH = 1000.0  # Beyond this γ‖x‖², expanding ‖x − x′‖² would cost three digits.
_MOST_FEATURES = 2000  # The search for a witness factorises a matrix with so many rows.
_HIGHEST_DEGREE = 100_000  # Each kernel value takes that many multiplications.
_USERS_CODE = threading.RLock()  # Solves run side by side, and a function may keep state.


class Kernel(ABC):
    """k(x, x′) = φ(x)·φ(x′). Calling a kernel on two matrices gives k for every pair of rows."""

    translation_invariant: ClassVar[bool] = False
    separates_distinct_points: ClassVar[bool] = False

    def __call__(self, A: Any, B: Any) -> Floats:
        A, B = checks.matrix(A, "A"), checks.matrix(B, "B")
        if A.shape[1] != B.shape[1]:
            raise InputError(f"A has {A.shape[1]} features, but B has {B.shape[1]}.")
        return self.gram(A, B).block(np.arange(A.shape[0]), np.arange(B.shape[0]))

    @property
    def known_semidefinite(self) -> bool:
        return True

    @abstractmethod
    def gram(self, A: Matrix, B: Matrix) -> Gram:
        """The matrix between the rows of A and the landmarks B."""

    def few_rows(self, A: Matrix, B: Matrix) -> Floats:
        """All of `gram(A, B)`, where A has few rows. A dense B is best in Fortran order."""
        return self.gram(A, B).block(np.arange(A.shape[0]), np.arange(B.shape[0]))

    @abstractmethod
    def diagonal(self, X: Matrix) -> Floats: ...

    @abstractmethod
    def precise(self, A: Matrix, B: Matrix) -> Floats:
        """The matrix as a high and a low part, with shape (2, len(A), len(B))."""

    def landmarks(self, X: Matrix) -> Matrix:
        """What a model must keep of each training row."""
        return X

    def features(self, X: Matrix) -> Matrix | None:
        """φ(X), where it has few enough columns to write down."""
        return None


def _inner_products(A: Matrix, B: Matrix) -> Floats:
    if is_dense(A) or is_dense(B):
        return to_dense(A @ B.T)
    return sparse_rows_times(A, np.arange(A.shape[0]), B.T.tocsr())


@dataclass(frozen=True)
class Linear(Kernel):
    """x·x′."""

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        return FunctionGram(A, B, _inner_products)

    def diagonal(self, X: Matrix) -> Floats:
        return squared_row_norms(X)

    def precise(self, A: Matrix, B: Matrix) -> Floats:
        return precise_measure(A, B, compensated.INNER_PRODUCT)

    def features(self, X: Matrix) -> Matrix:
        return X


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(gamma·x·x′ + coef0) ** degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0
    _as_given: ClassVar[tuple[Any, Any]]
    """gamma and coef0 before rounding, for exact arithmetic. Set on each object, but no field."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_as_given", copy.deepcopy((self.gamma, self.coef0)))
        object.__setattr__(self, "degree", checks.count("degree", self.degree))
        if self.degree > _HIGHEST_DEGREE:
            raise InputError(f"degree must be at most {_HIGHEST_DEGREE:,}, not {self.degree}.")
        object.__setattr__(self, "gamma", checks.number("gamma", self.gamma))
        object.__setattr__(self, "coef0", checks.number("coef0", self.coef0, positive=False))

    @property
    def known_semidefinite(self) -> bool:
        return self.coef0 >= 0

    def _raise(self, products: Floats) -> Floats:
        base = self.gamma * products + self.coef0
        power = base.copy()
        for _ in range(self.degree - 1):  # Far quicker than the general power function.
            power *= base
        return power

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        return FunctionGram(A, B, lambda a, b: self._raise(_inner_products(a, b)))

    def few_rows(self, A: Matrix, B: Matrix) -> Floats:
        return self._raise(to_dense(B @ (to_dense(A) if is_dense(B) else A).T).T)

    def diagonal(self, X: Matrix) -> Floats:
        return self._raise(squared_row_norms(X))

    def precise(self, A: Matrix, B: Matrix) -> Floats:
        products = precise_measure(A, B, compensated.INNER_PRODUCT)
        return compensated.raise_to_power(products, self.gamma, self.coef0, self.degree)

    def features(self, X: Matrix) -> Matrix | None:
        monomials = monomial_factors(X.shape, self.degree, self.coef0)
        if monomials is None or len(monomials) > _MOST_FEATURES:
            return None
        factors = math.sqrt(self.gamma) * to_dense(X).T
        if self.coef0 > 0:
            factors = np.vstack([factors, np.full(X.shape[0], math.sqrt(self.coef0))])
        return np.column_stack(
            [math.sqrt(orderings(row)) * factors[row].prod(axis=0) for row in monomials.tolist()]
        )


def parameters_as_given(kernel: Polynomial) -> tuple[Any, Any]:
    """The kernel's gamma and coef0 as the user wrote them, before they were rounded to floats."""
    return kernel._as_given


@dataclass(frozen=True)
class _DistanceKernel(Kernel):
    gamma: float

    translation_invariant = True
    separates_distinct_points = True
    _measure: ClassVar[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", checks.number("gamma", self.gamma))

    def _from_differences(self, A: Matrix, B: Matrix) -> Floats:
        tile = distances(A, B, squared=self._measure == compensated.SQUARED_DISTANCE)
        tile *= -self.gamma
        out = np.empty_like(tile)  # NumPy's exp is ten times slower where it underflows.
        exponential.exponentiate(tile, np.zeros(len(tile)), np.zeros(tile.shape[1]), out)
        return out

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        return FunctionGram(A, B, self._from_differences)

    def few_rows(self, A: Matrix, B: Matrix) -> Floats:
        return self._from_differences(to_sparse(A) if is_dense(A) and not is_dense(B) else A, B)

    def diagonal(self, X: Matrix) -> Floats:
        return np.ones(X.shape[0])

    def precise(self, A: Matrix, B: Matrix) -> Floats:
        return compensated.exponentiate(precise_measure(A, B, self._measure), -self.gamma)


class RBF(_DistanceKernel):
    """exp(−gamma·‖x − x′‖²)."""

    _measure = compensated.SQUARED_DISTANCE

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        scale = math.sqrt(2 * self.gamma)
        if gains_as_sparse(B) and is_dense(A):
            right = to_sparse(B) * scale
            expanded = ExpandedRBFGram(right if A is B else to_sparse(A) * scale, right)
            if expanded.reach <= _LONGEST_UNCENTRED_REACH:
                return expanded
        dense = is_dense(A) and is_dense(B) and len(B)
        centre = weighted_sum(B, np.ones(len(B))) / len(B) if dense else None

        def standardise(X: Matrix) -> Matrix:
            if centre is None:
                return X * scale
            moved = X - centre
            moved *= scale
            return moved

        right = standardise(B)
        expanded = ExpandedRBFGram(right if A is B else standardise(A), right)
        return expanded if expanded.reach <= _LONGEST_REACH else super().gram(A, B)


class Laplacian(_DistanceKernel):
    """exp(−gamma·‖x − x′‖₁)."""

    _measure = compensated.MANHATTAN_DISTANCE


class _GivenKernel(Kernel):
    """A kernel that is defined by the floats that the user supplies."""

    @property
    def known_semidefinite(self) -> bool:
        return False

    def precise(self, A: Matrix, B: Matrix) -> Floats:
        values = self.gram(A, B).block(np.arange(A.shape[0]), np.arange(B.shape[0]))
        return np.stack([values, np.zeros_like(values)])


@dataclass(frozen=True)
class Precomputed(_GivenKernel):
    """Each row of X holds its kernel values against the training rows."""

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        return StoredGram(A, B)

    def few_rows(self, A: Matrix, B: Matrix) -> Floats:
        return np.asarray(A[:, B])

    def diagonal(self, X: Matrix) -> Floats:
        return np.array(X.diagonal())

    def landmarks(self, X: Matrix) -> Matrix:
        return np.arange(X.shape[0])


@dataclass(frozen=True)
class Constant(_GivenKernel):
    """The same value for all rows. It is what an estimator's degree=0 or gamma=0 comes to."""

    value: float

    @property
    def known_semidefinite(self) -> bool:
        return self.value >= 0

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        return FunctionGram(A, B, lambda a, b: np.full((a.shape[0], b.shape[0]), self.value))

    def diagonal(self, X: Matrix) -> Floats:
        return np.full(X.shape[0], self.value)


@dataclass(frozen=True)
class UserKernel(_GivenKernel):
    """A user's function of two matrices."""

    function: Callable[[Any, Any], Any]

    def evaluate(self, A: Matrix, B: Matrix) -> Any:
        with _USERS_CODE:
            values = self.function(A.copy(), B.copy())  # It must not be able to change our rows.
            values = values.toarray() if hasattr(values, "toarray") else np.array(values)
        if values.shape != (A.shape[0], B.shape[0]):
            raise InputError(
                f"The kernel function returned shape {values.shape} for matrices of {A.shape[0]} "
                f"and {B.shape[0]} rows. It must return k(a, b) for every pair of their rows."
            )
        return values

    def _checked(self, A: Matrix, B: Matrix) -> Floats:
        return to_dense(checks.matrix(self.evaluate(A, B), "The kernel function's result"))

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        return FunctionGram(A, B, self._checked, thread_safe=False)

    def precise(self, A: Matrix, B: Matrix) -> Floats:
        """The mean of k(a, b) and k(b, a), which is the matrix that the bounds are about."""
        return np.asarray((super().precise(A, B) + super().precise(B, A).transpose(0, 2, 1)) / 2)

    def diagonal(self, X: Matrix) -> Floats:
        parts = slices(X.shape[0], 64)
        return np.concatenate([self._checked(X[rows], X[rows]).diagonal() for rows in parts])


def as_kernel(kernel: object) -> Kernel:
    """Turn a kernel's name or a function of two matrices into a `Kernel`."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in ("linear", "precomputed"):
        return Linear() if kernel == "linear" else Precomputed()
    if callable(kernel) and not isinstance(kernel, type):
        return UserKernel(kernel)
    raise InputError(
        f"Unknown kernel {kernel!r}. Use Linear(), RBF(gamma), Polynomial(degree, gamma, coef0), "
        'Laplacian(gamma), a function of two matrices, or "precomputed".'
    )
