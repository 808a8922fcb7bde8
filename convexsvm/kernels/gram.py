"""Kernel matrices, as the engines and the certificate read them.

A `Gram` gives any *block* of a matrix K, or a block's product with some weights. As a rule K is
never stored. A block is computed in *tiles*, which are small enough to stay in the processor's
cache and are shared among threads. The kinds differ only in where a tile comes from:

    FunctionGram      a function of two sets of rows
    ExpandedRBFGram   one matrix product and an exp, in float64 or in float32
    StoredGram        the user's precomputed matrix
    HeldRows          a symmetric matrix that we have computed once, for many solves
    CombinedGram      another `Gram`, with its points repeated or combined

For multiplying many vectors by one symmetric block, `UpperTriangle` keeps half of its entries, and
`LowRank` keeps a factor of it.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from convexsvm.numerics import compensated, exponential, tiles
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    groups,
    is_dense,
    slices,
    squared_row_norms,
    stored_entries,
    take_rows,
)
from convexsvm.numerics.cholesky import woodbury_solver
from convexsvm.numerics.jit import fused, vectorised
from convexsvm.numerics.products import product, sparse_rows_times, weighted_sum
from convexsvm.numerics.threads import even_parts, parallel_map, stop_if_interrupted

# Tuning: the sizes of tiles, and when threads pay.
_TILE_AREA = 2**17  # Entries.
_TILE_COLUMNS = tiles.MOST_TERMS
_TILES_AT_ONCE = 8  # Bounds the gathered points, and the wait for Ctrl-C.
_GATHERED = 2**16  # Numbers in the points of one tile's rows,
_EXTRA_ROWS = 256  # to which these rows are added, however wide they are.
_ENTRY_OVERHEAD = 30  # The flops of an entry, beyond those of its inner product.
_SPARSE_COST = 3  # Of a stored number, relative to a dense one.
_WORTH_THREADS = 4e6  # Flops.
_WIDE = 100  # Points of so many numbers are worth gathering in threads.
_WIDEST_MADE_DENSE = 2000  # Features. The sparse points of a tile's columns are dense up to here.
_FLOAT32_REACH = 30  # The largest typical ½‖b‖² at which float32 still gives five digits.

# Tuning: how work on a stored matrix is divided among threads.
_WORTH_SPLITTING = 1_000_000  # Entries.
_SUMS_AT_ONCE = 4096  # For one thread.

_ROWS_PER_PARTIAL_SUM = 64  # Partial sums keep the rounding small. It must be even.

_BAND = 256  # Tuning: the rows of a symmetric matrix that are computed together.
_BANDS_AT_ONCE = 32  # Tuning: it bounds the partial sums that are held.

# Tuning: the pivoted Cholesky factor.
_CANDIDATES = 96  # For the pivots of one block.
_SMALLEST_PIVOT = 1e-2  # Relative to the largest on offer. A smaller one magnifies rounding.
_NEGLIGIBLE = 1e-13  # A remainder this small, relative to the largest Kᵢᵢ, is taken for rounding.


class Gram(ABC):
    """K[i, j] = k(A[i], B[j]) for two sets of points.

    A subclass defines `tile`. If it needs more than the points, it also defines `gather_rows` and
    `gather_columns`, whose results serve many tiles.
    """

    dtype: type[np.floating[Any]] = np.float64
    thread_safe = True
    expansion: Floats | None = None
    """None, unless entries come from expanding ‖a − b‖², which loses digits.

    It then has two numbers for each point a of A, from which the rounding is bounded: ‖a‖², and how
    many products are summed in a·b.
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
        # Tiles of one area, however narrow, keep the interpreter's share of the work small. But the
        # points that are gathered for their rows should stay in the processor's cache.
        by_area = _TILE_AREA // min(len(columns), _TILE_COLUMNS)
        height = min(by_area, _GATHERED // self.width + _EXTRA_ROWS)
        threaded = len(rows) * len(columns) * self.entry_cost > _WORTH_THREADS
        row_parts = even_parts(len(rows), height) if threaded else list(slices(len(rows), height))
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
    """exp(−½‖a − b‖²) as exp(a·b − ½‖a‖² − ½‖b‖²), so that BLAS does most of the work.

    The caller has multiplied the points by √(2γ).
    """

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
        """The largest ½‖b‖². Cancellation gives an entry a relative error of about reach·EPS."""
        return -float(self._column_terms.min(initial=0.0))

    def rough(self) -> Gram:
        if self.B is not self.A or self.dtype is np.float32:
            return self
        if np.median(self._column_terms) < -_FLOAT32_REACH:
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
        if (k + 2) % _ROWS_PER_PARTIAL_SUM == 0 or k + 2 >= len(rows):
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

    def fill(band: slice) -> None:
        if time.time() > deadline:
            raise TimeoutError
        source.write_block(rows[band], rows[band.start :], K[band, band.start :])
        K[band.stop :, band] = K[band, band.stop :].T

    parallel_map(fill, slices(len(rows), _BAND), serial=not source.thread_safe)
    return K


class HeldRows(Gram):
    """A kernel matrix stored as whole rows, which by symmetry serve as columns too."""

    def __init__(self, K: Floats, place: Indices, expansion: Floats | None) -> None:
        """`place` is each row's position in K, which copies share. K may have columns to spare."""
        super().__init__(place[:, None], place[:, None])  # A point is known only by its position.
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
        return min(n_columns, _ROWS_PER_PARTIAL_SUM) // 2 + n_columns // _ROWS_PER_PARTIAL_SUM + 2

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        slots = self.place[columns]

        def add(part: slice) -> Floats:
            sums = np.zeros((2, part.stop - part.start))
            _add_rows(self.K, slots, weights, part.start, sums)
            return sums

        if len(self.K) * len(columns) < _WORTH_SPLITTING:
            sums = add(slice(0, len(self.K)))
        else:
            sums = np.hstack(parallel_map(add, even_parts(len(self.K), _SUMS_AT_ONCE)))
        places = self.place[rows]
        return sums[0][places], sums[1][places]


def combine(gram: Gram, originals: Indices, among: slice, weights: Matrix) -> Floats:
    """The inner products of m combinations with each point, and then with each other.

    A *combination* is a weighted sum Σ gⱼφ(xⱼ), such as a constraint on a kernel model's scores
    gives. The result has shape (n + m, m).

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
    """The matrix of n points, numbered from 0, and of m combinations of them, numbered from n.

    Its sums evaluate the kernel once for all the copies of a point. A combination's entries are
    looked up in `products`.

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
        # The last point stands in for each combination, whose entries are overwritten below.
        block = self._gram.block(*(self._originals.take(i, mode="clip") for i in (rows, columns)))
        for side, own, other in ((block, rows, columns), (block.T, columns, rows)):
            combined = np.flatnonzero(own >= self._n)
            side[combined] = self._products[np.ix_(other, own[combined] - self._n)].T
        return block

    def sums(self, rows: Indices, columns: Indices, weights: Floats) -> tuple[Floats, Floats]:
        plain_rows, plain_columns = rows < self._n, columns < self._n
        of_points = weights[plain_columns]
        merged = np.bincount(self._originals[columns[plain_columns]], of_points, self._n)
        support = np.flatnonzero(merged)
        points = self._originals[rows[plain_rows]]
        first, position = groups(points)
        both = np.zeros((2, len(rows)))
        both[:, plain_rows] = np.take(
            self._gram.sums(points[first], support, merged[support]), position, 1
        )
        if len(self._products) > self._n:
            across = self._products[np.ix_(columns[plain_columns], rows[~plain_rows] - self._n)]
            both[:, ~plain_rows] = of_points @ across, np.abs(of_points) @ np.abs(across)
            down = self._products[np.ix_(rows, columns[~plain_columns] - self._n)]
            both += down @ weights[~plain_columns], np.abs(down) @ np.abs(weights[~plain_columns])
        return both[0], both[1]


@vectorised
def _add_band(band: Floats, vector: Floats, out: Floats) -> None:
    """Add the products with a band that starts on the diagonal, and with its mirror image."""
    for i in range(len(band)):
        row, right, target = band[i, i + 1 :], vector[i + 1 :], out[i + 1 :]
        own = vector[i]
        total = band[i, i] * own
        for j in range(len(row)):
            total += row[j] * right[j]
            target[j] += row[j] * own
        out[i] += total


class UpperTriangle:
    """Products with K[rows][:, rows], from its upper triangle. It keeps what `memory` allows.

    The entries are rounded to `dtype`, and the sums are in float64.
    """

    def __init__(self, gram: Gram, rows: Indices, memory: float, dtype: Any = np.float64) -> None:
        self._gram, self._rows, self._dtype = gram, rows, dtype
        self._bands = list(slices(len(rows), _BAND))
        sizes = [(band.stop - band.start) * (len(rows) - band.start) for band in self._bands]
        self._n_kept = int(np.count_nonzero(np.cumsum(sizes) * np.dtype(dtype).itemsize <= memory))
        self._kept: dict[int, Floats] = {}

    def band(self, index: int) -> Floats:
        """Some rows of K, from the diagonal on."""
        band = self._kept.get(index)
        if band is None:
            rows, columns = self._rows[self._bands[index]], self._rows[self._bands[index].start :]
            band = np.empty((len(rows), len(columns)), self._dtype)
            self._gram.write_block(rows, columns, band)
        if index < self._n_kept:
            self._kept[index] = band
        return band

    def times(self, vector: Floats) -> Floats:
        """K @ vector."""

        def part(index: int) -> Floats:
            start = self._bands[index].start
            out = np.zeros(len(vector))
            _add_band(self.band(index), vector[start:], out[start:])
            return out

        total = np.zeros(len(vector))
        if not vector.any():
            return total
        serial = not self._gram.thread_safe and len(self._kept) < len(self._bands)
        for batch in slices(len(self._bands), _BANDS_AT_ONCE):
            total += sum(parallel_map(part, range(batch.start, batch.stop), serial=serial))
        return total


class LowRank:
    """K[rows][:, rows] ≈ LLᵀ + diag(rest), by Cholesky's method with pivoting, stopped early.

    Row i of L is the projection of φ(xᵢ) on the span of the pivots' points, and restᵢ is the
    squared length of what that leaves. Candidates for a block of pivots are drawn with chances in
    proportion to `rest`, and LAPACK chooses among them.

    Attributes:
        columns: Lᵀ, with at most `most_rank` rows.
        rest: Shape (len(rows),).
        complete: Whether the rest is negligible, so that LLᵀ can take the place of K.
    """

    def __init__(self, gram: Gram, rows: Indices, diagonal: Floats, most_rank: int) -> None:
        columns, rank = np.empty((min(most_rank, len(rows)), len(rows))), 0
        rest, random = diagonal.copy(), np.random.default_rng(0)
        reach = 0.0 if gram.expansion is None else float(gram.expansion[:, 0].max())
        negligible = max(_NEGLIGIBLE, 8 * EPS * reach) * float(diagonal.max())
        while rest.max() > negligible and rank < len(columns):
            stop_if_interrupted()
            # The largest of these are a sample without replacement, in proportion to `rest`.
            chances = rest / random.exponential(size=len(rest))
            chances[rest.argmax()] = np.inf
            drawn = np.argpartition(-chances, min(_CANDIDATES, len(rest) - 1))[:_CANDIDATES]
            earlier = columns[:rank, drawn]
            corner = gram.block(rows[drawn], rows[drawn]) - earlier.T @ earlier
            least = max(_SMALLEST_PIVOT * rest.max(), negligible / 2)
            R, order, count, _ = lapack.dpstrf(corner, tol=least)
            order = order[: min(count, len(columns) - rank)] - 1  # LAPACK counts from 1.
            if len(order) == 0:  # The diagonal is not that of a semidefinite matrix.
                break
            new = gram.block(rows[drawn[order]], rows) - earlier[:, order].T @ columns[:rank]
            new = blas.dtrsm(1.0, R[: len(order), : len(order)], new.T, side=1, overwrite_b=1).T
            columns[rank : rank + len(order)] = new
            rank += len(order)
            rest = np.maximum(rest - np.einsum("ij,ij->j", new, new), 0.0)
        self.columns, self.rest = columns[:rank], rest
        self.complete = bool(rest.max() <= negligible)

    def times(self, vector: Floats) -> Floats:
        """The approximation of K @ vector."""
        on_span = weighted_sum(self.columns, product(self.columns, vector))
        return np.asarray(on_span + self.rest * vector)

    def solver(self, roots: Floats) -> Callable[[Floats], Floats]:
        """A function that solves with I + S(LLᵀ + diag(rest))S, for S = diag(roots)."""
        return woodbury_solver(1 + roots**2 * self.rest, self.columns.T.copy(), roots)
