"""The functions f(x) = w·φ(x) + b.

A `Classifier` is what solvers produce, and has a meaning only beside its `Form`. A `Scorer` holds
all that prediction needs of one function or several, and nothing else of the training data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from convexsvm.blocks.partitions import lazily
from convexsvm.kernels.functions import Kernel, Precomputed, UserKernel
from convexsvm.kernels.monomials import Expansion
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    first_copies,
    is_dense,
    scattered,
    slices,
    stored_entries,
    to_dense,
)
from convexsvm.numerics.products import product
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.checks import is_lazy, matrix
from convexsvm.problem.form import Form
from convexsvm.problem.points import centred_parts, rows_to_score


@dataclass(frozen=True, eq=False)
class Classifier:
    """w and b, where b applies to the centred rows.

    For the linear kernel `coefficients` is w itself, since rebuilding w from α loses digits. For
    other kernels it holds one β per term, and w = Σβⱼφ(xⱼ). `extra` holds the unpenalised
    variables other than b, of which most problems have none.
    """

    coefficients: Floats
    offset: float
    extra: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def zero(cls, form: Form) -> Classifier:
        coefficients = np.zeros(form.d if form.linear else form.n)
        return cls(coefficients, 0.0, np.zeros(form.n_unpenalised - 1))

    @classmethod
    def from_theta(cls, theta: Floats, n_unpenalised: int = 1) -> Classifier:
        """The classifier whose `theta` this is."""
        return cls(theta[:-n_unpenalised].copy(), float(theta[-1]), theta[-n_unpenalised:-1].copy())

    @classmethod
    def from_alpha(cls, form: Form, alpha: Floats, offset: float) -> Classifier:
        if form.linear:
            alpha = compensated.combine_rows(np.zeros(form.d), *form.points.weighted_rows(alpha))
        return cls(alpha, offset, np.zeros(form.n_unpenalised - 1))

    @property
    def u(self) -> Floats:
        """The unpenalised variables u, with b last."""
        return np.append(self.extra, self.offset)

    @property
    def theta(self) -> Floats:
        """The coefficients, and then u."""
        return np.concatenate([self.coefficients, self.extra, [self.offset]])

    def with_u(self, u: Floats) -> Classifier:
        """The same w with another u."""
        return Classifier(self.coefficients, float(u[-1]), u[:-1])

    def level(self, form: Form) -> float:
        """r, or 0 if the problem has none."""
        return float(self.extra[0]) if form.has_level else 0.0

    def cost_of_u(self, form: Form) -> float:
        """q·u."""
        return float(form.q @ self.u) if form.q.any() else 0.0

    def margins_from(self, form: Form, scores: Floats) -> Floats:
        """Each term's margin, given f on its row."""
        if form.plain_margins:
            return form.y * scores
        return self.level(form) - form.goals_from(scores)

    def margins(self, form: Form) -> Floats:
        """Each term's margin, in plain float64."""
        return self.margins_from(form, self.scores(form, form.X))

    def widened(self, columns: Indices, d: int) -> Classifier:
        """A linear model on these columns, as one on all d."""
        return replace(self, coefficients=scattered(self.coefficients, columns, d))

    def scaled(self, factor: float) -> Classifier:
        return Classifier(self.coefficients * factor, self.offset * factor, self.extra * factor)

    def intercept(self, form: Form) -> float:
        """b for the user's own rows."""
        if not form.linear:
            return self.offset
        moved = form.points.moved
        return compensated.dot(-form.centre[moved], self.coefficients[moved], self.offset)

    def expansion(self, form: Form) -> Expansion | None:
        """The classifier as a polynomial, if the form's features are a kernel's monomials."""
        monomials = form.points.monomials
        if monomials is None:
            return None
        return Expansion(monomials, form.centre, self.coefficients, self.offset)

    def scores(self, form: Form, X: Matrix) -> Floats:
        """f on rows from which the form's centre has been taken."""
        if form.linear:
            return product(X, self.coefficients) + self.offset
        merged = form.merge_copies(self.coefficients)
        support = np.flatnonzero(merged)
        gram = form.kernel.gram(X, form.points.landmarks[support])
        return gram.apply(np.arange(X.shape[0]), merged[support]) + self.offset


# Tuning: rows are few if there are no more than so many, or if they need so little arithmetic.
_FEW_ROWS = 4
_LITTLE_WORK = 1_500_000  # In entries of dense landmarks, each met by one row.
_SPARSE_COST = 8  # Of a stored entry of sparse landmarks.
_VALUE_COST = 10  # Of a kernel value, beyond its entries.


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
    def of(cls, form: Form, classifier: Classifier, names: tuple[Any, ...] | None) -> Scorer:
        coefficients = classifier.coefficients
        landmarks = None
        if not form.linear:
            coefficients = form.by_row(coefficients)
            support = np.flatnonzero(coefficients)
            coefficients = coefficients[support]
            anchors_shift = form.training.stop - form.n_samples
            terms = np.where(support < form.n_samples, support, support + anchors_shift)
            landmarks = form.points.landmarks[terms]
        offsets = np.array([classifier.offset])
        return cls(form.kernel, form.centre, names, landmarks, coefficients[None], offsets)

    def scores(self, X: Any) -> Floats:
        """Shape (rows, functions)."""
        if is_lazy(X):
            return cast(Floats, lazily(self.scores, X))
        precomputed = isinstance(self.kernel, Precomputed)
        unit = "kernel values, one per training row," if precomputed else "features"
        with using_threads():
            rows = rows_to_score(X, self.feature_names, len(self.centre), unit, copy=False)
            return self.of_checked(rows)

    def of_checked(self, rows: Matrix) -> Floats:
        """`scores` for an array or a CSR matrix of the right width and of finite floats.

        The rows are not changed. The caller provides `using_threads`.
        """
        if is_dense(rows):  # A product with w takes them in any order.
            rows = np.asarray(rows, float, None if self.landmarks is None else "C")
        elif isinstance(self.kernel, Precomputed):
            rows = to_dense(rows)
        elif self.landmarks is not None or self._has_centre:
            from scipy.sparse import csr_array

            rows = csr_array(rows) if rows.has_canonical_format else matrix(rows)
        if not self._has_centre:
            return self._centred_scores(rows)
        parts = centred_parts(rows, self.centre)
        return np.concatenate([self._centred_scores(part) for part in parts])

    def _centred_scores(self, X: Matrix) -> Floats:
        if self.landmarks is None and len(self.offsets) == 1:
            return np.asarray(product(X, self.coefficients[0])[:, None] + self.offsets)
        if self.landmarks is None:
            return np.asarray(to_dense(X @ self._by_feature) + self.offsets)
        if len(self.expansions) == len(self.offsets):
            scores = np.empty((X.shape[0], len(self.offsets)))
        else:
            scores = self._merged._kernel_scores(X)
        for index, expansion in self.expansions.items():
            scores[:, index] = expansion.scores(X)
        return scores

    @cached_property
    def _has_centre(self) -> bool:
        return bool(self.centre.any())

    @cached_property
    def _by_feature(self) -> Matrix:
        """Each w as a column. SciPy would convert a sparse matrix again for each block of rows."""
        by_feature = self.coefficients.T
        return np.ascontiguousarray(by_feature) if is_dense(by_feature) else by_feature.tocsr()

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

    def _kernel_scores(self, X: Matrix) -> Floats:
        """Many rows go by tiles. For a few, preparing the tiles would be most of the work."""
        landmarks, weights, n = self.landmarks, self.coefficients, X.shape[0]
        assert landmarks is not None
        entries = min(math.prod(landmarks.shape), _SPARSE_COST * stored_entries(landmarks))
        if n <= _FEW_ROWS or n * (entries + _VALUE_COST * landmarks.shape[0]) <= _LITTLE_WORK:
            values = self.kernel.few_rows(X, self._landmarks_by_feature)
            return self._summed(lambda part: values[:, part] @ weights[:, part].T)

        gram = self.kernel.gram(X, landmarks)
        columns = np.arange(landmarks.shape[0])
        if len(self.offsets) == 1:
            sums = gram.sums(np.arange(n), columns, weights[0])[0]
            return np.asarray(sums[:, None] + self.offsets)

        def times(rows: Indices, part: slice) -> Floats:
            return gram.times(rows, columns[part], weights[:, part].T)

        scores = np.empty((n, len(self.offsets)))
        for rows in slices(n, 256 + 2**22 // len(self.offsets)):
            scores[rows] = self._summed(partial(times, np.arange(rows.start, rows.stop)))
        return scores

    def _summed(self, times: Callable[[slice], Floats]) -> Floats:
        """The scores, given the product of the kernel values and weights of any landmarks."""
        if self.class_sizes is None:
            return np.asarray(times(slice(None)) + self.offsets)
        first, second = self._pairs
        shares = np.array([times(members).T for members in self._class_slices])
        sums = shares[first, second - 1] + shares[second, first]
        return np.ascontiguousarray(sums.T + self.offsets)

    @cached_property
    def _landmarks_by_feature(self) -> Matrix:
        """Dense and in Fortran order, unless they are mostly empty or are for a user's function."""
        landmarks = self.landmarks
        assert landmarks is not None
        mostly_empty = _SPARSE_COST * stored_entries(landmarks) < math.prod(landmarks.shape)
        if mostly_empty or isinstance(self.kernel, UserKernel):
            return landmarks
        return np.asfortranarray(to_dense(landmarks))

    @cached_property
    def _pairs(self) -> tuple[Indices, ...]:
        """Each function's first class, and its second."""
        return np.triu_indices(len(self.class_sizes or ()), 1)

    @cached_property
    def _class_slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.class_sizes or (), initial=0))]

    def weights(self, index: int) -> Floats:
        """One function's w, or its weight on every landmark."""
        if self.class_sizes is None:
            return np.asarray(to_dense(self.coefficients[[index]])[0])
        first, second = (side[index] for side in self._pairs)
        members = self._class_slices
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
