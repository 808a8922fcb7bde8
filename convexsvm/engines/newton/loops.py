"""The compiled loops of Newton's method for the hinge, up to whole solves of a batch's members.

hinge.py has the method. `unclipped` is its v, and `rates` are the margins' derivatives along a
direction. Conditions are joined by & and |, and counted by adding them, so that the loops
vectorise.

A member's rounds are those of hinge.py, and go on until the margins are exact to rounding. Two
things differ.

- Row i is scaled by √(cᵢ/c̄), where c̄ is the mean cost. Its smoothing parameter is then in
  proportion to its cost, so a weight of 2 acts just as two copies do.
- The squared hinge takes one minimisation, as in hinge_engine.py, repeated to remove rounding.
"""

import math

import numpy as np

from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import EPS, Floats, Indices, Mask
from convexsvm.numerics.jit import for_both, vectorised
from convexsvm.problem.terms import Iterates, Terms, carry_over

# Tuning: the smoothing parameter σ.
_FIRST_CONDITION = 1e3  # The most for σ·‖x‖², which is one row's curvature beside the penalty's.
_WARM_SIGMA = 8  # A warm start's σ, over its largest multiplier.
_FEW_STEPS = 4  # A round with no more was easy.
_SMALL_GAP = 1e-3  # Below it, few rows still change sides.
_TINY_GAP = 1e-5

# Tuning: the line search.
_MOST_TRIALS = 60
_ACCURACY = 1e-4  # The derivative at the length found, over that at 0.

# Tuning: later rounds make up for an inexact one.
INEXACT = 0.003  # A round may end once its error is this small beside the multipliers' change.
_FULL_STEP = 1e-3  # A length this close to 1 counts as a full step.

# Tuning: beyond these, BLAS gains more than `descend` saves of the interpreter's time.
_MOST_FEATURES = 128
_MOST_ENTRIES = 300_000

_RIDGE = 1 + 32 * EPS  # Correctness: the factor on H's diagonal, which outweighs its rounding.

UNFINISHED, NEAR_ENOUGH, EXACT = range(3)


@for_both
def first_sigma(typical_cost: float, typical_square: float, largest_multiplier: float) -> float:
    """σ for the first round: from a warm start's multipliers, or else from the costs and ‖x‖²."""
    if largest_multiplier > 0:
        return _WARM_SIGMA * largest_multiplier
    return min(typical_cost / 2, _FIRST_CONDITION / (typical_square or 1.0))


@for_both
def growth(gap: float, steps: int) -> float:
    """The factor on σ, after a round that took this many Newton steps and left this gap.

    A leap in σ costs many steps while rows are still changing sides, and none afterwards.
    """
    if steps <= _FEW_STEPS and gap < _SMALL_GAP:
        return 20.0
    return 4.0 if gap > _TINY_GAP and steps > 1 else 8.0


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
    """Write α⁺ = y·clip(v, 0, c) into `alpha`, and which rows are not clipped into `free`.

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
    """The working set: rows whose v is within `reach` of [0, c], or whose a is inside it."""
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
    `squared_step` = ‖Δw‖² per unit of length. This is a compiled, simpler `find_length`.
    """
    low, high = 0.0, math.inf
    length = 1.0
    for _ in range(_MOST_TRIALS):
        rise = curvature = size = 0.0
        for i in range(len(rates)):
            moved = unclipped[i] - length * sigma * rates[i]
            before = min(max(unclipped[i], 0.0), costs[i])
            rise += rates[i] * (before - min(max(moved, 0.0), costs[i]))
            free_rate = rates[i] * ((moved > 0.0) & (moved < costs[i]))
            curvature += free_rate * free_rate
            size += abs(free_rate) * before  # The rounding of `rise` is in proportion to this.
        derivative = slope + length * squared_step + rise
        if abs(derivative) <= EPS * size - _ACCURACY * slope:
            break
        if derivative < 0:
            low = length
        else:
            high = length
        length -= derivative / (squared_step + sigma * curvature)
        if not low < length < high:
            length = 4 * low if high == math.inf else (low + high) / 2 if low else high / 10
    for i in range(len(rates)):
        unclipped[i] -= length * sigma * rates[i]
    return length


def is_small(n: int, d: int) -> bool:
    """Whether so many rows and features are few enough for `descend`."""
    return d <= _MOST_FEATURES and n * d <= _MOST_ENTRIES


@vectorised
def descend(
    features: Floats,
    y: Floats,
    costs: Floats,
    a: Floats,
    unclipped: Floats,
    theta: Floats,
    linear_costs: Floats,
    gradient: Floats,
    intercept: bool,
    sigma: float,
    wanted: int,
    most_steps: int,
) -> tuple[int, int]:
    """Minimise L, updating `unclipped`, θ and `gradient`. Returns the steps and their `progress`.

    These are the Newton steps of hinge.py in one call. On a few rows with few features, a step
    there takes ten times longer in the interpreter than in arithmetic. H is so small that it is
    factorised afresh for each step. It ends unfinished if rounding leaves H without a factor.

    Args:
        features: Xᵀ, whose long rows suit vector instructions.
        y: Each row's sign, or any multiple of it.
        wanted: The `progress` at which to stop.
    """
    d, n = features.shape
    alpha, rates, included = np.zeros(n), np.empty(n), np.zeros(n)
    free = np.zeros(n, np.bool_)
    moments, U, direction = np.empty((d + 1, d + 1)), np.empty((d + 1, d + 1)), np.empty(d + 1)
    size = d + 1 if intercept else d
    slope = length = 0.0
    steps = 0
    while True:
        crossed, moved = clip(unclipped, y, costs, a, alpha, free)
        for j in range(d + 1):
            total = 0.0
            for i in range(n):
                total += alpha[i] * features[j, i] if j < d else alpha[i]
            gradient[j] = (theta[j] if j < d else 0.0) + linear_costs[j] - total
        outcome = progress(crossed, moved, slope, length, sigma) if steps else UNFINISHED
        if outcome >= wanted or steps == most_steps:
            return steps, outcome

        _update_moments(features, y, free, included, moments)
        for j in range(d + 1):  # U is H/σ.
            for k in range(d + 1):
                U[j, k] = moments[j, k]
            U[j, j] = _RIDGE * (U[j, j] + (j < d) / sigma) or 1.0  # With no free row, b's is 0.
            direction[j] = -gradient[j] / sigma if j < size else 0.0
        if not cholesky.factorise_in_place(U, size):
            return steps, UNFINISHED
        cholesky.solve_lower(U, size, direction)
        cholesky.solve_upper(U, size, direction)
        steps += 1

        slope = squared_step = 0.0
        for j in range(d + 1):
            slope += gradient[j] * direction[j]
            squared_step += direction[j] * direction[j] * (j < d)
        if not slope < 0:
            return steps, EXACT if slope == 0 else UNFINISHED
        write_margins(features, y, direction, rates)
        length = line_search(unclipped, rates, costs, sigma, slope, squared_step)
        for j in range(d + 1):
            theta[j] += length * direction[j]


@vectorised
def write_margins(features: Floats, y: Floats, theta: Floats, out: Floats) -> None:
    """Write each row's y·(w·x + b) to `out`, where θ is (w, b) and `features` is Xᵀ."""
    d, n = features.shape
    for i in range(n):
        out[i] = theta[d]
    for j in range(d):
        weight = theta[j]
        for i in range(n):
            out[i] += weight * features[j, i]
    for i in range(n):
        out[i] *= y[i]


@vectorised
def _update_moments(
    features: Floats, y: Floats, free: Mask, included: Floats, moments: Floats
) -> None:
    """Make the upper triangle of `moments` the free rows' Σy²zzᵀ.

    It holds that sum over the rows that are 1 in `included`, if there are any.
    """
    d, n = features.shape
    staying = before = 0.0
    for i in range(n):
        staying += included[i] * free[i]
        before += included[i]
    if before - staying >= staying / 2:  # Subtracting so many would leave their rounding behind.
        for j in range(d + 1):
            for k in range(d + 1):
                moments[j, k] = 0.0
        for i in range(n):
            included[i] = 0.0
    z, weights = np.zeros((4, d + 1)), np.zeros(4)  # Four rows at once quarter the traffic.
    count = 0
    for i in range(n):
        if free[i] != included[i]:
            weights[count] = (free[i] - included[i]) * y[i] * y[i]
            included[i] = free[i]
            for j in range(d):
                z[count, j] = features[j, i]
            z[count, d] = 1.0
            count += 1
        if count == 4 or (count and i == n - 1):
            for j in range(d + 1):
                f0, f1 = weights[0] * z[0, j], weights[1] * z[1, j]
                f2, f3 = weights[2] * z[2, j], weights[3] * z[3, j]
                if f0 or f1 or f2 or f3:
                    for k in range(np.uint64(j), np.uint64(d + 1)):
                        moments[j, k] += f0 * z[0, k] + f1 * z[1, k] + f2 * z[2, k] + f3 * z[3, k]
            weights[1] = weights[2] = weights[3] = count = 0


# Tuning: `work` is counted in multiplications, of which a processor does some 10¹⁰ in a second.
_MOST_WORK = 3e9  # For one member, and also for one call, so that Ctrl-C gets through.
_MOST_ROUNDS = 40
_MOST_STEPS = 300
_DRIFTING = 1e-5  # While the margins move by more than this, each round measures them afresh.
_SETTLED = 1e-23  # The squared hinge's ‖∇L‖², beside its objective.
_NEGLIGIBLE = 1e-12  # An a nearer to a bound than this, beside the largest, is put on it.


@vectorised
def solve_members(
    X: Floats, terms: Terms, found: Iterates, members: Indices, most_steps: int
) -> int:
    """Solve members in turn until the call has done its share of work. Returns how many."""
    d = X.shape[1]
    work = 0.0
    for done in range(len(members)):
        if work > _MOST_WORK:
            return done
        k = members[done]
        follows = k % terms.series > 0  # If so, it starts from the member before.
        if follows:
            last = slice(terms.starts[k - 1], terms.starts[k])
            part = slice(terms.starts[k], terms.starts[k + 1])
            carry_over(found.a[last], terms.costs[last], terms.costs[part], found.a[part])
        kept = np.empty(terms.starts[k + 1] - terms.starts[k], np.intp)  # The terms with a cost.
        n, total = 0, 0.0
        for j in range(terms.starts[k], terms.starts[k + 1]):
            kept[n] = j
            n += terms.costs[j] > 0
            total += terms.costs[j]
        features, scaled, theta = np.empty((d, n)), np.empty((5, n)), np.empty(d + 1)
        scales, y, costs, goals, a = scaled[0], scaled[1], scaled[2], scaled[3], scaled[4]
        for i in range(n):
            j = kept[i]
            scales[i] = math.sqrt(terms.costs[j] / (total / n))
            y[i], goals[i] = scales[i] * terms.y[j], scales[i] * terms.goals[j]
            costs[i] = math.inf if terms.squared else terms.costs[j] / scales[i]
            a[i] = min(found.a[j] / scales[i], costs[i])
            for feature in range(d):
                features[feature, i] = X[terms.points[j], feature]
        for feature in range(d):
            theta[feature] = found.w[k - follows, feature]
        theta[d] = found.figures[k - follows]["offset"]

        each_step = (n + d * d / 8) * (d + 30)
        limit = min(most_steps, _MOST_STEPS, int(_MOST_WORK / each_step))
        steps = _rounds(features, y, costs, goals, a, theta, total / n, terms, limit)
        work += steps * each_step

        largest = 0.0
        for i in range(n):
            largest = max(largest, a[i])
        for i in range(n):
            at_most = costs[i] - a[i] <= _NEGLIGIBLE * largest
            a[i] *= scales[i] * (terms.squared or a[i] > _NEGLIGIBLE * largest)
            found.a[kept[i]] = terms.costs[kept[i]] if at_most else a[i]
        for feature in range(d):
            found.w[k, feature] = theta[feature]
        found.figures[k]["offset"] = theta[d]
        found.figures[k]["steps"], found.figures[k]["pivots"] = steps, 0
    return len(members)


@vectorised
def _rounds(
    features: Floats,
    y: Floats,
    costs: Floats,
    goals: Floats,
    a: Floats,
    theta: Floats,
    typical_cost: float,
    terms: Terms,
    most_steps: int,
) -> int:
    """Change θ and a to the optimum, and return the number of Newton steps."""
    d, n = features.shape
    workspace, gradient, no_costs = np.empty((4, n)), np.empty(d + 1), np.zeros(d + 1)
    margins, unclipped, centre = workspace[0], workspace[1], workspace[2]
    square = largest = unit = 0.0
    for i in range(n):
        largest, unit = max(largest, a[i]), unit + abs(goals[i]) / n
    for j in range(d):
        for i in range(n):
            square += features[j, i] * features[j, i] / n
    sigma = first_sigma(typical_cost / unit, square, largest / unit)
    steps = 0
    movement = last_movement = math.inf
    for _ in range(_MOST_ROUNDS):
        sigma = 2 * typical_cost if terms.squared else sigma
        if movement > _DRIFTING * unit or terms.squared:
            write_margins(features, y, theta, margins)
        for i in range(n):
            centre[i] = 0.0 if terms.squared else a[i]
            unclipped[i] = centre[i] + sigma * (goals[i] - margins[i])
        wanted = EXACT if terms.squared or movement < _DRIFTING * unit else NEAR_ENOUGH
        taken, progress = descend(
            features, y, costs, centre, unclipped, theta, no_costs, gradient,
            terms.n_unpenalised > 0, sigma, wanted, most_steps - steps,
        )  # fmt: skip
        steps += taken

        movement = total = 0.0  # A free row's a has moved by σ times the error in its margin.
        for i in range(n):
            margins[i] = goals[i] - (unclipped[i] - centre[i]) / sigma
            moved = min(max(unclipped[i], 0.0), costs[i])
            movement, a[i] = max(movement, abs(moved - a[i]) / sigma), moved
            total += moved
        residual = norm = 0.0
        for j in range(d + 1):
            residual += gradient[j] * gradient[j] * (j < d or terms.n_unpenalised > 0)
            norm += theta[j] * theta[j] * (j < d)
        if terms.squared:
            settled = residual <= _SETTLED * (norm + total * unit)
            settled |= movement > last_movement / 2
        else:
            settled = movement <= 2 * EPS * unit
        if progress == UNFINISHED or (progress == EXACT and settled):
            break
        losses, slackness = losses_and_slackness(margins, goals, a, costs)
        sigma *= growth(slackness / (losses + norm / 2), taken)
        last_movement = movement
    return steps
