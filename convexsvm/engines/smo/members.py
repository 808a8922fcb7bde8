"""SMO for the members of a batch, each from its first kernel value to its last digit in one call.

Problem
    The dual of terms.py, in the signed multipliers α and with pⱼ = yⱼtⱼ:

        maximise p·α − ½αᵀKα   subject to   bounds on each α, and a fixed Σα in each *group*.

    With an intercept, all terms are one group. With a level too, each sign is a group. With
    neither, one more α is added, with φ = 0 and no bounds, so that Σα = 0 restricts nothing.
    A squared hinge adds a *ridge* 1/2c to the diagonal of K.

Steps
    1. Merge the copies of each term into one variable, and make the starting α feasible.
    2. Choose a working set: the free variables, and some that most want to leave their bounds.
    3. Compute the working set's rows of K, unless they are in the cache.
    4. Take SMO steps on the working set (steps.py). If they converge slowly, or if it seems to
       hold the last of the support vectors, find its exact optimum (free_rows.py).
    5. Update the gradient g = p − Kα, and go to 2.
    6. Share each variable's α among its copies, and measure w·φⱼ afresh for the certificate.

Stopping rule
    The largest g whose α can rise, less the smallest whose α can fall, is as small as rounding.
    A member that takes too long is left where it is.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from convexsvm.certificate.products import measure_with_kernel
from convexsvm.engines.smo.free_rows import solve_free_rows
from convexsvm.engines.smo.steps import pair_steps
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.numerics.jit import fused
from convexsvm.problem.kernels.rows import KernelSource, by_feature, fill_rows
from convexsvm.problem.terms import Iterates, Terms

# Tuning: `work` is counted in multiplications, of which a processor does some 10¹⁰ in a second.
_MOST_WORK = 3e9  # For one member, and also for one call, so that Ctrl-C gets through.
_MOST_ROUNDS = 500
_FEWEST_ENTERING = 4  # From each side of each group, in one round.
_MOST_ENTERING = 96
_REDUCTION = 0.1  # Of the violation, by one round's SMO steps.
_STEPS_PER_ROW = 3  # SMO is slow if it needs more than this,
_STEPS_PER_FREE_PAIR = 0.02  # and more than this, which is about what a factorisation costs.
_NEGLIGIBLE = 1e-13  # An α nearer to a bound than this, beside the largest, is put on it.


class Variables(NamedTuple):
    """A member's distinct terms.

    Attributes:
        place: The position of each one's point among the member's distinct points.
        p, alpha, lower, upper, ridge, group: As in the header.
        costs: The total cost of each one's copies.
    """

    place: Indices
    group: Indices
    p: Floats
    alpha: Floats
    lower: Floats
    upper: Floats
    ridge: Floats
    costs: Floats


@fused
def solve_members(
    source: KernelSource,
    terms: Terms,
    found: Iterates,
    members: Indices,
    most_steps: int,
    cache: Floats,
) -> int:
    """Solve members in turn until the call has done its share of work. Returns how many.

    `cache` is workspace, with two rows and a column more than any member has distinct points.
    """
    place_of = np.empty(len(source.lengths), np.intp)
    for point in range(len(place_of)):
        place_of[point] = -1
    work = 0.0
    for done in range(len(members)):
        if work > _MOST_WORK:
            return done
        k = members[done]
        first, end = terms.starts[k], terms.starts[k + 1]
        points, variables, variable_of = _merged(terms, found.a, first, end, place_of)  # Step 1.
        _balance(variables, terms)
        slots = np.empty(len(points) + 1, np.intp)
        work += _rounds(source, points, variables, most_steps, cache, slots, found.figures[k])

        largest = 0.0  # Step 6.
        for v in range(len(variables.p) - (terms.n_free == 0)):
            largest = max(largest, abs(variables.alpha[v]))
        places = np.empty(end - first, np.intp)
        for j in range(first, end):
            v = variable_of[j - first]
            size, cost = abs(variables.alpha[v]), variables.costs[v]
            if size <= _NEGLIGIBLE * largest:
                found.a[j] = 0.0
            elif not terms.squared and cost - size <= _NEGLIGIBLE * largest:
                found.a[j] = terms.costs[j]
            else:
                found.a[j] = size * (terms.costs[j] / cost)
            places[j - first] = variables.place[v]
        if found.w.shape[1] == 0:
            measure_with_kernel(source, terms, found, k, places, slots, cache)
    return len(members)


@fused
def _merged(
    terms: Terms, a: Floats, first: int, end: int, place_of: Indices
) -> tuple[Indices, Variables, Indices]:
    """A member's distinct points, its variables, and the variable of each of its terms.

    `place_of` is workspace, with −1 for every point before and after.
    """
    n = end - first + 1
    whole, real = np.empty((6, n), np.intp), np.empty((6, n))
    points, variable_of, place, group = whole[0], whole[1], whole[2], whole[3]
    latest, earlier = whole[4], whole[5]  # They link the variables that have the same point.
    p, alpha, lower, upper, ridge, costs = real[0], real[1], real[2], real[3], real[4], real[5]
    signs = np.empty(n)
    n_points = count = 0
    for j in range(first, end):
        point, y = terms.points[j], terms.y[j]
        if place_of[point] < 0:
            place_of[point], points[n_points], latest[n_points] = n_points, point, -1
            n_points += 1
        v = latest[place_of[point]]
        while v >= 0 and (signs[v] != y or p[v] != y * terms.goals[j]):
            v = earlier[v]
        if v < 0:
            v = count
            count += 1
            place[v], signs[v], p[v] = place_of[point], y, y * terms.goals[j]
            earlier[v], latest[place[v]] = latest[place[v]], v
            alpha[v] = costs[v] = 0.0
        variable_of[j - first] = v
        costs[v] += terms.costs[j]
        alpha[v] += y * a[j]
    for position in range(n_points):
        place_of[points[position]] = -1
    for v in range(count):
        squared = terms.squared and costs[v] > 0
        bound = signs[v] * (math.inf if squared else costs[v])
        lower[v], upper[v] = min(bound, 0.0), max(bound, 0.0)
        alpha[v] = min(max(alpha[v], lower[v]), upper[v])
        ridge[v] = 0.5 / costs[v] if squared else 0.0
        group[v] = terms.n_free == 2 and signs[v] < 0
    if terms.n_free == 0:  # The place after the last stands for φ = 0.
        place[count], lower[count], upper[count] = n_points, -math.inf, math.inf
        group[count] = p[count] = alpha[count] = ridge[count] = 0
        count += 1
    variables = Variables(place, group, p[:count], alpha, lower, upper, ridge, costs)
    return points[:n_points], variables, variable_of


@fused
def _balance(variables: Variables, terms: Terms) -> None:
    """Give each group its Σα. The free variables move first, then the others that are not 0."""
    alpha, lower, upper = variables.alpha, variables.lower, variables.upper
    for own in range(terms.n_free):
        needed = terms.offset_cost + terms.level_cost * (0.5 - own)
        for v in range(len(variables.p)):
            needed -= alpha[v] if variables.group[v] == own else 0.0
        for turn in range(3):
            for v in range(len(variables.p) if needed else 0):
                rank = 0 if lower[v] < alpha[v] < upper[v] else 1 if alpha[v] else 2
                if variables.group[v] == own and rank == turn:
                    moved = min(max(alpha[v] + needed, lower[v]), upper[v])
                    needed = 0.0 if moved == alpha[v] + needed else needed - (moved - alpha[v])
                    alpha[v] = moved


@fused
def _rounds(
    source: KernelSource,
    points: Indices,
    variables: Variables,
    most_steps: int,
    cache: Floats,
    slots: Indices,
    figures: Any,
) -> float:
    """Steps 2 to 5. Returns the work done, and leaves each place's row of `cache` in `slots`."""
    place, alpha, n = variables.place, variables.alpha, len(variables.p)
    width = len(points)
    features = by_feature(source, points)
    sums, gradient, changes = np.empty(width + 1), np.empty(n), np.empty(n)  # `sums` is Kα.
    lengths, chosen, wanted = np.empty(width + 1), np.empty(n, np.intp), np.empty(n, np.intp)
    for i in range(width + 1):
        slots[i], sums[i], cache[0, i] = -1, 0.0, 0.0
        lengths[i] = source.lengths[points[i]] if i < width else 0.0
    slots[width], used = 0, 1
    size = 0
    for v in range(n):  # The first round only adds up the starting α.
        chosen[size], changes[size] = v, alpha[v]
        size += alpha[v] != 0
    steps = pivots = 0
    work = violation = rounding = 0.0
    entering = 0
    for done in range(_MOST_ROUNDS):
        count = 0  # Step 3.
        for v in chosen[:size]:
            if slots[place[v]] < 0:
                slots[place[v]], wanted[count] = used + count, place[v]
                count += 1
        fill_rows(source, points, features, wanted[:count], cache[used:])
        for i in range(used, used + count):
            cache[i, width] = 0.0
        used += count
        work += count * width * (len(features) / 3 + 8)

        if done:  # Step 4.
            finishing = entering <= 2 + (size - entering) / 8
            tolerance = rounding if finishing else max(_REDUCTION * violation, rounding)
            more_steps, more_pivots = _solve_working_set(
                variables, chosen[:size], gradient, cache, slots, changes,
                tolerance, rounding, most_steps - steps - pivots,
            )  # fmt: skip
            steps, pivots = steps + more_steps, pivots + more_pivots
            work += size * (10.0 * (size + more_steps) + 3.0 * size * more_pivots + width)

        for i in range(size):  # Step 5.
            row, change = cache[slots[place[chosen[i]]]], changes[i]
            for j in range(width if change else 0):
                sums[j] += change * row[j]
        largest = spread = longest = 0.0
        for v in range(n):
            own = np.uint64(place[v])
            gradient[v] = variables.p[v] - sums[own] - variables.ridge[v] * alpha[v]
            spread += abs(alpha[v]) * lengths[own]
            if alpha[v]:
                largest, longest = max(largest, abs(variables.p[v])), max(longest, lengths[own])
        rounding = 4 * EPS * (largest + spread * longest)

        size, entering, violation = _choose(variables, gradient, chosen)  # Step 2.
        if not violation > 4 * rounding or work > _MOST_WORK or steps + pivots >= most_steps:
            break
    figures["steps"], figures["pivots"] = steps + pivots, pivots
    return work


@fused
def _choose(variables: Variables, gradient: Floats, chosen: Indices) -> tuple[int, int, float]:
    """Write the working set to `chosen`. Returns its size, how many enter, and the violation.

    Sorting would take longer than the steps do. So the variables on their bounds are dealt into
    piles, and each pile offers its highest g that can rise and its lowest that can fall.
    """
    alpha, lower, upper, group = variables.alpha, variables.lower, variables.upper, variables.group
    n = len(gradient)
    support = 0
    for v in range(n):
        support += alpha[v] != 0
    n_piles = min(_FEWEST_ENTERING + n // 128 + support // 6, _MOST_ENTERING)
    # The rows are by group and then by side. The second side holds −g, so that the highest wins.
    heights, offers = np.empty((4, n_piles)), np.empty((4, n_piles), np.intp)
    highest, of_free = np.empty(4), np.empty(4)
    for side in range(4):
        of_free[side] = -math.inf
        for pile in range(n_piles):
            heights[side, pile] = -math.inf
    size = pile = 0
    for v in range(n):
        rises, falls, side = alpha[v] < upper[v], alpha[v] > lower[v], 2 * group[v]
        pile = pile + 1 if pile + 1 < n_piles else 0
        if rises and falls:
            chosen[size] = v
            size += 1
            of_free[side] = max(of_free[side], gradient[v])
            of_free[side + 1] = max(of_free[side + 1], -gradient[v])
        elif rises or falls:
            side, height = side + falls, gradient[v] * (1 - 2 * falls)
            if height > heights[side, pile]:
                heights[side, pile], offers[side, pile] = height, v
    for side in range(4):
        highest[side] = of_free[side]
        for pile in range(n_piles):
            highest[side] = max(highest[side], heights[side, pile])
    entering = 0
    for side in range(4):
        for pile in range(n_piles):
            if heights[side, pile] + highest[side ^ 1] > 0:  # It has a partner for a step.
                chosen[size] = offers[side, pile]
                size += 1
                entering += heights[side, pile] + of_free[side ^ 1] > 0 or math.isinf(of_free[side])
    return size, entering, max(highest[0] + highest[1], highest[2] + highest[3])


@fused
def _solve_working_set(
    variables: Variables,
    chosen: Indices,
    all_gradients: Floats,
    cache: Floats,
    slots: Indices,
    changes: Floats,
    tolerance: float,
    rounding: float,
    most_steps: int,
) -> tuple[int, int]:
    """Step 4. Writes how the chosen α have changed, and returns the SMO steps and the pivots."""
    size = len(chosen)
    K, real, whole = np.empty((size, size)), np.empty((5, size)), np.empty((2, size), np.intp)
    diagonal, gradient, alpha, lower, upper = real[0], real[1], real[2], real[3], real[4]
    place, group = whole[0], whole[1]
    n_free = 0
    for i in range(size):
        v = chosen[i]
        gradient[i], alpha[i] = all_gradients[v], variables.alpha[v]
        lower[i], upper[i] = variables.lower[v], variables.upper[v]
        place[i], group[i] = variables.place[v], variables.group[v]
        n_free += lower[i] < alpha[i] < upper[i]
    for i in range(size):
        row = cache[slots[place[i]]]
        for j in range(size):
            K[i, j] = row[np.uint64(place[j])]
        diagonal[i] = K[i, i] = K[i, i] + variables.ridge[chosen[i]]
    budget = min(int(max(_STEPS_PER_ROW * size, _STEPS_PER_FREE_PAIR * n_free**2)), most_steps)
    steps, left = pair_steps(K, diagonal, gradient, alpha, lower, upper, group, tolerance, budget)
    pivots = 0
    if left > tolerance and steps < most_steps:
        budget = min(4 * size, int(_MOST_WORK / size**2), most_steps - steps)
        pivots = solve_free_rows(K, gradient, alpha, lower, upper, group, rounding, budget)
    for i in range(size):
        changes[i] = alpha[i] - variables.alpha[chosen[i]]
        variables.alpha[chosen[i]] = alpha[i]
    return steps, pivots
