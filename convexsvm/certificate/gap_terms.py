"""The terms of the two objectives and of the gap, with bounds that count every rounding.

*The rows.* Row i adds cᵢℓ(mᵢ) to the primal, −cᵢℓ*(−aᵢ/cᵢ) to the dual, and to the gap

    g(mᵢ, aᵢ) = cᵢℓ(mᵢ) + cᵢℓ*(−aᵢ/cᵢ) + aᵢmᵢ.

Both ℓ and g are convex in the margin, so over a margin's error bar each is largest at an end. A
hard margin has the term aᵢ(mᵢ − 1) in the gap, aᵢ in the dual, and nothing in the primal. The sums
for the hinge and its square are in sums.py.

*The penalty* R(w) = l1·‖w‖₁ + ½·l2·‖w‖² adds R(w) + R*(v) − v·w to the gap, where
v = Σαⱼφ(xⱼ) − Gᵀν. The conjugate R*(v) is ‖v − clip(v, ±l1)‖²/(2·l2). With no ℓ₂ term it is 0, for
the v that `feasible_dual` allows.

*Both at once, with a kernel.* The scores s = Kβ enter the objective twice: in ½‖w‖² = ½β·s, and in
the losses. Bounding these apart adds their errors. But a score that is too high for a row inside
the margin raises the first and lowers the second. Near the optimum, a score's error e then moves
each bound by only ½|β|e. `kernel_objective` and `kernel_conjugate` give those narrower bounds.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.dual_point import DualPoint
from convexsvm.certificate.margins import Margins, inner_products, kernel_sums
from convexsvm.certificate.primal_point import PrimalPoint
from convexsvm.certificate.sums import Bounded, RowSums, hinge_sums
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import SquaredHinge, SquaredShortfall, dual_terms, is_ramp, weighted

# Tuning: a term that the triangle inequality puts below this fraction of the objective is not
# worth a pass over the kernel matrix.
_NEGLIGIBLE = 1e-13


def row_sums(form: Form, margins: Margins, a: Floats) -> tuple[RowSums, Floats]:
    """The sums for multipliers inside their box, and what each margin's error adds to the gap."""
    squared = type(form.loss) in (SquaredHinge, SquaredShortfall)
    if not (squared or is_ramp(form.loss)):
        ends = rounding.enclosure(margins.values, margins.error)
        return _general_sums(form, margins.values, ends, a)
    costs = form.costs if squared else form.multiplier_range[1]
    costs = np.zeros(form.n) if form.hard else costs
    effects, corner = np.empty(form.n), float(form.corner)
    return hinge_sums(margins.values, margins.error, a, costs, corner, squared, effects), effects


def _general_sums(
    form: Form, margins: Floats, ends: tuple[Floats, Floats], a: Floats
) -> tuple[RowSums, Floats]:
    """The sums for any loss, from its value and its conjugate."""
    underflow = rounding.UNDERFLOW * (1 + float(form.costs.max()))
    floor = abs(form.least_loss) * float(form.costs.sum())
    losses = [_losses(form, at) for at in (margins, *ends)]
    loss = _total(losses[0])
    size = float(np.abs(losses[0]).sum())
    # A convex function falls towards one end by no more than it rises towards the other.
    rises = np.maximum(np.abs(losses[1] - losses[0]), np.abs(losses[2] - losses[0]))
    loss_error = float(rises.sum()) + 2 * rounding.LOSS_ERROR * size + underflow
    loss_error += rounding.compensated_error(loss, size, form.n)

    # Rounded away from 0, the slope −a/c is an envelope of the true one, as in `DualPoint`.
    duals = dual_terms(form.loss, a * (1 + 2 * EPS), form.costs)
    dual = _total(duals)
    dual_size = float(np.abs(duals).sum())
    # A conjugate's own terms can cancel, and those are the size of the slope.
    of_slopes = form.margin_unit * float(np.abs(a).sum())
    dual_error = rounding.LOSS_ERROR * (dual_size + of_slopes + floor) + underflow

    gaps = [each - duals + a * at for each, at in zip(losses, (margins, *ends), strict=True)]
    terms = np.maximum(gaps[0], 0.0)
    effects = np.maximum(np.maximum(gaps[1], gaps[2]) - terms, 0.0)
    gap = float(terms.sum())
    gap_error = dual_error + rounding.LOSS_ERROR * size + underflow
    gap_error += 2 * EPS * float(np.abs(a) @ np.abs(margins))
    gap_error += float(effects.sum()) + rounding.gamma(form.n + 4) * gap
    dual_error += rounding.compensated_error(dual, dual_size, form.n)
    return RowSums(loss, loss_error, gap, gap_error, dual, dual_error, dual_size, floor), effects


def total_loss(form: Form, margins: Floats) -> float:
    """Σcᵢℓ(mᵢ), for a soft margin."""
    with np.errstate(over="ignore"):
        return float(_losses(form, margins).sum())


def _losses(form: Form, margins: Floats) -> Floats:
    return weighted(form.loss.value(margins), form.costs)


def _total(terms: Floats) -> float:
    return compensated.dot(terms, np.ones(len(terms)))


def squared_norm(form: Form, classifier: Classifier, margins: Margins) -> Bounded:
    """‖w‖². With a kernel that is βᵀKβ, where Kβ is known from the margins."""
    coefficients = classifier.coefficients
    if form.linear:
        value = compensated.dot(coefficients, coefficients)
        return Bounded(value, rounding.compensated_error(value, value, form.d))
    scores, errors = inner_products(form, classifier, margins)
    value = compensated.dot(coefficients, scores)
    size = float(np.abs(coefficients) @ np.abs(scores))
    error = float(np.abs(coefficients) @ errors)
    return Bounded(value, error + rounding.compensated_error(value, size, form.n))


def penalty_value(
    form: Form, classifier: Classifier, margins: Margins, primal: PrimalPoint
) -> Bounded:
    """R(w), with an error that covers the feasible model's too."""
    l1, l2 = form.penalty.l1, form.penalty.l2
    value = error = 0.0
    if l1:
        sizes = np.abs(classifier.coefficients)
        value = l1 * compensated.dot(sizes, np.ones(len(sizes)))
        error = primal.growth * value + l1 * float(np.sum(primal.drift))
    if l2:
        # Only with a conditional kernel do the feasible model's margins account for its norm.
        covering = primal.margins if form.defects.conditional else margins
        square = squared_norm(form, classifier, covering)
        norm = math.sqrt(max(square.value, 0.0) + square.error)
        radius = _radius(primal, norm)
        value += l2 * max(square.value, 0.0) / 2
        error += l2 * (square.error / 2 + radius * (norm + radius / 2))
    return Bounded(value, error + rounding.gamma(4) * value)


def _radius(primal: PrimalPoint, norm: float) -> float:
    """A bound on the distance from w to the feasible model's, where `norm` is at least ‖w‖."""
    return primal.growth * norm + float(np.linalg.norm(primal.drift))


def linear_penalty_gap(
    l1: float, l2: float, w: Floats, drift: Floats | float, v: Floats, v_error: Floats
) -> tuple[Bounded, float]:
    """The penalty's term of the gap, and the distance from v to R's subgradients at w.

    The term is Σ(l1·|wⱼ| − insideⱼ·wⱼ) + ‖l2·w − (v − inside)‖²/(2·l2), where `inside` is v clipped
    to ±l1. The bound holds for any w within `drift` of the given one, and any v within `v_error`.
    """
    inside = np.clip(v, -l1, l1)
    nearest = np.where(w == 0, inside, l1 * np.sign(w) + l2 * w)
    stationarity = float(np.linalg.norm(v - nearest))
    sizes = np.abs(w)
    value = float((l1 * sizes - inside * w).sum())
    error = l1 * float((EPS * sizes + 2 * drift).sum())
    if l2:
        rest = np.abs(l2 * w - (v - inside))
        reach = v_error + l2 * drift + EPS * (l2 * sizes + np.abs(v))
        value += float(rest @ rest) / (2 * l2)
        error += float(reach @ (rest + reach / 2)) / l2
    else:
        error += float(v_error @ sizes)
    return Bounded(value, error + rounding.gamma(len(w) + 4) * value), stationarity


def penalty_gap(
    form: Form, w: Floats, primal: PrimalPoint, dual: DualPoint, penalty: Bounded
) -> tuple[Bounded, float]:
    """The penalty's term of the gap, and the distance from v to R's subgradients at w.

    At w = 0 the term is R*(v), which the dual objective needs.

    Args:
        w: A classifier's coefficients.
        penalty: R(w).
    """
    if form.linear:
        drift = primal.drift + primal.growth * np.abs(w)
        l1, l2 = form.penalty.l1, form.penalty.l2
        return linear_penalty_gap(l1, l2, w, drift, dual.v, dual.v_error)
    lengths = form.lengths
    v = dual_coefficients(form, dual)
    difference = w - v
    rounded = EPS * float(np.abs(difference) @ lengths)  # By that subtraction, and the next sum.
    if form.regression:  # A row's two terms may both be at their cost, and cancel.
        first, second = np.split(difference[form.training], 2)
        first[:], second[:] = first + second, 0.0
    bound = float(np.abs(difference) @ lengths) + 2 * rounded
    length, reach = 0.0, bound
    if not bound * bound <= _NEGLIGIBLE * penalty.value < math.inf and bound > 2 * rounded:
        square, error = kernel_square(form, difference)
        length = math.sqrt(square)
        reach = error / (length + math.sqrt(square + error)) + 2 * rounded
    reach += dual.shrinkage * float(np.abs(v) @ lengths) + dual.v_error @ lengths[form.anchors]
    reach += _radius(primal, math.sqrt(2 * (penalty.value + penalty.error)))
    value = length * length / 2
    if form.defects.conditional:  # Without Cauchy-Schwarz, only |k| ≤ LL′ bounds a cross term.
        reach += primal.growth * float(np.abs(w) @ lengths)
        return Bounded(
            value, reach * (length + bound + reach / 2) + rounding.gamma(4) * value
        ), length
    if form.defects.indefiniteness:  # The bound is that of a semidefinite matrix nearby.
        value += form.defects.indefiniteness * float(lengths**2 @ (w**2 + v**2))
    return Bounded(value, reach * (length + reach / 2) + rounding.gamma(4) * value), length


def dual_coefficients(form: Form, dual: DualPoint) -> Floats:
    """With a kernel, the coefficients of v on the points."""
    v = form.y * dual.envelope[: form.n]
    v[form.anchors] = dual.v
    return np.asarray(v)


def kernel_square(form: Form, weights: Floats) -> Bounded:
    """‖Σ weights[j]·φ(xⱼ)‖², which is never negative."""
    sizes = form.merge_copies(np.abs(weights))
    rows = np.flatnonzero(sizes)
    sums = kernel_sums(form, weights, rows)
    value = float(form.merge_copies(weights)[rows] @ sums.values)
    error = sizes[rows] @ (sums.error + rounding.gamma(form.n) * np.abs(sums.values))
    return Bounded(max(value, 0.0), float(error))


def kernel_objective(
    form: Form, classifier: Classifier, margins: Margins, free_cost: Bounded, floor: float
) -> float:
    """At least the user's objective, for a soft margin with no constraints.

    Row i adds ½βᵢsᵢ + cᵢℓ(mᵢ). That is convex in the margin, so it is largest at an end of the
    margin's error bar.

    Args:
        free_cost: q·u.
        floor: As in `RowSums`.
    """
    halves = classifier.coefficients / 2
    as_if_exact = Margins(margins.values, np.zeros(form.n), margins.resolution)
    penalty = _combined(halves, *inner_products(form, classifier, as_if_exact))
    ends = np.array(rounding.enclosure(margins.values, margins.error))
    losses = np.array([weighted(form.loss.value(end), form.costs) for end in ends])
    changes = form.y * halves * (ends - margins.values)  # In ½βs.
    rows = _combined((losses + changes).max(axis=0), np.ones(form.n), np.zeros(form.n))
    of_rows = float((np.abs(losses) + np.abs(changes)).max(axis=0).sum())

    size = abs(penalty.value) + penalty.error + of_rows + abs(free_cost.value) + 2 * floor
    error = penalty.error + rows.error + free_cost.error
    error += (rounding.LOSS_ERROR + rounding.COST_ERROR + rounding.gamma(6)) * size
    error += rounding.UNDERFLOW * (1 + float(form.costs.max()))
    value = penalty.value + rows.value + free_cost.value
    return rounding.above(form.scale * value, form.scale * error)


def kernel_conjugate(
    form: Form, classifier: Classifier, margins: Margins, dual: DualPoint, gap: Bounded
) -> Bounded:
    """R*(v) = ½‖v‖² from the model's scores, as (v − ½w)·w + ½‖w − v‖².

    Args:
        gap: The last term, which is the penalty's term of the duality gap.
    """
    scores, errors = inner_products(form, classifier, margins)
    v = dual_coefficients(form, dual)
    product = _combined(v - classifier.coefficients / 2, scores, errors)
    sizes = np.abs(scores) + errors
    of_feasibility = dual.shrinkage * float(np.abs(v) @ sizes)
    of_feasibility += float(dual.v_error @ sizes[form.anchors])
    error = product.error + gap.error + of_feasibility + EPS * (abs(product.value) + gap.value)
    return Bounded(product.value + gap.value, error)


def _combined(weights: Floats, values: Floats, errors: Floats) -> Bounded:
    """weights·values, where each weight may carry one rounding."""
    value = compensated.dot(weights, values)
    size = float(np.abs(weights) @ np.abs(values))
    error = float(np.abs(weights) @ errors) + rounding.gamma(1) * size
    return Bounded(value, error + rounding.compensated_error(value, size, len(values)))
