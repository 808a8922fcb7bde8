"""Penalties Ω(w)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from convexsvm.errors import InputError


class Penalty(ABC):
    name: ClassVar[str]
    lam_times_C: ClassVar[float]
    """λ·C·S, which converts between λ and the C of LIBSVM and scikit-learn."""

    @abstractmethod
    def expression(self, w: Any) -> Any:
        """Ω(w) as a CVXPY expression."""


@dataclass(frozen=True)
class L2(Penalty):
    """‖w‖², not halved."""

    name = "l2"
    lam_times_C = 0.5

    def expression(self, w: Any) -> Any:
        import cvxpy as cp

        return cp.sum_squares(w)


PENALTIES: dict[str, Penalty] = {penalty.name: penalty for penalty in [L2()]}


def as_penalty(penalty: object) -> Penalty:
    if isinstance(penalty, str) and penalty in PENALTIES:
        return PENALTIES[penalty]
    raise InputError(f"Unknown penalty {penalty!r}. Choose from: {', '.join(PENALTIES)}.")
