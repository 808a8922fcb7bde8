"""A kernel matrix that is computed once and held, for many solves on the same rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexsvm.model.gram import Gram
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.jit import fused
from convexsvm.numerics.threads import parallel_map

_TILE = 384
_WORTH_SPLITTING = 400_000


@fused
def _gather(K: Floats, rows: Indices, columns: Indices, out: Floats) -> None:
    for i in range(len(rows)):
        source, target = K[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]


@fused
def _add_rows(K: Floats, rows: Indices, weights: Floats, start: int, sums: Floats) -> None:
    totals, sizes = sums[0], sums[1]
    for k in range(len(rows)):
        row, weight = K[rows[k], start:], weights[k]
        for j in range(len(totals)):
            term = weight * row[j]
            totals[j] += term
            sizes[j] += abs(term)


class HeldGram(Gram):
    """Copies of a row share their entries."""

    def __init__(self, source: Gram, originals: Indices) -> None:
        super().__init__(source.A, source.B)
        self.entry_error, self.width = source.entry_error, 1
        distinct, self._place = np.unique(originals, return_inverse=True)
        K = self._K = np.empty((len(distinct), len(distinct)))
        parts = list(slices(len(K), _TILE))

        def fill(rows: slice) -> None:
            for columns in parts[rows.start // _TILE :]:
                tile = source.block(distinct[rows], distinct[columns])
                K[rows, columns], K[columns, rows] = tile, tile.T

        parallel_map(fill, parts, serial=not source.thread_safe)

    def _tile(self, left: Any, right: Any) -> Floats:
        out = np.empty((len(left), len(right)))
        _gather(self._K, left, right, out)
        return out

    def _fill(self, left: Any, right: Any, out: Floats) -> None:
        _gather(self._K, left, right, out)

    def _left(self, rows: Indices) -> Indices:
        return self._place[rows]

    _right = _left

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        # By symmetry a column is a row, and reading one whole is as quick as gathering an eighth.
        size, sources = len(self._K), self._place[columns]
        if 8 * len(rows) < size:
            return super().sums(rows, columns, weights)

        def add(part: slice) -> Floats:
            sums = np.zeros((2, part.stop - part.start))
            _add_rows(self._K, sources, weights, part.start, sums)
            return sums

        step = (
            -(-size // (2 + size // 4096 * 2)) if size * len(columns) > _WORTH_SPLITTING else size
        )
        totals, sizes = np.hstack(parallel_map(add, slices(size, step)))[:, self._place[rows]]
        return totals, sizes
