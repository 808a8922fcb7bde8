"""From a model that is feasible to rounding, to one that is exactly feasible.

An upper bound is the objective of a feasible model. With a soft margin and no constraints every
model is feasible. Otherwise an exactly feasible one is shown to lie within a known *drift* of the
given one, and the certificate's bounds then hold for both.

- A hard margin alone: (w, b) is scaled up until its smallest margin is certainly 1.
- The user's constraints: floats can seldom meet an equality, or sit exactly on a boundary. The
  constraints that are nearly active, and hard margins near 1, are met in exact arithmetic.
- The same with a kernel, whose values are not floats, so that no arithmetic is exact. An inequality
  must hold by more than its rounding error, which polishing sees to. An equality cannot,
  so a model that meets it is only shown to exist nearby.
- A kernel that is semidefinite only where Σβ = 0: one coefficient moves until that holds.

The file ends with the best values of b and the level for a given w, which complete a model.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.margins import Margins, inner_products, kernel_sums, measure
from convexsvm.numerics import compensated, exact
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Mask,
    Matrix,
    first_copies,
    power_of_two,
    stack_rows,
    to_dense,
)
from convexsvm.numerics.exact import Rationals, exact_combination
from convexsvm.numerics.threads import linprog
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.constraints import AffineRows
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp, weighted

# Correctness: a model may break a constraint by so many roundings of the constraint's terms, and by
# more if its scores are large, up to the limit. Beyond that no nearby model stands in for it.
_ROUNDINGS = 64
_LARGEST_VIOLATION = 1e-11
# Tuning: a hard-margin model that needs more scaling than this is scaled before it is judged.
_SMALL_GROWTH = 1e-12
# Tuning: a constraint this near to its boundary, beside those sizes, is treated exactly.
_NEARLY_ACTIVE = 1e-9
_MOST_SPARE_ROWS = 200  # Inequalities beyond one for each variable, before ties are sought.


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """A model, and what is known of an exactly feasible one (w*, u*) near it.

    Attributes:
        classifier: The given model.
        measured: Its margins, from which a kernel model's norm is found.
        margins: The same, with errors that enclose those of both models.
        growth: w* is (1 + growth)·w, plus the change.
        change: The exact change to (w, u) that the constraints need, if it is known.
        drift: A bound on each entry of that change in w or, with a kernel, on its length.
        u_drift: A bound on each entry of the change in u.
        room: A bound on |h − Gw − Hu| for each constraint, at both models.
        feasible: False if no feasible model was found. The rest then describes the given one.
    """

    classifier: Classifier
    measured: Margins
    margins: Margins
    growth: float = 0.0
    change: Rationals | None = None
    drift: Floats | float = 0.0
    u_drift: Floats | float = 0.0
    room: Floats | float = 0.0
    feasible: bool = True

    def radius(self, norm: float) -> float:
        """A bound on ‖w* − w‖, given one on ‖w‖."""
        return self.growth * norm + float(np.linalg.norm(self.drift))


def scaled_to_feasibility(
    form: Form, classifier: Classifier, margins: Margins
) -> tuple[Classifier, Margins]:
    """A hard-margin classifier scaled so that its smallest margin is about 1, if it can be."""
    least = float(margins.values[form.training].min())
    if not (form.hard and 0 < least < 1 - _SMALL_GROWTH):
        return classifier, margins
    return classifier.scaled(1 / least), margins.scaled(1 / least)


def feasible_primal(form: Form, classifier: Classifier, margins: Margins) -> PrimalPoint | None:
    """An exactly feasible model at or near the classifier, or None if none is found."""
    if (classifier.u < form.least_u).any():
        return None
    if form.hard and form.defects.raised and not _separates_as_given(form, classifier):
        return None
    if form.defects.conditional:
        margins = replace(margins, error=margins.error + _imbalance_error(form, classifier))
    if len(form.affine):
        within = _within_constraints if form.linear else _within_kernel_constraints
        return within(form, classifier, margins)
    if not form.hard:
        return PrimalPoint(classifier, margins, margins)
    least = float(rounding.enclosure(margins.values, margins.error)[0][form.training].min())
    if not least > 0:
        return None
    growth = max(rounding.above(1 / least) - 1, 0.0) if least < 1 else 0.0
    error = margins.error + growth * (np.abs(margins.values) + margins.error)
    enclosing = replace(margins, error=error)
    # With a conditional kernel, the growth must be in the margins from which the norm is found.
    measured = enclosing if form.defects.conditional else margins
    return PrimalPoint(classifier, measured, enclosing, growth)


def _imbalance_error(form: Form, classifier: Classifier) -> float:
    """An error of the margins that covers a model with Σβ = 0, as a conditional kernel needs.

    Take σ = Σβ from one coefficient. With |k| ≤ L², a margin moves by at most |σ|L², and βᵀKβ by at
    most (2Σ|β| + |σ|)·|σ|L². That is within Σ|β| times this error, as `squared_norm` allows.
    """
    excess = abs(math.fsum(classifier.coefficients))
    return rounding.widened(3 * excess * float(form.lengths.max()) ** 2)


def _separates_as_given(form: Form, classifier: Classifier) -> bool:
    """Whether most of each margin is left without the rise of the diagonal.

    A raised diagonal separates any classes, which says nothing of the user's matrix.
    """
    largest = float(np.abs(form.merge_copies(classifier.coefficients)).max())
    return form.defects.raised * largest < 0.5


# How far a model is from feasible


def violation(form: Form, classifier: Classifier, margins: Margins) -> float:
    """The most by which the classifier breaks a hard margin or an affine constraint, or 0."""
    worst = _shortfall(form, margins)
    if len(form.affine) == 0:
        return worst
    room = room_of(form, classifier, margins)[0]
    return max(worst, float(np.where(form.affine.equality, np.abs(room), -room).max()))


def relative_violation(form: Form, classifier: Classifier, margins: Margins) -> float:
    """The same for constraints of any kind, each beside the size of its two sides."""
    worst = _shortfall(form, margins)
    if form.constraints is None:
        return worst
    w = constrained_values(form, classifier, margins)[0]
    return max(worst, form.constraints.violation(w, classifier.offset))


def _shortfall(form: Form, margins: Margins) -> float:
    """By how much the smallest margin is below 1, for a hard margin."""
    return max(1 - float(margins.values[form.training].min()), 0.0) if form.hard else 0.0


def constrained_values(
    form: Form, classifier: Classifier, margins: Margins
) -> tuple[Floats, Floats]:
    """What G acts on, which is w, or else w·φ(x) at the anchors, and a bound on its error."""
    if form.linear:
        return classifier.coefficients, np.zeros(form.d)
    values, errors = inner_products(form, classifier, margins)
    if not classifier.coefficients.any():
        values, errors = np.zeros((2, form.n))
    return values[form.anchors], errors[form.anchors]


def room_of(form: Form, classifier: Classifier, margins: Margins) -> tuple[Floats, Floats]:
    """h − Gw − Hu, and a bound on its error."""
    affine = form.affine
    values, errors = constrained_values(form, classifier, margins)
    vector = np.concatenate([-values, -classifier.u, [1.0]])
    room, sizes = compensated.products_and_sizes(affine.augmented, vector, 0.0)
    error = rounding.compensated_error(room, sizes, len(vector)) * (sizes > 0)
    return room, error if form.linear else error + abs(affine.G) @ errors


# Meeting the constraints exactly


def _score_size(form: Form, classifier: Classifier) -> float:
    """A bound on the sum of the sizes of any score's terms."""
    terms = form.column_magnitudes @ np.abs(classifier.coefficients)
    return float(terms) + abs(classifier.offset)


def _constraint_scales(form: Form, classifier: Classifier) -> Floats:
    """The size of each constraint's terms, against which its violation is measured.

    A weight is known only as well as the scores and the norm can feel it, so a tiny one counts at
    that size and not at its own.
    """
    affine = form.affine
    w = np.abs(classifier.coefficients)
    score_size = _score_size(form, classifier)
    felt = np.minimum(score_size / np.maximum(form.column_magnitudes, 1e-200), np.linalg.norm(w))
    terms = abs(affine.G) @ np.maximum(felt, w) + np.abs(affine.g) * max(score_size, 1.0)
    terms += np.abs(affine.H[:, :-1]) @ (np.abs(classifier.extra) + felt.max())
    terms[affine.bounds] = 0.0
    return np.asarray(terms + np.abs(affine.h))


def _within_constraints(form: Form, classifier: Classifier, margins: Margins) -> PrimalPoint | None:
    """A linear model changed to meet the active constraints exactly, if the rest have room."""
    affine = form.affine
    room, room_error = room_of(form, classifier, margins)
    scales = _constraint_scales(form, classifier)
    broken = np.where(affine.equality, np.abs(room), -room)
    allowed = min(EPS * (_ROUNDINGS + 8 * _score_size(form, classifier)), _LARGEST_VIOLATION)
    if not (broken <= allowed * scales).all():
        return None
    active = affine.equality | (room <= _NEARLY_ACTIVE * scales + room_error)
    rows, equality = affine.augmented[np.flatnonzero(active)], affine.equality[active]
    near = np.zeros(form.n, bool)
    if form.hard:  # A margin of 1 or more is the constraint −y(x·w + b) ≤ −1.
        near = margins.values - margins.error <= 1 + _NEARLY_ACTIVE
        signed = form.y[near, None] * to_dense(form.X[np.flatnonzero(near)])
        of_margins = np.column_stack([signed, form.E[near], np.ones(near.sum())])
        rows = stack_rows([rows, -of_margins])
        equality = np.append(equality, np.zeros(near.sum(), bool))

    change = change_to_meet(rows, equality, classifier.theta, freedom(form))
    if change is None:
        return None
    drift = np.abs(change).astype(float) * (1 + EPS) + rounding.UNDERFLOW * (change != 0)
    moved = abs(affine.augmented) @ np.append(drift, 0.0)
    error = margins.error + float(_reaches(form) @ drift)
    still_met = (room - 2 * (room_error + moved))[~active].min(initial=0.0) >= 0
    lowest = rounding.enclosure(margins.values, error)[0][~near].min(initial=1.0)
    if not still_met or (form.hard and lowest < 1):
        return None
    room = np.abs(room) + room_error + moved
    of_w, of_u = np.split(drift, [form.d])
    enclosing = replace(margins, error=error)
    return PrimalPoint(classifier, margins, enclosing, 0.0, change, of_w, of_u, room)


def _within_kernel_constraints(
    form: Form, classifier: Classifier, margins: Margins
) -> PrimalPoint | None:
    """A kernel model that exists nearby and meets the equalities, if the rest have room for it."""
    affine = form.affine
    room, room_error = room_of(form, classifier, margins)
    tight, equations = equalities_of(affine)
    sizes = abs(affine.G) @ margins.resolution[form.anchors] / EPS + np.abs(affine.h)
    sizes += np.abs(affine.H) @ np.abs(classifier.u)
    if not (np.abs(room) <= _LARGEST_VIOLATION * sizes)[tight].all():
        return None
    distance = _distance_to_equalities(form, equations, (np.abs(room) + room_error)[equations])
    moving = np.asarray(affine.H[equations].any(axis=0))
    moved = room_error + distance * _constraint_lengths(form, moving)
    error = margins.error + distance * (form.lengths + 2)  # A margin has b and perhaps a level too.
    lowest = rounding.enclosure(margins.values, error)[0][form.training].min()
    if not (room >= 2 * moved)[~tight].all() or not distance < math.inf:
        return None
    if form.hard and not lowest >= 1:
        return None
    enclosing, room = replace(margins, error=error), np.abs(room) + moved
    return PrimalPoint(classifier, margins, enclosing, 0.0, None, distance, distance * moving, room)


def _reaches(form: Form) -> Floats:
    """For each weight and then each entry of u, the most that it moves a margin by per unit."""
    return np.append(form.column_magnitudes, np.abs(form.E).max(axis=0))


def freedom(form: Form) -> Floats:
    """For each entry of (w, u), a change that the objective hardly feels, or 0 if it is fixed."""
    reaches = _reaches(form)
    ease = 1 / np.maximum(reaches, 1.0)
    if not form.intercept:
        ease[-1] = 0.0
    # No constraint needs a level to move, and it may have to stay at its bound.
    ease[form.d : -1] *= reaches[form.d : -1] == 0
    return ease


def change_to_meet(rows: Matrix, equality: Floats, theta: Floats, ease: Floats) -> Rationals | None:
    """A small exact change δ such that rows[:, :-1] @ (θ + δ) ≤ rows[:, -1], or None.

    Args:
        equality: Which of the rows must hold with equality.
        ease: How readily each entry of θ should change. One with 0 never does.
    """
    from scipy import sparse

    rows = sparse.csr_array(rows)
    change = np.full(len(theta), Fraction(0))
    room = exact_combination(rows.T.tocsr(), np.append(-theta, 1.0))
    if np.where(equality, room == 0, room >= 0).all():
        return change

    # A row with one entry is a bound on that variable, and needs no equation.
    A = rows[:, :-1]
    lower = np.where(ease > 0, -math.inf, change)
    upper = np.where(ease > 0, math.inf, change)
    single = np.diff(A.indptr) == 1
    for row in np.flatnonzero(single):
        j, factor = A.indices[A.indptr[row]], A.data[A.indptr[row]]
        limit = room[row] / Fraction(factor)
        if equality[row] or factor > 0:
            upper[j] = min(upper[j], limit)
        if equality[row] or factor < 0:
            lower[j] = max(lower[j], limit)
    bounded = np.isin(np.arange(len(theta)), A[single].indices)
    # One that is at a bound moves only as a last resort.
    ease = np.where(bounded, EPS * ease, ease) + rounding.UNDERFLOW

    # Every other row becomes an equation, with a slack variable if it is an inequality.
    if not exact.fits(int(np.count_nonzero(~single)), len(theta)):
        return None
    A, room, equality = A[~single].toarray(), room[~single], equality[~single]
    units = np.abs(A) @ ease + rounding.UNDERFLOW
    if len(A) > len(theta) + _MOST_SPARE_ROWS:  # So many rows can be this near only by a tie.
        equality = equality | (room.astype(float) <= _NEARLY_ACTIVE * units * np.abs(theta).max())
    with_slack = np.flatnonzero(~equality)
    if not exact.fits(len(A), len(theta) + len(with_slack)):
        return None
    slacks = np.zeros((len(A), len(with_slack)))
    slacks[with_slack, np.arange(len(with_slack))] = power_of_two(units[with_slack])
    count = slacks.shape[1]
    found = exact.feasible_change(
        np.column_stack([A, slacks]),
        room,
        np.append(lower, np.full(count, Fraction(0))),
        np.append(upper, np.full(count, math.inf)),
        np.append(ease, np.full(count, 4.0)),
    )
    return None if found is None else found[: len(theta)]


def equalities_of(affine: AffineRows) -> tuple[Mask, Indices]:
    """The rows that must hold with equality, and one of them for each distinct equation.

    Those are the equalities, and the pairs of opposite inequalities, as in |e| ≤ 0.
    """
    from scipy import sparse

    rows = affine.augmented
    same, opposite = np.split(first_copies(sparse.vstack([rows, -rows], format="csr")), 2)
    tight = affine.equality | np.isin(opposite, same)
    equations = np.flatnonzero(tight & (same != opposite))  # Only 0 = 0 is its own opposite.
    first = np.unique(np.minimum(same, opposite)[equations], return_index=True)[1]
    return tight, equations[first]


def _distance_to_equalities(form: Form, rows: Indices, misses: Floats) -> float:
    """A bound on the length of a change in (w, u) that meets these rows, or infinity.

    Constraint k is ψₖ·w + Hₖ·u = hₖ, where ψₖ = Σⱼ Gₖⱼφ(anchorⱼ). If the equalities miss by r, the
    change Σγₖ(ψₖ, Hₖ) with Mγ = r meets them all, where M holds the inner products of the (ψₖ, Hₖ).
    Its squared length is γ·r. Let Y be an approximate inverse of M. If ‖I − YM‖ ≤ ½ in the maximum
    norm, then M is invertible and ‖γ‖ ≤ 2‖Yr‖.

    Args:
        misses: A bound on how far each of them is from being met.
    """
    if not misses.any():
        return 0.0
    M, M_error = _products_of_constraints(form, rows)
    Y = np.linalg.pinv(np.nan_to_num(M), hermitian=True)
    residual = np.abs(np.eye(len(M)) - Y @ M)
    residual += np.abs(Y) @ (M_error + rounding.gamma(len(M) + 1) * np.abs(M))
    if not rounding.widened(float(residual.sum(axis=1).max())) <= 0.5:
        return math.inf
    return rounding.widened(math.sqrt(2 * float((np.abs(Y) @ misses).max() * misses.sum())))


def _constraint_lengths(form: Form, moving: Mask) -> Floats:
    """A bound on the length of each constraint's (ψ, H), in w and the entries of u that move."""
    affine = form.affine
    of_anchors = abs(affine.G) @ form.lengths[form.anchors]
    return np.asarray(of_anchors + np.abs(affine.H[:, moving]).sum(axis=1))


def _products_of_constraints(form: Form, rows: Indices) -> tuple[Floats, Floats]:
    """M for these rows, and a bound on the error of each entry."""
    G, H = to_dense(form.affine.G[rows]), form.affine.H[rows]
    anchors = np.arange(form.n)[form.anchors]
    M, sizes, error = H @ H.T, np.abs(H) @ np.abs(H.T), np.zeros((len(rows), len(rows)))
    for k, weights in enumerate(G):
        sums = kernel_sums(form, np.append(np.zeros(form.training.stop), weights), anchors)
        M[k] += G @ sums.values
        sizes[k] += np.abs(G) @ np.abs(sums.values)
        error[k] = np.abs(G) @ sums.error
    return M, error + rounding.gamma(G.shape[1] + H.shape[1] + 1) * sizes


# The best b and level for a given w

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
    gains = compensated.running_totals(costs[order])
    ends = np.searchsorted(gains, [fall - price - tie, fall - price + tie])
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
    """The classifier with these coefficients, and the best b and level where those are None.

    Given w, the objective is a convex function of b and the level r. Its least value over r is
    still convex in b, so the best b that the constraints allow is the allowed one nearest to the
    best of all. The constraints' auxiliary variables cost nothing, and only have to be feasible.
    """
    u = np.zeros(form.n_unpenalised)
    u[0] = level or 0.0
    u[-1] = offset or 0.0
    model = Classifier(coefficients, 0.0)
    finds_level = form.has_level and level is None
    movable = np.arange(form.n_unpenalised) >= form.has_level
    movable[-1] = offset is None and form.intercept

    if movable[-1]:
        margins = measure(form, model.with_u(u)).values
        if finds_level:  # The margins of the two signs move independently, by r + b and by r − b.
            lifts = [sum(best_lifts(form, margins, sign)) / 2 for sign in (1, -1)]
            margins = margins + max(sum(lifts) / 2, form.least_u[0])
        u[-1] = sum(best_shifts(form, margins)) / 2
    if form.affine.H[:, movable].any():
        for fine in (False, True):
            u[movable] += _step_inside(form, model.with_u(u), movable, fine=fine)
    if finds_level:
        margins = measure(form, model.with_u(u)).values
        u[0] = max(sum(best_lifts(form, margins, 0)) / 2, form.least_u[0])
    return model.with_u(u)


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
    sizes = np.abs(H) @ np.abs(model.u) + np.abs(room)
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
    prices = ((np.arange(form.n_unpenalised) == form.n_unpenalised - 1) | fine)[movable]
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
