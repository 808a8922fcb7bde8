"""Sequential minimal optimisation (SMO): the pair step, and the loop over working sets.

Problem
    The dual of the hinge, in the signed multipliers αᵢ = yᵢaᵢ:

        maximise y·α − ½αᵀKα   subject to   Σαᵢ = 0  and  αᵢ between 0 and yᵢcᵢ.

    No single α can move and keep the sum, but two can: one rises, and the other falls by as much.
    If αᵢ rises by δ and αⱼ falls by δ, the dual gains (gᵢ − gⱼ)δ − ½ηδ², in the symbols below.
    That is greatest at δ = (gᵢ − gⱼ)/η, where it is (gᵢ − gⱼ)²/2η.

    Regression and the ν problems have other numbers in place of y, and a ν problem has two *groups*
    of rows, each with its own sum (dual.py). The groups then take turns.

Symbols
    K             the kernel matrix, which as a rule is too large to store
    g             the dual's gradient, y − Kα. Each gᵢ is the b that would put row i on the margin
    η             Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ, the squared distance between the points φ(xᵢ) and φ(xⱼ)
    violation     the largest gᵢ whose αᵢ can rise, less the smallest gⱼ whose αⱼ can fall.
                  α is optimal when this is not positive, and any b between the two is then optimal
    working set   some rows whose part of K is stored, and which move while the others are held

The pair step (`pair_steps`)
    1. Among the α that can rise, choose the i with the largest gᵢ.
    2. Among those that can fall and have gⱼ < gᵢ, choose the j with the largest gain.
    3. Raise αᵢ and lower αⱼ by δ, or by less if one of them meets its bound.
    4. Subtract δ(Kᵢ − Kⱼ) from g, and go to 1.

The main loop (`decompose`)
    A. Choose a working set: free rows of the last one, and the worst violators in each direction.
       While many α are still rising to their costs, the violators are drawn at random.
    B. Compute its part of K, and take pair steps on it until its violation has fallen well.
    C. Update the gradient of the other rows, by one product with K. Go to A.

    Once many rows are far from needing to move, step A chooses all the others, and step B solves
    for those by this same loop. That is *shrinking*: the far rows' gradient is updated only once.

Stopping rule
    The violation is within the tolerance. SMO gains each further digit more slowly than the last,
    so engine.py asks it for about two, and finish.py finds the rest.

Source
    J. Platt, "Sequential minimal optimization: a fast algorithm for training support vector
    machines" (1998), for step 3. S. Keerthi, S. Shevade, C. Bhattacharyya and K. Murthy,
    "Improvements to Platt's SMO algorithm for SVM classifier design", Neural Computation 13 (2001),
    for the violation. R.-E. Fan, P.-H. Chen and C.-J. Lin, "Working set selection using second
    order information for training support vector machines" (2005), for step 2. Steps A to C are
    those of ThunderSVM's `CSMOSolver::solve`, and shrinking is from LIBSVM's `Solver`.

Differs from the source
    The multipliers are signed, so there are no cases for the labels. "Largest" is judged to about
    three digits (`larger_key`). No rows of K are cached, and step C reads only the columns whose α
    has changed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import fused, inlined, instruction

if TYPE_CHECKING:
    from convexsvm.engines.base import Run
    from convexsvm.engines.smo.dual import KernelDual, Survey
    from convexsvm.kernels.gram import Gram

# Correctness: all three must fit in float32.
_BARRED = 1e30  # Subtracted from the score of an α that cannot move, so that it is never chosen.
_FLAT = 1e-12  # η is at least this share of Kᵢᵢ, since it is 0 for equal rows,
_TINY = 1e-30  # and at least this, since Kᵢᵢ may be 0.

# Correctness: the keys of `larger_key`.
MOST_POSITIONS = 2**14  # The longest array whose positions fit in a key.
_POSITION = MOST_POSITIONS - 1  # The bits of a key that hold the position.
_LOWEST_KEY: Any = np.int32(-(2**31))

# Tuning: working sets.
_SIZE = 768  # Their rows, if the memory allows.
_REDUCTION = 20  # A working set is solved until its violation is this many times smaller,
_MOST_STEPS = 15_000  # or for so many steps.
_FILLING = 0.15  # See `_working_set`.
STEP_FLOPS = 20  # Of one pair step, for each row of its working set.

# Tuning: shrinking.
_CLEARANCE = 0.02  # How far beyond the bounds on b a row's gradient must be, to be set aside.
_LEAST_SHRUNK = 0.1  # The share of the rows that shrinking must remove.


@fused
def _move(alpha: Floats, lower: Floats, upper: Floats, i: int, j: int, best: float) -> float:
    """Step 3, where `best` is (gᵢ − gⱼ)/η. An α that meets its bound is put exactly on it."""
    room_i, room_j = upper[i] - alpha[i], alpha[j] - lower[j]
    delta = min(best, room_i, room_j)
    alpha[i] = upper[i] if delta == room_i else alpha[i] + delta
    alpha[j] = lower[j] if delta == room_j else alpha[j] - delta
    return delta


@fused
def pair_steps(
    K: Floats,
    diagonal: Floats,
    g: Floats,
    alpha: Floats,
    lower: Floats,
    upper: Floats,
    group: Indices,
    tolerance: float,
    max_steps: int,
) -> tuple[int, float]:
    """Steps 1 to 4, which change α and g in place. Returns the steps and the violation left.

    The groups take turns, and `own` is the one whose turn it is. Step 4 is put off until the next
    turn, where it shares a pass over the rows with step 1.

    Step 1 compares only three digits of each g less an *origin*, which is the g that it chose last.
    The first origin may be so far off that the wrong i is chosen, and a violation is missed. So the
    steps end only when each group has had two turns in a row with no step.
    """
    real = g.dtype.type
    no_rise, no_fall, n_groups = _barriers(g, alpha, lower, upper, group)
    origins = np.zeros(2, g.dtype)
    zero: Any = np.intp(0)  # After a literal 0, numba would compile each callee twice.
    i = j = own = steps = idle_turns = zero
    delta, worst = real(0), 0.0
    while idle_turns < 2 * n_groups:
        own = own + 1 if own + 1 < n_groups else 0
        i = _update_and_choose_i(K, g, i, j, delta, no_rise, own, origins[own])  # Steps 4 and 1.
        least_eta = real(_FLAT) * diagonal[i] + real(_TINY)
        j, lowest = _choose_j(K, diagonal, g, i, no_fall, own, least_eta)  # Step 2.

        violation = g[i] - no_rise[own, i] - g[lowest] - no_fall[own, lowest]
        if violation <= tolerance or steps >= max_steps:
            delta, origins[own] = real(0), g[i]
            worst, idle_turns = max(worst, float(violation)), idle_turns + 1
            continue

        eta = max(diagonal[i] + diagonal[j] - K[i, j] - K[i, j], least_eta)
        delta = real(_move(alpha, lower, upper, i, j, np.float64((g[i] - g[j]) / eta)))  # Step 3.
        no_rise[own, i] = _BARRED if alpha[i] >= upper[i] else 0.0
        no_fall[own, j] = _BARRED if alpha[j] <= lower[j] else 0.0
        no_fall[own, i] = no_rise[own, j] = 0.0
        origins[own] = g[i] - delta * (diagonal[i] - K[i, j])  # What step 4 will make of gᵢ.
        steps, worst, idle_turns = steps + 1, 0.0, 0
    return steps, worst


def decompose(
    dual: KernelDual,
    gram: Gram,
    run: Run,
    tolerance: float,
    kept: Indices,
    stops: Callable[[KernelDual, float], bool],
    outer_unit: float | None = None,
) -> bool:
    """Steps A to C, which change the dual in place. Returns whether they reach the tolerance.

    Args:
        gram: K. The steps are taken in its precision.
        tolerance: For the violation, as a multiple of `dual.unit`, which is 1 for two classes.
        kept: Free rows for the first working set.
        stops: After each round it is shown the dual and the flops, and can end the loop.
        outer_unit: After shrinking, the unit of the loop that has called this one.
    """
    size = min(_SIZE, max(math.isqrt(int(run.memory / 16)), 64))
    may_shrink, filled = False, 0.0
    while not run.exhausted():
        survey = dual.survey()
        violation, unit = survey.violation, outer_unit or dual.unit(survey)
        if violation <= tolerance * unit:
            return True
        run.report(min(violation / unit / 2, 1.0))

        # A row's clearance is how far its g is from the value at which it would need to move.
        far = survey.clearances > violation / 2 + _CLEARANCE * unit
        far[kept] = False
        if may_shrink and len(dual) > 2 * size and far.mean() > _LEAST_SHRUNK:
            chosen = np.flatnonzero(~far)  # Shrinking.
            part = dual.take(chosen)
            solved = decompose(part, gram, run, tolerance, chosen.searchsorted(kept), stops, unit)
            dual.adopt(part, chosen, gram)
            if not solved:
                break
            may_shrink, filled = False, 0.0
            continue

        chosen = _working_set(dual, survey, kept, size, filled, run.iterations)  # Step A.

        part, before = dual.take(chosen), run.iterations  # Step B. `take_steps` calls `pair_steps`.
        accuracy = max(violation / _REDUCTION, tolerance * unit / 2)
        part.take_steps(part.for_steps(part.block(gram)), accuracy, _MOST_STEPS, run)
        growth = (np.abs(part.alpha) - np.abs(dual.alpha[chosen])) / (part.upper - part.lower)
        kept, may_shrink, filled = chosen[part.free], True, growth.sum() / size

        flops = dual.adopt(part, chosen, gram)  # Step C.
        steps = run.iterations - before
        flops = (flops + STEP_FLOPS * size * steps) / 2  # One in float32 counts as half.
        if stops(dual, flops) or steps == 0:
            break
    return False


def _working_set(
    dual: KernelDual, survey: Survey, kept: Indices, size: int, filled: float, seed: int
) -> Indices:
    """Step A. Keeping some free rows stops successive working sets from undoing each other.

    The worst violators lie close together, so few of them can move far. That is slow while many
    multipliers have yet to rise to their costs, and violators are then drawn at random. `filled` is
    the mean rise of |α|/cost in the last working set.
    """
    ranks = survey.clearances
    if filled > _FILLING:
        ranks = np.where(ranks < 0, -np.random.default_rng(seed).random(len(dual)), ranks)
    return dual.with_lowest(ranks, survey, kept[-size // 2 :], size)


@inlined
def _barriers(
    g: Floats, alpha: Floats, lower: Floats, upper: Floats, group: Indices
) -> tuple[Floats, Floats, int]:
    """For each group and each row, `_BARRED` or 0: one table for rising, and one for falling.

    Subtracting these takes the place of a test in the loops below, which could not be vectorised.
    Also returns the number of groups.
    """
    no_rise, no_fall = np.empty((2, len(g)), g.dtype), np.empty((2, len(g)), g.dtype)
    n_groups = 1
    for t in range(len(g)):
        n_groups = max(n_groups, group[t] + 1)
        for own in range(2):
            no_rise[own, t] = _BARRED if alpha[t] == upper[t] or group[t] != own else 0.0
            no_fall[own, t] = _BARRED if alpha[t] == lower[t] or group[t] != own else 0.0
    return no_rise, no_fall, n_groups


@fused
def _update_and_choose_i(
    K: Floats, g: Floats, i: int, j: int, delta: float, no_rise: Floats, own: int, origin: float
) -> int:
    """Step 4 for the last pair, and in the same pass over the rows step 1 for the next."""
    best = _LOWEST_KEY
    for t in range(len(g)):
        g[t] -= delta * (K[i, t] - K[j, t])
        best = larger_key(best, np.float32(g[t] - origin - no_rise[own, t]), t)
    return int(best & _POSITION)


@fused
def _choose_j(
    K: Floats, diagonal: Floats, g: Floats, i: int, no_fall: Floats, own: int, least_eta: float
) -> tuple[int, int]:
    """Step 2. Also returns the row with the smallest g among those whose α can fall."""
    g_i, K_ii = g[i], diagonal[i]
    best = widest = _LOWEST_KEY
    for t in range(len(g)):
        difference = np.float32(g_i - g[t] - no_fall[own, t])
        eta = np.float32(max(K_ii + diagonal[t] - K[i, t] - K[i, t], least_eta))
        best = larger_key(best, difference * abs(difference) / eta, t)
        widest = larger_key(widest, difference, t)
    j, lowest = best & _POSITION, widest & _POSITION
    gains = g_i - g[j] - no_fall[own, j] > 0  # If not, every gain was too small for a key to hold.
    return j if gains else lowest, lowest


@instruction
def larger_key(_context: Any, key: Any, value: Any, position: Any) -> Any:
    """max(key, the key of a float32 value at a position), all in 32 bits.

    A search for the position of the largest entry does not vectorise, but the maximum of integers
    does. So each value is packed with its position into one *key*, which sorts as the value does,
    to about three digits. Start from `_LOWEST_KEY`, pass each entry to this function, and read the
    winner's position as `key & _POSITION`.
    """

    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        bits = builder.bitcast(arguments[1], int32)
        # Negative floats sort backwards as integers, so their magnitude bits are flipped.
        bits = builder.xor(bits, builder.lshr(builder.ashr(bits, int32(31)), int32(1)))
        packed = builder.or_(
            builder.and_(bits, int32(~_POSITION)), builder.trunc(arguments[2], int32)
        )
        return builder.select(builder.icmp_signed(">", packed, arguments[0]), packed, arguments[0])

    return types.int32(types.int32, types.float32, types.int64), generate
