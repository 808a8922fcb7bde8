"""The sums that every certificate of the hinge is made of, and how any certificate's are added up.

They are compiled, so that one problem (gap.py) and a batch of thousands (members.py) share them.
Row j has the cost c, the multiplier a, and a margin that falls short of the loss's corner by s. Its
term of the duality gap is

    hinge           g = (c − a)·s          if s > 0, and otherwise a·|s|
    squared hinge   g = (2cs − a)²/4c      if s > 0, and otherwise a·|s| + a²/4c.

Neither can cancel. The loss and g are convex in s, so over an error bar each is largest at an end.
"""

import math
from typing import NamedTuple

from convexsvm.certificate import rounding
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.compensated import add_product
from convexsvm.numerics.jit import borrowing, compiled, for_both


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
@borrowing
def hinge_sums(
    margins: Floats,
    errors: Floats,
    a: Floats,
    costs: Floats,
    corner: float,
    squared: bool,
    effects: Floats,
) -> RowSums:
    """The rows' sums for the hinge or its square. What each error bar adds to g goes to `effects`.

    A hard margin is given the cost 0. It has no loss, and no g below the corner.
    """
    loss = loss_low = total = total_low = rise = gap = gap_error = ridge = 0.0
    for j in range(len(a)):
        effects[j] = 0.0
        if costs[j] == 0 and a[j] == 0:  # It may hold anything, even an overflow.
            continue
        reach = rounding.widened(errors[j] + EPS * abs(margins[j]))
        shortfall = corner - margins[j]
        most, least = corner - (margins[j] - reach), corner - (margins[j] + reach)
        if squared:  # Room for the rounding of 2cs, which a then cancels.
            most, least = most + 2 * EPS * abs(most), least - 2 * EPS * abs(least)
        g = _row_gap(shortfall, a[j], costs[j], squared)
        at_ends = max(
            _row_gap(most, a[j], costs[j], squared), _row_gap(least, a[j], costs[j], squared)
        )
        effects[j] = max(at_ends - g, 0.0)
        gap += g if math.isfinite(reach) else math.nan
        gap_error += effects[j]
        if most > 0:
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


@for_both
def add_up(
    rows: RowSums, penalty: Bounded, of_penalty: Bounded, shrinkage: float, free_cost: Bounded
) -> tuple[Bounded, Bounded, float]:
    """The objective, the gap, and the objective less the gap, rounded down.

    Args:
        penalty: R(w), or infinity if no feasible model is known.
        of_penalty: The penalty's term of the gap.
        shrinkage: How much smaller the feasible multipliers may be than those in `rows`.
        free_cost: q·u.
    """
    value = penalty.value + rows.loss + free_cost.value
    size = abs(penalty.value) + abs(rows.loss) + abs(free_cost.value) + 2 * rows.floor
    error = penalty.error + rows.loss_error + free_cost.error + rounding.COST_ERROR * size
    error += rounding.gamma(1) * size if free_cost.value else 0.0  # The sum may cancel.
    gap = of_penalty.value + rows.gap
    # g is convex in a, so shrinking a by θ adds at most θ·g(m, 0), which is θ·c(ℓ(m) − inf ℓ).
    of_shrinking = shrinkage * (abs(rows.loss) + rows.loss_error + rows.floor)
    gap_error = of_penalty.error + rows.gap_error + of_shrinking + 2 * rounding.COST_ERROR * size
    lower = rounding.below(value - gap, error + gap_error + rounding.gamma(2) * (size + gap))
    return Bounded(value, error), Bounded(gap, gap_error), lower
