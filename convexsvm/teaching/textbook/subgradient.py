"""The subgradient method, on the hinge form: minimise ½‖w‖² + Σ Cᵢ·max(0, 1 − mᵢ).

A subgradient is Pθ − Aᵀp, where row i *pushes* with pᵢ = Cᵢ if mᵢ < 1, and otherwise with 0. The
penalty has the curvature 1, for which step k should be 1/k times the subgradient. Then w is
Σaᵢyᵢxᵢ, where aᵢ is the mean of row i's pushes so far. So the method estimates the multipliers too.

A hard margin has no hinge. Its form with no constraints is to minimise ½‖w‖² less the least margin,
at the best b. So the worst row of each class pushes with ½, and b cancels. At that minimum the
least margin is ‖w‖², and dividing by it gives the usual scale.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.teaching.textbook.svm import SVM, TIE, Iterate, first_least, rows_named


def subgradient(
    svm: SVM, theta: Floats, step: Callable[[int], float] = lambda k: 1 / k
) -> Iterator[Iterate]:
    """Yield the point after step k, whose size is `step(k)`. It may be worse than the last."""
    if svm.hard and theta.any():
        raise InputError("For a hard margin this method solves another form, and takes no start.")
    P, A = svm.hinge_form()
    a = np.zeros(len(A))
    for k in itertools.count(1):
        margins, size = A @ theta, step(k)
        pushes = worst_rows(svm, margins) if svm.hard else svm.C * (margins < 1 - TIE)
        theta = theta - size * (P @ theta - A.T @ pushes)
        a = a + size * (pushes - a)
        note = f"pushed by {rows_named(np.flatnonzero(pushes))}"
        yield Iterate(note, a / (theta @ P @ theta or 1.0)) if svm.hard else Iterate(note, a, theta)


def worst_rows(svm: SVM, margins: Floats) -> Floats:
    """The pushes for a hard margin. With no intercept, the worst of all rows pushes alone."""
    groups = [svm.y > 0, svm.y < 0] if svm.intercept else [svm.y != 0]
    pushes = np.zeros(len(margins))
    for group in groups:
        pushes[first_least(np.where(group, margins, np.inf))] = 1 / len(groups)
    return pushes
