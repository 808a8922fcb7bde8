"""The active-set method, which solves the equations of the rows on the margin directly.

It is exact, and quick from a good start, so it refines the answers of the other engines.

Problem
    The dual of the hinge, with the symbols of engines/base.py:

        maximise Σaᵢ − ½‖Σaᵢyᵢφ(xᵢ)‖²   subject to   0 ≤ aᵢ ≤ cᵢ  and  Σyᵢaᵢ = 0.

    The equality is absent if there is no intercept. The code takes any standard form
    (standard_form.py), where each 1 is a goal, and each free variable has an equality.

Symbols
    held row    one whose multiplier is fixed at 0 or at cᵢ. The others are free
    face        the part of the feasible set on which the held multipliers keep their values
    shortfall   1 − mᵢ. At the optimum it is 0 on a free row, at most 0 on a row held at 0, and at
                least 0 on a row held at cᵢ. These are the KKT conditions
    z           all the multipliers, in the code. Their equalities are Eᵀz = q
    imbalance   Eᵀz − q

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
      rows cannot cancel it, or none involves b, a row that can is freed.
    - The KKT system may be singular. The face then gives the shortest step, or a ray.
    - A step is repeated on the same face while that halves the error (*iterative refinement*).
    - A row that is freed and at once held again is barred until z moves, which prevents cycling.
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
_LEVERAGE_ERROR = 1e-13

# Tuning: later steps undo any harm that these do. Sizes are relative to the largest multiplier.
_MOST_LEAPS = 4  # Steps that may pass several bounds at once.
_LARGEST_OVERSHOOT = 1e-3  # How far such a step may pass a bound.
_NEAR_BOUND = 1e-9  # A multiplier this near to a bound is tried on it.


class Face(Protocol):
    """The primal point that goes with the multipliers, and the KKT system of the free rows."""

    def shortfalls(self, multipliers: Floats, rows: Indices | None) -> tuple[Floats, Floats]:
        """tᵢ − mᵢ for some rows or all, and the level below which that is rounding."""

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
    z = np.clip(multipliers, box.lower, box.upper)
    free = box.interior(z)
    barred = box.lower == box.upper
    entering: int | None = None  # The row that step 3 freed last.
    leaps_left = _MOST_LEAPS
    snapped = False
    steps_on_face = 0
    last_error = math.inf
    # No float point need meet a total exactly, while equal and opposite terms do cancel.
    balanced = EPS * (4 if box.totals.any() or len(box.totals) > 1 else 1 / 4)

    for _ in range(limit):
        if run.exhausted():
            break
        imbalance, size = box.imbalance(z)
        imbalance[~(np.abs(imbalance) > balanced * size)] = 0.0
        n_free = np.count_nonzero(free)
        if not _free_anchors(face, box, z, free, imbalance, balanced * size):
            break
        if np.count_nonzero(free) > n_free:
            steps_on_face = 0
        rows = np.flatnonzero(free)
        shortfalls, noise = face.shortfalls(z, rows)
        error = float(np.abs(shortfalls / noise).max(initial=0.0))
        worth_repeating = error > 1 and (steps_on_face == 1 or error < last_error / 2)

        if steps_on_face == 0 or worth_repeating:
            # Step 1: solve the KKT system of the free rows.
            run.iterations += 1
            step, best_length = face.direction(z, rows, shortfalls, noise, imbalance)

            # Step 2: move as far as the bounds allow, and hold the rows that meet one.
            bounds, lengths = _ratio_test(box, z, rows, step)
            if not (lengths.all() or imbalance.any()):  # Rounding may push a row into its bound.
                lengths[_pinned(box.E[rows])] = np.inf
            length = min(best_length, float(lengths.min(initial=np.inf)))
            if math.isinf(length):
                ray = np.zeros(len(z))
                ray[rows] = step
                return Outcome(z, False, ray)
            if best_length == 1 and length < 1 and leaps_left > 0 and entering is None:
                # Near the optimum it is quicker to pass several bounds at once and clip.
                overshoot = np.abs((z[rows] + step - bounds)[lengths < 1]).max()
                if overshoot <= _LARGEST_OVERSHOOT * np.abs(z[rows]).max():
                    length = 1.0
                    leaps_left -= 1
            blocked = lengths <= length
            z[rows] = np.where(blocked, bounds, z[rows] + length * step)
            z[rows] = np.clip(z[rows], box.lower[rows], box.upper[rows])
            face.advance(length)
            free[rows[blocked]] = False
            steps_on_face = 0 if blocked.any() else steps_on_face + 1
            last_error = error
            if entering is not None and length > 0:
                barred = box.lower == box.upper
            elif entering is not None and not free[entering]:
                barred[entering] = True  # Its violation was rounding; freeing it again would cycle.
            continue

        # Step 3: the free rows are on the margin, so free the worst violator.
        shortfalls, noise = face.shortfalls(z, None)
        violations = np.where(z == box.lower, shortfalls, -shortfalls) - _NOISE_MARGIN * noise
        violations[free | barred] = 0.0
        if violations.max() > 0:
            entering = int(np.argmax(violations))
            free[entering] = True
        elif not snapped and _snap_to_bounds(box, z, free):
            snapped = True
            entering = None
        else:
            return Outcome(z, True)
        steps_on_face = 0
    return Outcome(z, False)


def _pinned(E: Floats) -> Mask:
    """The rows that cannot move while Eᵀz stays as it is. They are those with a leverage of 1."""
    return np.asarray((E * np.linalg.pinv(E).T).sum(axis=1) > 1 - _LEVERAGE_ERROR)


def _ratio_test(box: DualSet, z: Floats, rows: Indices, step: Floats) -> tuple[Floats, Floats]:
    """The bound towards which each free multiplier moves, and the step length that reaches it."""
    bounds = np.where(step > 0, box.upper[rows], box.lower[rows])
    lengths = np.full(len(rows), np.inf)
    with np.errstate(over="ignore"):
        np.divide(bounds - z[rows], step, out=lengths, where=step != 0)
    return bounds, lengths


def _free_anchors(
    face: Face, box: DualSet, z: Floats, free: Mask, imbalance: Floats, noise: Floats
) -> bool:
    """Free rows until they can cancel the imbalance and determine b. False if they never can."""
    E = box.E
    for _ in range(len(imbalance) if imbalance.any() else 0):
        # What the free rows cannot cancel is also a direction in which they leave u undetermined.
        on_free = E[free].T
        if len(imbalance) > 1:
            left = imbalance - on_free @ np.linalg.lstsq(on_free, imbalance, rcond=None)[0]
        else:
            left = imbalance * (not on_free.any())
        left[np.abs(left) <= _NEGLIGIBLE * np.abs(imbalance).max()] = 0.0
        if (np.abs(left) <= noise.max()).all():
            break
        anchor = _anchor(face, box, z, free, -left / np.abs(left).max())
        if anchor is None:
            return False
        free[anchor] = True
    if not E[free, -1].any() and E[:, -1].any():
        for side in (1.0, -1.0):
            anchor = _anchor(face, box, z, free, side * np.eye(1, E.shape[1], E.shape[1] - 1)[0])
            if anchor is not None:
                free[anchor] = True
                break
    return True


def _anchor(face: Face, box: DualSet, z: Floats, free: Mask, direction: Floats) -> int | None:
    """The held row that is the last to be satisfied as u moves along a direction."""
    rates = box.E @ direction
    rates[free | (np.abs(rates) <= _NEGLIGIBLE * (np.abs(box.E) @ np.abs(direction)))] = 0.0
    able = np.flatnonzero(((rates > 0) & (z < box.upper)) | ((rates < 0) & (z > box.lower)))
    if len(able) == 0:
        return None
    return int(able[np.argmax(face.shortfalls(z, None)[0][able] / rates[able])])


def _snap_to_bounds(box: DualSet, z: Floats, free: Mask) -> bool:
    """Hold the multipliers that miss a bound by what may be rounding, and tell if any did.

    This is no cut-off: any that the optimum needs will show as violators, and be freed again.
    """
    near = _NEAR_BOUND * np.abs(z).max()
    inside = box.interior(z)
    low = inside & (z - box.lower <= near)
    high = inside & (box.upper - z <= near) & (box.upper - z < z - box.lower)
    z[low], z[high] = box.lower[low], box.upper[high]
    free[low | high] = False
    return bool((low | high).any())
