"""All that prediction needs of one model or several, and nothing else of the training data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from convexsvm.common.checks import is_lazy
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense, slices, to_dense
from convexsvm.numerics.duplicates import first_copies
from convexsvm.numerics.products import product
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.inputs.prediction import centred_parts, rows_to_score
from convexsvm.problem.kernels.functions import Kernel, Precomputed
from convexsvm.problem.kernels.gram import Gram
from convexsvm.problem.kernels.monomials import Expansion
from convexsvm.problem.lazy.partitions import lazily


@dataclass(frozen=True, eq=False)
class Scorer:
    """Functions f(x) = w·φ(x − centre) + offset that share a kernel and their support vectors."""

    kernel: Kernel
    centre: Floats
    feature_names: tuple[Any, ...] | None
    landmarks: Matrix | None
    """The centred support vectors, or their row numbers if K is precomputed. None if linear."""
    coefficients: Matrix
    """A row for each function: its w, or its weights on the landmarks."""
    offsets: Floats
    class_sizes: tuple[int, ...] | None = None
    """If given, the functions are those of the pairs of classes, and the landmarks are sorted by
    class. A landmark then has one weight for each other class, as in LIBSVM."""
    expansions: Mapping[int, Expansion] = field(default_factory=dict)
    """By number, the functions that are held as weights on a polynomial kernel's monomials. Their
    weights on the landmarks are the multipliers, which are too ill-conditioned to score with."""

    @classmethod
    def of(cls, instance: Form, classifier: Classifier, names: tuple[Any, ...] | None) -> Scorer:
        coefficients = classifier.coefficients
        landmarks = None
        if not instance.linear:
            coefficients = instance.by_row(coefficients)
            support = np.flatnonzero(coefficients)
            coefficients = coefficients[support]
            anchors_shift = instance.training.stop - instance.n_samples
            terms = np.where(support < instance.n_samples, support, support + anchors_shift)
            landmarks = instance.points.landmarks[terms]
        offsets = np.array([classifier.offset])
        return cls(instance.kernel, instance.centre, names, landmarks, coefficients[None], offsets)

    def scores(self, X: Any) -> Floats:
        """Shape (rows, functions)."""
        if is_lazy(X):
            return cast(Floats, lazily(self.scores, X))
        precomputed = isinstance(self.kernel, Precomputed)
        unit = "kernel values, one per training row," if precomputed else "features"
        with using_threads():
            rows = rows_to_score(X, self.feature_names, len(self.centre), unit)
            parts = centred_parts(to_dense(rows) if precomputed else rows, self.centre)
            return np.concatenate([self._centred_scores(part) for part in parts])

    def _centred_scores(self, X: Matrix) -> Floats:
        if self.landmarks is None and len(self.offsets) == 1:
            return np.asarray(product(X, self.coefficients[0])[:, None] + self.offsets)
        if self.landmarks is None:
            return np.asarray(to_dense(X @ self._by_feature) + self.offsets)
        if len(self.expansions) == len(self.offsets):
            scores = np.empty((X.shape[0], len(self.offsets)))
        else:
            merged = self._merged
            assert merged.landmarks is not None
            gram = self.kernel.gram(X, merged.landmarks)
            columns = np.arange(merged.landmarks.shape[0])
            scores = merged.from_gram(gram, np.arange(X.shape[0]), columns)
        for index, expansion in self.expansions.items():
            scores[:, index] = expansion.scores(X)
        return scores

    @cached_property
    def _by_feature(self) -> Matrix:
        """Each w as a column. SciPy would convert a sparse matrix again for each block of rows."""
        return self.coefficients.T if is_dense(self.coefficients) else self.coefficients.T.tocsr()

    @cached_property
    def _merged(self) -> Scorer:
        """Copies of a row cost time, and those of opposite classes cancel exactly only here."""
        assert self.landmarks is not None
        if len(self.offsets) > 1 or self.landmarks.ndim == 1:
            return self
        weights = self.coefficients[0]
        weights = np.bincount(first_copies(self.landmarks), weights, len(weights))
        kept = np.flatnonzero(weights)
        if len(kept) == len(weights):
            return replace(self)  # Not self, which would be a cycle.
        return replace(self, landmarks=self.landmarks[kept], coefficients=weights[None, kept])

    def from_gram(self, gram: Gram, rows: Indices, columns: Indices) -> Floats:
        """The landmarks' scores for a matrix's rows, where `columns` are the landmarks' own."""
        if len(self.offsets) == 1:
            return np.asarray(
                gram.sums(rows, columns, self.coefficients[0])[0][:, None] + self.offsets
            )
        if self.class_sizes is None:
            return np.asarray(gram.times(rows, columns, self.coefficients.T) + self.offsets)
        first, second = np.triu_indices(len(self.class_sizes), 1)
        scores = np.empty((len(rows), len(first)))
        for part in slices(len(rows), 256 + 2**22 // len(first)):
            by_class = [
                gram.times(rows[part], columns[members], self.coefficients[:, members].T).T
                for members in self._class_slices()
            ]
            shares = np.stack(by_class)
            scores[part] = (shares[first, second - 1] + shares[second, first]).T + self.offsets
        return scores

    def _class_slices(self) -> list[slice]:
        ends = np.cumsum(self.class_sizes or ())
        return [
            slice(end - size, end) for end, size in zip(ends, self.class_sizes or (), strict=True)
        ]

    def weights(self, index: int) -> Floats:
        """One function's w, or its weight on every landmark."""
        if self.class_sizes is None:
            return np.asarray(to_dense(self.coefficients[[index]])[0])
        first, second = (side[index] for side in np.triu_indices(len(self.class_sizes), 1))
        members = self._class_slices()
        weights = np.zeros(self.coefficients.shape[1])
        weights[members[first]] = self.coefficients[second - 1, members[first]]
        weights[members[second]] = self.coefficients[first, members[second]]
        return weights

    def function(self, index: int, sign: float = 1.0) -> Scorer:
        """One of the functions alone, times a sign."""
        weights = self.weights(index)[None]
        landmarks = self.landmarks
        if landmarks is not None:
            landmarks = landmarks[np.flatnonzero(weights)]
            weights = weights[weights != 0][None]
        offsets = sign * self.offsets[[index]]
        return replace(
            self,
            landmarks=landmarks,
            coefficients=sign * weights + 0.0,
            offsets=offsets,
            class_sizes=None,
            expansions={0: self.expansions[index].signed(sign)} if index in self.expansions else {},
        )
