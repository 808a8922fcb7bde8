"""The last digits of a dual's optimum, in float64.

The problem and the symbols are those of steps.py.

Steps
    1. Choose a working set: all the free rows, and some that need to move or nearly do.
    2. Store its part of K, and take pair steps for as long as they are the quickest way.
    3. If they are not, solve for the free rows by pivoting (free_rows.py).
    4. Update the gradient of the other rows, and go to 1.

    If the free rows are a *crowd*, too many to store or to pivot one at a time, step 2 is SMO's
    main loop on all the rows, and step 3 is block pivoting (block_pivots.py).

Stopping rule
    The violation is as small as the rounding in the gradient. Where that would be slow, a duality
    gap well within `tol` is enough. Or the solve has *stalled*: several rounds have neither lowered
    the violation, nor raised the dual by more than rounding could. It also counts as stalled if the
    dual keeps rising while the violation stays, as it does when there is no optimum. The pipeline
    then tests for that, and resumes it if the bounds have improved.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.smo.block_pivots import Iterative, block_pivots, largest_block
from convexsvm.engines.smo.dual import KernelDual, Survey
from convexsvm.engines.smo.low_rank import RankWatch
from convexsvm.engines.smo.steps import MOST_POSITIONS, STEP_FLOPS, decompose
from convexsvm.kernels.gram import Gram, HeldRows, symmetric_block
from convexsvm.numerics.arrays import EPS, Floats, Indices, lowest

# Tuning: working sets.
_ENTRY_BYTES = 26  # For an entry of K and one of the free rows' factor, with its working copy.
_LEAST_CAPACITY = 64  # No budget is so small as to refuse these rows.
_MOST_FREE = 0.9  # The share of the capacity that free rows may fill.
_ENTERING = 128  # So many held rows join the free ones, and one more for every two of those.
_QUICK_ROUNDS = 6  # After these, the solve no longer aims to leave only rounding.
_LEAST_GAIN = 100  # Even then the violation must fall so many times, or resuming would do nothing.
_PATIENCE = 4  # Rounds that gain nothing, or in which block pivoting fails.
_MOST_SLOW_ROUNDS = 100  # Rounds that gain, but do not halve the violation.

# Tuning: steps 2 and 3.
_GAIN = 30  # Pair steps come in bursts, for as long as each divides the violation by this.
_FIRST_PIVOTS = 30  # In the first call, so that the watch soon learns if many are needed.
_PIVOT_FLOPS = 5  # For each entry that a pivot reads.
_FLOPS_AT_ONCE = 3e9  # In one compiled call. It bounds the wait for Ctrl-C.
_ROUND_FLOPS = 1e7  # The interpreter's share of a round.
_FLOPS_PER_SECOND = 3e10  # A factorisation cannot be stopped, so it must fit in the time left.

# Tuning: crowds.
_CROWD = 800  # Free rows.
_DEAR = 190  # With more flops than this, an entry of K is worth storing.
_NEAR_ENOUGH = 3e-4  # Block pivoting starts at this violation, beside a typical score,
_STEPS_PER_ROW = 8  # or after so many pair steps.
_ROOM_TO_JOIN = 1.5  # Rows in one factor, for each row that is free or must move.
_ITERATIVE_FLOPS = 600  # Of block pivoting, for each entry of K.
_FLOAT32_DIGITS = 1e-5  # The most that one use of a float32 matrix can reduce a violation.


def capacity(run: Run) -> int:
    """The most rows whose kernel matrix fits the memory, beside its factor."""
    rows = math.isqrt(int(run.memory / _ENTRY_BYTES))
    return min(max(rows, _LEAST_CAPACITY), MOST_POSITIONS - 1)


def rounding_of(dual: KernelDual, measured: bool) -> float:
    """The rounding error to expect in the gradient of a whole dual.

    If the certificate has `measured` it, that leaves only the rounding of the free multipliers.
    """
    lengths = dual.form.points.lengths.take(dual.rows, mode="clip")
    terms = lengths * dual.alpha * (dual.free if measured else 1.0)
    return EPS * float(np.linalg.norm(terms) * lengths.mean())


def solve_roughly(
    dual: KernelDual,
    gram: Gram,
    run: Run,
    watch: RankWatch,
    tolerance: float,
    most_total: float = math.inf,
) -> bool:
    """SMO's main loop, while it is quick and Σ|α| ≤ most_total. True if it gets to the end."""
    end, least_reserve = run.iterations + _STEPS_PER_ROW * len(dual), run.reserve
    began, spent = time.perf_counter(), 0.0
    sizes = np.bincount(dual.rows, np.abs(dual.alpha))

    def stops(part: KernelDual, flops: float) -> bool:
        nonlocal spent
        spent, sizes[part.rows] = spent + flops, np.abs(part.alpha)
        # Keep time back for the certificate, which reads n × (support vectors) entries.
        needed = (dual.form.n_pairs or dual.form.n) * np.count_nonzero(sizes) * gram.entry_cost
        run.reserve = max(least_reserve, needed / spent * (time.perf_counter() - began))
        return sizes.sum() > most_total or watch.takes_over(flops) or run.iterations > end

    free = np.flatnonzero(dual.free)  # If the start was a solution, they can make up for a change.
    kept = free[np.argsort(-dual.survey().clearances[free])]
    return decompose(dual, gram, run, tolerance, kept, stops)


class Finish:
    """The method for one dual, which it changes in place. Its gradient must be good to float64.

    Args:
        noise: The rounding error in that gradient.
        watch: It is told of the work, and may end the solve. With none, pair steps are taken only
            where nothing else fits the memory, and this is the active-set method.
    """

    def __init__(
        self, gram: Gram, dual: KernelDual, run: Run, noise: float, watch: RankWatch | None = None
    ) -> None:
        self._gram, self._dual, self._run, self._steps = gram, dual, run, watch is not None
        self._noise = noise + 8 * EPS * float(np.abs(dual.gradient).max())
        self._watch = watch or RankWatch(dual.form, run).ended()
        self._iterative: tuple[Indices, Iterative] | None = None  # For block pivoting,
        self._near_enough = _NEAR_ENOUGH * dual.typical_score()  # which starts at this violation.
        self._prefers_blocks = self._steps  # After a failure, only a lack of memory calls for it.
        self._failures = 0

    def solve(self, is_futile: Callable[[KernelDual], bool] = lambda dual: False) -> str:
        """Take the header's steps, unless they prove futile. Returns a candidate's status."""
        dual, run = self._dual, self._run
        least, goal = math.inf, dual.survey().violation / _LEAST_GAIN
        rounds = idle = slow = 0  # The last two count since the violation last halved.
        while not (run.exhausted() or is_futile(dual) or self._watch.found):
            survey, n_free = dual.survey(), int(np.count_nonzero(dual.free))
            run.report(min(survey.violation, 1.0))
            fits = n_free <= _MOST_FREE * capacity(run)
            crowd = not fits or (self._prefers_blocks and n_free >= _CROWD)
            tolerance = self._noise
            if crowd or rounds >= _QUICK_ROUNDS:
                tolerance = max(tolerance, min(self._enough(survey), goal))
            if survey.violation <= 2 * tolerance and (self._steps or rounds):
                return "converged"

            chosen = np.arange(len(dual)) if crowd else self._working_set(survey, n_free)  # Step 1.
            part = dual.take(chosen)
            if crowd:  # Steps 2 and 3.
                self._solve_crowd(part, survey, tolerance)
            elif self._solve_stored(part) and len(part) == len(dual):
                dual.alpha, dual.gradient = part.alpha, part.gradient
                return "converged"
            gained = self._gains(part, chosen, survey.u, tolerance)
            flops = dual.adopt(part, chosen, self._gram)  # Step 4.
            if not crowd:
                self._watch.takes_over(flops + _ROUND_FLOPS)

            rounds, idle, slow = rounds + 1, 0 if gained else idle + 1, slow + 1
            if survey.violation < least / 2:
                least, idle, slow, self._failures = survey.violation, 0, 0, 0
            if max(idle, self._failures) >= _PATIENCE or slow >= _MOST_SLOW_ROUNDS:
                return "stalled"
        return "stopped"

    def _gains(self, part: KernelDual, chosen: Indices, u: Floats, noise: float) -> bool:
        """Whether the part has raised the dual by more than noise in the gradient explains."""
        dual = self._dual
        change = part.alpha - dual.alpha[chosen]
        gain = change @ (part.gradient + dual.gradient[chosen]) / 2
        gain -= (change @ dual.equalities.F[part.rows]) @ u
        return bool(gain > noise * np.abs(change).sum())

    def _enough(self, survey: Survey) -> float:
        """A violation at which the rows at risk add less than `tol` to the relative gap."""
        dual = self._dual
        objective = abs(dual.alpha @ (dual.gradient + dual.at_zero().gradient)) / 2
        widths = np.where(np.isfinite(dual.upper - dual.lower), dual.upper - dual.lower, dual.alpha)
        if dual.form.plain:  # A slightly longer w then puts every free row beyond the margin.
            widths = np.where(dual.free, np.minimum(widths, 4 * np.abs(dual.alpha)), widths)
        at_risk = dual.free | (survey.clearances < 0)
        return float(self._run.tol * objective / (np.abs(widths[at_risk]).sum() or math.inf))

    def _working_set(self, survey: Survey, n_free: int) -> Indices:
        """Step 1."""
        dual = self._dual
        size = min(n_free + _ENTERING + n_free // 2, capacity(self._run))
        if len(dual) <= min(2 * size, capacity(self._run)):
            return np.arange(len(dual))
        return np.sort(dual.with_lowest(survey.clearances, survey, np.flatnonzero(dual.free), size))

    def _solve_stored(self, part: KernelDual) -> bool:
        """Steps 2 and 3. Returns whether the part is at its optimum."""
        self._iterative = None
        K = part.block(self._gram)
        if not self._steps:
            return part.pivot(K, self._run)
        padded = part.for_steps(K)
        if self._converges_quickly(part, padded):
            return True
        if self._watch.found:
            return False
        return part.pivot(K, self._run) if part.equalities.rho else self._pivot(part, padded)

    def _pivot(self, part: KernelDual, K: Floats) -> bool:
        """Step 3, in ever longer calls. Many pivots mean that the free rows' K is singular."""
        run, n_free = self._run, int(np.count_nonzero(part.free))
        flops = _PIVOT_FLOPS * (n_free + 16) * (len(part) + 3 * n_free)
        longest = max(int(_FLOPS_AT_ONCE / flops), n_free // 10)
        most, end = min(_FIRST_PIVOTS, longest), run.iterations + 4 * len(part)
        while not run.exhausted() and run.iterations < end:
            if part.take_pivots(K, self._noise, most, run):
                return True
            if self._watch.takes_over(flops * most):
                break
            most = min(3 * most, longest)
        return False

    def _converges_quickly(self, part: KernelDual, K: Floats) -> bool:
        """Take pair steps while they gain more than pivoting would. True if they finish."""
        run, tolerance, violation = self._run, self._noise, part.survey().violation
        burst = int(max(min(2 * len(part), _FLOPS_AT_ONCE / STEP_FLOPS / len(part)), 1000))
        while True:
            before, violation = violation, part.take_steps(K, tolerance, burst, run)
            if violation <= tolerance or run.exhausted():
                return violation <= tolerance
            seconds = np.count_nonzero(part.free) ** 3 / 3 / _FLOPS_PER_SECOND
            slow = _GAIN * violation > before and seconds < max(run.seconds_left, 0.5)
            if self._watch.takes_over(STEP_FLOPS * len(part) * burst) or slow:
                return False

    def _solve_crowd(self, part: KernelDual, survey: Survey, tolerance: float) -> None:
        """Step 2 or step 3 for a crowd. Either works in float32, so the gradient is renewed."""
        if self._gram.entry_cost >= _DEAR and len(part) <= capacity(self._run):
            place = np.zeros(part.form.n, np.intp)
            place[part.rows] = np.arange(len(part))
            self._gram = HeldRows(symmetric_block(self._gram, part.rows), place, None)
        gram, target = self._gram, max(self._near_enough, tolerance)
        if survey.violation > 4 * self._near_enough:
            self._iterative, rough = None, gram.rough() if target >= _FLOAT32_DIGITS else gram
            if not solve_roughly(part, rough, self._run, self._watch, target / part.unit(survey)):
                self._near_enough = survey.violation  # SMO crawls, so try the other way now.
        elif not self._pivot_in_blocks(part, survey, tolerance):
            self._iterative, self._near_enough = None, survey.violation / 30
            self._prefers_blocks, self._failures = False, self._failures + 1
        fresh = part.part_with_gradient(np.arange(len(part)), gram, self._dual)
        part.gradient = fresh.gradient

    def _pivot_in_blocks(self, part: KernelDual, survey: Survey, tolerance: float) -> bool:
        """Block pivoting on the rows that are free or nearly so. Returns whether it succeeds."""
        ranks = np.where(part.free, -np.inf, survey.clearances)
        needed = np.flatnonzero(ranks < 0)
        if self._iterative is None or not np.isin(needed, self._iterative[0]).all():
            self._iterative = None  # Its memory is needed.
            if self._watch.takes_over(_ITERATIVE_FLOPS * len(needed) ** 2):
                return False
            if n_pairs := part.form.n_pairs:  # Both sides of one tube would make K singular.
                has_twin = np.isin(part.rows % n_pairs, part.rows[part.alpha != 0] % n_pairs)
                ranks[has_twin & (ranks >= 0) & (part.alpha == 0)] = np.inf
            near, most = np.flatnonzero(ranks < survey.violation), largest_block(self._run)
            if len(near) > most >= _ROOM_TO_JOIN * len(needed):  # Drop the furthest, to fit.
                near = lowest(ranks, most)
            self._iterative = near, Iterative(part.take(near), self._gram, self._run)
        near, system = self._iterative
        moved, target = part.take(near), max(tolerance, _FLOAT32_DIGITS * survey.violation)
        with suppress(FloatingPointError, np.linalg.LinAlgError):  # A singular K breaks the factor.
            solved = block_pivots(moved, moved.free, system, target, self._run)
            if not solved and len(near) == len(part):
                # In a full factorial every row can be on the margin, though SMO leaves many at
                # α = 0. K is then ill-conditioned, and float32 would put some α out of bounds.
                system.raise_precision()
                solved = block_pivots(moved, np.ones(len(near), bool), system, target, self._run)
            if solved:
                part.alpha[near] = moved.alpha
                return True
        return False
