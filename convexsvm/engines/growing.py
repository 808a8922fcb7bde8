"""SMO on a growing set of rows, for problems whose whole kernel matrix could be held.

Most rows never become support vectors, and their kernel values against each other are never needed.
"""

from __future__ import annotations

import numpy as np

from convexsvm.engines import near_margin
from convexsvm.engines.base import Run
from convexsvm.engines.kernel_dual import KernelDual
from convexsvm.model.held_gram import HeldRows
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled

_FEWEST_ROWS, _MOST_ROWS = 400, 3500
_FIRST_BATCH = 16  # From each class.
_BAND = 0.01  # Rows this near to the margin take part, since a rough solution could misplace them.
_MOST_ROUNDS = 60


def suits(n_rows: int, memory: float) -> bool:
    return _FEWEST_ROWS < n_rows <= _MOST_ROWS and 16.0 * n_rows**2 <= memory


@compiled
def _next_members(
    clearances: Floats, alpha: Floats, y: Floats, member: Indices, count: int
) -> tuple[Indices, int]:
    """The members that still matter and each class's worst violators, and how many those are."""
    chosen = np.zeros(len(y), np.bool_)
    for t in member:
        chosen[t] = alpha[t] != 0 or clearances[t] < 10 * _BAND
    joining = 0
    for sign in (-1.0, 1.0):
        waiting = np.flatnonzero((y == sign) & ~chosen & (clearances < _BAND))
        # The very worst lie close together, so the others are spread over twice as many.
        worst = waiting[np.argsort(clearances[waiting])]
        worst = worst[: 2 * count : 2] if len(worst) > 2 * count else worst[: count + count // 2]
        chosen[worst] = True
        joining += len(worst)
    return np.flatnonzero(chosen), joining


def solve(gram: HeldRows, state: KernelDual, run: Run) -> tuple[float, bool]:
    """Update `state.alpha`. Returns b, and whether the rows that took part are at their optimum."""
    everything, members = np.arange(len(state.y)), np.flatnonzero(state.alpha)
    if len(members) == 0:
        classes = [np.flatnonzero(state.y == sign) for sign in (-1, 1)]
        members = np.concatenate([rows[:: 1 + len(rows) // _FIRST_BATCH] for rows in classes])
    elif not state.exact:
        state.pulls = state.exact_pulls(gram, everything)
    state.exact, tolerance = True, 0.1
    for _ in range(_MOST_ROUNDS):
        part = state.take(members)
        part.take_steps(gram.block(part.rows, part.rows), tolerance, 20 * len(members), run)
        state.alpha[members] = part.alpha
        offset = part.offset()
        if run.exhausted():
            return offset, False
        state.pulls = state.exact_pulls(gram, everything)
        count = _FIRST_BATCH + len(members) // 6
        clearances = state.clearances(offset)
        members, joining = _next_members(clearances, state.alpha, state.y, members, count)
        if joining < count / 4 and tolerance < _BAND:
            break
        tolerance = _BAND / 2 if joining < 2 * count else 0.1
    return near_margin.solve_block(gram, state, members, run, smo=True)
