"""Distances between rows, from their differences, which lose no digits far from the origin."""

import numpy as np

from convexsvm.numerics.arrays import Floats, Matrix, dense_on_used_columns, is_dense, slices
from convexsvm.numerics.jit import fused


@fused
def _add_distances(A: Floats, B_transposed: Floats, squared: bool, out: Floats) -> None:
    for i in range(A.shape[0]):
        total = out[i]
        for k in range(A.shape[1]):
            value, others = A[i, k], B_transposed[k]
            for j in range(len(others)):
                difference = abs(value - others[j])
                total[j] += difference * difference if squared else difference


def distances(A: Matrix, B: Matrix, *, squared: bool) -> Floats:
    """Squared Euclidean distances, or else Manhattan distances."""
    out = np.zeros((A.shape[0], B.shape[0]))
    # A few columns at a time stay in cache, and keep a wide sparse matrix from filling memory.
    for columns in slices(A.shape[1], 64 if is_dense(A) and is_dense(B) else 4096):
        left, right = dense_on_used_columns(A[:, columns], B[:, columns])
        _add_distances(np.array(left, order="C"), np.array(right.T, order="C"), squared, out)
    return out
