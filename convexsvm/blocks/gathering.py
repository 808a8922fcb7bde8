"""Bringing a bounded number of rows to the client: a sample, or those near the margin."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexsvm.blocks.multipliers import ON_MARGIN, fingerprints
from convexsvm.blocks.rounds import Rounds
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.numerics.products import margins_at, sum_with_ones
from convexsvm.problem.form import Form
from convexsvm.problem.lazy.block_rows import with_rows
from convexsvm.problem.points import Points

# Tuning: how many rows are gathered.
_ALWAYS_ALLOWED = 1000  # However large a share of the rows that is.
_SAMPLE_SHARE = 1 / 16
_LEAST_PER_CLASS = 40  # In the sample, or an eighth of it if that is more.


def most_rows(rounds: Rounds, share: float) -> int:
    """The most rows to bring to the client: this share of them, within its capacity."""
    return int(min(rounds.capacity, max(share * rounds.rows.counts.sum(), _ALWAYS_ALLOWED)))


class _Rows(NamedTuple):
    """Rows on their way to the client. `keys` holds their fingerprints."""

    X: Floats
    y: Floats
    costs: Floats
    keys: Floats

    @classmethod
    def of(cls, block: Form, rows: Indices) -> _Rows:
        X = to_dense(block.X[rows])
        return cls(X, block.y[rows], block.costs[rows], fingerprints(block, rows))

    @classmethod
    def joined(cls, parts: Iterable[_Rows]) -> _Rows:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def merged(self) -> _Rows:
        """The distinct rows, with their copies' costs added. Discrete data have many copies."""
        keys, first, group = np.unique(self.keys, return_index=True, return_inverse=True)
        if len(keys) == len(self.keys):
            return self
        return _Rows(self.X[first], self.y[first], np.bincount(group, self.costs), keys)


def _block_sample(rates: Floats, block: Form, start: int) -> _Rows:
    """Rows drawn with probability rates[0] from the negative class, and rates[1] from the other."""
    chances = np.where(block.y > 0, rates[1], rates[0])
    drawn = np.random.default_rng(start).random(block.n) < chances
    return _Rows.of(block, np.flatnonzero(drawn & (block.costs > 0)))


def sample(rounds: Rounds) -> Form:
    """The problem on random rows, with more of a rare class. Each class keeps its total cost."""
    size = min(most_rows(rounds, _SAMPLE_SHARE), rounds.capacity // 2)
    counts = rounds.rows.counts
    rates = np.maximum(size / counts.sum(), max(size / 8, _LEAST_PER_CLASS) / counts)
    rows = rounds.total(partial(_block_sample, rates), _Rows.joined)
    sides = (rows.y > 0).astype(np.intp)
    costs = rows.costs * (rounds.rows.costs / np.bincount(sides, rows.costs))[sides]
    return with_rows(rounds.header, rows.X, rows.y, costs)


@dataclass(frozen=True, eq=False)
class Band:
    """The rows with |m − 1| ≤ reach at θ, and those on another side of 1 at any θ in `probes`."""

    theta: Floats
    reach: float
    probes: tuple[Floats, ...] = ()


class _Gathered(NamedTuple):
    near: _Rows
    far: Floats
    """Σc(x, 1) over the other rows, in four groups: each class, below and above the margin."""


def _block_band(band: Band, block: Form, start: int) -> _Gathered | None:
    excess = margins_at(block.X, block.y, band.theta) - 1
    near = np.abs(excess) <= band.reach
    for probe in band.probes:
        near |= np.sign(excess) * (margins_at(block.X, block.y, probe) - 1) <= ON_MARGIN
    rows = np.flatnonzero(near & (block.costs > 0))
    above = excess > 0
    groups = [(block.y == label) & side & ~near for label in (-1, 1) for side in (~above, above)]
    far = [sum_with_ones(block.X, np.where(group, block.costs, 0.0)) for group in groups]
    return _Gathered(_Rows.of(block, rows), np.array(far))


def _together(most: int, parts: Iterable[_Gathered | None]) -> _Gathered | None:
    """The parts joined, or None as soon as there are too many rows, so that none pile up."""
    near: list[_Rows] = []
    far: Any = 0.0
    for part in parts:
        if part is None:
            return None
        near.append(part.near)
        far = far + part.far
        if sum(len(rows.y) for rows in near) > most:
            near = [_Rows.joined(near).merged()]
            if len(near[0].y) > most:
                return None
    return _Gathered(_Rows.joined(near).merged(), far)


def reduced(rounds: Rounds, band: Band, most: int) -> tuple[Form, Floats] | None:
    """The problem on the band's rows, and their fingerprints. None if there are more than `most`.

    Four rows follow them, each the mean of a class's other rows on one side of the margin. The
    hinge is linear on either side, so this problem has the same optimum if none changes sides.
    """
    found = rounds.total(partial(_block_band, band), partial(_together, most))
    if found is None:
        return None
    near = found.near
    filled = found.far[:, -1] > 0
    costs = found.far[filled, -1]
    X = np.vstack([near.X, found.far[filled, :-1] / costs[:, None]])
    y = np.append(near.y, np.array([-1.0, -1.0, 1.0, 1.0])[filled])
    points = Points(X, rounds.header.centre)
    return replace(rounds.header, points=points, y=y, costs=np.append(near.costs, costs)), near.keys
