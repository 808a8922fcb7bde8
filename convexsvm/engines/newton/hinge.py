"""Newton's method for the linear hinge, inside an augmented Lagrangian method.

This file is the method. hinge_engine.py gives it a start, and makes it quicker with subclasses of
`Lagrangian` and `Hessian`.

Problem
    minimise ½‖w‖² + Σ cᵢ·max(0, 1 − mᵢ) over θ = (w, b).
    This header is written for two classes. The code takes any standard form (standard_form.py):
    each 1 is then the row's goal, and other unpenalised variables are more columns beside b's.

Symbols
    mᵢ, cᵢ, aᵢ and αᵢ are those of `engines.base`, and zᵢ = (xᵢ, 1), so that mᵢ = yᵢθ·zᵢ.
    σ > 0 is the smoothing parameter, which the sources call the penalty parameter.

The augmented Lagrangian
    Row i's loss is the maximum of p·(1 − mᵢ) over 0 ≤ p ≤ cᵢ. It has a corner because the best p
    jumps from 0 to cᵢ at mᵢ = 1. So charge p for leaving the current multiplier aᵢ:

        L(θ) = ½‖w‖² + Σ max over 0 ≤ p ≤ cᵢ of [p·(1 − mᵢ) − (p − aᵢ)²/2σ].

    The best p is now continuous in θ. It is aᵢ⁺ = clip(vᵢ, 0, cᵢ), where vᵢ = aᵢ + σ(1 − mᵢ) is
    `unclipped` in the code. L is the objective with each corner replaced by a parabola of width
    cᵢ/σ, and

        ∇L = (w, 0) − Σ yᵢaᵢ⁺zᵢ,        H = diag(1, …, 1, 0) + σ·Σ zᵢzᵢᵀ over rows with 0 < vᵢ < cᵢ.

    ∇L is piecewise linear (*semismooth*), and the *generalised Hessian* H is its slope on the
    current piece. So a full Newton step on which no row changes piece ends on L's exact minimum.
    There a⁺ is dual feasible and w = Σαᵢ⁺xᵢ. If also a⁺ = a, the KKT conditions hold. The update
    a ← a⁺ is a proximal point step on the dual, so it converges for a fixed σ, and faster for a
    larger one.

Steps of one round
    1. Minimise L: solve HΔ = −∇L, move to the minimum of L along Δ, and repeat. Where H may be
       singular, in b or another unpenalised variable, its diagonal is raised. The steps may end
       short of the minimum (`loops.progress`), which later rounds make up for.
    2. Set a ← a⁺.
    3. Multiply σ by 4 to 20.

Stopping rule
    Stop when the estimated relative gap and the errors in the margins are only rounding. Give up
    if a no longer moves, or if the gap stops halving. The best round is returned.

Source
    Yan and Li, "An efficient augmented Lagrangian method for support vector machine",
    arXiv:1912.06800. Niu, Wang, Tang, Wang and Song, arXiv:1910.01312, apply the method to the
    dual. For the link to proximal points see the notes on Rockafellar (1976) at
    cvx-learning.readthedocs.io, "Augmented Lagrangian and Proximal Point Algorithm".
    Here each row has its own cost, which may be infinite.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexsvm.engines.base import Candidate, OuterLoop, Run
from convexsvm.engines.newton import loops
from convexsvm.engines.standard_form import Design
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import EPS, Floats, Indices, Mask, Matrix, take_rows, to_dense
from convexsvm.numerics.products import Moments, margins_at, sum_with_ones

# Tuning: the certificate judges wherever the rounds end.
MOST_STEPS = 100  # In one descent.
_MEANINGLESS_GAP = 0.5  # Above it, a later round is preferred whatever its gap.
_LOST = 1e-4  # Rounds that end above this gap have not found the rows on the margin.
_DAMPING_RANGE = (1e-12, 1e-2)  # Of H, in an unpenalised variable, beside one row's share.

# Correctness: a point within both of these is `settled`, and is refined only if that is cheap.
_SETTLED_GAP = 1e-13
_SETTLED_ROUNDINGS = 10  # The error in a margin.

_MOST_CHURN = 30  # Correctness: changes to H's sum for each row in it, before it is made afresh.


def take_rounds(L: Lagrangian, run: Run, reason_to_stop: Callable[[], str | None]) -> Candidate:
    """Repeat the header's steps. The caller may end them sooner, by giving a status."""
    rounds = OuterLoop(run)
    theta, a = L.theta, L.a
    for _ in rounds:
        steps_before = run.iterations
        L.round()  # Steps 1 and 2.
        run.report(L.gap)
        if L.is_settled():
            return Candidate(L.design.classifier(L.theta), L.a, "converged", settled=True)
        if status := reason_to_stop():
            return Candidate(L.design.classifier(L.theta), L.a, status)
        if rounds.record(L.gap) or rounds.least > _MEANINGLESS_GAP:
            theta, a = L.theta, L.a
        if L.is_at_minimum and L.margin_error <= L.rounding():
            break
        L.sigma *= loops.growth(L.gap, run.iterations - steps_before)  # Step 3.
    failure = "stalled" if rounds.least <= _LOST else "lost"
    status = "converged" if rounds.least <= run.tol else failure
    return Candidate(L.design.classifier(theta), a, run.stopped_by or status)


@dataclass(eq=False)
class Rows:
    """Some rows of the problem, with their labels, costs and goals. `members` says which.

    A label may be any multiple of ±1, which scales the row.
    """

    X: Matrix
    y: Floats
    costs: Floats
    goals: Floats
    members: Indices | slice

    @cached_property
    def features(self) -> Floats:
        """Xᵀ, dense and C-ordered."""
        return np.ascontiguousarray(to_dense(self.X).T)

    def take(self, chosen: Indices) -> Rows:
        """The rows at these positions."""
        y, costs, goals = (values[chosen] for values in (self.y, self.costs, self.goals))
        return Rows(take_rows(self.X, chosen), y, costs, goals, chosen)


class Lagrangian:
    """The augmented Lagrangian L for multipliers `a` and smoothing `sigma`, at the point `theta`.

    Attributes:
        margins, gradient: The margins and ∇L, at θ.
        gap: The last round's estimate of the relative duality gap.
        is_at_minimum: Whether that round ended on the exact minimum of L.
        margin_error: How far from their goals it left the free rows' margins.
    """

    def __init__(
        self, design: Design, rows: Rows, theta: Floats, a: Floats, sigma: float, run: Run
    ) -> None:
        self.design, self.rows, self.run = design, rows, run
        self.theta, self.a, self.sigma = theta, a, sigma
        self.margins = margins_at(rows.X, rows.y, theta) if theta.any() else np.zeros(len(a))
        self.gradient: Floats = np.zeros(len(theta))
        self.gap = self.margin_error = math.inf
        self.is_at_minimum = False

    @cached_property
    def hessian(self) -> Hessian:
        return Hessian(self.rows, self.design)

    def round(self) -> None:
        """Minimise L over θ, and then set a ← a⁺."""
        unclipped = self.a + self.sigma * (self.rows.goals - self.margins)
        self.is_at_minimum = self.minimise(unclipped) == loops.EXACT
        before, self.a = self.a, np.minimum(np.maximum(unclipped, 0.0), self.rows.costs)
        # A free row's multiplier has moved by σ(1 − m).
        self.margin_error = float(np.abs(self.a - before).max()) / self.sigma
        self.gap = self._relative_gap()

    def minimise(self, unclipped: Floats) -> int:
        """Move θ, `unclipped` and the margins to L's minimum. Returns the `loops.progress`."""
        progress = self.descend(self.rows, unclipped, self.design.linear_costs, MOST_STEPS)
        self.margins = margins_at(self.rows.X, self.rows.y, self.theta)
        return progress

    def descend(self, rows: Rows, unclipped: Floats, linear_costs: Floats, most_steps: int) -> int:
        """Step 1 on some rows. It moves θ and `unclipped`, and returns the `loops.progress`.

        `linear_costs` is the gradient of L's linear part: the unpenalised variables' own costs, and
        the losses of any rows that are left out.
        """
        a, sigma, penalised = self.a[rows.members], self.sigma, self.design.penalised
        alpha, free = np.empty(len(a)), np.zeros(len(a), bool)
        loops.clip(unclipped, rows.y, rows.costs, a, alpha, free)  # It fills the last two.
        row_sum = sum_with_ones(rows.X, alpha)
        self.gradient = penalised * self.theta + linear_costs - row_sum
        for _ in range(most_steps):
            if self.run.exhausted():
                break
            self.run.iterations += 1
            direction = self.hessian.newton_step(self.gradient, sigma, rows.members, free)
            slope = float(self.gradient @ direction)
            if not slope < 0:
                return loops.EXACT

            rates = margins_at(rows.X, rows.y, direction)
            squared_step = self.squared_norm(direction)
            # The search moves `unclipped` to the minimum too.
            length = loops.line_search(unclipped, rates, rows.costs, sigma, slope, squared_step)
            self.theta = self.theta + length * direction

            before = alpha.copy()
            crossed, moved = loops.clip(unclipped, rows.y, rows.costs, a, alpha, free)
            row_sum += sum_with_ones(rows.X, alpha - before)  # The change has fewer rows to read.
            self.gradient = penalised * self.theta + linear_costs - row_sum
            if progress := loops.progress(crossed, moved, slope, length, sigma):
                return progress
        return loops.UNFINISHED

    def squared_norm(self, theta: Floats) -> float:
        """‖w‖²."""
        w = theta[: self.design.d]
        return float(w @ w)

    def _relative_gap(self) -> float:
        """An estimate of (primal − dual)/|primal| at θ and a, which ignores rounding."""
        rows, half_norm = self.rows, self.squared_norm(self.theta) / 2
        losses, slackness = loops.losses_and_slackness(self.margins, rows.goals, self.a, rows.costs)
        gap = self.squared_norm(self.gradient) / 2 + slackness
        if math.isinf(rows.costs[0]):  # With a hard margin, the model must grow to be feasible.
            gap += 2 * half_norm * max(float((rows.goals - self.margins).max()), 0.0)
            return min(gap / half_norm, 1.0) if half_norm else 1.0
        return gap / (abs(half_norm + losses + float(self.design.linear_costs @ self.theta)) or 1.0)

    def rounding(self) -> float:
        """The rounding error in a margin."""
        return EPS * (1 + float(self.design.magnitudes @ np.abs(self.theta[:-1])))

    def is_settled(self) -> bool:
        """Whether the margins' errors, and the gap, are no more than rounding explains."""
        if not self.margin_error <= _SETTLED_ROUNDINGS * self.rounding():
            return False
        costs = self.rows.costs[(self.a > 0) & (self.a < self.rows.costs)]
        loss = self.rounding() * float(costs[costs < np.inf].sum())  # That of the free rows.
        return self.gap <= _SETTLED_GAP + min(
            2 * loss / (self.squared_norm(self.theta) or 1), _LOST
        )


class Hessian:
    """The generalised Hessian, as H/σ = diag(1/σ, …, 1/σ, 0) + Σy²zzᵀ over the free rows.

    From one step to the next few rows join or leave, so the sum is updated and not made afresh.
    """

    def __init__(self, rows: Rows, design: Design) -> None:
        used_columns = design.magnitudes > 0
        self._y, self._intercept = rows.y, design.intercept
        self._unknowns = np.flatnonzero(np.append(used_columns, design.intercept))
        self._moments = Moments(rows.X, used_columns)
        self._summed: Mask = np.zeros(len(rows.y), bool)  # The rows in the sum,
        self._churn = 0  # and how many have come or gone since it was made afresh.
        self._unpenalised = np.flatnonzero(design.penalised[self._moments.columns] == 0)
        self._unpenalised_sizes = design.magnitudes[self._moments.columns[self._unpenalised]]

    def newton_step(
        self, gradient: Floats, sigma: float, members: Indices | slice, free: Mask
    ) -> Floats:
        """The Δ with HΔ = −gradient, if these of the `members` are the free rows."""
        all_free = np.zeros(len(self._summed), bool)
        all_free[members] = free
        right_side = gradient[self._unknowns] / -sigma
        self._prepare(all_free, sigma, right_side)
        step = -gradient  # H is the identity on a column of X that is all 0.
        step[-1] = 0.0  # With no intercept, b stays at 0.
        step[self._unknowns] = self._solve(right_side)
        return step

    def _solve(self, right_side: Floats) -> Floats:
        """(H/σ)⁻¹ times a vector or a matrix."""
        return cholesky.solve(self._factor, right_side)

    def _prepare(self, free: Mask, sigma: float, right_side: Floats) -> None:
        """Bring the sum up to date, and factorise H/σ."""
        changed, count = np.flatnonzero(free != self._summed), np.count_nonzero(free)
        self._summed = free
        self._churn += len(changed)
        # Subtraction leaves behind the rounding of rows that left, so the sum is renewed at times.
        if len(changed) >= count or self._churn > _MOST_CHURN * count:
            changed, self._churn = np.flatnonzero(free), 0
            self._moments.upper.fill(0.0)
        self._moments.add(changed, np.where(free[changed], 1.0, -1.0) * self._y[changed] ** 2)

        size = len(right_side)
        diagonal = np.full(size, 1 / sigma)
        if self._intercept:
            diagonal[-1] = 0.0 if count else 1.0  # With no free row, H is singular in b.
        if len(self._unpenalised):
            # H may be singular in the other unpenalised variables too. This damping keeps a step
            # within about one margin, and fades with ∇L.
            sizes = self._unpenalised_sizes
            slope = np.abs(right_side[self._unpenalised] / sizes).max()
            diagonal[self._unpenalised] = np.clip(slope, *_DAMPING_RANGE) * sizes**2
        self._factor = cholesky.factorise(self._moments.upper[:size, :size], diagonal)[0]
