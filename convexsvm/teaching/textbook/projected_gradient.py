"""Projected gradient descent, on the dual: minimise ½aᵀQa − Σaᵢ over 0 ≤ a ≤ C with y·a = 0.

Step against the gradient Qa − 1, and return to the nearest feasible point. If L is the largest
eigenvalue of Q, the step size 1/L never goes uphill.

The nearest feasible point to v is clip(v − s·y, 0, C), where s is the multiplier of y·a = 0. As s
grows y·a falls, so the right s is the root of a function of one variable.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import brentq

from convexsvm.numerics.arrays import Floats
from convexsvm.teaching.textbook.svm import SVM, Iterate, arrivals, rows_named


def projected_gradient(
    svm: SVM, a: Floats, step: Callable[[int], float] | None = None
) -> Iterator[Iterate]:
    """Yield the point after each step. Step k has the size `step(k)`, or else 1/L."""
    Q = svm.dual_form()
    L = np.linalg.eigvalsh(Q)[-1] or 1.0
    for k in itertools.count(1):
        before, a = a, projection(svm, a - (step(k) if step else 1 / L) * (Q @ a - 1))
        free = np.flatnonzero((a > 0) & (a < svm.C))
        events = [*arrivals(before, a, svm.C), f"{rows_named(free)} strictly inside the box"]
        yield Iterate("; ".join(events), a)


def projection(svm: SVM, v: Floats) -> Floats:
    """The feasible point that is nearest to v."""

    def clipped(s: float) -> Floats:
        return np.asarray(np.clip(v - s * svm.y, 0, svm.C))

    if not svm.intercept:
        return clipped(0.0)
    reach = 2 * np.abs(v).max() or 1.0  # At s = ±reach, one class is all 0 and the other is not.
    return clipped(brentq(lambda s: svm.y @ clipped(s), -reach, reach, xtol=1e-16 * reach))
