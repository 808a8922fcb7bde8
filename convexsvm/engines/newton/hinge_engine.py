"""The engine around hinge.py: its start, its short cuts on large data, and when it gives up.

solver="newton" runs this for the hinge or t-margin loss with the ℓ₂ penalty, which needs the linear
kernel. For any other loss or penalty the same name runs general.py.

The start
    The early rounds cost most, since most rows are then near the corner. So they are taken on a
    sample of the rows. With many features, some sweeps of coordinate descent take their place.

Short cuts
    - The Newton steps use only a *working set*, the rows near the corner. Every other row is *held*
      at a⁺ = 0 or a⁺ = c, and so adds a constant to the gradient. Afterwards the held rows are
      checked, and the steps are repeated with a new working set if too many have left their piece.
    - On a few rows with few features, `loops.descend` takes all the steps in one compiled call.
    - With many features, the factor of H is kept while few rows change.

The squared hinge
    c̄·max(0, s)² is already of the form of L, with a = 0, σ = 2c̄ and no upper bound on a⁺. So one
    minimisation solves it, once row i is scaled by √(cᵢ/c̄). If no solver is named, tall data
    with no constraints come here before they go to general.py, since H then changes only by the
    rows that cross the corner.

Giving up
    Multipliers that diverge suggest that there is no solution, which rescue/ then decides. Rounds
    that stay far off start again from the answer of the interior-point method.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from convexsvm.engines import interior
from convexsvm.engines.base import Candidate, Engine, Run, hinge_or_its_square, linear_only
from convexsvm.engines.coordinate import Dual
from convexsvm.engines.newton import general, loops
from convexsvm.engines.newton.hinge import MOST_STEPS, Hessian, Lagrangian, Rows, take_rounds
from convexsvm.engines.standard_form import Design, StandardForm, in_standard_form
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    one_in_each,
    squared_row_norms,
    stored_entries,
)
from convexsvm.numerics.products import margins_at, sum_with_ones, weighted_sum
from convexsvm.problem.form import Form

# Tuning: the start.
_ROUGH_ERROR = 0.2  # The typical error in a margin, at a rough solution.
_THINNING = 12  # The sample has one row in this many.
_LEAST_SAMPLE = 200  # Rows.
_LEAST_SAMPLE_PER_FEATURE = 10
_SAMPLE_GROWTH = 8  # Of σ.
_SPARE_COST = 1e-9  # The sample gets this much more, to outweigh rounding.
MANY_FEATURES = 200  # From so many, sweeps of coordinate descent take the sample's place.
_SWEEPS = 20  # Shrinking makes all but the first few cheap.
_SWEEPS_IF_SQUARED = 8
_SWEPT_COST = 0.5  # The most for c‖x‖² in those, over their number.
_SWEPT_SIGMA = 4  # σ after them, over that c.

# Tuning: the short cuts.
_SMALL_PROBLEM = 60_000  # Entries of X, and 10 more for each row. Below it, no working set is used.
_LEAST_UNKNOWNS = 150  # From so many, Woodbury's identity is quicker than a new factor,
_UNKNOWNS_PER_CHANGE = 5  # until this many times as many rows have changed.
_SMALLEST_PIVOT = 1e-9  # Correctness: of its small matrix, beside that matrix's entries.

# Tuning: giving up.
_MOST_STEPS_IF_SQUARED = 30  # Then general.py takes over.
_FAR = 0.03  # A relative gap.
_INTERIOR_SIGMA = 100  # After that method, over a multiplier for each unit of margin.
_DIVERGED = 1e-9  # |Σαx| over its largest possible size, for a to suggest inseparable classes.


def _solve(form: Form, start: Candidate | None, run: Run) -> Candidate:
    if not form.is_l2_squared_hinge:
        return in_standard_form(_solve_hinge, form, start, run)
    if start is None and form.d < MANY_FEATURES:
        start = general.from_a_sample(form, run, _solve)
    return in_standard_form(_solve_squared, form, start, run)


def _solve_hinge(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    design = Design(form)
    patience = run.iterations + interior.worth_in_newton_steps(form, run)
    L = _first_lagrangian(form, design, start, run)
    found = take_rounds(L, run, partial(_reason_to_stop, form, L, patience))
    if found.status != "lost":
        return found
    if not interior.takes(form, run):
        return replace(found, status="stalled")
    # That method needs no σ, and does not mind the features' scales.
    start = interior.solve(form, run, is_futile=lambda a, gap: _vanishes(form, a))
    assert start.multipliers is not None
    if _vanishes(form, start.multipliers):
        return start
    L = _first_lagrangian(form, design, start, run)
    L.sigma = _INTERIOR_SIGMA * L.a.max() / (float(np.median(np.abs(L.margins))) or 1.0)
    found = take_rounds(L, run, partial(_reason_to_stop, form, L, math.inf))
    return replace(start, status="stalled") if found.status == "lost" else found


def _reason_to_stop(form: StandardForm, L: Lagrangian, patience: float) -> str | None:
    """A status with which to end the rounds. They are "lost" if far off after `patience` steps."""
    if _diverging(form, L):
        return "diverging"
    if _vanishes(form, L.a):
        return "stalled"
    return "lost" if L.run.iterations > patience and L.gap > _FAR else None


def _diverging(form: StandardForm, L: Lagrangian) -> bool:
    """Whether the multipliers of rows that must be met have Σαx ≈ 0, so that they conflict."""
    hard = slice(0 if form.hard else form.n_terms, form.n)
    shortfall = (form.goals[hard] - L.margins[hard]).max(initial=0.0)
    if shortfall < (1 if form.hard and form.plain else _DIVERGED) or not L.a[hard].any():
        return False
    return _cancels(form, L.a, float(L.a[hard].sum()))


def _vanishes(form: StandardForm, a: Floats) -> bool:
    """Whether a ν problem's optimum seems to be w = 0, which has no relative gap to close."""
    return not form.goals.any() and _cancels(form, a, float(a.sum()))


def _cancels(form: StandardForm, a: Floats, total: float) -> bool:
    """Whether each entry of Σαx is nearly 0, beside the most that this total of a could give."""
    negligible = _DIVERGED * total * form.points.column_magnitudes
    return bool((np.abs(weighted_sum(form.X, form.y * a)) <= negligible).all())


def _first_lagrangian(
    form: StandardForm, design: Design, start: Candidate | None, run: Run
) -> _QuickLagrangian:
    """The first θ, a and σ: the given ones if they include multipliers, or else a cold start."""
    rows = Rows(design.Z, form.y, form.costs, form.goals, slice(None))
    if start is None or start.multipliers is None or not start.multipliers.any():
        if form.plain and not form.hard and form.d >= MANY_FEATURES:
            theta, a, cost = _swept(form, _typical_cost(form.costs), run)
            return _QuickLagrangian(design, rows, theta, a, _SWEPT_SIGMA * cost, run).near_optimum()
        return _cold_start(design, rows, form.n_terms, run)
    a = np.minimum(start.multipliers, form.costs)
    # A few heavy violators say nothing of how far the free multipliers have to move.
    free = np.where(a < form.costs, a, 0.0)
    largest = free[: form.n_terms].max() or a[: form.n_terms].max() or a.max()
    sigma = loops.first_sigma(0.0, 0.0, float(largest))
    return _QuickLagrangian(design, rows, design.theta(start.classifier), a, sigma, run)


def _swept(form: StandardForm, typical_cost: float, run: Run) -> tuple[Floats, Floats, float]:
    """θ and a after some sweeps of coordinate descent, which are quicker than a large Hessian.

    Sweeps are slow at a large cost, so the costs are lowered. Also returns the typical one then.
    """
    count = _SWEEPS if form.ridge is None else _SWEEPS_IF_SQUARED
    reduction = max(typical_cost * float(form.points.diagonal.mean()) / (_SWEPT_COST * count), 1.0)
    ridge = None if form.ridge is None else form.ridge * reduction
    dual = Dual(replace(form, costs=form.costs / reduction, ridge=ridge), None, run)
    dual.sweep(form.costs.nonzero()[0], count, clearance=1.0)
    return np.append(dual.w, dual.u), dual.a, typical_cost / reduction


def _cold_start(design: Design, rows: Rows, n: int, run: Run) -> _QuickLagrangian:
    """Start from 0, or, if the n terms are many, from a few rounds on a sample of them.

    The sample gets its own start in the same way.
    """
    costs, count = rows.costs[:n], n // _THINNING
    if count < max(_LEAST_SAMPLE_PER_FEATURE * design.d, _LEAST_SAMPLE) or costs[0] == np.inf:
        square = float(squared_row_norms(rows.X[: n : 1 + n // 200]).mean())
        sigma = loops.first_sigma(_typical_cost(costs), square, 0.0)
        theta, a = np.zeros(len(design.penalised)), np.zeros(len(rows.y))
        return _QuickLagrangian(design, rows, theta, a, sigma, run)

    rough = _cold_start(design, _sample(rows, n, count), count, run)
    rough.round()
    usual_sigma = _typical_cost(rough.rows.costs[:count]) / 2
    while rough.sigma < usual_sigma / _SAMPLE_GROWTH:  # Large features have kept it small.
        rough.sigma *= _SAMPLE_GROWTH
        rough.round()
    rough.sigma *= 2
    rough.round()
    sigma = 3 * rough.sigma / _THINNING  # It grows again, and is scaled to the true costs.
    # Multipliers in the middle of their range round the corner evenly on both sides.
    a = np.append(np.minimum(costs / 2, sigma), rough.a[count:])
    return _QuickLagrangian(design, rows, rough.theta, a, sigma, run).near_optimum()


def _typical_cost(costs: Floats) -> float:
    """The mean cost of the rows that have one."""
    return float(costs.sum() / np.count_nonzero(costs > 0))


def _sample(rows: Rows, n: int, count: int) -> Rows:
    """So many of the n terms, which carry the costs of all, and every constraint."""
    terms = one_in_each(_THINNING, count)
    sample = rows.take(np.append(terms, np.arange(n, len(rows.y))))
    costs = sample.costs[:count]
    for sign in (-1, 1):  # With less than its whole cost on one side, a ν problem can be unbounded.
        total = float(rows.costs[:n] @ (rows.y[:n] == sign)) * (1 + _SPARE_COST)
        side = np.flatnonzero(sample.y[:count] == sign)
        shares = costs[side] if costs[side].any() else np.ones(len(side))
        costs[side] = total * shares / shares.sum()
    return replace(sample, members=slice(None))


def _solve_squared(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    """Minimise L once, with the rows scaled so that it is the squared hinge's objective."""
    assert form.ridge is not None
    design = Design(form)
    costs = np.divide(0.5, form.ridge, out=np.zeros(form.n), where=form.ridge > 0)
    cost = _typical_cost(costs)
    scales = np.sqrt(costs / cost)
    rows = Rows(design.Z, scales * form.y, form.costs, scales * form.goals, slice(None))
    theta = design.theta(start.classifier if start else form.zero())
    if start is None and form.d >= MANY_FEATURES:
        theta = _swept(form, cost, run)[0]
    L = _QuickLagrangian(design, rows, theta, np.zeros(form.n), 2 * cost, run)
    if theta.any():
        L.near_optimum()
    unclipped = L.sigma * (rows.goals - L.margins)
    last_step = run.iterations + _MOST_STEPS_IF_SQUARED
    while run.iterations < last_step and not run.exhausted():
        if L.minimise(unclipped) == loops.EXACT:
            break
    a = scales * np.maximum(unclipped, 0.0)
    return Candidate(design.classifier(L.theta), a, run.stopped_by or "converged", settled=True)


class _QuickLagrangian(Lagrangian):
    """The same L, minimised with the header's short cuts."""

    _movement = math.inf  # How far a typical margin moved in the last run of steps.

    def near_optimum(self) -> _QuickLagrangian:
        """Note that θ is a rough solution, so that the first steps can use a working set."""
        self._movement = _ROUGH_ERROR
        return self

    @cached_property
    def hessian(self) -> Hessian:
        kind = _KeptHessian if len(self.theta) >= _LEAST_UNKNOWNS else Hessian
        return kind(self.rows, self.design)

    @cached_property
    def _held(self) -> tuple[Floats, Floats]:
        """The α of the held rows, which is 0 for the others, and their Σαz."""
        return np.zeros(len(self.a)), np.zeros(len(self.theta))

    def descend(self, rows: Rows, unclipped: Floats, linear_costs: Floats, most_steps: int) -> int:
        run, only_b = self.run, len(self.theta) == self.design.d + 1
        if only_b and loops.is_small(*rows.X.shape) and not run.exhausted():
            self.theta = self.theta.copy()
            steps, progress = loops.descend(
                rows.features, rows.y, rows.costs, self.a[rows.members], unclipped, self.theta,
                linear_costs, self.gradient, self.design.intercept, self.sigma, loops.NEAR_ENOUGH,
                min(most_steps, run.iterations_left),
            )  # fmt: skip
            run.iterations += steps
            most_steps -= steps
            if progress or most_steps == 0:
                return progress
        return super().descend(rows, unclipped, linear_costs, most_steps)

    def minimise(self, unclipped: Floats) -> int:
        rows = self.rows
        if stored_entries(rows.X) + 10 * len(self.a) < _SMALL_PROBLEM:
            return super().minimise(unclipped)
        # Once the tolerance is met, a long round is only chasing rounding.
        last_step = self.run.iterations + (MOST_STEPS if self.gap <= self.run.tol else math.inf)
        for _ in range(MOST_STEPS):
            near = loops.near_corner(unclipped, rows.costs, self.a, self.sigma * self._movement)
            if np.count_nonzero(near) < len(near) / 2:
                progress = self._descend_on_working_set(unclipped, near)
            else:
                progress = self.descend(rows, unclipped, self.design.linear_costs, 1)
                margins = rows.goals - (unclipped - self.a) / self.sigma
                self.margins, self._movement = margins, _typical(margins - self.margins)
            is_spent = self.run.iterations >= last_step or self.run.exhausted()
            if progress != loops.UNFINISHED or is_spent:
                break
        return progress

    def _descend_on_working_set(self, unclipped: Floats, near: Mask) -> int:
        """Descend on the rows near the corner, then check that the held rows kept to their side."""
        rows, design, sigma, start = self.rows, self.design, self.sigma, self.theta
        held_alpha, held_sum = self._held
        held_sum += sum_with_ones(
            rows.X, loops.hold(unclipped, rows.y, rows.costs, near, held_alpha)
        )
        held_sum *= held_alpha.any()  # With no such rows, no rounding is left over.
        members = np.flatnonzero(near)
        near_rows, near_unclipped = rows.take(members), unclipped[members]
        progress = self.descend(
            near_rows, near_unclipped, design.linear_costs - held_sum, MOST_STEPS
        )

        direction = self.theta - start
        rates = margins_at(rows.X, rows.y, direction)
        moved = np.clip(near_unclipped, 0.0, near_rows.costs) - self.a[members]
        slope, strayed = loops.check_held(
            unclipped, rates, rows.y, rows.costs, near, held_alpha, sigma
        )
        slope += float((design.penalised * start + design.linear_costs) @ direction)
        tolerated = 0.0 if progress == loops.EXACT else loops.INEXACT * float(moved @ moved)
        if strayed > tolerated and slope < 0:
            # The move is still downhill for the whole problem, part of the way.
            squared_step = self.squared_norm(direction)
            length = loops.line_search(unclipped, rates, rows.costs, sigma, slope, squared_step)
            self.theta = start + length * direction
            self.margins += length * rates
            self._movement = 2 * _typical(rates)
            return loops.UNFINISHED
        self.margins += rates
        self._movement = _typical(rates)
        unclipped -= sigma * rates
        unclipped[members] = near_unclipped
        return min(progress, loops.NEAR_ENOUGH) if strayed else progress


def _typical(changes: Floats) -> float:
    """The root mean square of a few thousand evenly spaced entries."""
    sample = changes[:: 1 + len(changes) // 4096]
    return math.sqrt(float(sample @ sample) / len(sample))


class _KeptHessian(Hessian):
    """The same H, with a factor that is kept while few rows change.

    If the rows Z change, with signs S that are +1 for joining, Woodbury's identity takes PᵀQ from
    the inverse, where P = Z(H/σ)⁻¹ and Q = (S + PZᵀ)⁻¹P.
    """

    _sigma = 0.0  # That of the factor.

    def _prepare(self, free: Mask, sigma: float, right_side: Floats) -> None:
        if not (sigma == self._sigma and free.any() and self._correct(free)):
            super()._prepare(free, sigma, right_side)
            self._P = self._Q = np.zeros((0, len(right_side)))
            self._sigma = sigma if free.any() else 0.0
        self._free: Mask = free

    def _solve(self, right_side: Floats) -> Floats:
        return np.asarray(super()._solve(right_side) - self._P.T @ (self._Q @ right_side))

    def _correct(self, free: Mask) -> bool:
        """Add the changes to P and Q, unless they are too many or cancellation would spoil them."""
        rows: Indices = np.flatnonzero(free != self._free)
        size = len(self._unknowns)
        if _UNKNOWNS_PER_CHANGE * (len(self._P) + len(rows)) >= size:
            return False
        if len(rows):
            Z = self._moments.gather(rows, self._y[rows])[:, :size]
            P = self._solve(Z.T).T
            small = np.diag(np.where(free[rows], 1.0, -1.0)) + P @ Z.T
            lu, _, Q, _ = lapack.dgesv(small, P)
            if not np.abs(lu.diagonal()).min() > _SMALLEST_PIVOT * np.abs(small).max(initial=1):
                return False
            self._P, self._Q = np.vstack([self._P, P]), np.vstack([self._Q, Q])
        return True


def _refusal(form: Form, run: Run) -> str | None:
    if form.linear and not run.holds_newton_matrices(form.d + form.n_unpenalised - 1):
        return f"its {form.d} × {form.d} matrices do not fit the memory budget"
    return linear_only(form) or hinge_or_its_square(form, run)


ENGINE = Engine("newton", _solve, _refusal)
