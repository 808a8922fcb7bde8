"""The proximal Newton method, for a smooth loss with an ℓ₁ penalty and many features.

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

       That is the dual of a squared hinge whose rows are the √D·zⱼ, which coordinate/ solves.
    3. Halve Δ until it lowers the objective enough, take it, and go to 1.

Stopping rule
    The largest violation is well below l1 times the tolerance, which bounds the relative gap. If
    it stops falling first, engine.py takes over.

Source
    Yuan, Ho and Lin, "An improved GLMNET for L1-regularized logistic regression", JMLR 13 (2012),
    of which only the abstract was read.

Differs
    Signs are fixed within a step, so that conjugate gradients can finish what the sweeps begin.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.coordinate.dual import Dual
from convexsvm.engines.coordinate.free_rows import solve_free_rows
from convexsvm.engines.general_newton.smoothing import multipliers_and_curvatures
from convexsvm.engines.standard_form import StandardForm
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    gains_as_sparse,
    is_dense,
    scale_columns,
    take_rows,
    to_sparse,
    with_constant,
)
from convexsvm.numerics.products import weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import ExactGoals, Form
from convexsvm.problem.objective.losses import Shortfall, weighted
from convexsvm.problem.points import Points

# Tuning: the steps.
_MOST_STEPS = 300
_PATIENCE = 25  # Steps in which the violation fails to halve.
_JOINING = 100  # Weights at one time, on top of as many as are nonzero.
_SUFFICIENT = 0.01  # The share of the predicted decrease that a step must achieve.
_MOST_HALVINGS = 30

# Tuning: the quadratic model.
_DAMPING = 1e-3  # A column's curvature is raised by this share, times the violation up to 1.
_LOOSEST, _TIGHTEST = 0.3, 1e-3  # The range of the factor by which its violation must fall.
_MOST_ROUNDS = 3
_SWEEPS = 6

_NOISE = 100 * EPS  # Correctness: the relative rounding of the objective.


def solve(instance: Form, start: Classifier, run: Run) -> Candidate:
    """Propose a solution by the steps above."""
    X = to_sparse(instance.X) if gains_as_sparse(instance.X) else instance.X
    Z = with_constant(X, float(instance.intercept))
    columns = np.ascontiguousarray(Z.T) if is_dense(Z) else Z.T.tocsr()
    penalised = np.append(np.ones(instance.d), 0.0)
    l1, l2 = instance.penalty.l1 * penalised, instance.penalty.l2 * penalised
    theta, margins = start.theta, start.margins(instance)
    least, idle, status = math.inf, 0, "stalled"

    def objective(theta: Floats, margins: Floats) -> float:
        losses = weighted(instance.loss.value(margins), instance.costs)
        return float(l1 @ np.abs(theta) + l2 @ theta**2 / 2 + losses.sum())

    for _ in range(_MOST_STEPS):
        a, curvatures = multipliers_and_curvatures(instance, margins, margins, 0.0)
        gradient = l2 * theta - weighted_sum(Z, instance.y * a)
        signs = np.where(theta == 0, -np.sign(gradient), np.sign(theta))
        pull = -(signs * gradient + l1)  # The objective's fall for each unit that |θⱼ| grows.
        violations = np.where(theta == 0, pull, np.abs(pull)) / instance.penalty.l1
        violation = float(violations.max())
        run.report(min(violation, 1.0))
        least, idle = (violation, 0) if violation < least / 2 else (least, idle + 1)
        if violation <= run.tol / 10:
            status = "converged"
        if status == "converged" or idle > _PATIENCE or run.exhausted():
            break
        run.iterations += 1

        working = _working_set(theta, violations)  # Step 1.
        chosen = take_rows(columns, working)
        sizes = np.where(working < instance.d, np.abs(theta[working]), np.inf)
        rows = scale_columns(chosen, np.sqrt(curvatures))
        growth = _model_minimum(
            rows, signs[working], sizes, pull[working], l2[working], violation, run
        )  # Step 2.

        step = np.bincount(working, signs[working] * growth, len(theta))
        rates = instance.y * weighted_sum(chosen, step[working])
        before, predicted = objective(theta, margins), float(pull[working] @ growth)
        for length in 0.5 ** np.arange(_MOST_HALVINGS):  # Step 3.
            after = objective(theta + length * step, margins + length * rates)
            if after <= before - _SUFFICIENT * length * predicted + _NOISE * abs(before):
                theta, margins = theta + length * step, margins + length * rates
                break
    return Candidate(Classifier.from_theta(theta), a, run.stopped_by or status, settled=True)


def _working_set(theta: Floats, violations: Floats) -> Indices:
    """The positions in θ that may move."""
    zeros = np.flatnonzero((theta == 0) & (violations > 0))
    count = _JOINING + np.count_nonzero(theta)
    if len(zeros) > count:
        zeros = zeros[np.argpartition(-violations[zeros], count)[:count]]
    return np.sort(np.append(np.flatnonzero(theta), zeros))


def _model_minimum(
    rows: Matrix, signs: Floats, sizes: Floats, pull: Floats, l2: Floats, violation: float, run: Run
) -> Floats:
    """How much each |θⱼ| grows at the model's minimum. It can shrink by at most its size."""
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
    dual = Dual(form, None, run.aside(), floors=-sizes)

    def worst() -> float:
        return float(dual.violations(dual.shortfalls()).max())

    wanted = min(max(math.sqrt(violation), _TIGHTEST), _LOOSEST) * worst()
    for _ in range(_MOST_ROUNDS):
        dual.sweep(np.arange(count), _SWEEPS, math.inf)
        if worst() <= wanted:
            break
        solve_free_rows(dual, 0.0, wanted / 2)
    return dual.a
