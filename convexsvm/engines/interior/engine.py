"""The interior-point method of path.py in float64, for the hinge or its square and a linear model.

It takes any built-in penalty. It is for problems with no curvature to speak of, such as the ℓ₁
hinge, which is a linear program. Its answer is near the optimum but not on it, so a Newton engine
finishes from there.

Steps
    1. Start with each multiplier in the middle of its box.
    2. Follow the central path. Each step factorises a matrix with a row for each column of the data
       or for each of its rows, whichever are fewer.
    3. Put on its bound each multiplier whose distance from it is falling faster than its slack. Set
       to 0 each weight whose ℓ₁ multiplier stays inside its box.

Stopping rule
    The estimated relative gap is tiny, or has stalled (outer_loop.py).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.interior.path import CentralPath, Point
from convexsvm.engines.outer_loop import OuterLoop
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats, scale_columns, stack_columns, take_rows, to_dense
from convexsvm.numerics.conjugate_gradients import Bordered
from convexsvm.numerics.moments import Moments
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import SquaredHinge, SquaredShortfall, is_ramp

# Tuning.
_ACCURACY = 1e-10  # Of the relative gap.
_PATIENCE = 3  # Steps in which a gap fails to halve,
_SMALL_GAP = 1e-6  # once it is this small.
_MOST_UNEVEN = 5000  # Columns.
_USUAL_STEPS = 20
_DAMPING = 1e-11  # Of Δw, beside one row's curvature. Else w drifts along dependent columns.


def takes(form: Form, run: Run, n_columns: int | None = None) -> bool:
    """Whether the problem is of the header's kind, and fits the memory with so many columns."""
    piecewise = is_ramp(form.loss) or type(form.loss) in (SquaredHinge, SquaredShortfall)
    d = form.d if n_columns is None else n_columns
    side = form.n + 2 * len(form.affine) if _is_wide(form, d) else d + form.n_free
    return form.linear and piecewise and not form.hard and run.holds_newton_matrices(side)


def _is_wide(form: Form, d: int) -> bool:
    """Whether to eliminate w. That needs a penalty on it, and columns that can be added up."""
    penalised = bool(form.penalty.l1 or form.penalty.l2)
    return d > form.n and penalised and not (d <= _MOST_UNEVEN and form.points.is_uneven)


def work(n: int, d: int) -> float:
    """About how many multiplications a solve takes, for so many rows and columns."""
    return _USUAL_STEPS * min(n, d) ** 2 * (max(n, d) + min(n, d) / 3)


def worth_in_newton_steps(form: Form, run: Run) -> float:
    """After how many steps a Newton engine that is still far off should give way to this method.

    Those steps are the cheaper, since each adds only the rows that change sides to its matrix.
    But where most rows end on the margin, hundreds may be needed to find them.
    """
    return _USUAL_STEPS * (1.5 + 2 * form.n / form.d) if takes(form, run) else math.inf


def solve(
    form: Form,
    run: Run,
    *,
    snapped: bool = True,
    is_futile: Callable[[Floats, float], bool] = lambda a, gap: False,
) -> Candidate:
    """A point near the optimum.

    Args:
        snapped: Whether to take step 3, which moves the objective by more than the gap.
        is_futile: It is shown each step's multipliers and relative gap, and can end the steps.
    """
    standardised = Standardised(form, hinge=False)
    system = _System(form, standardised.form)
    z = np.where(system.upper < np.inf, (system.lower + system.upper) / 2, system.typical)
    path = CentralPath(system, system, form.d + form.n_free, z, form.margin_unit)

    def multipliers(z: Floats) -> Floats:
        a = np.bincount(system.rows, z[: len(system.rows)], standardised.form.n)
        return standardised.multipliers(a)

    steps = OuterLoop(run, _PATIENCE, _SMALL_GAP)
    best = path.point, path.point
    for _ in steps:
        if run.exhausted():
            break
        before = path.point
        path.advance()
        run.iterations += 1
        w = path.point.theta[: form.d]
        size = path.size + form.penalty.l2 * float(w @ w)
        error = max(float(path.point.complementarity) / (size or 1.0), path.infeasibility)
        if steps.record(error):
            best = before, path.point
        run.report(min(error, 1.0))
        if not error > _ACCURACY or is_futile(multipliers(path.point.z), error):
            break
    theta, z = _on_bounds(path, *best, len(system.rows)) if snapped else best[1][:2]
    classifier = standardised.classifier(Classifier.from_theta(theta, form.n_free))
    status = run.stopped_by or ("converged" if steps.least <= _ACCURACY else "stalled")
    return Candidate(classifier, multipliers(z), status)


def _on_bounds(path: CentralPath, before: Point, last: Point, n: int) -> tuple[Floats, Floats]:
    """θ and z after step 3. The first n terms are rows, and any others are the weights'."""
    reached = last.distances / before.distances < last.slacks / before.slacks
    theta, z, inside = last.theta.copy(), last.z.copy(), np.ones(len(last.z), bool)
    z[path.owners[reached]], inside[path.owners[reached]] = path.bounds[reached], False
    theta[np.flatnonzero(inside[n:])] = 0.0
    return theta, z


class _System:
    """The `Boxes` and the `Equations` of the standard form's rows, and then of any ℓ₁ terms.

    Attributes:
        rows: Those with a cost. The others have no term.
        typical: The size of a multiplier.
    """

    def __init__(self, original: Form, form: Form) -> None:
        self.rows = rows = np.flatnonzero(form.costs)
        self._X, self._y, self._F = take_rows(form.X, rows), form.y[rows], form.F[rows]
        self._q, self._l2, self._d = form.q, original.penalty.l2, form.d
        costs, is_term = form.costs[rows], rows < original.n
        slope = original.loss_unit / original.margin_unit
        self.typical = float(costs[costs < np.inf].mean()) * slope
        l1 = np.full(form.d * bool(original.penalty.l1), original.penalty.l1)
        upper = np.full(len(rows), np.inf)
        upper[is_term] = original.multiplier_range[1][rows[is_term]]
        self.lower, self.upper = np.append(0 * rows, -l1), np.append(upper, l1)
        self._goals = np.append(form.goals[rows] + original.corner * is_term, 0 * l1)
        self._ridge = np.append(original.smooth * 0.5 / costs, 0 * l1)
        damping = 0.0 if len(l1) or self._l2 else _DAMPING * self.typical / original.margin_unit
        self._damping = damping * form.column_magnitudes**2
        self._moments = None
        if not _is_wide(original, form.d):
            only_b = bool((self._F == 1).all()) or not self._F.any()  # Moments adds b's column.
            Z = self._X if only_b else stack_columns([self._X, self._F])
            self._moments = Moments(Z, np.ones(Z.shape[1], bool))

    def derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        return self._goals - self._ridge * z, self._ridge

    def values(self, theta: Floats, z: Floats) -> Floats:
        w, u = theta[: self._d], theta[self._d :]
        margins = self._y * (product(self._X, w) + np.dot(self._F, u))
        return np.append(margins, w[: len(z) - len(margins)])

    def prepare(self, H: Floats) -> None:
        n = len(self.rows)
        self._H = H
        diagonal = self._l2 + (1 / H[n:] if len(H) > n else np.zeros(self._d))
        self._solve = (self._in_weights if self._moments else self._in_multipliers)(diagonal)

    def step(self, theta: Floats, z: Floats, r: Floats) -> tuple[Floats, Floats]:
        n = len(self.rows)
        of_w, of_u = -self._l2 * theta[: self._d], -self._q
        if len(z) > n:
            of_w += z[n:] + r[n:] / self._H[n:]
        change, of_a = self._solve(z[:n], r[:n], of_w, of_u)
        return change, np.append(of_a, (r[n:] - change[: len(z) - n]) / self._H[n:])

    def _in_weights(self, diagonal: Floats) -> Callable[..., tuple[Floats, Floats]]:
        """Eliminate Δa, which leaves the matrix diag + AᵀH⁻¹A."""
        moments, H = self._moments, self._H[: len(self.rows)]
        assert moments is not None
        moments.upper.fill(0.0)
        moments.add(np.arange(len(H)), 1 / H)
        size = self._d + len(self._q)
        extra = np.append(diagonal + self._damping, np.zeros(len(self._q)))
        factor = cholesky.factorise(moments.upper[:size, :size], extra)[0]
        unknowns = size - (not self._F[:, -1].any())  # With no intercept, b stays at 0.

        def solve(a: Floats, r: Floats, of_w: Floats, of_u: Floats) -> tuple[Floats, Floats]:
            alpha, change = self._y * (a + r / H), np.zeros(size)
            right_side = np.append(of_w + weighted_sum(self._X, alpha), of_u + alpha @ self._F)
            change[:unknowns] = cholesky.solve(factor, right_side[:unknowns])
            return change, (r - self.values(change, a)) / H

        return solve

    def _in_multipliers(self, diagonal: Floats) -> Callable[..., tuple[Floats, Floats]]:
        """Eliminate Δw, which leaves the matrix X·diag⁻¹·Xᵀ + H in Δα, bordered by F."""
        X, y = self._X, self._y
        scaled = scale_columns(X, diagonal**-0.5)
        factor = cholesky.factorise(to_dense(scaled @ scaled.T), self._H[: len(y)])[0]
        system = Bordered(partial(cholesky.solve, factor), self._F)

        def solve(a: Floats, r: Floats, of_w: Floats, of_u: Floats) -> tuple[Floats, Floats]:
            alone = (of_w + weighted_sum(X, y * a)) / diagonal  # Δw, if a were to stay.
            of_alpha, u = system.solve(y * r - product(X, alone), -of_u - (y * a) @ self._F)
            return np.append(alone + weighted_sum(X, of_alpha) / diagonal, u), y * of_alpha

        return solve
