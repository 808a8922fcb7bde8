"""Passes over the blocks. Workers keep no state, so one that dies loses nothing but time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from convexsvm.engines.base import Run
from convexsvm.model import partitions
from convexsvm.model.block_rows import BlockRows
from convexsvm.model.instance import Instance
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.products import product

Total = TypeVar("Total")
_MOST_ROWS = 200_000


def add_entries(first: Any, second: Any) -> Any:
    """The sum of two named tuples."""
    return type(first)(*(one + other for one, other in zip(first, second, strict=True)))


def margins_at(block: Instance, theta: Floats) -> Floats:
    """θ is w with b appended."""
    margins = product(block.X, theta[:-1])
    margins += theta[-1]
    margins *= block.y
    return margins


class Rounds:
    def __init__(self, rows: BlockRows, run: Run) -> None:
        self.rows, self.header, self.run = rows, rows.header, run
        self.count = 0
        self.capacity = int(max(min(_MOST_ROWS, run.memory / 40 / (self.header.d + 10)), 100))
        """The most rows that the client holds, with room for the engine's copies."""

    def total(
        self,
        work: Callable[..., Total],
        add: Callable[[Total, Total], Total] = add_entries,
        *,
        with_start: bool = False,
    ) -> Total:
        began = time.perf_counter()
        result = partitions.total(self.rows.tasks(work, with_start=with_start), add)
        self.count += 1
        self.run.reserve = 2 * (time.perf_counter() - began)  # A certificate may take two rounds.
        return result
