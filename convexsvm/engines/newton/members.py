"""Newton's method for the linear members of a batch, each in one compiled call.

The rounds are those of engine.py, without its devices for large data, and they go on until the
margins are exact to rounding. Two things differ.

- Row i is scaled by ρᵢ = √(cᵢ/c̄), where c̄ is the mean cost. Its smoothing parameter is then in
  proportion to its cost, so a weight of 2 acts just as two copies do.
- The squared hinge c̄·max(0, s)² is already of the form of the augmented Lagrangian, with a = 0,
  σ = 2c̄ and no upper bound on a⁺. So minimising that once solves it.
"""

import math

import numpy as np

from convexsvm.engines.newton import loops
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.numerics.jit import vectorised
from convexsvm.problem.terms import Iterates, Terms, carry_over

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
    sigma = loops.first_sigma(typical_cost / unit, square, largest / unit)
    steps = 0
    movement = last_movement = math.inf
    for _ in range(_MOST_ROUNDS):
        sigma = 2 * typical_cost if terms.squared else sigma
        if movement > _DRIFTING * unit or terms.squared:
            loops.write_margins(features, y, theta, margins)
        for i in range(n):
            centre[i] = 0.0 if terms.squared else a[i]
            unclipped[i] = centre[i] + sigma * (goals[i] - margins[i])
        wanted = loops.EXACT if terms.squared or movement < _DRIFTING * unit else loops.NEAR_ENOUGH
        taken, progress = loops.descend(
            features, y, costs, centre, unclipped, theta, no_costs, gradient,
            terms.n_free > 0, sigma, wanted, most_steps - steps,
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
            residual += gradient[j] * gradient[j] * (j < d or terms.n_free > 0)
            norm += theta[j] * theta[j] * (j < d)
        if terms.squared:
            settled = residual <= _SETTLED * (norm + total * unit)
            settled |= movement > last_movement / 2
        else:
            settled = movement <= 2 * EPS * unit
        if progress == loops.UNFINISHED or (progress == loops.EXACT and settled):
            break
        losses, slackness = loops.losses_and_slackness(margins, goals, a, costs)
        sigma *= loops.growth(slackness / (losses + norm / 2), taken)
        last_movement = movement
    return steps
