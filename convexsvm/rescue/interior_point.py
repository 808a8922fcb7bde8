"""A primal-dual interior-point method with hundreds of bits, for when float64 has stalled.

Problem
    Any built-in loss and penalty, hard margins and affine constraints, as in interior_systems.py:

        minimise ½·l2·‖w‖² + q·u + Σₖ max over lowerₖ ≤ zₖ ≤ upperₖ of [gₖ(zₖ) − zₖ·Aₖθ].

Symbols
    θ is (w, u), and z holds the multipliers. Each finite bound on a zₖ has a *distance* from it and
    a multiplier of its own, its *slack*. The *central path* is the solution, for each μ > 0, of

        (l2·w, q) = Aᵀz,    Aₖθ − gₖ′(zₖ) = lower slack − upper slack,    distance·slack = μ.

    At μ = 0 these are the KKT conditions.

Steps
    1. Choose a *working set*: all the rows if they are few, and otherwise those that the float
       engines' best point has nearest to being support vectors. Start in the middle of each box.
    2. Predict: take the Newton step for μ = 0, and see how far μ could fall.
    3. Correct: set μ by the cube of that ratio, and solve again with the step's second-order term.
    4. Move nearly to the boundary, or by the whole step, and go to 2.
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

from typing import Any, NamedTuple

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics import multiprecision as mp
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.multiprecision import Reals
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.rescue.interior_systems import LOSSES, InMultipliers, InWeights, System, Terms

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

# Tuning: the certificate checks whatever comes of these.
_TO_BOUNDARY = 0.995  # The share of the way that one step may go.
_FIRST_SLACK = 1e4
_FIRST_MULTIPLIER = 1e8  # Of a term with no upper bound. Too small a start makes short steps.
_EQUALITY = 2.0**-200  # An equality has H = 0. It gets this fraction of 1/μ instead.


def _solve(form: Form, start: Candidate | None, run: Run) -> Candidate:
    rows = _first_rows(form, start)  # Step 1.
    candidate = Candidate.nothing(form, "stopped")
    work = _WORK
    while _fits(form, len(rows), run, work) and not run.exhausted():
        before = run.iterations
        candidate = _solve_on(form, rows, run, work / _step_work(form, len(rows)))
        work -= (run.iterations - before) * _step_work(form, len(rows))
        measured = measure(form, candidate.classifier)  # Step 6.
        margins = measured.values + measured.resolution
        missed = np.setdiff1d(np.flatnonzero((margins < form.corner) & (form.costs > 0)), rows)
        if len(missed) == 0 or candidate.status != "converged":
            break
        worst = missed[np.argsort(margins[missed], kind="stable")]
        rows = np.union1d(rows, worst[: max(_FEW_ROWS, len(rows) // 2)])
    return candidate


def _first_rows(form: Form, start: Candidate | None) -> Indices:
    """The first working set. Only a loss with a corner lets a row be left out."""
    rows = np.flatnonzero(form.costs)
    if form.loss.corner is None or len(rows) <= _FEW_ROWS:
        return rows
    margins = np.zeros(form.n)
    if start is not None:
        margins = (start.margins or measure(form, start.classifier)).values
    rows = rows[np.argsort(margins[rows], kind="stable")]
    with_loss = 0 if form.hard else np.count_nonzero(margins[rows] < form.corner)
    count = _FEW_ROWS // 2
    of_classes = [rows[form.y[rows] == sign][:count] for sign in (1, -1)]
    trusted = 2 * with_loss < len(rows)
    if form.q.any():  # With too few rows of either sign the problem is unbounded.
        filled = Standardised(form.unconstrained()).form.first_multipliers(rows)
        of_classes.append(np.flatnonzero(filled))
    return np.unique(np.concatenate([*of_classes, rows[: with_loss + count if trusted else 0]]))


def _solve_on(form: Form, rows: Indices, run: Run, limit: float) -> Candidate:
    """Steps 2 to 5 on one working set, for at most `limit` steps."""
    with mp.working_with(_BITS):
        terms = Terms(form, rows)
        system: System = (InWeights if _in_weights(form, len(rows)) else InMultipliers)(terms)
        path = CentralPath(terms, system)
        first_size = float(path.point.complementarity) or float(form.costs.sum())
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
    form = terms.form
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
        reach = form.column_magnitudes if form.linear else np.abs(form.diagonal)
        reach = np.append(reach, np.ones(form.n_free))
        model[(after < _FALLING * before) & (after * reach < _UNFELT * form.margin_unit)] = 0

    def spread(values: Floats) -> Floats:
        positions = np.append(terms.rows, form.n + np.arange(len(form.affine)))
        return np.bincount(positions, values[: len(positions)], form.n + len(form.affine))

    high, low = map(spread, mp.two_floats(z))
    classifier = Classifier.from_theta(model.astype(float), form.n_free)
    if status == "diverging":
        ray = high / np.abs(high).max()
        ray[np.abs(ray) < 1 / np.sqrt(_DIVERGED)] = 0.0
        return Candidate(classifier, 0 * high, status, settled=True, ray=ray)
    return Candidate(classifier, high, status, settled=True, low=low)


def _n_terms(form: Form, n_rows: int) -> int:
    return n_rows + len(form.affine) + (form.d if form.penalty.l1 else 0)


def _in_weights(form: Form, n_rows: int) -> bool:
    """Whether the Newton equations are better solved for θ than for z."""
    return form.linear and (not form.penalty.l2 or 2 * form.d < n_rows)


def _width(form: Form, n_rows: int) -> int:
    """The number of unknowns in the Newton equations."""
    return form.n_free + (form.d if _in_weights(form, n_rows) else _n_terms(form, n_rows))


def _step_work(form: Form, n_rows: int) -> float:
    terms, width = _n_terms(form, n_rows), _width(form, n_rows)
    forming = terms * width * (width + _WORK_PER_ENTRY) if _in_weights(form, n_rows) else 0
    return forming + width**3 + _WORK_PER_TERM * terms


def _fits(form: Form, n_rows: int, run: Run, work: float) -> bool:
    """Whether a working set of so many rows fits the memory, and the work that is left."""
    width = max(_width(form, n_rows), form.d if form.linear else 0)
    entries = max(_n_terms(form, n_rows), _width(form, n_rows)) * width + form.n_anchors**2
    needed = _TYPICAL_STEPS * (_step_work(form, n_rows) + entries)
    return needed <= work and _BYTES_PER_ENTRY * entries <= run.memory


def can_improve(form: Form, verdict: Verdict, run: Run) -> bool:
    """Whether more bits could help: the gap is above rounding, and the support vectors may fit."""
    if verdict.proven_gap > _ROUGH_GAP:
        return True
    support = int(np.count_nonzero(verdict.multipliers[: form.n]))
    return verdict.proven_gap > _ROUNDING_GAP and _fits(form, support, run, _WORK)


def is_quick(form: Form) -> bool:
    """Whether solving on all the rows takes under a second."""
    return _TYPICAL_STEPS * _step_work(form, form.n) <= _QUICK_WORK


def _refusal(form: Form, run: Run) -> str | None:
    if type(form.loss) not in LOSSES or not form.certifiable:
        return "it takes only the built-in losses and penalties, and affine constraints"
    if not form.kernel.known_semidefinite:  # More bits would only fit the matrix's rounding.
        return "it takes only kernels that it can evaluate itself"
    n_rows = int(np.count_nonzero(form.costs))
    fewest = n_rows if form.loss.corner is None else min(n_rows, _FEW_ROWS)
    return None if _fits(form, fewest, run, _WORK) else "the problem is too large"


ENGINE = Engine("interior_point", _solve, _refusal)


class Point(NamedTuple):
    """An iterate, or a change to one. `distances` and `slacks` have an entry for each bound."""

    theta: Reals
    z: Reals
    distances: Reals
    slacks: Reals

    @property
    def complementarity(self) -> Any:
        """Σ distance·slack, which is the duality gap once the other conditions hold."""
        return self.distances @ self.slacks

    def moved(self, change: Point, length: float) -> Point:
        """This point plus a multiple of a change."""
        return Point(*(mp.midpoints(x + dx * length) for x, dx in zip(self, change, strict=True)))


class CentralPath:
    """The iterates of Mehrotra's method.

    Attributes:
        point: The latest.
        error: An estimate of the duality gap before the latest step.
        size: Σ|z·g′(z)| at the same point, which has the size of the objective.
        infeasibility: What is left of the first residual of the linear conditions, or of 1.
    """

    def __init__(self, terms: Terms, system: System) -> None:
        self._terms = terms
        self._system = system
        below, above = np.isfinite(terms.lower), np.isfinite(terms.upper)
        self.owners = np.append(np.flatnonzero(below), np.flatnonzero(above))
        self.bounds = np.append(terms.lower[below], terms.upper[above])
        self._signs = mp.reals(np.repeat([1.0, -1.0], [below.sum(), above.sum()]))

        form = terms.form
        costs = form.costs[terms.rows]
        z = np.full(len(terms), _FIRST_MULTIPLIER * (1.0 if form.hard else costs.max()))
        if not form.hard:
            z[: len(costs)] = costs / form.margin_unit
        z[~below] = 0.0
        z[above] = (terms.lower[above] + terms.upper[above]) / 2
        distances = np.abs(z[self.owners] - self.bounds)
        slacks = _FIRST_SLACK * distances.max(initial=0.0) / distances
        self.point = Point(*map(mp.reals, (np.zeros(system.size), z, distances, slacks)))
        self.error = self.size = np.inf
        first = system.values(self.point.theta, self.point.z).astype(float)
        self.infeasibility = float(np.abs(first).max(initial=1.0))

    def advance(self) -> None:
        """Take one predictor-corrector step."""
        point = self.point
        slopes, curvatures = self._terms.derivatives(point.z)
        shortfall = slopes - self._system.values(point.theta, point.z)
        H = mp.midpoints(curvatures + self._by_term(point.slacks / point.distances))
        gap = point.complementarity
        curved = curvatures.astype(float) > 0
        equality = ~curved & np.isinf(self._terms.lower)
        H[equality] = mp.reals(_EQUALITY / (float(gap) or 1.0))
        residual = (shortfall + self._by_term(self._signs * point.slacks))[curved]
        self.error = float(gap + residual @ (residual / H[curved]))
        self.size = float(np.abs(point.z * slopes).sum())

        self._system.prepare(H)
        change = self._newton(shortfall, 0 * point.slacks)
        length = 1.0
        if len(self.owners):
            predicted = point.moved(change, min(self._reach(change), 1.0)).complementarity
            mu = (predicted / gap) ** 3 * gap / len(self.owners)
            change = self._newton(shortfall, -change.distances * change.slacks + mu)
            length = min(_TO_BOUNDARY * self._reach(change), 1.0)
        self.point = point.moved(change, length)
        self.infeasibility *= 1 - length

    def _by_term(self, of_bounds: Reals) -> Reals:
        """For each term, the sum over its bounds."""
        sums = np.zeros(len(self._terms), object)
        np.add.at(sums, self.owners, of_bounds)
        return sums

    def _newton(self, shortfall: Reals, products: Reals) -> Point:
        """The Newton step that gives each distance·slack the value in `products`."""
        theta, z, distances, slacks = self.point
        r = shortfall + self._by_term(self._signs * products / distances)
        of_theta, of_z = self._system.step(theta, z, r)
        of_distances = self._signs * of_z[self.owners]
        of_slacks = (products - slacks * of_distances) / distances - slacks
        return Point(of_theta, of_z, of_distances, of_slacks)

    def _reach(self, change: Point) -> float:
        """The step length at which a distance or a slack would become 0."""
        rates = np.append(
            change.distances / self.point.distances, change.slacks / self.point.slacks
        )
        fastest = -float(rates.astype(float).min())
        return 1 / fastest if fastest > 0 else np.inf
