"""Estimates of how much one score changes without each training row.

A derivative is a poor guide to that. A row's whole α is enough to take others on and off the
margin, and with d + 1 free rows the derivative in every weight is 0.

Steps
    1. Choose the *near* rows, which may change their roles. Every other row keeps its own.
    2. Put each near row on a spring, so that λ = force − spring·g. The system is then linear, and
       is the same for every removal.
    3. Find the forces that turn each spring's λ into one that the row's loss allows, by
       Douglas-Rachford splitting, which is ADMM. All removals go together, one to a column.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix
from convexsvm.what_if.response import Linearised

# Tuning:
_MOST_NEAR = 150  # Of the free or smooth rows, and again of the held ones.
_MOST_ITERATED = 1000  # The other removals keep the estimate that the springs alone give.
_STIFFNESS = 2.0  # The typical multipliers that a spring takes up over one margin.
_REACH = 0.2  # In margins. At this distance from the margin, a spring is half as stiff.
_ROUNDS = 100
_RELAXATION = 0.8


def estimated_changes(system: Linearised, X: Matrix) -> Floats:
    """For each training row, about how much the score at the one row of X changes without it."""
    form, roles = system.form, system.roles
    point = system.points_at(X), np.eye(form.n_free)[-1:] * form.intercept
    alpha, smooth = roles.signs * roles.a, roles.curvatures > 0
    rows = np.arange(len(alpha))
    owners = np.where(rows < form.training.stop, rows % form.n_samples, -1)

    leverage = alpha * system.respond(*point).multipliers[0]
    near = np.append(
        _least(-np.abs(leverage), roles.free | smooth, _MOST_NEAR),
        _least(np.abs(roles.excess), roles.held, _MOST_NEAR),
    )
    is_near = np.isin(rows, near)
    typical = np.abs(alpha).sum() / (np.count_nonzero(alpha) or 1) or 1.0
    unit = form.margin_unit
    stiffness = _STIFFNESS * typical / unit / (1 + (roles.excess / unit / _REACH) ** 2)
    springs = np.where(is_near & ~smooth, stiffness, roles.curvatures)
    sprung = system.with_roles(replace(roles, free=roles.free & ~is_near, curvatures=springs))

    # By symmetry, these are how a force on any row changes the near rows' scores, and ours.
    on_near = sprung.respond_to_rows(1.0 * (near[:, None] == rows)).scores
    on_score = sprung.respond(*point).scores[0]
    pulls = np.where(is_near, 0.0, -alpha)  # A near row loses its α by having bounds of 0 instead.
    changes = pulls * on_score
    priority = np.where(is_near, np.inf, np.abs(changes))
    removed = _least(-priority, (alpha != 0) & (owners >= 0), _MOST_ITERATED)

    gone = owners[near, None] == owners[removed]
    lower, upper = (np.where(gone, 0.0, each[near, None]) for each in (roles.lower, roles.upper))
    signs, a, spring = roles.signs[near, None], roles.a[near, None], springs[near, None]
    direct, coupling = pulls[removed] * on_near[:, removed], on_near[:, near]
    forces = np.zeros(gone.shape)
    for _ in range(
        _ROUNDS
    ):  # In terms of the change in a, reflect about the system, then the loss.
        reflected = signs * (forces - 2 * spring * (direct + coupling @ forces))
        allowed = np.where(
            smooth[near, None], reflected / 2, reflected - spring * roles.excess[near, None]
        )
        allowed = np.clip(a + allowed, lower, upper) - a
        forces += _RELAXATION * (signs * (2 * allowed - reflected) - forces)
    changes[removed] += on_score[near] @ forces

    # A force on a free row does nothing, so those that are not near are scaled like those that are.
    known, others = roles.free & is_near & (owners >= 0), roles.free & ~is_near
    squares = leverage[known] @ leverage[known] or 1.0
    changes[others] = leverage[others] * (leverage[known] @ changes[known]) / squares
    return np.bincount(owners[owners >= 0], changes[owners >= 0]) + 0.0


def _least(values: Floats, among: Mask, count: int) -> Indices:
    """The rows of a mask that have the least values."""
    rows = np.flatnonzero(among)
    return rows[np.argsort(values[rows], kind="stable")[:count]]
