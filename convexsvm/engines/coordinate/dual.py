"""The point of the dual, and its moves. engine.py has the symbols.

Step 2 puts the free rows on the margin. With K = XXᵀ on those rows, the changes solve

    (K + ridge)Δα + FΔu = y·shortfall,    Fᵀ(α + Δα) = q.

A few heavy columns of X make the largest eigenvalues of K. So the preconditioner has their share of
K exactly, and only the diagonal of the rest.

A multiplier that this takes past a bound is held there, and the others are solved for again.
Of two rows that are nearly copies, both go past when only one should. So a held row can be let go.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.coordinate import sweeps
from convexsvm.engines.standard_form import StandardForm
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
from convexsvm.numerics.conjugate_gradients import Bordered
from convexsvm.numerics.line_search import find_length
from convexsvm.numerics.products import product, weighted_sum

# Tuning: the sweeps.
_RHO = 0.1  # ρ, over a typical ‖x‖².
_QUICK = 0.65  # A sweep that shrinks the violation by this factor beats conjugate gradients.

# Tuning: the free rows.
_HEAVY = 0.6  # A heavy column weighs at least this share of a whole row.
_MOST_HEAVY = 400
_LEAST_REST = 0.1  # The share of a row's curvature that stays on the preconditioner's diagonal.
_MOST_PASSES = 4  # Solves, each with more multipliers held.
_CHECK_EVERY = 4  # Steps between looks at the bounds.
_OVERSHOOT = 15  # How far a may leave its bounds, in margins, over the residual.
_MOST_HALVINGS = 12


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
            self.u = start.classifier.free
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

        Given a `wanted` violation, it stops there, and goes on towards it while the sweeps are
        quick. Returns whether it got there.
        """
        form = self.form
        curvatures = self.curvatures + (sweeps.RELAXATION - 1) * self.ridge  # No rows share that.
        of_rows = curvatures, form.y, self.floors, form.costs, form.goals, self.ridge, form.F
        values, columns, starts = flat_rows(form.X)
        data = values, columns, starts[:-1], starts[1:], *of_rows
        before = worst = np.inf
        while (count > 0 or (wanted and worst < _QUICK * before)) and not self.run.exhausted():
            self.run.iterations += 1
            point, before = (self.a, self.w, self.u), worst
            kept, worst = sweeps.sweep(*data, *point, self.rho, rows, clearance, self._seed)
            rows, count = rows[:kept], count - 1
            clearance = min(clearance, worst * sweeps.CLEARANCE)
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
    """The free rows, and the change to their α and the new u that are found for them."""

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
        if step == 0 or step % _CHECK_EVERY:
            return False
        # Far outside the bounds the free set is wrong, and more accuracy would be wasted.
        overshoot = self._overshoot(self._change + more) * self._curvatures
        return bool(np.abs(overshoot).max() > _OVERSHOOT * size)

    def _wrongly_held(self) -> Indices:
        """The held rows that pull away from their bound by more than any other is still off."""
        if self._moving.all():
            return np.zeros(0, np.intp)
        shortfalls = self._shortfalls(self._change)
        pulls = np.where(self._is_nearer_floor(), shortfalls, -shortfalls)
        return np.flatnonzero(pulls > np.abs(self._moving * shortfalls).max())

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
        """Take as much of the change as raises the dual."""
        dual, a, y = self._dual, self._a, self._y
        shortfalls, excess = self._shortfalls(0 * a), dual.excess
        bounds = np.where(self._is_nearer_floor(), *self._bounds)
        end = np.where(self._moving > 0, a + y * self._change, bounds)
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            moved = end if length == 1 else a + length * (end - a)
            w_change = weighted_sum(self._X, y * (moved - a))
            new_excess = excess + (y * (moved - a)) @ self._F
            quadratic = float(w_change @ w_change + self._ridge @ (moved - a) ** 2)
            quadratic += dual.rho / len(a) * float(new_excess @ new_excess - excess @ excess)
            if self._moving.all() or shortfalls @ (moved - a) > quadratic / 2:
                dual.a[self._rows] = moved
                dual.w += w_change
                dual.u = dual.u + length * (self._u - dual.u)
                return
