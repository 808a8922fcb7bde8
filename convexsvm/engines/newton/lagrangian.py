"""One round of the hinge's Newton engine: minimising L at a fixed σ, and then updating a.

engine.py derives L and gives the symbols. Its uᵢ = aᵢ + σ(1 − mᵢ) is `unclipped` here. L is
piecewise quadratic, so a full Newton step on which no row changes piece ends on the exact minimum.

In a large problem the steps use only a *working set*, the rows near the corner. Every other row is
*held* at a⁺ = 0 or a⁺ = c, and so adds a constant to the gradient. Afterwards the held rows are
checked, and the steps are repeated with a new working set if too many have left their piece.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.newton import loops
from convexsvm.engines.standard_form import Design
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    stored_entries,
    take_rows,
    to_dense,
)
from convexsvm.numerics.moments import Moments
from convexsvm.numerics.products import margins_at, sum_with_ones

# Tuning: later rounds make up for an inexact one.
_MOST_STEPS = 100
_SMALL_PROBLEM = 60_000  # Entries of X, and 10 more for each row. Below it, no working set is used.

# Tuning: what is added to H's diagonal for a free variable, beside one row's share.
_DAMPING_RANGE = (1e-12, 1e-2)

# Correctness: it limits the rounding error of a step.
_MOST_CHURN = 30  # Changes to H's sum for each row in it, before it is rebuilt.


@dataclass(eq=False)
class Rows:
    """Some rows of the problem, with their labels, costs and goals."""

    X: Matrix
    y: Floats
    costs: Floats
    goals: Floats
    members: Indices | None = None
    """Which of the problem's rows these are, unless they are all of them."""

    def take(self, chosen: Indices) -> Rows:
        """The rows at these positions."""
        y, costs, goals = (values[chosen] for values in (self.y, self.costs, self.goals))
        return Rows(take_rows(self.X, chosen), y, costs, goals, chosen)


class Lagrangian:
    """The augmented Lagrangian L for multipliers `a` and penalty `sigma`, at the point `theta`.

    Attributes:
        margins: The margins at θ.
        gradient: ∇L at θ.
        movement: How far a typical margin moved in the last run of steps.
    """

    def __init__(
        self, design: Design, rows: Rows, theta: Floats, a: Floats, sigma: float, run: Run
    ) -> None:
        self._design = design
        self.rows = rows
        self.a = a
        self._run = run
        self.theta = theta
        self.sigma = sigma
        self.gradient: Floats = np.zeros(len(theta))
        self.movement = math.inf
        self._small = stored_entries(rows.X) + 10 * len(a) < _SMALL_PROBLEM
        self._only_b = len(theta) == design.d + 1
        self._hessian: Hessian | None = None
        self.margins = margins_at(rows.X, rows.y, theta) if theta.any() else np.zeros(len(a))
        self._held_alpha = np.zeros(len(a))
        self._held_sum: Floats = np.zeros(len(theta))  # The held rows' Σαz.

    def round(self) -> int:
        """Minimise L over θ, and then set a ← a⁺. Returns the `loops.progress` of the steps."""
        rows = self.rows
        unclipped = self.a + self.sigma * (rows.goals - self.margins)
        if self._small:
            progress = self._descend(
                rows, unclipped, self.a, self._design.linear_costs, _MOST_STEPS
            )
            self._move_margins_to(margins_at(rows.X, rows.y, self.theta))
        else:
            for _ in range(_MOST_STEPS):
                near = self._near_corner(unclipped)
                if np.count_nonzero(near) < len(near) / 2:
                    progress = self._descend_on_working_set(unclipped, near)
                else:
                    progress = self._descend(rows, unclipped, self.a, self._design.linear_costs, 1)
                    self._move_margins_to(rows.goals - (unclipped - self.a) / self.sigma)
                if progress != loops.UNFINISHED or self._run.exhausted():
                    break
        self.a = np.minimum(np.maximum(unclipped, 0.0, out=unclipped), rows.costs, out=unclipped)
        return progress

    def _move_margins_to(self, margins: Floats) -> None:
        self.movement = _typical(margins - self.margins)
        self.margins = margins

    def _near_corner(self, unclipped: Floats) -> Mask:
        """The rows within one movement of the corner, and all that the Hessian holds."""
        near = loops.near_corner(unclipped, self.rows.costs, self.a, self.sigma * self.movement)
        return near | self._hessian.included if self._hessian else near

    def _hold(self, unclipped: Floats, near: Mask) -> None:
        """Hold the rows that are not near, and release the others."""
        change = loops.hold(unclipped, self.rows.y, self.rows.costs, near, self._held_alpha)
        if self._held_alpha.any():
            self._held_sum = self._held_sum + sum_with_ones(self.rows.X, change)
        else:
            self._held_sum = np.zeros(len(self.theta))  # Exactly, with no rounding left over.

    def _descend(
        self, rows: Rows, unclipped: Floats, a: Floats, linear_costs: Floats, most_steps: int
    ) -> int:
        """Take Newton steps on some rows. `unclipped` is updated in place.

        `linear_costs` is the slope in θ of the other rows' loss and the free variables' cost.
        """
        sigma, run = self.sigma, self._run
        if self._only_b and loops.is_small(*rows.X.shape) and not run.exhausted():
            self._hessian = None
            self.theta = self.theta.copy()
            point = (a, unclipped, self.theta, linear_costs, self.gradient, self._design.intercept)
            limit = min(most_steps, run.iterations_left)
            features = np.ascontiguousarray(to_dense(rows.X).T)
            steps, progress = loops.descend(
                features, rows.y, rows.costs, *point, sigma, loops.NEAR_ENOUGH, limit
            )
            run.iterations += steps
            most_steps -= steps
            if progress or most_steps == 0:
                return progress

        self._hessian = self._hessian or Hessian(self.rows.X, self._design)
        alpha = np.empty(len(a))
        free = np.zeros(len(a), bool)
        loops.clip(unclipped, rows.y, rows.costs, a, alpha, free)
        row_sum = sum_with_ones(rows.X, alpha)
        self.gradient = self._design.penalised * self.theta + linear_costs - row_sum
        for _ in range(most_steps):
            if run.exhausted():
                break
            run.iterations += 1
            direction = self._hessian.newton_step(self.gradient, sigma, rows.members, free)
            slope = float(self.gradient @ direction)
            if not slope < 0:
                return loops.EXACT
            rates = margins_at(rows.X, rows.y, direction)
            squared_step = self._squared_norm(direction)
            length = loops.line_search(unclipped, rates, rows.costs, sigma, slope, squared_step)
            self.theta = self.theta + length * direction
            before = alpha.copy()
            crossed, moved = loops.clip(unclipped, rows.y, rows.costs, a, alpha, free)
            row_sum += sum_with_ones(rows.X, alpha - before)  # The change has fewer rows to read.
            self.gradient = self._design.penalised * self.theta + linear_costs - row_sum
            progress = loops.progress(crossed, moved, slope, length, sigma)
            if progress:
                return progress
        return loops.UNFINISHED

    def _descend_on_working_set(self, unclipped: Floats, near: Mask) -> int:
        """Descend on the rows near the corner, then check that the held rows kept to their side."""
        rows = self.rows
        sigma = self.sigma
        start = self.theta
        self._hold(unclipped, near)
        members = near.nonzero()[0]
        near_rows = rows.take(members)
        near_unclipped = unclipped[members]
        near_a = self.a[members]
        linear_costs = self._design.linear_costs - self._held_sum
        progress = self._descend(near_rows, near_unclipped, near_a, linear_costs, _MOST_STEPS)

        direction = self.theta - start
        rates = margins_at(rows.X, rows.y, direction)
        moved = np.clip(near_unclipped, 0.0, near_rows.costs) - near_a
        slope, strayed = loops.check_held(
            unclipped, rates, rows.y, rows.costs, near, self._held_alpha, sigma
        )
        slope += float((self._design.penalised * start + self._design.linear_costs) @ direction)
        tolerated = 0.0 if progress == loops.EXACT else loops.INEXACT * float(moved @ moved)
        if strayed > tolerated and slope < 0:
            # The move is still downhill for the whole problem, part of the way.
            squared_step = self._squared_norm(direction)
            length = loops.line_search(unclipped, rates, rows.costs, sigma, slope, squared_step)
            self.theta = start + length * direction
            self.margins += length * rates
            self.movement = 2 * _typical(rates)
            return loops.UNFINISHED
        self.margins += rates
        self.movement = _typical(rates)
        unclipped -= sigma * rates
        unclipped[members] = near_unclipped
        return min(progress, loops.NEAR_ENOUGH) if strayed else progress

    def relative_gap(self) -> float:
        """An estimate of (primal − dual)/|primal| at θ and a, which ignores rounding."""
        rows = self.rows
        half_norm = self._squared_norm(self.theta) / 2
        gap = self._squared_norm(self.gradient) / 2
        losses, slackness = loops.losses_and_slackness(self.margins, rows.goals, self.a, rows.costs)
        if math.isinf(self.rows.costs[0]):  # The model must grow until it is feasible.
            gap += slackness + 2 * half_norm * max(float((rows.goals - self.margins).max()), 0.0)
            return min(gap / half_norm, 1.0) if half_norm else 1.0
        primal = half_norm + losses + float(self._design.linear_costs @ self.theta)
        return (gap + slackness) / (abs(primal) or 1.0)

    def _squared_norm(self, theta: Floats) -> float:
        """‖w‖²."""
        w = theta[: self._design.d]
        return float(w @ w)


class Hessian:
    """The generalised Hessian, as H/σ = diag(1/σ, …, 1/σ, 0) + Σzzᵀ over the free rows.

    From one step to the next few rows join or leave, so the sum is updated and not rebuilt.

    Attributes:
        included: Shape (n,): the rows that were free at the last step.
    """

    def __init__(self, X: Matrix, design: Design) -> None:
        used_columns = design.magnitudes > 0
        self._intercept = design.intercept
        self.included: Mask = np.zeros(X.shape[0], bool)
        self._churn = 0  # Changes to the sum since it was rebuilt.
        self._moments = Moments(X, used_columns)
        self._unknowns = np.flatnonzero(np.append(used_columns, design.intercept))
        self._free_columns = np.flatnonzero(design.penalised[self._moments.columns] == 0)
        self._free_sizes = design.magnitudes[self._moments.columns[self._free_columns]]

    def newton_step(
        self, gradient: Floats, sigma: float, members: Indices | None, free: Mask
    ) -> Floats:
        """The step Δ that solves HΔ = −gradient. Its last entry is 0 if there is no intercept.

        Args:
            members: The rows that `free` describes, or None for all. They must include every
                row that was free at the last step.
            free: Which of them are free now.
        """
        self._include(members, free)
        right_side = gradient[self._unknowns] / -sigma
        size = len(right_side)
        diagonal = np.full(size, 1 / sigma)
        if self._intercept:
            diagonal[-1] = 0.0 if free.any() else 1.0  # With no free row, H is singular in b.
        if len(self._free_columns):
            # H may be singular in u. This keeps a step within about one margin, and fades with ∇L.
            slope = np.abs(right_side[self._free_columns] / self._free_sizes).max()
            diagonal[self._free_columns] = np.clip(slope, *_DAMPING_RANGE) * self._free_sizes**2
        factor = cholesky.factorise(self._moments.upper[:size, :size], diagonal)[0]
        step = -gradient  # H is the identity on a column of X that is all 0.
        step[-1] = 0.0
        step[self._unknowns] = cholesky.solve(factor, right_side)
        return step

    def _include(self, members: Indices | None, free: Mask) -> None:
        """Make the sum that of these free rows."""
        was_free = self.included if members is None else self.included[members]
        changed = (free != was_free).nonzero()[0]
        rows = changed if members is None else members[changed]
        signs = np.where(free[changed], 1.0, -1.0)
        self.included[rows] = free[changed]
        self._churn += len(rows)
        count = np.count_nonzero(free)
        # Subtraction leaves behind the rounding of rows that left, so the sum is renewed at times.
        if len(rows) >= count or self._churn > _MOST_CHURN * count:
            rows, signs = self.included.nonzero()[0], np.ones(count)
            self._churn = 0
            self._moments.upper.fill(0.0)
        self._moments.add(rows, signs)


def _typical(changes: Floats) -> float:
    """The root mean square of a few thousand evenly spaced entries."""
    sample = changes[:: 1 + len(changes) // 4096]
    return math.sqrt(float(sample @ sample) / len(sample))
