"""Rounds: passes over all the blocks, whose results are added up for the client.

Workers keep no state, so one that dies loses nothing but time. Nor are the multipliers stored or
sent. A round carries a small `Rule`, from which each worker computes those of its own rows.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar, cast

import numpy as np

from convexsvm.blocks import partitions
from convexsvm.blocks.rows import BlockRows, Work
from convexsvm.engines.base import Run
from convexsvm.engines.newton import steps
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.products import margins_at
from convexsvm.problem.form import Form

Total = TypeVar("Total")

# Tuning: how many rows the client holds at once.
_MOST_ROWS = 200_000
_LEAST_ROWS = 100
_BYTES_PER_ENTRY = 40  # With room for the engine's copies.

# Tuning: the certificate would show the harm of a wrong choice.
ON_MARGIN = 1e-6  # A row whose margin is this close to 1 may be free.


Rule = Callable[[Form], Floats]
"""Gives the multiplier of each row of a block, within its bounds."""


def _add_entries(parts: Iterable[Any]) -> Any:
    """The sum of named tuples, field by field."""
    return reduce(lambda first, second: type(first)(*map(operator.add, first, second)), parts)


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
        return cast(Total, self.total(work, _add_entries))

    def total(
        self, work: Work, add: Callable[[Iterable[Total]], Total], numbered: bool = False
    ) -> Total:
        """One round. If `numbered`, `work` is also told which row its block starts at."""
        began = time.perf_counter()
        result = partitions.total(self.rows.tasks(work, add, numbered), add)
        self.count += 1
        self.run.reserve = 2 * (time.perf_counter() - began)  # A certificate may take two rounds.
        return result


@dataclass(frozen=True, eq=False)
class Update:
    """One update a ← a⁺ of the augmented Lagrangian method.

    Attributes:
        theta: Where the Newton steps ended.
        last_step: The step that was then taken in full, or 0. Its effect on a⁺ is predicted.
        width: That over which the hinge's corner was rounded.
    """

    theta: Floats
    last_step: Floats
    width: float


@dataclass(frozen=True, eq=False)
class AfterUpdates:
    """The multipliers that these updates give, starting from a = c/2."""

    updates: tuple[Update, ...] = ()

    def __call__(self, block: Form) -> Floats:
        a = block.costs / 2
        for update in self.updates:
            margins = margins_at(block.X, block.y, update.theta)
            sigmas = block.costs / update.width
            a, curvatures = steps.multipliers_and_curvatures(block, margins, a, sigmas)
            if update.last_step.any():
                rates = margins_at(block.X, block.y, update.last_step)
                a = steps.after_step(block, a, curvatures, rates)
        return a


def fingerprints(block: Form, rows: Indices) -> Floats:
    """A number that is the same for copies of a row and its label, in whatever block they lie.

    Should different rows share one, the certificate would show the harm.
    """
    weights = np.random.default_rng(0).uniform(1.0, 2.0, block.d)
    weights /= np.maximum(block.column_magnitudes, 1e-300)
    return np.asarray(compensated.row_products(block.X, rows, weights) + np.pi * block.y[rows])


@dataclass(frozen=True, eq=False)
class ByRole:
    """The multipliers that complementarity gives at θ: c if the margin is below 1, and 0 if above.

    A row on the margin has the listed fraction of its cost c.
    """

    theta: Floats
    keys: Floats
    """The fingerprints of the rows on the margin, in ascending order."""
    fractions: Floats

    def __call__(self, block: Form) -> Floats:
        excess = margins_at(block.X, block.y, self.theta) - 1
        fractions = np.where(excess < 0, 1.0, 0.0)
        if len(self.keys):
            rows = np.flatnonzero(np.abs(excess) <= ON_MARGIN)
            keys = fingerprints(block, rows)
            places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
            listed = self.keys[places] == keys
            fractions[rows[listed]] = self.fractions[places[listed]]
        return np.asarray(fractions * block.costs)


@dataclass(frozen=True, eq=False)
class Balanced:
    """Another rule's multipliers, with those of the class `sign` shrunk so that Σα = 0."""

    rule: Rule
    sign: float
    factor: float

    def __call__(self, block: Form) -> Floats:
        return np.asarray(self.rule(block) * np.where(block.y == self.sign, self.factor, 1.0))
