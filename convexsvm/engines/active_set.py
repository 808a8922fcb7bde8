"""The active-set method, which solves the equations of the rows on the margin directly.

It is exact, and quick from a good start, so it refines the answers of the other engines.

Problem
    The dual of the hinge, with the symbols of engines/base.py:

        maximise Σaᵢ − ½‖Σaᵢyᵢφ(xᵢ)‖²   subject to   0 ≤ aᵢ ≤ cᵢ  and  Σyᵢaᵢ = 0.

    The equality is absent if there is no intercept. The code takes any standard form
    (standard_form.py), where each 1 is a goal, and each unpenalised variable has an equality.

Symbols
    held row    one whose multiplier is fixed at 0 or at cᵢ. The others are free
    face        the part of the feasible set on which the held multipliers keep their values
    shortfall   1 − mᵢ. At the optimum it is 0 on a free row, at most 0 on a row held at 0, and at
                least 0 on a row held at cᵢ. These are the KKT conditions
    box         the multipliers' bounds and their equalities Eᵀa = q, where q is its `totals`
    imbalance   Eᵀa − q
    noise       the size below which a shortfall or an imbalance is only rounding

Steps
    1. Solve the face's KKT system: the linear equations for the changes to the free multipliers
       and to b that put every free row on the margin and satisfy the equality.
    2. Move towards that solution. If a multiplier meets a bound first, hold it there and go to 1.
    3. Free the held row that most violates its KKT condition, and go to 1.

    A `Face` does the linear algebra of step 1: by QR for the linear kernel (active_set_engine.py),
    and by an updated Cholesky factor for the others (smo/free_rows.py).

Stopping rule
    No held row violates its condition by more than rounding, so the answer is exact to rounding.
    If nothing bounds the move in step 2, the dual is unbounded: the problem is infeasible, and for
    the linear kernel the direction is returned as evidence. The number of steps is also capped.

Source
    The classical active-set method for a convex QP. For its use on the SVM dual, see K. Scheinberg,
    "An efficient implementation of an active set method for SVMs", JMLR 7 (2006).

Differs from the classical method
    - Each step also cancels the imbalance, so any point in the box can be the start. If the free
      rows cannot cancel it, or none involves b, a row that can is freed (a *basic row*).
    - The KKT system may be singular. The face then gives the shortest step, or a ray.
    - A step is repeated on the same face while that halves the error (*iterative refinement*).
    - A row that is freed and at once held again is barred until another that is freed moves, which
      prevents cycling.
    - Before the end, multipliers that nearly touch a bound are tried on it (`snap_to_bounds`).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from convexsvm.certificate.dual_point import DualSet
from convexsvm.engines.base import Run
from convexsvm.numerics.arrays import EPS, Floats, Indices, Mask

# Correctness: a held row is optimal unless its violation is this many times its rounding error.
_NOISE_MARGIN = 4
_NEGLIGIBLE = 1e-10  # A share that least squares leaves over, or a product leaves, by rounding.
_LEVERAGE_ERROR = 1e-13  # See `_pinned`.

_NEAR_BOUND = 1e-9  # Tuning: a multiplier this near to a bound, beside the largest, is tried on it.


class Face(Protocol):
    """The primal point that goes with the multipliers, and the KKT system of the free rows."""

    def shortfalls(self, multipliers: Floats, rows: Indices | None) -> tuple[Floats, Floats]:
        """tᵢ − mᵢ for some rows or all, and the size below which that is rounding."""

    def direction(
        self,
        multipliers: Floats,
        rows: Indices,
        shortfalls: Floats,
        noise: Floats,
        imbalance: Floats,
    ) -> tuple[Floats, float]:
        """The change to the free multipliers, and the step length that is best along it.

        The length is 1, which reaches the face's optimum, or infinity if the face has none.
        """

    def advance(self, length: float) -> None:
        """Move the primal point along the last direction."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """Where pivoting ended. `ray` is a direction in which the dual rises without bound."""

    multipliers: Floats
    converged: bool
    ray: Floats | None = None


def pivot(face: Face, box: DualSet, multipliers: Floats, run: Run, limit: int) -> Outcome:
    """Maximise the dual over the box, in at most `limit` steps. The start need not be balanced."""
    point = _Point(face, box, multipliers)
    for _ in range(limit):
        if run.exhausted() or not point.free_basic_rows():
            break
        rows = np.flatnonzero(point.free)
        shortfalls, noise = face.shortfalls(point.a, rows)
        point.errors.append(float(np.abs(shortfalls / noise).max(initial=0.0)))
        if _is_worth_a_step(point.errors):
            run.iterations += 1
            # Step 1.
            step, length = face.direction(point.a, rows, shortfalls, noise, point.imbalance)
            if not point.move(rows, step, length):  # Step 2.
                return Outcome(point.a, False, ray=np.bincount(rows, step, len(point.a)))
        elif not (point.free_worst_violator() or point.snap_to_bounds()):  # Step 3.
            return Outcome(point.a, True)
    return Outcome(point.a, False)


def _is_worth_a_step(errors: list[float]) -> bool:
    """A face gets one step, a second unless its error is rounding, and more while that halves."""
    if len(errors) == 1:
        return True
    return errors[-1] > 1 and (len(errors) == 2 or errors[-1] < errors[-2] / 2)


class _Point:
    """The multipliers `a`, which of them are `free`, and their `imbalance`.

    Attributes:
        errors: The free rows' largest shortfall, over its rounding, at each look at this face.
    """

    def __init__(self, face: Face, box: DualSet, multipliers: Floats) -> None:
        self._face, self._box = face, box
        self.a = np.clip(multipliers, box.lower, box.upper)
        self.free = box.interior(self.a)
        self.imbalance: Floats = np.zeros(len(box.totals))
        self.errors: list[float] = []
        self._barred = box.lower == box.upper
        self._entering: int | None = None  # The row that step 3 freed last.
        self._has_snapped = False

    def _change_face(self, rows: Indices | Mask | int, *, free: bool) -> None:
        self.free[rows], self.errors = free, []

    def move(self, rows: Indices, step: Floats, best_length: float) -> bool:
        """Step 2. Returns False if nothing bounds the move."""
        box, a = self._box, self.a
        bounds = np.where(step > 0, box.upper[rows], box.lower[rows])
        lengths = np.full(len(rows), np.inf)  # At which each row meets its bound.
        with np.errstate(over="ignore"):
            np.divide(bounds - a[rows], step, out=lengths, where=step != 0)
        if not (lengths.all() or self.imbalance.any()):  # Rounding may push a row into its bound.
            lengths[_pinned(box.E[rows])] = np.inf
        length = min(best_length, float(lengths.min(initial=np.inf)))
        if math.isinf(length):
            return False

        blocked, before = lengths <= length, a.copy()
        moved = np.clip(a[rows] + length * step, box.lower[rows], box.upper[rows])
        a[rows] = np.where(blocked, bounds, moved)
        self._face.advance(length)
        if blocked.any():
            self._change_face(rows[blocked], free=False)
        if self._entering is not None and a[self._entering] != before[self._entering]:
            self._barred = box.lower == box.upper
        elif self._entering is not None and not self.free[self._entering]:
            # Its violation was rounding. The steps that repeat the old face must not lift the bar.
            self._barred[self._entering], self._entering = True, None
        return True

    def free_worst_violator(self) -> bool:
        """Step 3. Returns False if no held row violates its condition by more than rounding."""
        shortfalls, noise = self._face.shortfalls(self.a, None)
        violations = np.where(self.a == self._box.lower, shortfalls, -shortfalls)
        violations = np.where(self.free | self._barred, 0.0, violations - _NOISE_MARGIN * noise)
        if not violations.max() > 0:
            return False
        self._entering = int(np.argmax(violations))
        self._change_face(self._entering, free=True)
        return True

    def snap_to_bounds(self) -> bool:
        """Once, hold the multipliers that miss a bound by what may be rounding. Tells if any did.

        This is no cut-off: any that the optimum needs will show as violators, and be freed again.
        """
        if self._has_snapped:
            return False
        box, a = self._box, self.a
        near = _NEAR_BOUND * np.abs(a).max()
        inside = box.interior(a)
        low = inside & (a - box.lower <= near)
        high = inside & (box.upper - a <= near) & (box.upper - a < a - box.lower)
        a[low], a[high] = box.lower[low], box.upper[high]
        self._change_face(low | high, free=False)
        self._has_snapped, self._entering = True, None
        return bool((low | high).any())

    def free_basic_rows(self) -> bool:
        """Free rows until they can cancel the imbalance and determine b. False if none can.

        It first measures `imbalance`, in which an entry that is only rounding counts as 0.
        """
        box, E = self._box, self._box.E
        imbalance, sizes = box.imbalance(self.a)
        # No float point need meet a total exactly, while equal and opposite terms do cancel.
        noise = EPS * sizes * (4 if box.totals.any() or len(box.totals) > 1 else 1 / 4)
        self.imbalance = imbalance = np.where(np.abs(imbalance) > noise, imbalance, 0.0)
        for _ in range(len(imbalance) if imbalance.any() else 0):
            # What the free rows cannot cancel is a direction in which they leave u undetermined.
            on_free = E[self.free].T
            if len(imbalance) > 1:
                left = imbalance - on_free @ np.linalg.lstsq(on_free, imbalance, rcond=None)[0]
            else:  # Any free row that enters the one equality can cancel all of it.
                left = imbalance * (not on_free.any())
            left[np.abs(left) <= _NEGLIGIBLE * np.abs(imbalance).max()] = 0.0
            if (np.abs(left) <= noise.max()).all():
                break
            if not self._free_last_satisfied(-left / np.abs(left).max()):
                return False
        if not E[self.free, -1].any() and E[:, -1].any():  # No free row determines b.
            along_b = np.eye(E.shape[1])[-1]
            if not self._free_last_satisfied(along_b):
                self._free_last_satisfied(-along_b)
        return True

    def _free_last_satisfied(self, direction: Floats) -> bool:
        """Free a held row whose multiplier can move so as to push Eᵀa along a direction, if any.

        As the unpenalised variables u move that way, each such row's shortfall passes 0, and from
        there on it meets its KKT condition. The row that is freed is the last to do so.
        """
        box, a = self._box, self.a
        rates = box.E @ direction
        rates[self.free | (np.abs(rates) <= _NEGLIGIBLE * (np.abs(box.E) @ np.abs(direction)))] = 0
        able = np.flatnonzero(((rates > 0) & (a < box.upper)) | ((rates < 0) & (a > box.lower)))
        if len(able):
            distances = self._face.shortfalls(a, None)[0][able] / rates[able]
            self._change_face(able[np.argmax(distances)], free=True)
        return len(able) > 0


def _pinned(E: Floats) -> Mask:
    """The rows that cannot move while Eᵀa stays as it is.

    They are those whose *leverage*, the diagonal entry of the projection EE⁺, is 1.
    """
    return np.asarray((E * np.linalg.pinv(E).T).sum(axis=1) > 1 - _LEVERAGE_ERROR)
