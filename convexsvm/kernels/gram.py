"""Kernel matrices that are computed as they are needed, and never stored whole.

A *block* is whatever submatrix a solver asks for. It is computed in *tiles*, which are small enough
to stay in the processor's cache and are shared among threads.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from convexsvm.numerics import compensated, exponential, tiles
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    is_dense,
    slices,
    squared_row_norms,
    stored_entries,
    take_rows,
)
from convexsvm.numerics.products import sparse_rows_times
from convexsvm.numerics.threads import parallel_map

# Tuning: the sizes of tiles, and when threads pay.
_TILE_AREA = 2**17  # Entries.
_TILE_COLUMNS = tiles.MOST_TERMS
_TILES_AT_ONCE = 8  # Bounds the gathered points, and the wait for Ctrl-C.
_GATHERED = 2**16  # Numbers in the points of one tile's rows,
_EXTRA_ROWS = 256  # to which these rows are added, however wide they are.
_ENTRY_OVERHEAD = 30  # The flops of an entry, beyond those of its inner product.
_SPARSE_COST = 3  # Of a stored number, beside a dense one.
_WORTH_THREADS = 4e6  # Flops.
_WIDE = 100  # Points of so many numbers are worth gathering in threads.
_WIDEST_MADE_DENSE = 2000  # Features. The sparse points of a tile's columns are dense up to here.
_FLOAT32_REACH = 30  # The largest typical ½‖b‖² at which float32 still gives five digits.


class Gram(ABC):
    """K[i, j] = k(A[i], B[j]) for two sets of points.

    A subclass defines `tile`. If it needs more than the points, it also defines `gather_rows` and
    `gather_columns`, whose results serve many tiles.
    """

    dtype: type[np.floating[Any]] = np.float64
    thread_safe = True
    expansion: Floats | None = None
    """None, unless entries come from expanding ‖a − b‖², which loses digits.

    It then has a row for each point a of A: ‖a‖², and the most products in one of its a·b.
    """

    def __init__(self, A: Matrix, B: Matrix) -> None:
        self.A, self.B = A, B
        self.width = max(stored_entries(A) // max(A.shape[0], 1), 1)
        """How many numbers make up one point."""
        self.entry_cost = self.width * (1 if is_dense(A) else _SPARSE_COST) + _ENTRY_OVERHEAD
        """The rough cost of one entry, in flops."""

    @abstractmethod
    def tile(self, left: Any, right: Any) -> Floats:
        """The entries for some gathered rows and some gathered columns."""

    def gather_rows(self, rows: Indices) -> Any:
        """What `tile` needs to know of some rows: by default, their points."""
        return take_rows(self.A, rows)

    def gather_columns(self, columns: Indices) -> Any:
        """What `tile` needs to know of some columns: by default, their points."""
        return take_rows(self.B, columns)

    def _add_sums(self, left: Any, right: Any, weights: Floats, sums: Floats) -> None:
        tile = np.ascontiguousarray(self.tile(left, right), self.dtype)
        tiles.add_products(tile, weights, sums)

    def rough(self) -> Gram:
        """The same matrix in float32 where that is faster and still good to five digits."""
        return self

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """K[rows][:, columns]."""
        block = np.empty((len(rows), len(columns)), self.dtype)
        self.write_block(rows, columns, block)
        return block

    def write_block(self, rows: Indices, columns: Indices, out: Floats) -> None:
        """Write the block to an array of any layout, a tile at a time."""

        def fill(left: Any, right: Any, row_part: slice, column_part: slice) -> None:
            out[row_part, column_part] = self.tile(left, right)

        self._visit_tiles(rows, columns, fill)

    def times(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """block @ weights, for a matrix of weights."""
        products = np.zeros((len(rows), weights.shape[1]))

        def add(left: Any, right: Any, row_part: slice, column_part: slice) -> None:
            products[row_part] += self.tile(left, right) @ weights[column_part]

        self._visit_tiles(rows, columns, add)
        return products

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        """block @ weights, and |block| @ |weights|, which measures its rounding error."""
        sums = np.zeros((len(rows), 2))
        weights = weights.astype(self.dtype)

        def add(left: Any, right: Any, row_part: slice, column_part: slice) -> None:
            self._add_sums(left, right, weights[column_part], sums[row_part])

        self._visit_tiles(rows, columns, add)
        return sums[:, 0].copy(), sums[:, 1].copy()

    def summation_depth(self, n_columns: int) -> int:
        """The most additions that one term passes through in `sums`: in its tile, and after."""
        return min(n_columns, tiles.DEPTH + 1 + n_columns // _TILE_COLUMNS)

    def apply(self, rows: Indices, weights: Floats) -> Floats:
        """K[rows] @ weights, reading only the columns whose weight is not 0."""
        columns = np.flatnonzero(weights)
        return self.sums(rows, columns, weights[columns])[0]

    def _visit_tiles(
        self, rows: Indices, columns: Indices, visit: Callable[[Any, Any, slice, slice], None]
    ) -> None:
        """Call `visit` for each tile of a block. No two threads have the same rows at once."""
        if len(rows) == 0 or len(columns) == 0:
            return
        # Tiles of one area, however narrow, keep the interpreter's share of the work small.
        height = min(
            _TILE_AREA // min(len(columns), _TILE_COLUMNS), _GATHERED // self.width + _EXTRA_ROWS
        )
        count = -(-len(rows) // height)
        if len(rows) * len(columns) * self.entry_cost > _WORTH_THREADS:
            count += count % 2  # An even number of parts keeps two threads equally busy.
        row_parts = list(slices(len(rows), -(-len(rows) // count)))
        column_parts = list(slices(len(columns), _TILE_COLUMNS))

        for batch in slices(len(column_parts), _TILES_AT_ONCE):
            parts = column_parts[batch]
            gathered = parallel_map(
                lambda part: self.gather_columns(columns[part]), parts, serial=self.width < _WIDE
            )
            rights = list(zip(parts, gathered, strict=True))

            def visit_rows(row_part: slice, rights: list[tuple[slice, Any]] = rights) -> None:
                left = self.gather_rows(rows[row_part])
                for column_part, right in rights:
                    visit(left, right, row_part, column_part)

            parallel_map(visit_rows, row_parts, serial=not self.thread_safe)


class FunctionGram(Gram):
    """A matrix whose tiles come from a function of two sets of rows."""

    def __init__(
        self,
        A: Matrix,
        B: Matrix,
        function: Callable[[Matrix, Matrix], Floats],
        *,
        thread_safe: bool = True,
    ) -> None:
        super().__init__(A, B)
        self._function = function
        self.thread_safe = thread_safe

    def tile(self, left: Matrix, right: Matrix) -> Floats:
        return self._function(left, right)


class StoredGram(Gram):
    """A precomputed matrix: A holds it, and B names the columns of it that are in use."""

    def gather_rows(self, rows: Indices) -> Indices:
        return rows

    def tile(self, left: Indices, right: Indices) -> Floats:
        return np.asarray(self.A[np.ix_(left, right)])


class ExpandedRBFGram(Gram):
    """exp(−½‖a − b‖²) as exp(a·b − ½‖a‖² − ½‖b‖²), so that BLAS does most of the work."""

    def __init__(self, A: Matrix, B: Matrix) -> None:
        super().__init__(A, B)
        self.dtype = A.dtype.type
        # An error in ‖b‖² is one in every entry, so it must not grow with the number of features.
        norms = compensated.squared_row_norms if self.dtype is np.float64 else squared_row_norms
        self._row_terms = -0.5 * norms(A)
        self._column_terms = self._row_terms if B is A else -0.5 * norms(B)
        products = np.full(A.shape[0], A.shape[1]) if is_dense(A) else np.diff(A.indptr)
        self.expansion = np.column_stack([-2.0 * self._row_terms, products])

    @property
    def reach(self) -> float:
        """The largest ½‖b‖². The expansion loses that many ε to cancellation."""
        return -float(self._column_terms.min(initial=0.0))

    def rough(self) -> Gram:
        if self.B is not self.A or np.median(self._column_terms) < -_FLOAT32_REACH:
            return self
        single = self.A.astype(np.float32)
        return ExpandedRBFGram(single, single)

    def gather_rows(self, rows: Indices) -> tuple[Matrix, Floats]:
        """Sparse rows are read where they are, so only their numbers are kept."""
        return take_rows(self.A, rows) if is_dense(self.A) else rows, self._row_terms[rows]

    def gather_columns(self, columns: Indices) -> tuple[Matrix, Floats]:
        points, terms = take_rows(self.B, columns), self._column_terms[columns]
        if is_dense(points):
            return points.T if is_dense(self.A) else points.T.copy(), terms
        if points.shape[1] > _WIDEST_MADE_DENSE:
            return points.T.tocsr(), terms
        transposed = np.zeros(points.shape[::-1], self.dtype)
        transposed[points.indices, np.repeat(np.arange(len(columns)), np.diff(points.indptr))] = (
            points.data
        )
        return transposed, terms

    def _inner_products(self, left: Matrix, right: Matrix) -> Floats:
        if is_dense(self.A):
            return np.ascontiguousarray(left @ right)
        return sparse_rows_times(self.A, left, right)

    def tile(self, left: Any, right: Any) -> Floats:
        tile = self._inner_products(left[0], right[0])
        out = np.empty_like(tile)
        exponential.exponentiate(tile, left[1], right[1], out)
        return out

    def _add_sums(self, left: Any, right: Any, weights: Floats, sums: Floats) -> None:
        tile = self._inner_products(left[0], right[0])
        tiles.add_exponentials(tile, left[1], right[1], weights, sums)
