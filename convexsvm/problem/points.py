"""From a user's rows to the points φ(xᵢ) that a problem holds, and to the rows that a model scores.

Rows are moved towards the origin without rounding a single entry. With an intercept, a shift
changes only b. Because it is exact, a certificate for the shifted rows is one for the user's own.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.kernels.functions import Kernel, Linear, Polynomial, Precomputed
from convexsvm.kernels.gram import Gram
from convexsvm.kernels.monomials import Monomials
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    column_magnitudes,
    first_copies,
    groups,
    is_dense,
    power_of_two,
    slices,
    squared_row_norms,
    stack_rows,
    take_rows,
    to_dense,
    used_columns,
)
from convexsvm.problem import checks

# Correctness: any centre is exact, but these decide which one is used.
_SAMPLE_ROWS = 48  # About this many rows estimate each column's median and spread.
_FAR = 8.0  # A column nearer to the origin than this many spreads loses under a digit.

_MOST_ENTRIES = 1_000_000  # Far more than exact arithmetic can take.

_UNEVEN = 1e3  # Tuning: the largest column's magnitude over the lower quartile's.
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
        known_sums: During a warm start, as in certificate/margins.py. Otherwise None.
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


# Moving rows towards the origin


def centre_exactly(X: Matrix) -> tuple[Matrix, Floats]:
    """X − centre, and the centre. A dense X is changed in place."""
    centre = proposed_centre(X)
    if not np.count_nonzero(centre):
        return X, centre
    centre[rounds_in(X, centre)] = 0.0
    return shifted(X, -centre, in_place=True), centre


def sampled_rows(n: int) -> Indices:
    """The rows that decide the centre."""
    return np.arange(0, n, max(1, n // _SAMPLE_ROWS))


def proposed_centre(X: Matrix) -> Floats:
    """A round number amid each column that lies far from 0, and 0 for the others."""
    centre = np.zeros(X.shape[1])
    rows = sampled_rows(X.shape[0])
    if is_dense(X):
        columns, sample = np.arange(X.shape[1]), X.take(rows, axis=0)
    else:  # Shifting a column that is mostly empty would fill it.
        sample = X[rows]
        columns = np.flatnonzero(np.bincount(sample.indices) > len(rows) / 2)
        if len(columns) == 0:
            return centre
        sample = (sample if len(columns) == len(centre) else sample[:, columns]).toarray()
    sample.sort(axis=0)
    trim = len(sample) // 4
    middle = sample[len(sample) // 2]
    spread = sample[-1 - trim] - sample[trim]
    if np.count_nonzero(spread) < len(spread):
        spread = np.where(spread > 0, spread, sample[-1] - sample[0])
    far = np.abs(middle) > _FAR * spread
    if not np.count_nonzero(far):
        return centre

    # A centre with few digits subtracts exactly from the most values.
    columns = columns[far]
    grid = power_of_two(spread[far])
    centre[columns] = np.where(spread[far] > 0, np.round(middle[far] / grid) * grid, middle[far])
    return centre


def rounds_in(X: Matrix, centre: Floats) -> Mask:
    """The columns in which subtracting the centre would round some entry."""
    inexact = np.zeros(len(centre), bool)
    for column in np.flatnonzero(centre):
        values = X[:, column] if is_dense(X) else X[:, [column]].toarray()
        amount = centre[column]
        moved = values - amount
        inexact[column] = not ((moved + amount == values) & (values - moved == amount)).all()
    return inexact


def shifted(X: Matrix, shift: Floats, *, in_place: bool = False) -> Matrix:
    """X + shift, in the layout of X."""
    if not shift.any():
        return X
    if is_dense(X):
        return np.add(X, shift, out=X if in_place else None)
    sparse_type = type(X)
    moved = X + sparse_type(np.ones((X.shape[0], 1))) @ sparse_type(shift[None, :])
    moved.sum_duplicates()
    return moved


def centred_parts(rows: Matrix, centre: Floats) -> Iterator[Matrix]:
    """Yield the rows less the centre. That can fill a sparse matrix, so one goes in parts."""
    if is_dense(rows) or rows.shape[0] == 0:
        yield shifted(rows, -centre)
    else:
        yield from (shifted(rows[part], -centre) for part in slices(rows.shape[0], 4096))


# Rows as the user gives them


def rows_to_score(
    X: Any,
    expected: tuple[Any, ...] | None,
    width: int,
    unit: str = "features",
    *,
    copy: bool = True,
) -> Matrix:
    """X as by `checks.matrix`, with a DataFrame's columns in the order of the expected names."""
    names = checks.column_names(X)
    if (
        names
        and expected
        and set(names) != set(expected)
        and tuple(range(width)) in (names, expected)
    ):
        names = None  # Columns that have only their positions are matched by those.
    if names is not None and expected is not None and names != expected:
        missing = [name for name in expected if name not in names]
        extra = [name for name in names if name not in expected]
        if missing or extra or not len(set(names)) == len(names) == len(expected):
            raise InputError(
                f"The features are not those of the training data. Missing columns: {missing}; "
                f"unexpected columns: {extra}."
            )
        X = X[list(expected)]
    rows = checks.matrix(X, copy=copy)
    if rows.shape[1] != width:
        hint = " Pass one sample as [x]." if np.ndim(X) == 1 else ""
        raise InputError(
            f"The model needs {width} {unit} in each row, but X has {rows.shape[1]}.{hint}"
        )
    return rows


def with_anchors(
    X: Matrix, anchors: Matrix | None, kernel: Kernel, n_terms: int
) -> tuple[Matrix, Indices]:
    """X with the anchors below it, and the row of that for each term and then for each anchor.

    A precomputed kernel has no value between two new rows, so its anchors must be among those of X.
    """
    n = X.shape[0]
    of_terms = np.arange(n) if n_terms == n else np.arange(n_terms) % n
    if anchors is None or anchors.shape[0] == 0:
        return X, of_terms
    stacked = stack_rows([X, to_dense(anchors) if is_dense(X) else anchors])
    if not isinstance(kernel, Precomputed):
        return stacked, np.append(of_terms, np.arange(n, stacked.shape[0]))
    originals = first_copies(stacked)[n:]
    if (originals >= n).any():
        raise InputError(
            "With a precomputed kernel, v.f takes only rows of the training matrix, such as K[:5]. "
            "To constrain another point, add it to the matrix with a sample_weight of 0."
        )
    return X, np.append(of_terms, originals)


@dataclass(frozen=True, eq=False)
class Given:
    """What a user wrote, where float64 would lose it. Exact arithmetic starts from this.

    Each is None if it was not given, or if float64 holds it exactly.
    """

    X: NDArray[Any] | None = None
    sample_weight: NDArray[Any] | None = None
    lam: Any = None
    C: Any = None


def as_written(values: Any) -> NDArray[Any] | None:
    """A copy of valid input that holds Fractions, Decimals, short floats or long integers."""
    if values is None or getattr(values, "dtype", None) == np.float64:
        return None
    if np.prod(getattr(values, "shape", 0), dtype=float) > _MOST_ENTRIES:
        return None
    if hasattr(values, "columns") and values.dtypes.nunique() > 1:
        columns = [list(column.to_numpy()) for _, column in values.items()]
        values = np.array(columns, dtype=object).T  # Keeps each column's own type.
    array = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    short = array.dtype.kind in "biu" and max(int(array.max()), -int(array.min())) <= 2**53
    if short or array.dtype == np.float64 or array.size > _MOST_ENTRIES:
        return None
    return array.copy()
