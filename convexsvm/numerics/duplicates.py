"""Finding and merging identical rows."""

from functools import lru_cache
from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, flat_rows
from convexsvm.numerics.jit import compiled, vectorised

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, as in Fibonacci hashing.


@vectorised
def _project_rows(values: Floats, columns: Any, starts: Any, vector: Floats, out: Floats) -> None:
    """X @ vector, by the same steps for every row. BLAS rounds a row by its place in X."""
    for row in range(len(out)):
        entries = values[starts[row] : starts[row + 1]]
        total = 0.0
        for k in range(len(entries)):
            if columns is None:
                total += entries[k] * vector[k]
            else:
                total += entries[k] * vector[columns[starts[row] + k]]
        out[row] = total


@compiled
def _match_rows(values: Floats, columns: Any, starts: Any, keys: Any, first: Indices) -> None:
    """Compare each row, entry by entry, with the first that has its key.

    If the two differ, the row tries again with a key made from the bits of its entries.
    """
    table = np.empty(2 * len(keys), np.intp)  # A hash table of those first rows.
    table[:] = -1
    row = 0
    while row < len(keys):
        slot = ((keys[row] * _MIXER) >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32)
        while table[slot] >= 0 and keys[table[slot]] != keys[row]:
            slot = (slot + np.uint64(1)) % np.uint64(len(table))
        if table[slot] < 0:
            table[slot] = row
            row += 1
            continue
        other = table[slot]
        length = starts[row + 1] - starts[row]
        same = length == starts[other + 1] - starts[other]
        k = 0
        while same and k < length:
            here, there = starts[row] + k, starts[other] + k
            same = values[here] == values[there]
            if columns is not None:
                same = same and columns[here] == columns[there]
            k += 1
        if same:
            first[row] = other
            row += 1
            continue
        key = keys[row] + np.uint64(1)
        for here in range(starts[row], starts[row + 1]):
            key = (key ^ np.float64(values[here] + 0.0).view(np.uint64)) * _MIXER
            key ^= key >> np.uint64(32)
            if columns is not None:
                key += np.uint64(columns[here])
        keys[row] = key


@lru_cache(maxsize=4)
def _direction(d: int) -> Floats:
    """A fixed random vector. Seeding a generator takes longer than searching a hundred rows."""
    return np.random.default_rng(0).uniform(1.0, 2.0, d)


def first_copies(X: Matrix) -> Indices:
    """For each row, the index of one row that stands for all its copies.

    Rows are grouped by a random projection and then compared exactly. So rows that differ are never
    matched, and no copy is missed.
    """
    rows, fingerprints = flat_rows(X), np.empty(X.shape[0])
    _project_rows(*rows, _direction(X.shape[1]), fingerprints)
    first = np.arange(X.shape[0])
    _match_rows(*rows, (fingerprints + 0.0).view(np.uint64), first)  # With no −0.0.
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
