"""Kernel matrices of one set of rows against itself, whose entries are kept once computed.

A row of the data has a *place*, which is its row and column in the stored array. Copies share one.
"""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from convexsvm.kernels.gram import Gram
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.jit import fused
from convexsvm.numerics.threads import parallel_map

# Tuning: how the work is divided among threads.
_TILE = 384  # The side of a square that is computed once and stored twice.
_WORTH_SPLITTING = 1_000_000  # Entries.
_SUMS_PER_SPLIT = 8192  # A row of sums goes in two pieces, and two more for each so many.

_BLOCK = 64  # Summing so many rows apart from the total keeps the rounding small. It must be even.


@fused
def _gather(K: Floats, rows: Indices, columns: Indices, out: Floats) -> None:
    for i in range(len(rows)):
        source, target = K[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]


@fused
def _add_rows(K: Floats, rows: Indices, weights: Floats, start: int, sums: Floats) -> None:
    """Add Σ weight·row to sums[0] and Σ|weight·row| to sums[1], from column `start` on."""
    totals, sizes = sums[0], sums[1]
    partial = np.zeros(len(totals))
    for k in range(0, len(rows), 2):  # Two at a time halves the traffic on the sums.
        last = min(k + 1, len(rows) - 1)
        first_row, second_row = K[rows[k], start:], K[rows[last], start:]
        first_weight = weights[k]
        second_weight = weights[last] if last > k else 0.0
        for j in range(len(totals)):
            first, second = first_weight * first_row[j], second_weight * second_row[j]
            partial[j] += first + second
            sizes[j] += abs(first) + abs(second)
        if (k + 2) % _BLOCK == 0 or k + 2 >= len(rows):
            for j in range(len(totals)):
                totals[j] += partial[j]
                partial[j] = 0.0


def submatrix(K: Floats, rows: Indices, columns: Indices) -> Floats:
    """K[rows][:, columns], in one pass."""
    block = np.empty((len(rows), len(columns)), K.dtype)
    if block.size < _WORTH_SPLITTING:
        _gather(K, rows, columns, block)
    else:
        parts = slices(len(rows), 1 + len(rows) // 8)
        parallel_map(lambda part: _gather(K, rows[part], columns, block[part]), parts)
    return block


def symmetric_block(source: Gram, rows: Indices, deadline: float = math.inf) -> Floats:
    """K[rows][:, rows], of which only half is computed. Raises TimeoutError at the deadline."""
    K = np.empty((len(rows), len(rows)))
    parts = list(slices(len(rows), _TILE))

    def fill(band: slice) -> None:
        for part in parts[band.start // _TILE :]:
            if time.time() > deadline:
                raise TimeoutError
            tile = source.block(rows[band], rows[part])
            K[band, part], K[part, band] = tile, tile.T

    parallel_map(fill, parts, serial=not source.thread_safe)
    return K


class HeldRows(Gram):
    """A kernel matrix stored as whole rows, which by symmetry serve as columns too."""

    def __init__(self, K: Floats, place: Indices, expansion: Floats | None) -> None:
        """`place` is each row's place. K may have columns to spare."""
        super().__init__(place[:, None], place[:, None])
        self.K = K
        self.place = place
        self.expansion = expansion

    def gather_rows(self, rows: Indices) -> Indices:
        return self.place[rows]

    def gather_columns(self, columns: Indices) -> Indices:
        return self.place[columns]

    def tile(self, left: Any, right: Any) -> Floats:
        return submatrix(self.K, left, right)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return submatrix(self.K, self.place[rows], self.place[columns])

    def summation_depth(self, n_columns: int) -> int:
        return min(n_columns, _BLOCK) // 2 + n_columns // _BLOCK + 2

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        slots = self.place[columns]

        def add(part: slice) -> Floats:
            sums = np.zeros((2, part.stop - part.start))
            _add_rows(self.K, slots, weights, part.start, sums)
            return sums

        if len(self.K) * len(columns) < _WORTH_SPLITTING:
            sums = add(slice(0, len(self.K)))
        else:
            pieces = 2 + len(self.K) // _SUMS_PER_SPLIT * 2
            sums = np.hstack(parallel_map(add, slices(len(self.K), -(-len(self.K) // pieces))))
        places = self.place[rows]
        return sums[0][places], sums[1][places]
