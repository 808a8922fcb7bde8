"""SMO for the members of a batch, each from its first kernel value to its last digit in one call.

Problem
    The dual of terms.py, in the signed multipliers α and with pⱼ = yⱼtⱼ:

        maximise p·α − ½αᵀKα   subject to   bounds on each α, and a fixed Σα in each *group*.

    With an intercept, all terms are one group. In a ν problem each sign is a group. With no
    intercept, one more α is added, with φ = 0 and no bounds, so that Σα = 0 restricts nothing.
    A squared hinge adds a *ridge* 1/2c to the diagonal of K.

Symbols
    variable   an α, which stands for a term and all its copies. It is *free* between its bounds
    place      a point's position among the member's distinct points. Two variables share one if
               they are the two sides of a regression's tube, or one point with both labels
    slot       the row of the cache that holds a place's row of K

Steps
    1. Merge the copies of each term into one variable, and make the starting α feasible.
    2. Choose a working set: the free α, and some that most want to leave their bounds.
    3. Compute the working set's rows of K, unless they are in the cache.
    4. Take SMO steps on the working set (steps.py). If they converge slowly, or if it seems to
       hold the last of the support vectors, find its exact optimum (free_rows.py).
    5. Update the gradient g = p − Kα, and go to 2.
    6. Share each variable's α among its copies, and measure w·φⱼ afresh for the certificate.

Stopping rule
    The largest g whose α can rise, less the smallest whose α can fall, is as small as rounding.
    A member that crawls, or has many free α, is left where it is, for engine.py.
"""

import math
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.members import measure_with_kernel
from convexsvm.engines.smo.free_rows import solve_free_rows
from convexsvm.engines.smo.steps import pair_steps
from convexsvm.kernels.sources import KernelSource, fill_rows, gather_features
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.numerics.jit import fused, inlined, vectorised
from convexsvm.problem.terms import Iterates, Terms, carry_over

# Tuning: `work` is counted in multiplications, of which a processor does some 10¹⁰ in a second.
_MOST_WORK = 3e9  # For one member, and also for one call, so that Ctrl-C gets through.
_MOST_STEP_WORK = 6e8  # For one member's steps and pivots. One that needs more is crawling.
_WORK_PER_FREE_PAIR = 1000  # It is allowed this on top, for each pair of free α.
_MOST_PIVOT_WORK = 1.5e8  # In one round. If that is too little, the free rows' K is singular.
_MOST_FREE = 1500  # With more free α, engine.py has the quicker methods.
_MOST_ROUNDS = 500

# Tuning: working sets.
_FEWEST_PILES = 4  # See `_choose`. One more is added
_SUPPORT_PER_PILE = 6  # for each so many support vectors.
_ROUND_WORK = 1e4  # The cheaper a row of K is beside this, the more enter in a round.
_MOST_PILES = 96
_REDUCTION = 0.1  # Of the violation, by one round's SMO steps.
_STEPS_PER_ROW = 4  # SMO is slow if it needs more than this,
_STEPS_PER_FREE_PAIR = 0.02  # and more than this, which is about what an exact solve costs.
_FEW_FREE = 64  # So few are factorised in less time than a round takes.
_FEW_ENTERING = 0.05  # A working set seems to be the last if it adds only this share to the free α,
_NEARLY_SOLVED = 3e-3  # and the violation is this share of the largest so far.

_NEGLIGIBLE = 1e-13  # An α nearer to a bound than this, beside the largest, is put on it.


class Variables(NamedTuple):
    """A member's distinct terms. Only `alpha` has the true length, and the others may be longer.

    Attributes:
        place, group, alpha, p, ridge: As in the header. The place after the last stands for φ = 0.
        lower, upper: The bounds on α.
    """

    place: Indices
    group: Indices
    alpha: Floats
    lower: Floats
    upper: Floats
    p: Floats
    ridge: Floats


@fused
def solve_members(
    source: KernelSource,
    terms: Terms,
    found: Iterates,
    members: Indices,
    most_steps: int,
    cache: Floats,
    features: Floats,
) -> int:
    """Solve members in turn until the call has done its share of work. Returns how many.

    `cache` and `features` are workspace for `fill_rows`. The cache needs two more rows, and one
    more column, than any member has distinct points.
    """
    place_of, sums = np.empty(len(source.lengths), np.intp), np.empty((3, cache.shape[1]))
    for point in range(len(place_of)):
        place_of[point] = -1
    all_slots = np.empty(cache.shape[1], np.intp)
    work, cached = 0.0, all_slots[:0]  # The points whose rows are in the cache.
    for done in range(len(members)):
        if work > _MOST_WORK:
            return done
        k = members[done]
        part = slice(terms.starts[k], terms.starts[k + 1])
        a, costs = found.a[part], terms.costs[part]
        if k % terms.series:  # It starts from the member before.
            last = slice(terms.starts[k - 1], terms.starts[k])
            carry_over(found.a[last], terms.costs[last], costs, a)
        points, variables, variable_of, totals = _merged(  # Step 1.
            terms.points[part], terms.y[part], costs, terms.goals[part], a,
            terms.squared, terms.n_unpenalised, place_of,
        )  # fmt: skip
        for own in range(terms.n_unpenalised):  # One group has Σα = q_b, and two have ±q_r/2.
            _balance(variables, own, terms.offset_cost + terms.level_cost * (0.5 - own))
        slots = all_slots[: len(points) + 1]
        if not _are_equal(points, cached):  # Values of C, folds and rows left out share theirs.
            cached = points
            gather_features(source, points, features)
            for i in range(len(slots)):  # Only the row of φ = 0 is known.
                slots[i] = -1 if i < len(points) else 0
                cache[0, i] = 0.0
        steps, pivots, spent = _rounds(
            source, points, variables, most_steps, cache, features, slots
        )
        found.figures[k]["steps"], found.figures[k]["pivots"] = steps + pivots, pivots
        work += spent
        _share(variables, variable_of, totals, terms.y[part], costs, a)  # Step 6.
        if found.w.shape[1] == 0:  # The caller measures an explicit w.
            measure_with_kernel(source, terms, found, k, variable_of, slots, cache, sums)
    return len(members)


@fused
def _are_equal(first: Indices, second: Indices) -> bool:
    equal = len(first) == len(second)
    for i in range(len(first) if equal else 0):
        equal &= first[i] == second[i]
    return equal


@fused
def _merged(
    rows: Indices,
    y: Floats,
    costs: Floats,
    goals: Floats,
    a: Floats,
    squared: bool,
    n_groups: int,
    place_of: Indices,
) -> tuple[Indices, Variables, Indices, Floats]:
    """A member's distinct points, its variables, each term's variable, and each variable's costs.

    Those are two rows: the totals for y = −1 and for y = +1. `place_of` is workspace, with −1
    for each of the data's points before and after.
    """
    # Each allocation takes time, so the integers share one, and so do the floats.
    whole, real = np.empty((6, len(y) + 1), np.intp), np.empty((8, len(y) + 1))
    points, variable_of, place, group = whole[0], whole[1], whole[2], whole[3]
    latest, earlier = whole[4], whole[5]  # They link the variables that have the same point.
    alpha, lower, upper, p, ridge = real[0], real[1], real[2], real[3], real[4]
    signs, totals = real[5], real[6:]
    n_points = n = 0
    by_sign = squared or n_groups == 2  # Otherwise the two sides of a tube with ε = 0 are copies.
    for j in range(len(y)):
        point = rows[j]
        if place_of[point] < 0:
            place_of[point], points[n_points], latest[n_points] = n_points, point, -1
            n_points += 1
        v = latest[place_of[point]]
        while v >= 0 and (p[v] != y[j] * goals[j] or (by_sign and signs[v] != y[j])):
            v = earlier[v]
        if v < 0:  # No earlier term has this point, sign and goal.
            v = n
            n += 1
            place[v], signs[v], p[v] = place_of[point], y[j], y[j] * goals[j]
            earlier[v], latest[place[v]] = latest[place[v]], v
            alpha[v] = totals[0, v] = totals[1, v] = 0.0
        variable_of[j] = v
        totals[int(y[j] > 0), v] += costs[j]
        alpha[v] += y[j] * a[j]
    for v in range(n):
        place_of[points[place[v]]] = -1
        lower[v], upper[v], ridge[v] = 0.0 - totals[0, v], totals[1, v], 0.0
        if squared and upper[v] > lower[v]:
            ridge[v], bound = 0.5 / (upper[v] - lower[v]), signs[v] * math.inf
            lower[v], upper[v] = min(bound, 0.0), max(bound, 0.0)
        alpha[v] = min(max(alpha[v], lower[v]), upper[v])
        group[v] = n_groups == 2 and signs[v] < 0
    count = n + (n_groups == 0)
    place[n], lower[n], upper[n] = n_points, -math.inf, math.inf  # This place stands for φ = 0.
    group[n] = p[n] = alpha[n] = ridge[n] = 0
    variables = Variables(place, group, alpha[:count], lower, upper, p, ridge)
    return points[:n_points], variables, variable_of[: len(y)], totals


@fused
def _balance(variables: Variables, own: int, total: float) -> None:
    """Give the group `own` this Σα. Its free α move first, and those at 0 move last."""
    alpha, lower, upper, group = variables.alpha, variables.lower, variables.upper, variables.group
    needed = total
    for v in range(len(alpha)):
        needed -= alpha[v] if group[v] == own else 0.0
    for turn in range(3):
        for v in range(len(alpha) if needed else 0):
            rank = 0 if lower[v] < alpha[v] < upper[v] else 1 if alpha[v] else 2
            if group[v] == own and rank == turn:
                moved = min(max(alpha[v] + needed, lower[v]), upper[v])
                needed = 0.0 if moved == alpha[v] + needed else needed - (moved - alpha[v])
                alpha[v] = moved


@inlined
def _rounds(
    source: KernelSource,
    points: Indices,
    variables: Variables,
    most_steps: int,
    cache: Floats,
    features: Floats,
    slots: Indices,
) -> tuple[int, int, float]:
    """Steps 2 to 5, until the stopping rule holds. Returns the SMO steps, the pivots and the work.

    `slots` has each place's row of the cache, or −1. Row 0 is that of φ = 0. The working set is
    chosen[:size], and its first `n_free` α are free. `changes` says how far each of them has moved.
    """
    place, alpha, n, width = variables.place, variables.alpha, len(variables.alpha), len(points)
    sums, lengths = np.empty(cache.shape[1]), np.empty(width + 1)  # Kα and ‖φ‖, by place.
    gradient, changes, heights = np.empty(n), np.empty(n), np.empty((4, _MOST_PILES + 1))
    chosen, spare = np.empty(n, np.intp), np.empty(n, np.intp)
    offers = np.empty((4, _MOST_PILES), np.intp)
    filled, row_work = 1, width * (len(features) / 3 + 8)  # Rows in the cache, and what one costs.
    for i in range(width):
        sums[i], lengths[i] = 0.0, source.lengths[points[i]]
        filled += slots[i] > 0
    lengths[width] = 0.0
    size = 0
    for v in range(n):  # Round 0 takes no step. It finds Kα as if the starting α had moved from 0.
        chosen[size], changes[size] = v, alpha[v]
        size += alpha[v] != 0

    steps = pivots = n_free = 0
    singular = False
    kernel_work = step_work = violation = worst = rounding = 0.0
    for round_ in range(_MOST_ROUNDS):
        working = chosen[:size]
        missing = _assign_slots(place, working, slots, filled, spare)  # Step 3.
        fill_rows(source, points, features, missing, cache[filled:])
        filled += len(missing)
        kernel_work += len(missing) * row_work

        if round_ > 0:  # Step 4.
            K = np.empty((size, size))
            _gather_matrix(variables, working, cache, slots, spare, K)
            more_steps, more_pivots, more_work, singular = _improve(
                variables, working, n_free, K, gradient, violation, worst, rounding,
                most_steps - steps - pivots, changes, spare,
            )  # fmt: skip
            steps, pivots = steps + more_steps, pivots + more_pivots
            step_work += more_work + size * width

        _add_rows(cache, slots, place, working, changes, sums)  # Step 5.
        rounding = _write_gradient(variables, sums, lengths, gradient)
        # Step 2.
        size, n_free, violation = _choose(variables, gradient, row_work, chosen, heights, offers)
        worst = max(worst, violation)
        if not violation > 4 * rounding or kernel_work > _MOST_WORK or steps + pivots >= most_steps:
            break
        crawls = step_work > _MOST_STEP_WORK + _WORK_PER_FREE_PAIR * n_free * n_free
        if crawls or singular or (round_ > 0 and n_free > _MOST_FREE):
            break
    return steps, pivots, kernel_work + step_work


@inlined
def _assign_slots(
    place: Indices, working: Indices, slots: Indices, filled: int, spare: Indices
) -> Indices:
    """The working set's places whose rows the cache lacks. They get the slots from `filled` on."""
    count = 0
    for v in working:
        if slots[place[v]] < 0:
            slots[place[v]], spare[count] = filled + count, place[v]
            count += 1
    return spare[:count]


@inlined
def _improve(
    variables: Variables,
    working: Indices,
    n_free: int,
    K: Floats,
    gradient: Floats,
    violation: float,
    worst: float,
    rounding: float,
    most_steps: int,
    changes: Floats,
    spare: Indices,
) -> tuple[int, int, float, bool]:
    """Step 4: move the working set's α, whose matrix is K, and write how far to `changes`.

    `violation` is the present one, `worst` the largest so far, and `rounding` the error in g.
    Returns the SMO steps, the pivots, their work, and whether the pivots ran out of work, which
    means that the free rows' K is singular.
    """
    size = len(working)
    group, real = spare[:size], np.empty((5, size))
    diagonal, g, alpha, lower, upper = real[0], real[1], real[2], real[3], real[4]
    for i, v in enumerate(working):
        diagonal[i], g[i], alpha[i] = K[i, i], gradient[v], variables.alpha[v]
        lower[i], upper[i], group[i] = variables.lower[v], variables.upper[v], variables.group[v]

    tolerance = max(_REDUCTION * violation, rounding)
    slow = max(_STEPS_PER_ROW * size, int(_STEPS_PER_FREE_PAIR * n_free * n_free))
    limit = min(slow, most_steps)
    steps, left = pair_steps(K, diagonal, g, alpha, lower, upper, group, tolerance, limit)
    pivots, work, singular = 0, 10.0 * size * (size + steps), False

    seems_last = _seems_last(n_free, size - n_free, violation / worst)
    if left > tolerance or (seems_last and left > rounding):
        affordable = int(_MOST_PIVOT_WORK / (3 * size**2))
        limit = min(_STEPS_PER_ROW * size, affordable, most_steps - steps)
        pivots = solve_free_rows(K, g, alpha, lower, upper, group, rounding, limit)
        work += (size * size) * (3.0 * pivots + size / 10)
        singular = pivots == affordable

    for i, v in enumerate(working):
        changes[i], variables.alpha[v] = alpha[i] - variables.alpha[v], alpha[i]
    return steps, pivots, work, singular


@inlined
def _seems_last(n_free: int, entering: int, progress: float) -> bool:
    """Whether a working set is so likely to be the last that it is worth solving exactly."""
    if n_free <= _FEW_FREE:
        return entering <= 2 + n_free / 2
    return entering <= _FEW_ENTERING * n_free and progress < _NEARLY_SOLVED


@fused
def _gather_matrix(
    variables: Variables, chosen: Indices, cache: Floats, slots: Indices, places: Indices, K: Floats
) -> None:
    """Write the chosen variables' part of K, with their ridge. `places` is workspace."""
    for i in range(len(chosen)):
        places[i] = variables.place[chosen[i]]
    for i in range(len(chosen)):
        row = cache[slots[places[i]]]
        row[len(slots) - 1] = 0.0  # The column of φ = 0 is padding to `fill_rows`.
        for j in range(len(chosen)):
            K[i, j] = row[np.uint64(places[j])]
        K[i, i] += variables.ridge[chosen[i]]


@fused
def _add_rows(
    cache: Floats, slots: Indices, place: Indices, chosen: Indices, changes: Floats, sums: Floats
) -> None:
    """Add the chosen variables' rows of K, times their changes, to `sums`."""
    width = len(slots) - 1
    for i in range(len(chosen)):
        slot, change = slots[place[chosen[i]]], changes[i]
        for j in range(width + -width % 8 if change else 0):
            sums[j] += change * cache[slot, j]
    sums[width] = 0.0


@vectorised
def _write_gradient(variables: Variables, sums: Floats, lengths: Floats, gradient: Floats) -> float:
    """Take g from Kα, and return the rounding error to expect in it."""
    alpha, p = variables.alpha, variables.p
    total = spread = size = 0.0
    for v in range(len(alpha)):
        own = np.uint64(variables.place[v])
        gradient[v] = p[v] - sums[own] - variables.ridge[v] * alpha[v]
        total += abs(alpha[v])
        spread += abs(alpha[v]) * lengths[own]
        size += abs(alpha[v] * p[v])
    return 4 * EPS * (size + spread * spread) / (total or 1.0)


@fused
def _choose(
    variables: Variables,
    gradient: Floats,
    row_work: float,
    chosen: Indices,
    heights: Floats,
    offers: Indices,
) -> tuple[int, int, float]:
    """Write the working set to `chosen`. Returns its size, how many are free, and the violation.

    Every free α is chosen. Of those on a bound, we want some whose g is high and that can rise, and
    some whose g is low and that can fall, since an SMO step pairs one of each within a group. So
    there are four *sides*, numbered 2·group for the rising and 2·group + 1 for the falling. An α's
    *height* is g on a rising side and −g on a falling one. Then two α on opposite sides of a group
    can make a step if their heights add up to more than 0, and the largest sum is the violation.

    Sorting by height would take longer than the steps do. So the α are dealt into piles like cards,
    and each pile offers its highest for each side. `offers[side, pile]` is that α, and
    `heights[side, pile]` its height. One more column, `top`, has the highest of the whole side.
    """
    alpha = variables.alpha
    support = 0
    for v in range(len(alpha)):
        support += alpha[v] != 0
    n_piles = _FEWEST_PILES + support // _SUPPORT_PER_PILE + int(_ROUND_WORK / row_work)
    top = n_piles = min(n_piles, _MOST_PILES)
    for side in range(4):
        for pile in range(n_piles + 1):
            heights[side, pile] = -math.inf
    size = pile = 0
    for v in range(len(alpha)):
        rises, falls = alpha[v] < variables.upper[v], alpha[v] > variables.lower[v]
        side, height = 2 * variables.group[v] + falls, gradient[v] * (1 - 2 * falls)
        pile = pile + 1 if pile + 1 < n_piles else 0
        if rises & falls:  # A free α is on both sides of its group.
            chosen[size] = v
            size += 1
            heights[side, top] = max(heights[side, top], height)
            heights[side - 1, top] = max(heights[side - 1, top], -height)
        elif (height > heights[np.uint64(side), np.uint64(pile)]) & (rises | falls):
            heights[side, pile], offers[side, pile] = height, v
            heights[side, top] = max(heights[side, top], height)
    n_free = size
    for side in range(4):
        opposite = side ^ 1
        for pile in range(n_piles):
            if heights[side, pile] + heights[opposite, top] > 0:  # It has a partner for a step.
                chosen[size] = offers[side, pile]
                size += 1
    violation = max(heights[0, top] + heights[1, top], heights[2, top] + heights[3, top])
    return size, n_free, violation


@fused
def _share(
    variables: Variables, variable_of: Indices, totals: Floats, y: Floats, costs: Floats, a: Floats
) -> None:
    """Give each term its share of its variable's α, and then its place in `variable_of`."""
    largest = 0.0
    for v in variable_of:
        largest = max(largest, abs(variables.alpha[v]))
    for j in range(len(a)):
        v = variable_of[j]
        size = max(y[j] * variables.alpha[v], 0.0)
        bound = variables.upper[v] if y[j] > 0 else -variables.lower[v]
        if min(size, bound - size) <= _NEGLIGIBLE * largest:
            a[j] = costs[j] if size > bound / 2 else 0.0
        else:
            a[j] = size * (costs[j] / totals[int(y[j] > 0), v])
        variable_of[j] = variables.place[v]
