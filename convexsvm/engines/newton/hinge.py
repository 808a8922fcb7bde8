"""One round of the hinge's Newton engine: minimising L at a fixed σ, and then updating a.

engine.py derives L and gives the symbols. Its uᵢ = aᵢ + σ(1 − mᵢ) is `unclipped` here. L is
piecewise quadratic, so a full Newton step on which no row changes piece ends on the exact minimum.

In a large problem the steps use only a *working set*, the rows near the corner. Every other row is
*held* at a⁺ = 0 or a⁺ = c, and so adds a constant to the gradient. Afterwards the held rows are
checked, and the steps are repeated with a new working set if too many have left their piece.
In the last rounds that check would be most of the work, so those run on the `near_part` alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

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
from convexsvm.numerics.products import Moments, margins_at, sum_with_ones

# Tuning: later rounds make up for an inexact one.
_MOST_STEPS = 100
_SMALL_PROBLEM = 60_000  # Entries of X, and 10 more for each row. Below it, no working set is used.

# Tuning: what is added to H's diagonal for a free variable, beside one row's share.
_DAMPING_RANGE = (1e-12, 1e-2)

# Tuning: when Woodbury's identity is quicker than a new factor.
_LEAST_UNKNOWNS = 150
_UNKNOWNS_PER_CHANGE = 5

# Correctness: these limit the rounding error of a step.
_SMALLEST_PIVOT = 1e-9  # Of Woodbury's small matrix, beside its entries.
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

    @cached_property
    def features(self) -> Floats:
        """Xᵀ, dense and C-ordered."""
        return np.ascontiguousarray(to_dense(self.X).T)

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
        self._hard = math.isinf(rows.costs[0])
        # The slope in θ and the value at 0 of the objective's part that is not in `rows`.
        self._linear_costs, self._constant = design.linear_costs, 0.0
        self._hessian: Hessian | None = None
        self.margins = margins_at(rows.X, rows.y, theta) if theta.any() else np.zeros(len(a))
        self._held_alpha = np.zeros(len(a))
        self._held_sum: Floats = np.zeros(len(theta))  # The held rows' Σαz.

    def round(self) -> int:
        """Minimise L over θ, and then set a ← a⁺. Returns the `loops.progress` of the steps."""
        rows = self.rows
        unclipped = self.a + self.sigma * (rows.goals - self.margins)
        if self._small:
            progress = self._descend(rows, unclipped, self.a, self._linear_costs, _MOST_STEPS)
            self._move_margins_to(margins_at(rows.X, rows.y, self.theta))
        else:
            for _ in range(_MOST_STEPS):
                near = self._near_corner(unclipped)
                if np.count_nonzero(near) < len(near) / 2:
                    progress = self._descend_on_working_set(unclipped, near)
                else:
                    progress = self._descend(rows, unclipped, self.a, self._linear_costs, 1)
                    self._move_margins_to(rows.goals - (unclipped - self.a) / self.sigma)
                if progress != loops.UNFINISHED or self._run.exhausted():
                    break
        self.a = np.minimum(np.maximum(unclipped, 0.0, out=unclipped), rows.costs, out=unclipped)
        return progress

    def near_part(self, reach: float) -> Lagrangian | None:
        """L with every row held that is over `reach` movements from the corner, if most are."""
        rows = self.rows
        unclipped = self.a + self.sigma * (rows.goals - self.margins)
        near = loops.near_corner(unclipped, rows.costs, self.a, reach * self.sigma * self.movement)
        if self._small or not 0 < np.count_nonzero(near) < len(near) / 2:
            return None
        self._hold(unclipped, near)
        self._near = near.nonzero()[0]
        near_rows = replace(rows.take(self._near), members=None)
        part = Lagrangian(
            self._design, near_rows, self.theta, self.a[self._near], self.sigma, self._run
        )
        part._small, part._hard = True, self._hard
        part._linear_costs = self._linear_costs - self._held_sum
        part._constant = self._constant + float(np.abs(self._held_alpha) @ rows.goals)
        return part

    def completed(self, theta: Floats, near_a: Floats, tolerance: float) -> Floats | None:
        """All of a, given the answer of the `near_part`, or None if a held row has crossed."""
        rows, a = self.rows, np.abs(self._held_alpha)
        shortfalls = rows.goals - margins_at(rows.X, rows.y, theta)
        shortfalls[self._near], a[self._near] = 0.0, near_a
        kept = ((shortfalls <= tolerance) | (a == rows.costs)) & (
            (shortfalls >= -tolerance) | (a == 0)
        )
        return a if kept.all() else None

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
            steps, progress = loops.descend(
                rows.features, rows.y, rows.costs, *point, sigma, loops.NEAR_ENOUGH, limit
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
        linear_costs = self._linear_costs - self._held_sum
        progress = self._descend(near_rows, near_unclipped, near_a, linear_costs, _MOST_STEPS)

        direction = self.theta - start
        rates = margins_at(rows.X, rows.y, direction)
        moved = np.clip(near_unclipped, 0.0, near_rows.costs) - near_a
        slope, strayed = loops.check_held(
            unclipped, rates, rows.y, rows.costs, near, self._held_alpha, sigma
        )
        slope += float((self._design.penalised * start + self._linear_costs) @ direction)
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
        if self._hard:  # The model must grow until it is feasible.
            gap += slackness + 2 * half_norm * max(float((rows.goals - self.margins).max()), 0.0)
            return min(gap / half_norm, 1.0) if half_norm else 1.0
        primal = half_norm + losses + float(self._linear_costs @ self.theta) + self._constant
        return (gap + slackness) / (abs(primal) or 1.0)

    def relative_cost_of(self, error: float) -> float:
        """The loss that this error in each free row's margin would bring, beside ½‖w‖²."""
        costs = self.rows.costs[(self.a > 0) & (self.a < self.rows.costs)]
        loss = error * float(costs[costs < np.inf].sum())
        return 2 * loss / (self._squared_norm(self.theta) or 1.0)

    def _squared_norm(self, theta: Floats) -> float:
        """‖w‖²."""
        w = theta[: self._design.d]
        return float(w @ w)


class Hessian:
    """The generalised Hessian, as H/σ = diag(1/σ, …, 1/σ, 0) + Σzzᵀ over the free rows.

    From one step to the next few rows join or leave, so the sum is updated and not rebuilt.
    With many features the factor is kept too. If the rows Z change, with signs S that are +1 for
    joining, Woodbury's identity takes PᵀQ from the inverse, where P = Z(H/σ)⁻¹ and
    Q = (S + PZᵀ)⁻¹P.

    Attributes:
        included: Shape (n,): the rows that were free at the last step.
    """

    def __init__(self, X: Matrix, design: Design) -> None:
        used_columns = design.magnitudes > 0
        self._intercept = design.intercept
        self.included: Mask = np.zeros(X.shape[0], bool)
        self._summed = self.included.copy()  # The rows in the sum.
        self._sigma, self._room = 0.0, 0  # The factor's σ, and the changes that it can still take.
        self._churn = 0  # Changes to the sum since it was rebuilt.
        self._moments = Moments(X, used_columns)
        self._unknowns = np.flatnonzero(np.append(used_columns, design.intercept))
        self._P = self._Q = np.zeros((0, len(self._unknowns)))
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
        changed = (
            free != (self.included if members is None else self.included[members])
        ).nonzero()[0]
        rows = changed if members is None else members[changed]
        self.included[rows] = free[changed]
        right_side = gradient[self._unknowns] / -sigma
        self._room -= len(rows)
        if not (sigma == self._sigma and self._room > 0 and free.any() and self._correct(rows)):
            self._factorise(sigma, right_side)
        step = -gradient  # H is the identity on a column of X that is all 0.
        step[-1] = 0.0
        step[self._unknowns] = self._solve(right_side)
        return step

    def _solve(self, right_side: Floats) -> Floats:
        """(H/σ)⁻¹ times a vector or a matrix."""
        solution = cholesky.solve(self._factor, right_side)
        return np.asarray(solution - self._P.T @ (self._Q @ right_side))

    def _correct(self, rows: Indices) -> bool:
        """Add these rows' changes to P and Q, unless cancellation would spoil them."""
        if len(rows):
            Z = self._moments.gather(rows, np.ones(len(rows)))[:, : len(self._unknowns)]
            P = self._solve(Z.T).T
            capacitance = np.diag(np.where(self.included[rows], 1.0, -1.0)) + P @ Z.T
            lu, _, Q, _ = lapack.dgesv(capacitance, P)
            if not np.abs(lu.diagonal()).min() > _SMALLEST_PIVOT * np.abs(capacitance).max(
                initial=1
            ):
                return False
            self._P, self._Q = np.vstack([self._P, P]), np.vstack([self._Q, Q])
        return True

    def _factorise(self, sigma: float, right_side: Floats) -> None:
        """Bring the sum up to date, and factorise H/σ."""
        rows = (self.included != self._summed).nonzero()[0]
        self._summed = self.included.copy()
        self._churn += len(rows)
        count = np.count_nonzero(self.included)
        # Subtraction leaves behind the rounding of rows that left, so the sum is renewed at times.
        if len(rows) >= count or self._churn > _MOST_CHURN * count:
            rows = self.included.nonzero()[0]
            self._churn = 0
            self._moments.upper.fill(0.0)
        self._moments.add(rows, np.where(self.included[rows], 1.0, -1.0))

        size = len(right_side)
        diagonal = np.full(size, 1 / sigma)
        if self._intercept:
            diagonal[-1] = 0.0 if count else 1.0  # With no free row, H is singular in b.
        if len(self._free_columns):
            # H may be singular in u. This keeps a step within about one margin, and fades with ∇L.
            slope = np.abs(right_side[self._free_columns] / self._free_sizes).max()
            diagonal[self._free_columns] = np.clip(slope, *_DAMPING_RANGE) * self._free_sizes**2
        self._factor = cholesky.factorise(self._moments.upper[:size, :size], diagonal)[0]
        self._P = self._Q = np.zeros((0, size))
        self._sigma = sigma
        self._room = size // _UNKNOWNS_PER_CHANGE if count and size >= _LEAST_UNKNOWNS else 0


def _typical(changes: Floats) -> float:
    """The root mean square of a few thousand evenly spaced entries."""
    sample = changes[:: 1 + len(changes) // 4096]
    return math.sqrt(float(sample @ sample) / len(sample))
