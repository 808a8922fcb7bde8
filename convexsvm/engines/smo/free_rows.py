"""The exact optimum of a small working set, by solving for its free rows.

Problem
    That of steps.py: maximise p·α − ½αᵀKα within bounds, with each group's Σα kept as it is.

Symbols
    g       the gradient, p − Kα
    F       the free rows: those whose α may move. At the optimum, all of a group's have one g.
    level   that common g

Steps
    1. Find the Δ that makes g level on F: K_FF·Δ = g − level, with each group's ΣΔ = 0.
    2. Move along Δ. If an α meets its bound on the way, stop there, take it out of F and go to 1.
    3. Add to F the row whose g is furthest from its level, on the side to which its α can move.
       Go to 1.

Stopping rule
    No row is further than the tolerance.

Differs from the textbook's active-set method
    K_FF is often singular. Adding one constant to all the entries within a group changes nothing
    while ΣΔ = 0, and removes the singularity that the equality removes. A tiny ridge takes care of
    the rest: Δ is then very long in a direction with no curvature, and step 2 ends at a bound.
"""

import math
from typing import Any

import numpy as np

from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import borrowing, vectorised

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
    constant = 1e-300
    has_row = (False, False)
    for t in range(n):
        constant += K[t, t] / n
        # A group needs a free row to give it a level, even if that row is on its bound.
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
                U[i, k] = K[row, column] + constant * (group[column] == own)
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

        levels = _means(gradient, free[:size], group)  # Step 3.
        residual, worst, entering = 0.0, tolerance, -1
        for t in range(n):
            excess = gradient[t] - levels[group[t]]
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
            step[i] = K[entering, free[i]] + constant * (group[entering] == group[free[i]])
        cholesky.solve_lower(U, size, step)
        diagonal = K[entering, entering] + constant
        pivot = (1 + ridge) * diagonal
        for i in range(size):
            U[i, size] = step[i]
            pivot -= step[i] * step[i]
        U[size, size] = math.sqrt(max(pivot, ridge * diagonal))
        free[size], is_free[entering] = entering, True
        size += 1
        last_residual = math.inf
    return most_pivots


@vectorised
@borrowing
def _means(values: Floats, rows: Indices, group: Indices) -> tuple[float, float]:
    """The mean of these rows' values in each group."""
    first = second = count = 0.0
    for row in rows:
        first += values[row] * (1 - group[row])
        second += values[row] * group[row]
        count += group[row]
    return first / max(len(rows) - count, 1.0), second / max(count, 1.0)


@vectorised
@borrowing
def _direction(
    U: Floats, free: Indices, gradient: Floats, group: Indices, step: Floats, normals: Floats
) -> None:
    """Write step 1's Δ = U⁻¹z to `step`, where z is U⁻ᵀg less its part along each group's U⁻ᵀ1."""
    size = len(free)
    levels = _means(gradient, free, group)  # Taking them away first keeps g's digits.
    n_groups = 1
    for i in range(size):
        step[i] = gradient[free[i]] - levels[group[free[i]]]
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
@borrowing
def _remove_part(vector: Floats, normal: Floats) -> None:
    """Make the vector orthogonal to the normal."""
    product, square = 0.0, 1e-300
    for i in range(len(normal)):
        product += vector[i] * normal[i]
        square += normal[i] * normal[i]
    for i in range(len(normal)):
        vector[i] -= product / square * normal[i]
