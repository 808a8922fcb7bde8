"""The kernel values that the pairs of classes in a multiclass problem share.

With the first class's rows placed before the second's, a pair's kernel matrix has four blocks: each
class's *own* block, against itself, and two *cross* blocks. An own block is in every pair of its
class, so it is computed once. A row of a cross block is computed only when a solver asks for it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled
from convexsvm.numerics.threads import parallel_map
from convexsvm.problem.kernels.gram import Gram
from convexsvm.problem.kernels.stored_gram import HeldRows, symmetric_block


@compiled
def _join(own: Floats, rows: Indices, cross: Floats, own_first: bool, out: Floats) -> None:
    """Write some rows of a class's own block beside their entries for the other class."""
    for i in range(len(rows)):
        left, right = (own[rows[i]], cross[i]) if own_first else (cross[i], own[rows[i]])
        target, rest = out[i], out[i, len(left) :]
        for j in range(len(left)):
            target[j] = left[j]
        for j in range(len(right)):
            rest[j] = right[j]


class ClassBlocks:
    """Keeps as many own blocks as fit in `memory` bytes, and makes each pair's matrix from them."""

    def __init__(self, source: Gram, members: list[Indices], memory: float) -> None:
        """`members` holds the rows of each class."""
        self._source = source
        self._members = members
        self._kept = np.cumsum([8.0 * len(rows) ** 2 for rows in members]) <= memory
        self._prepared: dict[int, tuple[Any, Floats | None]] = {}

    def _prepare(self, label: int) -> tuple[Any, Floats | None]:
        """A class's gathered columns, and its own block if that is kept.

        Two threads may both compute them, and they get the same numbers.
        """
        if label not in self._prepared:
            rows = self._members[label]
            own = symmetric_block(self._source, rows) if self._kept[label] else None
            self._prepared[label] = self._source.gather_columns(rows), own
        return self._prepared[label]

    def prepare_all(self) -> None:
        """Compute every own block that is kept, in threads, with the largest first."""
        labels = np.argsort([-len(rows) for rows in self._members]).tolist()
        parallel_map(self._prepare, labels, serial=not self._source.thread_safe)

    def pair(self, first: int, second: int) -> HeldRows:
        """The matrix of the two classes' rows, in the order of the data."""
        source = self._source
        split = len(self._members[first])
        members = np.concatenate([self._members[first], self._members[second]])
        sides = self._prepare(first), self._prepare(second)

        def fill_side(side: int, places: Indices, out: Floats) -> None:
            columns, own = sides[side]
            left = source.gather_rows(members[places])
            rows = places - side * split
            if own is None:
                own = source.tile(left, columns)
                rows = np.arange(len(places))
            cross = np.ascontiguousarray(source.tile(left, sides[1 - side][0]))
            _join(np.ascontiguousarray(own), rows, cross, side == 0, out)

        def fill(places: Indices, out: Floats) -> None:
            middle = int(places.searchsorted(split))
            for side, part in enumerate((slice(0, middle), slice(middle, len(places)))):
                if part.start < part.stop:
                    fill_side(side, places[part], out[part])

        place = np.argsort(members, kind="stable")
        expansion = None if source.expansion is None else source.expansion[members[place]]
        return HeldRows(np.empty((len(place),) * 2), place, expansion, fill)
