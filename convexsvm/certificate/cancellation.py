"""Multipliers whose weighted sum of rows is exactly 0.

Three claims need that, and for none of them is "nearly 0" enough: a lower bound with no penalty, a
witness that the classes cannot be separated, and a proof that constraints cannot be met. A tiny
remainder times a huge w can be anything. So the floats are corrected in exact arithmetic. The
same goes for the dual's equations, wherever scaling the multipliers cannot meet them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np
from scipy import linalg

from convexsvm.certificate.dual_set import DualSet
from convexsvm.numerics import exact_feasibility
from convexsvm.numerics.arrays import Floats, Indices, column_magnitudes, is_dense, to_dense
from convexsvm.numerics.exact_feasibility import Equations
from convexsvm.numerics.exact_sums import Rationals, exact_combination, integer_rows, rationals
from convexsvm.problem.form import ExactCosts, Form

# Tuning: how many multipliers may change, beyond one for each equation.
_SPARE = 200
_NOISE = 1e-10  # A multiplier this small beside the largest may be a rounded 0.
_AT_A_BOUND = 1e-12  # The freedom of a multiplier with no room, beside the largest multiplier.


def exact_sums(instance: Form, box: DualSet, parts: list[Floats]) -> Rationals:
    """v = Σαⱼxⱼ − Gᵀν and then the imbalance, exactly, for multipliers that are a sum of parts.

    A kernel has no explicit v, so there it is the imbalance alone.
    """
    v = np.zeros(instance.d if instance.linear else 0, object)
    for part in parts if instance.linear else []:
        for rows, alpha in instance.points.weighted_rows(instance.y * part[: instance.n]):
            v += exact_combination(rows, alpha)
        v -= exact_combination(instance.affine.G, part[instance.n :])
    return np.append(v, _exact_imbalance(box, parts))


def _exact_imbalance(box: DualSet, parts: list[Floats]) -> Rationals:
    return sum((exact_combination(box.E, part) for part in parts), -rationals(box.totals))


def cancel_exactly(instance: Form, box: DualSet, parts: list[Floats]) -> dict[int, Fraction] | None:
    """New values for some multipliers, inside the box, that make `exact_sums` all 0.

    Returns them by position, or None if none are found. The instance's kernel is linear.
    """
    if instance.points.remainder is not None:  # Rounded features that cancel prove nothing.
        return None
    return _with_or_without_noise(partial(_cancelled, instance, box), box, parts)


def balance_exactly(
    instance: Form, box: DualSet, parts: list[Floats]
) -> dict[int, Fraction] | None:
    """As `cancel_exactly`, but only the imbalance becomes 0. It takes any kernel.

    If the true costs are not floats, a multiplier on its upper bound stands for its true cost.
    """
    return _with_or_without_noise(partial(_balanced, instance, box), box, parts)


def _with_or_without_noise(
    correct: Callable[[list[Floats]], dict[int, Fraction] | None], box: DualSet, parts: list[Floats]
) -> dict[int, Fraction] | None:
    changes = correct(parts)
    # A multiplier that should be 0 is often left at rounding level. If many are, and all of one
    # sign in some feature, no few changes can cancel them.
    sizes = np.abs(parts[0])
    noise = (sizes > 0) & (sizes <= _NOISE * sizes.max()) & (box.lower == 0)
    if changes is not None or not noise.any():
        return changes
    changes = correct([np.where(noise, 0.0, part) for part in parts])
    zeros = dict.fromkeys(np.flatnonzero(noise).tolist(), Fraction(0))
    return None if changes is None else zeros | changes


def _cancelled(instance: Form, box: DualSet, parts: list[Floats]) -> dict[int, Fraction] | None:
    remainder = exact_sums(instance, box, parts)
    if not remainder.any():
        return {}
    movable = np.flatnonzero(box.lower < box.upper)
    if not exact_feasibility.fits(len(remainder), len(movable)):
        movable = movable[box.interior(parts[0])[movable]]
    columns = _used_columns(instance, movable)
    used = np.append(columns, np.arange(instance.d, len(remainder)))
    if np.delete(remainder, used).any() or not exact_feasibility.fits(len(used), len(movable)):
        return None
    terms = terms_at(instance, box, movable, columns)
    equations, chosen = _equations(terms, remainder[used], freedom_of(box, parts[0])[movable])
    return corrected(equations, box, parts, movable[chosen])


def _balanced(instance: Form, box: DualSet, parts: list[Floats]) -> dict[int, Fraction] | None:
    remainder = _exact_imbalance(box, parts)
    costs = instance.exact_costs
    if costs is not None:
        E, full = box.E[: instance.n], (parts[0] == box.upper)[: instance.n]
        remainder += costs.unit * exact_combination(E, costs.weights * full)
        remainder -= exact_combination(E, instance.costs * full)
    if not remainder.any():
        return {}
    movable = np.flatnonzero(box.lower < box.upper)
    freedom = freedom_of(box, parts[0])
    # Where few multipliers are free, the rest must come from both bounds, to move either way.
    freedom[np.random.default_rng(0).random(len(freedom)) < 0.5] *= 0.5
    equations, chosen = _equations(box.E[movable].T, remainder, freedom[movable])
    return corrected(equations, box, parts, movable[chosen], costs)


def _equations(terms: Floats, remainder: Rationals, freedom: Floats) -> tuple[Equations, Indices]:
    """The equations by which some columns of `terms` cancel the remainder, and which columns."""
    chosen = worth_moving(terms, freedom)
    A, units = integer_rows(terms[:, chosen])
    return Equations(A, -remainder / units, terms[:, chosen]), chosen


def worth_moving(terms: Floats, freedom: Floats) -> Indices:
    """Which columns of `terms` to correct: enough to span them all, and then the freest."""
    count = len(terms) + _SPARE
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


def corrected(
    equations: Equations,
    box: DualSet,
    parts: list[Floats],
    positions: Indices,
    costs: ExactCosts | None = None,
) -> dict[int, Fraction] | None:
    """New values for the multipliers at some positions, whose changes solve the equations."""

    def exactly(bounds: Floats) -> Rationals:
        return np.array([b if math.isinf(b) else Fraction(b) for b in bounds.tolist()], object)

    lower, upper = exactly(box.lower[positions]), exactly(box.upper[positions])
    if costs is not None:
        terms = positions < len(costs.weights)
        upper[terms] = costs.unit * rationals(costs.weights[positions[terms]])
    start = np.minimum(sum(rationals(part[positions]) for part in parts), upper)
    freedom = freedom_of(box, parts[0])[positions]
    change = exact_feasibility.feasible_change(equations, lower - start, upper - start, freedom)
    if change is None:
        return None
    return {int(positions[k]): start[k] + change[k] for k in np.flatnonzero(change)}


def _used_columns(instance: Form, positions: Indices) -> Indices:
    """The features that may be other than 0 in the terms at these positions."""
    if is_dense(instance.X):
        return np.arange(instance.d)
    of_rows = instance.X[positions[positions < instance.n]].indices
    return np.union1d(of_rows, np.flatnonzero(column_magnitudes(instance.affine.G))).astype(np.intp)


def terms_at(instance: Form, box: DualSet, positions: Indices, columns: Indices) -> Floats:
    """A column for each position: what a unit of its multiplier adds to v and to the imbalance."""
    rows = positions[positions < instance.n]
    of_rows = instance.y[rows, None] * to_dense(instance.X[rows][:, columns])
    of_constraints = -to_dense(instance.affine.G[positions[len(rows) :] - instance.n][:, columns])
    return np.vstack([np.vstack([of_rows, of_constraints]).T, box.E[positions].T])
