"""A Crammer–Singer solution in fractions, with multipliers that are exactly feasible.

Feasible multipliers have αᵢⱼ ≤ 0 for j ≠ yᵢ, rows that sum to 0, and αᵢⱼ ≤ Csᵢ at j = yᵢ. With an
intercept, their columns sum to 0 too. Think of −αᵢⱼ as a *flow* from class yᵢ to class j. Then the
last condition says that as much flows out of each class as into it.

Floats miss these conditions by rounding. Lowering a flow breaks no bound, so that is all we do:

1. In a row whose flows exceed its cost, take the excess off the largest.
2. While a class sends more than it receives, follow flows from it to a class that receives more
   than it sends. One can be reached, or else the classes reached would send nothing on balance.
   Lower the flows along that path, until one of them is 0 or one of its ends is balanced.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.arrays import Indices, Matrix
from convexsvm.problem.inputs import shifted

Fractions = NDArray[Any]


@dataclass(frozen=True, eq=False)
class ExactPoint:
    """A problem as the user stated it, a model and a feasible dual point. No number is rounded.

    The model's objective is (1/S)Σsᵢ·lossᵢ + λ‖W‖². The dual objective is
    2λ·(Σᵢα[i, yᵢ] − ½‖αᵀX‖²).

    Attributes:
        X: The user's rows, as floats.
        labels: yᵢ, as the position of each row's class.
        weights: sᵢ.
        intercept: Whether b is free.
        lam: λ. Whichever of λ and C the user gave is that very float, and C = 1/(2λS).
        C: C.
        W: Shape (J, d).
        b: Shape (J,), for the user's rows.
        alpha: Shape (n, J).
    """

    X: Matrix
    labels: Indices
    weights: Fractions
    intercept: bool
    lam: Fraction
    C: Fraction
    W: Fractions
    b: Fractions
    alpha: Fractions


def exact_point(solution: CrammerSingerSolution) -> ExactPoint:
    """The model that the certificate judged, and feasible multipliers near `solution.alpha`."""
    problem = solution.problem
    form = problem._form
    labels = form.targets.argmax(axis=1)
    weights = _fractions(problem._weights)
    product = 1 / (2 * weights.sum())  # λC.
    C = Fraction(problem.C) if problem._given_C else product / Fraction(problem.lam)

    W = _fractions(solution.W)
    moved = np.flatnonzero(form.centre)
    b = _fractions(solution._model.scorer.offsets)
    b = b - W[:, moved] @ _fractions(form.centre[moved])

    flows = _fractions(np.maximum(-solution.alpha, 0.0) * (1 - form.targets))
    for i in solution.support.indices:  # Step 1.
        _lower(flows[i], max(flows[i].sum() - C * weights[i], Fraction(0)))
    if form.intercept:
        _balance(flows, labels)
    alpha = -flows
    alpha[np.arange(len(labels)), labels] = flows.sum(axis=1)
    X = shifted(form.X, form.centre)
    return ExactPoint(X, labels, weights, form.intercept, product / C, C, W, b, alpha)


def _fractions(values: NDArray[Any]) -> Fractions:
    """Fractions for an array of floats. Its zeros share one object."""
    exact = np.full(values.shape, Fraction(0), dtype=object)
    exact[values != 0] = [Fraction(value) for value in values[values != 0].tolist()]
    return exact


def _lower(flows: Fractions, amount: Fraction) -> None:
    """Take this much off some flows in place, beginning with the largest."""
    while amount:
        largest = flows.argmax()
        cut = min(amount, flows[largest])
        flows[largest] -= cut
        amount -= cut


def _balance(flows: Fractions, labels: Indices) -> None:
    """Step 2, in place."""
    members = [np.flatnonzero(labels == j) for j in range(flows.shape[1])]
    totals = np.array([flows[rows].sum(axis=0) for rows in members])
    kept = totals.copy()
    surplus = kept.sum(axis=1) - kept.sum(axis=0)
    while surplus.any():
        path = _path(kept, surplus)
        edges = path[:-1], path[1:]
        amount = min(surplus[path[0]], -surplus[path[-1]], kept[edges].min())
        kept[edges] -= amount
        surplus[path[0]] -= amount
        surplus[path[-1]] += amount
    for j, k in zip(*np.nonzero(totals - kept), strict=True):
        of_pair = flows[members[j], k]
        _lower(of_pair, totals[j, k] - kept[j, k])
        flows[members[j], k] = of_pair


def _path(totals: Fractions, surplus: Fractions) -> list[int]:
    """A shortest path of flows from the class with the largest surplus to one with a deficit."""
    paths = [[int(surplus.argmax())]]
    seen = set(paths[0])
    while surplus[paths[0][-1]] >= 0:
        path = paths.pop(0)
        onward = [k for k in np.flatnonzero(totals[path[-1]]).tolist() if k not in seen]
        seen.update(onward)
        paths += [[*path, k] for k in onward]
    return paths[0]
