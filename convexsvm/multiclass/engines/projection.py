"""Crammer–Singer's pᵢ⁺, the projection of pᵢ + σᵢvᵢ on the simplex. See crammer_singer.py.

`project` finds it for all rows at once, and `sweep` for one row after another.
"""

import math
from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled, fused

LEAST_COST = 1e-200
"""The engines divide by no smaller cost, so that σᵢ cannot overflow."""


@compiled
def project(
    scores: Floats, labels: Indices, centre: Floats, sigmas: Floats, residuals: Floats, h: Floats
) -> Indices:
    """Write each row's q − p⁺ into `residuals`, and return the rows with Jᵢ ≠ 0.

    Their curvatures go into the first rows of `h`. With u = r + σᵢ·(max v − v), the projection is
    min(q, u + τ) for the τ that makes its sum 0. A class is *free* while it is below q. Begin with
    the least τ for which no p exceeds 1. Fix the classes that reach q, solve for τ with the rest,
    and repeat. τ only rises, so they stay fixed.
    """
    n, classes = scores.shape
    rows = np.empty(n, np.intp)
    held = 0
    for i in range(n):
        u, free, label = residuals[i], h[held], labels[i]
        loss, tau = 0.0, -math.inf
        for j in range(classes):
            u[j] = (scores[i, j] - scores[i, label]) + (j != label)
            loss = max(loss, u[j])
        for j in range(classes):
            u[j] = centre[i, j] + sigmas[i] * (loss - u[j])
            free[j] = sigmas[i]
            tau = max(tau, -u[j] - (j != label))
        count, before = classes, 0
        while True:
            total = 0.0
            for j in range(classes):
                if free[j] and u[j] + tau >= (j == label) and count > 1:
                    u[j], free[j] = j == label, 0.0
                    count -= 1
                total += u[j]
            tau = -total / count
            if count in (1, before):
                break
            before = count
        for j in range(classes):
            if free[j]:  # A lone free class has all of p, with no rounding.
                u[j] = u[j] + tau if count > 1 else (j == label) - 1.0
        if count > 1:
            rows[held] = i
            held += 1
    return rows[:held]


@fused
def sweep(
    values: Floats,
    columns: Any,
    starts: Any,
    order: Indices,
    labels: Indices,
    costs: Floats,
    sigmas: Floats,
    residuals: Floats,
    theta: Floats,
    rho: float,
) -> None:
    """Step 1 of coordinate.py, which updates the residuals and Θ. X is given as `flat_rows`."""
    classes = theta.shape[1]
    scores, best, unused = np.empty((1, classes)), np.empty((1, classes)), np.empty((1, classes))
    for i in order:
        first = starts[i]
        scores[0] = theta[-1]
        for k in range(first, starts[i + 1]):
            value, weights = values[k], theta[k - first if columns is None else columns[k]]
            for j in range(classes):
                scores[0, j] += value * weights[j]
        row = slice(i, i + 1)
        project(scores, labels[row], residuals[row], sigmas[row], best, unused)
        for j in range(classes):
            change = costs[i] * (best[0, j] - residuals[i, j])
            residuals[i, j] = best[0, j]
            if change:
                theta[-1, j] += rho * change
                for k in range(first, starts[i + 1]):
                    theta[k - first if columns is None else columns[k], j] += change * values[k]
