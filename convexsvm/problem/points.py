"""The training rows and their kernel, with what has been computed from the two."""

from __future__ import annotations

import copy
import weakref
from functools import cached_property
from typing import Any

import numpy as np

from convexsvm.kernels.functions import Kernel, Linear, Polynomial, Precomputed
from convexsvm.kernels.gram import Gram
from convexsvm.kernels.monomials import Monomials
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    column_magnitudes,
    first_copies,
    groups,
    is_dense,
    squared_row_norms,
    take_rows,
    used_columns,
)
from convexsvm.problem.inputs import proposed_centre, sampled_rows

_UNEVEN = 1e3  # Tuning.
_MANY_COLUMNS = 20_000  # Tuning: with fewer, the empty ones cost next to nothing.


class Points:
    """The points φ(xᵢ). Problems that differ only in labels, costs or loss share one of these.

    Attributes:
        X: Shape (n, d): the user's rows less `centre`. The subtraction rounds nothing.
        centre: Shape (d,). It is 0 but in columns that lie far from the origin.
        kernel: k(x, x′) = φ(x)·φ(x′).
        linear: Whether the kernel is the linear one, so that w is explicit.
        landmarks: What a model keeps of each row. For a precomputed kernel, its column of X.
        remainder: None, unless X holds a polynomial kernel's features, which are not floats. Those
            are then X + remainder, to about 32 digits. Shape (n, d).
        monomials: Those features, or None.
        stored_gram: The kernel matrix, while a series of solves keeps it. It is never pickled.
        known_sums: During a warm start, as in certificate/known_sums.py. Otherwise None.
    """

    _gram_in_use: weakref.ref[Gram] | None = None

    def __init__(
        self,
        X: Matrix,
        centre: Floats,
        kernel: Kernel | None = None,
        remainder: Floats | None = None,
    ) -> None:
        self.X = X
        self.centre = centre
        self.kernel = kernel or Linear()
        self.linear = isinstance(self.kernel, Linear)
        self.remainder = remainder
        self.monomials: Monomials | None = None
        self.stored_gram: Gram | None = None
        self.known_sums: Any = None

    def __copy__(self) -> Points:
        """A copy that keeps the kernel matrix, which only a pickle leaves out."""
        other = object.__new__(Points)
        other.__dict__.update(self.__dict__)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"stored_gram": None, "_gram_in_use": None}

    @cached_property
    def column_magnitudes(self) -> Floats:
        """Shape (d,): the largest absolute value in each column."""
        return column_magnitudes(self.X)

    @cached_property
    def is_uneven(self) -> bool:
        """Whether some columns so outweigh the usual one that the rows' products lose it."""
        sizes = self.column_magnitudes[self.column_magnitudes > 0]
        return len(sizes) > 0 and bool(sizes.max() > _UNEVEN * np.quantile(sizes, 0.25))

    @cached_property
    def moved(self) -> Indices:
        """The columns whose centre is not 0."""
        return np.flatnonzero(self.centre != 0)

    @cached_property
    def filled_columns(self) -> Indices | None:
        """The columns that have an entry, if most of many have none, as after hashing."""
        if not self.linear or is_dense(self.X) or self.X.shape[1] < max(_MANY_COLUMNS, self.X.nnz):
            return None
        columns = used_columns(self.X)
        return columns if 2 * len(columns) < self.X.shape[1] else None

    @cached_property
    def landmarks(self) -> Matrix:
        return self.kernel.landmarks(self.X)

    @cached_property
    def diagonal(self) -> Floats:
        """Shape (n,): k(xᵢ, xᵢ)."""
        if isinstance(self.kernel, Precomputed):
            return np.asarray(self.X[np.arange(len(self.X)), self.landmarks])
        return self.kernel.diagonal(self.X)

    @cached_property
    def lengths(self) -> Floats:
        """Shape (n,): numbers Lᵢ such that |k(xᵢ, xⱼ)| ≤ LᵢLⱼ. As a rule Lᵢ is ‖φ(xᵢ)‖."""
        kernel = self.kernel
        if isinstance(kernel, Polynomial) and kernel.coef0 < 0:
            bases = kernel.gamma * squared_row_norms(self.X) - kernel.coef0
            return np.asarray(bases ** (kernel.degree / 2))
        return np.asarray(np.sqrt(np.abs(self.diagonal)))

    @cached_property
    def originals(self) -> Indices:
        """Shape (n,): for each row, the one row that stands for all with the same features."""
        return first_copies(self.X)

    def gram(self) -> Gram:
        """The kernel matrix of the points against themselves.

        It may hold a scaled copy of X, so it is kept only for as long as some caller keeps it.
        """
        gram = self.stored_gram or (self._gram_in_use() if self._gram_in_use else None)
        if gram is None:
            gram = self.kernel.gram(self.X, self.landmarks)
            self._gram_in_use = weakref.ref(gram)
        return gram

    def knowing(self, sums: Any) -> Points:
        """The same points, with these `known_sums`."""
        other = copy.copy(self)
        other.known_sums = sums
        return other

    def weighted_rows(self, weights: Floats) -> list[tuple[Matrix, Floats]]:
        """The terms of Σ weights[j]·xⱼ for a compensated sum, with the rows' low parts."""
        return [(part, weights) for part in (self.X, self.remainder) if part is not None]

    def in_monomials(self, *, centred: bool) -> Points | None:
        """A polynomial kernel's explicit features, if they can be had."""
        kernel = self.kernel
        if not isinstance(kernel, Polynomial):
            return None
        monomials = Monomials.of(self.X, kernel.degree, kernel.gamma, kernel.coef0)
        if monomials is None:
            return None
        centre = np.zeros(len(monomials.scales))
        if centred:
            sample = take_rows(self.X, sampled_rows(self.X.shape[0]))
            centre = proposed_centre(monomials.features(sample, centre)[0])
        high, low = monomials.features(self.X, centre)
        points = Points(high, centre, remainder=low)
        points.monomials = monomials
        points.originals = self.originals  # Rows whose high parts agree may still differ.
        return points

    def repeated(self, rows: Indices) -> Points:
        """The points at these rows, which may repeat. A precomputed kernel keeps its columns."""
        other = Points(self.X[rows], self.centre, self.kernel)
        if isinstance(self.kernel, Precomputed):
            other.landmarks = self.landmarks[rows]
        return other

    def take(self, rows: Indices, columns: Indices | None = None) -> Points:
        """Some of the points, on all features or on the given columns."""
        if isinstance(self.kernel, Precomputed):
            own = self.landmarks[rows]
            X, centre = self.X[np.ix_(rows, own)], self.centre[own]
        else:
            X, centre = take_rows(self.X, rows), self.centre
        if columns is not None:
            X, centre = X[:, columns], centre[columns]
        part = Points(X, centre, self.kernel)
        if self.remainder is not None:
            part.monomials = self.monomials
            part.remainder = self.remainder[rows][:, slice(None) if columns is None else columns]
        if not self.linear:
            first, group = groups(self.originals[rows])
            part.originals = first[group]
            part.diagonal = self.diagonal[rows]
        return part
