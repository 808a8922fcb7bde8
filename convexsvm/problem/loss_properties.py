"""What a loss's own values say about it, found on a grid of margins from −10⁶ to 10⁶."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.losses import LOSSES, Loss, ZeroOne, as_loss, defines, slope_range

# Eight margins to each doubling, and also every 1/128 up to 8.
_SIDE = np.union1d(2.0 ** np.arange(-20, 20.01, 0.125), np.arange(1, 1025) / 128)
_GRID = np.concatenate([-_SIDE[::-1], [0.0], _SIDE])

# Correctness: these decide what is reported of a loss.
_ZOOMS = 12  # How often the grid is refined around a least value.
_ZOOM_POINTS = 65  # The points of each finer grid.
_OVERFLOW = 1e300  # A value as large as this counts as infinite.
_RELATIVE_NOISE = 1e-12  # The rounding allowed in a value, over its own size or its neighbours'.
_ABSOLUTE_NOISE = 1e-15  # And over the largest value for |m| ≤ 1.
_NEIGHBOURHOOD = 0.01  # A least value is compared with those at this distance.
_ONE_DOUBLING = 8  # The grid's points from its end to half that margin.
_STILL_FALLING = 0.75  # A loss that shrinks by this factor over that stretch is taken to reach 0.

# Correctness: these decide whether a user's loss is accepted.
_FLAT_SLOPE = 1e-100  # A greatest slope that is no further below 0 than this counts as 0.
_WIDEST_MARGIN = 16  # The methods are compared up to this |m|,
_LARGEST_VALUE = 1e12  # where the loss is below this,
_STEEPEST_SLOPE = 20  # and for slopes up to this.
_AGREEMENT = 1e-10  # How far two values may differ, over 1 + their size.
_SLOPE_ALLOWANCE = 20  # How many times that, if a slope is multiplied by a margin.


@dataclass(frozen=True)
class LossProperties:
    """A loss's shape, and whether it bounds the error: error ≤ mean loss / constant.

    Attributes:
        convex: Whether it is convex.
        monotone: Whether it never rises with the margin.
        constant: The best constant, which is the infimum of ℓ over m ≤ 0. It is 0 if the loss
            bounds nothing.
        counterexample: If it bounds nothing, a margin that shows why: a mistake that costs nothing,
            or a margin with a negative loss. Otherwise None.
    """

    convex: bool
    monotone: bool
    constant: float
    counterexample: float | None


@dataclass(frozen=True)
class _FunctionLoss(Loss):
    function: Callable[[Floats], Any]

    def value(self, margins: Floats) -> Floats:
        return np.asarray(self.function(margins), dtype=float)


def measurable_loss(loss: object) -> Loss:
    """The `Loss` for a name, an object or a plain function of margins. It need not be convex."""
    if callable(loss) and not isinstance(loss, Loss | type):
        return _FunctionLoss(loss)
    return as_loss(loss)


def _values(loss: Loss, margins: Floats) -> Floats:
    """ℓ(m), checked to be one number for each margin."""
    with np.errstate(all="ignore"):
        values = np.asarray(loss.value(margins), dtype=float)
    if values.shape != margins.shape:
        raise InputError("A loss must return one value for each margin in an array.")
    if np.isnan(values).any():
        raise InputError(f"The loss is NaN at the margin {margins[np.isnan(values)][0]:g}.")
    return values


def _lowest(loss: Loss, margins: Floats) -> tuple[float, float]:
    """The least value and its margin, by zooming in on the grid's best point, the nearest to 0."""
    for _ in range(_ZOOMS):
        values = _values(loss, margins)
        ties = np.flatnonzero(values == values.min())
        best = ties[np.argmin(np.abs(margins[ties]))]
        margin = margins[best]
        value = values[best]
        around = margins[max(best - 1, 0)], margins[min(best + 1, len(margins) - 1)]
        margins = np.union1d(np.linspace(*around, _ZOOM_POINTS), [margin])
    return float(value), float(margin)


def describe_loss(loss: Loss | str | Callable[[Floats], Any]) -> LossProperties:
    """Examine a loss: a name, a `Loss`, or a function of an array of margins.

    The answers come from about 2,600 margins, so a bump between two of them can be missed.
    """
    loss = measurable_loss(loss)
    values = _values(loss, _GRID)
    finite = np.flatnonzero(np.abs(values) < _OVERFLOW)
    m = _GRID[finite]
    v = values[finite]
    typical = np.abs(v[np.abs(m) <= 1]).max(initial=0)
    noise = _RELATIVE_NOISE * (np.abs(v[:-1]) + np.abs(v[1:])) + _ABSOLUTE_NOISE * typical
    share = (m[1:-1] - m[:-2]) / (m[2:] - m[:-2])
    below_chords = v[1:-1] <= (1 - share) * v[:-2] + share * v[2:] + noise[1:] + noise[:-1]
    convex = below_chords.all() and (np.diff(finite) == 1).all()
    monotone = (np.diff(v) <= noise).all() and values[-1] < _OVERFLOW

    constant, margin = _lowest(loss, _GRID[_GRID <= 0])
    least, where = _lowest(loss, _GRID)
    nearby = _values(loss, margin + np.array([-_NEIGHBOURHOOD, _NEIGHBOURHOOD]))
    nothing = _RELATIVE_NOISE * np.abs(nearby).min()
    vanishes = margin <= _GRID[1] and constant < _STILL_FALLING * values[_ONE_DOUBLING]
    if constant <= nothing or vanishes:
        return LossProperties(bool(convex), bool(monotone), 0.0, margin)
    if least < -_RELATIVE_NOISE * constant:
        return LossProperties(bool(convex), bool(monotone), 0.0, where)
    return LossProperties(bool(convex), bool(monotone), constant, None)


def trainable_loss(loss: object) -> Loss:
    """The `Loss` for a name or an object, checked to be convex and to have methods that agree."""
    loss = as_loss(loss)
    if type(loss) in map(type, LOSSES.values()) and not isinstance(loss, ZeroOne):
        return loss
    if not describe_loss(loss).convex:
        raise InputError(f'{loss} is not convex, so it is for measuring only. Use loss="hinge".')
    if not (defines(loss, "expression") or defines(loss, "subgradient", "conjugate")):
        raise InputError(
            f"To be solved, {loss} needs `expression`, or `subgradient` and `conjugate`."
        )
    least, greatest = slope_range(loss)
    if not least <= 0 <= greatest + _FLAT_SLOPE:
        raise InputError(
            f"{loss} has no lower bound. Use a loss that levels off, such as the hinge."
        )
    margins = _GRID[np.abs(_GRID) <= _WIDEST_MARGIN][::3]
    margins = margins[np.abs(_values(loss, margins)) < _LARGEST_VALUE]
    with np.errstate(all="ignore"):
        mismatch = _mismatch(loss, margins, _values(loss, margins))
    if mismatch:
        raise InputError(f"The `{mismatch}` of {loss} does not match its `value`.")
    return loss


def _mismatch(loss: Loss, margins: Floats, values: Floats) -> str | None:
    """The first method that contradicts the values. A wrong conjugate would forge a certificate."""
    slack = _AGREEMENT * (1 + np.abs(values))
    if loss.corner is not None:
        beyond, before = _values(loss, loss.corner + np.array([[0, 1, 99], [-1e-3, -1, -9]]))
        if beyond.any() or not before.all():
            return "corner"
    if defines(loss, "expression"):
        import cvxpy as cp

        if not loss.expression(cp.Variable(2)).is_convex():
            raise InputError(f"The `expression` of {loss} is not convex by the DCP rules.")
        if not (np.abs(loss.expression(cp.Constant(margins)).value - values) <= slack).all():
            return "expression"
    if not defines(loss, "subgradient"):
        return "conjugate" if defines(loss, "conjugate") else None
    slopes = loss.subgradient(margins)
    wide_slack = _SLOPE_ALLOWANCE * slack
    tangents = values[:, None] + slopes[:, None] * (margins - margins[:, None])
    if not (tangents <= values + slack + wide_slack[:, None]).all():
        return "subgradient"
    if defines(loss, "conjugate"):
        if not (np.abs(values + loss.conjugate(slopes) - slopes * margins) <= wide_slack).all():
            return "conjugate"
        # ℓ*(u) must also be at least um − ℓ(m) for a slope u that no margin on the grid has.
        least = max(slopes.min(), -_STEEPEST_SLOPE)
        greatest = min(slopes.max(), _STEEPEST_SLOPE)
        between = np.linspace(least, greatest, 101)
        lower_bounds = between[:, None] * margins - values - wide_slack
        if not (lower_bounds <= loss.conjugate(between)[:, None]).all():
            return "conjugate"
    return None
