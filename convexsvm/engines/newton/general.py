"""Newton's method for the other losses and penalties, with an augmented Lagrangian for kinks.

solver="newton" names two engines. The hinge and t-margin losses with the ℓ₂ penalty go to
`engines.newton`. Every other problem that has a certificate comes here, with any kernel.

Problem
    minimise l1·‖w‖₁ + ½·l2·‖w‖² + Σ cᵢ·ℓ(mᵢ), subject to the user's affine constraints.
    The code takes any standard form (standard_form.py), with its goals and free variables.

Symbols
    mᵢ, cᵢ, aᵢ and αᵢ are those of `engines.base`. σ > 0 is the smoothing parameter.
    aᵢ⁺  minus the derivative in mᵢ of row i's smoothed loss, which is the row's next multiplier
    hᵢ   the row's *curvature*, −∂aᵢ⁺/∂mᵢ

Smoothing
    A smooth loss is left as it is: aᵢ⁺ = −cᵢℓ′(mᵢ) and hᵢ = cᵢℓ″(mᵢ). A loss with a kink is written
    as a maximum over its multiplier, which is charged (t − aᵢ)²/2σ for moving from aᵢ to t. The
    header of engines/newton/hinge.py derives this for the hinge, and smoothing.py does any loss.
    Each term l1·|wⱼ| and each constraint gets a multiplier too, and is smoothed in the same way.

Steps
    1. Start from the given point, from a rough solution on a sample of the rows, or from 0.
    2. Minimise the smoothed objective by Newton steps with a line search (steps.py). A *geometry*
       solves each Newton system: in w and b for the linear kernel (linear_geometry.py), and in one
       coefficient for each row otherwise (kernel_geometry.py).
    3. If the objective had no kink, stop.
    4. Replace each multiplier by its next value, multiply σ by 5, and go to 2. This is a *round*.
    With an ℓ₁ penalty, all this runs on a working set of columns. A column joins if
    |Σαᵢxᵢⱼ| > l1, which shows that wⱼ = 0 is not optimal. For the hinge or its square, the
    interior-point method (engines/interior/) finds the columns and the start. At the end, weights
    that only tend to 0 are set to 0, if the certificate allows it.
    With an ℓ₁ penalty and a smooth loss, proximal.py goes first, and these steps run if it stalls.

Stopping rule
    Step 2 ends when the decrease that a Newton step predicts, over the objective, is below the
    tolerance (with no kink) or at rounding level (with one). The certificate judges each round.
    Rounds end when its gap is at rounding level or stops halving, and the best one is returned.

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

from convexsvm.certificate.dual_point import stationarity_residual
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
from convexsvm.numerics.arrays import Floats, Mask, is_dense
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points

# Tuning: the start.
_HOPELESS_LOSS = 1e12  # Over 1 + ℓ(0). A start with a larger loss is worse than none.
_THINNING = 6  # A sample has one row in this many.
_LEAST_SAMPLE = 1000  # Rows.
_LEAST_SAMPLE_PER_FEATURE = 10
_SAMPLE_COST = 2  # Of a row's own. The full share would overfit the rare features.
_SAMPLE_TOL = 1e-2

# Tuning: the rounds.
_GROWTH = 5  # Of σ.
_MOST_UNFINISHED = 2  # Rounds that use up all their Newton steps.
_ROUNDING_LEVEL = 1e-13  # Of a relative gap, or of the error in a margin.
_STEADY_GAP_IF_SMOOTH = 1e-11  # Below these, σ stops growing once the margins are exact.
_STEADY_GAP_IF_KINKED = 1e-7

# Tuning: the working set of columns.
_MANY_COLUMNS = 300  # With no more, all are used at once.
_COLUMNS_JOINING = 150  # At one time, or as many as there are already.
_NEAR = 1e-3  # The relative gap of a start that needs no interior-point method.
_TELLING = 0.03  # The relative gap from which that method's multipliers show the missing columns.
_LIKELY = 0.8  # A column with this pull joins too, to spare a later solve.
_TIED = 0.999  # A column with this pull stays, though its weight is 0.
_CLEARLY_NONZERO = 1e-7  # A start's weight, over its largest.

# Correctness: these decide which weights are reported as exactly 0.
_TINY_EFFECTS = (1e-6, 1e-9, 1e-12)  # A weight's largest effect on a margin. Tried in turn.
_HARMLESS_GAP = 1e-12  # Zeroing may raise the gap to this, or tenfold, within the tolerance.


def solve(form: Form, start: Candidate | None, run: Run) -> Candidate:
    """Run the engine on any problem that has a certificate."""
    start = start if _is_usable(form, start) else None
    if not form.penalty.l1 or len(form.affine):
        start = start or _from_a_sample(form, run)
        return _solve_all_columns(form, start, run)
    if form.smooth:
        start = lasso.solve(form, start.classifier if start else Classifier.zero(form), run)
        if start.status != "stalled":
            return start
    return _solve_by_columns(form, start, run)


def _from_a_sample(form: Form, run: Run) -> Candidate | None:
    """A rough solution on some of the rows, if they are many. It spares half the Newton steps."""
    count = form.n_samples // _THINNING
    tall = form.linear and count >= max(_LEAST_SAMPLE_PER_FEATURE * form.d, _LEAST_SAMPLE)
    if not (tall and has_no_kink(form) and form.penalty.l2):
        return None
    rows = _THINNING * np.arange(count) + np.random.default_rng(0).integers(_THINNING, size=count)
    sample = form.take(np.append(rows, rows + form.n_samples) if form.regression else rows)
    if not all(sample.costs[sample.y == sign].any() for sign in (-1, 1)):
        return None
    sample = replace(sample, costs=sample.costs * _SAMPLE_COST)
    found = solve(sample, None, replace(run.aside(), tol=_SAMPLE_TOL))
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
        most_steps, steps_before = int(min(patience, MOST_STEPS)), run.iterations
        classifier, a = minimise(form, geometry, a, sigma, run, most_steps)
        if (
            patience < np.inf
            and run.iterations - steps_before >= most_steps
            and not run.exhausted()
        ):
            return _solve_all_columns(form, interior.solve(form, run), run, may_restart=False)
        found = Candidate(classifier, a, run.stopped_by or "converged", settled=True)
        return standardised.candidate(found)
    best = _best_of_rounds(form, standardised, geometry, a, sigma, run)
    if form.penalty.l1:
        best = _with_exact_zeros(form, best, run)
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
    steady_gap = _STEADY_GAP_IF_SMOOTH if form.smooth else _STEADY_GAP_IF_KINKED
    rounds = OuterLoop(run)
    for _ in rounds:
        steps_before = run.iterations
        classifier, next_a = minimise(form, geometry, a, sigma, run)
        classifier, multipliers = (
            standardised.classifier(classifier),
            standardised.multipliers(next_a),
        )
        if run.iterations - steps_before >= MOST_STEPS:
            unfinished += 1
        verdict = polish(form, classifier, multipliers, run.tol / 100, careful=False)
        run.report(verdict.certificate.relative_gap)
        gap = verdict.proven_gap
        rounds.record(gap)
        best = verdict if best is None or verdict.beats(best) else best
        finished = rounds.least <= _ROUNDING_LEVEL or (rounds.least <= run.tol and rounds.idle)
        if finished or unfinished > _MOST_UNFINISHED:
            break
        margin_error = np.abs(next_a - a)[: form.n].max() / sigma / form.margin_unit
        a = next_a
        # Once the margins are exact, a larger σ would only magnify their rounding.
        if margin_error > _ROUNDING_LEVEL or gap > steady_gap:
            sigma *= _GROWTH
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
    """The first penalty σ: a typical |multiplier| divided by a typical |margin|."""
    if a.any():
        return 4 * float(np.abs(a).max()) / form.margin_unit
    if form.hard:
        largest = float(form.column_magnitudes.max()) or 1.0
        return form.penalty.l2 / largest**2 + form.penalty.l1 / largest
    slope = abs(float(form.loss.subgradient(np.array([form.corner - form.margin_unit]))[0]))
    return (
        float(form.costs.max())
        / 2
        / form.margin_unit
        * (slope if form.regression else 1 / form.margin_unit)
    )


def _with_exact_zeros(form: Form, verdict: Verdict, run: Run) -> Verdict:
    """Set tiny weights to 0, if the gap stays as good.

    Where |Σαᵢxᵢⱼ| equals l1 exactly, the rounds take wⱼ towards 0 but never reach it.
    """
    w = verdict.classifier.coefficients
    effects = np.abs(w) * form.column_magnitudes / form.margin_unit
    for size in _TINY_EFFECTS:
        tiny = (w != 0) & (effects <= size)
        if tiny.any():
            cleared = replace(verdict.classifier, coefficients=np.where(tiny, 0.0, w))
            other = polish(form, cleared, verdict.multipliers, run.tol / 100, careful=False)
            if other.proven_gap <= min(max(10 * verdict.proven_gap, _HARMLESS_GAP), run.tol):
                return other
    return verdict


def _solve_by_columns(form: Form, start: Candidate | None, run: Run) -> Candidate:
    """Solve an ℓ₁ problem on a growing working set of columns, with the other weights at 0."""
    w = start.classifier.coefficients if start else np.zeros(form.d)
    chosen = (np.abs(w) > _CLEARLY_NONZERO * np.abs(w).max()) | (form.d <= _MANY_COLUMNS)
    if not (start and _is_near(form, start, run)):
        a = start.multipliers if start else None
        pulls = _pulls(form, a if a is not None and a.any() else _first_ranking(form))
        start, chosen = _from_interior(form, start, _joined(chosen, pulls, 0.0), run)
    chosen[0] |= not chosen.any()
    while True:
        if start is not None:
            w = start.classifier.coefficients[chosen]
            start = Candidate(replace(start.classifier, coefficients=w), start.multipliers)
        found = _on_all_columns(_solve_all_columns(_on_columns(form, chosen), start, run), chosen)
        pulls = _pulls(form, found.multipliers)
        if not (pulls[~chosen] > 1).any() or run.exhausted():
            return found
        chosen = _joined(chosen, pulls, 1.0)
        # Too few columns may not separate a hard margin, and that leaves no point to go on from.
        start = found if found.status == "converged" else None


def _from_interior(
    form: Form, start: Candidate | None, chosen: Mask, run: Run
) -> tuple[Candidate | None, Mask]:
    """A better start and its columns, as far as the interior-point method takes the problem."""

    def misses_columns(a: Floats, gap: float) -> bool:
        return gap < _TELLING and bool((_pulls(form, a)[~chosen] > 1).any())

    while interior.takes(form, run, int(chosen.sum())) and not run.exhausted():
        found = interior.solve(_on_columns(form, chosen), run, is_futile=misses_columns)
        start = _on_all_columns(found, chosen)
        pulls = _pulls(form, start.multipliers)
        if not (pulls[~chosen] > 1).any():
            return start, (start.classifier.coefficients != 0) | (pulls >= _TIED)
        chosen = _joined(chosen, pulls, _LIKELY)
    return start, chosen


def _joined(chosen: Mask, pulls: Floats, least_pull: float) -> Mask:
    """The chosen columns, and those of the others that pull hardest."""
    count = max(_COLUMNS_JOINING, int(chosen.sum()))
    joining = np.argsort(np.where(chosen, 1.0, -pulls))[:count]
    joined = chosen.copy()
    joined[joining[pulls[joining] >= least_pull]] = True
    return joined


def _is_near(form: Form, start: Candidate, run: Run) -> bool:
    """Whether a start is so good that the rounds will soon finish from it."""
    if start.multipliers is None:
        return False
    verdict = polish(form, start.classifier, start.multipliers, run.tol, careful=False)
    return verdict.proven_gap < _NEAR


def _pulls(form: Form, a: Floats | None) -> Floats:
    """|Σαᵢxᵢⱼ|/l1 for each column. At the optimum none is above 1."""
    assert a is not None
    return np.asarray(np.abs(stationarity_residual(form, np.zeros(form.d), a)) / form.penalty.l1)


def _first_ranking(form: Form) -> Floats:
    """Multipliers whose pulls compare the classes' means, or are covariances with the values."""
    positive = form.y > 0
    if form.regression:
        return np.asarray(positive * (form.goals - form.goals[positive].mean()))
    return np.asarray(np.where(positive, 1 / positive.sum(), 1 / (~positive).sum()))


def _on_columns(form: Form, chosen: Mask) -> Form:
    if chosen.all():
        return form
    columns = chosen.nonzero()[0]
    X = form.X.take(columns, axis=1) if is_dense(form.X) else form.X[:, columns]
    return replace(form, points=Points(X, form.centre[columns]))


def _on_all_columns(found: Candidate, chosen: Mask) -> Candidate:
    w = np.zeros(len(chosen))
    w[chosen] = found.classifier.coefficients
    return replace(found, classifier=replace(found.classifier, coefficients=w))


ENGINE = Engine("newton", solve, certifiable_only, resumable=True)
