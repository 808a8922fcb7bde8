"""Mehrotra's predictor-corrector method, in float64 or with more bits.

Problem
    With θ = (w, u), a loss, an ℓ₁ penalty and a constraint are all *terms* of one kind:

        minimise ½·l2·‖w‖² + q·u + Σₖ max over lowerₖ ≤ zₖ ≤ upperₖ of [gₖ(zₖ) − zₖ·Aₖθ].

        term               Aₖθ           gₖ(z)            box
        a row              its margin    −c·ℓ*(−z/c)      the range of its multiplier
        a constraint       −Gw − Hu      −h·z             z ≥ 0, or none for an equality
        a weight's ℓ₁      wⱼ            0                |z| ≤ l1

    A row's goal is moved from its margin to gₖ. Each gₖ is concave, and smooth inside its box.

Symbols
    Each finite bound on a zₖ has a *distance* from it and a multiplier of its own, its *slack*. The
    *central path* is the solution, for each μ > 0, of

        (l2·w, q) = Aᵀz,    Aₖθ − gₖ′(zₖ) = lower slack − upper slack,    distance·slack = μ.

    At μ = 0 these are the KKT conditions. With D = diag(l2, …, l2, 0, …, 0) and a positive diagonal
    H, the equations of a Newton step are

        A·Δθ + H·Δz = r,        D·Δθ − AᵀΔz = Aᵀz − Dθ − (0, q).

Steps
    1. Predict: take the Newton step for μ = 0, and see how far μ could fall.
    2. Correct: set μ by the cube of that ratio, and solve again with the step's second-order term.
    3. Move nearly to the boundary, or by the whole step, and go to 1.

    Their number hardly depends on how many terms are on a corner, which slows every other engine.

Source
    For the SVM's KKT conditions in this form see S. Fine and K. Scheinberg, "Efficient SVM training
    using low-rank kernel representations", JMLR 2 (2001), section 2. It has the hinge and the ℓ₂
    penalty.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from convexsvm.numerics.arrays import Floats

Numbers = NDArray[Any]

# Tuning: the certificate checks whatever comes of these.
_TO_BOUNDARY = 0.995  # The share of the way that one step may go.
_EQUALITY = 2.0**-200  # An equality has H = 0. It gets this fraction of 1/μ instead.


class Boxes(Protocol):
    """Each term's bounds, which may be infinite, and its g."""

    lower: Floats
    upper: Floats

    def derivatives(self, z: Numbers) -> tuple[Numbers, Numbers]:
        """Each g′(z) and −g″(z)."""


class Equations(Protocol):
    """The header's Newton equations."""

    def values(self, theta: Numbers, z: Numbers) -> Numbers:
        """Aθ."""

    def prepare(self, H: Numbers) -> None:
        """Factorise for this H."""

    def step(self, theta: Numbers, z: Numbers, r: Numbers) -> tuple[Numbers, Numbers]:
        """Δθ and Δz."""


class Point(NamedTuple):
    """An iterate, or a change to one. `distances` and `slacks` have an entry for each bound."""

    theta: Numbers
    z: Numbers
    distances: Numbers
    slacks: Numbers

    @property
    def complementarity(self) -> Any:
        """Σ distance·slack, which is the duality gap once the other conditions hold."""
        return self.distances @ self.slacks


class CentralPath:
    """The iterates, from θ = 0 and a z inside its box.

    Args:
        size: The length of θ.
        slack: The first slack of the bound that is furthest from its z.
        convert: Turns floats into the kind of number to work in.
        tidy: Is applied to each new iterate's arrays.

    Attributes:
        owners, bounds: The term and the value of each finite bound. The lower ones come first.
        point: The latest iterate.
        error: An estimate of the duality gap before the latest step.
        size: Σ|z·g′(z)| at the same point, which has the size of the objective.
        infeasibility: What is left of the first residual of the linear conditions, or of 1.
    """

    def __init__(
        self,
        boxes: Boxes,
        equations: Equations,
        size: int,
        z: Floats,
        slack: float,
        convert: Callable[[Any], Numbers] = np.asarray,
        tidy: Callable[[Numbers], Numbers] = np.asarray,
    ) -> None:
        self._boxes, self._equations, self._convert, self._tidy = boxes, equations, convert, tidy
        self._below = np.flatnonzero(np.isfinite(boxes.lower))
        self._above = np.flatnonzero(np.isfinite(boxes.upper))
        self._unbounded = np.flatnonzero(np.isinf(boxes.lower))
        self.owners = np.append(self._below, self._above)
        self.bounds = np.append(boxes.lower[self._below], boxes.upper[self._above])
        self._signs = convert(np.repeat([1.0, -1.0], [len(self._below), len(self._above)]))
        distances = np.abs(z[self.owners] - self.bounds)
        slacks = slack * distances.max(initial=0.0) / distances
        self.point = Point(*map(convert, (np.zeros(size), z, distances, slacks)))
        self.error = self.size = np.inf
        first = equations.values(self.point.theta, self.point.z).astype(float)
        self.infeasibility = float(np.abs(first).max(initial=1.0))

    def advance(self) -> None:
        """Take one predictor-corrector step."""
        point = self.point
        slopes, curvatures = self._boxes.derivatives(point.z)
        shortfall = slopes - self._equations.values(point.theta, point.z)
        H = self._tidy(curvatures + self._by_term(point.slacks / point.distances))
        gap = point.complementarity
        curved = curvatures.astype(float) > 0
        H[self._unbounded[~curved[self._unbounded]]] = self._convert(_EQUALITY / (float(gap) or 1))
        self.error = float(gap)
        if curved.any():
            residual = (shortfall + self._by_term(self._signs * point.slacks))[curved]
            self.error += float(residual @ (residual / H[curved]))
        self.size = float(np.abs(point.z * slopes).sum())

        self._equations.prepare(H)
        change = self._newton(shortfall, 0 * point.slacks)  # Step 1.
        length = 1.0
        if len(self.owners):
            predicted = self._moved(change, min(self._reach(change), 1.0)).complementarity
            mu = (predicted / gap) ** 3 * gap / len(self.owners)
            change = self._newton(shortfall, -change.distances * change.slacks + mu)  # Step 2.
            length = min(_TO_BOUNDARY * self._reach(change), 1.0)
        self.point = self._moved(change, length)  # Step 3.
        self.infeasibility *= 1 - length

    def _moved(self, change: Point, length: float) -> Point:
        pairs = zip(self.point, change, strict=True)
        return Point(*(self._tidy(x + dx * length) for x, dx in pairs))

    def _by_term(self, of_bounds: Numbers) -> Numbers:
        """For each term, the sum over its bounds."""
        sums = np.zeros(len(self._boxes.lower), of_bounds.dtype)
        sums[self._below] = of_bounds[: len(self._below)]
        sums[self._above] += of_bounds[len(self._below) :]
        return sums

    def _newton(self, shortfall: Numbers, products: Numbers) -> Point:
        """The Newton step that gives each distance·slack the value in `products`."""
        theta, z, distances, slacks = self.point
        r = shortfall + self._by_term(self._signs * products / distances)
        of_theta, of_z = self._equations.step(theta, z, r)
        of_distances = self._signs * of_z[self.owners]
        of_slacks = (products - slacks * of_distances) / distances - slacks
        return Point(of_theta, of_z, of_distances, of_slacks)

    def _reach(self, change: Point) -> float:
        """The step length at which a distance or a slack would become 0."""
        rates = change.distances / self.point.distances, change.slacks / self.point.slacks
        fastest = -min(float(each.astype(float, copy=False).min()) for each in rates)
        return 1 / fastest if fastest > 0 else np.inf
