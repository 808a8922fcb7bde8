"""The engine for sparse, wide data: dual coordinate descent, finished by conjugate gradients.

Problem
    The dual of the linear hinge: maximise Σaᵢ − ½‖w‖², where w = Σαᵢxᵢ, subject to 0 ≤ aᵢ ≤ cᵢ
    and, with an intercept, Σαᵢ = 0. This header is written for two classes. The code takes any
    standard form (standard_form.py), where each 1 is a goal, b is u, and Σα is Fᵀα − q.
    A ridge rᵢ is added to ‖xᵢ‖², and rᵢaᵢ to mᵢ.

Symbols
    mᵢ, cᵢ, aᵢ, αᵢ and *free* are those of `engines.base`.
    1 − mᵢ   the row's *shortfall*, which is the derivative in aᵢ of the dual less b·Σα
    ρ        the weight of a penalty −½ρ(Σα)², which with −b·Σα enforces Σα = 0 (the method of
             multipliers). It has no effect with no intercept
    A row's *violation* is its shortfall if aᵢ = 0, minus that if aᵢ = cᵢ, and its size if free.

Steps
    1. Sweep over the rows in random order. Set aᵢ ← clip(aᵢ + ω(1 − mᵢ)/(‖xᵢ‖² + ρ), 0, cᵢ).
       ω = 1 gives the best value with the others fixed, and a little more converges sooner
       (*over-relaxation*). Add Δαᵢxᵢ to w, and ρΔαᵢ to b. Skip from now on a row that is firmly
       on a bound (*shrinking*). After the sweep, add ρΣα to b. Repeat a few times, and for as long
       as the violation falls quickly.
    2. Sweeps find the free rows quickly, but their values slowly. So once the free set is steady,
       or the violations are small or have stalled, solve mᵢ = 1 on that set, with Σα = 0, by
       conjugate gradients (dual.py).
    3. Compute every row's violation, take back the rows that were skipped wrongly, and go to 1.

Stopping rule
    Stop when the largest violation is so small that the estimated relative gap is well below the
    tolerance, or is at rounding level. Give up if it stops halving.

Source
    Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
    linear SVM" (2008), as LIBLINEAR implements its Algorithm 3 in `solve_l2r_l1l2_svc`.

Differs
    The source has no constraint Σα = 0, so its b can only be the penalised weight of a constant
    feature. Step 2 is ours too.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from convexsvm.engines.base import Candidate, Engine, Run, hinge_or_its_square, linear_only
from convexsvm.engines.coordinate.dual import Dual, solve_free_rows
from convexsvm.engines.outer_loop import OuterLoop
from convexsvm.engines.standard_form import StandardForm, estimated_gap, in_standard_form
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Tuning: the sweeps. A round is one pass through steps 1 to 3.
_PATIENCE = 13  # Rounds in which the violation fails to halve.
_ROUGH = 0.05  # A violation above this is rough,
_SWEEPS_IF_ROUGH = 7  # and calls for this many sweeps in a round.
_SWEEPS = 4
_STEADY = 30  # The free set is steady if about one row in this many has changed.
_FEW_FREE = 10  # With fewer free rows, b needs a move of its own.
_LARGE_COST = 10  # From this c‖x‖², copies with opposite labels are worth looking for.

# Tuning: conjugate gradients.
_REDUCTION = 0.02  # Of the residual, in one round.
_FINE = 1e-3  # Below this violation, one round goes all the way.

# Correctness.
_ROUNDING = 1e3 * EPS  # The error to expect in a margin.
SPARE = 1e3  # With a ridge the gap is the square of the error in w, so it must be this much less.


def _solve(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    dual = Dual(form, start, run)
    if form.plain and _LARGE_COST < form.costs.max() * form.points.diagonal.mean() < math.inf:
        dual.cancel_opposite_copies()
    rows = (form.costs > 0).nonzero()[0]
    violation = math.inf
    wanted = run.tol if form.ridge is None else math.sqrt(run.tol / SPARE)
    status = "stalled"
    rounds = OuterLoop(run, _PATIENCE, far=math.inf)
    for _ in rounds:
        was_free = dual.free
        rough = violation > _ROUGH
        count = _SWEEPS_IF_ROUGH if rough else _SWEEPS
        swept = dual.sweep(rows, count, violation, wanted)  # Step 1.
        if form.n_pairs and form.only_b:
            dual.cancel_sides()

        changed = len(np.setxor1d(dual.free, was_free, assume_unique=True))
        steady = not rough or changed <= 2 + len(was_free) / _STEADY
        if (steady and not swept) or rounds.idle > 1:  # Step 2.
            solve_free_rows(dual, _REDUCTION * (violation > _FINE), max(wanted / 4, _ROUNDING))

        shortfalls = dual.shortfalls()  # Step 3.
        if form.only_b and len(dual.free) < _FEW_FREE and _imbalance(dual) > _ROUNDING:
            shortfalls = dual.move_b(shortfalls)
        violations = dual.violations(shortfalls)
        violation = max(float(violations.max()), _imbalance(dual))
        rows = (violations > -2 * violation).nonzero()[0]
        wanted = _wanted_violation(dual, shortfalls, violation)
        if violation <= max(wanted, 4 * _ROUNDING):
            status = "converged"
            break
        rounds.record(violation)
    classifier = Classifier(dual.w, float(dual.u[-1]), dual.u[:-1])
    return Candidate(classifier, dual.a, run.stopped_by or status, settled=status == "converged")


def _imbalance(dual: Dual) -> float:
    """The largest violation of Fᵀα = q, beside Σa."""
    return float(np.abs(dual.excess).max() / (dual.a.sum() + dual.form.q.sum() or 1.0))


def _wanted_violation(dual: Dual, shortfalls: Floats, violation: float) -> float:
    """The violation at which the gap will be half the tolerance. This also reports the gap."""
    form, run = dual.form, dual.run
    value = float(dual.a @ (form.goals - dual.ridge * dual.a / 2) - dual.w @ dual.w / 2)
    if form.ridge is not None and form.n == form.n_terms:
        counted = (dual.violations(shortfalls) > 0) & (form.ridge > 0)
        gap = float(np.sum(shortfalls[counted] ** 2 / form.ridge[counted])) / 2 / (abs(value) or 1)
        wanted = math.sqrt(run.tol / SPARE) * min(violation / math.sqrt(gap or 1.0), 1.0)
    else:
        gap = estimated_gap(shortfalls, dual.a, form.costs, value)
        wanted = run.tol * min(violation / (2 * gap), 1.0) if gap > 0 else run.tol
    run.report(min(gap, 1.0))
    return wanted


def _refusal(form: Form, run: Run) -> str | None:
    return linear_only(form) or hinge_or_its_square(form, run)


ENGINE = Engine("coordinate", partial(in_standard_form, _solve), _refusal)
