"""The intercepts that are best for a given w."""

import math
from dataclasses import replace

import numpy as np

from convexsvm.certificate.margins import Margins
from convexsvm.certificate.primal_point import room_of
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import is_ramp, weighted

_BISECTIONS = 70  # Enough to narrow the first bracket to a rounding of the largest margin.


def best_shifts(instance: Form, margins: Floats) -> tuple[float, float]:
    """The interval of changes to b that minimise the loss.

    For a hard margin, the changes that keep every margin at 1 or more; if there are none, the one
    that makes the smallest margin largest. The user's constraints are not looked at.
    """
    if not instance.intercept:
        return 0.0, 0.0
    if not is_ramp(instance.loss):
        shift = _root_of_slope(instance, margins)
        return shift, shift
    # Each row's loss has a corner at the change that puts the row on the margin.
    corners = (instance.y * (instance.corner - margins))[instance.training]
    positive = instance.y[instance.training] > 0
    if instance.hard:
        low = float(corners[positive].max())
        high = float(corners[~positive].min())
        middle = (low + high) / 2
        return (low, high) if low <= high else (middle, middle)
    costs = instance.multiplier_range[1][instance.training]
    return _lowest_stretch(corners, costs, float(costs[positive].sum()), instance.offset_cost)


def best_lifts(instance: Form, margins: Floats, sign: float) -> tuple[float, float]:
    """The interval of changes to the margins of one sign that minimise a ν problem's objective.

    The margins of the two signs move independently, by r + b and by r − b, and each has half of
    the level's cost. The sign 0 moves all the margins together, at the whole cost.
    """
    assert instance.level_cost is not None
    costs = instance.costs * (instance.y != -sign)
    price = instance.level_cost / 2 if sign else instance.level_cost
    # That is the best intercept of a problem whose signs are all +1, and whose b has that price.
    one_sided = replace(instance, y=np.ones(instance.n), costs=costs, offset_cost=price)
    return best_shifts(one_sided, margins)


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


def _root_of_slope(instance: Form, margins: Floats) -> float:
    """The change in b at which the objective stops falling, by bisection."""
    high = 64 * (instance.margin_unit + float(np.abs(margins).max()))
    low = -high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        slopes = weighted(instance.loss.subgradient(margins + instance.y * middle), instance.costs)
        if np.clip(slopes, -1e200, 1e200) @ instance.y + instance.offset_cost < 0:
            low = middle
        else:
            high = middle
    return high


def allowed_shifts(instance: Form, classifier: Classifier, margins: Margins) -> tuple[float, float]:
    """The interval of changes to b that the user's constraints allow."""
    if instance.constraints is None or not instance.constraints.involve_intercept:
        return -math.inf, math.inf
    if not instance.certifiable:
        return 0.0, 0.0
    affine = instance.affine
    rows = affine.g != 0
    limits = room_of(instance, classifier, margins)[0][rows] / affine.g[rows]
    lower, upper = (affine.equality[rows] | (sign * affine.g[rows] > 0) for sign in (-1, 1))
    return float(limits[lower].max(initial=-math.inf)), float(limits[upper].min(initial=math.inf))
