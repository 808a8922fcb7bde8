"""The rows' terms of the duality gap of gap.py, and how all of its terms are added up.

A row with the cost c, the multiplier a and the margin m adds cℓ(m) to the primal, −cℓ*(−a/c) to the
dual, and to the gap

    g = cℓ(m) + cℓ*(−a/c) + am.

The hinge and its square are 0 from a *corner* on, which for two classes is m = 1. With the
shortfall s = corner − m, their g can be written so that it cannot cancel:

    hinge           g = (c − a)·s          if s > 0, and otherwise a·|s|
    squared hinge   g = (2cs − a)²/4c      if s > 0, and otherwise a·|s| + a²/4c.

A margin is known only to within an *error bar*. The loss and g are convex in m, so over that bar
each is largest at an end. The hinge's sums are compiled, so that a batch (members.py) shares them.
"""

import math
from typing import NamedTuple

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.compensated import add_product
from convexsvm.numerics.jit import compiled, for_both
from convexsvm.problem.form import Form
from convexsvm.problem.losses import dual_terms, weighted


class Bounded(NamedTuple):
    """A computed value, and a bound on its distance from the true one."""

    value: float
    error: float


class RowSums(NamedTuple):
    """Sums over rows. Those of separate blocks of rows can be added up.

    Attributes:
        loss: Σcᵢℓ(mᵢ).
        loss_error: A bound on its error.
        gap: Σg(mᵢ, aᵢ).
        gap_error: A bound on how much larger that can be.
        dual: The dual objective's terms.
        dual_error: A bound on their error.
        dual_size: The sum of their sizes.
        floor: Σcᵢ·|inf ℓ|. It is 0 for every built-in loss.
    """

    loss: float
    loss_error: float
    gap: float
    gap_error: float
    dual: float
    dual_error: float
    dual_size: float
    floor: float


@compiled
def hinge_sums(
    margins: Floats, errors: Floats, a: Floats, costs: Floats, corner: float, squared: bool
) -> RowSums:
    """The rows' sums for the hinge or its square.

    A hard margin is given the cost 0. It has no loss, and no g below the corner.

    The dual's terms add up to `total` − `ridge`, where `total` is Σ corner·a, and `ridge` is Σa²/4c
    for the square. `loss` and `total` are compensated sums, each with a second float named `_low`.
    """
    loss = loss_low = total = total_low = rise = gap = gap_error = ridge = 0.0
    for j in range(len(a)):
        if costs[j] == 0 and a[j] == 0:  # It may hold anything, even an overflow.
            continue
        reach = rounding.widened(errors[j] + EPS * abs(margins[j]))
        shortfall = corner - margins[j]  # s, which lies between `least` and `most`.
        most, least = corner - (margins[j] - reach), corner - (margins[j] + reach)
        if squared:  # Room for the rounding of 2cs, which a then cancels.
            most, least = most + 2 * EPS * abs(most), least - 2 * EPS * abs(least)
        g = _row_gap(shortfall, a[j], costs[j], squared)
        at_ends = max(
            _row_gap(most, a[j], costs[j], squared), _row_gap(least, a[j], costs[j], squared)
        )
        gap += g if math.isfinite(reach) else math.nan
        gap_error += max(at_ends - g, 0.0)
        if most > 0:  # The row may have a loss, which its error bar can raise by `rise`.
            positive = max(shortfall, 0.0)
            weight = costs[j] * positive if squared else costs[j]
            loss, loss_low = add_product(loss, loss_low, weight, positive)
            rise += costs[j] * reach * (2 * most if squared else 1.0)
        total, total_low = add_product(total, total_low, a[j], corner)
        ridge += a[j] * (a[j] / (4 * costs[j])) if squared else 0.0
    n = len(a)
    loss = math.inf if math.isnan(gap) else loss + loss_low
    total += total_low
    loss_error = rise + rounding.gamma(3) * loss + rounding.compensated_error(loss, loss, n)
    gap_error += rounding.gamma(n + 8) * (gap + gap_error)
    dual_error = rounding.compensated_error(total, total, n) + rounding.gamma(n + 4) * ridge
    dual_error += rounding.gamma(1) * total
    return RowSums(loss, loss_error, gap, gap_error, total - ridge, dual_error, total + ridge, 0.0)


@compiled
def _row_gap(shortfall: float, a: float, cost: float, squared: bool) -> float:
    """g, as in the header."""
    if not squared:
        return max(cost - a, 0.0) * shortfall if shortfall > 0 else -a * shortfall
    unmet = 2 * cost * max(shortfall, 0.0) - a
    return unmet * (unmet / (4 * cost)) - a * min(shortfall, 0.0)


def loss_sums(form: Form, margins: Floats, errors: Floats, a: Floats) -> RowSums:
    """The rows' sums for any loss, from ℓ and ℓ*.

    Here g does cancel, so the error of each of its three parts counts in full.
    """
    underflow = rounding.UNDERFLOW * (1 + float(form.costs.max()))
    floor = abs(form.least_loss) * float(form.costs.sum())
    ones = np.ones(form.n)

    # The losses, at each margin and at the two ends of its error bar. A convex function falls
    # towards one end by no more than it rises towards the other.
    low, high = rounding.enclosure(margins, errors)
    losses, at_low, at_high = (
        weighted(form.loss.value(at), form.costs) for at in (margins, low, high)
    )
    loss, loss_size = compensated.dot(losses, ones), float(np.abs(losses).sum())
    rises = np.maximum(np.abs(at_low - losses), np.abs(at_high - losses))
    loss_error = float(rises.sum()) + 2 * rounding.LOSS_ERROR * loss_size + underflow
    loss_error += rounding.compensated_error(loss, loss_size, form.n)

    # The dual's terms. The slope −a/c is rounded away from 0, as a `DualPoint`'s envelope is.
    duals = dual_terms(form.loss, a * (1 + 2 * EPS), form.costs)
    dual, dual_size = compensated.dot(duals, ones), float(np.abs(duals).sum())
    # A conjugate's own terms can cancel, and those are the size of the slope.
    of_slopes = form.margin_unit * float(np.abs(a).sum())
    duals_error = rounding.LOSS_ERROR * (dual_size + of_slopes + floor) + underflow
    dual_error = duals_error + rounding.compensated_error(dual, dual_size, form.n)

    # The gap's terms. Their error is that of ℓ*, of ℓ, of am, of the margins and of their sum.
    g = np.maximum(losses - duals + a * margins, 0.0)
    at_ends = np.maximum(at_low - duals + a * low, at_high - duals + a * high)
    gap, of_margins = float(g.sum()), float(np.maximum(at_ends - g, 0.0).sum())
    gap_error = duals_error + rounding.LOSS_ERROR * loss_size + underflow
    gap_error += 2 * EPS * float(np.abs(a) @ np.abs(margins))
    gap_error += of_margins + rounding.gamma(form.n + 4) * gap
    return RowSums(loss, loss_error, gap, gap_error, dual, dual_error, dual_size, floor)


@for_both
def add_up(
    rows: RowSums, penalty: Bounded, of_penalty: Bounded, shrinkage: float, cost_of_u: Bounded
) -> tuple[Bounded, Bounded, float]:
    """The objective, the gap, and the objective less the gap, rounded down.

    Args:
        penalty: R(w), or infinity if no feasible model is known.
        of_penalty: The penalty's term of the gap.
        shrinkage: How much smaller the feasible multipliers may be than those in `rows`.
        cost_of_u: q·u.
    """
    value = penalty.value + rows.loss + cost_of_u.value
    size = abs(penalty.value) + abs(rows.loss) + abs(cost_of_u.value) + 2 * rows.floor
    # The form's costs are the user's only to rounding, which counts in P and twice in the gap.
    error = penalty.error + rows.loss_error + cost_of_u.error + rounding.COST_ERROR * size
    error += rounding.gamma(1) * size if cost_of_u.value else 0.0  # The sum may cancel.
    gap = of_penalty.value + rows.gap
    # g is convex in a, so shrinking a by θ adds at most θ·g(m, 0), which is θ·c(ℓ(m) − inf ℓ).
    of_shrinking = shrinkage * (abs(rows.loss) + rows.loss_error + rows.floor)
    gap_error = of_penalty.error + rows.gap_error + of_shrinking + 2 * rounding.COST_ERROR * size
    lower = rounding.below(value - gap, error + gap_error + rounding.gamma(2) * (size + gap))
    return Bounded(value, error), Bounded(gap, gap_error), lower


def dual_objective(rows: RowSums, conjugate: Bounded, shrinkage: float) -> float:
    """The dual objective from its own terms, rounded down. `conjugate` is R*(v)."""
    sizes = rows.dual_size + 2 * rows.floor + abs(conjugate.value)
    reach = rows.dual_error + conjugate.error + (shrinkage + rounding.COST_ERROR) * sizes
    return rounding.below(rows.dual - conjugate.value, reach)
