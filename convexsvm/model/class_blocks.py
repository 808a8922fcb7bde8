"""The kernel work that pairs of classes share."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexsvm.model.gram import Gram
from convexsvm.model.held_gram import HeldRows, symmetric_block
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled


@compiled
def _copy_rows(source: Floats, rows: Indices, out: Floats, first_column: int) -> None:
    for i in range(len(rows)):
        row, target = source[rows[i]], out[i, first_column:]
        for j in range(len(row)):
            target[j] = row[j]


class ClassBlocks:
    """A class's block against itself is in every pair of that class, so it is computed once."""

    def __init__(self, source: Gram, members: list[Indices], memory: float) -> None:
        self._source, self._members = source, members
        self._entry_error = np.broadcast_to(source.entry_error, source.A.shape[0])
        self._kept = np.cumsum([8.0 * len(rows) ** 2 for rows in members]) <= memory
        self._prepared: dict[int, tuple[Any, Floats | None]] = {}

    def _prepare(self, label: int) -> tuple[Any, Floats | None]:
        """Two threads may both do this, and they get the same numbers."""
        if label not in self._prepared:
            rows = self._members[label]
            own = symmetric_block(self._source, rows) if self._kept[label] else None
            self._prepared[label] = self._source._right(rows), own
        return self._prepared[label]

    def pair(self, first: int, second: int) -> HeldRows:
        """The matrix of the two classes' rows, in the order of the data."""
        source, split = self._source, len(self._members[first])
        members = np.concatenate([self._members[first], self._members[second]])
        sides = [(self._prepare(first), 0, split), (self._prepare(second), split, len(members))]

        def compute(rows: Indices, out: Floats) -> None:
            middle = int(rows.searchsorted(split))
            for side, part in enumerate((slice(0, middle), slice(middle, len(rows)))):
                if part.start == part.stop:
                    continue
                left = source._left(members[rows[part]])
                for other, ((right, own), start, stop) in enumerate(sides):
                    if other == side and own is not None:
                        _copy_rows(own, rows[part] - start, out[part], start)
                    else:
                        out[part, start:stop] = source._tile(left, right)

        place = np.argsort(members, kind="stable")
        return HeldRows(self._entry_error[members[place]], place, compute)
