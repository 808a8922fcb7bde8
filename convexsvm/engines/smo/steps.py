"""The steps of SMO, on a working set whose kernel matrix K is stored.

Problem
    maximise y·α − ½αᵀKα   subject to   lower ≤ α ≤ upper, with Σα kept as it is.
    A ν problem has two *groups* of rows, each with its own sum. The steps then take them in turn.

Symbols
    g     the gradient, y − Kα
    ηᵢⱼ   Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ, the curvature when αᵢ rises and αⱼ falls by as much

Steps
    1. Among the α that can rise, choose the i with the largest gᵢ.
    2. Among those that can fall and have gⱼ < gᵢ, choose the j with the largest (gᵢ − gⱼ)²/ηᵢⱼ.
       That is twice what the step would gain if there were no bounds.
    3. Raise αᵢ and lower αⱼ by δ = (gᵢ − gⱼ)/ηᵢⱼ, or by less if one of them meets its bound.
    4. Subtract δ(Kᵢ − Kⱼ) from g, and go to 1.

Stopping rule
    The violation, which is gᵢ less the smallest gⱼ that can fall, is within the tolerance.

Source
    R.-E. Fan, P.-H. Chen and C.-J. Lin, "Working set selection using second order information for
    training support vector machines" (2005).

Differs from the source
    The multipliers are signed, so there are no cases for the labels. "Largest" is judged to about
    three digits (`larger_key`), and step 4 shares its pass over the rows with the next step 1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import fused, instruction

_RANKED = 2.0**-8  # Correctness: the relative precision of a key.

# Correctness: all three must fit in float32.
_BARRED = 1e30  # Subtracted from the score of an α that cannot move, so that it is never chosen.
_FLAT = 1e-12  # A curvature is at least this share of Kᵢᵢ, since equal rows have none,
_TINY = 1e-30  # and at least this, since Kᵢᵢ may be 0.

MOST_POSITIONS = 2**14  # The longest array whose positions fit in a key.
POSITION = MOST_POSITIONS - 1  # The bits of a key that hold the position.
LOWEST_KEY: Any = np.int32(-(2**31))


@instruction
def larger_key(_context: Any, key: Any, value: Any, position: Any) -> Any:
    """max(key, the key of a float32 value at a position), all in 32 bits.

    A search for the position of the largest entry does not vectorise, but the maximum of integers
    does. So each value is packed with its position into one *key*, which sorts as the value does,
    to about three digits. Start from `LOWEST_KEY`, pass each entry to this function, and read the
    winner's position as `key & POSITION`.
    """

    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        bits = builder.bitcast(arguments[1], int32)
        # Negative floats sort backwards as integers, so their magnitude bits are flipped.
        bits = builder.xor(bits, builder.lshr(builder.ashr(bits, int32(31)), int32(1)))
        packed = builder.or_(
            builder.and_(bits, int32(~POSITION)), builder.trunc(arguments[2], int32)
        )
        return builder.select(builder.icmp_signed(">", packed, arguments[0]), packed, arguments[0])

    return types.int32(types.int32, types.float32, types.int64), generate


@fused
def pair_steps(
    K: Floats,
    diagonal: Floats,
    gradient: Floats,
    alpha: Floats,
    lower: Floats,
    upper: Floats,
    group: Indices,
    tolerance: float,
    max_steps: int,
) -> tuple[int, float]:
    """Take SMO steps, changing `alpha` and `gradient` in place.

    Returns the number of steps taken, and the violation left.
    """
    real = gradient.dtype.type
    size = len(gradient)
    n_groups = 1
    no_rise, no_fall = np.empty((2, size), gradient.dtype), np.empty((2, size), gradient.dtype)
    for t in range(size):
        n_groups = max(n_groups, group[t] + 1)
        for own in range(2):
            no_rise[own, t] = _BARRED if alpha[t] == upper[t] or group[t] != own else 0.0
            no_fall[own, t] = _BARRED if alpha[t] == lower[t] or group[t] != own else 0.0
    i = j = steps = turn = resting = 0
    delta = real(0)
    worst, relevelled = 0.0, False
    # Each level is near its group's largest g, so that three digits rank the leaders.
    levels = np.zeros(2, gradient.dtype)
    while True:
        turn = turn + 1 if turn + 1 < n_groups else 0
        level = levels[turn]

        # Step 4 for the last pair, and step 1. A view of a row would cost more than a short loop.
        best = LOWEST_KEY
        for t in range(size):
            gradient[t] -= delta * (K[i, t] - K[j, t])
            best = larger_key(best, np.float32(gradient[t] - level - no_rise[turn, t]), t)
        i = best & POSITION

        # Step 2. The same pass finds the smallest g that can fall.
        g_i = gradient[i]
        K_ii = diagonal[i]
        least_curvature = real(_FLAT) * K_ii + real(_TINY)
        best = widest = LOWEST_KEY
        for t in range(size):
            difference = np.float32(g_i - gradient[t] - no_fall[turn, t])
            curvature = np.float32(max(K_ii + diagonal[t] - K[i, t] - K[i, t], least_curvature))
            best = larger_key(best, difference * abs(difference) / curvature, t)
            widest = larger_key(widest, difference, t)
        lowest = widest & POSITION
        violation = g_i - no_rise[turn, i] - gradient[lowest] - no_fall[turn, lowest]
        if violation <= tolerance and _RANKED * abs(g_i - level) > tolerance and not relevelled:
            # The level was so far off that i may not be the true leader.
            levels[turn], delta, turn, relevelled = g_i, real(0), turn - 1, True
            continue
        relevelled = False
        if violation <= tolerance or steps >= max_steps:
            worst = max(worst, float(violation))
            resting += 1
            if resting == n_groups:
                return steps, worst
            delta = real(0)
            continue
        worst = 0.0
        resting = 0
        j = best & POSITION
        if g_i - gradient[j] - no_fall[turn, j] <= 0:  # Every gain was too small for a key to hold.
            j = lowest

        # Step 3. A multiplier that meets its bound is put exactly on it.
        curvature_ij = max(K_ii + diagonal[j] - K[i, j] - K[i, j], least_curvature)
        room_i = upper[i] - alpha[i]
        room_j = alpha[j] - lower[j]
        change = min(np.float64((g_i - gradient[j]) / curvature_ij), room_i, room_j)
        alpha[i] = upper[i] if change == room_i else alpha[i] + change
        alpha[j] = lower[j] if change == room_j else alpha[j] - change
        no_rise[turn, i] = _BARRED if alpha[i] >= upper[i] else 0.0
        no_fall[turn, j] = _BARRED if alpha[j] <= lower[j] else 0.0
        no_fall[turn, i] = no_rise[turn, j] = 0.0
        delta = real(change)
        levels[turn] = g_i - delta * (K_ii - K[i, j])
        steps += 1
