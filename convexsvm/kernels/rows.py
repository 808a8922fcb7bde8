"""Rows of a small problem's kernel matrix, which compiled code computes or looks up."""

from typing import NamedTuple

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, aligned
from convexsvm.numerics.exponential import exp
from convexsvm.numerics.jit import borrowing, fused

STORED, POLYNOMIAL, RBF, LAPLACIAN = range(4)


class KernelSource(NamedTuple):
    """Where kernel values come from, and how accurate they are.

    Attributes:
        kind: One of the four above. The linear kernel is a polynomial.
        table: The points, one in each row. If the kind is STORED, their kernel matrix.
        gamma, coef0, degree: The kernel's parameters.
        lengths: For each point a number Lᵢ such that |Kᵢⱼ| ≤ LᵢLⱼ. As a rule it is ‖φᵢ‖.
        relative_error, absolute_error: A value as given here is within
            relative_error·|Kᵢⱼ| + absolute_error·LᵢLⱼ of the true one.
    """

    kind: int
    table: Floats
    gamma: float
    coef0: float
    degree: int
    lengths: Floats
    relative_error: float
    absolute_error: float


def room_for_features(source: KernelSource, n_points: int) -> Floats:
    """An array for `gather_features`. Its shape is padded, so that no loop has a remainder."""
    d = 0 if source.kind == STORED else source.table.shape[1]
    return aligned(d + -d % 4, n_points + -n_points % 8)


@fused
@borrowing
def gather_features(source: KernelSource, points: Indices, features: Floats) -> None:
    """Write the points as columns, with 0 for the padding."""
    X, n = source.table, len(points)
    d = min(X.shape[1], len(features))
    for j in range(n + -n % 8):
        point, known = np.uint64(points[min(j, n - 1)]), d if j < n else 0
        for k in range(known):
            features[k, j] = X[point, k]
        for k in range(known, len(features)):
            features[k, j] = 0.0


@fused
@borrowing
def fill_rows(
    source: KernelSource, points: Indices, features: Floats, wanted: Indices, out: Floats
) -> None:
    """Write k(points[wanted[i]], points[j]) to out[i, j], once `gather_features` has run.

    `out` must have room for an even number of rows, and for a multiple of eight columns.
    """
    n, kind = len(points), source.kind
    if kind == STORED:
        for i in range(len(wanted)):
            stored = source.table[points[wanted[i]]]
            for j in range(n):
                out[i, j] = stored[np.uint64(points[j])]
        return
    n += -n % 8
    for i in range(len(wanted) + len(wanted) % 2):
        for j in range(n):
            out[i, j] = 0.0
    # Two rows and four features at a time keep the arithmetic ahead of the memory.
    for k in range(0, len(features), 4):
        for i in range(0, len(wanted), 2):
            first, second = wanted[i], wanted[min(i + 1, len(wanted) - 1)]
            a0, a1 = features[k, first], features[k + 1, first]
            a2, a3 = features[k + 2, first], features[k + 3, first]
            b0, b1 = features[k, second], features[k + 1, second]
            b2, b3 = features[k + 2, second], features[k + 3, second]
            for j in range(n):
                x = features[k, j], features[k + 1, j], features[k + 2, j], features[k + 3, j]
                out[i, j] += _four_features(kind, (a0, a1, a2, a3), x)
                out[i + 1, j] += _four_features(kind, (b0, b1, b2, b3), x)
    gamma, coef0, degree = source.gamma, source.coef0, source.degree
    for i in range(len(wanted)):
        if kind != POLYNOMIAL:
            for j in range(n):
                out[i, j] = exp(-gamma * out[i, j])
        elif degree <= 3:  # The usual powers need no inner loop, so they vectorise.
            for j in range(n):
                base = gamma * out[i, j] + coef0
                out[i, j] = base * (base if degree > 1 else 1.0) * (base if degree > 2 else 1.0)
        else:
            for j in range(n):
                out[i, j] = base = gamma * out[i, j] + coef0
                for _ in range(degree - 1):
                    out[i, j] *= base


@fused
def _four_features(kind: int, a: tuple[float, ...], x: tuple[float, ...]) -> float:
    """Four features' share of an inner product, a squared distance or a Manhattan distance."""
    if kind == POLYNOMIAL:
        return a[0] * x[0] + a[1] * x[1] + a[2] * x[2] + a[3] * x[3]
    d0, d1, d2, d3 = a[0] - x[0], a[1] - x[1], a[2] - x[2], a[3] - x[3]
    if kind == RBF:
        return d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
    return abs(d0) + abs(d1) + abs(d2) + abs(d3)
