"""The point of the dual, and the moves that need no linear system. engine.py has the symbols."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from convexsvm.engines.base import Run, Start
from convexsvm.engines.standard_form import StandardForm
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    flat_rows,
    squared_row_norms,
    take_rows,
)
from convexsvm.numerics.jit import fused, vectorised
from convexsvm.numerics.line_search import find_length
from convexsvm.numerics.products import product, weighted_sum

# Tuning.
_RHO = 0.1  # ρ, over a typical ‖x‖².
_RELAXATION = 1.3  # Of a step. Columns that all rows share make the exact one too cautious.
_CLEARANCE = 0.05  # A row is skipped if it rests on its bound by this share of the violation.
_HEAVY = 1.2  # A heavy column weighs at least as much as this many rows, and so is shared.
_MOST_HEAVY = 400


@vectorised
def _dense_dot(x: Floats, w: Floats) -> float:
    total = 0.0
    for j in range(len(w)):
        total += x[j] * w[j]
    return total


@fused
def _sweep(
    values: Floats,
    columns: Any,
    starts: Any,
    order: Indices,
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
    clearance: float,
) -> tuple[int, float]:
    """Move each row's multiplier in turn, updating a, w and u. X is given as `flat_rows`.

    Rows that rest on a bound by more than `clearance` are dropped from `order`. Returns how many
    remain, and the largest violation met.
    """
    kept = 0
    worst = 0.0
    for row in order:
        start, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        score = 0.0
        for j in range(len(u)):
            score += F[row, j] * u[j]
        if columns is None:
            score += _dense_dot(values[start:stop], w)
        else:
            for k in range(start, stop):
                score += values[k] * w[columns[k]]
        shortfall = goals[row] - y[row] * score - ridge[row] * a[row]
        if (a[row] == floors[row] and shortfall < -clearance) or (
            a[row] == costs[row] and shortfall > clearance
        ):
            continue
        order[kept] = row
        kept += 1
        moved = min(max(a[row] + shortfall / curvatures[row], floors[row]), costs[row])
        if moved != a[row]:
            worst = max(worst, abs(shortfall))
            change = y[row] * (moved - a[row])
            a[row] = moved
            for j in range(len(u)):
                u[j] += rho * change * F[row, j]
            for k in range(start, stop):
                w[k - start if columns is None else np.uint64(columns[k])] += change * values[k]
    return kept, worst


class Dual:
    """The multipliers `a`, with the `w` and `u` that go with them.

    Attributes:
        floors: The lower bounds on a. They are 0 unless they are given.
        curvatures: The dual's second derivative in each aᵢ, with its sign changed.
    """

    def __init__(
        self, form: StandardForm, start: Start | None, run: Run, floors: Floats | None = None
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
        self.rho = _RHO * typical
        self.curvatures = np.maximum(squares + self.rho * squared_row_norms(form.F), EPS * typical)
        self._generator = np.random.default_rng(0)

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

    def sweep(self, rows: Indices, count: int, clearance: float) -> None:
        """Sweep `count` times over these rows, skipping those that are so far from moving."""
        form = self.form
        data = (self.curvatures / _RELAXATION, form.y, self.floors, form.costs, form.goals, self.ridge, form.F)
        for _ in range(count):
            if self.run.exhausted():
                return
            self.run.iterations += 1
            self._generator.shuffle(rows)
            point = (self.a, self.w, self.u)
            kept, worst = _sweep(*flat_rows(form.X), rows, *data, *point, self.rho, clearance)
            rows = rows[:kept]
            clearance = min(clearance, worst * _CLEARANCE)
            self.u += self.rho * self.excess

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
