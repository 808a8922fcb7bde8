"""Losses, as functions of the margin m.

A row with cost c and multiplier a adds c·ℓ(m) to the primal and −c·ℓ*(−a/c) to the dual.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats


class Loss(ABC):
    name: ClassVar[str]

    @abstractmethod
    def value(self, margins: Floats) -> Floats:
        """ℓ(m)."""

    @abstractmethod
    def subgradient(self, margins: Floats) -> Floats:
        """An element of ∂ℓ(m)."""

    @abstractmethod
    def dual_value(self, a: Floats, costs: Floats) -> Floats:
        """−c·ℓ*(−a/c), for feasible a."""

    @abstractmethod
    def gap(self, margins: Floats, a: Floats, costs: Floats) -> Floats:
        """c·ℓ(m) + c·ℓ*(−a/c) + am, which is never negative and is convex in m."""

    @abstractmethod
    def expression(self, margins: Any) -> Any:
        """ℓ(m) as a CVXPY expression."""


@dataclass(frozen=True)
class Hinge(Loss):
    """max(0, 1 − m)."""

    name = "hinge"

    def value(self, margins: Floats) -> Floats:
        return np.maximum(1.0 - margins, 0.0)

    def subgradient(self, margins: Floats) -> Floats:
        return np.where(margins < 1.0, -1.0, 0.0)

    def dual_value(self, a: Floats, costs: Floats) -> Floats:
        return a

    def gap(self, margins: Floats, a: Floats, costs: Floats) -> Floats:
        excess = margins - 1.0
        return np.where(excess < 0, a - costs, a) * excess

    def expression(self, margins: Any) -> Any:
        import cvxpy as cp

        return cp.pos(1 - margins)


LOSSES: dict[str, Loss] = {loss.name: loss for loss in [Hinge()]}


def as_loss(loss: object) -> Loss:
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    raise InputError(f"Unknown loss {loss!r}. Choose from: {', '.join(LOSSES)}.")
