"""Coordinates for the subgradient method.

Rotating w leaves the problem as it is. Along the data's principal axes, a step length for each
coordinate is a full preconditioner, which is what unscaled data need.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, is_dense
from convexsvm.problem.form import Form

# Tuning: when the principal axes are worth finding.
_LARGEST_ROTATION = 2000  # Axes.
_BYTES_PER_ENTRY = 40.0  # The matrix, its factors and their workspace.
_SMALL_SPARSE = 1e5  # A sparse X with no more cells than this is made dense.


class Space(Protocol):
    """A way to hold w as a vector θ of `size` coordinates. `rows=None` means every row."""

    size: int
    spread: Floats | float
    """The data's mean square along each coordinate."""
    offset_weight: float
    """1 over the largest spread. It scales the step in b like that in the widest coordinate."""
    overlap: float
    """A bound on the data's second moment in any direction, in units of `spread`."""

    def signs(self, theta: Floats) -> Floats:
        """A subgradient of ‖w‖₁, in these coordinates."""

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        """w·φ(xᵢ) for these rows."""

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        """Σgᵢφ(xᵢ) over these rows, in these coordinates."""

    def coefficients(self, theta: Floats) -> Floats:
        """What a `Classifier` holds for the same w."""


class _Features:
    """Explicit coordinates, in which the rows are those of X."""

    def __init__(self, X: Matrix, basis: Floats | None = None) -> None:
        """`basis` maps these coordinates, the principal axes, to a classifier's coefficients."""
        self._X = X
        self._transposed = X.T
        self._basis = basis
        self.size = X.shape[1]
        self.spread: Floats | float = np.asarray((X * X).mean(axis=0))
        self.offset_weight = 1 / (float(np.max(self.spread)) or 1.0)
        self.overlap = float(self.size + 1 if basis is None else 1)

    def coefficients(self, theta: Floats) -> Floats:
        return theta if self._basis is None else np.asarray(self._basis @ theta)

    def signs(self, theta: Floats) -> Floats:
        signs = np.sign(self.coefficients(theta))
        return np.asarray(signs if self._basis is None else signs @ self._basis)

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return np.asarray((self._X if rows is None else self._X[rows]) @ theta)

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        return np.asarray(self._transposed @ g if rows is None else g @ self._X[rows])


class _Expansion:
    """w = Σθⱼφ(xⱼ), for a kernel matrix too large to factorise."""

    def __init__(self, form: Form) -> None:
        self._gram = form.gram()
        self._all = np.arange(form.n)
        self.size = form.n
        # With no axes to measure along, the spread and the overlap are estimates.
        self.spread: Floats | float = float(form.diagonal.mean()) / 10
        self.offset_weight = 1 / (self.spread or 1.0)
        self.overlap = 20.0

    def signs(self, theta: Floats) -> Floats:
        raise AssertionError("A kernel has no ℓ₁ penalty.")

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return self._gram.apply(self._all if rows is None else rows, theta)

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        return g if rows is None else np.bincount(rows, g, self.size)

    def coefficients(self, theta: Floats) -> Floats:
        return theta


def space_for(form: Form, memory: float) -> Space:
    """The data's principal axes if the memory allows, and otherwise the problem's own coordinates.

    If b is free of cost the axes are centred too, so the method's own b is never the model's.
    """
    X = form.X
    n = form.n
    centred = form.intercept and not form.q[-1]
    if form.linear:
        small = min(X.shape) <= _LARGEST_ROTATION and _BYTES_PER_ENTRY * n * form.d <= memory
        spanned = form.d <= n or not form.penalty.l1  # An ℓ₁ optimum leaves the rows' span.
        if not (small and spanned) or not (is_dense(X) or n * form.d <= _SMALL_SPARSE):
            return _Features(X)
        X = X if is_dense(X) else X.toarray()
        X = X - X.mean(axis=0) if centred else X
        axes = np.linalg.svd(X, full_matrices=False)[2].T
        return _Features(X @ axes, axes)
    if n > _LARGEST_ROTATION or _BYTES_PER_ENTRY * n**2 > memory:
        return _Expansion(form)
    K = form.full_gram()
    noise = 64 * EPS * float(K.trace())
    if centred:
        K = K - K.mean(axis=0)
        K = K - K.mean(axis=1)[:, None]
    values, vectors = np.linalg.eigh(K)
    keep = values > noise
    if not keep.any():
        return _Expansion(form)
    roots = np.sqrt(values[keep])
    vectors = vectors[:, keep]
    back = (vectors - vectors.mean(axis=0) if centred else vectors) / roots
    return _Features(vectors * roots, back)
