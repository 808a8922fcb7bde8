"""Newton's method for rows on Dask, which never have to fit on one machine.

Problem
    minimise ½‖w‖² + Σ cᵢ·ℓ(mᵢ) over θ = (w, b), for the hinge or a smooth loss.

Symbols
    mᵢ, cᵢ and aᵢ are those of `engines.base`. In this folder a *block* is one Dask partition of the
    rows, and a *round* is one pass in which every block sends sums to the client (rounds.py).
    The hinge is smoothed by the augmented Lagrangian of engines/newton/hinge.py, with a penalty
    σᵢ = cᵢ/width for each row. So every corner is rounded over the same *width* of margins.
    The *band* is the set of rows whose margins are near 1.

Steps
    1. Bring a random sample of the rows to the client, and solve that in memory for a first θ.
    2. Take the general engine's Newton steps. Each block adds up its part of the gradient and the
       Hessian, and the client solves the (d + 1)-square system (`_BlockLine`). For a smooth loss,
       that is all.
    3. Update the multipliers. They are never stored: a block recomputes them from the list of
       updates so far (rounds.py).
    4. If the band fits on the client, solve the hinge exactly on it. The hinge is linear on either
       side of the margin, so the other rows count only by four means.
    5. Divide the width by 4, and go to 2.

Stopping rule
    The certificate, summed over all the blocks (certificate.py), proves the tolerance. Give up if
    the gap stops halving.

Source
    Steps 2 and 3 are those of engines/newton/general.py, which gives their sources.

Differs
    Rounds are dear, so the line search tries many lengths in each, the first minimisations are
    rough, and step 4 usually spares the later ones.

Costs
    With d features the client holds at most 10⁶·memory_mb/(40(d + 10)) rows, and never over
    200,000. With B blocks a Newton round sends about 8Bd² bytes, which the workers add up in a
    tree. With refine=False, or too many distinct rows exactly on the margin, there is no step 4,
    and the solve takes 50 to 200 rounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from convexsvm.blocks.certificate import BlockVerdict, judge_on_blocks, with_middle_offset
from convexsvm.blocks.rounds import (
    ON_MARGIN,
    AfterUpdates,
    ByRole,
    Rounds,
    Update,
    fingerprints,
)
from convexsvm.blocks.rows import with_rows
from convexsvm.certificate.gap import total_loss
from convexsvm.certificate.judge import Verdict
from convexsvm.engines.base import Candidate, OuterLoop, Run
from convexsvm.engines.newton.geometry import LinearGeometry
from convexsvm.engines.newton.steps import SHORT, multipliers_and_curvatures, take_steps
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.numerics.products import Moments, margins_at, sum_with_ones
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.restating import best_attempt
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points

_REACHES = 2.0 ** (np.arange(-64, 32) / 2)
"""The distances from the margin within which rows are counted."""

# Tuning: the line search.
_LENGTHS = 2.0 ** np.array(
    [-24, -18, -13, -10, -8, -6, -5, -4, -3, -2, -1, -0.5, 0, 0.5, 1, 3, 8, 16]
)
_MOST_SEARCH_ROUNDS = 4
_FULL_STEP_ACCURACY = 0.3  # A full step is taken if it leaves at most this much of the slope.

# Tuning: the start.
_ALWAYS_ALLOWED = 1000  # Rows on the client, however large a share of all that is.
_SAMPLE_SHARE = 1 / 16
_LEAST_PER_CLASS = 40  # So that the sample misses no class. It has an eighth if that is more.
_SAMPLE_TOL = 1e-4
_WARM_ERROR = 0.1  # The error to expect in a warm start's margins.
_FIRST_WIDTH = 4  # Over the error in the start's margins.

# Tuning: the updates.
_NARROWING = 4
_ROUGH_UPDATES = 5  # Before each of the first updates, the minimisation is rough.

# Tuning: the band.
_BAND_SHARE = 1 / 4  # The most of the rows that it may hold.
_QUICK_TO_SEND = 50_000  # Rows.
_MOST_ATTEMPTS = 10  # On one band.
_LARGEST_CORRECTION = 1e-3  # Of a multiplier, over its distance from its bounds.


def solve(rounds: Rounds, start: Classifier | None, *, finish_in_memory: bool) -> BlockVerdict:
    """Run the engine, and return the verdict on its best point.

    Args:
        finish_in_memory: False leaves out step 4.
    """
    header = rounds.header
    margin_error = _WARM_ERROR
    if start is None:  # Step 1.
        sample = _sample(rounds)
        roughly = replace(rounds.run.aside(), tol=_SAMPLE_TOL)
        start = _solve_in_memory(sample, None, roughly, refine=False).classifier
        margin_error = min(math.sqrt((header.d + 1) / sample.n), 0.5)
    geometry = LinearGeometry(
        header, Standardised(header, hinge=False).form, Candidate(start, None), 1.0, rounds.run
    )
    if header.smooth:
        return _solve_smooth(rounds, geometry)
    best = _solve_hinge(rounds, geometry, _FIRST_WIDTH * margin_error, finish_in_memory)
    return with_middle_offset(rounds, best)


def _solve_smooth(rounds: Rounds, geometry: LinearGeometry) -> BlockVerdict:
    """Take Newton steps to the tolerance, and on to rounding level if that is not yet proven."""
    run = rounds.run
    best = None
    for tol in (run.tol, 0.0):
        take_last = take_steps(_BlockLine(rounds, geometry, AfterUpdates(), 1.0), run, tol)
        rule = AfterUpdates((_end_steps(geometry, 1.0, take_last),))
        best = judge_on_blocks(rounds, Classifier.from_theta(geometry.theta), rule).or_better(best)
        if best.certificate.proves(run.tol) or run.exhausted():
            break
    assert best is not None
    return best


def _solve_hinge(
    rounds: Rounds, geometry: LinearGeometry, width: float, use_band: bool
) -> BlockVerdict:
    """Steps 2 to 5. If too many distinct rows lie on the margin, the updates alone converge."""
    run = rounds.run
    most_rows = _row_limit(rounds, _BAND_SHARE)
    rule = AfterUpdates()
    best: BlockVerdict | None = None
    updates = OuterLoop(run, far=math.inf)
    for count in updates:
        line = _BlockLine(rounds, geometry, rule, width)  # Step 2.
        rough = count < _ROUGH_UPDATES
        if use_band and count == 0 and _widest_reach(line, most_rows) >= 2 * width:
            line.choose_direction(0.0)  # The start is good enough already.
            take_last = False
        elif rough:
            take_last = take_steps(line, run, width**2 / 100, rough=True)
        else:
            take_last = take_steps(line, run, 0.0)
        # A band that seems too full is still tried, since its rows may be copies of a few.
        reach = float(np.clip(_widest_reach(line, most_rows), width / 2, 2 * width))
        band = _Band(geometry.theta, reach)
        rule = AfterUpdates((*rule.updates, _end_steps(geometry, width, take_last)))  # Step 3.

        verdict = _solve_on_band(rounds, band, most_rows, width) if use_band else None  # Step 4.
        if not rough and not (verdict and verdict.proven_gap <= run.tol):
            classifier = Classifier.from_theta(geometry.theta)
            verdict = judge_on_blocks(rounds, classifier, rule).or_better(verdict)
            updates.record(verdict.proven_gap)
        best = verdict.or_better(best) if verdict else best
        if best and best.certificate.proves(run.tol):
            return best
        width /= _NARROWING  # Step 5.
    return judge_on_blocks(rounds, Classifier.from_theta(geometry.theta), rule).or_better(best)


def _end_steps(geometry: LinearGeometry, width: float, take_last: bool) -> Update:
    """Take the last Newton step or leave it, and return the multipliers' update."""
    length = 1.0 if take_last else 0.0
    update = Update(geometry.theta, length * geometry.step, width)
    geometry.advance(length)
    return update


def _widest_reach(line: _BlockLine, most_rows: int) -> float:
    """The reach of the widest band whose rows fit on the client and are quick to send."""
    fitting = line.sums.band_sizes <= min(most_rows, _QUICK_TO_SEND)
    return float(_REACHES[fitting].max(initial=0.0))


class _NewtonSums(NamedTuple):
    """What a Newton step needs of the rows, where z = (x, 1)."""

    row_sum: Floats
    """Σα⁺z."""
    moments: Floats
    """The upper triangle of Σhzzᵀ."""
    losses: float
    band_sizes: Floats
    """How many rows lie within each of `_REACHES`."""


def _newton_sums(rule: AfterUpdates, width: float, theta: Floats, block: Form) -> _NewtonSums:
    margins = margins_at(block.X, block.y, theta)
    a, curvatures = multipliers_and_curvatures(block, margins, rule(block), block.costs / width)
    rows = curvatures.nonzero()[0]
    moments = Moments(block.X, block.column_magnitudes > 0)
    moments.add(rows, curvatures[rows])
    distances = np.zeros(0) if block.smooth else np.abs(margins - 1)[block.costs > 0]
    band_sizes = np.sort(distances).searchsorted(_REACHES, "right")
    row_sum = sum_with_ones(block.X, block.y * a)
    return _NewtonSums(row_sum, moments.upper, total_loss(block, margins), band_sizes)


def _block_rises(
    rule: AfterUpdates, width: float, theta: Floats, step: Floats, lengths: Floats, block: Form
) -> Floats:
    """How much the losses' slope along the step has risen at each length."""
    margins = margins_at(block.X, block.y, theta)
    rates = margins_at(block.X, block.y, step)
    smoothed = partial(multipliers_and_curvatures, block, a=rule(block), sigma=block.costs / width)
    start = smoothed(margins)[0]
    return np.array([rates @ (start - smoothed(margins + t * rates)[0]) for t in lengths])


class _BlockLine:
    """The `Line` of `take_steps`, smoothed over `width` around a rule's multipliers.

    A full step is tried first, together with the sums for the next, so most steps take one round.
    Newton systems are solved directly, so the `accuracy` arguments are not used.

    Attributes:
        sums: Those at the current point.
    """

    def __init__(
        self, rounds: Rounds, geometry: LinearGeometry, rule: AfterUpdates, width: float
    ) -> None:
        self._rounds = rounds
        self._geometry = geometry
        self._smoothing = (rule, width)
        self.sums = self._sums_at(geometry.theta)

    def _sums_at(self, theta: Floats) -> _NewtonSums:
        return self._rounds.sum(partial(_newton_sums, *self._smoothing, theta))

    def objective(self) -> float:
        return self._geometry.penalty() + self.sums.losses

    def choose_direction(self, accuracy: float) -> float:
        self._slope = self._geometry.direction_from_sums(self.sums.row_sum, self.sums.moments, 1.0)
        return self._slope

    def is_short(self) -> bool:
        step = np.abs(self._geometry.step)
        return bool(self._rounds.header.column_magnitudes @ step[:-1] + step[-1] < SHORT)

    def descend(self, accuracy: float) -> None:
        geometry = self._geometry
        sums = self._sums_at(geometry.theta + geometry.step)
        rise = float((self.sums.row_sum - sums.row_sum) @ geometry.step)
        if abs(self._derivative(1.0, rise)) <= -_FULL_STEP_ACCURACY * self._slope:
            geometry.advance(1.0)
            self.sums = sums
        else:
            geometry.advance(self._search())
            self.sums = self._sums_at(geometry.theta)

    def _derivative(self, length: float, rise: float) -> float:
        """The objective's along the step, given how much that of the losses has risen."""
        return self._slope + self._geometry.derivatives(length)[0] + rise

    def _search(self) -> float:
        """The root of the derivative, bracketed by many lengths a round and then interpolated."""
        geometry = self._geometry
        known = {0.0: self._slope}  # The derivative at each length that has been tried.
        lengths = _LENGTHS
        for _ in range(_MOST_SEARCH_ROUNDS):
            work = partial(_block_rises, *self._smoothing, geometry.theta, geometry.step, lengths)
            rises = self._rounds.total(work, partial(reduce, np.add))
            known.update(zip(lengths, map(self._derivative, lengths, rises), strict=True))
            high = min((length for length in known if not known[length] < 0), default=math.inf)
            if high in (0, math.inf):
                return min(high, max(known))
            low = max(length for length in known if length < high)
            if known[high] - known[low] <= -self._slope or self._rounds.run.out_of_time():
                break
            lengths = np.linspace(low, high, len(_LENGTHS) + 2)[1:-1]
        return float(low + (high - low) * known[low] / (known[low] - known[high]))


# Steps 1 and 4, on the rows that come to the client.


def _row_limit(rounds: Rounds, share: float) -> int:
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


def _sample(rounds: Rounds) -> Form:
    """The problem on random rows, with more of a rare class. Each class keeps its total cost."""
    size = min(_row_limit(rounds, _SAMPLE_SHARE), rounds.capacity // 2)
    counts = rounds.rows.counts
    rates = np.maximum(size / counts.sum(), max(size / 8, _LEAST_PER_CLASS) / counts)
    rows = rounds.total(partial(_block_sample, rates), _Rows.joined, numbered=True)
    sides = (rows.y > 0).astype(np.intp)
    costs = rows.costs * (rounds.rows.costs / np.bincount(sides, rows.costs))[sides]
    return with_rows(rounds.header, rows.X, rows.y, costs)


@dataclass(frozen=True, eq=False)
class _Band:
    """The rows with |m − 1| ≤ reach at θ, and those on another side of 1 at any θ in `probes`."""

    theta: Floats
    reach: float
    probes: tuple[Floats, ...] = ()


class _Gathered(NamedTuple):
    near: _Rows
    far: Floats
    """Σc(x, 1) over the other rows, in four groups: each class, below and above the margin."""


def _block_band(band: _Band, block: Form) -> _Gathered | None:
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


def _reduced(rounds: Rounds, band: _Band, most: int) -> tuple[Form, Floats] | None:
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


def _solve_in_memory(form: Form, start: Candidate | None, run: Run, *, refine: bool) -> Verdict:
    """Solve a problem on gathered rows with solver="newton", and return the verdict."""
    return best_attempt(form, Options(solver="newton", refine=refine), start, run).verdict


def _solve_on_band(
    rounds: Rounds, band: _Band, most_rows: int, width: float
) -> BlockVerdict | None:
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
        near = _solve_in_memory(form, start, run.aside(), refine=True)
        verdict = _judged_on_all_rows(rounds, form, keys, near).or_better(verdict)
        if verdict.certificate.proves(run.tol):
            break
        band = replace(band, probes=(*band.probes, near.classifier.theta))
        far_costs_before = far_costs
    return verdict


def _warm_start(form: Form, theta: Floats, width: float) -> Candidate:
    """A start at θ with the current smoothing. The heavy mean rows would spoil a cold one."""
    fractions = np.clip(0.5 + (1 - margins_at(form.X, form.y, theta)) / width, 0.0, 1.0)
    return Candidate(Classifier.from_theta(theta), form.costs * fractions)


def _judged_on_all_rows(rounds: Rounds, form: Form, keys: Floats, near: Verdict) -> BlockVerdict:
    """The verdict on the band's solution `near`, with its multipliers extended to every row."""
    rows = np.flatnonzero(np.abs(near.margins.values[: len(keys)] - 1) <= 2 * ON_MARGIN)
    rows = rows[np.argsort(keys[rows])]
    rule = ByRole(near.classifier.theta, keys[rows], near.multipliers[rows] / form.costs[rows])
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
