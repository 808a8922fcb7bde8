"""Sequential minimal optimisation, on the dual: minimise ½aᵀQa − Σaᵢ over 0 ≤ a ≤ C with y·a = 0.

The equality lets no multiplier move alone, so move two: raise yᵢaᵢ and lower yⱼaⱼ by one amount.

Row i would lie on the margin if the intercept were bᵢ = yᵢ − w·xᵢ. The KKT conditions ask for one b
that is at least bᵢ for each row whose yᵢaᵢ can rise, and at most bⱼ for each whose yⱼaⱼ can fall.
So the pair with the largest bᵢ − bⱼ violates them most. Along its line the objective is a parabola,
with the slope bⱼ − bᵢ and the curvature ‖xᵢ − xⱼ‖². Go to its minimum, or to the edge of the box.
"""

from collections.abc import Iterator

import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.teaching.textbook.svm import SVM, Iterate, arrivals, first_least, reaches, rows_named


def smo(svm: SVM, a: Floats) -> Iterator[Iterate]:
    """Yield the point after each pair has moved, until no pair violates the KKT conditions."""
    y, K = svm.y, svm.X @ svm.X.T
    lower, upper = np.minimum(y * svm.C, 0), np.maximum(y * svm.C, 0)
    alpha = y * a  # So that w = Σαᵢxᵢ.
    while True:
        b = y - K @ alpha
        i = first_least(np.where(alpha < upper, -b, np.inf))
        j = first_least(np.where(alpha > lower, b, np.inf))
        violation = b[i] - b[j]
        if violation <= 0:
            return
        curvature = K[i, i] + K[j, j] - 2 * K[i, j]
        room_i, room_j = upper[i] - alpha[i], alpha[j] - lower[j]
        amount = min(violation / curvature if curvature > 0 else np.inf, room_i, room_j)
        before = np.abs(alpha)
        alpha[i] = upper[i] if reaches(amount, room_i) else alpha[i] + amount
        alpha[j] = lower[j] if reaches(amount, room_j) else alpha[j] - amount
        events = [f"{rows_named(sorted([i, j]))} chosen", *arrivals(before, np.abs(alpha), svm.C)]
        yield Iterate("; ".join(events), np.abs(alpha), details={"violation": violation})
