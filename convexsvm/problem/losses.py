"""Losses, as functions of the margin m.

A row with cost c and multiplier a adds c·ℓ(m) to the primal and −c·ℓ*(−a/c) to the dual.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics import exponential
from convexsvm.numerics.arrays import EPS, Floats

# Correctness:
_TERM_ROUNDINGS = 8  # The error of a row's term of the gap, in roundings of its parts.
_NEAR_ZERO = 1e-320  # Stands in for 0 in a logarithm, so that 0·log 0 = 0.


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


def gap_terms(loss: Loss, margins: Floats, a: Floats, costs: Floats) -> tuple[Floats, float]:
    """Each row's term of the duality gap, c·ℓ(m) + c·ℓ*(−a/c) + am, and their total rounding.

    A term is convex in m, and never negative.
    """
    if is_ramp(loss):
        excess = margins - loss.corner
        return np.where(excess < 0, a - loss.steepness * costs, a) * excess, 0.0
    primal = weighted(loss.value(margins), costs)
    dual = dual_terms(loss, a, costs)
    products = a * margins
    size = float(np.abs(primal).sum() + np.abs(dual).sum() + np.abs(products).sum())
    return np.maximum(primal - dual + products, 0.0), _TERM_ROUNDINGS * EPS * size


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

    @property
    def corner(self) -> float:
        return 1.0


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

    @property
    def corner(self) -> float:
        return 0.0


@dataclass(frozen=True)
class Shortfall(Ramp):
    """max(0, −m): the hinge, in a problem whose margins are measured from their own goals."""

    @property
    def corner(self) -> float:
        return 0.0


@dataclass(frozen=True)
class SquaredShortfall(Loss):
    """max(0, −m)²: likewise the squared hinge."""

    @property
    def corner(self) -> float:
        return 0.0

    def value(self, margins: Floats) -> Floats:
        return np.square(np.minimum(margins, 0.0))

    def subgradient(self, margins: Floats) -> Floats:
        return 2.0 * np.minimum(margins, 0.0)

    def conjugate(self, slopes: Floats) -> Floats:
        return np.asarray(slopes**2 / 4)

    def curvature(self, margins: Floats) -> Floats:
        return np.where(margins < 0.0, 2.0, 0.0)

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

    @property
    def corner(self) -> float:
        return 1.0

    def value(self, margins: Floats) -> Floats:
        return super().value(np.minimum(margins, 1.0))

    def subgradient(self, margins: Floats) -> Floats:
        return super().subgradient(np.minimum(margins, 1.0))

    def curvature(self, margins: Floats) -> Floats:
        return np.where(margins < 1.0, 2.0, 0.0)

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
