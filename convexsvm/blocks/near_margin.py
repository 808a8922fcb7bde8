"""Steps 1 and 4 of engine.py, which solve on a bounded number of rows that come to the client.

A random sample gives the first point. Later the rows near the margin, the *band*, give the exact
optimum: the hinge is linear on either side of the margin, so the rest count only by their means.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexsvm.blocks.certificate import BlockVerdict, judge_on_blocks
from convexsvm.blocks.rounds import ON_MARGIN, ByRole, Rounds, classifier_at, fingerprints
from convexsvm.blocks.rows import with_rows
from convexsvm.certificate.judge import Verdict
from convexsvm.engines.base import Candidate, Run
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.numerics.products import margins_at, sum_with_ones
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.restating import best_attempt
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points

# Tuning: how many rows are gathered.
_ALWAYS_ALLOWED = 1000  # However large a share of the rows that is.
_SAMPLE_SHARE = 1 / 16
_LEAST_PER_CLASS = 40  # In the sample, or an eighth of it if that is more.

# Tuning: the certificate judges whatever comes of these.
_MOST_ATTEMPTS = 10  # On one band.
_LARGEST_CORRECTION = 1e-3  # Of a multiplier, over its distance from its bounds.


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
    rows = rounds.total(partial(_block_sample, rates), _Rows.joined, numbered=True)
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


def _block_band(band: Band, block: Form) -> _Gathered | None:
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


def _reduced(rounds: Rounds, band: Band, most: int) -> tuple[Form, Floats] | None:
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


def solve_in_memory(form: Form, start: Candidate | None, run: Run, *, refine: bool) -> Verdict:
    """Solve a problem on gathered rows with solver="newton", and return the verdict."""
    return best_attempt(form, Options(solver="newton", refine=refine), start, run).verdict


def solve_on_band(rounds: Rounds, band: Band, most_rows: int, width: float) -> BlockVerdict | None:
    """Solve on the band's rows, and judge the result on all. None means that they were too many.

    Any other row that the result puts across the margin joins the band, which is solved again.
    """
    run = rounds.run
    verdict = None
    far_costs_before = np.zeros(0)
    for _ in range(_MOST_ATTEMPTS):
        found = None if run.exhausted() else _reduced(rounds, band, most_rows)
        if found is None:
            break
        form, keys = found
        far_costs = form.costs[len(keys) :]
        if verdict and np.array_equal(far_costs, far_costs_before):
            break  # No row has joined.
        run.iterations += 1
        start = _warm_start(form, band.theta, width)
        near = solve_in_memory(form, start, run.aside(), refine=True)
        theta = np.append(near.classifier.coefficients, near.classifier.offset)
        verdict = _judged_on_all_rows(rounds, form, keys, near, theta).or_better(verdict)
        if verdict.certificate.proves(run.tol):
            break
        band = replace(band, probes=(*band.probes, theta))
        far_costs_before = far_costs
    return verdict


def _warm_start(form: Form, theta: Floats, width: float) -> Candidate:
    """A start at θ with the current smoothing. The heavy mean rows would spoil a cold one."""
    fractions = np.clip(0.5 + (1 - margins_at(form.X, form.y, theta)) / width, 0.0, 1.0)
    return Candidate(classifier_at(theta), form.costs * fractions)


def _judged_on_all_rows(
    rounds: Rounds, form: Form, keys: Floats, near: Verdict, theta: Floats
) -> BlockVerdict:
    """The verdict on the band's solution `near`, with its multipliers extended to every row."""
    rows = np.flatnonzero(np.abs(near.margins.values[: len(keys)] - 1) <= 2 * ON_MARGIN)
    rows = rows[np.argsort(keys[rows])]
    rule = ByRole(theta, keys[rows], near.multipliers[rows] / form.costs[rows])
    verdict = judge_on_blocks(rounds, near.classifier, rule)
    room = np.minimum(rule.fractions, 1 - rule.fractions)
    rebalanced = verdict.multipliers is not rule
    if verdict.certificate.proves(rounds.run.tol) or rebalanced or not room.any():
        return verdict

    # In a large feature, the rounding of the mean rows is enough to spoil w = Σαx. A least-squares
    # change in the free rows' multipliers can make up for it, if that is all that is wrong.
    columns = np.arange(form.d + 1 if form.intercept else form.d)
    units = np.append(np.maximum(rounds.header.column_magnitudes, 1e-300), 1.0)[columns]
    effects = np.column_stack([form.X[rows], np.ones(len(rows))])[:, columns] / units
    effects *= (form.y * form.costs)[rows, None] * room[:, None]
    changes = np.linalg.lstsq(effects.T, -verdict.residual[columns] / units)[0]
    if np.abs(changes).max() > _LARGEST_CORRECTION:
        return verdict
    corrected = replace(rule, fractions=rule.fractions + changes * room)
    return judge_on_blocks(rounds, near.classifier, corrected).or_better(verdict)
