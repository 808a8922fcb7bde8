"""The engine for sparse, wide data: dual coordinate descent, finished by conjugate gradients.

Problem
    The dual of the linear hinge: maximise Σaᵢ − ½‖w‖², where w = Σαᵢxᵢ, subject to 0 ≤ aᵢ ≤ cᵢ
    and, with an intercept, Σαᵢ = 0. This header is written for two classes. The code takes any
    standard form (standard_form.py), where each 1 is a goal, b is u, and Σα is Fᵀα − q.
    A ridge rᵢ is added to ‖xᵢ‖², and rᵢaᵢ to mᵢ.

Symbols
    mᵢ, cᵢ, aᵢ, αᵢ and *free* are those of `engines.base`.
    1 − mᵢ   the row's *shortfall*, which is the derivative in aᵢ of the dual less b·Σα
    ρ        the weight of a penalty −½ρ(Σα)², which with −b·Σα enforces Σα = 0 (the method of
             multipliers). It has no effect with no intercept
    A row's *violation* is its shortfall if aᵢ = 0, minus that if aᵢ = cᵢ, and its size if free.

Steps
    1. Sweep over the rows in random order. Set aᵢ ← clip(aᵢ + ω(1 − mᵢ)/(‖xᵢ‖² + ρ), 0, cᵢ).
       ω = 1 gives the best value with the others fixed, and a little more converges sooner
       (*over-relaxation*). Add Δαᵢxᵢ to w, and ρΔαᵢ to b. Skip from now on a row that is firmly
       on a bound (*shrinking*). After the sweep, add ρΣα to b. Repeat a few times.
    2. Sweeps find the free rows quickly, but their values slowly. So once the violations are
       small or have stalled, solve mᵢ = 1 on those rows, with Σα = 0, by conjugate gradients.
    3. Compute every row's violation, take back the rows that were skipped wrongly, and go to 1.

Stopping rule
    Stop when the largest violation is so small that the estimated relative gap is well below the
    tolerance, or is only rounding. Give up if it stops halving.

Source
    Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
    linear SVM" (2008), as LIBLINEAR implements its Algorithm 3 in `solve_l2r_l1l2_svc`.

Differs
    The source has no constraint Σα = 0, so its b can only be the penalised weight of a constant
    feature. Step 2 is ours too.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from convexsvm.engines.base import (
    Candidate,
    Engine,
    OuterLoop,
    Run,
    hinge_or_its_square,
    linear_only,
)
from convexsvm.engines.standard_form import StandardForm, estimated_gap, in_standard_form
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Mask,
    Matrix,
    flat_rows,
    squared_row_norms,
    take_rows,
)
from convexsvm.numerics.cholesky import woodbury_solver
from convexsvm.numerics.iterative import Bordered, find_length
from convexsvm.numerics.jit import fused, instruction, vectorised
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.terms import Iterates, Terms

# Tuning: a sweep.
_RELAXATION = 1.3  # ω. Columns that all rows share make the exact step too cautious.
_CLEARANCE = 0.05  # A row is skipped if it rests on its bound by this share of the violation.
_RHO = 0.1  # ρ, over a typical ‖x‖².

# Tuning: the rounds. Each is one pass through steps 1 to 3.
_PATIENCE = 13  # Rounds in which the violation fails to halve.
_SWEEPS = 7
_SMALL_VIOLATION = 0.015  # Below it, the free rows are worth solving for.
_FEW_FREE = 10  # With fewer free rows, b needs a move of its own.
_LARGE_COST = 10  # From this c‖x‖², copies with opposite labels are worth looking for.

# Tuning: conjugate gradients.
_REDUCTION = 0.02  # Of the residual, in one round.
_FINE = 1e-3  # Below this violation, one round goes all the way.

# Correctness.
_ROUNDING = 1e3 * EPS  # The error to expect in a margin.
SPARE = 1e3  # With a ridge the gap is the square of the error in w, so it must be this much less.

# Tuning: the free rows.
_HEAVY = 0.6  # A heavy column weighs at least this share of a whole row.
_MOST_HEAVY = 400
_LEAST_REST = 0.1  # The share of a row's curvature that stays on the preconditioner's diagonal.
_MOST_PASSES = 4  # Solves, each with more multipliers held.
_OVERSHOOT = 15  # How far a may leave its bounds, in margins, over the residual.

# Tuning: a member of a batch.
_LAST_COLUMN_RHO = 0.05  # That column's part in the curvature, beside that of the others.
_RECHECK = 0.04  # The factor by which the violation falls before all rows are taken back.
_SLOW = 15  # It is slow if it takes the work of so many full sweeps to halve its violation.

_MULTIPLIER = np.uint64(6364136223846793005)  # Knuth's, for a linear congruential generator.


def _solve(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    dual = Dual(form, start, run)
    if form.plain and _LARGE_COST < form.costs.max() * form.points.diagonal.mean() < math.inf:
        dual.cancel_opposite_copies()
    rows = (form.costs > 0).nonzero()[0]
    violation = math.inf
    wanted = run.tol if form.ridge is None else math.sqrt(run.tol / SPARE)
    status = "stalled"
    rounds = OuterLoop(run, _PATIENCE, far=math.inf)
    for _ in rounds:
        is_enough = dual.sweep(rows, _SWEEPS, violation, wanted)  # Step 1.
        if form.n_pairs and form.only_b:
            dual.cancel_sides()

        if (violation <= _SMALL_VIOLATION and not is_enough) or rounds.idle > 1:  # Step 2.
            solve_free_rows(dual, _REDUCTION * (violation > _FINE), max(wanted / 4, _ROUNDING))

        shortfalls = dual.shortfalls()  # Step 3.
        if form.only_b and len(dual.free) < _FEW_FREE and _imbalance(dual) > _ROUNDING:
            shortfalls = dual.move_b(shortfalls)
        violations = dual.violations(shortfalls)
        violation = max(float(violations.max()), _imbalance(dual))
        rows = (violations > -2 * violation).nonzero()[0]  # The others are firmly on a bound.
        wanted = _wanted_violation(dual, shortfalls, violation)
        if violation <= max(wanted, 4 * _ROUNDING):
            status = "converged"
            break
        rounds.record(violation)
    classifier = Classifier(dual.w, float(dual.u[-1]), dual.u[:-1])
    return Candidate(classifier, dual.a, run.stopped_by or status, settled=status == "converged")


def _imbalance(dual: Dual) -> float:
    """The largest violation of Fᵀα = q, beside Σa."""
    return float(np.abs(dual.excess).max() / (dual.a.sum() + dual.form.q.sum() or 1.0))


def _wanted_violation(dual: Dual, shortfalls: Floats, violation: float) -> float:
    """The violation at which the gap will be well within the tolerance. This also reports the gap.

    The gap falls in proportion to the violation, or with a ridge, to its square.
    """
    form, run = dual.form, dual.run
    objective = float(dual.a @ (form.goals - dual.ridge * dual.a / 2) - dual.w @ dual.w / 2)
    if form.ridge is not None and form.n == form.n_terms:
        counted = (dual.violations(shortfalls) > 0) & (form.ridge > 0)
        gap = float(np.sum(shortfalls[counted] ** 2 / form.ridge[counted])) / 2
        gap /= abs(objective) or 1.0
        wanted = math.sqrt(run.tol / SPARE) * min(violation / math.sqrt(gap or 1.0), 1.0)
    else:
        gap = estimated_gap(shortfalls, dual.a, form.costs, objective)
        wanted = run.tol * min(violation / (2 * gap), 1.0) if gap > 0 else run.tol
    run.report(min(gap, 1.0))
    return wanted


class Dual:
    """The multipliers `a`, with the `w` and `u` that go with them.

    Attributes:
        floors: The lower bounds on a. They are 0 unless they are given.
        curvatures: The dual's second derivative in each aᵢ, with its sign changed.
    """

    def __init__(
        self, form: StandardForm, start: Candidate | None, run: Run, floors: Floats | None = None
    ) -> None:
        self.form = form
        self.run = run
        self.floors = np.zeros(form.n) if floors is None else floors
        self.ridge = np.zeros(form.n) if form.ridge is None else form.ridge
        self.a = np.zeros(form.n)
        self.w = np.zeros(form.d)
        self.u = np.zeros(len(form.q))
        if start is not None and start.multipliers is not None:
            self.a = start.multipliers.copy()
            self.w = weighted_sum(form.X, form.y * self.a)
            self.u = start.classifier.u
        squares = form.points.diagonal + self.ridge
        typical = float(squares[: form.n_terms].mean()) or 1.0
        self.rho = _RHO * (float(form.points.diagonal[: form.n_terms].mean()) or typical)
        self.curvatures = np.maximum(squares + self.rho * squared_row_norms(form.F), EPS * typical)
        self._seed = np.zeros(1, np.uint64)

    @property
    def free(self) -> Indices:
        """The rows whose multipliers are strictly between their bounds."""
        return ((self.a > self.floors) & (self.a < self.form.costs)).nonzero()[0]

    @property
    def excess(self) -> Floats:
        """Fᵀα − q."""
        return np.asarray(self.a @ self.form.dual_set.E - self.form.q)

    @cached_property
    def heavy_columns(self) -> Matrix:
        """The columns of X that weigh most in the first free rows, such as the common words."""
        X, rows = self.form.X, self.free
        if self.form.ridge is not None:  # The system is then well enough conditioned without them.
            return np.zeros((self.form.n, 0))
        weights = weighted_sum(take_rows(X, rows) ** 2, 1 / self.curvatures[rows])
        heavy = np.flatnonzero(weights > _HEAVY)
        heaviest = heavy[np.argsort(-weights[heavy])[: min(_MOST_HEAVY, len(rows) // 2)]]
        return X[:, np.sort(heaviest)]

    def shortfalls(self) -> Floats:
        """Each row's shortfall."""
        form = self.form
        scores = product(form.X, self.w) + np.dot(form.F, self.u)
        return np.asarray(form.goals - form.y * scores - self.ridge * self.a)

    def violations(self, shortfalls: Floats) -> Floats:
        """Each row's violation, which is negative if it rests on its bound with room to spare."""
        if_rising = np.where(self.a < self.form.costs, shortfalls, -np.inf)
        return np.maximum(if_rising, np.where(self.a > self.floors, -shortfalls, -np.inf))

    def sweep(self, rows: Indices, count: int, clearance: float, wanted: float = 0.0) -> bool:
        """Sweep `count` times over these rows, skipping those that are so far from moving.

        Returns whether it has stopped early, at the `wanted` violation.
        """
        form = self.form
        # Over-relaxation only slows the ridge's part, which no two rows share.
        curvatures = self.curvatures + (_RELAXATION - 1) * self.ridge
        of_rows = curvatures, form.y, self.floors, form.costs, form.goals, self.ridge, form.F
        values, columns, starts = flat_rows(form.X)
        data = values, columns, starts[:-1], starts[1:], *of_rows
        for _ in range(count):
            if self.run.exhausted():
                break
            self.run.iterations += 1
            point = self.a, self.w, self.u
            kept, worst = sweep(*data, *point, self.rho, rows, clearance, self._seed)
            rows = rows[:kept]
            clearance = min(clearance, worst * _CLEARANCE)
            move = self.rho * self.excess
            self.u += move
            if max(worst, np.abs(move).max()) < wanted:
                return True
        return False

    def cancel_opposite_copies(self) -> None:
        """Raise the multipliers of copies with opposite labels together, as far as they can go.

        That leaves w as it is, and sweeps would take about cᵢ‖xᵢ‖² steps to get there.
        """
        form = self.form
        sides = 2 * form.points.originals + (form.y > 0)
        room = form.costs - self.a
        totals = np.bincount(sides, room, 2 * form.n)
        shares = totals[sides ^ 1] / np.maximum(totals[sides], 1e-300)
        self.a = np.where(shares >= 1, form.costs, self.a + np.minimum(shares, 1.0) * room)

    def cancel_sides(self) -> None:
        """Lower the multipliers of a regression row's two terms together, until one is 0.

        That leaves w as it is and cannot lower the dual. Two free terms on one point would make
        the free rows' system singular.
        """
        sides = self.a[: 2 * self.form.n_pairs].reshape(2, -1)
        sides -= sides.min(axis=0)

    def move_b(self, shortfalls: Floats) -> Floats:
        """Move b to where one step on every row at once would restore the equality.

        If few rows are free, as at a tiny C, adding ρΣα to b would take too long to get there.
        Returns the new shortfalls.
        """
        form, excess = self.form, float(self.excess[0])
        rates = np.sign(excess) * form.dual_set.E[:, 0]

        def derivatives(length: float) -> tuple[float, float]:
            moved = self.a + (shortfalls - length * rates) / self.curvatures
            inside = (moved > 0) & (moved < form.costs)
            change = np.clip(moved, 0.0, form.costs) - self.a
            return -abs(excess) - float(rates @ change), float(np.sum(inside / self.curvatures))

        slope = derivatives(0.0)[0]
        length = find_length(derivatives, slope, accuracy=0.01) if slope < 0 else 0.0
        self.u = self.u + np.sign(excess) * length
        return np.asarray(shortfalls - length * rates)


def solve_free_rows(dual: Dual, reduction: float, floor: float) -> None:
    """Bring the free rows' largest shortfall down by the factor `reduction`, or to `floor`."""
    if len(dual.free):
        face = _Face(dual)
        face.solve(reduction, floor)
        face.advance()


class _Face:
    """Step 2: the change to the free rows' α, and the new u, that put those rows on the margin.

    With K = XXᵀ on the free rows, the changes solve

        (K + ridge)Δα + FΔu = y·shortfall,    Fᵀ(α + Δα) = q.

    A few heavy columns of X make the largest eigenvalues of K. So the preconditioner has their
    share of K exactly, and only the diagonal of the rest.

    A multiplier that this takes past a bound is held there, and the others are solved for again.
    Of two rows that are nearly copies, both go past when only one should. So one can be let go.
    """

    def __init__(self, dual: Dual) -> None:
        form, rows = dual.form, dual.free
        self._dual, self._rows = dual, rows
        self._X, self._y, self._F = take_rows(form.X, rows), form.y[rows], form.F[rows]
        self._a, self._ridge = dual.a[rows], dual.ridge[rows]
        self._bounds = dual.floors[rows], form.costs[rows]
        self._curvatures = dual.curvatures[rows]
        self._moving = np.ones(len(rows))  # 0 for a multiplier that has been held.
        self._change, self._u = np.zeros(len(rows)), dual.u
        self._target = 0.0

    def _shortfalls(self, change: Floats) -> Floats:
        """The rows' shortfalls after this change to α, at the new u."""
        w = self._dual.w + weighted_sum(self._X, change) if change.any() else self._dual.w
        margins = self._y * (product(self._X, w) + self._F @ self._u + self._ridge * change)
        return np.asarray(self._dual.form.goals[self._rows] - margins - self._ridge * self._a)

    def _overshoot(self, change: Floats) -> Floats:
        """How far this change to α takes each a past its bounds."""
        moved = self._a + self._y * change
        return np.asarray(moved - np.clip(moved, *self._bounds))

    def _multiply(self, change: Floats) -> Floats:
        self._dual.run.iterations += 1
        image = product(self._X, weighted_sum(self._X, change))
        return np.asarray(self._moving * image + self._ridge * change)

    def _is_done(self, step: int, more: Floats, residual: Floats) -> bool:
        size = float(np.abs(residual).max())
        if size <= self._target or step > 100 + len(more) // 2 or self._dual.run.exhausted():
            return True
        if step == 0:
            return False
        # Far outside the bounds the free set is wrong, and more accuracy would be wasted.
        overshoot = self._overshoot(self._change + more) * self._curvatures
        return bool(np.abs(overshoot).max() > _OVERSHOOT * size)

    def _wrongly_held(self) -> Indices:
        """The held rows whose violation is more than that of any row which is still moving."""
        if self._moving.all():
            return np.zeros(0, np.intp)
        shortfalls = self._shortfalls(self._change)
        violations = np.where(self._is_nearer_floor(), shortfalls, -shortfalls)
        return np.flatnonzero(violations > np.abs(self._moving * shortfalls).max())

    def _is_nearer_floor(self) -> Mask:
        end, (lower, upper) = self._a + self._y * self._change, self._bounds
        return np.asarray(end - lower < upper - end)

    def solve(self, reduction: float, floor: float) -> None:
        """Find the change and the new u."""
        heavy = take_rows(self._dual.heavy_columns, self._rows)
        rest = self._curvatures - squared_row_norms(heavy)
        precondition = woodbury_solver(np.maximum(rest, _LEAST_REST * self._curvatures), heavy)
        moving = self._moving
        for _ in range(_MOST_PASSES):
            system = Bordered(lambda r: moving * precondition(r), moving[:, None] * self._F)
            excess = self._dual.excess + self._change @ self._F
            if excess.any():
                self._change += system.solve(0 * moving, -excess)[0]
            residual = moving * self._y * self._shortfalls(self._change)
            self._target = self._target or max(reduction * float(np.abs(residual).max()), floor)
            more, u_change = system.refine(self._multiply, residual, self._is_done)
            self._change += more
            self._u = self._u + u_change
            overshoot = moving * self._overshoot(self._change)
            released = self._wrongly_held()
            if not (overshoot.any() or len(released)):
                return
            moving[overshoot != 0], moving[released] = 0.0, 1.0
            self._change -= self._y * overshoot

    def advance(self) -> None:
        """Make the change, unless holding some rows has kept it from raising the dual."""
        dual, a, y = self._dual, self._a, self._y
        bounds = np.where(self._is_nearer_floor(), *self._bounds)
        moved = np.where(self._moving > 0, a + y * self._change, bounds)
        w_change, excess = weighted_sum(self._X, y * (moved - a)), dual.excess
        new_excess = excess + (y * (moved - a)) @ self._F
        quadratic = float(w_change @ w_change + self._ridge @ (moved - a) ** 2)
        quadratic += dual.rho / len(a) * float(new_excess @ new_excess - excess @ excess)
        if self._moving.all() or self._shortfalls(0 * a) @ (moved - a) > quadratic / 2:
            dual.a[self._rows], dual.u = moved, self._u
            dual.w += w_change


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
def _dot(values: Floats, columns: Any, start: Any, stop: Any, w: Floats) -> float:
    """The product of w with the row that is stored from `start` to `stop`."""
    total = 0.0
    for k in range(start, stop):
        total += values[k] * w[k - start if columns is None else np.uint64(columns[k])]
    return total


@fused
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
        step = shortfall * (_RELAXATION / curvatures[row])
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
    """Sweep over member k until its violation is at most `wanted`. Its w must be Σαx to begin.

    A member of a batch has no intercept and gets no conjugate gradients, so it is left where it is
    as soon as the sweeps turn out to be slow.

    Its last column is often a constant, which stands for a penalised intercept and halves every
    step. So that column's weight is treated like b: it takes only a share ρ of each change, and
    after each sweep it moves that share of the way to its entry of Σαx.
    """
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
    rho = min(_LAST_COLUMN_RHO * rest / of_F, 1.0) if of_F else 1.0
    for j in range(n):
        curvatures[j] += rho * F[j, 0] ** 2 + (_RELAXATION - 1) * ridge[j]  # As in `Dual.sweep`.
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
        clearance = _CLEARANCE * worst
        if complete:
            overall, visits = worst, visits * (worst > overall / 2)
        if worst <= max(_RECHECK * overall, wanted):
            length = 0
    found.figures[k]["steps"], found.figures[k]["pivots"] = sweeps, 0


@vectorised
def _last_weight(y: Floats, a: Floats, column: Floats) -> float:
    """The entry of Σαx for this column."""
    total = 0.0
    for j in range(len(a)):
        total += y[j] * a[j] * column[j]
    return total


def _refusal(form: Form, run: Run) -> str | None:
    return linear_only(form) or hinge_or_its_square(form, run)


ENGINE = Engine("coordinate", partial(in_standard_form, _solve), _refusal)
