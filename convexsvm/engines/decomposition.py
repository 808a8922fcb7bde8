"""Two-level SMO: solve a block of violators roughly, then update every pull with one product."""

from __future__ import annotations

import math
import time

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.kernel_dual import KernelDual
from convexsvm.model.gram import Gram
from convexsvm.numerics.arrays import Floats, Indices

BLOCK = 512
_PATIENCE = 60


def decompose(gram: Gram, state: KernelDual, tolerance: float, run: Run) -> bool:
    """Bring the violation under `tolerance`, and tell whether that succeeded.

    Rows far from the margin are set aside, and their pulls brought up to date only at the end.
    """
    while True:
        set_aside: list[tuple[Indices, Floats]] = []
        converged = _solve_shrinking(gram, state, tolerance, set_aside, run)
        if run.exhausted():
            return False
        for chosen, alpha_then in set_aside:
            state.pulls[chosen] -= _effect(gram, state.rows[chosen], state.rows, state.alpha - alpha_then)
        run.report(state.relative_gap())
        if not converged or state.violation() <= 4 * tolerance:
            return converged


def _effect(gram: Gram, rows: Indices, columns: Indices, changes: Floats) -> Floats:
    moved = np.flatnonzero(changes)
    return gram.sums(rows, columns[moved], changes[moved])[0]


def _solve_shrinking(
    gram: Gram, state: KernelDual, tolerance: float, set_aside: list[tuple[Indices, Floats]], run: Run
) -> bool:
    members = np.arange(len(state.y))
    active = state.take(members)
    block = np.zeros(0, np.intp)
    best, since_best, rounds = math.inf, 0, 0
    while True:
        top, bottom = active.extremes()
        violation = top - bottom
        best, since_best = (violation, 0) if violation < 0.7 * best else (best, since_best + 1)
        stalled = since_best > _PATIENCE + 8 * len(members) // BLOCK
        if violation <= tolerance or stalled or run.exhausted():
            break
        rounds += 1
        if rounds % 2 == 0 and len(members) > 2 * BLOCK:
            run.report(active.relative_gap() if len(set_aside) == 0 else min(violation, 1.0))
            far = active.clearances((top + bottom) / 2) > SHRINK * violation + 0.02
            far[block] = False
            if far.mean() > 0.1:
                state.alpha[members], state.pulls[members] = active.alpha, active.pulls
                set_aside.append((members[far], state.alpha.copy()))
                block = (np.cumsum(~far) - 1)[block]
                members, active = members[~far], active.take(np.flatnonzero(~far))

        block = _choose_block(active, block)
        part = active.take(block)
        part.take_steps(gram.block(part.rows, part.rows), max(INNER * violation, tolerance / 2), 20 * BLOCK, run)
        changes = part.alpha - active.alpha[block]
        active.alpha[block] = part.alpha
        started = time.perf_counter()
        active.pulls -= _effect(gram, active.rows, part.rows, changes)
        entries = len(members) * max(np.count_nonzero(changes), 64)
        per_entry = (time.perf_counter() - started) / entries
        # The certificate reads n × (support vectors) entries, in float64.
        support = np.count_nonzero(active.alpha) + np.count_nonzero(state.alpha) * bool(set_aside)
        run.reserve = (2.2 if gram.dtype == np.float32 else 1.2) * per_entry * len(state.y) * support
        block = block[(part.alpha > part.lower) & (part.alpha < part.upper)]
    state.alpha[members], state.pulls[members] = active.alpha, active.pulls
    return violation <= tolerance

SHRINK=0.5
INNER=0.1
KEEP=0.5

def _choose_block(state: KernelDual, previous: Indices) -> Indices:
    """The worst violators in each direction, beside the last block's free rows, against zigzags."""
    if len(state.y) <= BLOCK:
        return np.arange(len(state.y))
    kept = previous[-int(BLOCK * KEEP) :]
    count = (BLOCK - len(kept)) // 2
    rising = np.where(state.alpha < state.upper, -state.pulls, np.inf)
    falling = np.where(state.alpha > state.lower, state.pulls, np.inf)
    rising[kept] = falling[kept] = np.inf
    worst = [np.argpartition(keys, count)[:count] for keys in (rising, falling)]
    return np.concatenate([kept, np.setdiff1d(np.concatenate(worst), kept)])
