"""Narrower bounds for a kernel model, in which each score's error counts only once.

The scores s = Kβ enter the objective twice: in ½‖w‖² = ½β·s, and in the losses. Bounding these
apart adds their errors. But a score that is too high for a row inside the margin raises the first
and lowers the second. Near the optimum, a score's error e then moves each bound by only ½|β|e.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.dual_point import DualPoint
from convexsvm.certificate.margins import Margins, inner_products
from convexsvm.certificate.penalty_gap import dual_coefficients
from convexsvm.certificate.sums import Bounded
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import weighted


def upper_bound(
    instance: Form, classifier: Classifier, margins: Margins, free_cost: Bounded, floor: float
) -> float:
    """At least the user's objective, for a soft margin with no constraints.

    Row i adds ½βᵢsᵢ + cᵢℓ(mᵢ). That is convex in the margin, so it is largest at an end of the
    margin's error bar.

    Args:
        free_cost: q·u.
        floor: As in `RowSums`.
    """
    halves = classifier.coefficients / 2
    exact_margins = Margins(margins.values, np.zeros(instance.n), margins.resolution)
    penalty = _combined(halves, *inner_products(instance, classifier, exact_margins))
    ends = np.array(rounding.enclosure(margins.values, margins.error))
    losses = np.array([weighted(instance.loss.value(end), instance.costs) for end in ends])
    changes = instance.y * halves * (ends - margins.values)  # In ½βs.
    rows = _combined((losses + changes).max(axis=0), np.ones(instance.n), np.zeros(instance.n))
    of_rows = float((np.abs(losses) + np.abs(changes)).max(axis=0).sum())

    size = abs(penalty.value) + penalty.error + of_rows + abs(free_cost.value) + 2 * floor
    error = penalty.error + rows.error + free_cost.error
    error += (rounding.LOSS_ERROR + rounding.COST_ERROR + rounding.gamma(6)) * size
    error += rounding.UNDERFLOW * (1 + float(instance.costs.max()))
    value = penalty.value + rows.value + free_cost.value
    return rounding.above(instance.scale * value, instance.scale * error)


def conjugate(
    instance: Form, classifier: Classifier, margins: Margins, dual: DualPoint, gap: Bounded
) -> Bounded:
    """R*(v) = ½‖v‖² from the model's scores, as (v − ½w)·w + ½‖w − v‖².

    Args:
        gap: The last term, which is the penalty's term of the duality gap.
    """
    scores, errors = inner_products(instance, classifier, margins)
    v = dual_coefficients(instance, dual)
    product = _combined(v - classifier.coefficients / 2, scores, errors)
    sizes = np.abs(scores) + errors
    of_feasibility = dual.shrinkage * float(np.abs(v) @ sizes)
    of_feasibility += float(dual.v_error @ sizes[instance.anchors])
    error = product.error + gap.error + of_feasibility + EPS * (abs(product.value) + gap.value)
    return Bounded(product.value + gap.value, error)


def _combined(weights: Floats, values: Floats, errors: Floats) -> Bounded:
    """weights·values, where each weight may carry one rounding."""
    value = compensated.dot(weights, values)
    size = float(np.abs(weights) @ np.abs(values))
    error = float(np.abs(weights) @ errors) + rounding.gamma(1) * size
    return Bounded(value, error + rounding.compensated_error(value, size, len(values)))
