"""The feasible set of the dual problem.

A user's affine constraint Gw + Hu ≤ h is one more row, −Gw − Hu ≥ −h, with an unbounded
multiplier. So `multipliers` everywhere means one a per term, then one ν per constraint.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Mask, least_squares
from convexsvm.problem.form import Form

# Tuning: the certificate makes the balance exact, whatever comes of these.
_NEGLIGIBLE = 1e-10  # An imbalance, beside its terms, that is not worth moving rows off bounds for.
_MOST_SPREADS = 30


@dataclass(frozen=True, eq=False)
class DualSet:
    """The multipliers z with lower ≤ z ≤ upper and Eᵀz = totals.

    Each free variable leaves one equation in the dual. For two classes and no constraints that is
    Σyᵢaᵢ = 0, from b. Multipliers that meet the equations are called *balanced*.

    Attributes:
        E: A column for each free variable: its coefficient in each row. The last is b's, which is
            all 0 if there is no intercept.
        totals: The free variables' costs q, less the share of any multipliers that are held.
    """

    lower: Floats
    upper: Floats
    E: Floats
    totals: Floats

    @classmethod
    def of(cls, instance: Form) -> DualSet:
        """The feasible set of an instance's dual."""
        affine = instance.affine
        lower, upper = instance.multiplier_range
        E, totals = instance.free_coefficients, instance.free_costs
        # With no certificate the constraints have no rows here, so b's balance is unknown.
        limits = instance.constraints
        if limits is not None and limits.involve_intercept and not instance.certifiable:
            known = np.arange(len(totals)) < len(totals) - 1
            E, totals = E * known, totals * known
        if len(affine) == 0:
            return cls(lower, upper, E, totals)
        return cls(
            np.append(lower, np.where(affine.equality, -np.inf, 0.0)),
            np.append(upper, np.full(len(affine), np.inf)),
            np.vstack([E, -affine.H]),
            totals,
        )

    @property
    def balances_by_scaling(self) -> bool:
        """Whether there is one equation, equal to 0. Scaling its heavier side down meets it."""
        return len(self.totals) == 1 and self.totals[0] == 0

    def interior(self, multipliers: Floats) -> Mask:
        """Which multipliers are free: strictly between their bounds."""
        return (multipliers > self.lower) & (multipliers < self.upper)

    def clip(self, multipliers: Floats) -> Floats:
        """The nearest point of the box. A multiplier that is not finite is first set to 0."""
        z = np.where(np.isfinite(multipliers), multipliers, 0.0)
        return np.asarray(np.minimum(np.maximum(z, self.lower, out=z), self.upper, out=z))

    def imbalance(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """Eᵀ·multipliers − totals, and the sizes of the terms that make up each entry."""
        if len(self.totals) == 1:  # Taken as one long row, E is read several times faster.
            return compensated.products_and_sizes(
                self.E.reshape(1, -1), multipliers, -self.totals[0]
            )
        return compensated.combination_and_sizes(-self.totals, (self.E, multipliers))

    def repair(self, multipliers: Floats) -> Floats:
        """A nearby point of the box that is balanced to rounding, if one is found."""
        z = self.clip(multipliers)
        excess, size = self.imbalance(z)
        if (np.abs(excess) <= EPS * size).all():
            return z
        # Rows on a bound stay there if the others have the room, so that their roles are kept.
        room = np.minimum(np.minimum(z - self.lower, self.upper - z), np.abs(z))
        shares = self._shares(room, excess)
        left = excess + (room * shares) @ self.E
        if np.abs(shares[room > 0]).max(initial=0.0) < 0.5 and (np.abs(left) <= EPS * size).all():
            return np.asarray(z + room * shares)
        if self.balances_by_scaling:
            terms = self.E[:, 0] * z * np.sign(excess[0])
            z[terms > 0] *= abs(terms[terms < 0].sum()) / terms[terms > 0].sum()
            return z
        return z if (np.abs(excess) <= _NEGLIGIBLE * size).all() else self._spread(z)

    def _shares(self, room: Floats, excess: Floats) -> Floats:
        """The shares s of their room by which rows cancel the excess, with the least Σ room·s²."""
        rows = np.flatnonzero(room != 0)
        E = self.E[rows]
        return np.asarray(self.E @ least_squares((E.T * room[rows]) @ E, -excess))

    def _spread(self, z: Floats) -> Floats:
        """Balance z by moving every row that has room in the direction in which it is wanted."""
        largest = np.abs(np.append(z, self.totals)).max()
        room = np.minimum(self.upper - self.lower, largest)
        for _ in range(_MOST_SPREADS):
            excess, size = self.imbalance(z)
            if (np.abs(excess) <= EPS * size).all():
                break
            rises = self._shares(np.minimum(self.upper - self.lower, largest), excess) > 0
            room = np.minimum(np.where(rises, self.upper - z, z - self.lower), largest)
            z = np.clip(z + room * self._shares(room, excess), self.lower, self.upper)
        return z


def stationarity_residual(instance: Form, w: Floats, multipliers: Floats) -> Floats:
    """Σαⱼxⱼ − Gᵀν − w for the linear kernel, rounded once."""
    alpha = instance.y * multipliers[: instance.n]
    nu = multipliers[instance.n :]
    return compensated.combine_rows(-w, (instance.X, alpha), (instance.affine.G, -nu))
