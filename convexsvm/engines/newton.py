"""The engine for the linear kernel: an augmented Lagrangian, minimised by semismooth Newton steps.

A round minimises ½‖w‖² + Σ ψᵢ(aᵢ + σ(1 − mᵢ))/σ, where ψᵢ′ clips to [0, cᵢ]. That is the hinge
with its corner rounded off, and the clipped values are the next round's multipliers. The function
is piecewise quadratic, so Newton's method with an exact line search ends on its exact minimum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convexsvm.engines import newton_rows
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.model.classifiers import Classifier
from convexsvm.model.instance import Instance
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import EPS, Floats, Mask, Matrix, squared_row_norms
from convexsvm.numerics.products import product, second_moments, weighted_sum

_MOST_ROUNDS = 80
_MOST_STEPS = 100
GROWTH = 4.0
INEXACT = 0.01
START = 1e3


@dataclass(eq=False)
class _Rows:
    """Some rows of the problem, with each multiplier before it is clipped."""

    X: Matrix
    y: Floats
    costs: Floats
    unclipped: Floats

    def pull(self, weights: Floats) -> Floats:
        """Σ weights[i]·(xᵢ, 1)."""
        return np.append(weighted_sum(self.X, weights), weights.sum())

    def rates(self, direction: Floats) -> Floats:
        """How fast each margin changes along a direction in (w, b)."""
        return self.y * (product(self.X, direction[:-1]) + direction[-1])


class _Curvature:
    """Σ(x, 1)(x, 1)ᵀ over the unclipped rows, kept up to date from the rows that change."""

    def __init__(self, instance: Instance) -> None:
        self._X, self._intercept = instance.X, instance.intercept
        self._included = np.zeros(instance.n, bool)
        self._moments = np.zeros((instance.d + 1, instance.d + 1))
        self._count = self._churn = 0

    def update(self, members: np.ndarray | None, free: Mask) -> None:
        """`members` are the rows that `free` describes. They include all rows in the sum."""
        held = self._included if members is None else self._included[members]
        changed = np.flatnonzero(held != free)
        if len(changed) == 0:
            return
        joining = free[changed]
        changed = changed if members is None else members[changed]
        self._included[changed] = joining
        self._count += 2 * int(joining.sum()) - len(changed)
        self._churn += len(changed)
        # Subtraction leaves the rounding of the rows that left, so the sum is renewed at times.
        if len(changed) >= self._count or self._churn > 30 * self._count or self._count < 100:
            self._moments = second_moments(self._X, np.flatnonzero(self._included))
            self._churn = 0
        else:
            self._moments += second_moments(self._X, changed[joining])
            self._moments -= second_moments(self._X, changed[~joining])

    def newton_step(self, gradient: Floats, sigma: float) -> Floats:
        hessian = sigma * self._moments
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal[:-1] += 1.0
        diagonal[-1] = max(diagonal[-1], sigma)  # With no free row, nothing curves b.
        if self._intercept:
            return -cholesky.solve(cholesky.factorise(hessian)[0], gradient)
        return np.append(-cholesky.solve(cholesky.factorise(hessian[:-1, :-1])[0], gradient[:-1]), 0)


class _Solver:
    def __init__(self, instance: Instance, start: Candidate | None, run: Run) -> None:
        self.instance, self.run = instance, run
        self.theta, self.a = np.zeros(instance.d + 1), np.zeros(instance.n)
        self.curvature = _Curvature(instance)
        sample = instance.X[:: max(1, instance.n // 500)]
        unit = 1 / (float(squared_row_norms(sample).mean()) or 1.0)
        self.sigma = min(float(instance.costs.max()) / 2, START * unit)
        if start is not None and start.multipliers is not None and start.multipliers.any():
            self.theta = np.append(start.classifier.coefficients, start.classifier.offset)
            self.a = np.minimum(start.multipliers, instance.costs)
            self.sigma = 8 * float(self.a.max())
        self.all = _Rows(instance.X, instance.y, instance.costs, self.a)
        self.margins = self.all.rates(self.theta)

    def descend(self, rows: _Rows, members: np.ndarray | None, outside: Floats, enough: float) -> bool:
        """Newton steps on some rows, beside a fixed pull from the rest. True at the exact minimum."""
        signed, free = np.empty(len(rows.y)), np.zeros(len(rows.y), bool)
        newton_rows.clip(rows.unclipped, rows.y, rows.costs, signed, free)
        start = self.a if members is None else self.a[members]
        for _ in range(_MOST_STEPS):
            if self.run.exhausted():
                break
            self.run.iterations += 1
            gradient = -(rows.pull(signed) + outside)
            gradient[:-1] += self.theta[:-1]
            self.curvature.update(members, free)
            direction = self.curvature.newton_step(gradient, self.sigma)
            slope = float(gradient @ direction)
            if not slope < 0:
                return True
            rates = rows.rates(direction)
            bend = float(direction[:-1] @ direction[:-1])
            length = newton_rows.line_search(rows.unclipped, rates, rows.costs, self.sigma, slope, bend)
            self.theta = self.theta + length * direction
            rows.unclipped -= (length * self.sigma) * rates
            crossed = newton_rows.clip(rows.unclipped, rows.y, rows.costs, signed, free)
            if not crossed and abs(length - 1) < 1e-3:
                return True
            moved = np.abs(signed) - start
            if -slope * max(length, 1.0) * self.sigma <= enough * float(moved @ moved):
                break
        return False

    def round(self) -> tuple[bool, float]:
        costs = self.instance.costs
        self.all.unclipped = self.a + self.sigma * (1 - self.margins)
        exact = self.descend(self.all, None, np.zeros(len(self.theta)), INEXACT)
        updated = np.clip(self.all.unclipped, 0.0, costs)
        change = float(np.abs(updated - self.a).max()) / self.sigma
        self.a, self.margins = updated, self.all.rates(self.theta)
        return exact, change

    def relative_gap(self) -> float:
        w, shortfalls = self.theta[:-1], 1 - self.margins
        residual = self.all.pull(self.all.y * self.a)[:-1] - w
        half_norm, gap = float(w @ w) / 2, float(residual @ residual) / 2
        if self.instance.hard:
            gap += float(self.a @ np.abs(shortfalls)) + 2 * half_norm * max(shortfalls.max(), 0.0)
            return min(gap / half_norm, 1.0) if half_norm else 1.0
        losses = float(self.instance.costs @ np.maximum(shortfalls, 0.0))
        gap += float(self.instance.loss.gap(self.margins, self.a, self.instance.costs).sum())
        return gap / (half_norm + losses)

    def diverging(self) -> bool:
        """Whether the multipliers of a hard margin have become a witness in all but rounding."""
        if not self.instance.hard or self.margins.min() > 0 or not self.a.any():
            return False
        sums = self.all.pull(self.all.y * self.a)[:-1]
        return bool((np.abs(sums) <= 1e-9 * self.a.sum() * self.instance.column_magnitudes).all())


def _solve(instance: Instance, start: Candidate | None, run: Run) -> Candidate:
    solver = _Solver(instance, start, run)
    status = "stalled"
    best, best_gap, since_best = (solver.theta, solver.a), math.inf, 0
    for _ in range(_MOST_ROUNDS):
        before = run.iterations
        exact, change = solver.round()
        gap = solver.relative_gap()
        run.report(gap)
        since_best = 0 if gap < best_gap / 2 or best_gap > 1e-2 else since_best + 1
        if gap <= best_gap or best_gap > 0.5:
            best, best_gap = (solver.theta, solver.a), gap
        if gap <= run.tol / 4 and exact:
            status = "converged"
            break
        if solver.diverging():
            status = "diverging"
            break
        size = float(instance.column_magnitudes @ np.abs(solver.theta[:-1])) + 1
        if run.exhausted() or since_best >= 4 or (change <= EPS * size and exact):
            break
        solver.sigma *= GROWTH if run.iterations - before > 2 else GROWTH**2
    theta, a = best
    return Candidate(Classifier(theta[:-1].copy(), float(theta[-1])), a, run.stopped_by or status)


def _refusal(instance: Instance, run: Run) -> str | None:
    if not instance.linear:
        return "it takes only the linear kernel"
    if instance.constraints:
        return "it cannot take constraints"
    if 40.0 * (instance.d + 1) ** 2 > max(run.memory, 1e6):
        return f"its {instance.d} × {instance.d} matrices do not fit the memory budget"
    return None


ENGINE = Engine("newton", _solve, _refusal)
