"""One round of the hinge's Newton engine: minimising L at a fixed σ, and then updating a.

engine.py derives L and gives the symbols. Its uᵢ = aᵢ + σ(1 − mᵢ) is `unclipped` here. L is
piecewise quadratic, so a full Newton step on which no row changes piece ends on the exact minimum.

In a large problem the steps use only a *working set*, the rows near the corner. Every other row is
*held* at a⁺ = 0 or a⁺ = c, and so adds a constant to the gradient. Afterwards the held rows are
checked, and the steps are repeated with a new working set if too many have left their piece.

In the last rounds the margins hardly move, and that check is most of the work. So the rows that are
far from the corner are *set aside* for good, and are checked only once, at the end (`take_back`).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.newton import loops
from convexsvm.engines.newton.hessian import Hessian
from convexsvm.engines.standard_form import Design
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    stored_entries,
    take_rows,
    to_dense,
)
from convexsvm.numerics.products import margins_at, sum_with_ones

# Tuning: later rounds make up for an inexact one.
_MOST_STEPS = 100
_REACH = 1.0  # Rows count as near within this many times the margins' last movement.
_MOST_STAYING = 0.5  # Setting rows aside must leave less than this share.
_SMALL_PROBLEM = 60_000  # Entries of X, and 10 more for each row. Below it, no working set is used.


class Progress(IntEnum):
    """How close some Newton steps came to the minimum of L."""

    UNFINISHED = loops.UNFINISHED
    NEAR_ENOUGH = loops.NEAR_ENOUGH
    EXACT = loops.EXACT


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
        members = chosen if self.members is None else self.members[chosen]
        return Rows(take_rows(self.X, chosen), y, costs, goals, members)


class Lagrangian:
    """The augmented Lagrangian L for multipliers `a` and penalty `sigma`, at the point `theta`.

    Attributes:
        rows: The rows that are not set aside. `a` and `margins` have an entry for each.
        margins: The margins at θ.
        gradient: ∇L at θ.
        movement: How far a typical margin moved in the last run of steps.
    """

    def __init__(
        self, design: Design, rows: Rows, theta: Floats, a: Floats, sigma: float, run: Run
    ) -> None:
        self._design = design
        self._all_rows = rows
        self._run = run
        self.theta = theta
        self.sigma = sigma
        self.gradient: Floats = np.zeros(len(theta))
        self.movement = math.inf
        self._small = stored_entries(rows.X) + 10 * len(a) < _SMALL_PROBLEM
        self._only_b = len(theta) == design.d + 1
        self._hessian: Hessian | None = None
        self._use_all_rows(a)

    def _use_all_rows(self, a: Floats) -> None:
        self.rows = rows = self._all_rows
        self.a = self._all_a = a
        self.margins = np.zeros(len(a))
        if self.theta.any():
            self.margins = margins_at(rows.X, rows.y, self.theta)
        self._held_alpha = np.zeros(len(a))
        self._held_sum: Floats = np.zeros(len(self.theta))  # The held rows' Σαz.
        # The loss of the rows set aside is linear in θ, so it joins the free variables' cost.
        self._linear_costs = self._design.linear_costs
        self._constant = 0.0

    @property
    def has_all_rows(self) -> bool:
        """Whether no row is set aside."""
        return self.rows is self._all_rows

    @property
    def multipliers(self) -> Floats:
        """The a of all rows, with those set aside."""
        if self.has_all_rows:
            return self.a
        a = self._all_a.copy()
        a[self.rows.members] = self.a
        return a

    def round(self) -> Progress:
        """Minimise L over θ, and then set a ← a⁺."""
        rows = self.rows
        unclipped = self.a + self.sigma * (rows.goals - self.margins)
        if self._small or not self.has_all_rows:
            progress = self._descend(rows, unclipped, self.a, self._linear_costs, _MOST_STEPS)
            self._move_margins_to(margins_at(rows.X, rows.y, self.theta))
        else:
            for _ in range(_MOST_STEPS):
                near = self._near_corner(unclipped, _REACH)
                if np.count_nonzero(near) < len(near) / 2:
                    progress = self._descend_on_working_set(unclipped, near)
                else:
                    progress = self._descend(rows, unclipped, self.a, self._linear_costs, 1)
                    self._move_margins_to(rows.goals - (unclipped - self.a) / self.sigma)
                if progress != Progress.UNFINISHED or self._run.exhausted():
                    break
        self.a = np.minimum(np.maximum(unclipped, 0.0, out=unclipped), rows.costs, out=unclipped)
        return progress

    def set_aside(self, reach: float) -> None:
        """Set aside the rows that are over `reach` movements from the corner, if most rows are."""
        if self._small:
            return
        rows = self.rows
        unclipped = self.a + self.sigma * (rows.goals - self.margins)
        near = self._near_corner(unclipped, reach)
        if not 0 < np.count_nonzero(near) < _MOST_STAYING * len(near):
            return
        self._hold(unclipped, near)
        self._linear_costs = self._linear_costs - self._held_sum
        self._constant += float(np.abs(self._held_alpha) @ rows.goals)
        self._all_a = self.multipliers
        staying = near.nonzero()[0]
        self.rows, self.a, self.margins = rows.take(staying), self.a[staying], self.margins[staying]
        self._held_alpha, self._held_sum = np.zeros(len(staying)), np.zeros(len(self.theta))

    def take_back(self, tolerance: float) -> bool:
        """Use all rows again, and tell whether any that was set aside has crossed the corner."""
        if self.has_all_rows:
            return False
        stayed = self.rows.members
        self._use_all_rows(self.multipliers)
        shortfalls = self.rows.goals - self.margins
        shortfalls[stayed] = 0.0
        short = (shortfalls > tolerance) & (self.a < self.rows.costs)
        return bool((short | ((shortfalls < -tolerance) & (self.a > 0))).any())

    def _move_margins_to(self, margins: Floats) -> None:
        self.movement = _typical(margins - self.margins)
        self.margins = margins

    def _near_corner(self, unclipped: Floats, reach: float) -> Mask:
        """The rows within `reach` movements of the corner, and all that the Hessian holds."""
        rows = self.rows
        near = loops.near_corner(unclipped, rows.costs, self.a, reach * self.sigma * self.movement)
        if self._hessian:
            near |= self._hessian.included[slice(None) if rows.members is None else rows.members]
        return near

    def _hold(self, unclipped: Floats, near: Mask) -> None:
        """Hold the rows that are not near, and release the others."""
        change = loops.hold(unclipped, self.rows.y, self.rows.costs, near, self._held_alpha)
        if self._held_alpha.any():
            self._held_sum = self._held_sum + sum_with_ones(self.rows.X, change)
        else:
            self._held_sum = np.zeros(len(self.theta))  # Exactly, with no rounding left over.

    def _descend(
        self, rows: Rows, unclipped: Floats, a: Floats, linear_costs: Floats, most_steps: int
    ) -> Progress:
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
                return Progress(progress)

        self._hessian = self._hessian or Hessian(self._all_rows.X, self._design)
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
                return Progress.EXACT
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
                return Progress(progress)
        return Progress.UNFINISHED

    def _descend_on_working_set(self, unclipped: Floats, near: Mask) -> Progress:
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
        tolerated = 0.0 if progress == Progress.EXACT else loops.INEXACT * float(moved @ moved)
        if strayed > tolerated and slope < 0:
            # The move is still downhill for the whole problem, part of the way.
            squared_step = self._squared_norm(direction)
            length = loops.line_search(unclipped, rates, rows.costs, sigma, slope, squared_step)
            self.theta = start + length * direction
            self.margins += length * rates
            self.movement = 2 * _typical(rates)
            return Progress.UNFINISHED
        self.margins += rates
        self.movement = _typical(rates)
        unclipped -= sigma * rates
        unclipped[members] = near_unclipped
        return min(progress, Progress.NEAR_ENOUGH) if strayed else progress

    def relative_gap(self) -> float:
        """An estimate of (primal − dual)/|primal| at θ and a, which ignores rounding."""
        rows = self.rows
        half_norm = self._squared_norm(self.theta) / 2
        gap = self._squared_norm(self.gradient) / 2
        losses, slackness = loops.losses_and_slackness(self.margins, rows.goals, self.a, rows.costs)
        if math.isinf(self._all_rows.costs[0]):  # The model must grow until it is feasible.
            gap += slackness + 2 * half_norm * max(float((rows.goals - self.margins).max()), 0.0)
            return min(gap / half_norm, 1.0) if half_norm else 1.0
        primal = half_norm + losses + float(self._linear_costs @ self.theta) + self._constant
        return (gap + slackness) / (abs(primal) or 1.0)

    def _squared_norm(self, theta: Floats) -> float:
        """‖w‖²."""
        w = theta[: self._design.d]
        return float(w @ w)


def _typical(changes: Floats) -> float:
    """The root mean square of a few thousand evenly spaced entries."""
    sample = changes[:: 1 + len(changes) // 4096]
    return math.sqrt(float(sample @ sample) / len(sample))
