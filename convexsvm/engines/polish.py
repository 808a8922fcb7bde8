"""The least change to a model that takes it just clear of some boundaries.

An optimum lies on its active constraints, and a computed one is a little to either side. The
certificate needs it on the right side: to within a few roundings for the linear kernel, and by more
than the scores' rounding error for any other. Likewise a margin that should be at its corner must
not be below it, if it is hard or if the objective is tiny.

Each boundary is a row R·w + H·u ≤ limit. To gain the room δ on all of them at once, solve
(RRᵀ + HHᵀ)γ = δ, and subtract Rᵀγ from w and Hᵀγ from u.


Digits of the multipliers beyond float64, for the linear kernel.

The lower bound needs v = Σαⱼxⱼ − Gᵀν to match w. Where a feature is huge, or C is, the terms of
that sum are so much larger than w that one rounding of α is enough to lose the match. The model is
as good as ever, and only its proof falls short. So each multiplier is given a second float, a *low
part*, which least squares chooses to cancel the mismatch. Repeating that with the mismatch computed
exactly is iterative refinement.


The last small changes to a solution, each of which the judge then checks.

An answer that is right in exact arithmetic can miss the certificate by a rounding, or be one of
many equally good ones. Polishing takes these steps:

1. The multipliers move to a nearby dual-feasible point, and the model inside its bounds.
2. If a whole interval of b is optimal, b moves to its middle. So does a level.
3. A model that just breaks a constraint moves inside it (clearance.py).
4. The point is judged. Multipliers so large that their lower bound is negative are scaled down.
5. (w, b) is scaled up by a few roundings, until margins that should be 1 are not below it.
6. If rounding still stands in the way of a proof, margins and multipliers get more digits, and
   step 5 is taken again. Where scaling cannot lift the margins, clearance.py does.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.certificate.dual_set import DualSet, exact_sums, terms_at
from convexsvm.certificate.free_variables import allowed_shifts, best_lifts, best_shifts
from convexsvm.certificate.judge import Verdict, judge, rejudged, sharpened
from convexsvm.certificate.margins import Margins, measure
from convexsvm.certificate.primal_point import (
    constrained_values,
    equalities_of,
    feasible_primal,
    freedom,
    room_of,
)
from convexsvm.engines.polish_members import CLEARLY_FREE, LARGEST_NUDGE, NARROWEST_INTERVAL
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Mask,
    Matrix,
    scale_columns,
    stack_rows,
    take_rows,
    to_dense,
)
from convexsvm.numerics.exact import rationals
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp

# Tuning: the judge checks whatever comes of these.
_LARGEST_MISS = 1e-7  # Beside the boundary's terms. A model further off is left as it is.
_CLEARANCE = 4  # In rounding errors.
_CLEARANCE_BESIDE_EQUALITIES = 64  # The model that meets those exactly must be clear too.
_RIDGE = 1e-13  # Relative. Boundaries that nearly coincide must not call for a long change.
_MOST_BOUNDARIES = 4000
_MANY_TERMS = 200  # For more, a factorisation would take longer than the solve did.
_LSQR_ACCURACY = 1e-2


def cleared(
    form: Form, classifier: Classifier, margins: Margins, terms: Indices
) -> Classifier | None:
    """The model moved clear of the constraints and of these terms' corners, or None if far off."""
    from scipy import sparse

    affine = form.affine
    tight = affine.equality if form.linear or not affine else equalities_of(affine)[0]
    clearance = _CLEARANCE_BESIDE_EQUALITIES if tight.any() else _CLEARANCE
    constraints, gains = _near_constraints(form, classifier, margins, tight, clearance)
    reach = clearance * float((margins.error + margins.resolution)[terms].max(initial=0.0))
    shortfalls = form.corner - margins.values[terms]
    near = shortfalls >= -2 * reach
    terms, shortfalls = terms[near], shortfalls[near]
    room = np.full(len(terms), reach)
    if form.regression:  # A narrow tube has less room than that, and its middle is then the best.
        opposite = (terms + form.n_samples) % (2 * form.n_samples)
        room = np.clip((margins.values[opposite] - shortfalls) / 2, 0.0, reach)
    if gains is None or shortfalls.max(initial=0.0) > _LARGEST_MISS * form.margin_unit:
        return None
    wanted, ease = np.append(gains, shortfalls + room), freedom(form) ** 2
    if form.linear:
        ease[: form.d] *= _off_bounds(form, classifier.coefficients)
        if len(constraints) == 0 and len(terms) > _MANY_TERMS:
            theta = classifier.theta + _iterated_change(form, terms, wanted, np.sqrt(ease))
            return Classifier.from_theta(theta, form.n_free)
    if not 0 < len(wanted) <= _MOST_BOUNDARIES:
        return None

    of_terms = sparse.csr_array(
        (-form.y[terms], (np.arange(len(terms)), terms)), (len(terms), form.n)
    )
    G = sparse.csr_array(affine.G[constraints])
    R: Matrix
    if form.linear:
        R = stack_rows([G, of_terms @ form.X]) if len(constraints) else of_terms @ form.X
        directions = scale_columns(R, ease[: form.d])
        products = to_dense(directions @ R.T)
    else:
        directions = R = stack_rows(
            [
                sparse.hstack([sparse.csr_array((len(constraints), form.training.stop)), G]),
                of_terms,
            ]
        )
        used = np.unique(R.indices)
        products = R[:, used] @ form.gram().times(used, used, R[:, used].T.tocsr())
    H = np.vstack([affine.H[constraints], -form.E[terms]])
    on_free = H * ease[form.d :]
    products += on_free @ H.T
    factor = cholesky.factorise(products, _RIDGE * np.abs(products.diagonal()))[0]
    gamma = cholesky.solve(factor, wanted)
    w = classifier.coefficients - gamma @ directions
    w = affine.clip(w) if form.linear else w
    return Classifier(w, 0.0).with_free(classifier.free - gamma @ on_free)


def _iterated_change(form: Form, terms: Indices, rises: Floats, scales: Floats) -> Floats:
    """The least change to θ, in these units, that comes near to raising the margins so much.

    The rises are a few roundings, so two digits of the change are enough, and LSQR soon has those.
    """
    from scipy.sparse.linalg import LinearOperator, lsqr

    X, y, E = take_rows(form.X, terms), form.y[terms], form.E[terms]

    def times(change: Floats) -> Floats:
        change = scales * change
        return np.asarray(y * product(X, change[: form.d]) + E @ change[form.d :])

    def transposed_times(weights: Floats) -> Floats:
        return np.asarray(scales * np.append(weighted_sum(X, y * weights), weights @ E))

    A = LinearOperator((len(terms), len(scales)), times, transposed_times, dtype=float)
    size = float(np.abs(rises).max()) or 1.0
    found = lsqr(A, rises / size, atol=_LSQR_ACCURACY / 100, btol=_LSQR_ACCURACY, iter_lim=200)[0]
    return np.asarray(size * scales * found)


def _near_constraints(
    form: Form, classifier: Classifier, margins: Margins, tight: Mask, clearance: float
) -> tuple[Indices, Floats | None]:
    """The constraints that are not well clear, and the room that each must gain, if little."""
    affine = form.affine
    if len(affine) == 0:
        return np.zeros(0, np.intp), np.zeros(0)
    room, error = room_of(form, classifier, margins)
    values = np.abs(constrained_values(form, classifier, margins)[0])
    if not form.linear:
        values = margins.resolution[form.anchors] / EPS
    sizes = abs(affine.G).sum(axis=1) * values.max(initial=0.0) + np.abs(affine.h)
    sizes += np.abs(affine.H).sum(axis=1) * np.abs(classifier.free).max()
    wanted = np.zeros(len(affine))
    if not form.linear:
        wanted = np.where(tight, 0.0, clearance * (error + EPS * sizes))
    misses = np.where(tight, np.abs(room), wanted - room)
    near = tight | (
        room <= 2 * wanted + 16 * np.max(misses / (sizes + 1e-300), initial=0.0) * sizes
    )
    if form.linear:
        near[affine.bounds] = False
    rows = np.flatnonzero(near)
    return rows, (wanted - room)[rows] if (misses <= _LARGEST_MISS * sizes).all() else None


def _off_bounds(form: Form, w: Floats) -> Floats:
    """1 for each weight that can move both ways, and 0 for the others."""
    step = _LARGEST_MISS * np.abs(w).max()
    movable = (form.affine.clip(w + step) > w) & (form.affine.clip(w - step) < w)
    return np.asarray(movable & ((w != 0) | (not form.penalty.l1)), float)


# Tuning: the judge checks whatever comes of these.
_ROUNDS = 3
_NEARLY_MATCHED = 1e-9  # A mismatch, beside its terms, that can be put down to rounding.
_LARGEST_CHANGE = 1e-3  # In a multiplier, as a fraction of its room.
_MOST_FLOPS = 2e9


def low_parts(form: Form, w: Floats, multipliers: Floats, allowed: float) -> Floats | None:
    """Small changes to the free multipliers that bring v to w, or None if rounding is not at fault.

    Args:
        allowed: The gap that is tolerated, on the form's scale.
    """
    l1, l2 = form.penalty.l1, form.penalty.l2
    box = DualSet.of(form)
    alpha = form.y * multipliers[: form.n]
    v, sizes = compensated.combination_and_sizes(
        np.zeros(form.d), (form.X, alpha), (form.affine.G, -multipliers[form.n :])
    )
    # The subgradient of the penalty at w that is nearest to v.
    target = np.where(w == 0, np.clip(v, -l1, l1), l1 * np.sign(w) + l2 * w)
    blur = np.abs(target - v) + 8 * EPS * sizes
    share = allowed / (100 * form.d)
    matters = blur**2 / l2 > share if l2 else np.abs(v) + 1e3 * blur >= l1
    columns = np.flatnonzero(matters & (sizes > 0))
    if len(columns) == 0 or (blur > _NEARLY_MATCHED * sizes)[columns].any():
        return None

    room = np.minimum(multipliers - box.lower, box.upper - multipliers)
    room = np.minimum(room, np.abs(multipliers))
    rows = np.sort(np.argsort(-room)[: min(np.count_nonzero(room), 50 * len(columns) + 200)])
    if not 0 < len(rows) * len(columns) ** 2 < _MOST_FLOPS:
        return None
    system = terms_at(form, box, rows, columns) * room[rows]
    units = np.abs(system).sum(axis=1)
    units[units == 0] = 1.0
    inverse = np.linalg.pinv(system / units[:, None])
    wanted = rationals(np.append(target[columns], 0 * box.totals))
    low = np.zeros(len(multipliers))
    for _ in range(_ROUNDS):
        sums = exact_sums(form, box, [multipliers, low])[
            np.append(columns, form.d + np.arange(form.n_free))
        ]
        low[rows] += room[rows] * (inverse @ ((wanted - sums).astype(float) / units))
    return low if (np.abs(low) <= _LARGEST_CHANGE * room).all() else None


def polish(
    form: Form,
    classifier: Classifier,
    multipliers: Floats,
    tol: float,
    *,
    careful: bool = True,
    low: Floats | None = None,
) -> Verdict:
    """Put a classifier and its multipliers through the header's steps, and have them judged.

    Args:
        careful: Turn to higher precision if rounding could change the verdict.
        low: The multipliers' digits beyond float64, if the engine has them.
    """
    if not np.isfinite(classifier.theta).all():
        raise FloatingPointError("the model overflowed")
    if low is None:
        multipliers = DualSet.of(form).repair(multipliers)
    classifier = tidied(form, classifier)
    margins = measure(form, classifier)

    shifts, offset_range = _to_the_middle(form, classifier, margins, multipliers)
    for index in np.flatnonzero(shifts):
        margins = margins.shifted(form.E[:, index], shifts[index])
    classifier = classifier.with_free(classifier.free + shifts)

    if len(form.affine) and feasible_primal(form, classifier, margins) is None:
        moved = _cleared(form, classifier, margins, form.costs == np.inf)
        classifier, margins = moved or (classifier, margins)

    judged = _with_best_multiple(form, judge(form, classifier, margins, multipliers, low))
    judged = replace(judged, offset_range=offset_range)

    best = _scaled_up(form, judged, tol)
    if not careful or best.certificate.proves(tol):
        return best

    again = _scaled_up(form, in_higher_precision(form, judged, tol), tol)
    again = sharpened(form, again, tol)
    return _off_the_corners(form, best if best.beats(again) else again, tol)


def tidied(form: Form, classifier: Classifier) -> Classifier:
    """The model inside its bounds, and with one coefficient for the two terms of a row."""
    w = classifier.coefficients
    if form.linear:
        w = form.affine.clip(w)
    elif form.terms_per_row > 1:  # The solution keeps their sum, which must not be rounded.
        net = form.by_row(w)[form.sources]
        w = np.where((form.y * net > 0) | (form.sources >= form.n_samples), net, 0.0)
    return Classifier(w, 0.0).with_free(np.maximum(classifier.free, form.least_free))


def unpolished(form: Form, classifier: Classifier, multipliers: Floats) -> Verdict:
    """The verdict on exactly this classifier. Only the multipliers are put in order."""
    multipliers = DualSet.of(form).repair(multipliers)
    verdict = judge(form, classifier, measure(form, classifier), multipliers)
    return _with_best_multiple(form, verdict)


def from_rows(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """The verdict on the linear model with w = Σαᵢxᵢ, if that is certified, or else this one."""
    if form.penalty.l1 or form.hard or not verdict.certificate.proves(tol):
        return verdict
    alpha = form.y * verdict.multipliers[: form.n]
    w = Classifier.from_alpha(form, alpha, 0.0).coefficients
    if np.array_equal(w, verdict.classifier.coefficients):
        return verdict
    classifier = replace(verdict.classifier, coefficients=w)
    other = rejudged(form, verdict, classifier, measure(form, classifier))
    return other if other.certificate.proves(tol) else verdict


def in_higher_precision(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """The verdict on the same classifier, with more digits in its margins and its multipliers."""
    verdict = sharpened(form, verdict, tol)
    has_penalty = form.penalty.l1 or form.penalty.l2
    wanted = form.linear and has_penalty and verdict.dual and not verdict.dual.exact
    if not wanted or verdict.certificate.proves(tol) or math.isinf(verdict.certificate.primal):
        return verdict
    allowed = tol * abs(verdict.certificate.primal) / form.scale
    low = low_parts(form, verdict.classifier.coefficients, verdict.multipliers, allowed)
    if low is None:
        return verdict
    other = judge(form, verdict.classifier, verdict.margins, verdict.multipliers, low)
    return replace(other, offset_range=verdict.offset_range) if other.beats(verdict) else verdict


def _with_best_multiple(form: Form, verdict: Verdict) -> Verdict:
    """Replace multipliers a whose dual value is negative by the multiple s·a that is best.

    For the hinge the dual at s·a is s·gain − s²·(gain − dual), where gain is its linear term.
    """
    dual = verdict.certificate.dual / form.scale
    if not (form.is_l2_hinge and -math.inf < dual < 0) or form.q.any():
        return verdict
    a, nu = np.split(verdict.multipliers, [form.n])
    gain = float(np.sum(a * (form.corner + form.goals)) - nu @ form.affine.h)
    multipliers = verdict.multipliers * (gain / (2 * (gain - dual)) if gain > 0 else 0.0)
    return judge(form, verdict.classifier, verdict.margins, multipliers)


def _to_the_middle(
    form: Form, classifier: Classifier, margins: Margins, multipliers: Floats
) -> tuple[Floats, float]:
    """The change that takes u to the middle of its optimal range, and b's half-width there."""
    a = multipliers[: form.n]
    shifts = np.zeros(form.n_free)
    if not form.intercept or not is_ramp(form.loss):
        return shifts, 0.0
    # A free row lies on the margin, which determines b, or with a level, one of r + b and r − b.
    free = np.minimum(a, form.multiplier_range[1] - a) > CLEARLY_FREE * a.max()
    if free.any() and not form.has_level:
        return shifts, 0.0
    allowed = allowed_shifts(form, classifier, margins)
    narrowest = NARROWEST_INTERVAL * float((margins.error + margins.resolution).min())
    if not form.has_level:
        best = best_shifts(form, margins.values)
        low, high = max(best[0], allowed[0]), min(best[1], allowed[1])
        if high - low <= narrowest and (form.plain_margins or high < low):
            return shifts, 0.0
        shifts[-1] = (low + high) / 2
        return shifts, (high - low) / 2 * (high - low > narrowest)
    plus, minus = (
        (0.0, 0.0) if free[form.y == sign].any() else best_lifts(form, margins.values, sign)
        for sign in (1.0, -1.0)
    )
    shifts[[0, -1]] = (sum(plus) + sum(minus)) / 4, (sum(plus) - sum(minus)) / 4
    half_width = (plus[1] - plus[0] + minus[1] - minus[0]) / 4
    shifts[0] = max(shifts[0], form.least_free[0] - classifier.level(form))
    if not allowed[0] <= shifts[-1] - half_width <= shifts[-1] + half_width <= allowed[1]:
        return 0 * shifts, 0.0
    return shifts, half_width * (2 * half_width > narrowest)


def _off_the_corners(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """What `_scaled_up` does, for a problem whose margins do not scale with the model."""
    if form.plain or form.loss.corner is None or not verdict.dual:
        return verdict
    if verdict.certificate.proves(tol):
        return verdict
    has_no_loss = verdict.multipliers[: form.n] < form.multiplier_range[1]
    moved = _cleared(form, verdict.classifier, verdict.margins, has_no_loss)
    if moved is None:
        return verdict
    other = sharpened(form, rejudged(form, verdict, *moved), tol)
    if form.linear and other.proven_gap < verdict.proven_gap / 2:  # The change had few digits.
        return _off_the_corners(form, other, tol)
    return other if other.beats(verdict) else verdict


def _cleared(
    form: Form, classifier: Classifier, margins: Margins, terms: Mask
) -> tuple[Classifier, Margins] | None:
    """The model that clearance.py finds for these terms, if any, and its margins."""
    moved = cleared(form, classifier, margins, np.flatnonzero(terms))
    if moved is None:
        return None
    moved = tidied(form, moved)
    return moved, measure(form, moved)


def _scaled_up(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """The verdict on (w, b) scaled until no margin is just below 1, if that is better.

    Where the objective is tiny, the loss of a margin one rounding below 1 outweighs all of it.
    """
    margins = verdict.margins
    least = float(margins.values[form.training].min())
    infeasible = form.hard and least < 1 and form.certifiable
    if (verdict.certificate.proves(tol) and not infeasible) or not form.loss.corner:
        return verdict
    has_no_loss = verdict.multipliers[: form.n] < form.multiplier_range[1]
    at_least = (margins.values - margins.error - margins.resolution) / form.corner
    lowest = float(at_least[has_no_loss].min(initial=1.0))
    by_rounding = lowest >= 1 - LARGEST_NUDGE
    if not (0 < lowest < 1 and (by_rounding or infeasible)):
        return verdict
    factor = (1 + 6 * EPS) / lowest
    scaled = rejudged(form, verdict, verdict.classifier.scaled(factor), margins.scaled(factor))
    # The certificate is that of a feasible model, which must then be the one that is returned.
    must_scale = infeasible and 1 - least > min(tol / 4, LARGEST_NUDGE)
    if (
        (must_scale and math.isfinite(scaled.proven_gap))
        or scaled.certificate.proves(tol)
        or scaled.beats(verdict)
    ):
        return scaled
    return verdict
