"""Which of a solution's multipliers follow a small change in the problem, and which stay.

A *row* here is a term of the form, or one of the user's constraints. Each has a point φ, the
coefficients F of the free variables u, a *score* w·φ + F·u and a signed multiplier α. Then
w = Σαφ and Fᵀα = 0. A constraint Gw + Hu ≤ h has φ = G, F = H and α = −ν.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexsvm.certificate.dual_set import DualSet
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.primal_point import room_of
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, Mask
from convexsvm.numerics.duplicates import first_copies
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import is_ramp, weighted

# Correctness: each is relative to a typical margin, or to the largest multiplier.
_TIED = 1e-9  # So near a corner or a bound is on it.
_ROUGHEST = 1e-7  # A solution that breaks a KKT condition by more does not show its roles.
_JUMP = 0.01  # A curvature that changes by this share across a tie is not continuous there.


@dataclass(frozen=True, eq=False)
class Roles:
    """Arrays with an entry for each row. A constraint's are on a term's scale.

    Attributes:
        signs: α is this times the multiplier a.
        a, lower, upper: The multiplier and its bounds.
        copies: The first row with the same point, sign and target.
        excess: How far the margin is beyond the corner, or the room that a constraint has.
        free: The multiplier is strictly between its bounds, so the score stays as it is. Copies are
            judged by their sums.
        held: It is on a bound, and stays there. A row of a smooth loss is neither free nor held.
        clearing: ±1: the way a held row's score may leave the margin with no change of role.
        undecided: It is held, and is on the margin too. Or a smooth loss changes its
            curvature there. Such a row has one role if it is pushed, and another if it is pulled.
        curvatures: cℓ″, by which a smooth loss's α falls as the score rises. Otherwise 0.
        rates: The derivative of α in the row's cost, at a fixed score. It is 0 for a free row.
    """

    signs: Floats
    a: Floats
    lower: Floats
    upper: Floats
    copies: Indices
    excess: Floats
    free: Mask
    held: Mask
    clearing: Floats
    undecided: Mask
    curvatures: Floats
    rates: Floats


def roles_of(form: Form, verdict: Verdict, sizes: Floats) -> Roles:
    """The roles in an exact solution, once each constraint is divided by its size."""
    n, loss, margins = form.n, form.loss, verdict.margins
    count = n + len(sizes)
    identities = [form.originals, form.y, form.goals]
    copies = np.append(first_copies(np.column_stack(identities)), np.arange(n, count))
    box, scales = DualSet.of(form), np.append(np.ones(n), sizes)
    own = scales * verdict.multipliers, scales * box.lower, scales * box.upper
    a, lower, upper = (np.bincount(copies, each)[copies] for each in own)  # Copies act as one row.
    room = room_of(form, verdict.classifier, margins)[0] if len(sizes) else np.zeros(0)
    excess = np.append(margins.values - form.corner, room / sizes)

    has_corner = np.append((form.costs > 0) & is_ramp(loss), np.ones(len(sizes), bool))
    least = _TIED * np.minimum(upper - lower, np.abs(a).max())
    above_lower, below_upper = has_corner & (a - lower > least), has_corner & (upper - a > least)
    wrong = np.maximum(excess * above_lower, -excess * below_upper).max() / form.margin_unit
    if wrong > _ROUGHEST or not (is_ramp(loss) or verdict.certificate.proves(_TIED)):
        raise InputError(
            "The solution is not exact enough to show which rows are on the margin. Solve with the "
            "default tol and refine, and scale the features."
        )
    band = (_TIED + 2 * wrong) * form.margin_unit + np.append(margins.error, 0 * sizes)
    free, full = above_lower & below_upper, above_lower & ~below_upper
    held = has_corner & ~free
    undecided = held & (np.abs(excess) <= band)

    curvatures, slopes = np.zeros((2, count))
    terms = form.training
    if is_ramp(loss):  # A row of weight 0 has no multiplier to tell its role by.
        slopes[terms] = -loss.steepness * (full | (~has_corner & (excess < -band)))[terms]
    else:
        m, costs = margins.values[terms], form.costs[terms]
        slopes[terms] = loss.subgradient(m)
        # The margins are off by about as much as they disagree with the multipliers.
        mismatch = np.abs(own[0][terms] + weighted(slopes[terms], costs))[costs > 0]
        band += 2 * (mismatch / costs[costs > 0]).max() / loss.curvature(m).max(initial=_TIED)
        left, right = (weighted(loss.curvature(m + side * band[terms]), costs) for side in (-1, 1))
        undecided[terms] = np.abs(left - right) > _JUMP * (left + right)
        curvatures[terms] = np.minimum(left, right)
        if loss.corner is not None:
            slopes[np.abs(excess) <= band] = 0.0
    signs = np.append(form.y, -np.ones(len(sizes)))
    clearing, rates = np.where(full, -signs, signs), -signs * slopes
    return Roles(signs, *own, copies, excess, free, held, clearing, undecided, curvatures, rates)
