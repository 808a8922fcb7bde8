"""Moving data towards the origin without rounding a single entry.

With a free intercept, a shift changes only b. Because this shift is exact, a certificate for the
shifted data is a certificate for the user's data.
"""

import numpy as np

from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    is_dense,
    power_of_two,
    to_dense,
)

# Correctness: any centre is exact, but these decide which one is used.
_SAMPLE_ROWS = 48  # About this many rows estimate each column's median and spread.
_FAR = 8.0  # A column nearer to the origin than this many spreads loses under a digit.


def centre_exactly(X: Matrix) -> tuple[Matrix, Floats]:
    """X − centre, and the centre. A dense X is changed in place."""
    centre = proposed_centre(X)
    if not centre.any():
        return X, centre
    centre[rounds_in(X, centre)] = 0.0
    return shifted(X, -centre, in_place=True), centre


def sampled_rows(n: int) -> Indices:
    """The rows that decide the centre."""
    return np.arange(0, n, max(1, n // _SAMPLE_ROWS))


def proposed_centre(X: Matrix) -> Floats:
    """A round number amid each column that lies far from 0, and 0 for the others."""
    centre = np.zeros(X.shape[1])
    sample = X[sampled_rows(X.shape[0])]
    if is_dense(X):
        columns = np.arange(X.shape[1])
    else:  # Shifting a column that is mostly empty would fill it.
        filled = np.bincount(sample.indices, minlength=X.shape[1])
        columns = np.flatnonzero(filled > sample.shape[0] / 2)
        if len(columns) == 0:
            return centre
        sample = sample[:, columns]
    ordered = np.sort(to_dense(sample), axis=0)
    trim = len(ordered) // 4
    middle = ordered[len(ordered) // 2]
    spread = ordered[-1 - trim] - ordered[trim]
    spread = np.where(spread > 0, spread, ordered[-1] - ordered[0])
    far = np.abs(middle) > _FAR * spread
    if not far.any():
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
