"""Rounds: passes over all the blocks, whose results are added up for the client.

Workers keep no state, so one that dies loses nothing but time.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeVar, cast

from convexsvm.engines.base import Run
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.lazy import partitions
from convexsvm.problem.lazy.block_rows import BlockRows, anywhere

Total = TypeVar("Total")

# Tuning: how many rows the client holds at once.
_MOST_ROWS = 200_000
_LEAST_ROWS = 100
_BYTES_PER_ENTRY = 40  # With room for the engine's copies.


def _add_entries(parts: Iterable[Any]) -> Any:
    """The sum of named tuples, field by field."""
    return reduce(lambda first, second: type(first)(*map(operator.add, first, second)), parts)


def classifier_at(theta: Floats) -> Classifier:
    """The classifier of θ, which is w with b appended."""
    return Classifier(theta[:-1].copy(), float(theta[-1]))


class Rounds:
    """Runs work on every block of a problem.

    Attributes:
        header: A `Form` with the problem's settings and column sizes, but not its rows.
        count: The rounds so far.
        capacity: The most rows that the client may hold.
    """

    def __init__(self, rows: BlockRows, run: Run) -> None:
        self.rows = rows
        self.header = rows.header
        self.run = run
        self.count = 0
        affordable = run.memory / _BYTES_PER_ENTRY / (self.header.d + 10)
        self.capacity = int(max(min(_MOST_ROWS, affordable), _LEAST_ROWS))

    def sum(self, work: Callable[[Form], Total]) -> Total:
        """One round, for work that gives a named tuple of sums over its rows."""
        return cast(Total, self.total(anywhere(work), _add_entries))

    def total(
        self, work: Callable[[Form, int], Total], add: Callable[[Iterable[Total]], Total]
    ) -> Total:
        """One round. `work` takes a block and its first row's index, and `add` joins results."""
        began = time.perf_counter()
        result = partitions.total(self.rows.tasks(work, add), add)
        self.count += 1
        self.run.reserve = 2 * (time.perf_counter() - began)  # A certificate may take two rounds.
        return result
