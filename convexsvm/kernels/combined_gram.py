"""A kernel matrix made from another, with points repeated or combined."""

from __future__ import annotations

import numpy as np

from convexsvm.kernels.gram import Gram
from convexsvm.kernels.stored_gram import submatrix
from convexsvm.numerics.arrays import Floats, Indices, Matrix, groups


def combine(gram: Gram, originals: Indices, among: slice, weights: Matrix) -> Floats:
    """The inner products of m combinations with each point, and then with each other.

    Args:
        originals: Shape (n,): for each point, the one that stands for all its copies.
        among: The points that are combined.
        weights: A row for each combination.
    """
    distinct, position = groups(originals)
    columns = np.arange(len(originals))[among]
    with_points = gram.times(distinct, columns, weights.T.tocsr())[position]
    with_each_other = weights @ with_points[among]
    return np.vstack([with_points, (with_each_other + with_each_other.T) / 2])


class CombinedGram(Gram):
    """It evaluates the kernel once for all the copies of a point, and never for a combination.

    Args:
        originals, products: The argument and the result of `combine`.
    """

    def __init__(self, gram: Gram, originals: Indices, products: Floats) -> None:
        super().__init__(gram.A, gram.B)
        self.dtype = gram.dtype
        self.thread_safe = False  # The other matrix shares its work among the threads.
        self._gram = gram
        self._originals = originals
        self._products = products
        self._n = len(originals)

    def rough(self) -> Gram:
        return CombinedGram(self._gram.rough(), self._originals, self._products)

    def gather_rows(self, rows: Indices) -> Indices:
        return rows

    def gather_columns(self, columns: Indices) -> Indices:
        return columns

    def tile(self, left: Indices, right: Indices) -> Floats:
        return self.block(left, right)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        # Combinations are overwritten below.
        points = [self._originals.take(side, mode="clip") for side in (rows, columns)]
        (left, of_rows), (right, of_columns) = map(self._distinct, points)
        if 2 * len(left) * len(right) < len(rows) * len(columns):
            block = submatrix(self._gram.block(left, right), of_rows, of_columns)
        else:
            block = self._gram.block(*points)
        for side, own, other in ((block, rows, columns), (block.T, columns, rows)):
            combined = np.flatnonzero(own >= self._n)
            side[combined] = self._products[np.ix_(other, own[combined] - self._n)].T
        return block

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        plain_rows, plain_columns = rows < self._n, columns < self._n
        of_points = weights[plain_columns]
        merged = np.bincount(self._originals[columns[plain_columns]], of_points, self._n)
        support = np.flatnonzero(merged)
        distinct, position = self._distinct(self._originals[rows[plain_rows]])
        both = np.zeros((2, len(rows)))
        both[:, plain_rows] = np.take(
            self._gram.sums(distinct, support, merged[support]), position, 1
        )
        if len(self._products) > self._n:
            across = self._products[np.ix_(columns[plain_columns], rows[~plain_rows] - self._n)]
            both[:, ~plain_rows] = of_points @ across, np.abs(of_points) @ np.abs(across)
            down = self._products[np.ix_(rows, columns[~plain_columns] - self._n)]
            both += down @ weights[~plain_columns], np.abs(down) @ np.abs(weights[~plain_columns])
        return both[0], both[1]

    def _distinct(self, points: Indices) -> tuple[Indices, Indices]:
        """What `np.unique` gives with its inverse, but with no sorting."""
        present = np.zeros(self._n, bool)
        present[points] = True
        return np.flatnonzero(present), (np.cumsum(present) - 1)[points]
