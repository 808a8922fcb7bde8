"""The finish: solving exactly, in float64, for the rows near the margin, with the others held.

The problem and the symbols are those of engine.py.

Steps
    1. Choose the working set: every row of a small problem, or else the free rows and those that
       are nearest to needing to move.
    2. Store its part of K, and compute its gradient in float64.
    3. Take rounds of SMO steps, for as long as they promise to finish sooner than step 4 would.
    4. Solve the rest by the active-set method (active_set/pivoting.py).

    The active-set engine leaves out step 3. If the free rows' matrix does not fit in memory, both
    engines replace steps 2 to 4 by decomposition, with a tight tolerance.

Stopping rule
    The working set's violation is at the level of rounding. The held rows are left for the
    certificate to check.

The two methods have their sources in steps.py and active_set/engine.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from convexsvm.certificate.dual_set import DualSet
from convexsvm.engines.active_set.kernel_face import KernelFace
from convexsvm.engines.active_set.pivoting import pivot
from convexsvm.engines.base import Run
from convexsvm.engines.smo.decomposition import Decomposition
from convexsvm.engines.smo.state import KernelDual
from convexsvm.engines.smo.steps import MOST_POSITIONS
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.problem.kernels.gram import Gram

# Tuning: the working set.
_SMALL = 1500  # Up to this many rows, storing the whole kernel matrix is the quickest way.
_NARROWEST_BAND = 0.02  # Rows within this of needing to move always count as near.
_FEWEST_ROWS = 256  # So few cost nothing, and may save the engine from being resumed.
_MOST_FREE = 0.9  # The share of the capacity that free rows may fill.
_FACTOR_BYTES = 18  # For each entry of the free rows' factor, with its working copy.
_LEAST_CAPACITY = 64  # No budget is so small as to refuse these rows.

# Tuning: when to stop.
_MOST_ROUNDS = 200  # Of SMO steps.
_ENTRIES_AT_ONCE = 150_000_000  # A round's steps times its rows. It bounds the wait for Ctrl-C.
_ALWAYS_PIVOTED = 400  # A problem with no more rows than this is pivoted even if SMO finishes.
_TIGHTENING = 100  # Decomposition goes this many times below the user's tolerance,
_TIGHTEST = 1e-14  # but no lower than this.

Method = Callable[[Gram, KernelDual, Indices, Run], tuple[Floats, bool]]
"""Solves for the chosen variables in place. Returns u, and whether they reached their optimum."""


def capacity(run: Run, n_free: int | None = None) -> int:
    """The most rows whose kernel matrix fits the budget, beside a factor of so many, or all."""
    if n_free is None:
        entries = run.memory / (8 + _FACTOR_BYTES)
    else:
        entries = max(run.memory - _FACTOR_BYTES * n_free**2, 0.0) / 8
    return max(_LEAST_CAPACITY, min(MOST_POSITIONS, math.isqrt(int(entries))))


def takes_all(state: KernelDual, run: Run) -> bool:
    """Whether the problem is so small that the working set is all of it."""
    return len(state.y) <= min(_SMALL, capacity(run))


def finish(gram: Gram, state: KernelDual, run: Run, method: Method) -> tuple[Floats, bool]:
    """Choose the working set and have `method` solve it. Returns what a `Method` does."""
    if run.exhausted():
        return state.free_variables() * state.alpha.any(), False
    if takes_all(state, run):
        return method(gram, state, np.arange(len(state.y)), run)
    clearances = state.clearances()
    violation = state.violation()
    near = np.flatnonzero(clearances <= max(2 * violation, _NARROWEST_BAND * state.unit()))
    n_free = int(np.count_nonzero(state.free))
    if n_free > _MOST_FREE * capacity(run, n_free):
        part = state.take(near)
        if not state.exact:
            part.gradient = state.exact_gradient(gram, near)
        tolerance = max(min(run.tol * state.unit(), violation) / _TIGHTENING, _TIGHTEST)
        converged = Decomposition(gram, part, run).solve(tolerance)
        state.alpha[near] = part.alpha
        return part.free_variables(), converged
    count = min(max(len(near), _FEWEST_ROWS), capacity(run, n_free), len(state.y))
    clearances[state.free] = -np.inf
    return method(gram, state, np.sort(np.argpartition(clearances, count - 1)[:count]), run)


def solve_by_smo(gram: Gram, state: KernelDual, chosen: Indices, run: Run) -> tuple[Floats, bool]:
    """The `Method` of steps 2, 3 and 4."""
    K, part, totals = _subproblem(gram, state, chosen)
    finished = _smo_while_it_pays(K, part, run)
    if (finished and len(state.y) > _ALWAYS_PIVOTED) or run.exhausted():
        state.alpha[chosen] = part.alpha
        return part.free_variables(), not run.stopped_by
    state.alpha[chosen], free, converged = _pivot(K, part, totals, run)
    return free, converged


def solve_by_pivoting(
    gram: Gram, state: KernelDual, chosen: Indices, run: Run
) -> tuple[Floats, bool]:
    """The `Method` of steps 2 and 4: the active-set method alone."""
    K, part, totals = _subproblem(gram, state, chosen)
    state.alpha[chosen], free, converged = _pivot(K, part, totals, run)
    return free, converged


def _subproblem(
    gram: Gram, state: KernelDual, chosen: Indices
) -> tuple[Floats, KernelDual, Floats]:
    """The chosen rows' kernel matrix, their state, and the Fᵀα that balances the held rows."""
    part = state.take(chosen)
    K = gram.block(part.rows, part.rows)
    others = state.alpha.copy()
    others[chosen] = 0.0
    support = np.flatnonzero(others)
    if not state.exact:
        part.gradient = state.exact_gradient(gram, chosen, K)
    balance = state.balance
    held = (balance.F[state.rows[support]], -others[support])
    return K, part, compensated.combine_rows(balance.q, held)


def _pivot(K: Floats, part: KernelDual, totals: Floats, run: Run) -> tuple[Floats, Floats, bool]:
    """α and u by the active-set method, and whether it converged."""
    a = np.abs(part.alpha)
    F = part.balance.F[part.rows]
    lengths = np.sqrt(np.abs(K.diagonal()))
    noise = EPS * (lengths * float(np.linalg.norm(lengths * a)) + np.abs(part.targets))
    face = KernelFace(K, part.y, F, a, part.gradient, noise)
    face.free = part.free_variables()
    box = DualSet(np.zeros(len(a)), part.upper - part.lower, part.y[:, None] * F, totals)
    outcome = pivot(face, box, a, run, limit=200 + 20 * len(a))
    return part.y * outcome.multipliers, face.free, outcome.converged


def _smo_while_it_pays(K: Floats, part: KernelDual, run: Run) -> bool:
    """Run SMO while it promises to be quicker than pivoting, and tell whether it finished."""
    size = len(part.y)
    steps = max(min(2 * size, _ENTRIES_AT_ONCE // max(size, 1)), 1000 if size > 100 else 200)
    violation = part.violation()
    for _ in range(_MOST_ROUNDS):
        target = 16 * EPS * float(np.abs(part.targets).max() + np.abs(part.gradient).max())
        roles, before = part.roles, violation
        violation = part.take_steps(K, target, steps, run)
        run.report(min(violation, 1.0))
        if violation <= target or run.exhausted():
            return violation <= target

        # Tuning: rough costs in nanoseconds. They are never measured, so that results repeat.
        free = np.count_nonzero(part.free)
        round_cost = steps * (100 + size * min(1 + size / 800, 3))  # A large K misses the cache.
        pivot_cost = 1e5 + free * (free + size / 2)
        factor_cost = free**3 / 100 + 4 * pivot_cost

        rate = math.log(before / violation) if before > violation else 0.0
        finishes_sooner = rate * factor_cost > round_cost * math.log(violation / target)
        roles_unsettled = np.count_nonzero(roles != part.roles) * pivot_cost > round_cost
        no_time_to_factorise = 1e-9 * factor_cost > max(run.seconds_left, 0.5)
        if not (finishes_sooner or roles_unsettled or no_time_to_factorise):
            break
    return False
