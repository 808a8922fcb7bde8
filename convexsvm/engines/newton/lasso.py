"""The proximal Newton method, for a smooth loss with an ℓ₁ penalty.

Problem
    minimise l1·‖w‖₁ + ½·l2·‖w‖² + Σ cᵢ·ℓ(mᵢ) over θ = (w, b).

Symbols
    g, D        the gradient of all but the ℓ₁ term, and the diagonal matrix of the rows' curvatures
    zⱼ          the data's column for θⱼ. That of b is all 1
    sⱼ          the sign of wⱼ or, if that is 0, the sign that it would take, which is that of −gⱼ
    violation   |gⱼ + l1·sⱼ|, or 0 if wⱼ = 0 and |gⱼ| ≤ l1. At the optimum every one is 0

Steps
    1. Choose a working set: the nonzero weights, b, and the zeros that violate most.
    2. While no weight changes its sign, the ℓ₁ term is linear. So minimise the quadratic model

           (g + l1·s)·Δ + ½‖Σ Δⱼ·√D·zⱼ‖² + ½·l2·‖Δ‖²   subject to   sⱼ(wⱼ + Δⱼ) ≥ 0.

       For a few weights, SciPy solves that as non-negative least squares. For many, it is the
       dual of a squared hinge whose rows are the √D·zⱼ, which coordinate/ solves.
    3. Move along Δ by a line search, at most the whole way, and go to 1.

Stopping rule
    The largest violation is well below l1 times the tolerance, which bounds the relative gap. If
    it stops falling first, or falls too slowly, engine.py takes over.

Source
    Yuan, Ho and Lin, "An improved GLMNET for L1-regularized logistic regression", JMLR 13 (2012).

Differs
    Signs are fixed within a step, so that conjugate gradients can finish what the sweeps begin.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy.linalg import lapack

from convexsvm.engines import interior
from convexsvm.engines.base import Candidate, OuterLoop, Run
from convexsvm.engines.coordinate import Dual, solve_free_rows
from convexsvm.engines.newton.steps import multipliers_and_curvatures
from convexsvm.engines.standard_form import StandardForm
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    is_dense,
    scale_columns,
    stored_entries,
    take_rows,
    to_dense,
    transposed,
    with_constant,
)
from convexsvm.numerics.iterative import find_length
from convexsvm.numerics.products import weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import ExactGoals, Form
from convexsvm.problem.losses import Shortfall
from convexsvm.problem.points import Points

# Tuning: the steps.
_PATIENCE = 25  # Steps in which the violation fails to halve.
_NEAR = 1e-5  # Below this violation, an exact step that fails to halve it has met rounding.
_FAR = 0.01  # Above it, the interior-point method takes over if the passes have cost too much.
_PASS_COST = 40  # For each entry, in its multiplications.
_JOINING = 100  # Weights at one time, on top of as many as are nonzero.
_OVERSHOOT = 0.5  # A full step is taken if the slope after it is at most this share, reversed.
_SEARCH_ACCURACY = 0.01

# Tuning: the quadratic model.
_DAMPING = 1e-3  # A column's curvature is raised by this share, times the violation up to 1.
_DAMPING_IF_FEW = 1e-5
_FEW_WEIGHTS = 300
_MOST_PIVOTS = 1000  # For each weight. The method is finite, and usually takes about one.
_REACH_OF_B = 10  # How far it may pass 0 in one step, in typical margins.
_LOOSEST, _TIGHTEST = 0.3, 1e-3  # The range of the factor by which its violation must fall.
_MOST_ROUNDS = 3
_SWEEPS = 6


def solve(form: Form, start: Classifier, run: Run) -> Candidate:
    """Propose a solution by the steps above."""
    Z = with_constant(form.X, float(form.intercept))
    columns = transposed(Z)
    penalised = np.append(np.ones(form.d), 0.0)
    l1, l2 = form.penalty.l1 * penalised, form.penalty.l2 * penalised
    theta, margins = start.theta, start.margins(form)
    status, few = "stalled", False
    inner, work = run.aside(), 0.0  # The passes of step 2, and the entries that they have read.

    steps = OuterLoop(run, _PATIENCE, far=math.inf)
    for _ in steps:
        a, curvatures = multipliers_and_curvatures(form, margins, margins, 0.0)
        gradient = l2 * theta - weighted_sum(Z, form.y * a)
        signs = np.where(theta == 0, -np.sign(gradient), np.sign(theta))
        pull = -(signs * gradient + l1)  # The objective's fall for each unit that |θⱼ| grows.
        violations = np.where(theta == 0, pull, np.abs(pull)) / form.penalty.l1
        violation = float(violations.max())
        run.report(min(violation, 1.0))
        steps.record(violation)
        if violation <= run.tol / 10:
            status = "converged"
        only_rounding = few and steps.idle > 1 and violation < _NEAR
        if status == "converged" or only_rounding or run.exhausted():
            break
        run.iterations += 1

        working = _working_set(theta, violations)  # Step 1.
        chosen = take_rows(columns, working)
        sizes = np.abs(theta[working])
        sizes[working == form.d] += _REACH_OF_B * form.margin_unit
        rows = _scaled_by_curvature(chosen, curvatures)
        few = len(working) <= _FEW_WEIGHTS
        minimum = _by_least_squares if few else partial(_by_sweeps, run=inner)  # Step 2.
        passes = inner.iterations
        growth = minimum(rows, signs[working], sizes, pull[working], l2[working], violation)
        work += (inner.iterations - passes) * stored_entries(rows)

        step = np.bincount(working, signs[working] * growth, len(theta))
        rates = form.y * weighted_sum(chosen, step[working])
        slope = -float(pull[working] @ growth)
        length = _length(form, margins, a, rates, slope, float(l2 @ step**2))  # Step 3.
        theta, margins = theta + length * step, margins + length * rates
        too_dear = _PASS_COST * work > interior.work(form.n, len(working))
        if too_dear and violation > _FAR and interior.takes(form, run, len(working)):
            break
    status = run.stopped_by or status
    settled = status != "stalled" or violation < _NEAR
    return Candidate(Classifier.from_theta(theta), a, status, settled=settled)


def _length(
    form: Form, margins: Floats, a: Floats, rates: Floats, slope: float, of_penalty: float
) -> float:
    """The best length up to 1. Until then no weight changes sign, so the objective is smooth."""

    def derivatives(length: float) -> tuple[float, float]:
        moved = margins + length * rates
        next_a, curvatures = multipliers_and_curvatures(form, moved, moved, 0.0)
        derivative = slope + length * of_penalty + float(rates @ (a - next_a))
        if length == 1 and derivative <= -_OVERSHOOT * slope:
            derivative = 0.0
        return derivative, of_penalty + float(curvatures @ rates**2)

    return find_length(derivatives, slope, _SEARCH_ACCURACY) if slope < 0 else 0.0


def _working_set(theta: Floats, violations: Floats) -> Indices:
    """The positions in θ that may move."""
    zeros = np.flatnonzero((theta == 0) & (violations > 0))
    count = _JOINING + np.count_nonzero(theta)
    if len(zeros) > count:
        zeros = zeros[np.argpartition(-violations[zeros], count)[:count]]
    return np.sort(np.append(np.flatnonzero(theta), zeros))


def _scaled_by_curvature(columns: Matrix, curvatures: Floats) -> Matrix:
    """The √D·zⱼ, as rows. Dense ones leave out the entries where D is 0."""
    curved = curvatures.nonzero()[0]
    if is_dense(columns) and 0 < len(curved) < len(curvatures):
        columns, curvatures = columns.take(curved, axis=1), curvatures[curved]
    return scale_columns(columns, np.sqrt(curvatures))


def _by_least_squares(
    rows: Matrix, signs: Floats, sizes: Floats, pull: Floats, l2: Floats, violation: float
) -> Floats:
    """How much each |θⱼ| grows at the model's minimum. It can shrink by at most its size.

    With the Hessian RᵀR, the model is ½‖R·growth − R⁻ᵀ·pull‖² less a constant.
    """
    from scipy import optimize  # It is slow to import, and most fits never need it.

    H = to_dense(rows @ rows.T) * signs * signs[:, None]
    ridge = l2 + _DAMPING_IF_FEW * min(violation, 1.0) * H.diagonal()
    R = np.triu(cholesky.factorise(H, ridge)[0])
    growth = cholesky.solve(R, pull)
    if (growth >= -sizes).all():
        return growth
    target = R @ sizes + lapack.dtrtrs(R.T, pull, lower=True)[0]
    return np.asarray(optimize.nnls(R, target, maxiter=_MOST_PIVOTS * len(R))[0] - sizes)


def _by_sweeps(
    rows: Matrix, signs: Floats, sizes: Floats, pull: Floats, l2: Floats, violation: float, run: Run
) -> Floats:
    """The same growth, roughly."""
    count, points = len(signs), Points(rows, np.zeros(rows.shape[1]))
    ridge = l2 + _DAMPING * min(violation, 1.0) * points.diagonal
    costs, goals = np.full(count, np.inf), ExactGoals(pull, np.zeros(count))
    form = StandardForm(
        points,
        signs,
        costs,
        1.0,
        False,
        Shortfall(),
        exact_goals=goals,
        n_terms=count,
        was_plain=True,
        ridge=ridge,
    )
    dual = Dual(form, None, run, floors=-sizes)

    def worst() -> float:
        return float(dual.violations(dual.shortfalls()).max())

    wanted = min(max(math.sqrt(violation), _TIGHTEST), _LOOSEST) * worst()
    for _ in range(_MOST_ROUNDS):
        dual.sweep(np.arange(count), _SWEEPS, math.inf)
        if worst() <= wanted:
            break
        solve_free_rows(dual, 0.0, wanted / 2)
    return dual.a
