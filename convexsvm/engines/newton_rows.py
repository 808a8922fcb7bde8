"""The Newton engine's loops over rows."""

import math

from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.numerics.jit import vectorised


@vectorised
def clip(unclipped: Floats, y: Floats, costs: Floats, signed: Floats, free: Mask) -> int:
    """Write α and which rows are unclipped, and count the rows that moved to another piece."""
    crossed = 0
    for i in range(len(y)):
        value = y[i] * min(max(unclipped[i], 0.0), costs[i])
        inside = (unclipped[i] > 0.0) & (unclipped[i] < costs[i])
        crossed += (inside != free[i]) | ((not inside) & (value != signed[i]))
        signed[i], free[i] = value, inside
    return crossed


@vectorised
def line_search(
    unclipped: Floats, rates: Floats, costs: Floats, sigma: float, slope: float, bend: float
) -> float:
    """The step length at which the derivative along a direction is 0.

    The derivative is piecewise linear and rising. It starts at `slope`, and ½‖w‖² adds `bend` per
    unit. Newton's method finds its root, with bisection where that leaves the bracket.
    """
    low, high, length = 0.0, math.inf, 1.0
    for _ in range(60):
        rise = curvature = 0.0
        for i in range(len(rates)):
            moved = unclipped[i] - length * sigma * rates[i]
            before = min(max(unclipped[i], 0.0), costs[i])
            rise += rates[i] * (before - min(max(moved, 0.0), costs[i]))
            curvature += rates[i] * rates[i] if (moved > 0.0) & (moved < costs[i]) else 0.0
        derivative = slope + length * bend + rise
        if abs(derivative) <= -1e-4 * slope:
            return length
        if derivative < 0:
            low = length
        else:
            high = length
        length -= derivative / (bend + sigma * curvature)
        if not low < length < high:
            length = 4 * low if high == math.inf else (low + high) / 2
    return low if low > 0 else length
