"""The subgradient method, which shares no step with the other engines and so can check them.

Problem
    minimise (penalty(w) + q·u + Σ cᵢ·ℓ(mᵢ))/Σc, as `Form` states it. For a hard margin,
    minimise ½‖w‖² − min mᵢ instead, whose solution is a multiple of the hard margin's.

Symbols
    mᵢ, cᵢ and aᵢ are those of engines/base.py, and t counts the steps.
    μ    the strong convexity that the ℓ₂ penalty gives, which is l2/Σc (or 1 for a hard margin)
    gᵢ   −yᵢcᵢℓ′(mᵢ)/Σc, so that −Σgᵢφ(xᵢ) is a subgradient of the loss term
    sⱼ   the data's mean square along coordinate j. If the memory allows, the coordinates are the
         data's principal axes. Rotating w leaves the problem as it is, and along those axes a step
         length for each coordinate is a full preconditioner, which unscaled data need
    δ    the damping, which grows like √t and later faster (0 for a hard margin)

Steps
    1. From w = 0, find a subgradient on every row or on a random batch (an *oracle* does that).
    2. Move against it, with step length 1/(μ(t + 1)/2 + δ·sⱼ) in coordinate j.
       b and any level r are further coordinates, with no penalty. A smooth loss adds its curvature
       to δ.
    3. At checkpoints about a fifth apart, average over the latter half of the steps so far. The
       mean w, with the best b and the best scale, is the model, and gives an upper bound. The mean
       of yᵢgᵢ·Σc is a multiplier aᵢ, and these give a lower bound.

Stopping rule
    The certificate judges each checkpoint. Stop when it proves the tolerance, or at `max_iter`
    steps (30,000 by default). The error falls only like 1/t, so the limit usually comes first.

Source
    Shalev-Shwartz, Singer and Srebro, "Pegasos: primal estimated sub-gradient solver for SVM", ICML
    2007. Rakhlin, Shamir and Sridharan, arXiv:1109.5647, show that averaging only the last part of
    the run (*suffix averaging*) gives the rate 1/t for a strongly convex objective.

Differs
    There is no projection step. The damping is ours: without it, the steps are far too long in a
    direction in which the data vary widely. So are the dual point and the hard margin.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.primal_point import completed
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.polish import unpolished
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, is_dense, read_only
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import slope_range

_DEFAULT_STEPS = 30_000
_STEEPEST = -1e100  # Correctness: slopes are cut off here, so that a steep loss cannot overflow.

# Tuning: the damping δ. Long steps cross the distance, and short ones late on quiet the noise.
_DAMPING = 0.005  # δ starts as this times √t.
_COOLING = 1e3  # It then grows by this factor for each whole run's worth of steps,
_COOLING_FROM = 0.25  # once this fraction of the run has passed.

# Tuning: the certificate judges whatever comes of these.
_CHECKPOINTS_PER_DOUBLING = 4
_SCALE_RANGE = (0.25, 4.0)  # The best factor on the mean (w, b) is sought in here.
_BISECTIONS = 50

# Tuning: when the principal axes are worth finding.
_LARGEST_ROTATION = 2000  # Axes.
_BYTES_PER_ENTRY = 40.0  # The matrix, its factors and their workspace.
_SMALL_SPARSE = 1e5  # A sparse X with no more cells than this is made dense.


@dataclass(frozen=True)
class Subgradient:
    """The subgradient method, for `solve(problem, solver=Subgradient(...))`.

    It takes regression, ν and one-class problems too, but no constraints, and a hard margin only
    with the ℓ₂ penalty. It is never refined, so it seldom reaches a gap of 10⁻⁹.

    Args:
        batch_size: Rows drawn at random for each step. None uses every row.
        seed: Seeds those draws.
    """

    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            checks.count("batch_size", self.batch_size)
        checks.count("seed", self.seed, least=0)


@dataclass(frozen=True, eq=False)
class History:
    """The subgradient method's progress, at steps about a fifth apart.

    Attributes:
        iteration: The step.
        objective: The objective of the averaged iterate. It is infinite for a hard margin until
            that separates the classes.
        lower_bound: The dual objective of the averaged subgradients.
        seconds: Since the solve began.
    """

    iteration: Indices
    objective: Floats
    lower_bound: Floats
    seconds: Floats = field(default_factory=lambda: np.zeros(0))


def _solve(settings: Subgradient, form: Form, run: Run) -> Candidate:
    best: Verdict | None = None
    history = []
    for steps, coefficients, a in _averages(settings, form, run):
        verdict = _assess(form, coefficients, a)
        certificate = verdict.certificate
        history.append((steps, certificate.primal, certificate.dual, run.seconds_used))
        run.report(certificate.relative_gap)
        proven = certificate.proves(run.tol)
        if best is None or proven or certificate.primal <= best.certificate.primal:
            best = verdict
        if proven or run.out_of_time():
            break
    else:
        run.stopped_by = "iteration_limit"
    run.iterations += steps
    assert best is not None
    columns = (read_only(np.array(column)) for column in zip(*history, strict=True))
    status = run.stopped_by or "converged"
    return Candidate(best.classifier, best.multipliers, status, history=History(*columns))


def _averages(settings: Subgradient, form: Form, run: Run) -> Iterator[tuple[int, Floats, Floats]]:
    """Take the steps. At each checkpoint, yield their number, the mean w and the mean a."""
    space = _space_for(form, run.memory)
    oracle = (_HardOracle if form.hard else _SoftOracle)(form, settings.batch_size, settings.seed)
    last_step = run.max_iter or _DEFAULT_STEPS
    checkpoints = _checkpoints(last_step)
    scale = 1 / oracle.total_cost
    mu, l1 = scale * form.penalty.l2, scale * form.penalty.l1
    level_cost, offset_cost = scale * float(form.q[0]), scale * float(form.q[-1])
    first_damping = 0.0 if form.hard else _DAMPING * form.loss_unit / form.margin_unit**2
    # A steep loss needs short steps: shorter still where coordinates or a batch's rows overlap.
    overlap = space.overlap * (1 + space.size / (settings.batch_size or math.inf))
    widest = float(np.max(space.spread))
    # The ℓ₁ term's subgradient is as large for a small feature as for a large one.
    spread = space.spread + (10 * l1) ** 2 + (0.0 if mu else 1e-12 * widest + 1e-300)

    theta, offset, level = np.zeros(space.size), form.typical_offset, 0.0
    theta_sum, g_sum = np.zeros(space.size), np.zeros(form.n)
    # The oldest sums in the window are from half as many steps as the newest.
    window = deque([(0, theta_sum.copy(), g_sum.copy())], maxlen=_CHECKPOINTS_PER_DOUBLING + 1)
    for t in range(1, last_step + 1):
        rows = oracle.draw()  # Step 1.
        g = oracle.coefficients(rows, space.scores(theta, rows) + offset, level)
        downhill = space.combine(g, rows) - mu * theta
        if l1:
            downhill -= l1 * space.signs(theta)

        cooling = _COOLING ** max(0.0, t / last_step - _COOLING_FROM)  # Step 2.
        damping = first_damping * math.sqrt(t) * cooling + oracle.curvature * overlap
        theta += downhill / (mu * (t + 1) / 2 + damping * spread)
        length = 1 / (mu * (t + 1) / 2 / (widest or 1.0) + damping)  # As in the widest coordinate.
        if form.intercept and not form.hard:
            offset += length * (float(g.sum()) - offset_cost)
        if form.has_level:  # Each yᵢgᵢ is at least 0.
            level = max(level + length * (float(np.abs(g).sum()) - level_cost), form.least_u[0])

        theta_sum += theta  # Step 3.
        if rows is None:
            g_sum += g
        else:
            np.add.at(g_sum, rows, g)
        if t in checkpoints or run.out_of_time():
            window.append((t, theta_sum.copy(), g_sum.copy()))
            then, theta_then, g_then = window[0]
            a = oracle.total_cost * form.y * (g_sum - g_then) / (t - then)
            yield t, space.coefficients((theta_sum - theta_then) / (t - then)), a


def _checkpoints(last_step: int) -> set[int]:
    """The steps after which the averages are judged: a geometric sequence that ends at the last."""
    count = _CHECKPOINTS_PER_DOUBLING * last_step.bit_length() + 1
    return {math.ceil(last_step / 2 ** (k / _CHECKPOINTS_PER_DOUBLING)) for k in range(count)}


def _assess(form: Form, coefficients: Floats, a: Floats) -> Verdict:
    """Give the averaged iterate its best b and its best scale, and have it judged."""
    classifier = completed(form, coefficients, None, None)
    if not form.regression:  # There the targets fix the scale.
        classifier = classifier.scaled(_best_scale(form, classifier))
    if form.hard:  # Here Σa = 1, and the best multiple of a is a/‖Σαφ(x)‖².
        normal = Classifier.from_alpha(form, form.y * a, 0.0)
        square = float((form.y * a) @ normal.scores(form, form.X))
        a = a / square if square > 1e-100 else a
    # The only constraint that there can be is ε ≥ 0, and stationarity gives its multiplier.
    of_constraints = np.full(len(form.affine), max(form.q[0] - a.sum(), 0.0))
    return unpolished(form, classifier, np.append(a, of_constraints))


def _best_scale(form: Form, classifier: Classifier) -> float:
    """The factor on the model that gives the lowest objective, by bisection on its subgradient."""
    scores = classifier.scores(form, form.X)
    margins = classifier.margins_from(form, scores)
    if form.hard:
        return 1 / float(margins.min()) if margins.min() > 1e-100 else 1.0
    w = classifier.coefficients
    squared_norm = w @ (w if form.linear else scores - classifier.offset)
    linear_part = form.penalty.l1 * np.abs(w).sum() + form.q @ classifier.u
    low, high = _SCALE_RANGE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        slopes = np.maximum(form.loss.subgradient(middle * margins), _STEEPEST)
        slope = (form.costs * margins) @ slopes + linear_part
        slope += form.penalty.l2 * middle * squared_norm
        if slope < 0:
            low = middle
        else:
            high = middle
    return high


class _SoftOracle:
    """Subgradients of Σcᵢℓ(mᵢ)/Σc. A batch draws each row with probability cᵢ/Σc.

    Attributes:
        total_cost: Σc.
        curvature: The loss's greatest curvature near the last margins, if its slope has no bound.
            Otherwise 0.
    """

    def __init__(self, form: Form, batch_size: int | None, seed: int) -> None:
        self._form = form
        self._batch_size = batch_size
        self._generator = np.random.default_rng(seed)
        self.total_cost = float(form.costs.sum())
        self.curvature = 0.0
        self._signed_shares = form.y * form.costs / self.total_cost
        self._goals = form.goals
        self._cumulative = np.cumsum(form.costs) / self.total_cost
        self._steep = any(math.isinf(slope) for slope in slope_range(form.loss))

    def draw(self) -> Indices | None:
        """The rows for the next step, or None for all."""
        if self._batch_size is None:
            return None
        draws = self._generator.random(self._batch_size) * self._cumulative[-1]
        return np.asarray(np.searchsorted(self._cumulative, draws, side="right"))

    def coefficients(self, rows: Indices | None, scores: Floats, level: float) -> Floats:
        """g for these rows, given f(x) on them and the level r."""
        loss = self._form.loss
        y = self._form.y if rows is None else self._form.y[rows]
        shares = self._signed_shares if rows is None else y / len(rows)
        margins = y * scores + level - (self._goals if rows is None else self._goals[rows])
        slopes = np.maximum(loss.subgradient(margins), _STEEPEST)
        if self._steep:
            unit = self._form.margin_unit
            slopes_behind = np.maximum(loss.subgradient(margins - unit), 2 * _STEEPEST)
            self.curvature = float((slopes - slopes_behind).max()) / unit
        return np.asarray(-shares * slopes)


class _HardOracle:
    """Subgradients of minus the smallest margin, with b at its best.

    With an intercept, that margin is the mean of the two classes' smallest, and b drops out.
    """

    total_cost = 1.0
    curvature = 0.0

    def __init__(self, form: Form, batch_size: int | None, seed: int) -> None:
        self._y = form.y
        self._batch_size = batch_size
        self._generator = np.random.default_rng(seed)
        self._sides = (1.0, -1.0) if form.intercept else (0.0,)  # Side 0 has both classes.
        # The worst row of a random batch is seldom the worst of all, so recent ones are kept.
        self._recent = dict.fromkeys([int(np.argmax(self._y)), int(np.argmin(self._y))])
        self._most_recent = 2 * (form.d + 2) if form.linear else form.n

    def draw(self) -> Indices | None:
        """The rows for the next step, or None for all."""
        if self._batch_size is None:
            return None
        drawn = self._generator.integers(len(self._y), size=self._batch_size)
        return np.append(drawn, np.fromiter(self._recent, np.intp))

    def coefficients(self, rows: Indices | None, scores: Floats, level: float) -> Floats:
        """g for these rows, given f(x) on them. It is 0 except on each side's worst row."""
        y = self._y if rows is None else self._y[rows]
        margins = y * scores
        g = np.zeros(len(y))
        for side in self._sides:
            worst = np.where(y == -side, np.inf, margins).argmin()
            g[worst] = y[worst] / len(self._sides)
            if rows is not None:  # Move the row to the newest end of the dictionary.
                self._recent[int(rows[worst])] = self._recent.pop(int(rows[worst]), None)
        while len(self._recent) > self._most_recent:
            del self._recent[next(iter(self._recent))]
        return g


class _Space:
    """Coordinates θ for w, in which the points are the rows of X. `rows=None` means every row.

    Attributes:
        size: The number of coordinates.
        spread: The data's mean square along each.
        overlap: A bound on the data's second moment in any direction, in units of `spread`.
    """

    _basis: Floats | None = None

    def __init__(self, X: Matrix, basis: Floats | None = None) -> None:
        """`basis` maps these coordinates, the principal axes, to a classifier's coefficients."""
        self._X, self._transposed, self._basis = X, X.T, basis
        self.size = X.shape[1]
        self.spread: Floats | float = np.asarray((X * X).mean(axis=0))
        self.overlap = float(self.size + 1 if basis is None else 1)

    def coefficients(self, theta: Floats) -> Floats:
        """What a `Classifier` holds for the same w."""
        return theta if self._basis is None else np.asarray(self._basis @ theta)

    def signs(self, theta: Floats) -> Floats:
        """A subgradient of ‖w‖₁, in these coordinates."""
        signs = np.sign(self.coefficients(theta))
        return np.asarray(signs if self._basis is None else signs @ self._basis)

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        """w·φ(xᵢ) for these rows."""
        return np.asarray((self._X if rows is None else self._X[rows]) @ theta)

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        """Σgᵢφ(xᵢ) over these rows, in these coordinates."""
        return np.asarray(self._transposed @ g if rows is None else g @ self._X[rows])


class _Expansion(_Space):
    """w = Σθⱼφ(xⱼ), for a kernel matrix too large to factorise."""

    def __init__(self, form: Form) -> None:
        self._gram, self.size = form.gram(), form.n
        # With no axes to measure along, the spread and the overlap are estimates.
        self.spread, self.overlap = float(form.diagonal.mean()) / 10, 20.0

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return self._gram.apply(np.arange(self.size) if rows is None else rows, theta)

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        return g if rows is None else np.bincount(rows, g, self.size)


def _space_for(form: Form, memory: float) -> _Space:
    """The data's principal axes if the memory allows, and otherwise the problem's own coordinates.

    If b is free of cost the axes are centred too, so the method's own b is never the model's.
    """
    X = form.X
    n = form.n
    centred = form.intercept and not form.q[-1]
    if form.linear:
        small = min(X.shape) <= _LARGEST_ROTATION and _BYTES_PER_ENTRY * n * form.d <= memory
        spanned = form.d <= n or not form.penalty.l1  # An ℓ₁ optimum leaves the rows' span.
        if not (small and spanned) or not (is_dense(X) or n * form.d <= _SMALL_SPARSE):
            return _Space(X)
        X = X if is_dense(X) else X.toarray()
        X = X - X.mean(axis=0) if centred else X
        axes = np.linalg.svd(X, full_matrices=False)[2].T
        return _Space(X @ axes, axes)
    if n > _LARGEST_ROTATION or _BYTES_PER_ENTRY * n**2 > memory:
        return _Expansion(form)
    K = form.full_gram()
    noise = 64 * EPS * float(K.trace())
    if centred:
        K = K - K.mean(axis=0)
        K = K - K.mean(axis=1)[:, None]
    values, vectors = np.linalg.eigh(K)
    keep = values > noise
    if not keep.any():
        return _Expansion(form)
    roots = np.sqrt(values[keep])
    vectors = vectors[:, keep]
    back = (vectors - vectors.mean(axis=0) if centred else vectors) / roots
    return _Space(vectors * roots, back)


def _refusal(form: Form, run: Run) -> str | None:
    if form.constraints:
        return "it cannot take constraints"
    if not form.certifiable:
        return "it needs the loss's `subgradient` and `conjugate`, and a built-in penalty"
    if form.hard and not form.is_l2_hinge:
        return 'it takes a hard margin only with the "l2" penalty'
    return None


def engine(settings: Subgradient) -> Engine:
    """The method with these settings, as the pipeline calls it. It ignores any start."""
    return Engine(
        "subgradient",
        lambda form, start, run: _solve(settings, form, run),
        _refusal,
        refinable=False,
    )
