"""The compiled sweep of coordinate descent, and members of a batch solved by sweeps alone.

engine.py has the method and the symbols. A member has no intercept and gets no conjugate gradients,
so it is left where it is as soon as the sweeps turn out to be slow.

Its last column is often a constant, which stands for a penalised intercept and halves every step.
So that column's weight is treated like b: it takes only a share ρ of each change, and after each
sweep it moves that share of the way to its entry of Σαx.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.numerics.jit import borrowing, fused, instruction, vectorised
from convexsvm.problem.terms import Iterates, Terms

# Tuning.
RELAXATION = 1.3  # Of a step. Columns that all rows share make the exact one too cautious.
CLEARANCE = 0.05  # A row is skipped if it rests on its bound by this share of the violation.
_RHO = 0.05  # The last column's part in a member's curvature, beside that of the others.
_RECHECK = 0.04  # The factor by which a member's violation falls before all rows are taken back.
_SLOW = 15  # A member is slow if it takes the work of so many full sweeps to halve its violation.

_MULTIPLIER = np.uint64(6364136223846793005)  # Knuth's, for a linear congruential generator.


@instruction
def _prefetch(_context: Any, array: Any, position: Any) -> Any:
    """Start to bring an entry into the cache. It may lie beyond the array's end."""

    def generate(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = target.make_array(array)(target, builder, arguments[0]).data
        address = builder.gep(data, [arguments[1]])
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # To read, soon, and as data.
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in (address, *flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *flags])

    return numba.void(array, position), generate


@vectorised
@borrowing
def _dot(values: Floats, columns: Any, start: Any, stop: Any, w: Floats) -> float:
    """The product of w with the row that is stored from `start` to `stop`."""
    total = 0.0
    for k in range(start, stop):
        total += values[k] * w[k - start if columns is None else np.uint64(columns[k])]
    return total


@fused
@borrowing
def sweep(
    values: Floats,
    columns: Any,
    firsts: Any,
    stops: Any,
    curvatures: Floats,
    y: Floats,
    floors: Floats,
    costs: Floats,
    goals: Floats,
    ridge: Floats,
    F: Floats,
    a: Floats,
    w: Floats,
    u: Floats,
    rho: float,
    order: Indices,
    clearance: float,
    seed: Any,
) -> tuple[int, float]:
    """Shuffle `order`, and move each of those multipliers in turn, updating a, w, u and `seed`.

    Row i has the entries of `flat_rows` from firsts[i] up to stops[i]. Rows that rest on a bound by
    more than `clearance` are dropped from `order`. Returns how many remain, and the largest
    violation met.
    """
    for last in range(len(order) - 1, 0, -1):  # Fisher and Yates's shuffle.
        seed[0] = seed[0] * _MULTIPLIER + np.uint64(1)
        other = ((seed[0] >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        order[last], order[other] = order[other], order[last]
    kept = 0
    worst = 0.0
    for position, row in enumerate(order):
        ahead = np.intp(firsts[order[min(position + 2, len(order) - 1)]])
        for entry in range(ahead, ahead + 64, 8):  # The processor cannot foresee a random order.
            _prefetch(values, entry)
            if columns is not None:
                _prefetch(columns, entry)
        start, stop = np.uint64(firsts[row]), np.uint64(stops[row])
        score = _dot(values, columns, start, stop, w)
        for j in range(len(u)):
            score += F[row, j] * u[j]
        shortfall = goals[row] - y[row] * score - ridge[row] * a[row]
        if (a[row] == floors[row] and shortfall < -clearance) or (
            a[row] == costs[row] and shortfall > clearance
        ):
            continue
        order[kept] = row
        kept += 1
        step = shortfall * (RELAXATION / curvatures[row])
        moved = min(max(a[row] + step, floors[row]), costs[row])
        if moved != a[row]:
            worst = max(worst, abs(shortfall))
            change = y[row] * (moved - a[row])
            a[row] = moved
            for j in range(len(u)):
                u[j] += rho * change * F[row, j]
            for k in range(start, stop):
                w[k - start if columns is None else np.uint64(columns[k])] += change * values[k]
    return kept, worst


@fused
def solve_member(
    values: Floats,
    columns: Any,
    starts: Any,
    lengths: Floats,
    terms: Terms,
    found: Iterates,
    k: int,
    wanted: float,
    most_sweeps: int,
) -> None:
    """Sweep over member k until its violation is at most `wanted`. Its w must be Σαx to begin."""
    part = slice(terms.starts[k], terms.starts[k + 1])
    points, y, goals, a = terms.points[part], terms.y[part], terms.goals[part], found.a[part]
    n, w = len(a), found.w[k]
    real, F, u = np.zeros((4, n)), np.zeros((n, 1)), np.zeros(1)
    curvatures, floors, costs, ridge = real[0], real[1], real[2], real[3]
    firsts, stops = np.empty(n, starts.dtype), np.empty(n, starts.dtype)
    rest = of_F = 0.0
    for j in range(n):
        firsts[j], stops[j] = starts[points[j]], starts[points[j] + 1]
        if firsts[j] < stops[j] and columns[stops[j] - 1] == len(w) - 1:
            stops[j] -= 1
            F[j, 0] = values[stops[j]]
        costs[j] = terms.costs[part.start + j]
        if terms.squared and costs[j] > 0:
            costs[j], ridge[j] = math.inf, 0.5 / costs[j]
        curvatures[j] = lengths[points[j]] ** 2 + ridge[j] - F[j, 0] ** 2
        rest, of_F = rest + curvatures[j], of_F + F[j, 0] ** 2
    rho = min(_RHO * rest / of_F, 1.0) if of_F else 1.0
    for j in range(n):
        # Over-relaxation only slows the ridge's part, which no two rows share.
        curvatures[j] += rho * F[j, 0] ** 2 + (RELAXATION - 1) * ridge[j]
        curvatures[j] = max(curvatures[j], EPS * rest / n)

    order, seed = np.empty(n, np.intp), np.zeros(1, np.uint64)
    u[0] = w[-1]
    sweeps = length = visits = 0
    overall = clearance = math.inf
    while overall > wanted and visits < _SLOW * n and sweeps < most_sweeps:
        complete = length == 0
        if complete:
            length = n
            for j in range(n):
                order[j] = j
        sweeps, visits = sweeps + 1, visits + length + n // 100  # The last is for `_last_weight`.
        length, worst = sweep(
            values, columns, firsts, stops, curvatures, y, floors, costs, goals, ridge, F,
            a, w, u, rho, order[:length], clearance, seed,
        )  # fmt: skip
        move = rho * (_last_weight(y, a, F[:, 0]) - u[0])
        w[-1] = u[0] = u[0] + move
        worst = max(worst, abs(move) * math.sqrt(of_F / n))
        clearance = CLEARANCE * worst
        if complete:
            overall, visits = worst, visits * (worst > overall / 2)
        if worst <= max(_RECHECK * overall, wanted):
            length = 0
    found.figures[k]["steps"], found.figures[k]["pivots"] = sweeps, 0


@vectorised
@borrowing
def _last_weight(y: Floats, a: Floats, column: Floats) -> float:
    """The entry of Σαx for this column."""
    total = 0.0
    for j in range(len(a)):
        total += y[j] * a[j] * column[j]
    return total
