"""The active-set method, on the dual: minimise ½aᵀQa − Σaᵢ over 0 ≤ a ≤ C with y·a = 0.

Hold each multiplier at 0 or at C, but for a *free* set. Head for the minimum over the free ones. If
one meets a bound on the way, hold it there. At the minimum every free row has the margin 1, which
gives b. A row held at 0 should then have a margin of at least 1, and one held at C of at most 1.
Free the row that misses this by most. If none does, the point is optimal.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import null_space

from convexsvm.numerics.arrays import Floats
from convexsvm.teaching.textbook.svm import SVM, TIE, Iterate, first_least, reaches, rows_named


def active_set(svm: SVM, a: Floats) -> Iterator[Iterate]:
    """Yield the point after each move. There are finitely many."""
    Q, C, y = svm.dual_form(), svm.C, svm.y * svm.intercept
    free = (a > 0) & (a < C)
    at_minimum = not free.any()
    while True:
        gradient, events = Q @ a - 1, []
        if at_minimum:
            b = -np.mean((y * gradient)[free]) if free.any() else 0.0
            margins = 1 + gradient + y * b
            misses = np.where(a == 0, 1 - margins, margins - 1) * ~free
            row = first_least(-misses)
            if misses[row] <= TIE:
                return
            free[row] = True
            margin = margins[row] if abs(margins[row]) > TIE else 0
            events.append(f"row {row} is freed, with the margin {margin:.3g}")
        step = np.zeros(len(a))
        step[free], wanted = direction(Q[np.ix_(free, free)], gradient[free], y[free])
        scale = max(np.abs(step).max(), a.max() if wanted < np.inf else 0.0)  # A ray has no length.
        step[np.abs(step) <= TIE * scale] = 0  # Rounding must not stop a row at its bound.
        ends = np.where(step > 0, C, 0.0)
        limits = np.divide(ends - a, step, out=np.full(len(a), np.inf), where=step != 0)
        length = min(wanted, limits.min())
        at_minimum, stopped = bool(reaches(length, wanted)), reaches(length, limits)
        a = np.where(stopped, ends, a + length * step)
        if not at_minimum:
            row = int(stopped.argmax())
            free[row] = False
            events.append(f"row {row} reaches {'C' if a[row] else 0}")
        elif step.any():
            events.append(f"to the minimum over {rows_named(np.flatnonzero(free))}")
        if events:
            yield Iterate("; ".join(events), a)


def direction(Q: Floats, gradient: Floats, y: Floats) -> tuple[Floats, float]:
    """A direction p with y·p = 0, and how far along it ½pᵀQp + gradient·p falls."""
    basis = null_space(y[None, :])
    curvatures, axes = np.linalg.eigh(basis.T @ Q @ basis)
    axes = basis @ axes
    slopes = gradient @ axes
    flat = curvatures <= 1e-13 * np.trace(Q)
    if np.abs(slopes[flat]).sum() > 1e-10:  # A straight line downhill, which only a bound can stop.
        return -axes[:, flat] @ slopes[flat], np.inf
    return -axes[:, ~flat] @ (slopes[~flat] / curvatures[~flat]), 1.0
