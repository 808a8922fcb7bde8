"""Array types, and the few operations that differ between dense and sparse matrices."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any
"""A C-ordered float array, or a SciPy CSR array with sorted indices and no repeats."""

EPS = float(np.finfo(np.float64).eps)


def is_dense(X: Matrix) -> bool:
    return isinstance(X, np.ndarray)


def to_dense(X: Matrix) -> Floats:
    dense: Floats = X if is_dense(X) else X.toarray()
    return dense


def stored_entries(X: Matrix) -> int:
    return int(X.size if is_dense(X) else X.nnz)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def squared_row_norms(X: Matrix) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", X, X) if is_dense(X) else X.multiply(X).sum(axis=1))


def column_magnitudes(X: Matrix) -> Floats:
    """The largest absolute value in each column."""
    if is_dense(X):
        return np.asarray(np.maximum(X.max(axis=0, initial=0.0), -X.min(axis=0, initial=0.0)))
    largest = np.zeros(X.shape[1])
    np.maximum.at(largest, X.indices, np.abs(X.data))
    return largest


def scale_columns(X: Matrix, factors: Floats) -> Matrix:
    if is_dense(X):
        return X * factors
    scaled = X.copy()
    scaled.data *= factors[X.indices]
    return scaled


def dense_on_used_columns(A: Matrix, B: Matrix) -> tuple[Floats, Floats]:
    """Both matrices as dense arrays, without the columns that are empty in both."""
    if is_dense(A) or is_dense(B):
        return to_dense(A), to_dense(B)
    used = np.union1d(A.indices, B.indices)
    return A[:, used].toarray(), B[:, used].toarray()


def power_of_two(values: Floats) -> Floats:
    """The power of two just above each value, and 1 for 0. Scaling by it does not round."""
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def flat_rows(X: Matrix) -> tuple[Floats, Any, Any]:
    """Values, column indices and row starts, so that one compiled loop serves both layouts.

    A dense matrix has None for its indices, which numba resolves while it compiles.
    """
    if is_dense(X):
        return X.reshape(-1), None, np.arange(X.shape[0] + 1) * X.shape[1]
    return X.data, X.indices.view(f"u{X.indices.itemsize}"), X.indptr
