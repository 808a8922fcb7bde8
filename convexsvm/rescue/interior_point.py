"""A primal-dual interior-point method with hundreds of bits, for when float64 has stalled.

It takes any built-in loss and penalty, hard margins and affine constraints. The method and its
symbols are in engines/interior.py. The terms are the rows, then the constraints, and then the
weights. Of the two ways to solve the Newton equations, `InWeights` eliminates Δz, and
`InMultipliers` eliminates w = Σzₖ·Aₖ/l2, so that its θ is u alone. With so many bits they need no
scaling and no care over their conditioning.

Steps
    1. Choose a *working set*: all the rows if they are few, and otherwise those that the float
       engines' best point has nearest to being support vectors. Start in the middle of each box.
    2. Follow the central path.
    3. A distance or a weight that is falling along with μ has the limit 0, so set it to that.
    4. If rows outside the working set have a loss, add the worst of them and start again.

Stopping rule
    The gap is far below what two floats can show, or the multipliers grow without bound. Then they
    are returned as a ray, which is evidence that the problem is infeasible. The work is limited.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.interior import CentralPath, Point
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.problem import losses
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

Reals = NDArray[np.object_]
"""An array of FLINT's `arb`s. Each is a ball, but only its midpoint is used, so none is a bound."""

LOSSES = (
    losses.Hinge,
    losses.TMargin,
    losses.Perceptron,
    losses.Shortfall,
    losses.SquaredShortfall,
    losses.Squared,
    losses.SquaredHinge,
    losses.Exponential,
    losses.Logistic,
)
"""The losses whose conjugates are written out below."""

# Tuning: the certificate checks whatever comes of these.
_BITS = 448
_FINAL_GAP = 1e-36  # Relative.
_ZERO_GAP = 1e-100  # Beside the first gap. An optimum of 0 has no relative gap.
_DIVERGED = 1e60  # The growth of the objective's size that suggests infeasibility.
_LOOK_BACK = 1e8  # Step 3 compares with an iterate whose gap was this many times as large.
_FALLING = 1e-3  # What has shrunk to this fraction since then has the limit 0.
_UNFELT = 1e-12  # A weight that moves some margin by more is never set to 0.
_ROUGH_GAP = 1e-2  # A point with a larger gap says little of the support vectors.
_ROUNDING_GAP = 1e-13  # A smaller gap is the rounding in the certificate itself.
_FIRST_SLACK = 1e4
_FIRST_MULTIPLIER = 1e8  # Of a term with no upper bound. Too small a start makes short steps.
_MOST_STEPS = 300  # On one working set.
_FEW_ROWS = 100  # A working set starts with so many, and grows by so many or by half.

# Tuning: work is counted in multiplications inside FLINT, of which a second has about 3·10⁷.
_WORK = 1.5e9
_QUICK_WORK = 2e7
_TYPICAL_STEPS = 40
_WORK_PER_TERM = 2000  # The interpreter's share of a step.
_WORK_PER_ENTRY = 30
_BYTES_PER_ENTRY = 600  # With its working copies.

# Correctness: dependent columns leave the matrix singular, so its diagonal grows by this fraction.
_DAMPING = 2.0**-320


class Terms:
    """The terms of some of a form's rows, of its constraints and of its ℓ₁ penalty.

    Attributes:
        rows: Which rows. Each has a positive cost.
        lower, upper: Each term's box, in floats that may be infinite.
        E: The coefficients of u in each Aₖ.
        q: The costs of u.
    """

    def __init__(self, form: Form, rows: Indices) -> None:
        self.form = form
        self.rows = rows
        affine = form.affine
        radii = np.full(form.d if form.penalty.l1 else 0, form.penalty.l1)
        lower, upper = form.multiplier_range
        self.lower = np.concatenate([lower[rows], np.where(affine.equality, -np.inf, 0), -radii])
        self.upper = np.concatenate([upper[rows], np.full(len(affine), np.inf), radii])
        of_penalty = np.zeros((len(radii), form.n_unpenalised))
        self.E = _reals(np.vstack([form.E[rows], -affine.H, of_penalty]))
        self.q = _reals(form.q)
        self._costs = _reals(form.costs[rows])
        corners = np.full(len(rows), form.corner)
        self._slopes = _reals(np.concatenate([corners, -affine.h, 0 * radii]))
        if goals := form.exact_goals:
            self._slopes[: len(rows)] += _reals(goals.high[rows]) + _reals(goals.low[rows])

    def __len__(self) -> int:
        return len(self.lower)

    def of_weights(self) -> Reals:
        """The coefficients of w in each Aₖ, for the linear kernel."""
        form = self.form
        signs = form.y[self.rows, None]
        of_rows = _reals(signs * to_dense(form.X[self.rows]))
        if form.points.remainder is not None:
            of_rows += _reals(signs * form.points.remainder[self.rows])
        of_penalty = np.eye(form.d if form.penalty.l1 else 0, form.d)
        return np.vstack([of_rows, _reals(-to_dense(form.affine.G)), _reals(of_penalty)])

    def inner_products(self) -> Reals:
        """The inner products of the Aₖ, leaving out u."""
        form = self.form
        if form.linear:
            A = _matrix(self.of_weights())
            return _entries(A * A.transpose())
        points, weights = self.on_points()
        high, low = form.kernel.precise(form.X[points], form.points.landmarks[points])
        K = _reals(high) + _reals(low)
        W = _matrix(_reals(weights))
        return _entries(W * _matrix(K) * W.transpose())

    def on_points(self) -> tuple[Indices, Floats]:
        """With a kernel: some of the form's points, and each Aₖ as a combination of them."""
        form = self.form
        points = np.append(self.rows, np.arange(form.n)[form.anchors])
        of_rows = form.y[self.rows, None] * np.eye(len(self.rows), len(points))
        of_constraints = np.zeros((len(form.affine), len(points)))
        of_constraints[:, len(self.rows) :] = -to_dense(form.affine.G)
        return points, np.vstack([of_rows, of_constraints])

    def derivatives(self, z: Reals) -> tuple[Reals, Reals]:
        """g′(z), which is the value of Aₖθ that z is the multiplier of, and −g″(z) ≥ 0."""
        loss = self.form.loss
        slopes = self._slopes.copy()
        curvatures = _reals(np.zeros(len(z)))
        n = len(self.rows)
        a, c = z[:n], self._costs
        if isinstance(loss, losses.Squared | losses.SquaredShortfall):
            slopes[:n] -= a / (2 * c)
            curvatures[:n] = 1 / (2 * c)
        elif isinstance(loss, losses.Exponential):
            slopes[:n] = -loss.temperature * np.log(loss.temperature * a / c)
            curvatures[:n] = loss.temperature / a
        elif isinstance(loss, losses.Logistic):
            slopes[:n] = np.log((c - a) / a)
            curvatures[:n] = 1 / a + 1 / (c - a)
        return slopes, curvatures


class InWeights:
    """The equations as (D + AᵀH⁻¹A)·Δθ = AᵀH⁻¹r + Aᵀz − Dθ − (0, q)."""

    def __init__(self, terms: Terms) -> None:
        form = terms.form
        self.size = form.d + form.n_unpenalised
        self._entries = np.column_stack([terms.of_weights(), terms.E])
        self._A = _matrix(self._entries)
        self._transposed = self._A.transpose()
        self._D = _reals(np.append(np.full(form.d, form.penalty.l2), 0 * form.q))
        self._q = np.append(_reals(np.zeros(form.d)), terms.q)

    def values(self, theta: Reals, z: Reals) -> Reals:
        """Aθ."""
        return _times(self._A, theta)

    def model(self, theta: Reals, z: Reals) -> Reals:
        """The classifier's coefficients, and then u."""
        return theta

    def prepare(self, H: Reals) -> None:
        """Form the matrix for the calls of `step` that follow."""
        self._inverse = _midpoints(1 / H)
        scaled = _matrix(self._entries * self._inverse[:, None])
        self._matrix = self._transposed * scaled
        for j in range(self.size):
            diagonal = (self._matrix[j, j] + self._D[j]).mid()
            self._matrix[j, j] = diagonal + _DAMPING * diagonal if diagonal > 0 else 1

    def step(self, theta: Reals, z: Reals, r: Reals) -> tuple[Reals, Reals]:
        """Δθ and Δz."""
        right = _times(self._transposed, r * self._inverse + z) - self._D * theta - self._q
        change = _solution(self._matrix, right)
        return change, (r - _times(self._A, change)) * self._inverse


class InMultipliers:
    """The equations as (Q + H)·Δz + E·Δu = r and EᵀΔz = q − Eᵀz."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._l2 = terms.form.penalty.l2
        E = terms.E
        self.size = E.shape[1]
        Q = terms.inner_products() / self._l2
        self._diagonal = Q.diagonal()
        corner = _reals(np.diag(np.where(E.astype(float).any(axis=0), -_DAMPING, 1.0)))
        bordered = np.block([[Q, E], [E.T, corner]])
        self._A = _matrix(bordered[: len(Q)])
        self._matrix = _matrix(bordered)

    def values(self, theta: Reals, z: Reals) -> Reals:
        """Aθ."""
        return _times(self._A, np.append(z, theta))

    def model(self, theta: Reals, z: Reals) -> Reals:
        """The classifier's coefficients, and then u."""
        terms = self._terms
        if terms.form.linear:
            return np.append(z @ terms.of_weights() / self._l2, theta)
        beta = _reals(np.zeros(terms.form.n))
        points, weights = terms.on_points()
        beta[points] = _times(_matrix(_reals(weights.T)), z)
        return np.append(beta, theta)

    def prepare(self, H: Reals) -> None:
        """Form the matrix for the calls of `step` that follow."""
        for k, diagonal in enumerate(self._diagonal + H):
            self._matrix[k, k] = diagonal + _DAMPING * diagonal

    def step(self, theta: Reals, z: Reals, r: Reals) -> tuple[Reals, Reals]:
        """Δθ and Δz."""
        change = _solution(self._matrix, np.append(r, self._terms.q - z @ self._terms.E))
        return change[len(z) :], change[: len(z)]


System = InWeights | InMultipliers


def _solve(form: Form, start: Candidate | None, run: Run) -> Candidate:
    rows = _first_rows(form, start)  # Step 1.
    candidate = Candidate.nothing(form, "stopped")
    work = _WORK
    while _fits(form, len(rows), run, work) and not run.exhausted():
        before = run.iterations
        candidate = _solve_on(form, rows, run, work / _step_work(form, len(rows)))
        work -= (run.iterations - before) * _step_work(form, len(rows))
        measured = measure(form, candidate.classifier)  # Step 4.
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
    trusted = 2 * with_loss < len(rows)  # A start that gets most rows wrong orders them badly.
    if form.q.any():  # With too few rows of either sign the problem is unbounded.
        filled = Standardised(form.unconstrained()).form.first_multipliers(rows)
        of_classes.append(np.flatnonzero(filled))
    return np.unique(np.concatenate([*of_classes, rows[: with_loss + count if trusted else 0]]))


def _solve_on(form: Form, rows: Indices, run: Run, limit: float) -> Candidate:
    """Steps 2 and 3 on one working set, for at most `limit` steps."""
    with _many_bits():
        terms = Terms(form, rows)
        system: System = (InWeights if _in_weights(form, len(rows)) else InMultipliers)(terms)
        path = CentralPath(
            terms, system, system.size, _first_z(terms), _FIRST_SLACK, _reals, _midpoints
        )
        first_size = float(path.point.complementarity) or float(form.costs.sum())
    history = [path.point]
    status = "stalled"
    for _ in range(int(min(limit, _MOST_STEPS))):
        with _many_bits():  # Other threads get their turn between steps.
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
    with _many_bits():
        return _candidate(terms, system, path, history, status)


def _first_z(terms: Terms) -> Floats:
    """The middle of each box, or a large value if it has no upper end."""
    form, above = terms.form, np.isfinite(terms.upper)
    costs = form.costs[terms.rows]
    z = np.full(len(terms), _FIRST_MULTIPLIER * (1.0 if form.hard else costs.max()))
    if not form.hard:
        z[: len(costs)] = costs / form.margin_unit
    z[np.isinf(terms.lower)] = 0.0
    z[above] = (terms.lower[above] + terms.upper[above]) / 2
    return z


def _candidate(
    terms: Terms, system: System, path: CentralPath, history: list[Point], status: str
) -> Candidate:
    """Step 3, and the rounding to floats."""
    form = terms.form
    last = path.point
    z = last.z.copy()
    model = system.model(last.theta, z)
    if status == "converged" and len(path.owners):
        enough = _LOOK_BACK * last.complementarity
        earlier = next((p for p in history[::-1] if p.complementarity > enough), history[0])
        reached = (last.distances / earlier.distances).astype(float) < _FALLING
        z[path.owners[reached]] = _reals(path.bounds[reached])
        # The same for the model, but not where that would move a margin.
        before = np.abs(system.model(earlier.theta, earlier.z).astype(float))
        after = np.abs(model.astype(float))
        reach = form.column_magnitudes if form.linear else np.abs(form.diagonal)
        reach = np.append(reach, np.ones(form.n_unpenalised))
        model[(after < _FALLING * before) & (after * reach < _UNFELT * form.margin_unit)] = 0

    def spread(values: Floats) -> Floats:
        positions = np.append(terms.rows, form.n + np.arange(len(form.affine)))
        return np.bincount(positions, values[: len(positions)], form.n + len(form.affine))

    high, low = map(spread, _two_floats(z))
    classifier = Classifier.from_theta(model.astype(float), form.n_unpenalised)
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
    return form.n_unpenalised + (form.d if _in_weights(form, n_rows) else _n_terms(form, n_rows))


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


# The arithmetic. FLINT is imported on first use, so that nothing else waits for it to load.

_PRECISION = threading.RLock()  # FLINT has one precision for all threads.


@contextmanager
def _many_bits() -> Iterator[None]:
    """Inside this block, arithmetic on `Reals` keeps `_BITS` bits."""
    from flint import ctx

    with _PRECISION, ctx.workprec(_BITS):
        yield


def _reals(values: Any) -> Reals:
    """Floats as they are, with room for more digits."""
    from flint import arb

    return np.asarray(np.frompyfunc(arb, 1, 1)(np.asarray(values, float)), object)


def _midpoints(values: Reals) -> Reals:
    """The same numbers with no radii, which would otherwise grow until they swallowed them."""
    return np.array([value.mid() for value in values], object)


def _two_floats(values: Reals) -> tuple[Floats, Floats]:
    """The nearest floats, and the nearest floats to what those leave out."""
    high = values.astype(float)
    return high, (values - _reals(high)).astype(float)


def _matrix(values: Reals) -> Any:
    """A two-dimensional array as one of FLINT's matrices, which multiply far faster."""
    from flint import arb_mat

    return arb_mat(len(values), values.shape[1], values.ravel().tolist())


def _entries(A: Any) -> Reals:
    """One of FLINT's matrices as an array."""
    return np.fromiter(A.mid().entries(), object).reshape(A.nrows(), A.ncols())


def _times(A: Any, vector: Reals) -> Reals:
    """A @ vector, for one of FLINT's matrices."""
    return _entries(A * _matrix(vector[:, None]))[:, 0]


def _solution(A: Any, vector: Reals) -> Reals:
    """The x with A @ x = vector, by Gaussian elimination. A singular A is a ZeroDivisionError."""
    return _entries(A.solve(_matrix(vector[:, None]), algorithm="approx"))[:, 0]
