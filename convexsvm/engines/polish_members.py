"""The last small changes to the members of a batch, as in polish.py, and then their certificates.

1. b and r follow from the terms on the margin. If those leave an interval, its middle is taken.
2. If the certificate then falls short, (w, b) is scaled up by a few roundings, until no margin that
   should be 1 is below it. At a large C, the loss of such a margin can be most of the gap.
"""

import math

from convexsvm.certificate.members import certify
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.numerics.jit import borrowing, compiled
from convexsvm.problem.terms import Iterates, Terms

# Tuning: the certificate checks whatever comes of these.
LARGEST_NUDGE = 1e-8  # A margin further below 1 than this is not put down to rounding.
CLEARLY_FREE = 1e-6  # A multiplier's distance from its bounds, over the largest multiplier.
NARROWEST_INTERVAL = 16  # Of b, in roundings of a margin. A narrower one is a point.


@compiled
@borrowing
def polish_members(
    terms: Terms, found: Iterates, members: Indices, tol: float, measured: Floats
) -> None:
    """Take both steps for each of these members, whose products have been measured.

    `measured` is workspace: three rows as long as the longest member.
    """
    for k in members:
        figures = found.figures[k]
        figures["growth"] = 1.0
        # The margins of the two signs move by b + r and by r − b.
        plus, plus_range = _best_shift(terms, found, k, 1.0 if terms.n_free == 2 else 0.0)
        minus, minus_range = plus, plus_range
        if terms.n_free == 2:
            minus, minus_range = _best_shift(terms, found, k, -1.0)
        figures["offset"] = (plus + minus) / 2
        figures["offset_range"] = (plus_range + minus_range) / 2
        figures["level"] = max((plus - minus) / 2, terms.least_level)
        if certify(terms, found, k, tol, measured):
            continue

        first = terms.starts[k]
        lowest = 0.0  # The least that a margin which should have no loss may exceed 1 by.
        for j in range(first, terms.starts[k + 1]):
            if terms.goals[j] != 1:  # Its margin does not scale with the model.
                lowest = -math.inf
            elif found.a[j] < terms.costs[j]:
                lowest = min(lowest, measured[0, j - first] - 2 * measured[1, j - first])
        if -LARGEST_NUDGE < lowest < 0:
            figures["growth"] = (1 + 6 * EPS) / (1 + lowest)
            figures["offset"] *= figures["growth"]
            certify(terms, found, k, tol, measured)


@compiled
@borrowing
def _best_shift(terms: Terms, found: Iterates, k: int, sign: float) -> tuple[float, float]:
    """The middle and the half-width of the best constants to add to the scores of one sign.

    The sign 0 stands for both. Each term asks for the constant that would put it on the margin.
    A free term must have that one, and a term on a bound allows all on one side of it.
    """
    if terms.n_free == 0:
        return 0.0, 0.0
    first, end = terms.starts[k], terms.starts[k + 1]
    largest = 0.0
    for j in range(first, end):
        largest = max(largest, found.a[j])
    low, high, narrowest = -math.inf, math.inf, math.inf
    origin = total = count = 0.0
    for j in range(first, end):
        y, a, cost = terms.y[j], found.a[j], terms.costs[j]
        if cost == 0 or y == -sign:
            continue
        shortfall = a / (2 * cost) if terms.squared else 0.0  # That of a free term at the optimum.
        asked = y * (terms.goals[j] - shortfall) - found.products[j]
        room = math.inf if terms.squared else cost - a
        if min(a, room) > CLEARLY_FREE * largest:
            origin = origin if count else asked  # Their small differences add up without rounding.
            total, count = total + (asked - origin), count + 1
        elif (a <= room) == (y > 0):  # At 0 its margin may rise, and at its cost it may fall.
            low = max(low, asked)
        else:
            high = min(high, asked)
        narrowest = min(narrowest, found.errors[j] + EPS * (found.sizes[j] + abs(asked)))
    if count:
        return origin + total / count, 0.0
    is_interval = high - low > NARROWEST_INTERVAL * narrowest
    return (low + high) / 2, (high - low) / 2 if is_interval else 0.0
