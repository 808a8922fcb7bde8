"""The barrier method, an interior-point method: minimise f(z) = ½zᵀPz + q·z subject to Gz ≥ h.

For each t > 0, the minimiser of t·f(z) − Σ log(Gz − h) is strictly feasible. These points form the
*central path*. There the multipliers 1/(t·(Gz − h)) are dual feasible, and the duality gap is m/t
for m constraints. So find the point by Newton's method, multiply t by μ, and start again from it.
"""

from collections.abc import Iterator

import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.teaching.textbook.svm import SVM, Iterate


def barrier(svm: SVM, theta: Floats, mu: float = 10.0) -> Iterator[Iterate]:
    """Yield points of the central path, for t = 1/C, μ/C, μ²/C and so on."""
    P, q, G, h = svm.slack_form()
    z, margins = theta, svm.hinge_form()[1] @ theta
    if not svm.hard:
        z = np.append(theta, np.maximum(1 - margins, 0) + 1)  # These slacks are strictly feasible.
    elif margins.min() <= 1:
        z = separating(P, G, theta)
        yield Iterate("phase I finds a strictly feasible model", np.zeros(len(h)), z)
    t = 1.0 if svm.hard else 1 / float(svm.C.max())
    while (G @ z - h).min() > 1e-10:  # Any nearer, and rounding would spoil the multipliers.
        z, count = centre(t * P, t * q, G, h, z)
        details = {"t": t, "m/t": len(h) / t, "Newton steps": count}
        yield Iterate("centred", 1 / (t * (G @ z - h)), z, details, z @ P @ z / 2 + q @ z)
        t *= mu


def centre(P: Floats, q: Floats, G: Floats, h: Floats, z: Floats) -> tuple[Floats, int]:
    """The minimiser of ½zᵀPz + q·z − Σ log(Gz − h), and how many Newton steps it took from z."""

    def value(z: Floats) -> float:
        room = G @ z - h
        return float(z @ P @ z / 2 + q @ z - np.log(room).sum()) if room.min() > 0 else np.inf

    decrement = np.inf
    for count in range(1, 500):
        scaled = G / (G @ z - h)[:, None]
        gradient = P @ z + q - scaled.sum(axis=0)
        step = -np.linalg.solve(P + scaled.T @ scaled, gradient)
        last, decrement = decrement, -gradient @ step
        length = 1.0  # Near the minimiser a whole step is safe. Otherwise backtrack.
        while decrement > 0.1 and value(z + length * step) > value(z) - length * decrement / 10:
            length /= 2
        z = z + length * step
        if decrement < 1e-12 or last <= decrement < 1e-3:  # In the second, rounding has taken over.
            return z, count
    raise FloatingPointError("Newton's method does not converge.")


def separating(P: Floats, A: Floats, theta: Floats) -> Floats:
    """Phase I: a model with margins above 1. All rows share one slack, whose price keeps rising."""
    G, z = np.column_stack([A, np.ones(len(A))]), np.append(theta, 2 - (A @ theta).min())
    q = np.append(np.zeros(len(P)), len(A))
    while (A @ z[:-1]).min() <= 0:
        z = centre(np.pad(P, (0, 1)), q, G, np.ones(len(A)), z)[0]
        q *= 10
    return np.asarray(2 * z[:-1] / (A @ z[:-1]).min())
