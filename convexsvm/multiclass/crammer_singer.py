"""Crammer–Singer by an augmented Lagrangian method, with semismooth Newton steps.

Problem
    minimise Σπᵢ·maxⱼvᵢⱼ + λ‖W‖², where vᵢⱼ = [j ≠ yᵢ] + fⱼ(xᵢ) − f_yᵢ(xᵢ) is a *violation*.

Symbols
    Those of newton.py. qᵢ is 1 at the label and 0 elsewhere. The dual point has a distribution pᵢ
    for each row. It is held as rᵢ = qᵢ − pᵢ, which keeps its digits where pᵢ is near qᵢ. The
    multipliers are αᵢ = cᵢrᵢ, with the cost cᵢ = πᵢ/2λ. σ is the smoothing parameter, and
    σᵢ = σ/cᵢ. A *round* is one pass through steps 1 to 3.

The augmented Lagrangian
    Row i's loss is the maximum of t·vᵢ over distributions t. As in engines/newton/hinge.py, charge
    t for leaving the current pᵢ:

        ℓᵢ = max over distributions t of [t·vᵢ − ‖t − pᵢ‖²/2σᵢ].

    The best t is pᵢ⁺, the projection of pᵢ + σᵢvᵢ on the simplex. So ℓᵢ has the residuals qᵢ − pᵢ⁺,
    and the curvature σᵢ in each class where pᵢ⁺ > 0. Most rows have one such class, and so Jᵢ = 0.

Steps
    With no point to start from, some sweeps of coordinate descent come first (coordinate.py). If
    the rounds from there fall short, they are taken again from 0.
    1. Minimise Σπᵢℓᵢ + λ‖W‖² by the Newton steps of newton.py. There p⁺ is dual feasible.
    2. Set p ← p⁺, which is a proximal point step on the dual.
    3. Multiply σ by 3, or by 10 after an easy round, and go to 1.

Stopping rule
    Stop when the engine's estimate of the relative gap is well below the tolerance. Give up if it
    stops halving once σ is no longer small. The round with the least gap is returned, but if
    that misses the tolerance its Θ gives way to the one with the least objective.

Source
    That of engines/newton/hinge.py, which treats two classes.

Differs
    A simplex takes the place of the interval [0, cᵢ].
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.engines.base import OuterLoop, Run
from convexsvm.multiclass import coordinate
from convexsvm.multiclass.certificate import within_rows
from convexsvm.multiclass.coordinate import (
    COST_HEADROOM,
    LEAST_COST,
    Estimate,
    project,
    relative_gap,
    target_gap,
)
from convexsvm.multiclass.newton import Hessian, Jacobians, minimise
from convexsvm.multiclass.problem import CrammerSingerForm
from convexsvm.numerics.arrays import Floats, row_maxima, squared_row_norms

# Tuning: the start, and the growth of σ.
_FIRST_CONDITION = 10.0  # The most for σ·‖x‖², one row's curvature beside the penalty's.
_WARM_SIGMA = 8  # A warm start's σ, over its largest multiplier.
_SWEEP_PATIENCE = 4  # The first sweeps go on only while they converge quickly.
_FEW_STEPS = 4  # A round with no more was easy.
_GROWTH = 3.0
_EASY_GROWTH = 10.0

# Tuning: the Newton steps.
_INNER_TOL = 1e-4  # A round's last decrement, over the square of the gap before it.
_DAMPING = 1e-2  # Of b, over one row's curvature. A class with no tie has none of its own.
_CHEAP_FACTOR = 1e8  # Multiplications.
_FACTOR_SPEED = 4  # Of the multiplications in a factorisation, over those in a product with H.

# Tuning: clearing the margins.
_ROUNDINGS = 4  # The error in a violation, over its resolution.
_NOTICEABLE = 0.1  # A change in the objective, over the tolerance.


def solve(form: CrammerSingerForm, theta: Floats, residuals: Floats, run: Run) -> Estimate:
    """Minimise from Θ and feasible residuals, or from some sweeps if both are 0."""
    if residuals.any() or theta.any():
        return _rounds(form, theta, residuals, run)
    # If the features are of one scale and C is moderate, the sweeps often reach the optimum.
    limits = replace(run.aside(), max_iter=run.iterations_left // 4)
    swept = coordinate.solve(form, theta, residuals, limits, _SWEEP_PATIENCE)
    run.iterations += limits.iterations
    if swept.gap <= target_gap(run.tol):
        return swept
    found = _rounds(form, np.ascontiguousarray(swept.theta), swept.residuals, run)
    if found.gap <= run.tol:
        return found
    # On badly scaled features, sweeps can mislead.
    return min(found, _rounds(form, theta, residuals, run), key=lambda each: each.gap)


def _rounds(form: CrammerSingerForm, theta: Floats, residuals: Floats, run: Run) -> Estimate:
    """Steps 1 to 3. Returns the best point."""
    loss = _SmoothedMax(form, residuals)
    gap = relative_gap(form, theta, residuals)
    best, lowest = (theta, residuals), theta
    rounds = OuterLoop(run)
    rounds.record(gap)
    for _ in rounds:
        if rounds.least <= target_gap(run.tol) or run.exhausted():
            break
        steps_before = run.iterations
        # A gap above 1 shows that the last minimisation was too rough for its σ. The same
        # gradient gives a smaller decrement as σ grows, so the tolerance shrinks too.
        tol = _INNER_TOL * min(gap, 1 / gap) ** 2 * min(loss.moderate_sigma / loss.sigma, 1.0)
        theta, residuals, settled = minimise(form, loss, theta, run, tol)  # Step 1.
        loss.centre = within_rows(form.targets, residuals)  # Step 2.
        gap = relative_gap(form, theta, loss.centre)
        run.report(min(gap, 1.0))
        lowest = min(theta, lowest, key=form.objective)
        if rounds.record(gap, early=loss.sigma < loss.moderate_sigma, unfinished=not settled):
            best = theta, loss.centre
        easy = run.iterations - steps_before <= _FEW_STEPS and gap < 1
        loss.sigma *= _EASY_GROWTH if easy else _GROWTH  # Step 3.
    return Estimate(best[0] if rounds.least <= run.tol else lowest, best[1], rounds.least)


class _SmoothedMax:
    """The ℓᵢ, as a `SmoothLoss`.

    Attributes:
        centre: The residuals of the current p.
        sigma: σ.
        moderate_sigma: Below it the penalty outweighs a row's curvature, and p may hardly move.
    """

    def __init__(self, form: CrammerSingerForm, residuals: Floats) -> None:
        self._form = form
        self._costs = np.maximum(form.costs, LEAST_COST)
        self._iterative_work = 0.0
        self.centre = residuals
        square = float(squared_row_norms(form.X).mean()) or 1.0
        self.moderate_sigma = _FIRST_CONDITION / square
        cold = min(float(self._costs.max()) / 2, self.moderate_sigma)
        self.sigma = _WARM_SIGMA * float((self._costs * row_maxima(self.centre)).max()) or cold

    def mean(self, scores: Floats) -> float:
        form = self._form
        # With a large cost, the true loss would dwarf the smoothed one.
        losses = row_maxima(form.violations(scores))
        slopes = np.minimum(row_maxima(self.centre) + self.sigma / self._costs * losses, 1.0)
        return float(form.shares @ (slopes * losses))

    def derivatives(self, scores: Floats) -> tuple[Floats, Jacobians]:
        sigmas = self.sigma / self._costs
        residuals, curvatures = np.empty((2, *scores.shape))
        rows = project(scores, self._form.labels, self.centre, sigmas, residuals, curvatures)
        return residuals, Jacobians(rows, curvatures[: len(rows)])

    def direction(
        self, jacobians: Jacobians, gradient: Floats, accuracy: float, run: Run
    ) -> Floats:
        """H's condition grows with σ, so it is factorised once that is the less work."""
        hessian = Hessian(self._form, jacobians, run)
        hessian.damp(_DAMPING * 2 * self._form.lam * self.sigma)
        if hessian.factor_work() <= max(_CHEAP_FACTOR, _FACTOR_SPEED * self._iterative_work):
            return hessian.solve(-gradient, hessian.factorised(), accuracy)
        step = hessian.solve(-gradient, hessian.by_class(), accuracy)
        self._iterative_work = hessian.work
        return step


def clear_margins(form: CrammerSingerForm, theta: Floats, residuals: Floats, tol: float) -> Floats:
    """Θ, scaled up to lift the margins clear of 1, if that lowers the objective enough.

    With a huge cost, a margin that is just under 1 has a loss that dwarfs the penalty.
    """
    multipliers = row_maxima(residuals)  # Over their costs.
    if form.shares.max() <= COST_HEADROOM * (form.shares * multipliers).max():
        return theta
    errors = _ROUNDINGS * form.resolution(theta)[:, None] * (1 - form.targets)
    scores, penalty = form.scores(theta), form.penalty(theta)

    def losses(factor: float) -> Floats:
        return row_maxima(form.violations(factor * scores) + errors)

    before = losses(1.0)
    shortfall = float(before[multipliers < 1 / COST_HEADROOM].max(initial=0.0))
    larger = 1 / (1 - shortfall) if shortfall < 1 else 1.0
    after = form.shares @ losses(larger) + larger**2 * penalty
    gains = after < (1 - _NOTICEABLE * tol) * (form.shares @ before + penalty)
    return larger * theta if gains else theta
