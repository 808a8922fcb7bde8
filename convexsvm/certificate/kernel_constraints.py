"""A kernel model that certainly meets the user's constraints on its scores.

A kernel's values are not floats, so no arithmetic on them is exact. An inequality must therefore
hold by more than its rounding error, which refine/clearance.py sees to. An equality cannot, so a
model that meets it is only shown to exist nearby.

Constraint k is ψₖ·w + Hₖ·u = hₖ, where ψₖ = Σⱼ Gₖⱼφ(anchorⱼ). If the equalities miss by r, the
change Σγₖ(ψₖ, Hₖ) with Mγ = r meets them all, where M holds the inner products of the (ψₖ, Hₖ).
Its squared length is γ·r. Let Y be an approximate inverse of M. If ‖I − YM‖ ≤ ½ in the maximum
norm, then M is invertible and ‖γ‖ ≤ 2‖Yr‖.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.margins import kernel_sums
from convexsvm.numerics.arrays import Floats, Indices, Mask, to_dense
from convexsvm.numerics.duplicates import first_copies
from convexsvm.problem.form import Form
from convexsvm.problem.objective.affine import AffineRows


def equalities_of(affine: AffineRows) -> tuple[Mask, Indices]:
    """The rows that must hold with equality, and one of them for each distinct equation.

    Those are the equalities, and the pairs of opposite inequalities, as in |e| ≤ 0.
    """
    from scipy import sparse

    rows = affine.augmented
    same, opposite = np.split(first_copies(sparse.vstack([rows, -rows], format="csr")), 2)
    tight = affine.equality | np.isin(opposite, same)
    equations = np.flatnonzero(tight & (same != opposite))  # Only 0 = 0 is its own opposite.
    first = np.unique(np.minimum(same, opposite)[equations], return_index=True)[1]
    return tight, equations[first]


def distance_to_equalities(instance: Form, rows: Indices, misses: Floats) -> float:
    """A bound on the length of a change in (w, u) that meets these rows, or infinity.

    Args:
        misses: A bound on how far each of them is from being met.
    """
    if not misses.any():
        return 0.0
    M, M_error = _inner_products(instance, rows)
    Y = np.linalg.pinv(np.nan_to_num(M), hermitian=True)
    residual = np.abs(np.eye(len(M)) - Y @ M)
    residual += np.abs(Y) @ (M_error + rounding.gamma(len(M) + 1) * np.abs(M))
    if not rounding.widened(float(residual.sum(axis=1).max())) <= 0.5:
        return math.inf
    return rounding.widened(math.sqrt(2 * float((np.abs(Y) @ misses).max() * misses.sum())))


def constraint_lengths(instance: Form, moving: Mask) -> Floats:
    """A bound on the length of each constraint's (ψ, H), in w and the free variables that move."""
    affine = instance.affine
    of_anchors = abs(affine.G) @ instance.lengths[instance.anchors]
    return np.asarray(of_anchors + np.abs(affine.H[:, moving]).sum(axis=1))


def _inner_products(instance: Form, rows: Indices) -> tuple[Floats, Floats]:
    """M for these rows, and a bound on the error of each entry."""
    G, H = to_dense(instance.affine.G[rows]), instance.affine.H[rows]
    anchors = np.arange(instance.n)[instance.anchors]
    M, sizes, error = H @ H.T, np.abs(H) @ np.abs(H.T), np.zeros((len(rows), len(rows)))
    for k, weights in enumerate(G):
        sums = kernel_sums(instance, np.append(np.zeros(instance.training.stop), weights), anchors)
        M[k] += G @ sums.values
        sizes[k] += np.abs(G) @ np.abs(sums.values)
        error[k] = np.abs(G) @ sums.error
    return M, error + rounding.gamma(G.shape[1] + H.shape[1] + 1) * sizes
