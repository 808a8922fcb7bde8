"""The `Face` of a kernel, whose KKT system is solved by a Cholesky factor that is updated.

Problem
    Given a right side r and the imbalance, find Δα on the free rows, and Δu, with

        KΔα + FΔu = r   and   FᵀΔα = −imbalance,

    where K is the kernel matrix of the free rows. For two classes, u is b and F is a column of 1s.

Steps
    1. Factorise M = K + κFFᵀ, where κ is a typical diagonal entry. With FᵀΔα fixed this only shifts
       Δu, and M is positive definite whenever the solution is unique. If few rows have joined or
       left since the last solve, update the last factor.
    2. Solve Mp = r and MV = F (numerics.conjugate_gradients.Bordered).
    3. Take Δα = p − Vt, with the t that satisfies the equalities. Then Δu = t − κ·imbalance.

A ridge at the level of rounding stands in for rank decisions. Along a null direction the step is
then so long that it meets a bound, which is what a singular system calls for.
"""

import numpy as np

from convexsvm.kernels.stored_gram import submatrix
from convexsvm.numerics.arrays import EPS, Floats, Indices, least_squares
from convexsvm.numerics.cholesky import UpdatableCholesky
from convexsvm.numerics.iterative import Bordered
from convexsvm.numerics.products import weighted_sum

# Tuning: a new factor costs about as much as updating one row in this many.
_ROWS_PER_UPDATE = 40


class KernelKKT:
    """The system for any free rows of one kernel matrix. It keeps its factor between solves."""

    def __init__(self, K: Floats, F: Floats) -> None:
        self._K = K
        self._F = F
        self._kappa = float(np.median(K.diagonal())) or 1.0
        self._factor: UpdatableCholesky | None = None
        self._order: Indices = np.zeros(0, np.intp)  # The factor's rows.

    def solve_kkt(
        self, free: Indices, right_side: Floats, imbalance: Floats
    ) -> tuple[Floats, Floats]:
        """Δα on the free rows, which are given in ascending order, and Δu."""
        if len(free) == 0:
            return np.zeros(0), np.zeros(len(imbalance))
        factor = self._factorise(free)
        position = np.searchsorted(free, self._order)
        r, F = right_side[position], self._F[self._order]
        imbalance = imbalance * F.any(axis=0)  # The rows can do nothing about the rest.
        fitted = least_squares(F.T @ F, r @ F)  # u takes this part, so that p and Vt do not cancel.
        change = np.empty(len(free))
        change[position], t = Bordered(factor.solve, F).solve(r - F @ fitted, -imbalance)
        return change, fitted + t - self._kappa * imbalance

    def _factorise(self, free: Indices) -> UpdatableCholesky:
        """The factor of M, with its rows in the order of `_order`."""
        is_free, in_factor = np.zeros((2, len(self._K)), bool)
        is_free[free] = True
        in_factor[self._order] = True
        leaving = np.flatnonzero(~is_free[self._order])
        joining = free[~in_factor[free]]
        if self._factor is None or len(leaving) + len(joining) > 2 + len(free) // _ROWS_PER_UPDATE:
            self._factor = None  # Its memory is needed for the new one.
            matrix = submatrix(self._K, free, free)
            F = self._F[free]
            matrix += self._kappa * F[0] @ F[0] if (F[0] == F).all() else self._kappa * F @ F.T
            self._order = free
            self._factor = UpdatableCholesky(matrix)
            return self._factor
        for position in leaving[::-1]:
            self._factor.delete(int(position))
        self._order = np.delete(self._order, leaving)
        for row in joining:
            self._order = np.append(self._order, row)
            column = self._K[row, self._order] + self._F[self._order] @ (self._kappa * self._F[row])
            self._factor.append(column[:-1], column[-1])
        return self._factor


class KernelFace:
    """A working set whose kernel matrix is stored, with every other multiplier fixed.

    Its multipliers are the signed ones, α.

    Attributes:
        free: The present u.
    """

    def __init__(
        self, K: Floats, F: Floats, alpha: Floats, gradient: Floats, goals: Floats
    ) -> None:
        """`gradient` is y·t − Kα, and `goals` is t."""
        self._K = K
        self._F = F
        self._kkt = KernelKKT(K, F)
        self._lengths = lengths = np.sqrt(np.abs(K.diagonal()))  # ‖φ(xᵢ)‖
        self._start = self._scored_at = alpha.copy()
        self._start_gradient = self._gradient = gradient
        self._start_sizes = lengths * float(np.linalg.norm(lengths * alpha)) + np.abs(goals)
        self.free: Floats = np.zeros(F.shape[1])

    def shortfalls(self, multipliers: Floats, rows: Indices | None) -> tuple[Floats, Floats]:
        """yᵢ(tᵢ − mᵢ) and its rounding error, for some rows or all."""
        change = multipliers - self._start  # From the start, the steps' roundings do not add up.
        if not np.array_equal(multipliers, self._scored_at):
            self._scored_at = multipliers.copy()
            self._gradient = self._start_gradient - weighted_sum(self._K, change)
        levels = np.dot(self._F, self.free)
        shortfalls = self._gradient - levels
        moved = float(np.linalg.norm(self._lengths * change))
        noise = EPS * (self._start_sizes + np.abs(levels) + moved * self._lengths) + 1e-300
        return (shortfalls, noise) if rows is None else (shortfalls[rows], noise[rows])

    def direction(
        self,
        multipliers: Floats,
        rows: Indices,
        shortfalls: Floats,
        noise: Floats,
        imbalance: Floats,
    ) -> tuple[Floats, float]:
        """The step to the face's optimum, and its length, which is always 1."""
        change, self._change = self._kkt.solve_kkt(rows, shortfalls, imbalance)
        return change, 1.0

    def advance(self, length: float) -> None:
        """Move u along the last direction."""
        self.free = self.free + length * self._change
