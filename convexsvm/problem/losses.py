"""Losses, as functions of the margin m, and the checks of a loss that a user has written.

A row with cost c and multiplier a adds c·ℓ(m) to the primal and −c·ℓ*(−a/c) to the dual, where
ℓ*(u) = sup(um − ℓ(m)) is the conjugate.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics import exponential
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem import checks

_NEAR_ZERO = 1e-320  # Correctness: it stands in for 0 in a logarithm, so that 0·log 0 = 0.


class Loss(ABC):
    """A loss ℓ(m). Subclass it for one of your own.

    Every method works on each entry of an array. Only `value` is required, and each of the others
    makes more of the package available.
    """

    @property
    def corner(self) -> float | None:
        """The margin from which the loss is 0, if it has one. It gives the `slack` form."""
        return None

    @abstractmethod
    def value(self, margins: Floats) -> Floats:
        """ℓ(m). It is enough for `error_bound` and `describe_loss`."""

    def subgradient(self, margins: Floats) -> Floats:
        """An element of ∂ℓ(m). With `conjugate`, it gives the native solvers and a certificate."""
        raise NotImplementedError

    def conjugate(self, slopes: Floats) -> Floats:
        """ℓ*(u) = sup(um − ℓ(m)). It is called only between the least and greatest slopes of ℓ."""
        raise NotImplementedError

    def curvature(self, margins: Floats) -> Floats:
        """ℓ″(m), if ℓ′ is continuous. It makes the native solver much faster."""
        raise NotImplementedError

    def expression(self, margins: Any) -> Any:
        """ℓ(m) as a CVXPY expression. It gives the `hinge` and `alpha` forms."""
        raise NotImplementedError

    def conjugate_expression(self, slopes: Any) -> Any:
        """ℓ*(u) as a CVXPY expression. It gives the `dual` form."""
        raise NotImplementedError

    def __call__(self, margins: Any) -> Floats:
        return self.value(np.asarray(margins, dtype=float))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @cached_property
    def _slope_range(self) -> tuple[float, float]:
        if not defines(self, "subgradient"):
            return -math.inf, math.inf
        # A slope that is huge far out, and still growing there, is taken to have no bound.
        with np.errstate(all="ignore"):
            slopes = self.subgradient(np.array([-1e150, -1e140, 1e140, 1e150]))
        low, nearly_low, nearly_high, high = slopes.tolist()
        least = low if low > -1e50 or low == nearly_low else -math.inf
        return least, high if high < 1e50 or high == nearly_high else math.inf


def defines(loss: Loss, *methods: str) -> bool:
    """Whether the loss has all of these optional methods."""
    return all(getattr(type(loss), name) is not getattr(Loss, name) for name in methods)


def is_ramp(loss: Loss) -> TypeGuard[Ramp]:
    """Whether the loss is a `Ramp`, and not a subclass of one that has changed its shape."""
    own = type(loss)
    return issubclass(own, Ramp) and (own.value, own.conjugate) == (Ramp.value, Ramp.conjugate)


def slope_range(loss: Loss) -> tuple[float, float]:
    """The least and greatest slopes of ℓ, between which ℓ* is finite.

    A loss with no `subgradient` is taken to have every slope.
    """
    return loss._slope_range


def dual_terms(loss: Loss, a: Floats, costs: Floats) -> Floats:
    """Each row's term of the dual objective, −c·ℓ*(−a/c), for feasible multipliers a."""
    if is_ramp(loss):
        return loss.corner * a
    slopes = np.divide(-a, costs, out=np.zeros(len(a)), where=costs > 0)
    return np.asarray(-costs * loss.conjugate(np.clip(slopes, *slope_range(loss))))


def gap_terms(loss: Loss, margins: Floats, a: Floats, costs: Floats) -> Floats:
    """Each row's term of the duality gap, c·ℓ(m) + c·ℓ*(−a/c) + am, which is never negative."""
    if is_ramp(loss):
        excess = margins - loss.corner
        return np.where(excess < 0, a - loss.steepness * costs, a) * excess
    terms = weighted(loss.value(margins), costs) - dual_terms(loss, a, costs) + a * margins
    return np.asarray(np.maximum(terms, 0.0))


def weighted(values: Floats, costs: Floats) -> Floats:
    """costs·values, where a row of cost 0 counts for nothing even if its value is infinite."""
    with np.errstate(over="ignore"):
        return costs * values if costs.all() else np.where(costs > 0, values, 0.0) * costs


def _cp() -> Any:
    """CVXPY, imported on first use, since a native solve does without it."""
    import cvxpy

    return cvxpy


def _x_log_x(x: Floats) -> Floats:
    return np.asarray(x * np.log(np.maximum(x, _NEAR_ZERO)))


class Ramp(Loss):
    """A loss that falls in a straight line to 0 at its corner."""

    @property
    @abstractmethod
    def corner(self) -> float: ...

    @property
    def steepness(self) -> float:
        """The loss per unit of margin below the corner."""
        return 1.0

    def value(self, margins: Floats) -> Floats:
        return np.asarray(self.steepness * np.maximum(self.corner - margins, 0.0))

    def subgradient(self, margins: Floats) -> Floats:
        return np.where(margins < self.corner, -self.steepness, 0.0)

    def conjugate(self, slopes: Floats) -> Floats:
        return self.corner * slopes

    def expression(self, margins: Any) -> Any:
        shortfall = _cp().pos(self.corner - margins)
        return shortfall if self.steepness == 1 else self.steepness * shortfall

    def conjugate_expression(self, slopes: Any) -> Any:
        return self.corner * slopes


@dataclass(frozen=True)
class Hinge(Ramp):
    """max(0, 1 − m)."""

    corner = 1.0


@dataclass(frozen=True)
class TMargin(Ramp):
    """max(0, 1 − m/t), for t from 10⁻⁵⁰ to 10⁵⁰."""

    t: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "t", checks.scale("t", self.t))

    @property
    def corner(self) -> float:
        return self.t

    @property
    def steepness(self) -> float:
        return 1 / self.t


@dataclass(frozen=True)
class Perceptron(Ramp):
    """max(0, −m). It bounds no error, and its penalised minimiser is w = 0."""

    corner = 0.0


@dataclass(frozen=True)
class Shortfall(Ramp):
    """max(0, −m), for regression, ν and one-class, whose m is measured from a goal (form.py).

    It is apart from `Perceptron` because the engines treat it as a hinge.
    """

    corner = 0.0


@dataclass(frozen=True)
class SquaredShortfall(Loss):
    """max(0, −m)², which is to the squared hinge what `Shortfall` is to the hinge."""

    corner = 0.0

    def value(self, margins: Floats) -> Floats:
        return np.square(np.minimum(margins, 0.0))

    def subgradient(self, margins: Floats) -> Floats:
        return 2.0 * np.minimum(margins, 0.0)

    def conjugate(self, slopes: Floats) -> Floats:
        return np.asarray(slopes**2 / 4)

    def curvature(self, margins: Floats) -> Floats:
        return 2.0 * (margins < 0.0)

    def expression(self, margins: Any) -> Any:
        return _cp().square(_cp().pos(-margins))

    def conjugate_expression(self, slopes: Any) -> Any:
        return _cp().square(slopes) / 4


@dataclass(frozen=True)
class Squared(Loss):
    """(1 − m)², which also punishes a margin above 1."""

    def value(self, margins: Floats) -> Floats:
        return np.square(1.0 - margins)

    def subgradient(self, margins: Floats) -> Floats:
        return 2.0 * (margins - 1.0)

    def conjugate(self, slopes: Floats) -> Floats:
        return np.asarray(slopes + slopes**2 / 4)

    def curvature(self, margins: Floats) -> Floats:
        return np.full(np.shape(margins), 2.0)

    def expression(self, margins: Any) -> Any:
        return _cp().square(1 - margins)

    def conjugate_expression(self, slopes: Any) -> Any:
        return slopes + _cp().square(slopes) / 4


@dataclass(frozen=True)
class SquaredHinge(Squared):
    """max(0, 1 − m)²."""

    corner = 1.0

    def value(self, margins: Floats) -> Floats:
        return super().value(np.minimum(margins, 1.0))

    def subgradient(self, margins: Floats) -> Floats:
        return super().subgradient(np.minimum(margins, 1.0))

    def curvature(self, margins: Floats) -> Floats:
        return 2.0 * (margins < 1.0)

    def expression(self, margins: Any) -> Any:
        return _cp().square(_cp().pos(1 - margins))


@dataclass(frozen=True)
class Exponential(Loss):
    """exp(−m/T), for T from 10⁻⁵⁰ to 10⁵⁰.

    Where that exceeds float64, the value is infinite, with no warning.
    """

    temperature: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "temperature", checks.scale("temperature", self.temperature))

    def _times(self, margins: Floats, factor: float) -> Floats:
        """factor·exp(−m/T)."""
        with np.errstate(over="ignore"):
            return np.asarray(factor * np.exp(margins / -self.temperature))

    def value(self, margins: Floats) -> Floats:
        return self._times(margins, 1.0)

    def subgradient(self, margins: Floats) -> Floats:
        return self._times(margins, -1 / self.temperature)

    def conjugate(self, slopes: Floats) -> Floats:
        values = -self.temperature * slopes
        return np.asarray(_x_log_x(values) - values)

    def curvature(self, margins: Floats) -> Floats:
        return self._times(margins, self.temperature**-2)

    def expression(self, margins: Any) -> Any:
        return _cp().exp(-margins / self.temperature)

    def conjugate_expression(self, slopes: Any) -> Any:
        return self.temperature * slopes - _cp().entr(-self.temperature * slopes)


@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(−m))."""

    def value(self, margins: Floats) -> Floats:
        return exponential.softplus(-margins)

    def subgradient(self, margins: Floats) -> Floats:
        return -exponential.sigmoid(-margins)

    def conjugate(self, slopes: Floats) -> Floats:
        # (−u)·log(−u) + (1 + u)·log(1 + u). The clamp makes the second term 0 at u = −1.
        rest = (1.0 + slopes) * np.log1p(np.maximum(slopes, EPS / 2 - 1.0))
        return np.asarray(_x_log_x(-slopes) + rest)

    def curvature(self, margins: Floats) -> Floats:
        return exponential.sigmoid_derivative(margins)

    def expression(self, margins: Any) -> Any:
        return _cp().logistic(-margins)

    def conjugate_expression(self, slopes: Any) -> Any:
        return -_cp().entr(-slopes) - _cp().entr(1 + slopes)


@dataclass(frozen=True)
class ZeroOne(Loss):
    """1 if m ≤ 0, and otherwise 0. It is not convex, so it is for measuring only."""

    def value(self, margins: Floats) -> Floats:
        return np.less_equal(margins, 0).astype(float)


LOSSES: dict[str, Loss] = {
    "hinge": Hinge(),
    "t_margin": TMargin(),
    "squared_hinge": SquaredHinge(),
    "exponential": Exponential(),
    "logistic": Logistic(),
    "squared": Squared(),
    "perceptron": Perceptron(),
    "zero_one": ZeroOne(),
}


def as_loss(loss: object) -> Loss:
    """The `Loss` for a user's `loss=`: a name or an object."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    raise InputError(f"Unknown loss {loss!r}. Give a Loss object, or one of: {', '.join(LOSSES)}.")


# What a loss's own values say about it, found on a grid of margins from −10⁶ to 10⁶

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
_STEP = 1e-6  # For the difference of two slopes,
_DIFFERENCE_ERROR = 1e-4  # which is this near to the curvature,
_MOST_BREAKS = 4  # except at so many margins, where the curvature may jump.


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
    least, least_at = _lowest(loss, _GRID)
    nearby = _values(loss, margin + np.array([-_NEIGHBOURHOOD, _NEIGHBOURHOOD]))
    rounded_zero = _RELATIVE_NOISE * np.abs(nearby).min()
    tends_to_zero = margin <= _GRID[1] and constant < _STILL_FALLING * values[_ONE_DOUBLING]
    if constant <= rounded_zero or tends_to_zero:
        return LossProperties(bool(convex), bool(monotone), 0.0, margin)
    if least < -_RELATIVE_NOISE * constant:
        return LossProperties(bool(convex), bool(monotone), 0.0, least_at)
    return LossProperties(bool(convex), bool(monotone), constant, None)


def trainable_loss(loss: object) -> Loss:
    """The `Loss` for a name or an object, checked to be convex and to agree with its `value`.

    `conjugate_expression` is not checked, since the certificate judges whatever comes of it.
    """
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
    allowed = _AGREEMENT * (1 + np.abs(values))
    if loss.corner is not None:
        beyond, before = _values(loss, loss.corner + np.array([[0, 1, 99], [-1e-3, -1, -9]]))
        if beyond.any() or not before.all():
            return "corner"
    if defines(loss, "expression"):
        import cvxpy as cp

        if not loss.expression(cp.Variable(2)).is_convex():
            raise InputError(f"The `expression` of {loss} is not convex by the DCP rules.")
        if not (np.abs(loss.expression(cp.Constant(margins)).value - values) <= allowed).all():
            return "expression"
    if not defines(loss, "subgradient"):
        return "conjugate" if defines(loss, "conjugate") else None
    slopes = loss.subgradient(margins)
    allowed_with_slope = _SLOPE_ALLOWANCE * allowed
    tangents = values[:, None] + slopes[:, None] * (margins - margins[:, None])
    if not (tangents <= values + allowed + allowed_with_slope[:, None]).all():
        return "subgradient"
    if defines(loss, "curvature") and not _is_the_second_derivative(loss, margins):
        return "curvature"
    if defines(loss, "conjugate"):
        if not (
            np.abs(values + loss.conjugate(slopes) - slopes * margins) <= allowed_with_slope
        ).all():
            return "conjugate"
        # ℓ*(u) must also be at least um − ℓ(m) for a slope u that no margin on the grid has.
        least = max(slopes.min(), -_STEEPEST_SLOPE)
        greatest = min(slopes.max(), _STEEPEST_SLOPE)
        between = np.linspace(least, greatest, 101)
        lower_bounds = between[:, None] * margins - values - allowed_with_slope
        if not (lower_bounds <= loss.conjugate(between)[:, None]).all():
            return "conjugate"
    return None


def _is_the_second_derivative(loss: Loss, margins: Floats) -> bool:
    """Whether `curvature` matches the change in slope. `sensitivity` is only as right as that."""
    above, below = loss.subgradient(margins + _STEP), loss.subgradient(margins - _STEP)
    curvatures = loss.curvature(margins)
    errors = np.abs((above - below) / (2 * _STEP) - curvatures)
    allowed = _DIFFERENCE_ERROR * (np.abs(curvatures) + np.abs(above) + _STEP)
    return int(np.count_nonzero(~(errors <= allowed))) <= _MOST_BREAKS
