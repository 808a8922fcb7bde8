"""Newton's method for the convex softmax problem, with steps by conjugate gradients.

The preconditioner is the Hessian's diagonal block for each class, which takes up the scales and
correlations of the features. Adding one vector to every class changes no probability, so steps are
kept to those that sum to 0 over the classes.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.conjugate_gradients import conjugate_gradients
from convexsvm.numerics.line_search import find_length
from convexsvm.numerics.moments import Moments
from convexsvm.softmax.problem import SoftmaxInstance

_MOST_STEPS = 200
_WIDEST_BLOCK = 1000


def solve(instance: SoftmaxInstance, theta: Floats, run: Run) -> tuple[Floats, Floats | None]:
    """Returns Θ, and the dual point that the last step predicts if the steps converged."""
    T, ridge = (
        instance.temperature,
        np.append(np.full(len(theta) - 1, 2 * instance.lam), 0.0)[:, None],
    )
    theta, decrement = _centred(theta), 1.0
    for _ in range(_MOST_STEPS):
        if run.exhausted():
            break
        run.iterations += 1
        scores = instance.scores(theta)
        logs = instance.log_probabilities(scores)
        F, residuals = np.exp(logs), instance.residuals(logs)
        gradient = ridge * theta - instance.gather(residuals) / T

        def multiply(V: Floats, F: Floats = F) -> Floats:
            return np.asarray(instance.gather(_response(F, instance.scores(V))) / T**2 + ridge * V)

        accuracy = min(0.1, max(decrement**0.5, 1e-5))
        step = conjugate_gradients(
            multiply, _preconditioner(instance, F, run), -gradient, accuracy, run.out_of_time
        )
        slope, rates = float(np.vdot(gradient, step)), instance.scores(step)
        objective = float(instance.shares @ instance.divergences(logs)) + instance.penalty(theta)
        before, decrement = decrement, max(-slope, 0.0) / max(objective, 1e-300)
        run.report(min(decrement, 1.0))
        if (
            decrement <= min(run.tol, 1e-9) ** 2
            or (before < 1e-12 and decrement > before / 2)
            or -slope < 1e-32 * objective + 1e-34
        ):
            return theta + step, residuals - _response(F, rates) / T
        theta = (
            theta
            + _length(instance, scores, rates, residuals, slope, float(np.vdot(step, ridge * step)))
            * step
        )
    return theta, None


def _centred(theta: Floats) -> Floats:
    return np.asarray(theta - theta.mean(axis=1, keepdims=True))


def _response(F: Floats, changes: Floats) -> Floats:
    """How the probabilities move with their logits. The top one is held, for accuracy."""
    changes = changes - changes[np.arange(len(F)), F.argmax(axis=1), None]
    moved = F * changes
    return np.asarray(moved - F * moved.sum(axis=1, keepdims=True))


def _length(
    instance: SoftmaxInstance,
    scores: Floats,
    rates: Floats,
    residuals: Floats,
    slope: float,
    bend: float,
) -> float:
    T, weighted = instance.temperature, instance.shares[:, None] * rates

    def derivatives(length: float) -> tuple[float, float]:
        logs = instance.log_probabilities(scores + length * rates)
        rise = float(np.vdot(weighted, residuals - instance.residuals(logs))) / T
        curvature = float(np.vdot(weighted, _response(np.exp(logs), rates))) / T**2
        return slope + length * bend + rise, bend + curvature

    return find_length(derivatives, slope, 0.1)


def _preconditioner(instance: SoftmaxInstance, F: Floats, run: Run) -> Callable[[Floats], Floats]:
    size, classes = instance.shape
    weights = instance.shares[:, None] * F * np.maximum(1 - F, 1e-16) / instance.temperature**2
    extra = np.append(np.full(size - 1, 2 * instance.lam), 1e-9 * weights.sum() + 1e-300)
    movable = size - (not instance.intercept)
    if size > _WIDEST_BLOCK or 8.0 * (classes + 3) * size**2 > run.memory:
        scales = np.vstack([(weights.T @ instance.X**2).T, weights.sum(axis=0)]) + extra[:, None]
        scales[movable:] = math.inf
        return lambda R: _centred(_centred(R) / scales)

    factors, moments = [], Moments(instance.X, np.ones(size - 1, bool))
    for column in weights.T:
        rows = np.flatnonzero(column > 1e-3 * column.mean())  # The rest hardly count.
        moments.upper.fill(0.0)
        moments.add(rows, column[rows])
        factors.append(cholesky.factorise(moments.upper[:movable, :movable], extra[:movable])[0])

    def precondition(R: Floats) -> Floats:
        solved = np.zeros_like(R)
        for j, column in enumerate(_centred(R).T):
            solved[:movable, j] = cholesky.solve(factors[j], column[:movable])
        return _centred(solved)

    return precondition
