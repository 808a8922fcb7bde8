"""Array types, operations that serve dense and sparse matrices alike, and finding equal rows."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convexsvm.numerics.jit import compiled, vectorised

Floats: TypeAlias = NDArray[Any]
"""float64, but for the float32 tiles of a rough kernel pass."""
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any
"""A C-ordered float array, or a SciPy CSR array with sorted indices and no repeats."""

EPS = float(np.finfo(np.float64).eps)

# Tuning: when a dense matrix is better held as a sparse one.
_LARGE = 200_000  # Entries.
_MOSTLY_ZERO = 0.3  # The share of them that are not 0.
_ROW_COST = 8  # Starting a sparse row takes as long as so many dense entries.


def is_dense(X: Matrix) -> bool:
    return isinstance(X, np.ndarray)


def to_dense(X: Matrix) -> Floats:
    dense: Floats = X if is_dense(X) else X.toarray()
    return dense


def gains_as_sparse(X: Matrix) -> bool:
    """Whether a large dense matrix has so many zeros that skipping them beats BLAS."""
    if not is_dense(X) or X.size < _LARGE:
        return False
    sample = X[:: 1 + len(X) // 200]
    return bool(np.count_nonzero(sample) < _MOSTLY_ZERO * (sample.size - _ROW_COST * len(sample)))


@compiled
def _compress(X: Floats, values: Floats, columns: Any, starts: Any) -> None:
    count = 0
    for row in range(len(X)):
        for j in range(X.shape[1]):  # Writing every entry, and keeping only some, needs no branch.
            values[count], columns[count] = X[row, j], j
            count += X[row, j] != 0
        starts[row + 1] = count


def to_sparse(X: Floats) -> Matrix:
    """A dense matrix as a CSR array, several times sooner than SciPy's constructor gives it."""
    from scipy import sparse

    count = np.count_nonzero(X != 0)
    index = np.int32 if count < 2**31 else np.int64
    values, columns = np.empty(count + 1), np.empty(count + 1, index)
    starts = np.zeros(len(X) + 1, index)
    _compress(X, values, columns, starts)
    return sparse.csr_array((values[:count], columns[:count], starts), X.shape)


def sparse_rows(values: list[Floats], columns: list[Indices], width: int) -> Matrix:
    """The sparse matrix whose rows have these values in these columns."""
    from scipy import sparse

    starts = np.cumsum([0, *map(len, columns)])
    index_type = sparse.get_index_dtype(maxval=max(starts[-1], width))
    indices = np.concatenate(columns, dtype=index_type, casting="same_kind")
    entries = np.concatenate(values), indices, starts.astype(index_type)
    return sparse.csr_array(entries, (len(values), width))


def stored_entries(X: Matrix) -> int:
    return int(X.size if is_dense(X) else X.indptr[-1])


def longest_row(X: Matrix) -> int:
    """The most entries that one row stores."""
    return int(X.shape[1] if is_dense(X) else np.diff(X.indptr).max(initial=0))


def take_rows(X: Matrix, rows: Indices) -> Matrix:
    """X[rows], which may be a view."""
    if not is_dense(X):
        return X[rows]
    if len(rows) > 1 and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
        return X[rows[0] : rows[-1] + 1]
    return X.take(rows, axis=0)


def transposed(X: Matrix) -> Matrix:
    """Xᵀ, stored by rows."""
    return np.ascontiguousarray(X.T) if is_dense(X) else X.T.tocsr()


def stack_rows(parts: list[Matrix]) -> Matrix:
    """The parts one below another. It is sparse if any of them is."""
    return _stacked(parts, "vstack")


def stack_columns(parts: list[Matrix]) -> Matrix:
    """The parts side by side. It is sparse if any of them is."""
    return _stacked(parts, "hstack")


def _stacked(parts: list[Matrix], function: str) -> Matrix:
    if all(map(is_dense, parts)):
        return np.ascontiguousarray(getattr(np, function)(parts))
    from scipy import sparse

    return getattr(sparse, function)([sparse.csr_array(part) for part in parts], format="csr")


def aligned(n_rows: int, n_columns: int) -> Floats:
    """An empty matrix that starts on a cache line, which makes vector loads a third faster."""
    memory = np.empty(n_rows * n_columns + 8)
    start = -memory.__array_interface__["data"][0] % 64 // 8
    return memory[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def one_in_each(size: int, count: int) -> Indices:
    """A random position in each of `count` runs of this size. It is the same at every call."""
    return size * np.arange(count) + np.random.default_rng(0).integers(size, size=count)


def lowest(ranks: Floats, count: int) -> Indices:
    """The positions of so many of the lowest ranks, or of all, in ascending order."""
    return np.sort(np.argpartition(ranks, min(count, len(ranks)) - 1)[:count])


def squared_row_norms(X: Matrix) -> Floats:
    if is_dense(X):
        return np.asarray(np.einsum("ij,ij->i", X, X))
    squares = np.empty(X.shape[0], X.dtype)
    _write_squared_norms(X.data, X.indptr, squares)
    return squares


@vectorised
def _write_squared_norms(values: Floats, starts: Any, squares: Floats) -> None:
    for row in range(len(squares)):
        total = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[k] * values[k]
        squares[row] = total


@compiled
def _raise_to_magnitudes(values: Floats, columns: Any, starts: Any, largest: Floats) -> None:
    for row in range(len(starts) - 1):
        start = np.uint64(starts[row])
        for k in range(np.uint64(starts[row + 1]) - start):
            j = k if columns is None else np.uint64(columns[start + k])
            largest[j] = max(largest[j], abs(values[start + k]))


def column_magnitudes(X: Matrix) -> Floats:
    """The largest absolute value in each column."""
    largest = np.zeros(X.shape[1])
    _raise_to_magnitudes(*flat_rows(X), largest)
    return largest


def row_maxima(A: Floats) -> Floats:
    """A.max(axis=1). On the few columns of scores by class, NumPy is far quicker by columns."""
    return np.asarray(np.asfortranarray(A).max(axis=1))


def scale_columns(X: Matrix, factors: Floats) -> Matrix:
    if is_dense(X):
        return X * factors
    scaled = X.copy()
    scaled.data *= factors[X.indices]
    return scaled


def used_columns(X: Matrix) -> Indices:
    """The columns in which a sparse matrix has an entry, and the first, so that there is one."""
    used = np.zeros(X.shape[1], bool)
    used[0] = used[X.indices] = True
    return np.flatnonzero(used)


def scattered(values: Floats, columns: Indices, d: int) -> Floats:
    """A vector or a matrix with d columns: the values in these, and 0 in the others."""
    wide = np.zeros((*values.shape[:-1], d))
    wide[..., columns] = values
    return wide


def dense_on_used_columns(A: Matrix, B: Matrix) -> tuple[Floats, Floats]:
    """Both matrices as dense arrays, without the columns that are empty in both."""
    if is_dense(A) or is_dense(B):
        return to_dense(A), to_dense(B)
    used = np.union1d(A.indices, B.indices)
    return A[:, used].toarray(), B[:, used].toarray()


def least_squares(A: Floats, right_side: Floats) -> Floats:
    """A solution of Ax = right_side for a small semidefinite A. If there is none, the nearest."""
    if len(A) <= 1:
        return right_side / (A[0, 0] if len(A) and A[0, 0] > 0 else np.inf)
    units = 1 / np.sqrt(np.where(A.diagonal() > 0, A.diagonal(), np.inf))
    scaled = A * units * units[:, None]
    return np.asarray(units * np.linalg.lstsq(scaled, units * right_side, rcond=1e-12)[0])


def power_of_two(values: Floats) -> Floats:
    """The power of two just above each value, and 1 for 0. Scaling by it does not round."""
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def flat_rows(X: Matrix) -> tuple[Floats, Any, Any]:
    """Values, column indices and row starts, so that one compiled loop serves both layouts.

    A dense matrix has None for its indices, which numba resolves while it compiles.
    """
    if is_dense(X):
        return X.reshape(-1), None, _row_starts(*X.shape)
    # Unsigned indices spare each access a test for negative ones.
    return X.data, X.indices.view(np.uint32) if X.indices.itemsize == 4 else X.indices, X.indptr


@lru_cache(maxsize=4)
def _row_starts(n: int, d: int) -> Indices:
    return np.arange(n + 1) * d


def with_constant(X: Matrix, constant: float | None) -> Matrix:
    """X with one more feature, whose weight stands for a penalised intercept. None adds none."""
    return X if constant is None else stack_columns([X, np.full((X.shape[0], 1), constant)])


# Finding and merging equal rows


_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, as in Fibonacci hashing.
_HALF = np.uint64(32)  # Of a key's bits.


@compiled
def _hash_rows(values: Floats, columns: Any, starts: Any, keys: Any) -> None:
    """Write each row's key: a sum of its entries' scrambled bits, in which −0.0 counts as 0.0."""
    for row in range(len(keys)):
        start, key = np.uint64(starts[row]), np.uint64(0)
        for k in range(np.uint64(starts[row + 1]) - start):
            column = np.uint64(k if columns is None else columns[start + k])
            bits = np.float64(values[start + k] + 0.0).view(np.uint64) + column * _MIXER
            bits = (bits ^ (bits >> _HALF)) * _MIXER
            key += bits ^ (bits >> _HALF)
        keys[row] = key * _MIXER


@compiled
def _match_rows(values: Floats, columns: Any, starts: Any, keys: Any, first: Indices) -> None:
    """Look each row up in a hash table of the distinct rows before it, or else enter it there."""
    table = np.empty(2 * len(keys), np.intp)
    table[:] = -1
    for row in range(len(keys)):
        slot = np.intp(((keys[row] >> _HALF) * np.uint64(len(table))) >> _HALF)
        while table[slot] >= 0:
            other = table[slot]
            if keys[row] == keys[other] and _are_equal(values, columns, starts, row, other):
                break
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot] = row
        first[row] = table[slot]


@compiled
def _are_equal(values: Floats, columns: Any, starts: Any, row: int, other: int) -> bool:
    here, there, length = starts[row], starts[other], starts[row + 1] - starts[row]
    if length != starts[other + 1] - there:
        return False
    for k in range(length):
        if values[here + k] != values[there + k]:
            return False
        if columns is not None and columns[here + k] != columns[there + k]:
            return False
    return True


def first_copies(X: Matrix) -> Indices:
    """For each row, the index of the first that equals it. Rows with one key are compared too."""
    keys, first = np.empty(X.shape[0], np.uint64), np.empty(X.shape[0], np.intp)
    _hash_rows(*flat_rows(X), keys)
    _match_rows(*flat_rows(X), keys, first)
    return first


@compiled
def groups(keys: Indices) -> tuple[Indices, Indices]:
    """Group equal keys, which are small whole numbers, in the order of their first appearance.

    Returns the position of each group's first key, and each key's group. For the keys (7, 2, 7)
    these are (0, 1) and (0, 1, 0).
    """
    first, group = np.empty_like(keys), np.empty_like(keys)
    count = largest = 0
    for key in keys:
        largest = max(largest, key)
    number = np.empty(largest + 1, np.intp)
    for key in keys:
        number[key] = -1
    for position in range(len(keys)):
        if number[keys[position]] < 0:
            number[keys[position]] = count
            first[count] = position
            count += 1
        group[position] = number[keys[position]]
    return first[:count], group


class DistinctRows:
    """Rows with equal keys and signs merged into one, and rows of weight 0 left out.

    Attributes:
        rows: For each distinct row, the input row that stands for it.
        y: Its sign.
        weights: The total weight of its copies.
    """

    def __init__(self, keys: Indices, y: Floats, weights: Floats) -> None:
        self._size = len(keys)
        self._weighted = np.flatnonzero(weights)
        first, self._group = groups((2 * keys + (y > 0))[self._weighted])
        self.rows: Indices = self._weighted[first]
        self.y: Floats = y[self.rows]
        self.weights: Floats = self.merge(weights)

    def merge(self, values: Floats | Mask) -> Floats:
        """The sum over each distinct row's copies."""
        return np.bincount(self._group, values[self._weighted])

    def spread(self, values: Floats | Mask) -> Floats:
        """Each distinct row's value on all its copies, and 0 on rows of weight 0."""
        spread = np.zeros(self._size)
        spread[self._weighted] = values[self._group]
        return spread

    def copies(self, chosen: Mask) -> Indices:
        """The input rows that the chosen rows stand for."""
        return self._weighted[chosen[self._group]]
