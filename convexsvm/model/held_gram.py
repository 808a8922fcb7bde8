"""Kernel matrices of one set of rows against itself, whose entries are kept once computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convexsvm.model.gram import Gram
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.jit import fused
from convexsvm.numerics.threads import parallel_map

_TILE = 384
_WORTH_SPLITTING = 1_000_000


@fused
def _gather(K: Floats, rows: Indices, columns: Indices, out: Floats) -> None:
    for i in range(len(rows)):
        source, target = K[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]


@fused
def _add_rows(K: Floats, rows: Indices, weights: Floats, start: int, sums: Floats) -> None:
    totals, sizes = sums[0], sums[1]
    for k in range(0, len(rows), 2):  # Two at a time halves the traffic on the sums.
        last = min(k + 1, len(rows) - 1)
        first_row, second_row = K[rows[k], start:], K[rows[last], start:]
        first_weight, second_weight = weights[k], weights[last] * (last - k)
        for j in range(len(totals)):
            first, second = first_weight * first_row[j], second_weight * second_row[j]
            totals[j] += first + second
            sizes[j] += abs(first) + abs(second)


def symmetric_block(source: Gram, rows: Indices) -> Floats:
    """K[rows][:, rows], of which only half is computed."""
    K, parts = np.empty((len(rows), len(rows))), list(slices(len(rows), _TILE))

    def fill(band: slice) -> None:
        for part in parts[band.start // _TILE :]:
            tile = source.block(rows[band], rows[part])
            K[band, part], K[part, band] = tile, tile.T

    parallel_map(fill, parts, serial=not source.thread_safe)
    return K


class HeldRows(Gram):
    """Whole rows of the matrix, computed when first needed. By symmetry they serve as columns."""

    def __init__(
        self,
        entry_error: float | Floats,
        place: Indices,
        compute: Callable[[Indices, Floats], None],
    ) -> None:
        """`compute` writes some rows into an array, and `place` is each row's column in that."""
        super().__init__(place[:, None], place[:, None])
        self.entry_error, self._place, self._compute = entry_error, place, compute
        self._size = int(place.max()) + 1
        self._K: Floats = np.empty((self._size, self._size))  # Only what is written takes memory.
        self._slot, self._used = np.full(self._size, -1), 0

    @classmethod
    def of(cls, source: Gram) -> HeldRows:
        everything = np.arange(source.A.shape[0])

        def compute(rows: Indices, out: Floats) -> None:
            source.block(rows, everything, out)

        return cls(source.entry_error, everything, compute)

    @classmethod
    def whole(cls, source: Gram, originals: Indices) -> HeldRows:
        """All rows at once, so that threads can share them. Copies of a row share their entries."""
        distinct, place = np.unique(originals, return_inverse=True)
        held = cls(source.entry_error, place, lambda rows, out: None)
        held._K, held._slot = symmetric_block(source, distinct), np.arange(len(distinct))
        return held

    def _left(self, rows: Indices) -> Indices:
        places = self._place[rows]
        missing = places[self._slot[places] < 0]
        if len(missing):
            missing, start = np.sort(missing), self._used
            self._used += len(missing)
            self._compute(missing, self._K[start : self._used])
            self._slot[missing] = np.arange(start, self._used)
        return np.asarray(self._slot[places])

    def _right(self, columns: Indices) -> Indices:
        return self._place[columns]

    def _tile(self, left: Any, right: Any) -> Floats:
        out = np.empty((len(left), len(right)))
        _gather(self._K, left, right, out)
        return out

    def block(self, rows: Indices, columns: Indices, out: Floats | None = None) -> Floats:
        left, right = self._left(rows), self._right(columns)
        block = np.empty((len(rows), len(columns))) if out is None else out
        if block.size < _WORTH_SPLITTING:
            _gather(self._K, left, right, block)
        else:
            parts = slices(len(rows), 1 + len(rows) // 8)
            parallel_map(lambda part: _gather(self._K, left[part], right, block[part]), parts)
        return block

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        slots = self._left(columns)

        def add(part: slice) -> Floats:
            sums = np.zeros((2, part.stop - part.start))
            _add_rows(self._K, slots, weights, part.start, sums)
            return sums

        if self._size * len(columns) < _WORTH_SPLITTING:
            sums = add(slice(0, self._size))
        else:
            pieces = 2 + self._size // 8192 * 2
            sums = np.hstack(parallel_map(add, slices(self._size, -(-self._size // pieces))))
        places = self._place[rows]
        return sums[0][places], sums[1][places]
