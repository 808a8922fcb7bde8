"""What every textbook method is given, what it yields after each step, and a few helpers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, Mask

# Small examples are full of exact ties. If rounding broke them, the steps would vary by processor.
TIE = 1e-12


class SVM(NamedTuple):
    """minimise ½‖w‖² + Σ Cᵢ·max(0, 1 − mᵢ), with the margins mᵢ = yᵢ(w·xᵢ + b).

    Its dual is to minimise ½aᵀQa − Σaᵢ over 0 ≤ aᵢ ≤ Cᵢ, with Σyᵢaᵢ = 0 if there is an intercept.
    A method for the dual starts from an a. One for the primal starts from a model, θ = (w, b).
    """

    X: Floats  # With a kernel, the rows are features that have its inner products.
    y: Floats  # −1 and +1.
    C: Floats  # One for each row. It is infinite for a hard margin.
    intercept: bool

    @property
    def hard(self) -> bool:
        return bool(np.isinf(self.C[0]))

    def hinge_form(self) -> tuple[Floats, Floats]:
        """P and A, such that ‖w‖² = θᵀPθ and the margins are Aθ."""
        n, d = self.X.shape
        k = int(self.intercept)
        P = np.diag(np.append(np.ones(d), np.zeros(k)))
        return P, self.y[:, None] * np.column_stack([self.X, np.ones((n, k))])

    def slack_form(self) -> tuple[Floats, Floats, Floats, Floats]:
        """P, q, G and h of: minimise ½zᵀPz + q·z subject to Gz ≥ h.

        z is θ and then the slacks ξ. The constraints are Aθ + ξ ≥ 1 and then ξ ≥ 0. A hard margin
        has no slacks.
        """
        P, A = self.hinge_form()
        n, size = A.shape
        if self.hard:
            return P, np.zeros(size), A, np.ones(n)
        q = np.append(np.zeros(size), self.C)
        G = np.block([[A, np.eye(n)], [np.zeros((n, size)), np.eye(n)]])
        return np.pad(P, (0, n)), q, G, np.repeat([1.0, 0.0], n)

    def dual_form(self) -> Floats:
        """Q, whose entries are yᵢyⱼ·xᵢ·xⱼ."""
        signed = self.y[:, None] * self.X
        return np.asarray(signed @ signed.T)


class Iterate(NamedTuple):
    """Where a step has led, and what happened in it.

    Attributes:
        a: The multipliers of the margins' constraints. Any others may follow them.
        theta: The model, which slacks may follow. None stands for w = Σaᵢyᵢxᵢ, at its best b.
        details: The method's own measures, by name.
        primal: The objective, where the method's slacks are feasible and larger than the hinge.
    """

    note: str
    a: Floats
    theta: Floats | None = None
    details: Mapping[str, float] = {}
    primal: float = -np.inf


def first_least(margins: Floats) -> int:
    """The first of the rows that tie for the least value. Values are on the scale of a margin."""
    least = margins.min()
    return int(np.argmax(margins <= least + TIE * max(1.0, abs(least))))


def reaches(move: float, room: float | Floats) -> Mask:
    """Whether a move uses all the room that there is."""
    return np.greater_equal(move, room * (1 - TIE))


def rows_named(rows: Indices | list[int]) -> str:
    """Such as "row 2", "rows 2 and 5" or "17 rows"."""
    if not 0 < len(rows) <= 4:
        return f"{len(rows) or 'no'} rows"
    *first, last = map(str, rows)
    return f"rows {', '.join(first)} and {last}" if first else f"row {last}"


def arrivals(before: Floats, after: Floats, C: Floats) -> list[str]:
    """A phrase for each bound that multipliers have newly reached, such as "row 5 reaches C"."""
    phrases = []
    for name, bound in (("C", C), ("0", 0.0)):
        rows = np.flatnonzero((after == bound) & (before != bound))
        if len(rows):
            phrases.append(f"{rows_named(rows)} {'reaches' if len(rows) == 1 else 'reach'} {name}")
    return phrases
