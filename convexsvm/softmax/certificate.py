"""The duality gap of a softmax model.

A dual point is a distribution pᵢ for each row, with Σsᵢ(qᵢ − pᵢ) = 0 if there is an intercept. It
implies the weights V = Σsᵢ(qᵢ − pᵢ)xᵢᵀ/(2λST), and

    P − D = (1/S)·Σsᵢ·KL(pᵢ‖F(xᵢ)) + λ‖W − V‖².

The point is passed as the residuals q − p, which keep their digits when they are tiny.
"""

import math

import numpy as np

from convexsvm.certificate.gap import Certificate
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, column_magnitudes
from convexsvm.softmax.problem import SoftmaxInstance


def certify(
    instance: SoftmaxInstance, theta: Floats, residuals: Floats | None = None
) -> Certificate:
    """The default dual point is the model's own probabilities."""
    shares, W, T = instance.shares, theta[:-1], instance.temperature
    logs = instance.log_probabilities(instance.scores(theta))
    own = instance.residuals(logs)
    residuals, imbalance = _feasible(instance, own if residuals is None else residuals)
    primal = float(shares @ instance.divergences(logs)) + instance.penalty(theta)

    forces, magnitudes = shares[:, None] * residuals, column_magnitudes(instance.X)
    columns = [np.ascontiguousarray(column) for column in forces.T]
    sums = [compensated.combine_rows(np.zeros(len(W)), (instance.X, each)) for each in columns]
    distance = float(np.linalg.norm(W - np.column_stack(sums) / (2 * instance.lam * T)))
    # Each force is rounded on its own, so those errors add like a random walk.
    loose = 4 * EPS * float(np.linalg.norm(forces)) + imbalance
    spread = loose * float(np.linalg.norm(magnitudes)) / (2 * instance.lam * T)

    excess = own - residuals
    mismatch = _divergence(logs, excess, shares)
    gap = mismatch + instance.lam * distance**2
    score_error = (
        EPS
        * (2 + math.sqrt(len(W)))
        * float((magnitudes @ np.abs(W) + np.abs(theta[-1])).max())
        / T
    )
    drift = (
        2
        * score_error
        * float(shares @ (np.abs(excess) + 2 * score_error * np.abs(own)).sum(axis=1))
    )
    rounding = instance.lam * spread * (2 * distance + spread) + drift + 16 * EPS * gap
    rounding += (
        imbalance * float(np.abs(logs).max()) * (mismatch > 0) * min(math.sqrt(mismatch), 1.0)
    )
    if primal <= 16 * EPS * float(shares @ np.abs(instance.targets * logs).sum(axis=1)):
        gap = rounding = primal = 0.0  # The model reproduces soft labels to rounding, with W = 0.
    return Certificate(
        primal=primal,
        dual=max(primal - gap, 0.0),
        gap=min(gap, primal),
        relative_gap=min(gap / primal, 1.0) if primal else 0.0,
        rounding_error=rounding,
        stationarity=distance,
        complementarity=mismatch,
        primal_infeasibility=0.0,
        dual_infeasibility=imbalance,
        assumes_psd=False,
    )


def _feasible(instance: SoftmaxInstance, residuals: Floats) -> tuple[Floats, float]:
    """Residuals of distributions whose balance holds to rounding, and what is left of it."""
    q, rows = instance.targets, np.arange(len(residuals))
    residuals = np.minimum(residuals, q)
    top = (q - residuals).argmax(axis=1)
    residuals[rows, top] = 0.0
    residuals[rows, top] = -residuals.sum(axis=1)
    residuals[(residuals > q).any(axis=1)] = 0.0
    if not instance.intercept:
        return residuals, 0.0

    def balance() -> Floats:
        return np.array([compensated.dot(instance.shares, column) for column in residuals.T])

    excess = balance()
    if (np.abs(excess) > 8 * EPS * (instance.shares @ np.abs(residuals)).max()).any():
        # Mix in a little of the one distribution that restores the balance.
        mean = instance.shares @ (q - residuals)
        part = min(float((np.maximum(-excess, 0.0) / np.maximum(mean, 1e-300)).max()), 1.0)
        residuals = residuals + part * ((q - residuals) - mean) - excess
        excess = balance()
    return residuals, float(np.abs(excess).sum())


def _divergence(logs: Floats, excess: Floats, shares: Floats) -> float:
    """The mean KL(F + excess‖F), as a sum of terms p·log(p/F) − p + F that are never negative."""
    F = np.exp(logs)
    p, close = np.maximum(F + excess, 0.0), np.abs(excess) < 1e-4 * F
    ratios = np.divide(excess, F, out=np.zeros_like(F), where=close)
    series = excess * ratios * (0.5 - ratios / 6 + ratios**2 / 12)
    direct = p * (np.log(np.maximum(p, 1e-320)) - logs) - excess
    return float(shares @ np.maximum(np.where(close, series, direct), 0.0).sum(axis=1))
