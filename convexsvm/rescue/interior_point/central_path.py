"""Following the central path: steps 2 to 4 of engine.py, whose symbols these are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexsvm.numerics import multiprecision as mp
from convexsvm.numerics.multiprecision import Reals
from convexsvm.rescue.interior_point.systems import System
from convexsvm.rescue.interior_point.terms import Terms

# Tuning: the certificate checks whatever comes of these.
_TO_BOUNDARY = 0.995  # The share of the way that one step may go.
_FIRST_SLACK = 1e4
_FIRST_MULTIPLIER = 1e8  # Of a term with no upper bound. Too small a start makes short steps.
_EQUALITY = 2.0**-200  # An equality has H = 0. It gets this fraction of 1/μ instead.


class Point(NamedTuple):
    """An iterate, or a change to one. `distances` and `slacks` have an entry for each bound."""

    theta: Reals
    z: Reals
    distances: Reals
    slacks: Reals

    @property
    def complementarity(self) -> Any:
        """Σ distance·slack, which is the duality gap once the other conditions hold."""
        return self.distances @ self.slacks

    def moved(self, change: Point, length: float) -> Point:
        """This point plus a multiple of a change."""
        return Point(*(mp.midpoints(x + dx * length) for x, dx in zip(self, change, strict=True)))


class CentralPath:
    """The iterates of Mehrotra's method.

    Attributes:
        point: The latest.
        error: An estimate of the duality gap before the latest step.
        size: Σ|z·g′(z)| at the same point, which has the size of the objective.
        infeasibility: What is left of the first residual of the linear conditions, or of 1.
    """

    def __init__(self, terms: Terms, system: System) -> None:
        self._terms = terms
        self._system = system
        below, above = np.isfinite(terms.lower), np.isfinite(terms.upper)
        self.owners = np.append(np.flatnonzero(below), np.flatnonzero(above))
        self.bounds = np.append(terms.lower[below], terms.upper[above])
        self._signs = mp.reals(np.repeat([1.0, -1.0], [below.sum(), above.sum()]))

        instance = terms.instance
        costs = instance.costs[terms.rows]
        z = np.full(len(terms), _FIRST_MULTIPLIER * (1.0 if instance.hard else costs.max()))
        if not instance.hard:
            z[: len(costs)] = costs / instance.margin_unit
        z[~below] = 0.0
        z[above] = (terms.lower[above] + terms.upper[above]) / 2
        distances = np.abs(z[self.owners] - self.bounds)
        slacks = _FIRST_SLACK * distances.max(initial=0.0) / distances
        self.point = Point(*map(mp.reals, (np.zeros(system.size), z, distances, slacks)))
        self.error = self.size = np.inf
        first = system.values(self.point.theta, self.point.z).astype(float)
        self.infeasibility = float(np.abs(first).max(initial=1.0))

    def advance(self) -> None:
        """Take one predictor-corrector step."""
        point = self.point
        slopes, curvatures = self._terms.derivatives(point.z)
        shortfall = slopes - self._system.values(point.theta, point.z)
        H = mp.midpoints(curvatures + self._by_term(point.slacks / point.distances))
        gap = point.complementarity
        curved = curvatures.astype(float) > 0
        equality = ~curved & np.isinf(self._terms.lower)
        H[equality] = mp.reals(_EQUALITY / (float(gap) or 1.0))
        residual = (shortfall + self._by_term(self._signs * point.slacks))[curved]
        self.error = float(gap + residual @ (residual / H[curved]))
        self.size = float(np.abs(point.z * slopes).sum())

        self._system.prepare(H)
        change = self._newton(shortfall, 0 * point.slacks)
        length = 1.0
        if len(self.owners):
            predicted = point.moved(change, min(self._reach(change), 1.0)).complementarity
            mu = (predicted / gap) ** 3 * gap / len(self.owners)
            change = self._newton(shortfall, -change.distances * change.slacks + mu)
            length = min(_TO_BOUNDARY * self._reach(change), 1.0)
        self.point = point.moved(change, length)
        self.infeasibility *= 1 - length

    def _by_term(self, of_bounds: Reals) -> Reals:
        """For each term, the sum over its bounds."""
        sums = np.zeros(len(self._terms), object)
        np.add.at(sums, self.owners, of_bounds)
        return sums

    def _newton(self, shortfall: Reals, products: Reals) -> Point:
        """The Newton step that gives each distance·slack the value in `products`."""
        theta, z, distances, slacks = self.point
        r = shortfall + self._by_term(self._signs * products / distances)
        of_theta, of_z = self._system.step(theta, z, r)
        of_distances = self._signs * of_z[self.owners]
        of_slacks = (products - slacks * of_distances) / distances - slacks
        return Point(of_theta, of_z, of_distances, of_slacks)

    def _reach(self, change: Point) -> float:
        """The step length at which a distance or a slack would become 0."""
        rates = np.append(
            change.distances / self.point.distances, change.slacks / self.point.slacks
        )
        fastest = -float(rates.astype(float).min())
        return 1 / fastest if fastest > 0 else np.inf
