"""The last small changes to a solution, each of which the judge then checks.

An answer that is right in exact arithmetic can miss the certificate by a rounding, or be one of
many equally good ones. Polishing takes these steps:

1. The multipliers move to a nearby dual-feasible point, and the model inside its bounds.
2. If a whole interval of b is optimal, b moves to its middle. So does a level.
3. A model that just breaks a constraint moves inside it (last_digits.py).
4. The point is judged. Multipliers so large that their lower bound is negative are scaled down.
5. (w, b) is scaled up by a few roundings, until margins that should be 1 are not below it.
6. If rounding still stands in the way of a proof, margins and multipliers get more digits, and
   step 5 is taken again. Where scaling cannot lift the margins, last_digits.py does.

The members of a batch take steps 2, 4 and 5 in compiled code, at the end of this file.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.judge import Verdict, judge, rejudged, sharpened
from convexsvm.certificate.margins import Margins, measure
from convexsvm.certificate.members import certify
from convexsvm.certificate.primal_point import (
    allowed_shifts,
    best_lifts,
    best_shifts,
    feasible_primal,
)
from convexsvm.engines.last_digits import cleared, low_parts
from convexsvm.numerics.arrays import EPS, Floats, Indices, Mask
from convexsvm.numerics.jit import compiled
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp
from convexsvm.problem.terms import Iterates, Terms

# Tuning: the certificate checks whatever comes of these.
_LARGEST_NUDGE = 1e-8  # A margin further below 1 than this is not put down to rounding.
_CLEARLY_FREE = 1e-6  # A multiplier's distance from its bounds, over the largest multiplier.
_NARROWEST_INTERVAL = 16  # Of b, in roundings of a margin. A narrower one is a point.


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
    classifier = classifier.with_u(classifier.u + shifts)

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
    return Classifier(w, 0.0).with_u(np.maximum(classifier.u, form.least_u))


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
    shifts = np.zeros(form.n_unpenalised)
    if not form.intercept or not is_ramp(form.loss):
        return shifts, 0.0
    # A free row lies on the margin, which determines b, or with a level, one of r + b and r − b.
    free = np.minimum(a, form.multiplier_range[1] - a) > _CLEARLY_FREE * a.max()
    if free.any() and not form.has_level:
        return shifts, 0.0
    allowed = allowed_shifts(form, classifier, margins)
    narrowest = _NARROWEST_INTERVAL * float((margins.error + margins.resolution).min())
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
    shifts[0] = max(shifts[0], form.least_u[0] - classifier.level(form))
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
    """The model that last_digits.py finds for these terms, if any, and its margins."""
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
    by_rounding = lowest >= 1 - _LARGEST_NUDGE
    if not (0 < lowest < 1 and (by_rounding or infeasible)):
        return verdict
    factor = (1 + 6 * EPS) / lowest
    scaled = rejudged(form, verdict, verdict.classifier.scaled(factor), margins.scaled(factor))
    # The certificate is that of a feasible model, which must then be the one that is returned.
    must_scale = infeasible and 1 - least > min(tol / 4, _LARGEST_NUDGE)
    if (
        (must_scale and math.isfinite(scaled.proven_gap))
        or scaled.certificate.proves(tol)
        or scaled.beats(verdict)
    ):
        return scaled
    return verdict


@compiled
def polish_members(
    terms: Terms, found: Iterates, members: Indices, tol: float, measured: Floats
) -> None:
    """Polish and certify each of these members, whose products have been measured.

    `measured` is workspace: two rows as long as the longest member.
    """
    for k in members:
        figures = found.figures[k]
        figures["growth"] = 1.0
        # The margins of the two signs move by b + r and by r − b.
        plus, plus_range = _best_shift(terms, found, k, 1.0 if terms.n_unpenalised == 2 else 0.0)
        minus, minus_range = plus, plus_range
        if terms.n_unpenalised == 2:
            minus, minus_range = _best_shift(terms, found, k, -1.0)
        figures["offset"] = (plus + minus) / 2
        figures["offset_range"] = (plus_range + minus_range) / 2
        figures["level"] = max((plus - minus) / 2, terms.least_level)
        if certify(terms, found, k, tol, measured):
            continue

        first = terms.starts[k]
        lowest = 0.0  # The least that a margin which should have no loss may exceed 1 by.
        for j in range(first, terms.starts[k + 1]):
            if terms.goals[j] != 1:  # Its margin does not scale with the model.
                lowest = -math.inf
            elif found.a[j] < terms.costs[j]:
                lowest = min(lowest, measured[0, j - first] - 2 * measured[1, j - first])
        if -_LARGEST_NUDGE < lowest < 0:
            figures["growth"] = (1 + 6 * EPS) / (1 + lowest)
            figures["offset"] *= figures["growth"]
            certify(terms, found, k, tol, measured)


@compiled
def _best_shift(terms: Terms, found: Iterates, k: int, sign: float) -> tuple[float, float]:
    """The middle and the half-width of the best constants to add to the scores of one sign.

    The sign 0 stands for both. Each term asks for the constant that would put it on the margin.
    A free term must have that one, and a term on a bound allows all on one side of it.
    """
    if terms.n_unpenalised == 0:
        return 0.0, 0.0
    first, end = terms.starts[k], terms.starts[k + 1]
    largest = 0.0
    for j in range(first, end):
        largest = max(largest, found.a[j])
    low, high, narrowest = -math.inf, math.inf, math.inf
    origin = total = count = 0.0
    for j in range(first, end):
        y, a, cost = terms.y[j], found.a[j], terms.costs[j]
        if cost == 0 or y == -sign:
            continue
        shortfall = a / (2 * cost) if terms.squared else 0.0  # That of a free term at the optimum.
        asked = y * (terms.goals[j] - shortfall) - found.products[j]
        room = math.inf if terms.squared else cost - a
        if min(a, room) > _CLEARLY_FREE * largest:
            origin = origin if count else asked  # Their small differences add up without rounding.
            total, count = total + (asked - origin), count + 1
        elif (a <= room) == (y > 0):  # At 0 its margin may rise, and at its cost it may fall.
            low = max(low, asked)
        else:
            high = min(high, asked)
        narrowest = min(narrowest, found.errors[j] + EPS * (found.sizes[j] + abs(asked)))
    if count:
        return origin + total / count, 0.0
    is_interval = high - low > _NARROWEST_INTERVAL * narrowest
    return (low + high) / 2, (high - low) / 2 if is_interval else 0.0
