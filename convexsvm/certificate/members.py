"""The duality gap of a member of a batch. It takes gap.py's steps, for the problems of terms.py.

An engine proposes multipliers a, and so αⱼ = yⱼaⱼ. For any model (w, b, r), and any a that is in
its box and meets the dual's equations,

    primal − dual = ½‖w − Σαⱼφⱼ‖² + Σⱼ (term j's loss + aⱼ·(how far its margin exceeds its goal)).

That is for the hinge, and sums.py has the squared hinge's terms too. No term is negative, so each
needs only an upper bound. Everything here is compiled, and each value comes with its error.

1. Measure each w·φⱼ from the data. No sum that an engine has made is read.
2. Find the margins of the model. Its w is the measured one times a factor `growth`, just above 1,
   which lifts the margins that should be 1 clear of their rounding. Every model is feasible.
3. The multipliers meet the dual's equations only to rounding. Some a* that meets them exactly is
   within `moved` of them, in total. It is never written down: the bounds are widened to cover it.
4. Bound the two parts of the gap, at a*.
5. Add them up, and round the bounds outward.

Each member has a record of `figures`, which terms.py describes.
"""

import math
from typing import Any

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.sums import Bounded, RowSums, add_up, hinge_sums
from convexsvm.kernels.sources import KernelSource
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.numerics.compensated import add_product
from convexsvm.numerics.jit import compiled, vectorised
from convexsvm.problem.terms import Iterates, Terms


@compiled
def measure_with_kernel(
    source: KernelSource,
    terms: Terms,
    found: Iterates,
    k: int,
    places: Indices,
    slots: Indices,
    rows: Floats,
    sums: Floats,
) -> None:
    """Measure member k's w = Σαⱼφⱼ, in compensated sums of the kernel's values.

    Its i-th term has the column places[i] of `rows`, and if its α is not 0, the row
    slots[places[i]]. `sums` is workspace: three rows as long as those.
    """
    first, width = terms.starts[k], len(slots) + -len(slots) % 8
    high, low, sizes = sums[0], sums[1], sums[2]
    for column in range(width):
        high[column] = low[column] = sizes[column] = 0.0
    spread = longest = 0.0
    for i in range(len(places)):
        alpha = terms.y[first + i] * found.a[first + i]
        length = source.lengths[terms.points[first + i]]
        longest = max(longest, length if terms.costs[first + i] else 0.0)
        if alpha:
            spread += abs(alpha) * length
            row = rows[slots[places[i]]]
            for column in range(width):
                high[column], low[column] = add_product(
                    high[column], low[column], alpha, row[column]
                )
                sizes[column] += abs(alpha * row[column])
    square = square_low = square_error = 0.0
    for i in range(len(places)):
        j = first + i
        product, size = high[places[i]] + low[places[i]], sizes[places[i]]
        error = rounding.compensated_error(product, size, len(places))
        error += source.relative_error * size
        error += source.absolute_error * source.lengths[terms.points[j]] * spread
        found.products[j], found.errors[j], found.sizes[j] = product, error, size
        if found.a[j]:
            square, square_low = add_product(square, square_low, terms.y[j] * found.a[j], product)
            square_error += found.a[j] * (error + rounding.gamma(2) * abs(product))
    figures = found.figures[k]
    figures["square"], figures["square_error"] = square + square_low, square_error
    figures["distance"], figures["spread"], figures["longest"] = 0.0, spread, longest


@vectorised
def measure_linear(
    values: Floats,
    columns: Any,
    starts: Any,
    lengths: Floats,
    terms: Terms,
    found: Iterates,
    members: Indices,
    from_multipliers: bool,
) -> None:
    """Measure each member's explicit w, on rows that are given as `flat_rows` and have `lengths`.

    With `from_multipliers`, w is first made Σαⱼxⱼ.
    """
    d = found.w.shape[1]
    v = np.empty(d)
    for k in members:
        w = found.w[k]
        for column in range(d):
            v[column] = 0.0
        of_terms = longest = 0.0
        count = 0
        for j in range(terms.starts[k], terms.starts[k + 1]):
            point, alpha = terms.points[j], terms.y[j] * found.a[j]
            longest = max(longest, lengths[point] if terms.costs[j] else 0.0)
            if alpha:
                of_terms += abs(alpha) * lengths[point]
                count += 1
                start = np.uint64(starts[point])
                for i in range(np.uint64(starts[point + 1]) - start):
                    feature = i if columns is None else np.uint64(columns[start + i])
                    v[feature] += alpha * values[start + i]
        square = miss = 0.0
        for column in range(d):
            w[column] = v[column] if from_multipliers else w[column]
            square += w[column] * w[column]
            miss += (w[column] - v[column]) * (w[column] - v[column])
        for j in range(terms.starts[k], terms.starts[k + 1]):
            start = np.uint64(starts[terms.points[j]])
            entries = np.uint64(starts[terms.points[j] + 1]) - start
            product = size = 0.0
            for i in range(entries):
                feature = i if columns is None else np.uint64(columns[start + i])
                term = values[start + i] * w[feature]
                product += term
                size += abs(term)
            found.products[j], found.sizes[j] = product, size
            found.errors[j] = rounding.gamma(entries + 1.0) * size + rounding.UNDERFLOW
        figures = found.figures[k]
        figures["square"] = square
        figures["square_error"] = rounding.gamma(d + 1.0) * square + rounding.UNDERFLOW
        miss = math.sqrt(miss + rounding.UNDERFLOW)
        figures["distance"] = rounding.widened(miss + rounding.gamma(count + 1.0) * of_terms)
        figures["spread"], figures["longest"] = math.sqrt(square), longest


# Correctness: room for the outward rounding that puts the bounds on the user's scale.
_ROOM_TO_RESCALE = 32 * EPS


@compiled
def write_excesses(terms: Terms, found: Iterates, k: int, result: Floats) -> None:
    """Write to result[0] how far each margin exceeds its goal, and to result[1] the error's bound.

    The bound allows for two roundings of each of w's coefficients: by `growth`, and where the two
    terms of a regression's row are added.
    """
    first, figures = terms.starts[k], found.figures[k]
    growth, offset, level = figures["growth"], figures["offset"], figures["level"]
    for i in range(terms.starts[k + 1] - first):
        product, goal = growth * found.products[first + i], terms.goals[first + i]
        result[0, i] = terms.y[first + i] * (product + offset) + level - goal
        sizes = growth * found.sizes[first + i] + 2 * (abs(product) + abs(offset))
        result[1, i] = growth * found.errors[first + i]
        result[1, i] += rounding.gamma(2) * (sizes + abs(level) + abs(goal))


@compiled
def certify(terms: Terms, found: Iterates, k: int, tol: float, measured: Floats) -> bool:
    """Write member k's bounds into its figures. Returns whether they are within `tol`.

    `measured` is workspace, and is left as `write_excesses` leaves it.
    """
    first, end, figures = terms.starts[k], terms.starts[k + 1], found.figures[k]
    write_excesses(terms, found, k, measured)  # Step 2.
    excess, errors = measured[0], measured[1]
    a, costs = found.a[first:end], terms.costs[first:end]

    imbalance, moved = _distance_to_feasibility(terms, found.a, k)  # Step 3.
    steepest = 0.0  # A row's term of the gap rises no faster than this as its a moves.
    for i in range(len(a)):
        steepest = max(steepest, abs(excess[i]) + errors[i] if costs[i] else 0.0)

    rows = hinge_sums(excess, errors, a, costs, 0.0, terms.squared)  # Step 4: the rows' part.
    gap_error = rows.gap_error + moved * steepest
    rows = RowSums(rows.loss, rows.loss_error, rows.gap, gap_error, 0.0, 0.0, 0.0, 0.0)

    growth = figures["growth"]  # The penalty ½‖w‖², for the objective.
    square = growth * growth * figures["square"]
    square_error = growth * growth * figures["square_error"] + rounding.gamma(2) * abs(square)
    norm = math.sqrt(square + square_error)  # NaN if the kernel is not semidefinite after all.
    drift = rounding.gamma(3) * growth * figures["spread"]  # How far rounding can move w.
    penalty = Bounded(square / 2, square_error / 2 + drift * (norm + drift / 2))
    # The penalty's part. From w to Σα*φ is no further than these four legs: the distance that was
    # measured, the growth, the rounding, and the move from a to a*.
    distance = figures["distance"] + (growth - 1) * norm + drift + moved * figures["longest"]
    of_penalty = Bounded(0.0, rounding.widened(distance * distance / 2))

    cost = terms.offset_cost * figures["offset"] + terms.level_cost * figures["level"]  # Step 5.
    cost_of_u = Bounded(cost, rounding.gamma(1) * abs(cost))  # At most one of the two is not 0.
    objective, gap, lower = add_up(rows, penalty, of_penalty, 0.0, cost_of_u)
    upper = rounding.above(objective.value, objective.error)
    figures["primal"], figures["dual"] = upper, lower
    figures["gap"], figures["gap_error"], figures["imbalance"] = gap.value, gap.error, imbalance
    figures["stationarity"] = distance
    figures["certified"] = upper - lower <= (tol - _ROOM_TO_RESCALE) * abs(upper) < math.inf
    return bool(figures["certified"])


@compiled
def _distance_to_feasibility(terms: Terms, a: Floats, k: int) -> tuple[float, float]:
    """The error in the dual's equations, and a bound on Σ|aⱼ − aⱼ*| for some exactly feasible a*.

    If q = 0, the heavier side can always give up its excess. Otherwise a may have to grow, and the
    true costs and q may differ from the given ones by `COST_ERROR`, so each sign must have room.
    The bound is infinite if that is not certain, or if a is outside its box.
    """
    plus = plus_low = minus = minus_low = room_plus = room_minus = 0.0
    for j in range(terms.starts[k], terms.starts[k + 1]):
        cost = math.inf if terms.squared and terms.costs[j] else terms.costs[j]
        if not 0 <= a[j] <= cost:
            return math.inf, math.inf
        if terms.y[j] > 0:
            plus, plus_low = add_product(plus, plus_low, a[j], 1.0)
            room_plus += cost * (1 - 2 * rounding.COST_ERROR) - a[j]
        else:
            minus, minus_low = add_product(minus, minus_low, a[j], 1.0)
            room_minus += cost * (1 - 2 * rounding.COST_ERROR) - a[j]
    if terms.n_unpenalised == 0:
        return 0.0, 0.0
    plus, minus = plus + plus_low, minus + minus_low
    imbalance = abs(plus - minus - terms.offset_cost)
    if terms.n_unpenalised == 2:
        imbalance = max(imbalance, abs(plus + minus - terms.level_cost))
    moved = rounding.widened(imbalance + rounding.gamma(4) * (plus + minus))
    if terms.offset_cost == 0 and terms.n_unpenalised == 1:
        return imbalance, moved
    moved += 4 * rounding.COST_ERROR * (plus + minus + terms.offset_cost + terms.level_cost)
    room = min(plus, room_plus, min(minus, room_minus) if terms.n_unpenalised == 2 else math.inf)
    count = float(terms.starts[k + 1] - terms.starts[k])
    needed = 2 * moved + rounding.gamma(count) * (plus + minus)  # The rooms are plain sums.
    return imbalance, moved if room > needed else math.inf
