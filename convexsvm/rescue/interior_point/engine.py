"""A primal-dual interior-point method with hundreds of bits, for when float64 has stalled.

Problem
    Any built-in loss and penalty, hard margins and affine constraints, written as in terms.py:

        minimise ½·l2·‖w‖² + q·u + Σₖ max over lowerₖ ≤ zₖ ≤ upperₖ of [gₖ(zₖ) − zₖ·Aₖθ].

Symbols
    θ is (w, u), and z holds the multipliers. Each finite bound on a zₖ has a *distance* from it and
    a multiplier of its own, its *slack*. The *central path* is the solution, for each μ > 0, of

        (l2·w, q) = Aᵀz,    Aₖθ − gₖ′(zₖ) = lower slack − upper slack,    distance·slack = μ.

    At μ = 0 these are the KKT conditions.

Steps
    1. Choose a *working set*: all the rows if they are few, and otherwise those that the float
       engines' best point has nearest to being support vectors. Start in the middle of each box.
    2. Predict: take the Newton step for μ = 0 (systems.py), and see how far μ could fall.
    3. Correct: set μ by the cube of that ratio, and solve again with the step's second-order term.
    4. Move nearly to the boundary, or by the whole step, and go to 2 (central_path.py).
    5. A distance or a weight that is falling along with μ has the limit 0, so set it to that.
    6. If rows outside the working set have a loss, add the worst of them and start again.

Stopping rule
    The gap is far below what two floats can show, or the multipliers grow without bound. Then they
    are returned as a ray, which is evidence that the problem is infeasible. The work is limited.

Source
    Mehrotra's predictor-corrector method. For the SVM's KKT conditions in this form see S. Fine and
    K. Scheinberg, "Efficient SVM training using low-rank kernel representations", JMLR 2 (2001),
    section 2.

Differs
    The source has the hinge and the ℓ₂ penalty, in float64. With so many bits the equations need no
    scaling and no care over their conditioning.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import Candidate, Engine, Run, Start
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics import multiprecision as mp
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.rescue.interior_point.central_path import CentralPath, Point
from convexsvm.rescue.interior_point.systems import InMultipliers, InWeights, System
from convexsvm.rescue.interior_point.terms import LOSSES, Terms

# Tuning: the certificate checks whatever comes of these.
_BITS = 448
_FINAL_GAP = 1e-36  # Relative.
_ZERO_GAP = 1e-100  # Beside the first gap. An optimum of 0 has no relative gap.
_DIVERGED = 1e60  # The growth of the objective's size that suggests infeasibility.
_LOOK_BACK = 1e8  # Step 5 compares with an iterate whose gap was this many times as large.
_FALLING = 1e-3  # What has shrunk to this fraction since then has the limit 0.
_UNFELT = 1e-12  # A weight that moves some margin by more is never set to 0.
_ROUGH_GAP = 1e-2  # A point with a larger gap says little of the support vectors.
_ROUNDING_GAP = 1e-13  # A smaller gap is the rounding in the certificate itself.
_MOST_STEPS = 300  # On one working set.
_FEW_ROWS = 100  # A working set starts with so many, and grows by so many or by half.

# Tuning: work is counted in multiplications inside FLINT, of which a second has about 3·10⁷.
_WORK = 1.5e9
_QUICK_WORK = 2e7
_TYPICAL_STEPS = 40
_WORK_PER_TERM = 2000  # The interpreter's share of a step.
_WORK_PER_ENTRY = 30
_BYTES_PER_ENTRY = 600  # With its working copies.


def _solve(instance: Form, start: Start | None, run: Run) -> Candidate:
    rows = _first_rows(instance, start)  # Step 1.
    candidate = Candidate.nothing(instance, "stopped")
    work = _WORK
    while _fits(instance, len(rows), run, work) and not run.exhausted():
        before = run.iterations
        candidate = _solve_on(instance, rows, run, work / _step_work(instance, len(rows)))
        work -= (run.iterations - before) * _step_work(instance, len(rows))
        measured = measure(instance, candidate.classifier)  # Step 6.
        margins = measured.values + measured.resolution
        missed = np.setdiff1d(
            np.flatnonzero((margins < instance.corner) & (instance.costs > 0)), rows
        )
        if len(missed) == 0 or candidate.status != "converged":
            break
        worst = missed[np.argsort(margins[missed], kind="stable")]
        rows = np.union1d(rows, worst[: max(_FEW_ROWS, len(rows) // 2)])
    return candidate


def _first_rows(instance: Form, start: Start | None) -> Indices:
    """The first working set. Only a loss with a corner lets a row be left out."""
    rows = np.flatnonzero(instance.costs)
    if instance.loss.corner is None or len(rows) <= _FEW_ROWS:
        return rows
    margins = np.zeros(instance.n)
    if start is not None:
        margins = (start.margins or measure(instance, start.classifier)).values
    rows = rows[np.argsort(margins[rows], kind="stable")]
    with_loss = 0 if instance.hard else np.count_nonzero(margins[rows] < instance.corner)
    count = _FEW_ROWS // 2
    of_classes = [rows[instance.y[rows] == sign][:count] for sign in (1, -1)]
    trusted = 2 * with_loss < len(rows)
    if instance.q.any():  # With too few rows of either sign the problem is unbounded.
        filled = Standardised(instance.unconstrained()).form.first_multipliers(rows)
        of_classes.append(np.flatnonzero(filled))
    return np.unique(np.concatenate([*of_classes, rows[: with_loss + count if trusted else 0]]))


def _solve_on(instance: Form, rows: Indices, run: Run, limit: float) -> Candidate:
    """Steps 2 to 5 on one working set, for at most `limit` steps."""
    with mp.working_with(_BITS):
        terms = Terms(instance, rows)
        system: System = (InWeights if _in_weights(instance, len(rows)) else InMultipliers)(terms)
        path = CentralPath(terms, system)
        first_size = float(path.point.complementarity) or float(instance.costs.sum())
    history = [path.point]
    status = "stalled"
    for _ in range(int(min(limit, _MOST_STEPS))):
        with mp.working_with(_BITS):  # Other threads get their turn between steps.
            path.advance()
        run.iterations += 1
        history.append(path.point)
        small = path.error <= max(_FINAL_GAP * path.size, _ZERO_GAP * first_size)
        if small and path.infeasibility <= _FINAL_GAP:
            status = "converged"
        elif path.size > _DIVERGED * first_size:
            status = "diverging"
        if status != "stalled" or run.exhausted():
            break
    with mp.working_with(_BITS):
        return _candidate(terms, system, path, history, status)


def _candidate(
    terms: Terms, system: System, path: CentralPath, history: list[Point], status: str
) -> Candidate:
    """Step 5, and the rounding to floats."""
    instance = terms.instance
    last = path.point
    z = last.z.copy()
    model = system.model(last.theta, z)
    if status == "converged" and len(path.owners):
        enough = _LOOK_BACK * last.complementarity
        earlier = next((p for p in history[::-1] if p.complementarity > enough), history[0])
        reached = (last.distances / earlier.distances).astype(float) < _FALLING
        z[path.owners[reached]] = mp.reals(path.bounds[reached])
        before = np.abs(system.model(earlier.theta, earlier.z).astype(float))
        after = np.abs(model.astype(float))
        reach = instance.column_magnitudes if instance.linear else np.abs(instance.diagonal)
        reach = np.append(reach, np.ones(instance.n_free))
        model[(after < _FALLING * before) & (after * reach < _UNFELT * instance.margin_unit)] = 0

    def spread(values: Floats) -> Floats:
        positions = np.append(terms.rows, instance.n + np.arange(len(instance.affine)))
        return np.bincount(positions, values[: len(positions)], instance.n + len(instance.affine))

    high, low = map(spread, mp.two_floats(z))
    classifier = Classifier.from_theta(model.astype(float), instance.n_free)
    if status == "diverging":
        ray = high / np.abs(high).max()
        ray[np.abs(ray) < 1 / np.sqrt(_DIVERGED)] = 0.0
        return Candidate(classifier, 0 * high, status, settled=True, ray=ray)
    return Candidate(classifier, high, status, settled=True, low=low)


def _n_terms(instance: Form, n_rows: int) -> int:
    return n_rows + len(instance.affine) + (instance.d if instance.penalty.l1 else 0)


def _in_weights(instance: Form, n_rows: int) -> bool:
    """Whether the Newton equations are better solved for θ than for z."""
    return instance.linear and (not instance.penalty.l2 or 2 * instance.d < n_rows)


def _width(instance: Form, n_rows: int) -> int:
    """The number of unknowns in the Newton equations."""
    return instance.n_free + (
        instance.d if _in_weights(instance, n_rows) else _n_terms(instance, n_rows)
    )


def _step_work(instance: Form, n_rows: int) -> float:
    terms, width = _n_terms(instance, n_rows), _width(instance, n_rows)
    forming = terms * width * (width + _WORK_PER_ENTRY) if _in_weights(instance, n_rows) else 0
    return forming + width**3 + _WORK_PER_TERM * terms


def _fits(instance: Form, n_rows: int, run: Run, work: float) -> bool:
    """Whether a working set of so many rows fits the memory, and the work that is left."""
    width = max(_width(instance, n_rows), instance.d if instance.linear else 0)
    entries = (
        max(_n_terms(instance, n_rows), _width(instance, n_rows)) * width + instance.n_anchors**2
    )
    needed = _TYPICAL_STEPS * (_step_work(instance, n_rows) + entries)
    return needed <= work and _BYTES_PER_ENTRY * entries <= run.memory


def can_improve(instance: Form, verdict: Judgement, run: Run) -> bool:
    """Whether more bits could help: the gap is above rounding, and the support vectors may fit."""
    if verdict.proven_gap > _ROUGH_GAP:
        return True
    support = int(np.count_nonzero(verdict.multipliers[: instance.n]))
    return verdict.proven_gap > _ROUNDING_GAP and _fits(instance, support, run, _WORK)


def is_quick(instance: Form) -> bool:
    """Whether solving on all the rows takes under a second."""
    return _TYPICAL_STEPS * _step_work(instance, instance.n) <= _QUICK_WORK


def _refusal(instance: Form, run: Run) -> str | None:
    if type(instance.loss) not in LOSSES or not instance.certifiable:
        return "it takes only the built-in losses and penalties, and affine constraints"
    if not instance.kernel.known_semidefinite:  # More bits would only fit the matrix's rounding.
        return "it takes only kernels that it can evaluate itself"
    n_rows = int(np.count_nonzero(instance.costs))
    fewest = n_rows if instance.loss.corner is None else min(n_rows, _FEW_ROWS)
    return None if _fits(instance, fewest, run, _WORK) else "the problem is too large"


ENGINE = Engine("interior_point", _solve, _refusal)
