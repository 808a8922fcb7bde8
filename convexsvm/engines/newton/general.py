"""Newton's method for the other losses and penalties, with an augmented Lagrangian for kinks.

solver="newton" runs this on every problem with a certificate, with any kernel, except for the
hinge and t-margin losses with the ℓ₂ penalty. Those go to hinge_engine.py.

Problem
    minimise l1·‖w‖₁ + ½·l2·‖w‖² + Σ cᵢ·ℓ(mᵢ), subject to the user's affine constraints.
    The code takes any standard form (standard_form.py), with its goals and unpenalised variables.

Symbols
    mᵢ, cᵢ, aᵢ and αᵢ are those of `engines.base`. σ > 0 is the smoothing parameter.
    aᵢ⁺  minus the derivative in mᵢ of row i's smoothed loss, which is the row's next multiplier
    hᵢ   the row's *curvature*, −∂aᵢ⁺/∂mᵢ

Smoothing
    A smooth loss is left as it is: aᵢ⁺ = −cᵢℓ′(mᵢ) and hᵢ = cᵢℓ″(mᵢ). A loss with a kink is written
    as a maximum over its multiplier, which is charged (p − aᵢ)²/2σ for moving from aᵢ to p. The
    header of hinge.py derives this for the hinge, and steps.py does any loss.
    Each term l1·|wⱼ| and each constraint gets a multiplier too, and is smoothed in the same way.

Steps
    1. Start from the given point, from a rough solution on a sample of the rows, or from 0.
    2. Minimise the smoothed objective by Newton steps with a line search (steps.py). A *geometry*
       solves each Newton system (geometry.py): in w and b for the linear kernel, and in one
       coefficient for each row otherwise.
    3. If the objective had no kink, stop.
    4. Replace each multiplier by its next value, multiply σ by 5, and go to 2. This is a *round*.
    With an ℓ₁ penalty, lasso.py goes first, and calls on these steps for a few of the columns.

Stopping rule
    Step 2 ends when the decrease that a Newton step predicts, over the objective, is below the
    tolerance (with no kink) or is only rounding (with one). The certificate judges each round.
    Rounds end when its gap is only rounding or stops halving, and the best one is returned.

Source
    Lin, Weng and Keerthi, "Trust region Newton method for large-scale logistic regression", JMLR 9
    (2008), for inexact Newton steps on a smooth loss. Yan and Li, arXiv:1912.06800, for a kink.

Differs
    A line search takes the place of the trust region. Both sources treat particular losses with the
    ℓ₂ penalty, while this engine takes any loss with a subgradient and a conjugate, and each
    built-in penalty.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.engines import interior
from convexsvm.engines.base import Candidate, Engine, OuterLoop, Run, certifiable_only
from convexsvm.engines.newton import lasso
from convexsvm.engines.newton.geometry import KernelGeometry, LinearGeometry
from convexsvm.engines.newton.steps import (
    MOST_STEPS,
    Geometry,
    has_no_kink,
    minimise,
    multiplier_range,
)
from convexsvm.engines.polish import polish
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics.arrays import Floats, one_in_each
from convexsvm.problem.form import Form

# Tuning: the start.
_HOPELESS_LOSS = 1e12  # Over 1 + ℓ(0). A start with a larger loss is worse than none.
_THINNING = 12  # A sample has one row in this many.
_LEAST_SAMPLE = 500  # Rows.
_LEAST_SAMPLE_PER_FEATURE = 10
_SAMPLE_COST = 2  # Of a row's own. The full share would overfit the rare features.
_SAMPLE_TOL = 1e-2

# Tuning: the rounds.
_GROWTH = 5  # Of σ.
_MOST_UNFINISHED = 2  # Rounds that use up all their Newton steps.
_ROUNDING = 1e-13  # Of a relative gap.


def solve(form: Form, start: Candidate | None, run: Run) -> Candidate:
    """Run the engine on any problem that has a certificate."""
    start = start if _is_usable(form, start) else None
    if form.penalty.l1 and not len(form.affine):
        return lasso.solve(form, start, run, _solve_all_columns)
    return _solve_all_columns(form, start or from_a_sample(form, run, solve), run)


def from_a_sample(form: Form, run: Run, solver: lasso.Solver) -> Candidate | None:
    """A rough solution on some of the rows, if they are many and there is no kink."""
    count = form.n_samples // _THINNING
    tall = form.linear and count >= max(_LEAST_SAMPLE_PER_FEATURE * form.d, _LEAST_SAMPLE)
    if not (tall and has_no_kink(form) and form.penalty.l2):
        return None
    rows = one_in_each(_THINNING, count)
    sample = form.take(np.append(rows, rows + form.n_samples) if form.regression else rows)
    if not all(sample.costs[sample.y == sign].any() for sign in (-1, 1)):
        return None
    sample = replace(sample, costs=sample.costs * _SAMPLE_COST)
    found = solver(sample, None, replace(run.aside(), tol=_SAMPLE_TOL))
    return Candidate(found.classifier, None)


def _solve_all_columns(
    form: Form, start: Candidate | None, run: Run, *, may_restart: bool = True
) -> Candidate:
    """Steps 2 to 4. If the squared hinge's steps crawl, the interior-point method restarts them."""
    standardised = Standardised(form, hinge=False)
    standard = standardised.form
    start = standardised.start(start if _is_usable(form, start) else None)
    start = start or Candidate(standard.zero(), None)
    a = np.zeros(standard.n)
    if start.multipliers is not None:
        a = np.clip(start.multipliers, *multiplier_range(form, standard.n))
    sigma = _first_sigma(form, a[: form.n])
    geometry: Geometry
    if form.linear:
        geometry = LinearGeometry(form, standard, start, sigma, run)
    else:
        geometry = KernelGeometry(form, standard, start.classifier, run)
        if run.out_of_time():  # There is no time to certify a model with any support vector.
            return Candidate.nothing(form, "time_limit")
    if has_no_kink(form):
        patience = interior.worth_in_newton_steps(form, run) if may_restart else np.inf
        last_step = run.iterations + int(min(patience, MOST_STEPS))
        classifier, a = minimise(form, geometry, a, sigma, run, last_step - run.iterations)
        if patience < np.inf and run.iterations >= last_step and not run.exhausted():
            return _solve_all_columns(form, interior.solve(form, run), run, may_restart=False)
        found = Candidate(classifier, a, run.stopped_by or "converged", settled=True)
        return standardised.candidate(found)
    best = _best_of_rounds(form, standardised, geometry, a, sigma, run)
    if form.penalty.l1:
        best = lasso.with_exact_zeros(form, best, run)
    status = run.stopped_by or ("converged" if best.proven_gap <= run.tol else "stalled")
    return Candidate(best.classifier, best.multipliers, status, settled=True)


def _best_of_rounds(
    form: Form,
    standardised: Standardised,
    geometry: Geometry,
    a: Floats,
    sigma: float,
    run: Run,
) -> Verdict:
    """Run rounds of the augmented Lagrangian method, and return the verdict on the best.

    They go on past the tolerance while they gain, so that zeros and support vectors are exact.
    """
    best: Verdict | None = None
    unfinished = 0
    rounds = OuterLoop(run)
    for _ in rounds:
        steps_before = run.iterations
        classifier, next_a = minimise(form, geometry, a, sigma, run)
        unfinished += run.iterations - steps_before >= MOST_STEPS
        point = standardised.classifier(classifier), standardised.multipliers(next_a)
        verdict = polish(form, *point, run.tol / 100, careful=False)
        run.report(verdict.certificate.relative_gap)
        rounds.record(verdict.proven_gap)
        best = verdict if best is None or verdict.beats(best) else best
        finished = rounds.least <= _ROUNDING or (rounds.least <= run.tol and rounds.idle)
        if finished or unfinished > _MOST_UNFINISHED:
            break
        a, sigma = next_a, sigma * _GROWTH
    assert best is not None
    return best


def _is_usable(form: Form, start: Candidate | None) -> bool:
    """Whether there is a start, and its loss is not hopeless."""
    if start is None:
        return False
    margins = start.margins.values if start.margins else start.classifier.margins(form)
    typical = form.loss.value(np.array([-form.margin_unit * form.regression]))[0]
    return bool(form.loss.value(margins).max() <= _HOPELESS_LOSS * (1 + typical))


def _first_sigma(form: Form, a: Floats) -> float:
    """The first σ: a typical |multiplier| divided by a typical |margin|."""
    if a.any():
        return 4 * float(np.abs(a).max()) / form.margin_unit
    if form.hard:
        largest = float(form.column_magnitudes.max()) or 1.0
        return form.penalty.l2 / largest**2 + form.penalty.l1 / largest
    # Take half the multiplier of a row that falls short by a typical margin.
    slope = abs(float(form.loss.subgradient(np.array([form.corner - form.margin_unit]))[0]))
    multiplier = float(form.costs.max()) / 2 * (slope if form.regression else 1 / form.margin_unit)
    return multiplier / form.margin_unit


ENGINE = Engine("newton", solve, certifiable_only, resumable=True)
