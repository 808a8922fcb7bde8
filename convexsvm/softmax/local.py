"""The softmax variants that are not convex, solved to a local minimum by L-BFGS."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from convexsvm.engines.base import Run
from convexsvm.numerics.arrays import Floats, is_dense
from convexsvm.softmax.problem import SoftmaxInstance

_MOST_STEPS = 20_000
_ROUNDINGS = (1e-2, 1e-4, 1e-6)
"""Widths to which kinks are rounded off in turn: a norm's at q = F, and |z|ᵖ's at z = 0."""


def objective(
    instance: SoftmaxInstance, theta: Floats, rounding: float = 0.0
) -> tuple[float, Floats]:
    """The objective and its gradient."""
    scores = instance.scores(theta)
    lengths = np.hypot(scores, rounding)
    logs = instance.log_probabilities(scores if instance.power is None else lengths)
    F, residuals = np.exp(logs), instance.residuals(logs)
    # `forces` is the derivative of each row's loss with respect to the logarithms of F.
    if instance.divergence == "kl":
        losses, forces = instance.divergences(logs), -instance.targets
    else:
        squares = (
            residuals**2
            if instance.divergence == "l1"
            else (residuals**2).sum(axis=1, keepdims=True)
        )
        norms = np.sqrt(squares + rounding**2)
        losses, forces = norms.sum(axis=1), -F * residuals / np.maximum(norms, 1e-300)
    losses = losses + instance.entropy_weight * (F * logs).sum(axis=1)
    forces = forces + instance.entropy_weight * F * logs
    forces = forces - F * forces.sum(axis=1, keepdims=True)
    if instance.power is None:
        forces /= instance.temperature
    else:
        forces *= instance.power * scores / np.maximum(lengths**2, 1e-300)
    gradient = instance.gather(forces)
    gradient[:-1] += 2 * instance.lam * theta[:-1]
    if instance.power is not None:
        gradient[-1] -= gradient[-1].mean()
    return float(instance.shares @ losses) + instance.penalty(theta), gradient


def solve(instance: SoftmaxInstance, theta: Floats, run: Run) -> tuple[Floats, bool]:
    """Returns Θ, and whether it is stationary as far as float64 can tell."""
    basis = _whitening(instance)
    kinked = instance.divergence != "kl" and bool(instance.targets.max(axis=1).min() < 1)
    kinked |= instance.power is not None and instance.power < 2
    stationary = False
    for rounding in _ROUNDINGS if kinked else (0.0,):
        theta, stationary = _descend(instance, theta, basis, rounding, run)
    return theta, stationary


def _whitening(instance: SoftmaxInstance) -> Any:
    """A change of variables under which unscaled, correlated features do not slow L-BFGS."""
    from scipy import sparse

    X, size = instance.X, instance.shape[0]
    ridge = np.append(np.full(size - 1, 20 * instance.lam), 0.0)
    movable = np.append(np.ones(size - 1), instance.intercept)
    if not is_dense(X) or size > 1000:
        return sparse.diags_array(movable / np.sqrt(np.append(instance.shares @ X**2, 1.0) + ridge))
    mean = instance.shares @ X * (instance.intercept and instance.power is None)
    values, vectors = np.linalg.eigh(((X - mean).T * instance.shares) @ (X - mean))
    basis = np.diag(movable)
    basis[:-1, :-1] = vectors / np.sqrt(np.maximum(values, 0.0) + ridge[:-1])
    basis[-1, :-1] = -mean @ basis[:-1, :-1]
    return basis


def _descend(
    instance: SoftmaxInstance, start: Floats, basis: Any, rounding: float, run: Run
) -> tuple[Floats, bool]:
    def moved(x: Floats) -> Floats:
        return np.asarray(start + basis @ x.reshape(start.shape))

    def value_and_gradient(x: Floats) -> tuple[float, Floats]:
        value, gradient = objective(instance, moved(x), rounding)
        return value, (basis.T @ gradient).ravel()

    def count(_: Floats) -> None:
        run.iterations += 1
        if run.exhausted():
            raise StopIteration

    if run.exhausted():
        return start, False
    options = {
        "maxiter": _MOST_STEPS,
        "maxfun": 4 * _MOST_STEPS,
        "ftol": 0.0,
        "gtol": run.tol,
        "maxcor": 20,
        "maxls": 60,
    }
    found = optimize.minimize(
        value_and_gradient,
        np.zeros(start.size),
        jac=True,
        method="L-BFGS-B",
        callback=count,
        options=options,
    )
    # A line search on values cannot see a gradient much below the square root of rounding.
    visible = max(run.tol, 1e-5 if rounding == 0 else 1e-3)
    return moved(found.x), bool(np.abs(found.jac).max() <= visible)
