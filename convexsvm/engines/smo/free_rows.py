"""The exact optimum of a working set whose K is stored, by solving for its free rows.

Problem
    That of steps.py: maximise p·α − ½αᵀKα within bounds, subject to the equalities Fᵀα = q. For two
    classes p is y, F is a column of 1s, and the equality's multiplier u is b.

Steps
    1. Find the Δ that puts the free rows on the margin: KΔ + Fu = g on those rows, with FᵀΔ = 0.
    2. Move along Δ. If an α meets its bound on the way, stop there, hold it and go to 1.
    3. Free the row whose g is furthest from its Fu, on the side to which its α can move. Go to 1.

    Each pass is a *pivot*. It changes the free rows by one, so their Cholesky factor is updated.
    `solve_free_rows` is compiled, and takes equalities that fix each group's Σα (dual.py). A
    group's Fu is its *threshold*. `KernelFace` takes any equalities, and leaves steps 2 and 3 to
    engines/active_set.py, which is slower but allows for each row's own rounding.

Stopping rule
    No row is further than the tolerance.

Differs from the textbook's active-set method
    The free rows' K is often singular. So K + κFFᵀ is factorised, where κ is a typical Kᵢᵢ. That
    changes nothing while FᵀΔ = 0, and removes the singularity that the equalities remove. A tiny
    ridge takes care of the rest: Δ is then very long in a direction with no curvature, and step 2
    ends at a bound.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from convexsvm.kernels.gram import submatrix
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import EPS, Floats, Indices, least_squares
from convexsvm.numerics.iterative import Bordered
from convexsvm.numerics.jit import vectorised
from convexsvm.numerics.products import weighted_sum

# Tuning: additions to the diagonal, relatively. The first that outweighs rounding is used.
_RIDGES = (1e-14, 1e-12, 1e-9)


@vectorised
def solve_free_rows(
    K: Floats,
    gradient: Floats,
    alpha: Floats,
    lower: Floats,
    upper: Floats,
    group: Indices,
    tolerance: float,
    most_pivots: int,
) -> int:
    """Take the steps above, changing `alpha` and `gradient` in place. Returns the solves made."""
    n = len(alpha)
    U, free = np.empty((n, n)), np.empty(n, np.intp)
    is_free, step, normals = np.empty(n), np.empty(n), np.empty((2, n))
    size: Any = np.intp(0)  # After a literal 0, numba would compile each callee twice.
    kappa = 1e-300
    has_row = (False, False)
    for t in range(n):
        kappa += K[t, t] / n
        # A group needs a free row to give it a threshold, even if that row is on its bound.
        is_free[t] = lower[t] < alpha[t] < upper[t] or not has_row[group[t]]
        if is_free[t]:
            has_row = (has_row[0] or group[t] == 0, has_row[1] or group[t] == 1)
            free[size] = t
            size += 1
    for ridge in _RIDGES:
        for i in range(size):
            row, own = free[i], group[free[i]]
            for k in range(i, size):
                column = np.uint64(free[k])
                U[i, k] = K[row, column] + kappa * (group[column] == own)
            U[i, i] *= 1 + ridge
        if cholesky.factorise_in_place(U, size):
            break

    last_residual = math.inf
    for pivots in range(1, most_pivots + 1):
        _direction(U, free[:size], gradient, group, step, normals)  # Step 1.

        length, blocked = 1.0, size  # Step 2.
        for i in range(size):
            room = (upper[free[i]] if step[i] > 0 else lower[free[i]]) - alpha[free[i]]
            if step[i] != 0 and abs(room) < length * abs(step[i]):
                length, blocked = room / step[i], i
        for i in range(size if length > 0 else 0):
            row, change = free[i], length * step[i]
            alpha[row] = min(max(alpha[row] + change, lower[row]), upper[row])
            for t in range(n):
                gradient[t] -= change * K[row, t]
        if blocked < size:
            row = free[blocked]
            alpha[row] = upper[row] if step[blocked] > 0 else lower[row]
            is_free[row] = False
            cholesky.delete(U, size, blocked, step)
            size -= 1
            for i in range(blocked, size):
                free[i] = free[i + 1]
            last_residual = math.inf
            continue

        thresholds = _means(gradient, free[:size], group)  # Step 3.
        residual, worst, entering = 0.0, tolerance, -1
        for t in range(n):
            excess = gradient[t] - thresholds[group[t]]
            if is_free[t]:
                residual = max(residual, abs(excess))
            elif abs(excess) > worst and alpha[t] != (upper[t] if excess > 0 else lower[t]):
                worst, entering = abs(excess), t
        if entering < 0 or worst <= residual:
            # The ridge leaves a residual, which the same step removes while it can.
            if residual <= tolerance / 16 or residual > last_residual / 2:
                return pivots
            last_residual = residual
            continue
        for i in range(size):
            step[i] = K[entering, free[i]] + kappa * (group[entering] == group[free[i]])
        cholesky.append(U, size, step, K[entering, entering] + kappa, ridge)
        free[size], is_free[entering] = entering, True
        size += 1
        last_residual = math.inf
    return most_pivots


@vectorised
def _means(values: Floats, rows: Indices, group: Indices) -> tuple[float, float]:
    """The mean of these rows' values in each group."""
    first = second = count = 0.0
    for row in rows:
        first += values[row] * (1 - group[row])
        second += values[row] * group[row]
        count += group[row]
    return first / max(len(rows) - count, 1.0), second / max(count, 1.0)


@vectorised
def _direction(
    U: Floats, free: Indices, gradient: Floats, group: Indices, step: Floats, normals: Floats
) -> None:
    """Write step 1's Δ = U⁻¹v to `step`, where v is U⁻ᵀg less its part along each group's U⁻ᵀ1."""
    size = len(free)
    thresholds = _means(gradient, free, group)  # Taking them away first keeps g's digits.
    n_groups = 1
    for i in range(size):
        step[i] = gradient[free[i]] - thresholds[group[free[i]]]
        n_groups = max(n_groups, group[free[i]] + 1)
    cholesky.solve_lower(U, size, step)
    for own in range(n_groups):
        for i in range(size):
            normals[own, i] = group[free[i]] == own
        cholesky.solve_lower(U, size, normals[own])
        if own:
            _remove_part(normals[own], normals[0, :size])
        _remove_part(step, normals[own, :size])
    cholesky.solve_upper(U, size, step)
    for own in range(n_groups):  # ΣΔ must be 0 to rounding, however ill-conditioned U is.
        total = count = 0.0
        for i in range(size):
            total += step[i] * (group[free[i]] == own)
            count += group[free[i]] == own
        for i in range(size):
            step[i] -= total / count if group[free[i]] == own else 0.0


@vectorised
def _remove_part(vector: Floats, normal: Floats) -> None:
    """Make the vector orthogonal to the normal."""
    product, square = 0.0, 1e-300
    for i in range(len(normal)):
        product += vector[i] * normal[i]
        square += normal[i] * normal[i]
    for i in range(len(normal)):
        vector[i] -= product / square * normal[i]


# Tuning: a new factor costs about as much as updating one row in this many.
_ROWS_PER_UPDATE = 40


class KernelKKT:
    """Step 1 for any free rows of one kernel matrix. It keeps its factor of M = K + κFFᵀ."""

    def __init__(self, K: Floats, F: Floats) -> None:
        self._K = K
        self._F = F
        self._kappa = float(np.median(K.diagonal())) or 1.0
        self._U, self._ridge = np.zeros((0, 0)), 0.0  # It may have rows to spare.
        self._order: Indices = np.zeros(0, np.intp)  # The factor's rows.

    def solve_kkt(
        self, free: Indices, right_side: Floats, imbalance: Floats
    ) -> tuple[Floats, Floats]:
        """Δα and Δu with KΔα + FΔu = right_side and FᵀΔα = −imbalance. `free` must ascend."""
        if len(free) == 0:
            return np.zeros(0), np.zeros(len(imbalance))
        self._follow(free)
        position = np.searchsorted(free, self._order)
        r, F = right_side[position], self._F[self._order]
        imbalance = imbalance * F.any(axis=0)  # The rows can do nothing about the rest.
        fitted = least_squares(F.T @ F, r @ F)  # u takes this part first, so that less cancels.
        change = np.empty(len(free))
        system = Bordered(partial(cholesky.solve, self._U), F)
        change[position], t = system.solve(r - F @ fitted, -imbalance)
        return change, fitted + t - self._kappa * imbalance

    def _follow(self, free: Indices) -> None:
        """Make the factor that of these rows, in the order of `_order`."""
        is_free, in_factor = np.zeros((2, len(self._K)), bool)
        is_free[free] = True
        in_factor[self._order] = True
        leaving = np.flatnonzero(~is_free[self._order])
        joining = free[~in_factor[free]]
        if not len(self._U) or len(leaving) + len(joining) > 2 + len(free) // _ROWS_PER_UPDATE:
            self._U = np.zeros((0, 0))  # Its memory is needed for the new one.
            matrix, F = submatrix(self._K, free, free), self._F[free]
            matrix += np.dot(self._kappa * F, F.T)
            self._order, (self._U, self._ridge) = free, cholesky.factorise(matrix)
            return
        for position in leaving[::-1]:
            cholesky.delete(self._U, len(self._order), int(position), np.empty(len(self._order)))
            self._order = np.delete(self._order, position)
        if len(free) > len(self._U):
            self._U = np.pad(self._U, (0, 16 + len(free) // 8))
        for row in joining:
            self._order = order = np.append(self._order, row)
            column = self._K[row, order] + self._F[order] @ (self._kappa * self._F[row])
            cholesky.append(self._U, len(order) - 1, column, column[-1], self._ridge)


class KernelFace:
    """A working set whose kernel matrix is stored, with every other multiplier fixed.

    Its multipliers are the signed ones, α.

    Attributes:
        u: The present unpenalised variables.
    """

    def __init__(
        self, K: Floats, F: Floats, alpha: Floats, gradient: Floats, goals: Floats, u: Floats
    ) -> None:
        """`gradient` is y·t − Kα, and `goals` is t."""
        self._K = K
        self._F = F
        self._kkt = KernelKKT(K, F)
        self._lengths = lengths = np.sqrt(np.abs(K.diagonal()))  # ‖φ(xᵢ)‖
        self._start = self._scored_at = alpha.copy()
        self._start_gradient = self._gradient = gradient
        self._start_sizes = lengths * float(np.linalg.norm(lengths * alpha)) + np.abs(goals)
        self.u = u

    def shortfalls(self, multipliers: Floats, rows: Indices | None) -> tuple[Floats, Floats]:
        """yᵢ(tᵢ − mᵢ) and its rounding error, for some rows or all."""
        change = multipliers - self._start  # From the start, the steps' roundings do not add up.
        if not np.array_equal(multipliers, self._scored_at):
            self._scored_at = multipliers.copy()
            self._gradient = self._start_gradient - weighted_sum(self._K, change)
        thresholds = np.dot(self._F, self.u)
        shortfalls = self._gradient - thresholds
        moved = float(np.linalg.norm(self._lengths * change))
        noise = EPS * (self._start_sizes + np.abs(thresholds) + moved * self._lengths) + 1e-300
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
        self.u = self.u + length * self._change
