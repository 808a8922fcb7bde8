"""The minimum of a convex function along a line, from its first two derivatives."""

import math
from collections.abc import Callable


def find_length(
    derivatives: Callable[[float], tuple[float, float]], slope: float, accuracy: float
) -> float:
    """A length at which the derivative has shrunk from `slope` by the factor `accuracy`.

    The last call to `derivatives` is at the length returned. A full step is tried first, and then
    Newton's method, with bisection wherever that leaves the bracket or fails to halve it.
    """
    low, high, length, last_move = 0.0, math.inf, 1.0, math.inf
    for _ in range(100):
        derivative, curvature = derivatives(length)
        if abs(derivative) <= -accuracy * slope:
            return length
        low, high = (length, high) if derivative < 0 else (low, length)
        if high - low <= 1e-9 * low or low > 1e6:
            return length
        move = -derivative / curvature if 0 < curvature < math.inf else math.nan
        slow = high < math.inf and abs(move) > last_move / 2
        if slow or not low < length + move < min(high, 8 * length):
            move = (4 * low if high == math.inf else (low + high) / 2 if low else high / 4) - length
        length, last_move = length + move, abs(move)
    derivatives(low)
    return low
