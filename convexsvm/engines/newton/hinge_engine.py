"""The linear hinge by an augmented Lagrangian method, with semismooth Newton steps.

solver="newton" names two engines. This one runs for the hinge or t-margin loss with the ℓ₂ penalty,
and needs the linear kernel. For any other loss or penalty the same name runs
`general_newton`. (On Dask rows it runs `blocks`, which is built from the two.)

Problem
    minimise ½‖w‖² + Σ cᵢ·max(0, 1 − mᵢ) over θ = (w, b).
    This header is written for two classes. The code takes any standard form (standard_form.py):
    each 1 is then the row's goal, and the free variables are more columns, with a cost in place of
    a penalty.

Symbols
    mᵢ, cᵢ, aᵢ and αᵢ are those of `engines.base`, and zᵢ = (xᵢ, 1), so that mᵢ = yᵢθ·zᵢ.
    σ > 0 is the smoothing parameter, which the sources call the penalty parameter.
    A *round* is one pass through steps 2 to 4.

The augmented Lagrangian
    Row i's loss is the maximum of t·(1 − mᵢ) over 0 ≤ t ≤ cᵢ. It has a corner because the best t
    jumps from 0 to cᵢ at mᵢ = 1. So charge t for leaving the current multiplier aᵢ:

        L(θ) = ½‖w‖² + Σ max over 0 ≤ t ≤ cᵢ of [t·(1 − mᵢ) − (t − aᵢ)²/2σ].

    The best t is now continuous in θ. It is aᵢ⁺ = clip(uᵢ, 0, cᵢ), where uᵢ = aᵢ + σ(1 − mᵢ).
    L is the objective with each corner replaced by a parabola of width cᵢ/σ, and

        ∇L = (w, 0) − Σ yᵢaᵢ⁺zᵢ,        H = diag(1, …, 1, 0) + σ·Σ zᵢzᵢᵀ over rows with 0 < uᵢ < cᵢ.

    ∇L is piecewise linear (*semismooth*), and the *generalised Hessian* H is its slope on the
    current piece. Where ∇L = 0, a⁺ is dual feasible and w = Σαᵢ⁺xᵢ. If also a⁺ = a, the KKT
    conditions hold. The update a ← a⁺ is a proximal point step on the dual, so it converges for a
    fixed σ, and faster for a larger one.

Steps
    1. Start from the given point, from 0, or from a rough solution: on a sample of the rows, or
       by coordinate descent.
    2. Minimise L: solve HΔ = −∇L, move to the minimum of L along Δ, and repeat (lagrangian.py).
       On a few rows with few features, `loops.descend` does that in one compiled call.
    3. Set a ← a⁺.
    4. Multiply σ by 4 to 20.
    5. Once the gap is small, solve to the end with only the rows near the corner. Stop if the
       others have kept to their sides. Otherwise go to 2.

Stopping rule
    Stop when the engine's estimate of the relative gap is at rounding level, or is below a quarter
    of the tolerance and refinement can finish cheaply. Give up if a no longer moves, if the gap
    stops halving (outer_loop.py), or if a hard margin's multipliers diverge. The best round is
    returned. If that is still far off, the rounds start again from the interior-point method.

Source
    Yan and Li, "An efficient augmented Lagrangian method for support vector machine",
    arXiv:1912.06800. Niu, Wang, Tang, Wang and Song, arXiv:1910.01312, apply the method to the
    dual. For the link to proximal points see the notes on Rockafellar (1976) at
    cvx-learning.readthedocs.io, "Augmented Lagrangian and Proximal Point Algorithm".

Differs
    The source also uses the fact that few rows enter H. Our additions are steps on a working
    set of rows near the corner, a factor of H that is kept between steps, and the rough start.
    Each row has its own cost, which may be infinite.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.engines import interior
from convexsvm.engines.active_set_engine import is_cheap
from convexsvm.engines.base import Candidate, Engine, OuterLoop, Run, hinge_only, linear_only
from convexsvm.engines.coordinate import Dual
from convexsvm.engines.newton import loops
from convexsvm.engines.newton.hinge import Lagrangian, Rows
from convexsvm.engines.standard_form import Design, StandardForm, in_standard_form
from convexsvm.numerics.arrays import EPS, Floats, squared_row_norms
from convexsvm.numerics.products import margins_at, weighted_sum
from convexsvm.problem.form import Form

# Tuning: the start.
_THINNING = 12  # The sample has one row in this many.
_LEAST_SAMPLE = 200  # Rows.
_LEAST_SAMPLE_PER_FEATURE = 10
_SAMPLE_ERROR = 0.2  # The typical error in a margin, at a sample's solution.
_SAMPLE_GROWTH = 8  # Of σ.
_SPARE_COST = 1e-9  # The sample gets this much more, to outweigh rounding.
MANY_FEATURES = 200  # From so many, sweeps of coordinate descent take the sample's place.
_SWEEPS = 20  # Shrinking makes all but the first few cheap.
_SWEPT_COST = 10  # The most for c‖x‖² in those.
_SWEPT_SIGMA = 4  # σ after them, over that c.

# Tuning: step 5.
_SMALL_GAP = 1e-4
_REACH = 4  # In the margins' last movements. A failure multiplies it by as much again.

# Tuning: when to give up.
_MEANINGLESS_GAP = 0.5  # Above it, a later round is preferred whatever its gap.
_FAR = 0.03
_LOST = 1e-4  # Rounds that end above this gap have not found the rows on the margin.
_INTERIOR_SIGMA = 100  # After that method, over a multiplier for each unit of margin.
_DIVERGED = 1e-9  # |Σαx| over its largest possible size, for a to suggest inseparable classes.

# Correctness: a point within both of these is `settled`, and is refined only if that is cheap.
_SETTLED_GAP = 1e-13
_SETTLED_ROUNDINGS = 10  # The error in a margin.


def _solve(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    design = Design(form)
    patience = run.iterations + interior.worth_in_newton_steps(form, run)
    found = _rounds(form, design, _starting_state(form, design, start, run), run, patience)
    if found.status != "lost":
        return found
    if not interior.takes(form, run):
        return replace(found, status="stalled")
    # That method needs no σ, and does not mind the features' scales.
    start = interior.solve(form, run, is_futile=lambda a, gap: _vanishes(form, a))
    assert start.multipliers is not None
    if _vanishes(form, start.multipliers):
        return start
    margins = np.abs(margins_at(design.Z, form.y, design.theta(start.classifier)))
    sigma = _INTERIOR_SIGMA * start.multipliers.max() / (float(np.median(margins)) or 1.0)
    state = _starting_state(form, design, replace(start, sigma=sigma), run)
    found = _rounds(form, design, state, run)
    return replace(start, status="stalled") if found.status == "lost" else found


def _rounds(
    form: StandardForm, design: Design, state: Lagrangian, run: Run, patience: float = np.inf
) -> Candidate:
    """Steps 2 to 5, on the rows that `state` has. If far off, they end at iteration `patience`."""
    whole, reach = len(state.a) == form.n, _REACH
    status = "stalled"
    best = (state.theta, state.a, False)
    rounds = OuterLoop(run)
    for _ in rounds:
        steps_before, a_before = run.iterations, state.a
        exact = state.round() == loops.EXACT  # Steps 2 and 3.
        gap = state.relative_gap()
        run.report(gap)

        # A free row's multiplier has moved by σ(1 − m), which gives the error in its margin.
        margin_error = float(np.abs(state.a - a_before).max()) / state.sigma
        rounding = EPS * (1 + float(design.magnitudes @ np.abs(state.theta[:-1])))
        settled = margin_error <= _SETTLED_ROUNDINGS * rounding
        settled = settled and gap <= _SETTLED_GAP + min(state.relative_cost_of(rounding), _LOST)
        if rounds.record(gap) or rounds.least > _MEANINGLESS_GAP or settled:
            best = (state.theta, state.a, settled)
        # Where refinement's factorisation is dear, a few more rounds do its work for less.
        if settled or (whole and exact and gap <= run.tol / 4 and is_cheap(form, state.a)):
            status = "converged"
            break
        if whole and _diverging(form, state):
            status = "diverging"
            break
        if whole and _vanishes(form, state.a):
            status, best = "stalled", (state.theta, state.a, False)
            break
        status = "stalled" if rounds.least <= _LOST else "lost"
        status = "converged" if rounds.least <= run.tol else status
        if (exact and margin_error <= rounding) or (run.iterations > patience and gap > _FAR):
            break
        state.sigma *= loops.growth(gap, run.iterations - steps_before)  # Step 4.
        if gap < _SMALL_GAP and (part := state.near_part(reach)):  # Step 5.
            found = _rounds(form, design, part, run)
            assert found.multipliers is not None
            theta = design.theta(found.classifier)
            a = state.completed(theta, found.multipliers, _SETTLED_ROUNDINGS * rounding)
            if a is not None:
                return replace(found, multipliers=a)
            reach *= _REACH
    theta, a, settled = best
    return Candidate(design.classifier(theta), a, run.stopped_by or status, settled=settled)


def _starting_state(
    form: StandardForm, design: Design, start: Candidate | None, run: Run
) -> Lagrangian:
    """The first θ, a and σ: the given ones if they include multipliers, or else a cold start."""
    rows = Rows(design.Z, form.y, form.costs, form.goals)
    if start is None or start.multipliers is None or not start.multipliers.any():
        if form.plain and not form.hard and form.d >= MANY_FEATURES:
            return _start_from_sweeps(form, design, rows, run)
        return _cold_start(design, rows, form.n_terms, run)
    a = np.minimum(start.multipliers, form.costs)
    sigma = start.sigma or loops.first_sigma(0.0, 0.0, float(a[: form.n_terms].max() or a.max()))
    return Lagrangian(design, rows, design.theta(start.classifier), a, sigma, run)


def _start_from_sweeps(form: StandardForm, design: Design, rows: Rows, run: Run) -> Lagrangian:
    """Start from some sweeps of coordinate descent, at costs that are small enough for it.

    With many features, those take less time than one Hessian of all the rows.
    """
    typical = _typical_cost(form.costs)
    cost = min(typical, _SWEPT_COST / (float(form.points.diagonal.mean()) or 1.0))
    dual = Dual(replace(form, costs=form.costs * (cost / typical)), None, run)
    dual.sweep(form.costs.nonzero()[0], _SWEEPS, clearance=1.0)
    sigma = _SWEPT_SIGMA * cost
    lagrangian = Lagrangian(design, rows, np.append(dual.w, dual.u), dual.a, sigma, run)
    lagrangian.movement = _SAMPLE_ERROR
    return lagrangian


def _cold_start(design: Design, rows: Rows, n: int, run: Run) -> Lagrangian:
    """Start from 0, or, if the n terms are many, from a few rounds on a sample of them.

    The early rounds cost most, since most rows are then near the corner.
    """
    costs = rows.costs[:n]
    if (
        n < _THINNING * max(_LEAST_SAMPLE_PER_FEATURE * design.d, _LEAST_SAMPLE)
        or costs[0] == np.inf
    ):
        square = float(squared_row_norms(rows.X[: n : 1 + n // 200]).mean())
        sigma = loops.first_sigma(_typical_cost(costs), square, 0.0)
        return Lagrangian(design, rows, 0 * design.penalised, np.zeros(len(rows.y)), sigma, run)
    count = n // _THINNING
    rough = _cold_start(design, _sample(rows, n, count), count, run)
    rough.round()
    usual = _typical_cost(rough.rows.costs[:count]) / 2
    while rough.sigma < usual / _SAMPLE_GROWTH:  # Large features have kept the first σ small.
        rough.sigma *= _SAMPLE_GROWTH
        rough.round()
    rough.sigma *= 2
    rough.round()
    sigma = 3 * rough.sigma / _THINNING  # Step 4, on the scale of the true costs.
    # Multipliers in the middle of their range round the corner evenly on both sides.
    a = np.append(np.minimum(costs / 2, sigma), rough.a[count:])
    lagrangian = Lagrangian(design, rows, rough.theta, a, sigma, run)
    lagrangian.movement = _SAMPLE_ERROR
    return lagrangian


def _typical_cost(costs: Floats) -> float:
    """The mean cost of the rows that have one."""
    return float(costs.sum() / np.count_nonzero(costs > 0))


def _sample(rows: Rows, n: int, count: int) -> Rows:
    """So many of the n terms, which carry the costs of all, and every constraint."""
    terms = _THINNING * np.arange(count) + np.random.default_rng(0).integers(_THINNING, size=count)
    sample = rows.take(np.append(terms, np.arange(n, len(rows.y))))
    costs = sample.costs[:count]
    for sign in (-1, 1):  # With less than its whole cost on one side, a ν problem can be unbounded.
        total = float(rows.costs[:n] @ (rows.y[:n] == sign)) * (1 + _SPARE_COST)
        side = np.flatnonzero(sample.y[:count] == sign)
        shares = costs[side] if costs[side].any() else np.ones(len(side))
        costs[side] = total * shares / shares.sum()
    return replace(sample, members=None)


def _diverging(form: StandardForm, state: Lagrangian) -> bool:
    """Whether the multipliers of rows that must be met have Σαx ≈ 0, so that they conflict."""
    hard = slice(0 if form.hard else form.n_terms, form.n)
    shortfall = (form.goals[hard] - state.margins[hard]).max(initial=0.0)
    if shortfall < (1 if form.hard and form.plain else _DIVERGED) or not state.a[hard].any():
        return False
    return _cancels(form, state.a, float(state.a[hard].sum()))


def _vanishes(form: StandardForm, a: Floats) -> bool:
    """Whether a ν problem's optimum seems to be w = 0, which has no relative gap to close."""
    return not form.goals.any() and _cancels(form, a, float(a.sum()))


def _cancels(form: StandardForm, a: Floats, total: float) -> bool:
    """Whether each entry of Σαx is nearly 0, beside the most that this total of a could give."""
    negligible = _DIVERGED * total * form.points.column_magnitudes
    return bool((np.abs(weighted_sum(form.X, form.y * a)) <= negligible).all())


def _refusal(form: Form, run: Run) -> str | None:
    if form.linear and not run.holds_newton_matrices(form.d + form.n_free - 1):
        return f"its {form.d} × {form.d} matrices do not fit the memory budget"
    return linear_only(form) or hinge_only(form, run)


ENGINE = Engine("newton", partial(in_standard_form, _solve), _refusal)
