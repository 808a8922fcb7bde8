"""From multipliers that are feasible to rounding, to a point that is exactly feasible.

A lower bound holds only at an exactly feasible point of the dual, and floats seldom are one. The
point need not be written down, though. It is enough to know that it exists, and how near it is.

1. *The box.* The multipliers are clipped into it, which rounds nothing.
2. *The balance* Eᵀz = q. If that is only Σαᵢ = 0, scaling the heavier side down by a tiny fraction
   meets it exactly, and keeps the box, which always holds 0. With several equations, or with q ≠ 0,
   no scaling can: a few multipliers are corrected in exact arithmetic.
3. *The penalty.* With v = Σαⱼφ(xⱼ) − Gᵀν, an ℓ₂ term allows any v. The ℓ₁ penalty alone needs
   |vⱼ| ≤ 1, so all multipliers are scaled down until that is certain. With no penalty v must be 0,
   and no scaling helps: a few multipliers are corrected in exact arithmetic.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.dual_set import DualSet, exact_sums, repair_exactly
from convexsvm.certificate.margins import feature_error
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.exact import Rationals, rationals
from convexsvm.problem.form import Form

# Tuning: with no penalty, a v larger than this beside its terms is not worth correcting.
_NEARLY_CANCELLED = 1e-7
# Correctness: how far, relatively, a cost that was rounded up may exceed the true one.
_COST_EXCESS = 4 * EPS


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
    exact: dict[int, Fraction] = field(default_factory=dict)


def feasible_dual(form: Form, multipliers: Floats, low: Floats | None) -> DualPoint:
    """An exactly feasible point near multipliers + low. If none is found it is 0, if that is one.

    Args:
        low: Each multiplier's digits beyond float64, if they are known.
    """
    box = DualSet.of(form)
    multipliers = box.clip(multipliers)
    parts = [multipliers]
    if form.exact_costs is not None:  # Any other multiplier is then inside the true box.
        parts = [np.where(multipliers >= box.upper * (1 - _COST_EXCESS), box.upper, multipliers)]
    elif low is not None and np.isfinite(low).all():
        high, low = compensated.two_sum(multipliers, low)
        high = np.clip(high, box.lower, box.upper)
        parts = [high, np.where(np.where(low > 0, high < box.upper, high > box.lower), low, 0.0)]
    point, sizes = _balanced(form, box, parts)
    if form.penalty.l2 or math.isinf(point.shrinkage):
        return point
    if form.penalty.l1:
        return _inside_the_ball(point, form.penalty.l1)
    zeros = np.zeros(form.d)
    exact = None
    # In a rare feature every term can be rounding, so the largest multiplier counts as one too.
    sizes = sizes + np.abs(parts[0]).max() * form.column_magnitudes
    if (np.abs(point.v) <= _NEARLY_CANCELLED * sizes).all():
        exact = repair_exactly(form, box, parts, cancel=True)
    if exact is None:
        return DualPoint(np.zeros(len(multipliers)), 0.0, zeros, zeros, point.imbalance)
    exact = _with_low_parts(parts) | exact
    return DualPoint(_envelope(box, parts[0], exact), 2 * EPS, zeros, zeros, point.imbalance, exact)


def _balanced(form: Form, box: DualSet, parts: list[Floats]) -> tuple[DualPoint, Floats]:
    """Steps 1 and 2. Also returns the sizes of the terms that make up each entry of v."""
    excesses, sizes_of_excesses = box.imbalance(parts[0])
    excess, size = float(np.abs(excesses).max()), float(sizes_of_excesses[0])
    excess_error = rounding.compensated_error(excess, size, len(parts[0]))
    exact = _with_low_parts(parts)
    shrinkage = 0.0
    if not box.balances_by_scaling:
        changes = repair_exactly(form, box, parts, cancel=False)
        if changes is None:
            parts, exact, changes = [0 * parts[0]], {}, {}
            shrinkage = math.inf if box.totals.any() else 0.0
        exact |= changes
        shrinkage += 0.0 if form.exact_costs is None else _COST_EXCESS
    envelope = _envelope(box, parts[0], exact)

    v, sizes, v_error = _combination(form, envelope)
    if len(parts) > 1:  # Compensated sums would lose what the low parts add.
        sums = exact_sums(form, box, parts)
        excess = abs(float(sums[-1]))
        excess_error = EPS * excess + rounding.UNDERFLOW
    if len(parts) > 1 and form.linear:
        v = _exact_combination(form, parts, exact, sums[: form.d])
        v_error = EPS * np.abs(v) + rounding.UNDERFLOW
    elif exact:
        v_error += 2 * EPS * sizes
    if box.balances_by_scaling and size:
        # The heavier side is at least half of the size, so this fraction of it covers the excess.
        shrinkage = min(rounding.widened(2 * (excess + excess_error) / size), 1.0)
    v_error += min(shrinkage, 1.0) * sizes
    if form.points.remainder is not None:
        total = np.abs(envelope[: form.n]).sum()
        v_error += feature_error(form) * (sizes + np.abs(form.centre) * total)
    shrinkage += 2 * EPS if exact else 0.0
    return DualPoint(envelope, shrinkage, v, v_error, excess, exact), sizes


def _with_low_parts(parts: list[Floats]) -> dict[int, Fraction]:
    """By position, the multipliers that have a second part."""
    rows = np.flatnonzero(parts[-1]) if len(parts) > 1 else np.zeros(0, np.intp)
    totals = rationals(parts[0][rows]) + rationals(parts[-1][rows])
    return dict(zip(rows.tolist(), totals, strict=True))


def _combination(form: Form, multipliers: Floats) -> tuple[Floats, Floats, Floats]:
    """The `v` of these multipliers, the sizes of its terms, and a bound on its error."""
    terms = [(form.affine.G, -multipliers[form.n :])]
    if form.linear:
        terms[:0] = form.points.weighted_rows(form.y * multipliers[: form.n])
    v, sizes = compensated.combination_and_sizes(np.zeros(form.affine.G.shape[1]), *terms)
    return v, sizes, rounding.compensated_error(v, sizes, sum(len(z) for _, z in terms))


def _exact_combination(
    form: Form, parts: list[Floats], exact: dict[int, Fraction], of_parts: Rationals
) -> Floats:
    """v at the exact multipliers, rounded once, given its exact value at the sum of the parts."""
    for position, value in exact.items():
        change = value - sum(Fraction(part[position]) for part in parts)
        if change:
            unit = [np.eye(1, len(parts[0]), position)[0]]
            of_parts += change * exact_sums(form, DualSet.of(form), unit)[: form.d]
    return of_parts.astype(float)


def _envelope(box: DualSet, multipliers: Floats, exact: dict[int, Fraction]) -> Floats:
    """The multipliers, with each exact one rounded away from 0, but not out of the box."""
    envelope = multipliers.copy()
    for position, value in exact.items():
        nearest = float(value)
        outward = math.nextafter(nearest, math.copysign(math.inf, nearest))
        envelope[position] = nearest if abs(nearest) >= abs(value) else outward
    return np.asarray(np.clip(envelope, box.lower, box.upper))


def _inside_the_ball(point: DualPoint, radius: float) -> DualPoint:
    """The point scaled until no entry of v can exceed the radius."""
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
