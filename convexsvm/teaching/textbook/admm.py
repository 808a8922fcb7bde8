"""The alternating direction method of multipliers, on the slack form.

Give the constraints' left sides a copy s: minimise ½zᵀPz + q·z subject to Gz = s and s ≥ h. With
the multipliers ρu for Gz = s, the augmented Lagrangian is, but for a constant,

    ½zᵀPz + q·z + ½ρ‖Gz − s − u‖².

It is easy to minimise over z alone, and over s ≥ h alone. ADMM does each once, and then moves u.

The *primal residual* Gz − s says how far z is from feasible. The *dual residual* ρGᵀ(s − last s)
is what stationarity misses by. Both tend to 0, and a larger ρ favours the first.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from convexsvm.numerics.arrays import Floats
from convexsvm.teaching.textbook.svm import SVM, TIE, Iterate, rows_named


def admm(svm: SVM, theta: Floats, rho: float = 1.0) -> Iterator[Iterate]:
    """Yield the point after each round of the three updates."""
    P, q, G, h = svm.slack_form()
    factor = cho_factor(P + rho * G.T @ G)  # Every step solves with this one matrix.
    s, u = np.maximum(G[:, : len(theta)] @ theta, h), np.zeros(len(h))
    while True:
        last = s
        z = cho_solve(factor, rho * G.T @ (s + u) - q)
        s = np.maximum(G @ z - u, h)
        u = u + s - G @ z
        residuals = {
            "primal residual": float(np.linalg.norm(G @ z - s)),
            "dual residual": float(np.linalg.norm(rho * G.T @ (s - last))),
        }
        tight = np.flatnonzero((s <= h + TIE)[: len(svm.y)])  # The margins' constraints come first.
        note = f"margin constraint held tight for {rows_named(tight)}"
        yield Iterate(note, rho * u, z, residuals)
