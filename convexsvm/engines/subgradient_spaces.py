"""Coordinates for the subgradient method.

Rotating w leaves the problem as it is. Along the data's principal axes, a step length for each
coordinate is a full preconditioner, which is what unscaled data need.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from convexsvm.model.instance import Instance
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, is_dense

_LARGEST_ROTATION = 2000


class Space(Protocol):
    size: int
    spread: Floats | float
    """The data's mean square along each coordinate."""
    offset_weight: float

    def scores(self, theta: Floats, rows: Indices | None) -> Floats: ...

    def gather(self, pulls: Floats, rows: Indices | None) -> Floats:
        """Σ pulls[i]·φ(xᵢ), in these coordinates."""

    def coefficients(self, theta: Floats) -> Floats:
        """What a `Classifier` holds for the same w."""


class _Features:
    def __init__(self, X: Matrix, coefficients: Callable[[Floats], Floats]) -> None:
        self._X, self._transposed = X, X.T
        self.coefficients, self.size = coefficients, X.shape[1]
        self.spread: Floats | float = np.asarray((X * X).mean(axis=0))
        self.offset_weight = 1 / (float(np.max(self.spread)) or 1.0)

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return np.asarray((self._X if rows is None else self._X[rows]) @ theta)

    def gather(self, pulls: Floats, rows: Indices | None) -> Floats:
        return np.asarray(self._transposed @ pulls if rows is None else pulls @ self._X[rows])


class _Expansion:
    """w = Σθⱼφ(xⱼ), for a kernel matrix too large to factorise."""

    def __init__(self, instance: Instance) -> None:
        self._gram, self._all, self.size = instance.gram(), np.arange(instance.n), instance.n
        self.spread: Floats | float = float(instance.diagonal.mean()) / 10
        self.offset_weight = 1 / (self.spread or 1.0)

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return self._gram.apply(self._all if rows is None else rows, theta)

    def gather(self, pulls: Floats, rows: Indices | None) -> Floats:
        return pulls if rows is None else np.bincount(rows, pulls, self.size)

    def coefficients(self, theta: Floats) -> Floats:
        return theta


def space_for(instance: Instance, memory: float) -> Space:
    """With an intercept the rows are centred too, so the method's own b is never the model's."""
    X, n = instance.X, instance.n
    if instance.linear:
        small = min(X.shape) <= _LARGEST_ROTATION and 40.0 * n * instance.d <= memory
        if not small or not (is_dense(X) or n * instance.d <= 1e5):
            return _Features(X, lambda theta: theta)
        X = X if is_dense(X) else X.toarray()
        X = X - X.mean(axis=0) if instance.intercept else X
        axes = np.linalg.svd(X, full_matrices=False)[2].T
        return _Features(X @ axes, lambda theta: axes @ theta)
    if n > _LARGEST_ROTATION or 40.0 * n**2 > memory:
        return _Expansion(instance)
    K = instance.full_gram()
    noise = 64 * EPS * float(K.trace())
    if instance.intercept:
        K = K - K.mean(axis=0)
        K = K - K.mean(axis=1)[:, None]
    values, vectors = np.linalg.eigh(K)
    keep = values > noise
    if not keep.any():
        return _Expansion(instance)
    roots, vectors = np.sqrt(values[keep]), vectors[:, keep]
    back = (vectors - vectors.mean(axis=0) if instance.intercept else vectors) / roots
    return _Features(vectors * roots, lambda theta: back @ theta)
