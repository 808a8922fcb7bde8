"""Newton's method for every convex loss and penalty.

A smooth loss with the ℓ₂ penalty needs one run of Newton steps. Each kink, whether of the loss, the
ℓ₁ penalty or a constraint, is rounded off by an augmented Lagrangian, less in each round.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.certificate.dual import stationarity_residual
from convexsvm.certificate.judge import Judgement, judge
from convexsvm.engines import smoothing
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.geometries import Geometry, KernelGeometry, LinearGeometry
from convexsvm.model.classifiers import Classifier
from convexsvm.model.instance import Instance
from convexsvm.model.losses import weighted
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.line_search import find_length

_MOST_ROUNDS, _MOST_STEPS = 40, 200
_FEW_COLUMNS = 150


class _Line:
    """The objective along a Newton direction."""

    def __init__(
        self, instance: Instance, geometry: Geometry, centre: Floats, sigma: float
    ) -> None:
        self._instance, self._geometry, self._centre, self._sigma = (
            instance,
            geometry,
            centre,
            sigma,
        )
        self.margins = geometry.margins()
        self.a, self.stiffness = smoothing.pulls(instance, self.margins, centre, sigma)

    def aim(self, accuracy: float) -> float:
        """Choose the direction, and return its slope."""
        self.rates, self._slope = self._geometry.aim(self.a, self.stiffness, self._sigma, accuracy)
        return self._slope

    def descend(self, accuracy: float) -> float:
        start, a = self.margins, self.a

        def derivatives(length: float) -> tuple[float, float]:
            self.margins = start + length * self.rates
            self.a, self.stiffness = smoothing.pulls(
                self._instance, self.margins, self._centre, self._sigma
            )
            rise, bend = self._geometry.derivatives(length)
            derivative = self._slope + rise + float(self.rates @ (a - self.a))
            return derivative, bend + float(self.stiffness @ np.square(self.rates))

        length = find_length(derivatives, self._slope, accuracy)
        self._geometry.advance(length)
        return length


def _round(
    instance: Instance, geometry: Geometry, centre: Floats, sigma: float, run: Run
) -> tuple[Classifier, Floats]:
    """Minimise at one σ. Returns the model and the next multipliers."""
    line, plain = _Line(instance, geometry, centre, sigma), _is_plain(instance)
    costs = np.full(instance.n, sigma) if instance.hard else instance.costs
    decrement, size = 1.0, 0.0
    for step in range(_MOST_STEPS):
        if step == 0 or 1e-3 < decrement < 0.1 or step % 4 == 0:
            losses = weighted(instance.loss.value(line.margins), costs)
            size = geometry.penalty() + float(np.abs(losses).sum()) + 1e-300
        slope = line.aim(min(0.1, max(math.sqrt(decrement), 1e-4)))
        before, decrement = decrement, max(-slope / size, 0.0)
        if run.exhausted():
            break
        run.iterations += 1
        if plain:
            run.report(min(decrement, 1.0))
        short = bool(np.abs(line.rates).max() < 1e-2 * instance.margin_unit)
        stuck = decrement <= 1e-20 or (before < 1e-12 and decrement > before / 2)
        if stuck or (plain and decrement <= run.tol and (short or run.tol >= 1e-3)):
            # The multipliers that the step's linear model predicts balance w exactly, which those
            # computed afresh from rounded margins do not.
            geometry.advance(1.0 * short)
            a = np.clip(line.a - short * line.stiffness * line.rates, *instance.multiplier_range)
            return geometry.conclude(a, 1.0 * short)
        line.descend(0.1 if plain else 1e-3)
    else:
        line.aim(0.1)
    return geometry.conclude(line.a, 0.0)


def _is_plain(instance: Instance) -> bool:
    """Whether the objective has no kink, so that one round solves it."""
    return instance.smooth and not instance.penalty.l1 and not len(instance.affine)


def _from_a_sample(instance: Instance, run: Run) -> Candidate | None:
    """A start that saves half the steps, where rows far outnumber features."""
    if not (_is_plain(instance) and instance.linear and instance.penalty.l2):
        return None
    if instance.n < 8 * max(500, 20 * instance.d):
        return None
    rows = np.sort(np.random.default_rng(0).integers(instance.n, size=instance.n // 8))
    y, costs = instance.y[rows], 8 * instance.costs[rows]
    if min(np.count_nonzero(costs[y == sign]) for sign in (-1, 1)) < 2 * instance.d:
        return None
    sample = replace(instance, X=instance.X[rows], y=y, costs=costs)
    return Candidate(solve(sample, None, replace(run.aside(), tol=1e-3)).classifier, None)


def _first_sigma(instance: Instance, a: Floats) -> float:
    """A multiplier's size over a margin's."""
    if instance.hard and not a.any():
        largest = float(instance.column_magnitudes.max()) or 1.0
        return instance.penalty.l2 / largest**2 + instance.penalty.l1 / largest
    unit = instance.margin_unit
    return (
        4 * float(np.abs(a).max()) / unit if a.any() else float(instance.costs.max()) / 2 / unit**2
    )


def _solve_all_columns(instance: Instance, start: Candidate | None, run: Run) -> Candidate:
    classifier, multipliers = Classifier.zero(instance), np.zeros(instance.n + len(instance.affine))
    if (
        start is not None
        and np.isfinite(
            instance.loss.value(instance.y * start.classifier.scores(instance, instance.X))
        ).all()
    ):
        classifier = start.classifier
        multipliers = multipliers if start.multipliers is None else start.multipliers
    a = np.clip(multipliers[: instance.n], *instance.multiplier_range)
    sigma = _first_sigma(instance, a)
    geometry: Geometry = (
        LinearGeometry(instance, classifier, multipliers, sigma, run)
        if instance.linear
        else KernelGeometry(instance, classifier, run)
    )
    if _is_plain(instance):
        classifier, multipliers = _round(instance, geometry, a, sigma, run)
        return Candidate(classifier, multipliers, run.stopped_by or "converged", settled=True)

    best: Judgement | None = None
    since_best = unfinished = 0
    for _ in range(_MOST_ROUNDS):
        steps_before = run.iterations
        classifier, multipliers = _round(instance, geometry, a, sigma, run)
        unfinished += run.iterations - steps_before >= _MOST_STEPS
        verdict = judge(instance, classifier, multipliers, run.tol / 100, careful=False)
        run.report(verdict.certificate.relative_gap)
        better = best is None or verdict.doubt < best.doubt / 2 or best.doubt > 1e-4
        since_best = 0 if better else since_best + 1
        best = verdict if verdict.beats(best) else best
        assert best is not None
        if (
            best.doubt <= 1e-13
            or since_best >= (1 if best.doubt <= run.tol else 4)
            or run.exhausted()
        ):
            break
        if unfinished > 2:
            break
        change = np.abs(multipliers[: instance.n] - a).max() / sigma
        a = multipliers[: instance.n]
        # Once the margins are exact, a larger σ would only magnify their rounding.
        sigma *= (
            5.0
            if change > 1e-13 or (instance.smooth and verdict.doubt > 1e-11) or verdict.doubt > 1e-7
            else 1.0
        )
    assert best is not None
    converged = best.doubt <= run.tol
    return Candidate(
        best.classifier,
        best.multipliers,
        run.stopped_by or ("converged" if converged else "stalled"),
        settled=True,
    )


def _solve_by_columns(instance: Instance, start: Candidate | None, run: Run) -> Candidate:
    """Under an ℓ₁ penalty most weights are 0, so solve on the columns that pull hardest."""
    w, b, a = np.zeros(instance.d), 0.0, None
    if start is not None:
        w, b, a = start.classifier.coefficients.copy(), start.classifier.offset, start.multipliers
    guess = 1 / np.bincount(instance.y > 0)[1 * (instance.y > 0)] if a is None or not a.any() else a
    chosen = np.abs(w) > 1e-7 * np.abs(w).max()
    candidate = None
    while True:
        pulls = np.abs(stationarity_residual(instance, np.zeros(instance.d), guess)) * ~chosen
        joining = np.argsort(-pulls)[: max(_FEW_COLUMNS // 2, np.count_nonzero(w) // 2)]
        if candidate is not None:
            joining = joining[pulls[joining] > instance.penalty.l1]
            if len(joining) == 0 or run.exhausted():
                return replace(candidate, classifier=Classifier(w, b))
        chosen[joining] = True
        columns = chosen.nonzero()[0]
        X = instance.X[:, columns]
        part = replace(
            instance,
            X=X.copy(order="C") if isinstance(X, np.ndarray) else X,
            centre=instance.centre[columns],
        )
        usable = candidate is None or candidate.status == "converged"
        begin = Candidate(Classifier(w[columns], b), a) if usable else None
        candidate = _solve_all_columns(part, begin, run)
        assert candidate.multipliers is not None
        w, b = np.zeros(instance.d), candidate.classifier.offset
        w[columns], a, guess = (
            candidate.classifier.coefficients,
            candidate.multipliers,
            candidate.multipliers,
        )


def solve(instance: Instance, start: Candidate | None, run: Run) -> Candidate:
    if (
        not len(instance.affine)
        and not instance.hard
        and instance.loss.value(np.zeros(1))[0] == 0 == instance.least_loss
    ):
        return Candidate(Classifier.zero(instance), np.zeros(instance.n), settled=True)
    if instance.penalty.l1 and instance.d > 2 * _FEW_COLUMNS and not len(instance.affine):
        return _solve_by_columns(instance, start, run)
    return _solve_all_columns(instance, start or _from_a_sample(instance, run), run)


def _refusal(instance: Instance, run: Run) -> str | None:
    if not instance.certifiable:
        return "it takes only problems that have a certificate"
    if instance.standard:
        return "the hinge has engines of its own"
    return None


ENGINE = Engine("newton", solve, _refusal, resumable=True)
