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
       b and any level are further coordinates, with no penalty. A smooth loss adds its curvature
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
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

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

# Tuning: when the principal axes are worth finding.
_LARGEST_ROTATION = 2000  # Axes.
_BYTES_PER_ENTRY = 40.0  # The matrix, its factors and their workspace.
_SMALL_SPARSE = 1e5  # A sparse X with no more cells than this is made dense.


class Space(Protocol):
    """A way to hold w as a vector θ of `size` coordinates. `rows=None` means every row."""

    size: int
    spread: Floats | float
    """The data's mean square along each coordinate."""
    offset_weight: float
    """1 over the largest spread. It scales the step in b like that in the widest coordinate."""
    overlap: float
    """A bound on the data's second moment in any direction, in units of `spread`."""

    def signs(self, theta: Floats) -> Floats:
        """A subgradient of ‖w‖₁, in these coordinates."""

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        """w·φ(xᵢ) for these rows."""

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        """Σgᵢφ(xᵢ) over these rows, in these coordinates."""

    def coefficients(self, theta: Floats) -> Floats:
        """What a `Classifier` holds for the same w."""


class _Features:
    """Explicit coordinates, in which the rows are those of X."""

    def __init__(self, X: Matrix, basis: Floats | None = None) -> None:
        """`basis` maps these coordinates, the principal axes, to a classifier's coefficients."""
        self._X = X
        self._transposed = X.T
        self._basis = basis
        self.size = X.shape[1]
        self.spread: Floats | float = np.asarray((X * X).mean(axis=0))
        self.offset_weight = 1 / (float(np.max(self.spread)) or 1.0)
        self.overlap = float(self.size + 1 if basis is None else 1)

    def coefficients(self, theta: Floats) -> Floats:
        return theta if self._basis is None else np.asarray(self._basis @ theta)

    def signs(self, theta: Floats) -> Floats:
        signs = np.sign(self.coefficients(theta))
        return np.asarray(signs if self._basis is None else signs @ self._basis)

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return np.asarray((self._X if rows is None else self._X[rows]) @ theta)

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        return np.asarray(self._transposed @ g if rows is None else g @ self._X[rows])


class _Expansion:
    """w = Σθⱼφ(xⱼ), for a kernel matrix too large to factorise."""

    def __init__(self, form: Form) -> None:
        self._gram = form.gram()
        self._all = np.arange(form.n)
        self.size = form.n
        # With no axes to measure along, the spread and the overlap are estimates.
        self.spread: Floats | float = float(form.diagonal.mean()) / 10
        self.offset_weight = 1 / (self.spread or 1.0)
        self.overlap = 20.0

    def signs(self, theta: Floats) -> Floats:
        raise AssertionError("A kernel has no ℓ₁ penalty.")

    def scores(self, theta: Floats, rows: Indices | None) -> Floats:
        return self._gram.apply(self._all if rows is None else rows, theta)

    def combine(self, g: Floats, rows: Indices | None) -> Floats:
        return g if rows is None else np.bincount(rows, g, self.size)

    def coefficients(self, theta: Floats) -> Floats:
        return theta


def space_for(form: Form, memory: float) -> Space:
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
            return _Features(X)
        X = X if is_dense(X) else X.toarray()
        X = X - X.mean(axis=0) if centred else X
        axes = np.linalg.svd(X, full_matrices=False)[2].T
        return _Features(X @ axes, axes)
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
    return _Features(vectors * roots, back)


# Correctness: slopes are cut off here, so that a steep loss cannot overflow.
STEEPEST = -1e100


class SoftOracle:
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
        slopes = np.maximum(loss.subgradient(margins), STEEPEST)
        if self._steep:
            unit = self._form.margin_unit
            slopes_behind = np.maximum(loss.subgradient(margins - unit), 2 * STEEPEST)
            self.curvature = float((slopes - slopes_behind).max()) / unit
        return np.asarray(-shares * slopes)


class HardOracle:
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


# Tuning: the damping δ. Long steps cross the distance, and short ones late on quiet the noise.
_DAMPING = 0.005  # δ starts as this times √t.
_COOLING = 1e3  # It then grows by this factor for each whole run's worth of steps,
_COOLING_FROM = 0.25  # once this fraction of the run has passed.


class Sums(NamedTuple):
    """The totals, over the steps so far, of the iterates and of each row's coefficient g."""

    steps: int
    theta: Floats
    g: Floats


class Iterate:
    """The current point of a run of `last_step` steps. θ is w, in the space's coordinates."""

    def __init__(
        self, form: Form, space: Space, batch_size: int | None, seed: int, last_step: int
    ) -> None:
        self._form = form
        self._space = space
        self._last_step = last_step
        self._oracle = (HardOracle if form.hard else SoftOracle)(form, batch_size, seed)
        self.steps = 0
        self._theta = np.zeros(space.size)
        self._offset, self._level = form.typical_offset, 0.0
        self._theta_sum = np.zeros(space.size)
        self._g_sum = np.zeros(form.n)
        scale = 1 / self._oracle.total_cost
        self._mu = scale * form.penalty.l2
        self._l1 = scale * form.penalty.l1
        self._offset_cost = scale * float(form.q[-1])
        self._level_cost = scale * float(form.q[0])
        self._first_damping = _DAMPING * form.loss_unit / form.margin_unit**2
        # A steep loss needs short steps: shorter still where coordinates or a batch's rows overlap.
        self._overlap = space.overlap * (1 + space.size / batch_size if batch_size else 1)
        # The ℓ₁ term's subgradient is as large for a small feature as for a large one.
        floor = (10 * scale * form.penalty.l1) ** 2
        if not form.penalty.l2:
            floor += 1e-12 * float(np.max(space.spread)) + 1e-300
        self._spread = space.spread + floor

    def step(self) -> None:
        """Steps 1 and 2."""
        form = self._form
        space = self._space
        self.steps += 1
        rows = self._oracle.draw()
        scores = space.scores(self._theta, rows) + self._offset
        g = self._oracle.coefficients(rows, scores, self._level)
        downhill = space.combine(g, rows) - self._mu * self._theta
        if form.penalty.l1:
            downhill -= self._l1 * space.signs(self._theta)
        inverse_length = self._mu * (self.steps + 1) / 2
        damping = self._damping()
        self._theta += downhill / (inverse_length + damping * self._spread)
        free_length = 1 / (inverse_length * space.offset_weight + damping)
        if form.intercept and not form.hard:
            self._offset += free_length * (float(g.sum()) - self._offset_cost)
        if form.has_level:  # Each yᵢgᵢ is at least 0.
            self._level += free_length * (float(np.abs(g).sum()) - self._level_cost)
            self._level = max(self._level, form.least_u[0])
        self._theta_sum += self._theta
        if rows is None:
            self._g_sum += g
        else:
            np.add.at(self._g_sum, rows, g)

    def sums(self) -> Sums:
        """A copy of the running sums."""
        return Sums(self.steps, self._theta_sum.copy(), self._g_sum.copy())

    def averages(self, then: Sums, now: Sums) -> tuple[Floats, Floats]:
        """The mean θ over the steps between two sums, and the multipliers that the mean g gives."""
        steps = now.steps - then.steps
        form = self._form
        a = self._oracle.total_cost * form.y * (now.g - then.g) / steps
        # The only constraint that there can be is ε ≥ 0, and stationarity gives its multiplier.
        nu = np.full(len(form.affine), max(form.q[0] - a.sum(), 0.0))
        return (now.theta - then.theta) / steps, np.append(a, nu)

    def _damping(self) -> float:
        """δ for this step."""
        if self._form.hard:
            return 0.0
        cooling = _COOLING ** max(0.0, self.steps / self._last_step - _COOLING_FROM)
        schedule = self._first_damping * math.sqrt(self.steps) * cooling
        return float(schedule + self._oracle.curvature * self._overlap)


DEFAULT_STEPS = 30_000

# Tuning: the certificate judges whatever comes of these.
_CHECKPOINTS_PER_DOUBLING = 4
_SCALE_RANGE = (0.25, 4.0)  # The best factor on the mean (w, b) is sought in here.
_BISECTIONS = 50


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
    space = space_for(form, run.memory)
    last_step = run.max_iter or DEFAULT_STEPS
    iterate = Iterate(form, space, settings.batch_size, settings.seed, last_step)
    # The oldest sums in the window are from half as many steps as the newest.
    window = deque([iterate.sums()], maxlen=_CHECKPOINTS_PER_DOUBLING + 1)
    best: Verdict | None = None
    history = []
    for checkpoint in _checkpoints(last_step):
        iterate.step()
        while iterate.steps < checkpoint and not run.out_of_time():
            iterate.step()
        window.append(iterate.sums())
        theta, a = iterate.averages(window[0], window[-1])
        verdict = _assess(form, space, theta, a)
        certificate = verdict.certificate
        history.append((iterate.steps, certificate.primal, certificate.dual, run.seconds_used))
        run.report(certificate.relative_gap)
        proven = certificate.proves(run.tol)
        if best is None or proven or certificate.primal <= best.certificate.primal:
            best = verdict
        if proven or run.out_of_time():
            break
    else:
        run.stopped_by = "iteration_limit"
    run.iterations += iterate.steps
    assert best is not None
    columns = (read_only(np.array(column)) for column in zip(*history, strict=True))
    status = run.stopped_by or "converged"
    return Candidate(best.classifier, best.multipliers, status, history=History(*columns))


def _checkpoints(last_step: int) -> list[int]:
    """The steps after which the averages are judged: a geometric sequence that ends at the last."""
    count = _CHECKPOINTS_PER_DOUBLING * last_step.bit_length() + 1
    ratios = (2 ** (k / _CHECKPOINTS_PER_DOUBLING) for k in range(count))
    return sorted({math.ceil(last_step / ratio) for ratio in ratios})


def _assess(form: Form, space: Space, theta: Floats, a: Floats) -> Verdict:
    """Give the averaged iterate its best b and its best scale, and have it judged."""
    coefficients = space.coefficients(theta)
    classifier = completed(form, coefficients, None, None)
    if not form.regression:  # There the targets fix the scale.
        classifier = classifier.scaled(_best_scale(form, classifier))
    if form.hard:  # Here Σa = 1, and the best multiple of a is a/‖Σαφ(x)‖².
        normal = Classifier.from_alpha(form, form.y * a, 0.0)
        square = float((form.y * a) @ normal.scores(form, form.X))
        a = a / square if square > 1e-100 else a
    return unpolished(form, classifier, a)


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
        slopes = np.maximum(form.loss.subgradient(middle * margins), STEEPEST)
        slope = (form.costs * margins) @ slopes + linear_part
        slope += form.penalty.l2 * middle * squared_norm
        if slope < 0:
            low = middle
        else:
            high = middle
    return high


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
