"""The best values of the free variables, for a given w.

Given w, the objective is a convex function of b and the level r. Its least value over r is still
convex in b, so the best b that the constraints allow is the allowed one nearest to the best of all.
The constraints' auxiliary variables cost nothing, and only have to be feasible.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.certificate.margins import Margins, measure
from convexsvm.certificate.primal_point import room_of
from convexsvm.numerics.arrays import EPS, Floats, Mask
from convexsvm.numerics.threads import linprog
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp, weighted

_BISECTIONS = 70  # Enough to narrow the first bracket to a rounding of the largest margin.

# Tuning: the certificate checks whatever comes of these.
_PRICE_OF_ROOM = 1e5  # Beside that of moving a variable by as much.
_CLEARANCE = 64  # The room that a kernel model's constraints should have, in rounding errors.
_FAR = 1e12  # A constraint with room for so many rounding errors is out of reach of the last step.


def best_shifts(form: Form, margins: Floats) -> tuple[float, float]:
    """The interval of changes to b that minimise the loss.

    For a hard margin, the changes that keep every margin at 1 or more; if there are none, the one
    that makes the smallest margin largest. The user's constraints are not looked at.
    """
    if not form.intercept:
        return 0.0, 0.0
    if not form.hard:
        return _best_moves(form, margins, form.y, float(form.q[-1]))
    corners = (form.y * (form.corner - margins))[form.training]
    positive = form.y[form.training] > 0
    low, high = float(corners[positive].max()), float(corners[~positive].min())
    middle = (low + high) / 2
    return (low, high) if low <= high else (middle, middle)


def best_lifts(form: Form, margins: Floats, sign: float) -> tuple[float, float]:
    """The interval of changes to the margins of one sign that minimise a ν problem's objective.

    The margins of the two signs move independently, by r + b and by r − b, and each has half of
    the level's cost. The sign 0 moves all the margins together, at the whole cost.
    """
    price = float(form.q[0]) / (2 if sign else 1)
    return _best_moves(form, margins, (form.y != -sign).astype(float), price)


def _best_moves(form: Form, margins: Floats, rates: Floats, price: float) -> tuple[float, float]:
    """The interval of s that minimise price·s + Σcⱼ·ℓ(mⱼ + s·rates[j]). A rate is 0 or ±1."""
    if not is_ramp(form.loss):
        move = _root_of_slope(form, margins, rates, price)
        return move, move
    # Each term's loss has a corner at the move that puts it on the margin.
    corners = rates * (form.corner - margins)
    costs = form.multiplier_range[1] * np.abs(rates)
    return _lowest_stretch(corners, costs, float(costs[rates > 0].sum()), price)


def _lowest_stretch(
    corners: Floats, costs: Floats, fall: float, price: float
) -> tuple[float, float]:
    """Where a function is least whose slope starts at price − fall, and gains each corner's cost.

    If that stretch has no end on one side, it is cut off at the first or the last corner.
    """
    order = np.flatnonzero(costs)
    order = order[np.argsort(corners[order])]
    tie = 4 * EPS * math.sqrt(len(costs)) * fall  # A slope this near to 0 is taken for 0.
    ends = np.searchsorted(np.cumsum(costs[order]), [fall - price - tie, fall - price + tie])
    first, final = order[np.minimum(ends, len(order) - 1)]
    return float(corners[first]), float(corners[final])


def _root_of_slope(form: Form, margins: Floats, rates: Floats, price: float) -> float:
    """The move at which the objective stops falling, by bisection."""
    high = 64 * (form.margin_unit + float(np.abs(margins).max()))
    low = -high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        slopes = weighted(form.loss.subgradient(margins + rates * middle), form.costs)
        if np.clip(slopes, -1e200, 1e200) @ rates + price < 0:
            low = middle
        else:
            high = middle
    return high


def allowed_shifts(form: Form, classifier: Classifier, margins: Margins) -> tuple[float, float]:
    """The interval of changes to b that the user's constraints allow."""
    if form.constraints is None or not form.constraints.involve_intercept:
        return -math.inf, math.inf
    if not form.certifiable:
        return 0.0, 0.0
    affine = form.affine
    rows = affine.g != 0
    limits = room_of(form, classifier, margins)[0][rows] / affine.g[rows]
    lower, upper = (affine.equality[rows] | (sign * affine.g[rows] > 0) for sign in (-1, 1))
    return float(limits[lower].max(initial=-math.inf)), float(limits[upper].min(initial=math.inf))


def completed(
    form: Form, coefficients: Floats, offset: float | None, level: float | None
) -> Classifier:
    """The classifier with these coefficients, and the best of each free variable that is None."""
    free = np.zeros(form.n_free)
    free[0] = level or 0.0
    free[-1] = offset or 0.0
    model = Classifier(coefficients, 0.0)
    finds_level = form.has_level and level is None
    movable = np.arange(form.n_free) >= form.has_level
    movable[-1] = offset is None and form.intercept

    if movable[-1]:
        margins = measure(form, model.with_free(free)).values
        if finds_level:  # The margins of the two signs move independently, by r + b and by r − b.
            lifts = [sum(best_lifts(form, margins, sign)) / 2 for sign in (1, -1)]
            margins = margins + max(sum(lifts) / 2, form.least_free[0])
        free[-1] = sum(best_shifts(form, margins)) / 2
    if form.affine.H[:, movable].any():
        for fine in (False, True):
            free[movable] += _step_inside(form, model.with_free(free), movable, fine=fine)
    if finds_level:
        margins = measure(form, model.with_free(free)).values
        free[0] = max(sum(best_lifts(form, margins, 0)) / 2, form.least_free[0])
    return model.with_free(free)


def _boundaries(form: Form, model: Classifier) -> tuple[Floats, Floats, Floats, Mask]:
    """For the constraints and hard margins: H, the room, its error, and which are equalities."""
    margins = measure(form, model)
    room, error = room_of(form, model, margins)
    hard = form.costs == np.inf
    return (
        np.vstack([form.affine.H, -form.E[hard]]),
        np.append(room, margins.values[hard] - 1),
        np.append(error, margins.error[hard]),
        np.append(form.affine.equality, np.zeros(hard.sum(), bool)),
    )


def _step_inside(form: Form, model: Classifier, movable: Mask, *, fine: bool) -> Floats:
    """The change δ in the movable variables that meets the constraints, with the least in b.

    A linear program: minimise |δ| − price·t subject to Hδ + t·units ≤ room and t ≤ most.
    A solver's tolerance is far above rounding, so a second, `fine` step has rounding as its unit.
    """
    H, room, errors, equality = _boundaries(form, model)
    sizes = np.abs(H) @ np.abs(model.free) + np.abs(room)
    errors = errors + EPS * sizes
    rows = H[:, movable].any(axis=1) & ((room <= _FAR * errors.max()) | (not fine))
    H, room, equality = H[rows][:, movable], room[rows], equality[rows]
    scale = float((errors if fine else sizes)[rows].max(initial=0.0))
    if scale == 0:
        return np.zeros(H.shape[1])
    units = np.maximum(errors[rows] / scale, 1e-3) if fine else np.ones(len(H))
    most = _CLEARANCE if fine and not form.linear else 0.0
    # An equality is two inequalities, which close in on it as t rises to its limit.
    units = np.where(equality, units / _CLEARANCE, units)
    leeway = most * units * equality
    H, units = np.vstack([H, -H[equality]]), np.append(units, units[equality])
    limits = np.append(leeway + room / scale, (leeway - room / scale)[equality])
    prices = ((np.arange(form.n_free) == form.n_free - 1) | fine)[movable]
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
