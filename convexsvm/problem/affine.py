"""Affine constraints as a matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    is_dense,
    stack_columns,
    stack_rows,
    to_dense,
)


@dataclass(frozen=True, eq=False)
class AffineRows:
    """Gw + Hu ≤ h, with equality in the rows so marked. u holds the free variables, with b last.

    Attributes:
        G: Sparse, unless it has no rows. With a kernel it acts on w·φ(x) at the anchors.
    """

    G: Matrix
    H: Floats
    h: Floats
    equality: Mask

    @classmethod
    def none(cls, width: int, n_free: int = 1) -> AffineRows:
        """No constraints, on so many weights and free variables."""
        return cls(np.zeros((0, width)), np.zeros((0, n_free)), np.zeros(0), np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.h)

    @property
    def g(self) -> Floats:
        """The coefficients of b."""
        return self.H[:, -1]

    @cached_property
    def augmented(self) -> Matrix:
        """[G H h]."""
        return stack_columns([self.G, self.H, self.h[:, None]])

    @cached_property
    def bounds(self) -> Indices:
        """The rows that bound one weight each."""
        if len(self) == 0:
            return np.zeros(0, np.intp)
        return np.flatnonzero((np.diff(self.G.indptr) == 1) & ~self.H.any(axis=1))

    def clip(self, w: Floats) -> Floats:
        """w, moved inside its bounds."""
        rows = self.bounds
        if len(rows) == 0:
            return w
        places = self.G.indptr[rows]
        columns, factors = self.G.indices[places], self.G.data[places]
        limits = self.h[rows] / factors + 0.0  # The sum turns −0.0 into 0.0.
        w = w.copy()
        for side, move_inside in ((factors > 0, np.minimum), (factors < 0, np.maximum)):
            side |= self.equality[rows]
            move_inside.at(w, columns[side], limits[side])
        return w

    def take(self, rows: Indices) -> AffineRows:
        """Only these rows."""
        return AffineRows(self.G[rows], self.H[rows], self.h[rows], self.equality[rows])

    def with_columns_merged(self, originals: Indices) -> AffineRows:
        """The same rows, given that each column of G acts on the same value as its original.

        f(x) − f(x) ≥ 0 can never hold by more than the error of f(x), but 0 ≥ 0 holds exactly. A
        row in which a sum of coefficients would round is left as it is.
        """
        if (originals == np.arange(len(originals))).all():
            return self
        G = self.G.copy()
        for start, stop in pairwise(G.indptr):
            shares: dict[int, list[float]] = {}
            for column, value in zip(G.indices[start:stop], G.data[start:stop], strict=True):
                shares.setdefault(originals[column], []).append(value)
            totals = [math.fsum(values) for values in shares.values()]
            if not any(math.fsum([*values, -math.fsum(values)]) for values in shares.values()):
                G.data[start:stop] = totals + [0.0] * (stop - start - len(totals))
                G.indices[start : start + len(totals)] = list(shares)
        G.eliminate_zeros()
        G.has_sorted_indices = G.has_canonical_format = False
        G.sum_duplicates()
        return replace(self, G=G)

    def densified(self) -> AffineRows:
        """The same rows with a dense G, for showing a small problem."""
        return replace(self, G=to_dense(self.G))

    def with_more_free(self, count: int, *, nonnegative: bool) -> AffineRows:
        """The rows with more free variables before the others, and then maybe −u₀ ≤ 0."""
        H = np.column_stack([np.zeros((len(self), count)), self.H])
        if not nonnegative:
            return replace(self, H=H)
        from scipy import sparse

        G = stack_rows([self.G, sparse.csr_array((1, self.G.shape[1]))])
        assert not is_dense(G)
        H = np.vstack([H, -np.eye(1, H.shape[1])])
        return AffineRows(G, H, np.append(self.h, 0.0), np.append(self.equality, False))
