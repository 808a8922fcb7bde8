"""From a user's rows and labels to the arrays that a problem holds, and that a model scores.

Rows are moved towards the origin without rounding a single entry. With a free intercept, a shift
changes only b. Because this shift is exact, a certificate for the shifted rows is one for the
user's own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Kernel, Precomputed
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    first_copies,
    is_dense,
    power_of_two,
    slices,
    stack_rows,
    to_dense,
)

# Correctness: any centre is exact, but these decide which one is used.
_SAMPLE_ROWS = 48  # About this many rows estimate each column's median and spread.
_FAR = 8.0  # A column nearer to the origin than this many spreads loses under a digit.

_MOST_ENTRIES = 1_000_000  # Far more than exact arithmetic can take.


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


def centred_parts(rows: Matrix, centre: Floats) -> Iterator[Matrix]:
    """Yield the rows less the centre. That can fill a sparse matrix, so one goes in parts."""
    if is_dense(rows) or rows.shape[0] == 0:
        yield shifted(rows, -centre)
    else:
        yield from (shifted(rows[part], -centre) for part in slices(rows.shape[0], 4096))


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


def as_distributions(values: Any, name: str) -> Floats:
    """Check for distributions along the last axis, and rescale sums that miss 1 by rounding."""
    q = checks.finite(values, name)
    if q.ndim == 0 or q.size == 0:
        raise InputError(f"{name} must hold at least one distribution.")
    rows = q.reshape(-1, q.shape[-1])
    bad = (rows < 0).any(axis=1) | (np.abs(rows.sum(axis=1) - 1) > 1e-6)
    if bad.any():
        row = int(np.argmax(bad))
        fault = "has a negative entry" if rows[row].min() < 0 else f"sums to {rows[row].sum():.9g}"
        raise InputError(f"Row {row} of {name} is not a distribution: it {fault}.")
    return np.asarray(q / q.sum(axis=-1, keepdims=True))


def smoothed(q: Floats, epsilon: float) -> Floats:
    """Smooth distributions: each class gives ε of its probability to each of the others."""
    epsilon = checks.number("smoothing", epsilon, positive=False)
    others = q.shape[-1] - 1
    if epsilon < 0 or epsilon * others > 1:
        raise InputError(
            f"A smoothing of {epsilon:g} does not give a distribution. With {others + 1} classes, "
            f"it must be between 0 and 1/{others}."
        )
    return np.asarray((1 - others * epsilon) * q + epsilon * (1 - q))
