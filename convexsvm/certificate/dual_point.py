"""From multipliers that are feasible to rounding, to a point of the dual that is exactly feasible.

A lower bound holds only at an exactly feasible point, and floats seldom are one. The point need not
be written down, though. It is enough to know that it exists, and how near it is. `feasible_dual`
meets three conditions:

1. *The box.* The multipliers are clipped into it, which rounds nothing.
2. *The balance* Eᵀz = q. If that is only Σαᵢ = 0, scaling the heavier side down by a tiny fraction
   meets it exactly, and keeps the box, which always holds 0. With several equations, or with q ≠ 0,
   no scaling can: `repair_exactly` corrects a few multipliers in exact arithmetic. It also serves
   multipliers that come in two floats.
3. *The penalty.* With v = Σαⱼφ(xⱼ) − Gᵀν, an ℓ₂ term allows any v. The ℓ₁ penalty alone needs
   |vⱼ| ≤ 1, so all multipliers are scaled down until that is certain. With no penalty v must be
   exactly 0, since "nearly 0" times a huge w can be anything. `repair_exactly` sees to that too.

A user's affine constraint Gw + Hu ≤ h is one more row, −Gw − Hu ≥ −h, with an unbounded multiplier.
So `multipliers`, or z, everywhere means one a for each term, and then one ν for each constraint.

`DualSet.repair` is no part of the proof. It is how the engines bring any z near to that point.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
from scipy import linalg

from convexsvm.certificate import rounding
from convexsvm.certificate.margins import feature_error
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Mask,
    Matrix,
    column_magnitudes,
    is_dense,
    least_squares,
    to_dense,
)
from convexsvm.numerics.exact import (
    Integers,
    Rationals,
    exact_combination,
    feasible_change,
    fits,
    float_above,
    float_below,
    rationals,
)
from convexsvm.problem.form import Form

# Tuning: the certificate makes the balance exact, whatever comes of these.
_NEGLIGIBLE = 1e-10  # An imbalance, beside its terms, that is not worth moving rows off bounds for.
_MOST_SPREADS = 30

# Tuning: of the exact repair.
_SPARE = 200  # How many multipliers may change, beyond one for each equation.
_FEW_SPARE = 4  # So many are tried first, since each costs some exact arithmetic.
_NOISE = 1e-10  # A multiplier this small beside the largest may be a rounded 0.
_AT_A_BOUND = 1e-12  # The freedom of a multiplier with no room, beside the largest multiplier.
NEARLY_CANCELLED = 1e-6  # A v that is larger, beside its terms, is not worth correcting to 0.

# Correctness: how far, relatively, a cost that was rounded up may exceed the true one.
_COST_EXCESS = 4 * EPS

Exact = dict[int, Fraction]
"""Some multipliers, by position, as fractions."""


@dataclass(frozen=True, eq=False)
class DualSet:
    """The multipliers z with lower ≤ z ≤ upper and Eᵀz = totals.

    Each entry of u leaves one equation in the dual. For two classes and no constraints that is
    Σyᵢaᵢ = 0, from b. Multipliers that meet the equations are called *balanced*.

    Attributes:
        E: A column for each entry of u: its coefficient in each row. The last is b's, which is
            all 0 if there is no intercept.
        totals: The costs q of u, less the share of any multipliers that are held.
    """

    lower: Floats
    upper: Floats
    E: Floats
    totals: Floats

    @classmethod
    def of(cls, form: Form) -> DualSet:
        """The feasible set of a form's dual."""
        affine = form.affine
        lower, upper = form.multiplier_range
        E, totals = form.E, form.q
        # With no certificate the constraints have no rows here, so b's balance is unknown.
        limits = form.constraints
        if limits is not None and limits.involve_intercept and not form.certifiable:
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
        widths = np.minimum(self.upper - self.lower, largest)
        for _ in range(_MOST_SPREADS):
            excess, size = self.imbalance(z)
            if (np.abs(excess) <= EPS * size).all():
                break
            rises = self._shares(widths, excess) > 0
            room = np.minimum(np.where(rises, self.upper - z, z - self.lower), largest)
            z = np.clip(z + room * self._shares(room, excess), self.lower, self.upper)
        return z


def stationarity_residual(form: Form, w: Floats, multipliers: Floats) -> Floats:
    """Σαⱼxⱼ − Gᵀν − w for the linear kernel, rounded once."""
    return compensated.combine_rows(-w, *_terms_of_v(form, multipliers))


@dataclass(frozen=True, eq=False)
class DualPoint:
    """What is known of an exactly feasible point z*.

    Attributes:
        envelope: Each entry of z* is (1 − θ) times the envelope's, for some θ in [0, shrinkage].
        shrinkage: As above. It is a few roundings, or infinity if no feasible point is known.
        v: Σαⱼxⱼ − Gᵀν at z*, for the linear kernel. Otherwise −Gᵀν, on the anchors.
        v_error: A bound on the error of each entry of v.
        imbalance: The largest entry of |Eᵀz − q|, for the multipliers as they were given.
        exact: By position, the entries of z* before any scaling, where those are not floats.
    """

    envelope: Floats
    shrinkage: float
    v: Floats
    v_error: Floats
    imbalance: float
    exact: Exact = field(default_factory=dict)

    def coefficients(self, form: Form) -> Floats:
        """With a kernel, the coefficients of v on the points."""
        alpha = form.y * self.envelope[: form.n]
        alpha[form.anchors] = self.v
        return np.asarray(alpha)

    def radius(self, form: Form) -> float:
        """With a kernel, a bound on the distance from the v of those coefficients to that of z*."""
        of_shrinking = self.shrinkage * float(np.abs(self.coefficients(form)) @ form.lengths)
        return of_shrinking + float(self.v_error @ form.lengths[form.anchors])


def feasible_dual(form: Form, multipliers: Floats, low: Floats | None) -> DualPoint:
    """An exactly feasible point near multipliers + low. If none is found it is 0, if that is one.

    Args:
        low: Each multiplier's digits beyond float64, if they are known.
    """
    box = DualSet.of(form)
    parts = _in_the_box(form, box, multipliers, low)
    if not (form.penalty.l1 or form.penalty.l2):
        return _cancelled(form, box, parts)
    if box.balances_by_scaling and len(parts) == 1:
        point = _scaled_down(form, box, parts[0])
    else:
        point = _corrected(form, box, parts)
    return point if form.penalty.l2 else _inside_the_ball(point, form.penalty.l1)


def _in_the_box(form: Form, box: DualSet, multipliers: Floats, low: Floats | None) -> list[Floats]:
    """Condition 1. The multipliers are returned as one or two *parts*, whose sum is in the box."""
    multipliers = box.clip(multipliers)
    if form.exact_costs is not None:  # Any other multiplier is then inside the true box.
        return [np.where(multipliers >= box.upper * (1 - _COST_EXCESS), box.upper, multipliers)]
    if low is None or not np.isfinite(low).all():
        return [multipliers]
    high, low = compensated.two_sum(multipliers, low)
    high = np.clip(high, box.lower, box.upper)
    points_inward = np.where(low > 0, high < box.upper, high > box.lower)
    return [high, np.where(points_inward, low, 0.0)]


def _scaled_down(form: Form, box: DualSet, z: Floats) -> DualPoint:
    """Condition 2, by scaling the heavier side down."""
    excess, size = (abs(float(each[0])) for each in box.imbalance(z))
    # That side is at least half of the size, so this fraction of it covers the excess.
    most = excess + rounding.compensated_error(excess, size, len(z))
    shrinkage = min(rounding.widened(2 * most / size), 1.0) if size else 0.0
    v, sizes, error = _combination(form, [z])
    return DualPoint(z, shrinkage, v, error + shrinkage * sizes, excess)


def _corrected(form: Form, box: DualSet, parts: list[Floats]) -> DualPoint:
    """Condition 2, by correcting a few multipliers in fractions."""
    z = parts[0]
    exact = repair_exactly(form, box, parts, cancel=False)
    point = _with_entries(box, z, exact, form.affine.G.shape[1])
    if exact is None:
        return point
    corrections, of_rounding = np.zeros((2, len(z)))
    for j, value in exact.items():
        corrections[j] = float(value - Fraction(z[j]))
        of_rounding[j] = EPS * abs(corrections[j]) + rounding.UNDERFLOW
    v, sizes, error = _combination(form, [z, corrections])
    of_costs = 0.0 if form.exact_costs is None else _COST_EXCESS
    error += _combination(form, [of_rounding])[1] + of_costs * sizes
    return replace(point, shrinkage=point.shrinkage + of_costs, v=v, v_error=error)


def _cancelled(form: Form, box: DualSet, parts: list[Floats]) -> DualPoint:
    """Conditions 2 and 3 with no penalty, by a correction that also makes v = 0."""
    z = parts[0]
    v, sizes, _ = _combination(form, [z])
    # In a rare feature every term can be rounding, so the largest multiplier counts as one too.
    sizes += np.abs(z).max() * form.column_magnitudes
    nearly = (np.abs(v) <= NEARLY_CANCELLED * sizes).all()
    exact = repair_exactly(form, box, parts, cancel=True) if nearly else None
    return _with_entries(box, z, exact, form.d)


def _with_entries(box: DualSet, z: Floats, exact: Exact | None, width: int) -> DualPoint:
    """The point that is z but for these entries, with v = 0. With None it is 0 itself."""
    zeros, imbalance = np.zeros(width), float(np.abs(box.imbalance(z)[0]).max())
    if exact is None:  # 0 is feasible only if q = 0.
        shrinkage = math.inf if box.totals.any() else 0.0
        return DualPoint(np.zeros(len(z)), shrinkage, zeros, zeros, imbalance)
    envelope = z.copy()
    for position, value in exact.items():  # Each is rounded away from 0.
        envelope[position] = float_above(value) if value > 0 else float_below(value)
    return DualPoint(box.clip(envelope), 2 * EPS if exact else 0.0, zeros, zeros, imbalance, exact)


def _combination(form: Form, parts: list[Floats]) -> tuple[Floats, Floats, Floats]:
    """The `v` of the parts' sum, the sizes of its terms, and a bound on its error."""
    terms = [term for part in parts for term in _terms_of_v(form, part)]
    v, sizes = compensated.combination_and_sizes(np.zeros(form.affine.G.shape[1]), *terms)
    error = rounding.compensated_error(v, sizes, sum(len(weights) for _, weights in terms))
    if form.points.remainder is not None:  # The features are monomials, held in two floats.
        total = sum(np.abs(part[: form.n]).sum() for part in parts)
        error += feature_error(form) * (sizes + np.abs(form.centre) * total)
    return v, sizes, error


def _terms_of_v(form: Form, z: Floats) -> list[tuple[Matrix, Floats]]:
    """Pairs (A, weights) such that v is the sum of weights @ A."""
    of_rows = form.points.weighted_rows(form.y * z[: form.n]) if form.linear else []
    return [*of_rows, (form.affine.G, -z[form.n :])]


def _inside_the_ball(point: DualPoint, radius: float) -> DualPoint:
    """Condition 3 for the ℓ₁ penalty: the point scaled until no |vⱼ| can exceed the radius."""
    largest = rounding.above(float((np.abs(point.v) + point.v_error).max()))
    if largest <= radius:
        return point
    factor = rounding.below(radius / largest) if math.isfinite(largest) else 0.0
    factor = max(factor, 0.0)
    v = factor * point.v
    return replace(
        point,
        envelope=point.envelope * min(rounding.above(factor), 1.0),
        shrinkage=point.shrinkage + 4 * EPS,
        v=v,
        v_error=factor * point.v_error + EPS * np.abs(v),
    )


# Sums and corrections with no rounding, which witness.py uses too


def exact_sums(form: Form, box: DualSet, parts: list[Floats]) -> Rationals:
    """v = Σαⱼxⱼ − Gᵀν and then the imbalance, exactly, for multipliers that are a sum of parts."""
    v = sum(exact_combination(*term) for part in parts for term in _terms_of_v(form, part))
    return np.append(v, _exact_imbalance(form, box, parts))


def _exact_imbalance(form: Form, box: DualSet, parts: list[Floats]) -> Rationals:
    """Eᵀz − q. If the true costs are not floats, a multiplier on its bound stands for its cost."""
    imbalance = sum((exact_combination(box.E, part) for part in parts), -rationals(box.totals))
    if costs := form.exact_costs:
        full = (parts[0] == box.upper)[: form.n]
        imbalance += costs.unit * exact_combination(form.E, costs.weights * full)
        imbalance -= exact_combination(form.E, form.costs * full)
    return imbalance


def repair_exactly(form: Form, box: DualSet, parts: list[Floats], *, cancel: bool) -> Exact | None:
    """A point of the box near the sum of the parts, whose imbalance is exactly 0, or None.

    It is returned as the entries in which it differs from the first part.

    Args:
        cancel: Whether v must be exactly 0 too. The kernel is then linear.
    """
    if cancel and form.points.remainder is not None:  # Rounded features prove nothing.
        return None
    exact = _repaired(form, box, parts, cancel)
    # A multiplier that should be 0 is often left at rounding level. If many are, and all of one
    # sign in some feature, no few changes can cancel them.
    sizes = np.abs(parts[0])
    noise = (sizes > 0) & (sizes <= _NOISE * sizes.max()) & (box.lower == 0)
    if exact is not None or not noise.any():
        return exact
    exact = _repaired(form, box, [np.where(noise, 0.0, part) for part in parts], cancel)
    zeros = dict.fromkeys(np.flatnonzero(noise).tolist(), Fraction(0))
    return None if exact is None else zeros | exact


def _repaired(form: Form, box: DualSet, parts: list[Floats], cancel: bool) -> Exact | None:
    """One try at `repair_exactly`."""
    remainder = (exact_sums if cancel else _exact_imbalance)(form, box, parts)
    exact = {}
    if len(parts) > 1:
        rows = np.flatnonzero(parts[1])
        exact = dict(zip(rows.tolist(), _totals(parts, rows), strict=True))
    if not remainder.any():
        return exact
    movable = np.flatnonzero(box.lower < box.upper)
    if cancel:
        if not fits(len(remainder), len(movable)):
            movable = movable[box.interior(parts[0])[movable]]
        columns = _used_columns(form, movable)
        used = np.append(columns, np.arange(form.d, len(remainder)))
        if np.delete(remainder, used).any() or not fits(len(used), len(movable)):
            return None
        terms, remainder = terms_at(form, box, movable, columns), remainder[used]
    else:
        terms = box.E[movable].T
    freedom = freedom_of(box, parts[0])[movable]
    for spare in (_SPARE,) if cancel else (_FEW_SPARE, _SPARE):
        chosen = worth_moving(terms, freedom, spare)
        changes = moved_to_cancel(form, box, parts, movable[chosen], terms[:, chosen], remainder)
        if changes is not None:
            return exact | changes
    return None


def _totals(parts: list[Floats], positions: Indices) -> Rationals:
    return np.asarray(sum(rationals(part[positions]) for part in parts))


def worth_moving(terms: Floats, freedom: Floats, spare: int = _SPARE) -> Indices:
    """Which columns of `terms` to correct: enough to span them all, and then the freest."""
    count = len(terms) + spare
    # Those on bounds tie. A random choice has both bounds and both signs, to move either way.
    freedom = freedom * np.random.default_rng(0).uniform(0.5, 1.0, len(freedom))
    freest = np.argsort(-freedom, kind="stable")
    if len(freedom) <= len(terms) + count:
        return freest
    # The pivots of Gaussian elimination span the columns, for far less than a pivoted QR costs.
    places = linalg.lu((terms * freedom).T, p_indices=True, overwrite_a=True)[0]
    return np.union1d(np.flatnonzero(places < len(terms)), freest[:count])


def freedom_of(box: DualSet, multipliers: Floats) -> Floats:
    """How far each multiplier can move before it meets a bound or changes by its own size."""
    room = np.minimum(multipliers - box.lower, box.upper - multipliers)
    least = _AT_A_BOUND * (np.abs(multipliers).max() or 1.0)
    return np.asarray(np.where(room > 0, np.minimum(room, np.abs(multipliers) + least), least))


def moved_to_cancel(
    form: Form,
    box: DualSet,
    parts: list[Floats],
    positions: Indices,
    terms: Floats | Integers,
    remainder: Rationals,
) -> Exact | None:
    """New values for the multipliers at some positions, whose changes δ make terms·δ = −remainder.

    They are inside the true box. Those that need no change are left out.
    """

    def exactly(bounds: Floats) -> Rationals:
        return np.array([b if math.isinf(b) else Fraction(b) for b in bounds.tolist()], object)

    lower, upper = exactly(box.lower[positions]), exactly(box.upper[positions])
    if costs := form.exact_costs:
        of_rows = positions < form.n
        upper[of_rows] = costs.unit * rationals(costs.weights[positions[of_rows]])
    start = np.minimum(_totals(parts, positions), upper)
    freedom = freedom_of(box, parts[0])[positions]
    change = feasible_change(terms, -remainder, lower - start, upper - start, freedom)
    if change is None:
        return None
    return {int(positions[k]): start[k] + change[k] for k in np.flatnonzero(change)}


def _used_columns(form: Form, positions: Indices) -> Indices:
    """The features that may be other than 0 in the terms at these positions."""
    if is_dense(form.X):
        return np.arange(form.d)
    of_rows = form.X[positions[positions < form.n]].indices
    return np.union1d(of_rows, np.flatnonzero(column_magnitudes(form.affine.G))).astype(np.intp)


def terms_at(form: Form, box: DualSet, positions: Indices, columns: Indices) -> Floats:
    """A column for each position: what a unit of its multiplier adds to v and to the imbalance."""
    rows = positions[positions < form.n]
    of_rows = form.y[rows, None] * to_dense(form.X[rows][:, columns])
    of_constraints = -to_dense(form.affine.G[positions[len(rows) :] - form.n][:, columns])
    return np.vstack([np.vstack([of_rows, of_constraints]).T, box.E[positions].T])
