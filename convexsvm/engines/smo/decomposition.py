"""Decomposition: SMO on one working set after another, for a kernel matrix that is not stored.

The problem and the symbols are those of engine.py.

Steps
    1. Choose a working set: free rows of the last one, and the worst violators in each direction.
    2. Compute its part of K, and take SMO steps on it until its violation has fallen well.
    3. Update the gradient of every row, by one product with K. Go to 1.

    The worst violators lie close together, so few of them can move far. That is slow while the
    rounds are *filling* many multipliers to their costs. Step 1 then draws violators at random.

    Once many rows are far from needing to move, step 1 chooses all the others, and step 2 solves
    for those by this same method. That is *shrinking*: the far rows' gradient is updated only once.

Stopping rule
    The violation is within a small multiple of the tolerance, or has stopped falling.

Source
    Steps 1 to 3 are those of ThunderSVM's `CSMOSolver::solve`. Shrinking is from LIBSVM's `Solver`.

Differs from the source
    ThunderSVM keeps a fixed half of the working set, and stores its whole rows of K. Here only free
    rows are kept, and step 3 reads only the columns whose α changed. LIBSVM rebuilds the gradient
    of a shrunk row; here it is corrected by the change in α since the row was set aside.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.smo.dual import KernelDual
from convexsvm.kernels.gram import Gram
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.products import weighted_sum

# Tuning: working sets.
_SMALL, _LARGE = 512, 768  # Their rows. The small size is for dear entries or little memory.
_FILLING = 0.15  # A round is filling if the mean of |α|/cost in its working set rises by this.
_MOST_STEPS = 15_000  # On one working set.
_REDUCTION = 20  # A working set is solved until its violation is this many times smaller.
_PROGRESS = 0.7  # A round makes progress if it brings the least violation down to this share.
_PATIENCE = 60  # Rounds allowed without progress, on top of these passes over the rows:
_PATIENT_PASSES = 8

# Tuning: shrinking.
_CLEARANCE = 0.02  # How far beyond the bounds on b a row's gradient must be, to be set aside.
_LEAST_SHRUNK = 0.1  # The share of the rows that shrinking must remove.
_FEWEST_ROUNDS = 2  # Before it.
_SLACK = 4  # Rows that return may violate by this many times the tolerance.

STEP_FLOPS = 20  # Tuning: of one SMO step, for each row of its working set.
DEAR = 190  # Tuning: with fewer flops than this, computing an entry is as quick as storing it.

# Tuning: keeping to a time limit.
_WORK_BETWEEN_LOOKS = 2e10  # Flops between looks at the clock.
_FEWEST_TIMED = 1e6  # Fewer kernel entries are too few to tell the rate, and too few to matter.


class Decomposition:
    """The method for one dual, which it changes in place. It works in the precision of `gram`.

    `stops` is told of each round's flops, and may end the solve.
    """

    def __init__(
        self, gram: Gram, dual: KernelDual, run: Run, stops: Callable[[float], bool]
    ) -> None:
        self._stops = stops
        self._gram = gram
        self._whole = dual
        self._run = run
        roomy = gram.entry_cost < DEAR and run.memory >= 16 * _LARGE**2
        self._size = _LARGE if roomy else _SMALL
        self._cache = _RowCache(gram, dual.rows, run.memory / 2)
        self._random = np.random.default_rng(0)
        self._seconds = 0.0  # Spent on step 3.
        self._least_reserve = run.reserve  # `dual` may lack support vectors that this allows for.

    def solve(self, tolerance: float, kept: Indices) -> bool:
        """Bring the violation to about `tolerance` typical margins. False if that fails.

        The first working set starts from the variables `kept`.
        """
        return self._solve(self._whole, tolerance, kept, None)

    def _solve(
        self, dual: KernelDual, tolerance: float, kept: Indices, outer_unit: float | None
    ) -> bool:
        """The loop, on the rows that shrinking has left."""
        run, size = self._run, self._size
        least, slack, filling = math.inf, 1, False
        rounds = last_progress = 0
        while not run.exhausted():
            survey = dual.survey()
            violation, unit = survey.violation, outer_unit or dual.unit(survey)
            if violation <= slack * tolerance * unit:
                return True
            run.report(min(violation / unit / 2, 1.0))
            rounds += 1
            if violation < _PROGRESS * least:
                least, last_progress = violation, rounds
            if rounds - last_progress > _PATIENCE + _PATIENT_PASSES * len(dual) // size:
                break

            far = survey.clearances > violation / 2 + _CLEARANCE * unit
            far[kept] = False
            if rounds > _FEWEST_ROUNDS and len(dual) > 2 * size and far.mean() > _LEAST_SHRUNK:
                chosen = np.flatnonzero(~far)
                part = dual.take(chosen)
                converged = self._solve(part, tolerance, np.searchsorted(chosen, kept), unit)
                dual.gradient[chosen] = part.gradient
                self._update(dual, chosen, part.alpha, np.flatnonzero(far))
                if not converged:
                    break
                least, slack, filling, rounds = math.inf, _SLACK, False, 0
                continue

            ranks = survey.clearances  # Step 1.
            if filling:
                ranks = np.where(ranks < 0, -self._random.random(len(dual)), ranks)
            # Keeping some free rows stops successive working sets undoing each other.
            chosen = dual.with_lowest(ranks, survey, kept[-size // 2 :], size)

            part, steps = dual.take(chosen), run.iterations  # Step 2.
            accuracy = max(violation / _REDUCTION, tolerance * unit / 2)
            part.take_steps(part.for_steps(part.block(self._gram)), accuracy, _MOST_STEPS, run)
            before = dual.alpha[chosen]
            filled = (np.abs(part.alpha) - np.abs(before)) / (part.upper - part.lower)
            kept, slack, filling = chosen[part.free], 1, filled.sum() > _FILLING * size

            dual.gradient[chosen] -= part.ridge * (part.alpha - before)  # Step 3.
            self._update(dual, chosen, part.alpha, np.arange(len(dual)))
            entries = len(part) ** 2 + len(dual) * np.count_nonzero(filled)
            steps = run.iterations - steps
            if self._stops((entries * self._gram.entry_cost + STEP_FLOPS * size * steps) / 2):
                break
        return False

    def _update(self, dual: KernelDual, chosen: Indices, alpha: Floats, stale: Indices) -> None:
        """Give the chosen variables new values, and correct the gradient of the `stale` ones."""
        run, cache = self._run, self._cache
        changes = alpha - dual.alpha[chosen]
        dual.alpha[chosen] = alpha
        columns, changes = dual.rows[chosen[changes != 0]], changes[changes != 0]
        began = time.perf_counter()
        work_per_row = (1 + len(columns)) * self._gram.entry_cost
        for part in slices(len(stale), 256 + int(_WORK_BETWEEN_LOOKS / work_per_row)):
            if run.out_of_time():
                return
            dual.gradient[stale[part]] -= cache.product(dual.rows[stale[part]], columns, changes)
        self._seconds += time.perf_counter() - began

        # Keep time back for the certificate, which reads n × (support vectors) float64 entries.
        if cache.entries_computed > _FEWEST_TIMED:
            rate = self._seconds / cache.entries_computed * 8 / np.dtype(self._gram.dtype).itemsize
            needed = rate * self._gram.A.shape[0] * int(np.count_nonzero(self._whole.alpha))
            run.reserve = max(self._least_reserve, needed)


class _RowCache:
    """Products with K. If its entries are dear, the first rows that fit the memory are kept.

    Attributes:
        entries_computed: How many kernel values it has had to compute.
    """

    def __init__(self, gram: Gram, rows: Indices, memory: float) -> None:
        """Every later request is for some of these rows."""
        self._gram = gram
        self._rows = rows
        self._place = np.zeros(rows.max() + 1, np.intp)  # A row's position within a kept row.
        self._place[rows] = np.arange(len(rows))
        self._slot = np.full(rows.max() + 1, -1)  # Its position among the kept rows, or −1.
        capacity = int(memory / len(rows) / np.dtype(gram.dtype).itemsize)
        capacity = min(capacity, len(rows)) if gram.entry_cost >= DEAR else 0
        self._kept = np.empty((capacity, len(rows)), gram.dtype)
        self._used = self.entries_computed = 0

    def product(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """K[rows][:, columns] @ weights."""
        new = columns[self._slot[columns] < 0][: len(self._kept) - self._used]
        self._slot[new] = self._used + np.arange(len(new))
        self._gram.write_block(self._rows, new, self._kept[self._used : self._used + len(new)].T)
        self._used += len(new)
        held = self._slot[columns] >= 0
        self.entries_computed += len(new) * len(self._rows) + int((~held).sum()) * len(rows)
        total = self._gram.sums(rows, columns[~held], weights[~held])[0]
        if held.any():
            by_slot = np.zeros(self._used, self._gram.dtype)
            by_slot[self._slot[columns[held]]] = weights[held]
            total += weighted_sum(self._kept[: self._used], by_slot)[self._place[rows]]
        return total
