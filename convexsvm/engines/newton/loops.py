"""The compiled loops over rows of the hinge's Newton engine.

`unclipped` is the u of engine.py, and `rates` are the margins' derivatives along a direction.
Conditions are joined by & and |, and counted by adding them, so that the loops vectorise.
"""

import math

import numpy as np

from convexsvm.numerics.arrays import EPS, Floats, Mask
from convexsvm.numerics.jit import vectorised

# Tuning: the line search.
_MOST_TRIALS = 60
_ACCURACY = 1e-4  # The derivative at the length found, over that at 0.

# Tuning: later rounds make up for an inexact one.
INEXACT = 0.003  # A round may end once its error is this small beside the multipliers' change.
_FULL_STEP = 1e-3  # A length this close to 1 counts as a full step.

# Tuning: beyond these, BLAS gains more than `descend` saves of the interpreter's time.
_MOST_FEATURES = 128
_MOST_ENTRIES = 300_000

UNFINISHED, NEAR_ENOUGH, EXACT = range(3)


@vectorised
def progress(crossed: int, moved: float, slope: float, length: float, sigma: float) -> int:
    """How close a step came to the minimum of L. The first two figures are those of `clip`."""
    if crossed == 0 and abs(length - 1) < _FULL_STEP:
        return EXACT
    enough = -slope * (length if length > 1 else 1.0) * sigma <= INEXACT * moved
    return NEAR_ENOUGH if enough else UNFINISHED


@vectorised
def clip(
    unclipped: Floats, y: Floats, costs: Floats, a: Floats, alpha: Floats, free: Mask
) -> tuple[int, float]:
    """Write α⁺ = y·clip(u, 0, c) into `alpha`, and which rows are not clipped into `free`.

    Returns how many rows moved to another piece, and ‖a⁺ − a‖².
    """
    crossed = 0
    moved = 0.0
    for i in range(len(y)):
        value = min(max(unclipped[i], 0.0), costs[i])
        inside = (unclipped[i] > 0.0) & (unclipped[i] < costs[i])
        crossed += (inside != free[i]) | ((not inside) & (y[i] * value != alpha[i]))
        moved += (value - a[i]) * (value - a[i])
        alpha[i] = y[i] * value
        free[i] = inside
    return crossed, moved


@vectorised
def near_corner(unclipped: Floats, costs: Floats, a: Floats, reach: float) -> Mask:
    """The working set: rows whose u is within `reach` of [0, c], or whose a is inside it."""
    near = np.empty(len(a), np.bool_)
    for i in range(len(a)):
        within = (unclipped[i] > -reach) & (unclipped[i] < costs[i] + reach) & (costs[i] > 0.0)
        near[i] = within | ((a[i] > 0.0) & (a[i] < costs[i]))
    return near


@vectorised
def hold(unclipped: Floats, y: Floats, costs: Floats, near: Mask, held: Floats) -> Floats:
    """Set `held` to the α of the rows that are not near, and return how it changed."""
    change = np.empty(len(y))
    for i in range(len(y)):
        value = y[i] * costs[i] if (unclipped[i] > 0.0) & (not near[i]) else 0.0
        change[i] = value - held[i]
        held[i] = value
    return change


@vectorised
def check_held(
    unclipped: Floats,
    rates: Floats,
    y: Floats,
    costs: Floats,
    near: Mask,
    held: Floats,
    sigma: float,
) -> tuple[float, float]:
    """The loss's slope along a step, and the squared change of held multipliers at its end."""
    slope = size = 0.0
    for i in range(len(y)):
        slope -= rates[i] * min(max(unclipped[i], 0.0), costs[i])
        after = min(max(unclipped[i] - sigma * rates[i], 0.0), costs[i])
        miss = 0.0 if near[i] else after - y[i] * held[i]
        size += miss * miss
    return slope, size


@vectorised
def losses_and_slackness(
    margins: Floats, goals: Floats, a: Floats, costs: Floats
) -> tuple[float, float]:
    """The total hinge loss, and the rows' share of the duality gap: that total less Σa(t − m).

    A row that must be met is charged twice its multiplier, which is enough to enforce it.
    """
    losses = slackness = 0.0
    for i in range(len(a)):
        shortfall = goals[i] - margins[i]
        cost = costs[i] if costs[i] < math.inf else 2 * a[i]
        losses += cost * max(shortfall, 0.0)
        slackness += (cost - a[i] if shortfall > 0.0 else -a[i]) * shortfall
    return losses, slackness


@vectorised
def line_search(
    unclipped: Floats, rates: Floats, costs: Floats, sigma: float, slope: float, squared_step: float
) -> float:
    """Move `unclipped` to where the derivative along a direction is 0, and return that length.

    The derivative is piecewise linear and rising. It starts at `slope`, and ½‖w‖² adds
    `squared_step` = ‖Δw‖² per unit of length. This is a compiled, simpler `numerics.line_search`.
    """
    low, high = 0.0, math.inf
    length = 1.0
    for _ in range(_MOST_TRIALS):
        rise = curvature = 0.0
        for i in range(len(rates)):
            moved = unclipped[i] - length * sigma * rates[i]
            before = min(max(unclipped[i], 0.0), costs[i])
            rise += rates[i] * (before - min(max(moved, 0.0), costs[i]))
            curvature += rates[i] * rates[i] if (moved > 0.0) & (moved < costs[i]) else 0.0
        derivative = slope + length * squared_step + rise
        if abs(derivative) <= -_ACCURACY * slope:
            break
        if derivative < 0:
            low = length
        else:
            high = length
        length -= derivative / (squared_step + sigma * curvature)
        if not low < length < high:
            length = 4 * low if high == math.inf else (low + high) / 2
    for i in range(len(rates)):
        unclipped[i] -= length * sigma * rates[i]
    return length


def is_small(n: int, d: int) -> bool:
    """Whether so many rows and features are few enough for `descend`."""
    return d <= _MOST_FEATURES and n * d <= _MOST_ENTRIES


@vectorised
def descend(
    X: Floats,
    y: Floats,
    costs: Floats,
    a: Floats,
    unclipped: Floats,
    theta: Floats,
    linear_costs: Floats,
    gradient: Floats,
    intercept: bool,
    sigma: float,
    most_steps: int,
) -> tuple[int, int]:
    """Minimise L, updating `unclipped`, θ and `gradient`. Returns the steps and their `Progress`.

    These are the Newton steps of lagrangian.py in one call. On a few rows with few features, a step
    there takes ten times longer in the interpreter than in arithmetic. H is so small that it is
    factorised afresh for each step. It ends unfinished if rounding leaves H without a factor.
    """
    n, d = X.shape
    alpha, summed, rates = np.zeros(n), np.zeros(n), np.empty(n)
    free, included = np.zeros(n, np.bool_), np.zeros(n, np.bool_)
    row_sum, direction = np.zeros(d + 1), np.empty(d + 1)
    moments, system = np.zeros((d + 1, d + 1)), np.empty((d + 1, d + 2))
    slope = length = 0.0
    steps = 0
    while True:
        crossed, moved = clip(unclipped, y, costs, a, alpha, free)
        _add_changes(X, alpha, summed, row_sum)
        for j in range(d + 1):
            gradient[j] = (theta[j] if j < d else 0.0) + linear_costs[j] - row_sum[j]
        outcome = progress(crossed, moved, slope, length, sigma) if steps else 0
        if outcome or steps == most_steps:
            return steps, outcome
        _update_moments(X, free, included, moments)
        if not _newton_step(moments, gradient, intercept, sigma, system, direction):
            return steps, UNFINISHED
        steps += 1
        slope = float(gradient[d] * direction[d])
        squared_step = 0.0
        for j in range(d):
            slope += gradient[j] * direction[j]
            squared_step += direction[j] * direction[j]
        if not slope < 0:
            return steps, EXACT
        for i in range(n):
            score = 0.0
            for j in range(d):
                score += X[i, j] * direction[j]
            rates[i] = y[i] * (score + direction[d])
        length = line_search(unclipped, rates, costs, sigma, slope, squared_step)
        for j in range(d + 1):
            theta[j] += length * direction[j]


@vectorised
def _add_changes(X: Floats, alpha: Floats, summed: Floats, row_sum: Floats) -> None:
    """Make `row_sum` Σαz. It holds that sum for the α in `summed`."""
    n, d = X.shape
    for i in range(n):
        change = alpha[i] - summed[i]
        if change != 0.0:
            summed[i] = alpha[i]
            for j in range(d):
                row_sum[j] += change * X[i, j]
            row_sum[d] += change


@vectorised
def _update_moments(X: Floats, free: Mask, included: Mask, moments: Floats) -> None:
    """Make the upper triangle of `moments` the free rows' Σzzᵀ. It holds the `included` rows'."""
    n, d = X.shape
    staying = leaving = 0
    for i in range(n):
        staying += included[i] & free[i]
        leaving += included[i] & (not free[i])
    if leaving > staying / 2:  # Subtracting them would leave their rounding behind.
        moments[:] = 0.0
        included[:] = False
    for i in range(n):
        if free[i] != included[i]:
            included[i] = free[i]
            sign = 1.0 if free[i] else -1.0
            for j in range(d):
                value = sign * X[i, j]
                if value != 0.0:
                    for k in range(np.uint64(j), np.uint64(d)):
                        moments[j, k] += value * X[i, k]
                    moments[j, d] += value
            moments[d, d] += sign


@vectorised
def _newton_step(
    moments: Floats, gradient: Floats, intercept: bool, sigma: float, system: Floats, step: Floats
) -> bool:
    """Solve HΔ = −∇L by elimination in `system`, which is [H −∇L]/σ. False if a pivot is ≤ 0."""
    d = len(gradient) - 1
    size = d + 1 if intercept else d
    ridge = 1 + 4 * EPS * math.sqrt(size)  # As in numerics/cholesky.py.
    row = np.empty(d + 2)
    for i in range(size):
        for k in range(i, d + 1):
            row[k] = moments[i, k]
        row[d + 1] = -gradient[i] / sigma
        row[i] = ridge * (row[i] + 1 / sigma * (i < d)) or 1.0  # With no free row, b's entry is 0.
        for j in range(i):
            factor = system[j, i]
            for k in range(np.uint64(i), np.uint64(d + 2)):
                row[k] -= factor * system[j, k]
        if not row[i] > 0:
            return False
        scale = 1 / math.sqrt(row[i])
        for k in range(np.uint64(i), np.uint64(d + 2)):
            system[i, k] = scale * row[k]
    step[d] = 0.0
    for j in range(size - 1, -1, -1):
        total = system[j, d + 1]
        for k in range(np.uint64(j + 1), np.uint64(size)):
            total -= system[j, k] * step[k]
        step[j] = total / system[j, j]
    return True
