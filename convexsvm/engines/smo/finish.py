"""The last digits of a dual's optimum, in float64.

The problem and the symbols are those of engine.py.

Steps
    1. Choose a working set: all the free rows, and some that need to move or nearly do.
    2. Store its part of K, and take SMO steps for as long as they are the quickest way.
    3. If they are not, solve for the free rows: by block pivoting if they are many
       (block_pivots.py), and otherwise, or if that fails, one pivot at a time.
    4. Update the gradient of the other rows, and go to 1.

    If the rows that are free or nearly so are thousands, or do not fit in memory, step 2 is
    decomposition, and step 3 is block pivoting by conjugate gradients.

Stopping rule
    The violation is as small as the rounding in the gradient. Or the solve has *stalled*: several
    rounds have neither lowered the violation, nor raised the dual by more than rounding could. It
    also counts as stalled if the dual keeps rising while the violation stays, as it does when there
    is no optimum. The pipeline then tests for that, and resumes it if the bounds have improved.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.smo.block_pivots import (
    Iterative,
    Stored,
    block_pivots,
    is_nearly_diagonal,
    most_in_one_block,
)
from convexsvm.engines.smo.decomposition import DEAR, STEP_FLOPS, Decomposition
from convexsvm.engines.smo.dual import KernelDual, Survey
from convexsvm.engines.smo.low_rank import RankWatch
from convexsvm.engines.smo.steps import MOST_POSITIONS
from convexsvm.kernels.gram import Gram
from convexsvm.numerics.arrays import EPS, Floats, Indices

# Tuning: working sets.
_ENTRY_BYTES = 26  # For an entry of K and one of the free rows' factor, with its working copy.
_LEAST_CAPACITY = 64  # No budget is so small as to refuse these rows.
_MOST_FREE = 0.9  # The share of the capacity that free rows may fill.
_ENTERING = 128  # So many held rows join the free ones, and one more for every two of those.
_REDUCTION = 20  # Of the violation, on a working set that leaves violators out.
_PATIENCE = 4  # Rounds that gain nothing, or in which conjugate gradients fail.
_MOST_SLOW_ROUNDS = 100  # Rounds that gain, but do not halve the violation.

# Tuning: SMO steps come in bursts, for as long as each burst does one of two things.
_GAIN = 30  # It divides the violation by this,
_ROLES_CHANGED = 4  # or moves more rows than this onto or off a bound,
_STEPS_PER_FREE_PAIR = 0.006  # until the steps have cost as much as a factorisation.
_MANY_FREE = 300  # From here on, block pivoting is tried.
_PIVOT_FLOPS = 5  # For each entry that a pivot reads.
_FLOPS_AT_ONCE = 3e9  # In one compiled call. It bounds the wait for Ctrl-C.
_ROUND_FLOPS = 1e7  # The interpreter's share of a round.
_FLOPS_PER_SECOND = 3e10  # A factorisation cannot be stopped, so it must fit in the time left.

# Tuning: where K is not stored. Violations are beside a typical score.
_CROWD = 800  # So many free rows are never stored, if the others that are near would not fit too.
_LARGE_CROWD = 1800  # Nor are so many, unless K's entries are dear.
_NEAR_ENOUGH = 3e-4  # Block pivoting starts here,
_STEPS_PER_ROW = 10  # or after so many SMO steps.
_LEAST_GAIN = 100  # However small the first violation is, it must fall so many times.
_ITERATIVE_FLOPS = 600  # Of block pivoting, for each entry of K.
_FLOAT32_DIGITS = 1e-5  # The most that one use of a float32 matrix can reduce a violation.


def capacity(run: Run) -> int:
    """The most rows whose kernel matrix fits the memory, beside its factor."""
    rows = math.isqrt(int(run.memory / _ENTRY_BYTES))
    return min(max(rows, _LEAST_CAPACITY), MOST_POSITIONS - 1)


def lowest(ranks: Floats, count: int) -> Indices:
    """The positions of so many of the lowest ranks, or of all, in ascending order."""
    return np.sort(np.argpartition(ranks, min(count, len(ranks)) - 1)[:count])


def rounding_of(dual: KernelDual, measured: bool) -> float:
    """The rounding error to expect in the gradient of a whole dual.

    If the certificate has `measured` it, that leaves only the rounding of the free multipliers.
    """
    lengths = dual.form.points.lengths.take(dual.rows, mode="clip")
    terms = lengths * dual.alpha * (dual.free if measured else 1.0)
    return EPS * float(np.linalg.norm(terms) * lengths.mean())


class Finish:
    """The method for one dual, which it changes in place. Its gradient must be good to float64.

    Args:
        noise: The rounding error in that gradient.
        watch: It is told of the work, and may end the solve. With none there are no SMO steps,
            and this is the active-set method.
    """

    def __init__(
        self, gram: Gram, dual: KernelDual, run: Run, noise: float, watch: RankWatch | None = None
    ) -> None:
        self._gram, self._dual, self._run, self._steps = gram, dual, run, watch is not None
        self._noise = noise + 8 * EPS * float(np.abs(dual.gradient).max())
        self._takes_over = watch.takes_over if watch else lambda flops: False
        self._iterative: tuple[Indices, Iterative] | None = None
        self._may_iterate = self._steps
        self._precise, self._failures = False, 0  # Of conjugate gradients.
        self._flops = 0.0  # Of which the watch has not been told yet.
        self._diagonal = len(dual) >= _CROWD and is_nearly_diagonal(dual, gram)
        self._random = np.random.default_rng(0)
        # The violations below which block pivoting is worth a try, on a stored K and on another.
        self._blocks_from = math.inf
        self._iterate_from = math.inf if self._diagonal else _NEAR_ENOUGH * dual.typical_score()

    def solve(self, is_futile: Callable[[KernelDual], bool] = lambda dual: False) -> str:
        """Take the header's steps, unless they prove futile. Returns a candidate's status."""
        dual, run = self._dual, self._run
        least, goal = math.inf, dual.survey().violation / _LEAST_GAIN
        idle = slow = 0
        while not (run.exhausted() or is_futile(dual)):
            survey, n_free = dual.survey(), int(np.count_nonzero(dual.free))
            run.report(min(survey.violation, 1.0))
            near = int(np.count_nonzero(dual.free | (survey.clearances < survey.violation)))
            stored = n_free <= _MOST_FREE * capacity(run) and not self._is_crowded(n_free, near)
            tolerance = self._noise if stored else max(self._noise, min(self._enough(), goal))
            if survey.violation <= 2 * tolerance and (self._steps or least < math.inf):
                return "converged"
            chosen = self._working_set(survey, n_free) if stored else np.arange(len(dual))
            part = dual.take(chosen)
            if not stored:
                self._solve_unstored(part, near, tolerance)
            elif self._solve_stored(part, survey) and len(part) == len(dual):
                dual.alpha, dual.gradient = part.alpha, part.gradient
                return "converged"
            gained = self._adopt(part, chosen, survey.u, tolerance)
            idle, slow = 0 if gained else idle + 1, slow + 1
            if survey.violation < least / 2:
                least, idle, slow, self._failures = survey.violation, 0, 0, 0
            if max(idle, self._failures) >= _PATIENCE or slow >= _MOST_SLOW_ROUNDS:
                return "stalled"
            flops, self._flops = self._flops, 0.0
            if self._iterative is None and self._takes_over(flops):  # Both need the memory.
                break
        return "stopped"

    def _adopt(self, part: KernelDual, chosen: Indices, u: Floats, noise: float) -> bool:
        """Step 4. Returns whether the dual rose by more than noise in the gradient explains."""
        dual = self._dual
        change = part.alpha - dual.alpha[chosen]
        gain = change @ (part.gradient + dual.gradient[chosen]) / 2
        gain -= (change @ dual.equalities.F[part.rows]) @ u
        others, moved = np.delete(np.arange(len(dual)), chosen), np.flatnonzero(change)
        sums = self._gram.sums(dual.rows[others], part.rows[moved], change[moved])[0]
        dual.gradient[others] -= sums
        dual.alpha[chosen], dual.gradient[chosen] = part.alpha, part.gradient
        entries = len(others) * len(moved) + len(part) ** 2
        self._flops += entries * self._gram.entry_cost + _ROUND_FLOPS
        return bool(gain > noise * np.abs(change).sum())

    def _is_crowded(self, n_free: int, near: int) -> bool:
        """Whether conjugate gradients are the quicker way, even if K could be stored."""
        if self._diagonal:
            return self._may_iterate and near >= _CROWD
        cheap = n_free >= _LARGE_CROWD and self._gram.entry_cost < DEAR
        return self._may_iterate and (cheap or (n_free >= _CROWD and near > capacity(self._run)))

    def _enough(self) -> float:
        """A violation at which the free rows add less than `tol` to the relative gap."""
        dual = self._dual
        objective = abs(dual.alpha @ (dual.gradient + dual.at_zero().gradient)) / 2
        widths = np.where(np.isfinite(dual.upper - dual.lower), dual.upper - dual.lower, dual.alpha)
        return float(self._run.tol * objective / np.abs(widths[dual.free]).sum())

    def _working_set(self, survey: Survey, n_free: int) -> Indices:
        """Step 1. The worst violators lie close together, so chance has a say among them."""
        dual = self._dual
        size = min(n_free + _ENTERING + n_free // 2, capacity(self._run))
        if len(dual) <= min(2 * size, capacity(self._run)):
            return np.arange(len(dual))
        ranks = survey.clearances.copy()
        ranks[ranks < 0] *= self._random.exponential(size=np.count_nonzero(ranks < 0)) ** 2
        return np.sort(dual.with_lowest(ranks, survey, np.flatnonzero(dual.free), size))

    def _solve_stored(self, part: KernelDual, whole: Survey) -> bool:
        """Steps 2 and 3. Returns whether the part is at its optimum."""
        self._iterative = None
        run, K, tolerance = self._run, part.block(self._gram), self._noise
        violators = np.count_nonzero(part.survey().clearances < 0)
        if len(part) < len(self._dual) and violators < np.count_nonzero(whole.clearances < 0):
            tolerance = max(tolerance, whole.violation / _REDUCTION)
        padded = part.for_steps(K) if self._steps else K
        if self._steps and self._converges_quickly(part, padded, tolerance):
            return tolerance == self._noise
        n_free, violation = int(np.count_nonzero(part.free)), part.survey().violation
        if run.exhausted():
            return False
        if n_free >= _MANY_FREE and violation < self._blocks_from:
            if block_pivots(part, Stored(part, K), self._noise, run):
                return True
            self._blocks_from = violation / 10
        if part.equalities.rho or not self._steps:
            return part.pivot(K, run)
        flops = _PIVOT_FLOPS * (n_free + 16) * (len(part) + 3 * n_free)
        most = min(max(int(_FLOPS_AT_ONCE / flops), n_free // 10), 4 * len(part))
        before = run.iterations
        part.take_pivots(padded, self._noise, most, run)
        self._flops += flops * (run.iterations - before)
        return run.iterations - before < most and not run.exhausted()

    def _converges_quickly(self, part: KernelDual, K: Floats, tolerance: float) -> bool:
        """Take SMO steps while they gain more than pivoting would. True if they finish."""
        run, violation = self._run, part.survey().violation
        burst = int(max(min(2 * len(part), _FLOPS_AT_ONCE / STEP_FLOPS / len(part)), 1000))
        taken = 0
        while True:
            was_free, before = part.free, violation
            violation = part.take_steps(K, tolerance, burst, run)
            if violation <= tolerance or run.exhausted():
                return violation <= tolerance
            self._flops += STEP_FLOPS * len(part) * burst
            taken += burst
            n_free = int(np.count_nonzero(part.free))
            sorting = int(np.count_nonzero(part.free != was_free)) > _ROLES_CHANGED
            sorting = sorting and taken < _STEPS_PER_FREE_PAIR * n_free**2
            in_time = n_free**3 / 3 / _FLOPS_PER_SECOND < max(run.seconds_left, 0.5)
            if in_time and not (_GAIN * violation < before or sorting):
                return False

    def _solve_unstored(self, part: KernelDual, n_near: int, tolerance: float) -> None:
        """Step 2 or step 3, for rows that are too many to store. Then renew the gradient."""
        gram, run, survey = self._gram, self._run, part.survey()
        if survey.violation > 4 * self._iterate_from:
            self._iterative, target = None, max(self._iterate_from, tolerance)
            rough = gram.rough() if target >= _FLOAT32_DIGITS else gram
            end = run.iterations + _STEPS_PER_ROW * len(part)
            method = Decomposition(
                rough, part, run, lambda flops: self._takes_over(flops) or run.iterations > end
            )
            if not method.solve(target / part.unit(survey), np.arange(0)):
                self._iterate_from = survey.violation  # SMO crawls, so try the other way now.
        else:
            ranks = np.where(part.free, -np.inf, survey.clearances)
            needed = np.flatnonzero(ranks < 0)
            if n_pairs := part.form.n_pairs:  # Both sides of one tube would make K singular.
                has_twin = np.isin(part.rows % n_pairs, part.rows[part.alpha != 0] % n_pairs)
                ranks[has_twin & (ranks >= 0) & (part.alpha == 0)] = np.inf
                n_near = int(np.count_nonzero(ranks < survey.violation))
            if self._iterative is None or not np.isin(needed, self._iterative[0]).all():
                if self._diagonal:  # A row that it lacks is cheap to add later.
                    n_near = min(n_near, len(needed) * 9 // 8)
                elif len(needed) <= most_in_one_block(run) * 2 // 3:
                    n_near = min(n_near, most_in_one_block(run))
                near = lowest(ranks, n_near)
                self._iterative = None  # Its memory is needed for the new one.
                hints = {"nearly_diagonal": self._diagonal, "precise": self._precise}
                self._iterative = near, Iterative(part.take(near), gram, run, **hints)
            near, system = self._iterative
            moved, target = part.take(near), max(tolerance, _FLOAT32_DIGITS * survey.violation)
            if block_pivots(moved, system, target, run):
                part.alpha[near] = moved.alpha
            else:
                self._iterate_from, self._may_iterate = survey.violation / 30, False
                self._iterative, self._failures = None, self._failures + 1
                self._flops += _ITERATIVE_FLOPS * len(near) ** 2
            self._precise = system.dtype is np.float64
        everything = np.arange(len(part))
        part.gradient = part.part_with_gradient(
            everything, gram, self._dual, or_zero=False
        ).gradient
