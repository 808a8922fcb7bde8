"""Penalties Ω(w).

On a form's scale, each that has a certificate is l1·‖w‖₁ + ½·l2·‖w‖², and Ω is `factor` times
that.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.problem import checks
from convexsvm.problem.constraints import substitute


class Penalty:
    """A penalty Ω(w) = factor·(l1·‖w‖₁ + ½·l2·‖w‖²).

    The factor makes C = 1/(factor·λS), as in LIBSVM and scikit-learn. S is the rows' total weight.
    """

    l1 = 0.0
    l2 = 0.0
    factor = 1.0

    def value(self, w: Floats) -> float:
        """Ω(w)."""
        return self.factor * float((self.l1 and self.l1 * np.abs(w).sum()) + self.l2 * (w @ w) / 2)

    def expression(self, w: Any) -> Any:
        """Ω(w) as a CVXPY expression."""
        import cvxpy as cp

        terms = [(self.factor * self.l1, cp.norm1), (self.factor * self.l2 / 2, cp.sum_squares)]
        return sum(norm(w) if weight == 1 else weight * norm(w) for weight, norm in terms if weight)


@dataclass(frozen=True)
class L2(Penalty):
    """‖w‖², not halved."""

    l2 = 1.0
    factor = 2.0


@dataclass(frozen=True)
class L1(Penalty):
    """‖w‖₁."""

    l1 = 1.0


@dataclass(frozen=True)
class NoPenalty(Penalty):
    """0."""


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """ρ‖w‖₁ + ½(1 − ρ)‖w‖², where ρ is `l1_ratio`."""

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        ratio = checks.number("l1_ratio", self.l1_ratio, positive=False)
        if not 0 <= ratio <= 1:
            raise InputError(f"l1_ratio must be between 0 and 1, not {ratio}.")
        object.__setattr__(self, "l1", ratio)
        object.__setattr__(self, "l2", 1 - ratio)


class UserPenalty(Penalty):
    """A user's CVXPY expression in w, as it stood when the problem was made."""

    def __init__(self, function: Callable[[Any], Any], n_features: int) -> None:
        import cvxpy as cp

        self._w = cp.Variable(n_features)
        given = function(self._w)
        if not isinstance(given, cp.Expression) or given.size != 1:
            raise InputError("A penalty function must return a scalar CVXPY expression in w.")
        if not given.is_convex() or any(each is not self._w for each in given.variables()):
            raise InputError("A penalty must be convex by the DCP rules, and depend on w alone.")
        self._expression = substitute(cp.sum(given), {})

    def value(self, w: Floats) -> float:
        import cvxpy as cp

        with np.errstate(all="ignore"):
            return float(self.expression(cp.Constant(w)).value)

    def expression(self, w: Any) -> Any:
        return substitute(self._expression, {self._w.id: w})

    def __repr__(self) -> str:
        return "UserPenalty()"


def is_ridge(penalty: Penalty) -> bool:
    """Whether the penalty is a multiple of ‖w‖² alone, which is the one that a kernel allows."""
    return (penalty.l1, penalty.l2) == (0, 1)


PENALTIES: dict[str, Penalty] = {"l2": L2(), "l1": L1(), "elastic_net": ElasticNet()}


def as_penalty(penalty: object, n_features: int) -> Penalty:
    """The `Penalty` for a user's `penalty=`: a name, an object, a function or None."""
    if penalty is None:
        return NoPenalty()
    if isinstance(penalty, Penalty):
        return penalty
    if isinstance(penalty, str) and penalty in PENALTIES:
        return PENALTIES[penalty]
    if callable(penalty) and penalty is not ElasticNet:
        return UserPenalty(penalty, n_features)
    raise InputError(
        f"Unknown penalty {penalty!r}. Use {', '.join(map(repr, PENALTIES))}, "
        "ElasticNet(l1_ratio), None, or a function of a CVXPY variable."
    )
