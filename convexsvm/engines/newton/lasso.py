"""The ℓ₁ penalty, whose optimum has few nonzero weights, so that few columns need be in play.

Problem
    minimise l1·‖w‖₁ + ½·l2·‖w‖² + Σ cᵢ·ℓ(mᵢ) over θ = (w, b).

Symbols
    g, D        the gradient of all but the ℓ₁ term, and the diagonal matrix of the rows' curvatures
    Z           the data, with a column of ones for b
    sⱼ          the sign of wⱼ or, if that is 0, the sign that it would take, which is that of −gⱼ
    violation   |gⱼ + l1·sⱼ|, or 0 if wⱼ = 0 and |gⱼ| ≤ l1. At the optimum every one is 0
    pull        |Σαᵢxᵢⱼ|/l1. If it is over 1, wⱼ = 0 is not optimal

The proximal Newton method
    1. Choose a working set: the nonzero weights, b, and the zeros that violate most.
    2. While no weight changes its sign, the ℓ₁ term is linear. So minimise the quadratic model

           (g + l1·s)·Δ + ½‖√D·ZΔ‖² + ½·l2·‖Δ‖²   subject to   sⱼ(wⱼ + Δⱼ) ≥ 0.

       For a few weights, SciPy solves that as non-negative least squares. For many, it is the
       dual of a squared hinge whose rows are the columns of √D·Z, which coordinate.py solves.
    3. Move along Δ by a line search, at most the whole way, and go to 1.

    A smooth loss is solved once the largest violation is well below l1 times the tolerance, which
    bounds the relative gap. The hinge is smoothed as in hinge.py, and some rough rounds show which
    columns it needs.

The finish
    What those steps leave goes to the interior-point method (interior.py) and then to the rounds of
    general.py. Both get only the columns that pull hard. If any other then has a pull over 1, more
    join, and they go again. At the end, weights that only tend to 0 are set to 0, if the
    certificate allows.

Source
    Yuan, Ho and Lin, "An improved GLMNET for L1-regularized logistic regression", JMLR 13 (2012).
    Here signs are fixed within a step, so that conjugate gradients can finish what sweeps begin.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from convexsvm.certificate.dual_point import stationarity_residual
from convexsvm.certificate.judge import Verdict
from convexsvm.engines import interior
from convexsvm.engines.base import Candidate, OuterLoop, Run
from convexsvm.engines.coordinate import Dual, solve_free_rows
from convexsvm.engines.newton.steps import multipliers_and_curvatures
from convexsvm.engines.polish import polish
from convexsvm.engines.standard_form import StandardForm
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    is_dense,
    scale_columns,
    squared_row_norms,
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
from convexsvm.problem.losses import Shortfall, is_ramp
from convexsvm.problem.points import Points

# Tuning: the proximal steps.
_PATIENCE = 25  # Steps in which the violation fails to halve.
_ROUNDING = 1e-5  # Below this violation, an exact step that fails to halve it has met rounding.
_FAR = 0.01  # Above it, the interior-point method takes over if the passes have cost too much.
_PASS_COST = 25  # For each entry, in its multiplications.
_SEARCH_ACCURACY = 0.01

# Tuning: the quadratic model.
_DAMPING = 1e-5  # Of a column's typical curvature, times the violation up to 1.
_MOST_PIVOTS = 1000  # For each weight. The method is finite, and usually takes about one.
_REACH_OF_B = 10  # How far it may pass 0 in one step, in typical margins.
_LOOSEST = 0.3  # Sweeps bring down its violation by this factor, and by more near the optimum.
_MOST_ROUNDS = 3
_SWEEPS = 6

# Tuning: the hinge's rough rounds.
_ROUGH_ROUNDS = 8
_ROUGH_VIOLATION = 0.03
_GROWTH = 2  # Of σ.

# Tuning: the choice of columns.
_FEW_COLUMNS = 300  # So many are quick to factorise.
_JOINING = 150  # At one time, on top of as many as there are already.
_NEAR = 1e-3  # The relative gap of a start that needs no interior-point method.
_LIKELY = 0.96  # A column with this pull is in play, though its weight is 0.
_POSSIBLE = 0.8  # If columns turn out to be missing, those with this pull join too.
_CLEARLY_NONZERO = 1e-7  # A start's weight, over its largest.

# Correctness: these decide which weights are reported as exactly 0.
_TINY_EFFECTS = (1e-6, 1e-9, 1e-12)  # A weight's largest effect on a margin. Tried in turn.
_HARMLESS_GAP = 1e-12  # Zeroing may raise the gap to this, or tenfold, within the tolerance.


Solver = Callable[[Form, Candidate | None, Run], Candidate]


def solve(form: Form, start: Candidate | None, run: Run, on_columns: Solver) -> Candidate:
    """Propose a solution. `on_columns` solves the problem that is left with some of the columns."""
    if form.smooth:
        start = _ProximalNewton(form, start, run).minimise(np.zeros(form.n), 0.0, run.tol / 10)
        if start.status != "stalled":
            return start
    return _finish(form, start, run, on_columns)


class _ProximalNewton:
    """The header's steps, from a given model or from 0."""

    def __init__(self, form: Form, start: Candidate | None, run: Run) -> None:
        self._form, self._run = form, run
        self._Z = with_constant(form.X, float(form.intercept))
        self._columns = transposed(self._Z)
        self._squares = squared_row_norms(self._columns)
        penalised = np.append(np.ones(form.d), 0.0)
        self._l1, self._l2 = form.penalty.l1 * penalised, form.penalty.l2 * penalised
        model = start.classifier if start else Classifier.zero(form)
        self._theta, self._margins = model.theta, model.margins(form)
        self._work = 0.0  # The entries that the sweeps and conjugate gradients have read.

    def minimise(self, centre: Floats, sigma: float, wanted: float) -> Candidate:
        """Bring the violation down to `wanted`. A kink is smoothed around these multipliers."""
        form, run = self._form, self._run
        smoothed = partial(multipliers_and_curvatures, form, a=centre, sigma=sigma)
        status, count = "stalled", form.d
        steps = OuterLoop(run, _PATIENCE, far=math.inf)
        for _ in steps:
            theta = self._theta
            a, curvatures = smoothed(self._margins)
            gradient = self._l2 * theta - weighted_sum(self._Z, form.y * a)
            signs = np.where(theta == 0, -np.sign(gradient), np.sign(theta))
            gains = -(signs * gradient + self._l1)  # The objective's fall, as |θⱼ| grows.
            violations = np.where(theta == 0, gains, np.abs(gains)) / form.penalty.l1
            violation = float(violations.max())
            run.report(min(violation, 1.0))
            steps.record(violation)
            status = "converged" if violation <= wanted else status
            only_rounding = count <= _FEW_COLUMNS and steps.idle > 1 and violation < _ROUNDING
            too_dear = violation > _FAR and _PASS_COST * self._work > interior.work(form.n, count)
            gives_way = too_dear and interior.takes(form, run, count)
            if status == "converged" or only_rounding or gives_way or run.exhausted():
                break
            run.iterations += 1
            working = np.flatnonzero(_joined(theta != 0, violations, 0.0))  # Step 1.
            count = len(working)
            chosen = take_rows(self._columns, working)
            growth = self._growth(chosen, working, signs, gains, curvatures, violation)  # Step 2.
            step = np.bincount(working, signs[working] * growth, len(theta))
            rates = form.y * weighted_sum(chosen, step[working])
            self._advance(smoothed, a, step, rates, -float(gains[working] @ growth))  # Step 3.
        status = run.stopped_by or status
        settled = status != "stalled" or violation < _ROUNDING
        return Candidate(Classifier.from_theta(self._theta), a, status, settled=settled)

    def _growth(
        self,
        chosen: Matrix,
        working: Indices,
        signs: Floats,
        gains: Floats,
        curvatures: Floats,
        violation: float,
    ) -> Floats:
        """How much each working |θⱼ| grows at the model's minimum. It can shrink by its size."""
        sizes = np.abs(self._theta[working])
        sizes[working == self._form.d] += _REACH_OF_B * self._form.margin_unit
        # A column that meets no curved row would otherwise leap without bound.
        damping = _DAMPING * min(violation, 1.0) * curvatures.mean()
        ridge = self._l2[working] + damping * self._squares[working]
        rows = _scaled_by_curvature(chosen, curvatures)
        if len(working) <= _FEW_COLUMNS:
            return _by_least_squares(rows, signs[working], sizes, gains[working], ridge)
        passes = self._run.aside()
        growth = _by_sweeps(rows, signs[working], sizes, gains[working], ridge, violation, passes)
        self._work += passes.iterations * stored_entries(rows)
        return growth

    def _advance(
        self,
        smoothed: Callable[[Floats], tuple[Floats, Floats]],
        a: Floats,
        step: Floats,
        rates: Floats,
        slope: float,
    ) -> None:
        """Move by the best length up to 1. Until then no weight changes sign, so all is smooth."""
        of_penalty = float(self._l2 @ step**2)

        def derivatives(length: float) -> tuple[float, float]:
            next_a, curvatures = smoothed(self._margins + length * rates)
            derivative = slope + length * of_penalty + float(rates @ (a - next_a))
            if length == 1 and derivative < 0:
                derivative = 0.0
            return derivative, of_penalty + float(curvatures @ rates**2)

        length = find_length(derivatives, slope, _SEARCH_ACCURACY) if slope < 0 else 0.0
        self._theta, self._margins = self._theta + length * step, self._margins + length * rates


def _joined(chosen: Mask, merits: Floats, least: float) -> Mask:
    """The chosen columns, and the best of the others whose merit is above the least."""
    others = np.flatnonzero(~chosen & (merits > least))
    count = _JOINING + np.count_nonzero(chosen)
    if len(others) > count:
        others = others[np.argpartition(-merits[others], count)[:count]]
    joined = chosen.copy()
    joined[others] = True
    return joined


def _scaled_by_curvature(columns: Matrix, curvatures: Floats) -> Matrix:
    """These columns of √D·Z, as rows. Dense ones leave out the entries where D is 0."""
    curved = curvatures.nonzero()[0]
    if is_dense(columns) and 0 < len(curved) < len(curvatures):
        columns, curvatures = columns.take(curved, axis=1), curvatures[curved]
    return scale_columns(columns, np.sqrt(curvatures))


def _by_least_squares(
    rows: Matrix, signs: Floats, sizes: Floats, gains: Floats, ridge: Floats
) -> Floats:
    """The growth, exactly. With the Hessian RᵀR, it minimises ‖R·growth − R⁻ᵀ·gains‖."""
    from scipy import optimize  # It is slow to import, and most fits never need it.

    H = to_dense(rows @ rows.T) * signs * signs[:, None]
    R = np.triu(cholesky.factorise(H, ridge)[0])
    growth = cholesky.solve(R, gains)
    if (growth >= -sizes).all():
        return growth
    target = R @ sizes + lapack.dtrtrs(R.T, gains, lower=True)[0]
    return np.asarray(optimize.nnls(R, target, maxiter=_MOST_PIVOTS * len(R))[0] - sizes)


def _by_sweeps(
    rows: Matrix,
    signs: Floats,
    sizes: Floats,
    gains: Floats,
    ridge: Floats,
    violation: float,
    run: Run,
) -> Floats:
    """The growth, roughly."""
    count, points = len(signs), Points(rows, np.zeros(rows.shape[1]))
    costs, goals = np.full(count, np.inf), ExactGoals(gains, np.zeros(count))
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

    wanted = min(math.sqrt(violation), _LOOSEST) * worst()
    for _ in range(_MOST_ROUNDS):
        dual.sweep(np.arange(count), _SWEEPS, math.inf)
        if worst() <= wanted:
            break
        solve_free_rows(dual, 0.0, wanted / 2)
    return dual.a


def _finish(form: Form, start: Candidate | None, run: Run, on_columns: Solver) -> Candidate:
    """Solve an ℓ₁ problem on a growing working set of columns, with the other weights at 0."""
    w = start.classifier.coefficients if start else np.zeros(form.d)
    chosen = (np.abs(w) > _CLEARLY_NONZERO * np.abs(w).max()) | (form.d <= _FEW_COLUMNS)
    if not (start and _is_near(form, start, run)):
        if not chosen.all():
            chosen = _likely_columns(form, start, chosen, run)
        while interior.takes(form, run, int(chosen.sum())) and not run.exhausted():
            start = _widened(interior.solve(_narrowed(form, chosen), run), chosen)
            pulls = _pulls(form, start.multipliers)
            if not (pulls[~chosen] > 1).any():
                chosen = (start.classifier.coefficients != 0) | (pulls > _LIKELY)
                break
            chosen = _joined(chosen, pulls, _POSSIBLE)
    chosen[0] |= not chosen.any()
    while True:
        if start is not None:
            w = start.classifier.coefficients[chosen]
            start = Candidate(replace(start.classifier, coefficients=w), start.multipliers)
        found = _widened(on_columns(_narrowed(form, chosen), start, run), chosen)
        pulls = _pulls(form, found.multipliers)
        if not (pulls[~chosen] > 1).any() or run.exhausted():
            return found
        chosen = _joined(chosen, pulls, 1.0)
        # Too few columns may not separate a hard margin, and that leaves no point to go on from.
        start = found if found.status == "converged" else None


def _likely_columns(form: Form, start: Candidate | None, nonzero: Mask, run: Run) -> Mask:
    """A first guess at the optimum's columns. For the hinge, it comes from some rough rounds."""
    a = start.multipliers if start else None
    if is_ramp(form.loss) and not (form.hard or form.n_unpenalised > 1 or form.q.any()):
        rough = _rough_multipliers(form, start, run)
        if rough is not None and (likely := _pulls(form, rough) > _LIKELY).any():
            return likely
    return _joined(nonzero, _pulls(form, a if a is not None and a.any() else np.ones(form.n)), -1.0)


def _rough_multipliers(form: Form, start: Candidate | None, run: Run) -> Floats | None:
    """The multipliers after some rounds on the smoothed hinge, if enough of those succeed."""
    steps, a = _ProximalNewton(form, start, run), np.zeros(form.n)
    if start and start.multipliers is not None:
        a = start.multipliers
    multiplier = min(form.costs.max() / 2, _GROWTH * form.penalty.l1 / form.column_magnitudes.max())
    for count in range(_ROUGH_ROUNDS):
        sigma = _GROWTH**count * float(multiplier) / form.margin_unit
        found = steps.minimise(a, sigma, _ROUGH_VIOLATION)
        if found.status != "converged":
            break
        assert found.multipliers is not None
        a = found.multipliers
    return a if count > 1 else None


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


def _narrowed(form: Form, chosen: Mask) -> Form:
    if chosen.all():
        return form
    columns = chosen.nonzero()[0]
    X = form.X.take(columns, axis=1) if is_dense(form.X) else form.X[:, columns]
    return replace(form, points=Points(X, form.centre[columns]))


def _widened(found: Candidate, chosen: Mask) -> Candidate:
    w = np.zeros(len(chosen))
    w[chosen] = found.classifier.coefficients
    return replace(found, classifier=replace(found.classifier, coefficients=w))


def with_exact_zeros(form: Form, verdict: Verdict, run: Run) -> Verdict:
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
