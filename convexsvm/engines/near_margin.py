"""Solving exactly for the rows near the margin, with their kernel matrix held in float64."""

from __future__ import annotations

import math

import numpy as np

from convexsvm.certificate.dual import DualSet
from convexsvm.engines.base import Run
from convexsvm.engines.kernel_dual import KernelDual
from convexsvm.engines.kernel_face import KernelFace
from convexsvm.engines.pivoting import pivot
from convexsvm.engines.smo_steps import LARGEST_BLOCK
from convexsvm.model.gram import Gram
from convexsvm.numerics.arrays import EPS, Floats, Indices

SMALL = 1500
"""Up to this many rows, holding the whole kernel matrix is the quickest way."""


def capacity(run: Run) -> int:
    """The most rows whose kernel matrix fits the budget, beside a factor and a copy."""
    return max(2, min(LARGEST_BLOCK, math.isqrt(int(run.memory / 32))))


def choose(state: KernelDual, band: float, run: Run) -> Indices:
    """The rows within `band` of needing to move, worst first if not all of them fit."""
    size = len(state.y)
    clearances = state.clearances(state.offset())
    count = size if size <= SMALL else max(int((clearances <= band).sum()), 256)
    count = min(count, capacity(run))
    if count == size:
        return np.arange(size)
    return np.sort(np.argpartition(np.where(state.free, -np.inf, clearances), count)[:count])


def solve_block(
    gram: Gram, state: KernelDual, chosen: Indices, run: Run, *, pulls_known: bool, smo: bool = True
) -> tuple[KernelDual, float, bool]:
    """Optimise the chosen rows. Returns their new state, b, and whether they are at their optimum."""
    part = state.take(chosen)
    K = gram.block(part.rows, part.rows)
    lengths = np.sqrt(np.abs(K.diagonal()))
    if not pulls_known:
        outside = np.setdiff1d(np.flatnonzero(state.alpha), chosen, assume_unique=True)
        part.pulls = part.y - K @ part.alpha
        part.pulls -= gram.sums(part.rows, state.rows[outside], state.alpha[outside])[0]
    if smo and _smo_while_it_pays(K, part, run):
        return part, part.offset(), True

    noise = EPS * lengths * float(np.linalg.norm(lengths * part.alpha))
    a, costs = np.abs(part.alpha), part.upper - part.lower
    face = KernelFace(K, part.y, a, part.y - part.pulls, noise, part.intercept)
    face.offset = part.offset()
    box = DualSet(np.zeros(len(a)), costs, part.y * part.intercept, float(state.alpha[chosen].sum() - math.fsum(state.alpha)) * part.intercept)
    outcome = pivot(face, box, a, run, 200 + 20 * len(a))
    part.alpha, part.pulls = part.y * outcome.multipliers, part.y - face.scores(outcome.multipliers)
    return part, face.offset, outcome.converged


def _smo_while_it_pays(K: Floats, part: KernelDual, run: Run) -> bool:
    """Run SMO while it promises to be quicker than pivoting. Costs are in rough nanoseconds."""
    size = len(part.y)
    steps = max(2 * size, 200)
    violation = part.violation()
    for _ in range(200):
        target = 16 * EPS * (1 + float(np.abs(part.pulls).max()))
        roles = np.sign(part.alpha - part.lower) - np.sign(part.upper - part.alpha)
        before, violation = violation, part.take_steps(K, target, steps, run)
        run.report(min(violation, 1.0))
        if violation <= target or run.exhausted():
            return violation <= target and size > 400
        changed = np.count_nonzero(roles != np.sign(part.alpha - part.lower) - np.sign(part.upper - part.alpha))
        free = int(part.free.sum())
        round_cost = steps * (size + 100.0)
        pivot_cost = 1e5 + free * (free + size / 2)
        rate = math.log(before / violation) if before > violation else 0.0
        finishes = rate * (free**3 / 80 + 4 * pivot_cost) > round_cost * math.log(violation / target)
        if not finishes and changed * pivot_cost <= round_cost:
            break
    return False
