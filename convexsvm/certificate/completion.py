"""The best values for the free variables that a model leaves out.

Given w, the objective is a convex function of b and the level r. Its least value over r is still
convex in b, so the best b that the constraints allow is the allowed one nearest to the best of all.
The constraints' auxiliary variables cost nothing, and only have to be feasible.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.intercept import best_lifts, best_shifts
from convexsvm.certificate.margins import measure
from convexsvm.certificate.primal_point import room_of
from convexsvm.numerics.arrays import EPS, Floats, Mask
from convexsvm.numerics.interrupts import linprog
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Tuning: the certificate checks whatever comes of these.
_PRICE_OF_ROOM = 1e5  # Beside that of moving a variable by as much.
_CLEARANCE = 64  # The room that a kernel model's constraints should have, in rounding errors.
_FAR = 1e12  # A constraint with room for so many rounding errors is out of reach of the last step.


def completed(
    instance: Form, coefficients: Floats, offset: float | None, level: float | None
) -> Classifier:
    """The classifier with these coefficients, and the best of each free variable that is None."""
    free = np.zeros(instance.n_free)
    free[0] = level or 0.0
    free[-1] = offset or 0.0
    model = Classifier(coefficients, 0.0)
    finds_level = instance.has_level and level is None
    movable = np.arange(instance.n_free) >= instance.has_level
    movable[-1] = offset is None and instance.intercept

    if movable[-1]:
        margins = measure(instance, model.with_free(free)).values
        if finds_level:  # The margins of the two signs move independently, by r + b and by r − b.
            lifts = [sum(best_lifts(instance, margins, sign)) / 2 for sign in (1, -1)]
            margins = margins + _allowed_level(instance, sum(lifts) / 2)
        free[-1] = sum(best_shifts(instance, margins)) / 2
    if instance.affine.H[:, movable].any():
        for fine in (False, True):
            free[movable] += _step_inside(instance, model.with_free(free), movable, fine=fine)
    if finds_level:
        margins = measure(instance, model.with_free(free)).values
        free[0] = _allowed_level(instance, sum(best_lifts(instance, margins, 0)) / 2)
    return model.with_free(free)


def _allowed_level(instance: Form, level: float) -> float:
    """A tube's half-width is never negative."""
    return max(level, 0.0) if instance.regression else level


def _boundaries(instance: Form, model: Classifier) -> tuple[Floats, Floats, Floats, Mask]:
    """For the constraints and hard margins: H, the room, its error, and which are equalities."""
    margins = measure(instance, model)
    room, error = room_of(instance, model, margins)
    hard = instance.costs == np.inf
    return (
        np.vstack([instance.affine.H, -instance.free_coefficients[hard]]),
        np.append(room, margins.values[hard] - 1),
        np.append(error, margins.error[hard]),
        np.append(instance.affine.equality, np.zeros(hard.sum(), bool)),
    )


def _step_inside(instance: Form, model: Classifier, movable: Mask, *, fine: bool) -> Floats:
    """The change δ in the movable variables that meets the constraints, with the least in b.

    A linear program: minimise |δ| − price·t subject to Hδ + t·units ≤ room and t ≤ most.
    A solver's tolerance is far above rounding, so a second, `fine` step has rounding as its unit.
    """
    H, room, errors, equality = _boundaries(instance, model)
    sizes = np.abs(H) @ np.abs(model.free) + np.abs(room)
    errors = errors + EPS * sizes
    rows = H[:, movable].any(axis=1) & ((room <= _FAR * errors.max()) | (not fine))
    H, room, equality = H[rows][:, movable], room[rows], equality[rows]
    scale = float((errors if fine else sizes)[rows].max(initial=0.0))
    if scale == 0:
        return np.zeros(H.shape[1])
    units = np.maximum(errors[rows] / scale, 1e-3) if fine else np.ones(len(H))
    most = _CLEARANCE if fine and not instance.linear else 0.0
    # An equality is two inequalities, which close in on it as t rises to its limit.
    units = np.where(equality, units / _CLEARANCE, units)
    leeway = most * units * equality
    H, units = np.vstack([H, -H[equality]]), np.append(units, units[equality])
    limits = np.append(leeway + room / scale, (leeway - room / scale)[equality])
    prices = ((np.arange(instance.n_free) == instance.n_free - 1) | fine)[movable]
    result = linprog(
        np.concatenate([prices, prices, [-_PRICE_OF_ROOM]]),
        np.column_stack([H, -H, units]),
        limits,
        bounds=[(0, None)] * (2 * len(prices)) + [(None, most)],
    )
    if result.x is None:
        return np.zeros(len(prices))
    rises, falls = np.split(result.x[:-1], 2)
    return np.asarray(scale * (rises - falls))
